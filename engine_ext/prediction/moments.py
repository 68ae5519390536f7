"""A case as it stood at some moment."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import replace

from engine_ext.core.events import Trace


def last_moment(traces: Iterable[Trace]) -> datetime:
    """The present, as far as a log tells."""
    moments = (
        at
        for trace in traces
        for at in (trace.started, trace.ended, *(event.time for event in trace.events[-1:]))
        if at
    )
    return max(moments, default=datetime.min.replace(tzinfo=UTC))


def as_of(trace: Trace, moment: datetime) -> Trace | None:
    """Without all that happened later. None if the case had not started."""
    if trace.started and trace.started > moment:
        return None
    events = [event for event in trace.events if not event.time or event.time <= moment]
    if trace.ended and trace.ended > moment:
        return replace(trace, events=events, ended=None, status="running")
    return replace(trace, events=events)


def is_open(trace: Trace) -> bool:
    return trace.status in ("running", "suspended")
