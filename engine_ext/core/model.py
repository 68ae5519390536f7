"""What the rest of the product may know about a diagram and about a case that runs on it."""

from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from engine_ext.core.forms import Field

TaskKind = Literal["user", "service", "choice"]
WaitKind = Literal[TaskKind, "message", "signal", "timer", "condition", "incident"]

# The property that gives a process an id that XML does not allow, such as one with a space.
PROCESS_ID = "engine-ext.process"


class Element(Struct, frozen=True):
    """A task, gateway, event or subprocess."""

    id: str
    name: str  # on one line; the id where the diagram gives no name
    type: str  # the BPMN tag, such as "userTask"
    parent: str  # the id of the process or subprocess that holds it
    lane: str | None = None
    attached_to: str | None = None  # of a boundary event
    properties: dict[str, str] = {}
    form: tuple[Field, ...] = ()
    four_eyes: tuple[str, ...] = ()  # whoever did one of these elements cannot do this one

    @property
    def leaves_event(self) -> bool:
        """Whether passing it shows in a case's history."""
        unnamed = self.name == self.id and self.type in ("startEvent", "endEvent")
        return not (unnamed or self.type.endswith("Gateway"))


class Flow(Struct, frozen=True):
    id: str
    source: str
    target: str
    name: str = ""


class Trigger(Struct, frozen=True):
    """A start event that begins a case by itself."""

    element: str
    kind: Literal["message", "signal", "timer", "condition"]
    name: str  # of the message or signal; the text of a timer or a condition


class DeclaredRetries(NamedTuple):
    """How often a diagram wants failed work to be tried again."""

    times: int  # after the first try
    first_wait: timedelta | None = None


class Candidates(Struct, frozen=True, omit_defaults=True):
    """Who may take a task, as its diagram says."""

    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    lane: str | None = None  # only without users and groups; it counts if a group has its name
    assignee: str | None = None

    @property
    def names(self) -> list[str]:
        return [*self.groups, *self.users] or [name for name in (self.lane, self.assignee) if name]


class Wait(Struct, frozen=True):
    """A place where a case stands still until something happens."""

    token: int  # never reused within a case
    kind: WaitKind
    element: str
    # A service's topic, a message's or signal's name, a condition, or an incident's cause.
    subject: str | None = None
    due: datetime | None = None  # of a timer or a person's task
    assignee: str | None = None  # as the diagram names it
    options: tuple[Flow, ...] = ()  # of a choice
    # Variables of inner scopes: a multi-instance item, a called process, input mappings.
    inputs: dict[str, Any] = {}
    correlation: str | None = None  # of a message, where the diagram declares one
    candidates: Candidates | None = None  # None: the task names nobody, and is open to all
    priority: int = 0  # the task's own
    name: str | None = None  # of a task whose name is an expression
    item: str | None = None  # of a multi-instance activity, such as "2 of 3: Fire brigade"
    paused: bool = False  # it has no `due` while the deadline that it follows is not running
    listener: str | None = None  # its event, if this is a listener's work and not the element's
