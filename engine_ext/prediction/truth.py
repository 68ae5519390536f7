"""What really happened in past cases, lined up with their checkpoints."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from math import nan
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.events import Trace
from engine_ext.prediction.policies import Flags, Indices, Numbers
from engine_ext.prediction.storage import Inputs
from engine_ext.prediction.timescale import Timescale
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


def label_unfinished(
    violation: Violation, watcher: OutcomeWatcher, traces: Iterable[Trace], now: datetime
) -> list[Example]:
    """The open and cancelled cases whose outcome has shown by now. They are often the slowest."""

    def outcome(trace: Trace) -> bool | None:
        state, until = watcher.latest(trace), trace.ended or now
        if state.outcome is not None:
            return state.outcome
        if state.deadline is not None and until > state.deadline:
            return True
        return violation.missed_by(trace, until) if violation.missed_by else None

    outcomes = ((trace, outcome(trace)) for trace in traces if not finished(trace))
    return [Example(trace, violated) for trace, violated in outcomes if violated is not None]


def past_their_deadline(
    watcher: OutcomeWatcher, examples: Iterable[Example], now: datetime
) -> list[Example]:
    """Until its deadline, a case has an outcome only if it was quick."""
    return [
        example
        for example in examples
        if (deadline := watcher.latest(example.trace).deadline) is None or deadline < now
    ]


class Truth(Struct, frozen=True):
    """Times are seconds since 1970, and NaN where there is none."""

    # Per case:
    lengths: Indices
    violated: Flags
    started: Numbers
    ended: Numbers  # if it finished
    first_deadline: Numbers
    last_deadline: Numbers
    decided: Numbers  # when it ended or its outcome showed; for an open case, perhaps its deadline
    # Per event:
    time: Numbers
    deadline: Numbers
    shown: Numbers  # the outcome if it has shown, else NaN
    marked: Flags
    next_activity: Indices  # its place in the schema; one past the last for the end

    @property
    def remaining(self) -> Numbers:
        return np.repeat(self.ended, self.lengths) - self.time

    def plain_rates(self, scale: Timescale) -> Numbers:
        started = np.repeat(self.started, self.lengths)
        return scale.plain_rate(self.time - started, self.deadline - started)

    @classmethod
    def of(cls, examples: Sequence[Example], inputs: Inputs, violation: Violation | None) -> Self:
        watcher = OutcomeWatcher(violation, inputs.finality)
        places = {name: place for place, name in enumerate(inputs.schema.activities)}
        lengths, following = [], []
        per_case, per_event = [], []
        marked: list[bool] = []
        for trace, _ in examples:
            events = trace.activities
            lengths.append(len(events))
            first = state = watcher.begin(trace.attributes, trace.started)
            shown_at = None
            for event in events:
                state = watcher.advance(state, event)
                per_event.append((_seconds(event.time), _seconds(state.deadline), state.outcome))
                shown_at = None if state.outcome is None else shown_at or event.time
            ended = trace.ended if finished(trace) else None
            decided = min(filter(None, (trace.ended, shown_at, state.deadline)), default=None)
            moments = trace.started, ended, first.deadline, state.deadline, decided
            per_case.append([_seconds(moment) for moment in moments])
            marked += map(inputs.marks, events)
            following += [places.get(event.activity, UNSEEN) for event in events[1:]]
            following += [len(places) if finished(trace) else NOT_YET] * bool(events)
        started, end, first_deadline, last_deadline, decision = np.array(per_case).T
        time, deadline, shown = np.array(per_event, float).reshape(-1, 3).T
        return cls(
            np.array(lengths, np.intp),
            np.array([example.violated for example in examples], bool),
            started,
            end,
            first_deadline,
            last_deadline,
            decision,
            time,
            deadline,
            shown,
            np.array(marked, bool),
            np.array(following, np.intp),
        )


def _seconds(moment: datetime | None) -> float:
    return nan if moment is None else moment.timestamp()
