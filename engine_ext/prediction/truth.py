"""What really happened in past cases, lined up with their checkpoints."""

from collections.abc import Iterable, Sequence
from math import nan
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.events import Trace
from engine_ext.prediction.policies import Flags, Indices, Numbers
from engine_ext.prediction.storage import Inputs
from engine_ext.prediction.violation import OutcomeWatcher, Violation

NOT_YET = -1  # the next activity of an unfinished case's last event
UNSEEN = -2  # a next activity that the model does not know


class Example(NamedTuple):
    trace: Trace
    violated: bool


def finished(trace: Trace) -> bool:
    return trace.status == "completed"


def label_finished(violation: Violation, traces: Iterable[Trace]) -> list[Example]:
    """The finished cases whose outcome can be told. One may lack a variable; all may not."""
    examples, problem = [], None
    for trace in filter(finished, traces):
        try:
            violated = violation.missed(trace)
        except EngineError as error:
            problem = problem or (trace, error)
            continue
        if violated is not None:
            examples.append(Example(trace, bool(violated)))
    if problem and not examples:
        trace, cause = problem
        names = sorted({*trace.attributes, *(name for e in trace.events for name in e.data)})
        raise InvalidInput(
            f"The violation {violation.description!r} cannot be told for any case. In case "
            f"{trace.case}: {str(cause).rstrip('.')}. It may use started_at, ended_at, duration, "
            f"{', '.join(['activities', *names[:30]])}."
        )
    return examples


def label_unfinished(watcher: OutcomeWatcher, traces: Iterable[Trace]) -> list[Example]:
    """The running and cancelled cases whose outcome has shown. They are often the slowest."""
    outcomes = ((trace, watcher.latest(trace).outcome) for trace in traces if not finished(trace))
    return [Example(trace, outcome) for trace, outcome in outcomes if outcome is not None]


class Truth(Struct, frozen=True):
    lengths: Indices  # per case
    violated: Flags  # per case
    overdue: Numbers  # per case: seconds from its deadline to its end, or NaN
    shown: Numbers  # per event from here on: the outcome if it has shown, else NaN
    marked: Flags
    next_activity: Indices  # its place in the schema; one past the last for the end
    remaining: Numbers  # in seconds, or NaN

    @classmethod
    def of(cls, examples: Sequence[Example], inputs: Inputs, violation: Violation | None) -> Self:
        watcher = OutcomeWatcher(violation, inputs.finality)
        places = {name: place for place, name in enumerate(inputs.schema.activities)}
        lengths, overdue, following = [], [], []
        shown: list[bool | None] = []
        marked: list[bool] = []
        remaining: list[float] = []
        for trace, _ in examples:
            events = trace.activities
            ended = trace.ended if finished(trace) else None
            lengths.append(len(events))
            deadline = None
            for state in watcher.walk(trace):
                shown.append(state.outcome)
                deadline = state.deadline
            overdue.append((ended - deadline).total_seconds() if ended and deadline else nan)
            marked += map(inputs.marks, events)
            following += [places.get(event.activity, UNSEEN) for event in events[1:]]
            following.append(len(places) if finished(trace) else NOT_YET)
            remaining += (
                (ended - event.time).total_seconds() if ended and event.time else nan
                for event in events
            )
        return cls(
            np.array(lengths, np.intp),
            np.array([example.violated for example in examples], bool),
            np.array(overdue, float),
            np.array(shown, float),
            np.array(marked, bool),
            np.array(following, np.intp),
            np.array(remaining, float),
        )
