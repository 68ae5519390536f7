"""Logs written by hand, and small offices for the benchmarks' independent simulator."""

from datetime import timedelta

from msgspec.structs import replace

from benchmarks.simulated_offices import HOUR, MONDAY, Office, Person, Shift
from engine_ext.core.events import Event, Trace

ALWAYS = Shift(0, 24, tuple(range(7)))


def at(hours):
    """So many hours after midnight on a Monday."""
    return None if hours is None else MONDAY + timedelta(hours=hours)


def case(name, *tasks, status="completed", **attributes):
    """Each task is its activity, start and end in hours, and may add a person and its data."""

    def event(activity, start, end, person=None, data=None):
        return Event(str(name), activity, at(end), "task", person, at(start), data or {})

    events = [event(*task) for task in tasks]
    began = min(event.started or event.time for event in events)
    ended = None if status == "running" else events[-1].time
    return Trace(str(name), events, attributes, began, ended, status)


def people(names, *tasks, **how):
    return tuple(Person(name, frozenset(tasks), **how) for name in names.split())


def permit_office(**changes):
    """Two clerks are 85% busy with checks. Three officers, who decide, are 33% busy."""
    settings = {
        "process": ("sequence", "Register", "Check", "Decide"),
        "work": {"Register": 0.1 * HOUR, "Check": 1.7 * HOUR, "Decide": HOUR},
        "people": people("Desk", "Register")
        + people("Ann Bob", "Check")
        + people("Cas Dee Eve", "Decide"),
        "gap": HOUR,
    }
    return Office(**settings | changes)


def edited(traces, **fields):
    """With these fields of each event replaced, by a value or by a function of the event."""

    def edit(event):
        return replace(event, **{k: v(event) if callable(v) else v for k, v in fields.items()})

    return [replace(trace, events=list(map(edit, trace.events))) for trace in traces]


def cut_off(traces, moment):
    """The log as an export at that moment would show it."""
    kept = []
    for trace in traces:
        events = [event for event in trace.events if event.time <= moment]
        if events == trace.events:
            kept.append(trace)
        elif events:
            kept.append(replace(trace, events=events, ended=None, status="running"))
    return kept
