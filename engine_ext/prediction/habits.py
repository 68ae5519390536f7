"""What is usual in a process: the yardstick for the reasons that a model gives."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median, median_low
from typing import Any

from msgspec import Struct

from engine_ext.core.events import Trace
from engine_ext.prediction.encoding import Schema
from engine_ext.prediction.values import as_number, as_seconds, known

START = ""  # in the place of an activity, before a case's first


class Habits(Struct, frozen=True):
    """Medians over the training cases. Times are in seconds."""

    wait_after: dict[str, float] = {}  # by activity: until the next one
    wait_before: dict[str, float] = {}  # since the one before
    repeats: dict[str, int] = {}  # in a finished case
    values: dict[str, float] = {}  # by variable; of a date, how far ahead it lay when it was set
    ends: list[str] = []  # the activities with which some case ended


def waits(trace: Trace) -> Iterator[tuple[str, str, float]]:
    """For each activity: the one before it, itself, and the time between them or NaN."""
    previous, since = START, as_seconds(trace.started)
    for event in trace.activities:
        time = as_seconds(event.time)
        yield previous, event.activity, time - since
        previous, since = event.activity, time


def writes(trace: Trace) -> Iterator[tuple[str, Any, float]]:
    """Each value that the model reads, with its variable and the time at which it was set."""
    written = [(event.data, event.time) for event in trace.activities if event.data]
    for data, time in ((trace.attributes, trace.started), *written):
        seconds = as_seconds(time)
        yield from ((name, value, seconds) for name, value in known(data))


def learn_habits(schema: Schema, sample: Sequence[Trace], finished: Sequence[Trace]) -> Habits:
    after, before, values = (defaultdict[str, list[float]](list) for _ in range(3))
    numbers, dates = set(schema.numbers), set(schema.moments)
    for trace in sample:
        for previous, activity, seconds in waits(trace):
            after[previous].append(seconds)
            before[activity].append(seconds)
        for name, value, time in writes(trace):
            if name in dates:
                values[name].append(as_seconds(value) - time)
            elif name in numbers:
                values[name].append(as_number(value))
    counts = [Counter(e.activity for e in t.activities) for t in sample if t.status == "completed"]
    return Habits(
        _medians(after, [START, *schema.activities]),
        _medians(before, schema.activities),
        {name: median_low([each[name] for each in counts] or [0]) for name in schema.activities},
        _medians(values, schema.variables),
        sorted({trace.activities[-1].activity for trace in finished} & {*schema.activities}),
    )


def _medians(samples: dict[str, list[float]], names: Sequence[str]) -> dict[str, float]:
    present = {name: [value for value in samples[name] if value == value] for name in names}
    return {name: median(values) for name, values in present.items() if values}
