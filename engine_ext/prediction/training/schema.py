"""Learns from the cases what the encoder reads, and how it scales it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from engine_ext.core.events import Trace
from engine_ext.prediction import metrics
from engine_ext.prediction.encoding import Encoder, Feature, NumericInput, Schema
from engine_ext.prediction.values import as_moment, as_number, as_word, known

MAX_ACTIVITIES = 1000
MAX_VARIABLES = 100
MAX_WORDS = 200  # per variable
_PAIRED_DATES = 6  # these are compared with each other too, not only with the event's time
_MIN_WORD_CASES = 5
_MAX_WORD_LENGTH = 100
_CODE_SHARE = 0.02
_FINE = 1 / 16
_FINEST = 1e-4


class _Profile(Struct):
    """What was seen of one variable."""

    cases: int = 0
    values: int = 0
    moments: int = 0
    numbers: int = 0
    words: Counter[str] = field(default_factory=Counter)  # cases per word
    firsts: list[float] = []  # the first value in each case, as a number

    def add_case(self, values: list[Any]) -> None:
        numbers = [as_number(value) for value in values]
        self.cases += 1
        self.values += len(values)
        self.moments += sum(as_moment(value) is not None for value in values)
        self.numbers += sum(number == number for number in numbers)
        self.words.update({as_word(value) for value in values if type(value) not in (list, bytes)})
        self.firsts.append(numbers[0])

    @property
    def is_date(self) -> bool:
        return self.moments > 0.8 * self.values

    @property
    def is_number(self) -> bool:
        return self.numbers > 0.8 * self.values

    @property
    def vocabulary(self) -> list[str]:
        if self.is_date:
            return []
        # A number that recurs, such as a tariff or a planned time, may also be a code.
        least = max(_MIN_WORD_CASES, round(self.cases * _CODE_SHARE) if self.is_number else 0)
        return _frequent(self.words, least, MAX_WORDS, _MAX_WORD_LENGTH)

    def flaw(self, all_cases: int) -> str | None:
        if self.cases < max(_MIN_WORD_CASES, all_cases / 200):
            return "too few cases have it"
        if len(self.words) == 1 and self.cases == all_cases and not self.is_date:
            return "it is the same in every case"
        if self.is_number and self._rises_with_the_cases():
            return "it only numbers the cases"
        if not (self.is_date or self.is_number or self.vocabulary):
            return "it is an identifier, a list or free text"
        return None

    def _rises_with_the_cases(self) -> bool:
        firsts = np.nan_to_num(self.firsts)
        if len(set(firsts)) < max(0.9 * self.cases, 20):
            return False
        return bool(np.corrcoef(metrics.ranks(firsts), np.arange(self.cases))[0, 1] > 0.98)


def learn_schema(
    traces: Sequence[Trace], sample: Sequence[Trace], unwanted: Callable[[str], str | None]
) -> tuple[Schema, dict[str, str]]:
    """The schema, and the reason for each variable that it leaves out.

    Names come from all `traces`. Variables and scales come from `sample`, in order of start.
    """
    left_out: dict[str, str] = {}
    usable: dict[str, _Profile] = {}
    for name, profile in sorted(_profiles(sample).items(), key=lambda p: (-p[1].cases, p[0])):
        full = f"the limit is {MAX_VARIABLES} variables" if len(usable) == MAX_VARIABLES else None
        if reason := unwanted(name) or profile.flaw(len(sample)) or full:
            left_out[name] = reason
        else:
            usable[name] = profile

    def names(role: str, least: int, most: int) -> list[str]:
        cases = Counter(n for t in traces for n in {getattr(e, role) for e in t.activities} if n)
        return _frequent(cases, least, most)

    schema = Schema(
        activities=names("activity", 1, MAX_ACTIVITIES),
        branches=names("branch", _MIN_WORD_CASES, MAX_WORDS),
        participants=names("participant", _MIN_WORD_CASES, MAX_WORDS),
        words={name: words for name, each in usable.items() if (words := each.vocabulary)},
        moments=[name for name, each in usable.items() if each.is_date],
        numbers=[name for name, each in usable.items() if each.is_number],
    )
    return _with_columns(schema, sample), left_out


def _frequent(counts: Counter[str], least: int, most: int, longest: int = 2**31) -> list[str]:
    common = [word for word, count in counts.items() if count >= least and len(word) <= longest]
    return sorted(common, key=lambda word: (-counts[word], word))[:most]


def _profiles(traces: Iterable[Trace]) -> dict[str, _Profile]:
    profiles: defaultdict[str, _Profile] = defaultdict(_Profile)
    for trace in traces:
        written = defaultdict(list)
        for data in (trace.attributes, *(event.data for event in trace.activities)):
            for name, value in known(data):
                written[name].append(value)
        for name, values in written.items():
            profiles[name].add_case(values)
    return profiles


def _differences(schema: Schema) -> Iterator[tuple[int, int, float]]:
    """(reading, minus, unit as a share of the typical size). Above its unit a value counts by its
    logarithm, so a fine unit tells seconds from minutes, and a coarse one weeks from months."""
    for earlier in range(Feature.CASE_START, Feature.WORK_START + 1):
        yield Feature.TIME, earlier, 1
        yield Feature.TIME, earlier, _FINEST
    dates = range(len(Feature), len(Feature) + len(schema.moments))
    for date in dates:
        yield date, Feature.TIME, 1
        yield date, Feature.TIME, _FINE
        yield date, Feature.CASE_START, 1
    for one, other in combinations(dates[:_PAIRED_DATES], 2):
        yield one, other, 1
    numbers = range(dates.stop, dates.stop + len(schema.numbers))
    for reading in (Feature.CASE_START, *range(Feature.POSITION, len(Feature)), *numbers):
        yield reading, Feature.ZERO, 1


def _with_columns(schema: Schema, traces: Sequence[Trace]) -> Schema:
    encoder = Encoder(schema)
    readings = np.concatenate([[m.readings for m in encoder.walk(trace)[1:]] for trace in traces])
    columns: dict[bytes, NumericInput] = {}  # by their values, which drops duplicates
    for reading, minus, share in _differences(schema):
        values = readings[:, reading] - readings[:, minus]
        values = values[~np.isnan(values)]
        if not values.any():
            continue
        unit = share * float(np.median(np.abs(values[values != 0])))
        values = np.arcsinh(values / unit)
        spread = float(values.std())
        if spread > 1e-6 or reading == Feature.POSITION:  # the network needs one column at least
            column = NumericInput(
                int(reading), int(minus), unit, float(values.mean()), spread or 1.0
            )
            if reading == Feature.CASE_START:
                # The date lets the network tell old habits from new ones. Every future case
                # counts as one of the latest, so that no trend is carried forward.
                lowest, highest = np.quantile((values - column.center) / spread, (0.05, 0.95))
                column = replace(column, lowest=float(lowest), highest=float(highest))
            columns.setdefault(values.tobytes(), column)
    absent = np.isnan(readings)
    optional = np.flatnonzero(absent.any(0) & ~absent.all(0)).tolist()
    return replace(schema, columns=list(columns.values()), optional=optional)
