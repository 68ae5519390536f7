"""The four places where features and applications join in.

A hook inside a step gets a read-only view and returns commands. If it fails, none of its commands
apply, the step goes on, and an incident opens.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from engine_ext.core.events import Event, Status, Trace
from engine_ext.runtime.processes import Settings
from engine_ext.runtime.records import Origin


class SetVariables(Struct):
    """Written before the token moves, so they steer the next gateway."""

    values: Mapping[str, Any]


class Note(Struct):
    """An entry in the case's history."""

    text: str
    data: Mapping[str, Any] = {}


class Record(Struct):
    """A row for a feature's table; `case_id` is filled in. A taken unique key drops the row."""

    table: str
    row: Mapping[str, Any]


class Enqueue(Struct):
    """A job for this case. See `Jobs.schedule`."""

    kind: str
    payload: Mapping[str, Any] = {}
    due: datetime | None = None
    key: str | None = None


Command = SetVariables | Note | Record | Enqueue


class NewCase(Struct):
    process: str
    key: str | None
    variables: dict[str, Any]  # a copy
    now: datetime
    settings: Settings


class Choice(Struct):
    version: str
    commands: Sequence[Command] = ()


class CaseView(Protocol):
    """A case in the middle of a step."""

    @property
    def id(self) -> int: ...
    @property
    def process(self) -> str: ...
    @property
    def version(self) -> str | None: ...
    @property
    def key(self) -> str | None: ...
    @property
    def origin(self) -> Origin: ...
    @property
    def status(self) -> Status: ...
    @property
    def started_at(self) -> datetime: ...
    @property
    def ended_at(self) -> datetime | None: ...
    @property
    def now(self) -> datetime: ...
    @property
    def settings(self) -> Settings: ...

    @property
    def variables(self) -> dict[str, Any]:
        """A copy."""

    @property
    def events(self) -> list[Event]:
        """This step's events so far."""

    @property
    def activity_count(self) -> int:
        """The case's task and rule events so far, this step's included."""

    def trace(self) -> Trace:
        """The whole case so far, read from the event log."""


VersionHook = Callable[[NewCase], Choice | str | None]
CheckpointHook = Callable[[CaseView, Event], Iterable[Command] | None]
EndHook = Callable[[CaseView], Iterable[Command] | None]
Follower = Callable[[list[Event]], object]

_Version = TypeVar("_Version", bound=VersionHook)
_Checkpoint = TypeVar("_Checkpoint", bound=CheckpointHook)
_End = TypeVar("_End", bound=EndHook)
_Follower = TypeVar("_Follower", bound=Follower)


class Hooks:
    """Each method registers a function, and works as a decorator."""

    def __init__(self) -> None:
        self.version_hooks: list[VersionHook] = []
        self.checkpoint_hooks: list[CheckpointHook] = []
        self.end_hooks: list[EndHook] = []
        self.followers: dict[str, Follower] = {}

    def choose_version(self, hook: _Version) -> _Version:
        """At a start that pins no version. The newest hook is asked first; None passes."""
        self.version_hooks.insert(0, hook)
        return hook

    def checkpoint(self, hook: _Checkpoint) -> _Checkpoint:
        """When a task has completed and its token has not moved on."""
        self.checkpoint_hooks.append(hook)
        return hook

    def end(self, hook: _End) -> _End:
        """When a case has completed or was cancelled."""
        self.end_hooks.append(hook)
        return hook

    def follow(self, name: str) -> Callable[[_Follower], _Follower]:
        """After commit, in batches, from the log's beginning. The name keeps its place.

        What the follower writes to the engine's database commits with its cursor, so each event
        counts once. A batch that fails is offered again.
        """

        def register(follower: _Follower) -> _Follower:
            self.followers[name] = follower
            return follower

        return register
