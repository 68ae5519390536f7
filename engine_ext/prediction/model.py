"""A trained model: loads from its files, and scores cases whole or one event at a time."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.prediction import storage
from engine_ext.prediction.curves import Waiting, outlooks
from engine_ext.prediction.encoding import END, Encoded, Encoder, EncoderState, Floats
from engine_ext.prediction.ensemble import NEXT, Ensemble, LstmState
from engine_ext.prediction.outlook import Outlook
from engine_ext.prediction.policies import Costs, Policy, PolicyKind, ScoredCases
from engine_ext.prediction.values import as_seconds
from engine_ext.prediction.violation import OutcomeState, OutcomeWatcher, Violation

_LIKELIEST = 3
_CHUNK_CASES = 512


class Prediction(Struct, frozen=True, gc=False):
    """What the model says at one checkpoint."""

    checkpoint: int  # events seen, from 1
    probability: float  # of a violation, calibrated; 0 or 1 once the outcome has shown
    votes: float  # the share of the members that predict a violation
    next_activities: list[tuple[str, float]]  # the likeliest three; "[end]" is the end
    remaining_seconds: float | None  # the median; None if the model was trained without times
    remaining_interval: tuple[float, float] | None  # holds the truth about 8 times in 10
    outcome: bool | None  # whether the case violated, once that has shown
    deadline: datetime | None
    open: bool  # whether an alarm may be raised here

    @property
    def majority(self) -> bool:
        """The paper's prediction: whether most members expect a violation."""
        return self.votes > 0.5

    @property
    def reliability(self) -> float:
        """The paper's reliability: the majority's share of the members."""
        return max(self.votes, 1 - self.votes)

    def alarms(self, policy: Policy) -> bool:
        """Whether the policy fires here. Only a case's first alarm is meant to be acted on."""
        return self.open and bool(policy.fires(self.checkpoint, self.probability, self.votes))


class CaseState(NamedTuple):
    """All that a model keeps of a running case. Advancing it makes a new one."""

    seen: int
    fingerprint: int  # of the events seen, as the model saw them
    memory: EncoderState
    outcome_state: OutcomeState
    hidden: LstmState
    since: datetime | None  # its last activity, or its start
    figures: list[float] | None = None  # what the ensemble said then


class Model:
    """Immutable, and safe to share between threads. It needs neither torch nor onnx.

    A model keeps a violation that was an expression. One that was a callable cannot be stored:
    pass it again as `violation`, or the model will not know when a deadline has passed.
    """

    def __init__(self, files: Mapping[str, bytes], violation: Violation | None = None) -> None:
        self.files = storage.verify(files)
        self.card = storage.read_card(self.files[storage.CARD])
        self.inputs = inputs = storage.from_json(
            self.files[storage.INPUTS], storage.INPUTS, storage.Inputs
        )
        if violation is None and inputs.expression is not None:
            violation = Violation.parse(inputs.expression)
        self.violation = violation
        self.encoder = Encoder(inputs.schema)
        self.watcher = OutcomeWatcher(violation, inputs.finality)
        self.ensemble = Ensemble(
            self.files[storage.STEP], self.files[storage.SEQUENCE], self.files.get(storage.SILENCE)
        )
        self._next_names = [*inputs.schema.activities, END]
        sizes = self.encoder.slots, self.encoder.width, NEXT + len(self._next_names)
        if self.ensemble.sizes != sizes:
            raise storage.CorruptModel(f"The model's network does not fit its {storage.INPUTS}.")

    @classmethod
    def load(cls, folder: str | os.PathLike[str], violation: Violation | None = None) -> "Model":
        try:
            return cls(storage.read_folder(Path(folder)), violation)
        except storage.CorruptModel as error:
            raise storage.CorruptModel(f"{folder}: {error}") from None

    def save(self, folder: str | os.PathLike[str]) -> None:
        storage.write_folder(Path(folder), self.files)

    @property
    def policy(self) -> Policy:
        """The policy that was tuned for the costs on the card."""
        return self.card.policy

    @cached_property
    def validation(self) -> ScoredCases:
        return storage.load_validation(self.files)

    def tune(self, costs: Costs, kind: PolicyKind = "threshold") -> Policy:
        """The cheapest policy for other costs, on the model's validation cases."""
        return self.validation.tune(costs, kind)

    def predict(self, traces: Iterable[Trace]) -> Iterator[tuple[Trace, list[Prediction]]]:
        """Each case with a prediction after each of its activities."""
        waiting = iter(traces)
        while given := list(islice(waiting, _CHUNK_CASES)):
            chunk = [self.with_moves(trace) for trace in given]
            lengths = np.array([len(trace.activities) for trace in chunk], np.intp)
            scores = np.empty((0, NEXT), np.float32)
            if lengths.any():
                scores = self.ensemble.read_all(self.encoder.encode(chunk), lengths)
            rows = zip(scores[:, :NEXT].tolist(), self._likeliest(scores), strict=True)
            for original, trace in zip(given, chunk, strict=True):
                steps = zip(trace.activities, self.watcher.walk(trace), rows, strict=False)
                predictions = [
                    self._prediction(seen, event, outcome_state, *row)
                    for seen, (event, outcome_state, row) in enumerate(steps, 1)
                ]
                yield original, predictions

    def latest(
        self, traces: Iterable[Trace]
    ) -> Iterator[tuple[Trace, Prediction | None, Outlook | None]]:
        """Each case with the prediction after its last activity, if it has one, and its outlook."""
        waiting = iter(traces)
        while given := list(islice(waiting, _CHUNK_CASES)):
            chunk = [self.with_moves(trace) for trace in given]
            activities = [trace.activities for trace in chunk]
            lengths = np.array([len(events) for events in activities], np.intp)
            rows = self.encoder.encode(chunk, starts=True)
            scores, outputs = self.ensemble.read_last(rows, lengths)
            cases, predictions = [], list[Prediction | None]()
            for trace, events, figures, likeliest in zip(
                chunk, activities, scores[:, :NEXT].tolist(), self._likeliest(scores), strict=True
            ):
                state = self.watcher.latest(trace)
                if events:
                    last = events[-1]
                    cases.append(Waiting(last.time, state, figures))
                    predictions.append(
                        self._prediction(len(events), last, state, figures, likeliest)
                    )
                else:
                    cases.append(Waiting(trace.started, state, None))
                    predictions.append(None)
            lasts = np.cumsum(lengths + 1) - 1
            last_rows = Encoded(rows.tokens[lasts], rows.numbers[lasts])
            ahead = outlooks(self.inputs, self.ensemble, cases, last_rows, outputs)
            yield from zip(given, predictions, ahead, strict=True)

    def outlook(self, state: CaseState) -> Outlook | None:
        """How the case's risk and end move while nothing happens to it.

        None if the case has no times, or if it has no activity and the model has format 1.
        """
        case = Waiting(state.since, state.outcome_state, state.figures)
        rows = self.encoder.rows([state.memory])
        return outlooks(self.inputs, self.ensemble, [case], rows, state.hidden.output)[0]

    def begin(self, attributes: Mapping[str, Any], started: datetime | None) -> CaseState:
        """The state of a case before its first activity."""
        memory = self.encoder.begin(attributes, started)
        outcome_state = self.watcher.begin(attributes, started)
        return CaseState(0, 0, memory, outcome_state, self.ensemble.blank, started)

    def advance(self, state: CaseState, events: Sequence[Event]) -> tuple[Prediction, CaseState]:
        """The prediction after some more activities of a case, usually one."""
        if not events:
            raise InvalidInput("A case can be scored only after an activity.")
        seen, fingerprint, memory, outcome_state, hidden, _, _ = state
        memories = []
        for event in events:
            memories.append(memory := self.encoder.advance(memory, event))
            outcome_state = self.watcher.advance(outcome_state, event)
        rows = self.encoder.rows(memories)
        fingerprint = zlib.crc32(
            np.concatenate((rows[0], rows[1].view(np.int32)), 1).data, fingerprint
        )
        scores, hidden = self.ensemble.advance(rows, hidden)
        seen += len(events)
        figures = scores.tolist()
        order = (-scores[NEXT:]).argsort(kind="stable")[:_LIKELIEST].tolist()
        likeliest = [(self._next_names[at], figures[NEXT + at]) for at in order]
        last, figures = events[-1], figures[:NEXT]
        state = CaseState(seen, fingerprint, memory, outcome_state, hidden, last.time, figures)
        return self._prediction(seen, last, outcome_state, figures, likeliest), state

    def rebuild(self, trace: Trace) -> tuple[Prediction, CaseState]:
        """The prediction and the state after the last of a case's activities so far."""
        activities = self.with_moves(trace).activities
        return self.advance(self.begin(trace.attributes, trace.started), activities)

    def with_moves(self, trace: Trace) -> Trace:
        """The case as the model reads it: see `Violation.with_moves`."""
        return self.violation.with_moves(trace) if self.violation else trace

    def _likeliest(self, scores: Floats) -> list[list[tuple[str, float]]]:
        order = (-scores[:, NEXT:]).argsort(kind="stable")[:, :_LIKELIEST]
        chances = np.take_along_axis(scores[:, NEXT:], order, 1).tolist()
        names = np.array(self._next_names, object)[order].tolist()
        return [list(zip(*row, strict=True)) for row in zip(names, chances, strict=True)]

    def _prediction(
        self,
        seen: int,
        event: Event,
        outcome_state: OutcomeState,
        figures: list[float],
        likeliest: list[tuple[str, float]],
    ) -> Prediction:
        probability, votes, soonest, remaining, latest = figures
        outcome, timed = outcome_state.outcome, self.inputs.timed
        if outcome is not None:
            probability = votes = float(outcome)
        elif self.inputs.falls_back and (scale := self.inputs.timescale):
            started = as_seconds(outcome_state.started)
            age, limit = (as_seconds(at) - started for at in (event.time, outcome_state.deadline))
            probability = float(scale.plain_rate(age, limit))
            votes = float(probability > 0.5)
        return Prediction(
            seen,
            probability,
            round(votes, 6),
            likeliest,
            remaining if timed else None,
            (min(soonest, remaining), max(latest, remaining)) if timed else None,
            outcome,
            outcome_state.deadline,
            outcome is None and self.inputs.marks(event),
        )
