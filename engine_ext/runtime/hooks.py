"""The four places where features and applications join in.

A hook inside a step gets a read-only view and returns commands. If it fails, none of its commands
apply, the step goes on, and an incident opens.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Struct

from engine_ext.core.events import Event, Status, Trace
from engine_ext.core.stored import Format
from engine_ext.runtime.processes import ProcessSettings
from engine_ext.runtime.records import Origin


class SetVariables(Struct):
    """Written before the token moves, so they steer the next gateway."""

    values: Mapping[str, Any]
    by: str | None = None  # whom the history names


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
    settings: ProcessSettings


class Choice(Struct):
    version: str
    commands: Sequence[Command] = ()


class CaseView(Protocol):
    """A case in the middle of a step."""

    id: int
    process: str
    version: str | None
    key: str | None
    origin: Origin
    now: datetime
    settings: ProcessSettings

    @property
    def status(self) -> Status: ...
    @property
    def started_at(self) -> datetime: ...
    @property
    def ended_at(self) -> datetime | None: ...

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

_Hook = TypeVar("_Hook")
_Version = TypeVar("_Version", bound=VersionHook)
_Checkpoint = TypeVar("_Checkpoint", bound=CheckpointHook)
_End = TypeVar("_End", bound=EndHook)
_Follower = TypeVar("_Follower", bound=Follower)


HookKind = Literal["choose_version", "checkpoint", "end"]


def hook_name(hook: object) -> str:
    return getattr(hook, "__qualname__", type(hook).__name__)


class Hooks:
    """Each method registers a function, and works as a decorator."""

    def __init__(self) -> None:
        self.version_hooks: list[VersionHook] = []
        self.checkpoint_hooks: list[tuple[CheckpointHook, Format[Any] | None]] = []
        self.end_hooks: list[EndHook] = []
        self.edit_listeners: list[Callable[[CaseView, Mapping[str, Any]], None]] = []
        self.rewind_listeners: list[EndHook] = []
        self.followers: dict[str, Follower] = {}
        self.follower_conditions: dict[str, Callable[[], bool] | None] = {}
        self._listeners: list[Callable[[HookKind, object], object]] = []
        self._follow_listeners: list[Callable[[str], object]] = []

    def on_register(self, listener: Callable[[HookKind, object], object]) -> None:
        """Calls `listener(kind, hook)` for each later hook that runs within a step."""
        self._listeners.append(listener)

    def on_follow(self, listener: Callable[[str], object]) -> None:
        """Calls `listener(name)` for each later follower."""
        self._follow_listeners.append(listener)

    def on_edit(self, listener: Callable[[CaseView, Mapping[str, Any]], None]) -> None:
        """Calls `listener(case, variables)` in the step in which an operator or a deadline
        sets them. An error in it opens an incident, and the edit stands.
        """
        self.edit_listeners.append(listener)

    def on_rewind(self, listener: EndHook) -> None:
        """Calls `listener(case)` when steps that an attached workflow did not save are taken back.

        Their events and variables are gone by then. The commands that it returns commit with that.
        """
        self.rewind_listeners.append(listener)

    def choose_version(self, hook: _Version) -> _Version:
        """Calls `hook(new_case)` at each start that pins no version, the newest hook first.

        `experiments.route` calls it too, for a case that runs elsewhere.
        It returns a version's label or a `Choice`, or None to leave it to the next hook.
        """
        self.version_hooks.insert(0, hook)
        return self._registered("choose_version", hook)

    def checkpoint(self, hook: _Checkpoint, *, only_with: Format[Any] | None = None) -> _Checkpoint:
        """Calls `hook(case, event)` when a task has completed and its token has not moved on.

        The commands that it returns commit with the step, so a variable steers the next gateway.
        `only_with` spares the processes that lack this setting the cost of the call.
        """
        self.checkpoint_hooks.append((hook, only_with))
        return self._registered("checkpoint", hook)

    def end(self, hook: _End) -> _End:
        """Calls `hook(case)` in the step that completes or cancels a case.

        The commands that it returns commit with that step. Imported history runs no hooks.
        """
        self.end_hooks.append(hook)
        return self._registered("end", hook)

    def follow(
        self, name: str, *, only_if: Callable[[], bool] | None = None
    ) -> Callable[[_Follower], _Follower]:
        """Calls `follower(events)` with each batch of committed events, from the log's beginning.

        The name keeps its place in the log. What it writes to the engine's database commits with
        that place, so each event counts once. A batch that fails is offered again.
        While `only_if()` is false, the follower passes over the events, and they are not read.
        """

        def register(follower: _Follower) -> _Follower:
            for listener in self._follow_listeners:
                listener(name)
            self.followers[name] = follower
            self.follower_conditions[name] = only_if
            return follower

        return register

    def _registered(self, kind: HookKind, hook: _Hook) -> _Hook:
        for listener in self._listeners:
            listener(kind, hook)
        return hook
