"""Events as the network's input. Training, batch scoring and live scoring all come through here.

An event is encoded from itself and from what came before it, never from what follows. It becomes
one token per categorical input and a row of numbers. Variables keep their last written value.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import IntEnum
from itertools import accumulate
from math import cos, nan, sin, tau
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from numpy.typing import NDArray

from engine_ext.core.events import Event, Trace
from engine_ext.prediction.values import as_number, as_seconds, as_word, known

END = "[end]"
UNKNOWN = 0  # the token of whatever training did not see; it adds nothing to the input
EVENT_TOKENS = 3  # activity, branch, participant; the variables follow
_DAY = 86_400

Floats = NDArray[np.float32]
Tokens = NDArray[np.int32]


class Feature(IntEnum):
    """The raw readings of every event. Date variables follow them, then numeric variables."""

    ZERO = 0
    TIME = 1
    CASE_START = 2
    PREVIOUS = 3
    PREVIOUS_ON_BRANCH = 4
    WORK_START = 5  # when the task opened, or else when work on it began
    POSITION = 6
    REPEATS = 7
    DAY_SINE = 8
    DAY_COSINE = 9
    WEEK_SINE = 10
    WEEK_COSINE = 11


class NumericInput(Struct, frozen=True, array_like=True):
    """One numeric input: (asinh((reading - minus) / unit) - center) / spread."""

    reading: int
    minus: int
    unit: float
    center: float
    spread: float
    lowest: float = -6.0  # a wild value must not swamp the other inputs
    highest: float = 6.0


class Schema(Struct, frozen=True):
    """What training learned about the inputs."""

    activities: list[str]
    branches: list[str]
    participants: list[str]
    words: dict[str, list[str]]
    moments: list[str]
    numbers: list[str]
    columns: list[NumericInput] = []
    optional: list[int] = []  # readings whose absence is an input of its own

    @property
    def variables(self) -> list[str]:
        return sorted({*self.words, *self.moments, *self.numbers})


class EncoderState(NamedTuple):
    """What the encoder keeps of a case between two events. It is never changed in place."""

    tokens: list[int]
    readings: list[float]
    branch_times: dict[str | None, float]
    repeats: dict[str, int]


class Encoded(NamedTuple):
    """Rows for the events of one or more cases, one case after the other."""

    tokens: Tokens
    numbers: Floats


class Encoder:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.vocabulary = UNKNOWN + 1
        self._activities = self._number(schema.activities)
        self._branches = self._number(schema.branches)
        self._participants = self._number(schema.participants)
        self._words = {
            name: (slot, self._number(words))
            for slot, (name, words) in enumerate(schema.words.items(), EVENT_TOKENS)
        }
        first_number = len(Feature) + len(schema.moments)
        self._readers = {
            **{name: (at, as_seconds) for at, name in enumerate(schema.moments, len(Feature))},
            **{name: (at, as_number) for at, name in enumerate(schema.numbers, first_number)},
        }
        columns = schema.columns
        table = np.array([astuple(column) for column in columns]).reshape(-1, 7).T.copy()
        self._reading, self._minus = table[:2].astype(np.intp)
        self._unit, self._center, self._spread, self._lowest, self._highest = table[2:]
        self._optional = np.array(schema.optional, np.intp)
        self.slots = EVENT_TOKENS + len(schema.words)
        self.width = len(columns) + len(schema.optional)

    def _number(self, words: Sequence[str]) -> dict[str | None, int]:
        """Gives the next free tokens to "missing" and to each word."""
        first = self.vocabulary
        self.vocabulary += len(words) + 1
        return {word: token for token, word in enumerate([None, *words], first)}

    def activity_token(self, activity: str) -> int:
        return self._activities.get(activity, UNKNOWN)

    def begin(self, attributes: Mapping[str, Any], started: datetime | None) -> EncoderState:
        tokens = [UNKNOWN] * EVENT_TOKENS + [table[None] for _, table in self._words.values()]
        readings = [0.0] * len(Feature) + [nan] * len(self._readers)
        readings[Feature.TIME : Feature.POSITION] = *[as_seconds(started)] * 4, nan
        self._write(attributes, tokens, readings)
        return EncoderState(tokens, readings, {}, {})

    def advance(self, memory: EncoderState, event: Event) -> EncoderState:
        tokens, readings = memory.tokens.copy(), memory.readings.copy()
        activity, branch, participant = event.activity, event.branch or None, event.participant
        tokens[:EVENT_TOKENS] = (
            self._activities.get(activity, UNKNOWN),
            self._branches.get(branch, UNKNOWN),
            self._participants.get(participant or None, UNKNOWN),
        )
        _, previous, start, _, _, _, position = readings[:7]
        time = nan if event.time is None else event.time.timestamp()
        if start != start:
            start = previous = time
        repeats, begun = memory.repeats.get(activity, 0), event.enabled or event.started
        day = tau * time / _DAY
        readings[1:12] = (  # in the order of Feature
            time,
            start,
            previous,
            memory.branch_times.get(branch, previous),
            nan if begun is None else begun.timestamp(),
            position + 1,
            repeats,
            sin(day),
            cos(day),
            sin(day / 7),
            cos(day / 7),
        )
        self._write(event.data, tokens, readings)
        return EncoderState(
            tokens,
            readings,
            {**memory.branch_times, branch: time},
            {**memory.repeats, activity: repeats + 1},
        )

    def _write(self, data: Mapping[str, Any], tokens: list[int], readings: list[float]) -> None:
        for name, value in known(data):
            if reader := self._readers.get(name):
                readings[reader[0]] = reader[1](value)
            if words := self._words.get(name):
                tokens[words[0]] = words[1].get(as_word(value), UNKNOWN)

    def walk(self, trace: Trace) -> list[EncoderState]:
        """The memory at the case's start, and after each of its activities."""
        first = self.begin(trace.attributes, trace.started)
        return list(accumulate(trace.activities, self.advance, initial=first))

    def rows(self, memories: Sequence[EncoderState]) -> Encoded:
        readings = np.array([memory.readings for memory in memories])
        values = readings.take(self._reading, 1) - readings.take(self._minus, 1)
        values = (np.arcsinh(values / self._unit) - self._center) / self._spread
        values[np.isnan(values)] = 0
        values = np.minimum(np.maximum(values, self._lowest), self._highest)
        absent = np.isnan(readings.take(self._optional, 1))
        return Encoded(
            np.array([memory.tokens for memory in memories], np.int32),
            np.concatenate((values, absent), 1, dtype=np.float32),
        )

    def encode(self, traces: Iterable[Trace], *, starts: bool = False) -> Encoded:
        """A row for each activity, and with `starts` one before each case's first. Not for none."""
        parts, pending = [], []
        for trace in traces:
            pending += self.walk(trace)[0 if starts else 1 :]
            if len(pending) >= 4096:
                parts.append(self.rows(pending))
                pending = []
        if pending:
            parts.append(self.rows(pending))
        return Encoded(*map(np.concatenate, zip(*parts, strict=True)))
