"""The one event type of live cases, imported logs and events that other systems post."""

from collections.abc import Set
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

Kind = Literal[
    "start",  # the case began; `data` holds its first variables
    "task",  # a task completed
    "rule",  # a business rule fired; `activity` names the rule and `element` its task
    "decision",  # a business rule task completed, after its "rule" events
    "event",  # a BPMN event was caught or thrown, or a subprocess or a choice completed
    "edit",  # an operator or a hook wrote variables
    "note",  # anything else worth keeping: assigned, suspended, migrated, adapted…
    "report",  # a PPI's value was reported; `data` holds it by the PPI's name
    "end",
    "cancel",
    "reopen",  # another system's case went on after its end, which is taken back
]
Status = Literal["running", "suspended", "completed", "cancelled"]

ACTIVITY_KINDS = frozenset({"task", "rule"})
CLOSING_KINDS = frozenset({"end", "cancel"})
OUTCOME_KINDS = CLOSING_KINDS | {"report", "reopen"}  # each may change how a case turned out
REMARK_KINDS = frozenset({"note", "report", "reopen"})  # their `data` holds no variables


class Event(Struct, gc=False):
    case: str
    activity: str
    time: datetime | None  # in UTC; None only in a log without timestamps
    kind: Kind = "task"
    participant: str | None = None
    started: datetime | None = None  # when work began, if known: in the engine, the claim
    data: dict[str, Any] = {}  # the variables written, or a log's event attributes
    element: str | None = None  # the BPMN id
    branch: str | None = None  # the parallel branch
    version: str | None = None
    process: str | None = None
    position: int = 0  # the place in the engine's event log; 0 outside it
    enabled: datetime | None = None  # when the task opened, if known


class Trace(Struct, gc=False):
    """One case, with what happened between its start and its end, in order."""

    case: str
    events: list[Event]
    attributes: dict[str, Any] = {}  # what was known at the start
    started: datetime | None = None
    ended: datetime | None = None  # None while the case is open
    status: Status = "completed"
    version: str | None = None
    key: str | None = None

    @property
    def activities(self) -> list[Event]:
        """The events that mining and prediction learn from."""
        return [event for event in self.events if event.kind in ACTIVITY_KINDS]

    def with_edits_on_activities(self, names: Set[str]) -> "Trace":
        """Each edit of these variables is also written on the next activity, or else the last."""
        if not any(event.kind == "edit" and names & event.data.keys() for event in self.events):
            return self
        events, last = list(self.events), None
        moved: dict[str, Any] = {}
        for place, event in enumerate(events):
            if event.kind == "edit":
                moved |= {name: event.data[name] for name in names & event.data.keys()}
            elif event.kind in ACTIVITY_KINDS:
                events[place], moved, last = replace(event, data=moved | event.data), {}, place
        if last is not None:
            events[last] = replace(events[last], data=events[last].data | moved)
        return replace(self, events=events)
