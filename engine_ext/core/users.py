"""Who acts: a user with a role, groups and processes."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import force_setattr

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.text import check_name, one_of

Role = Literal["viewer", "worker", "system", "owner", "administrator"]
ROLES: tuple[Role, ...] = get_args(Role)  # each may make the calls of the ones before it

MAX_NAMES = 1000  # of a user's groups or processes, and of a task's candidates


class Forbidden(Conflict):
    """The call is possible, but not for this user."""


class User(Struct, frozen=True, omit_defaults=True):
    """Who makes a request. The role holds in `processes`, or in all if that is None."""

    name: str
    role: Role
    groups: Sequence[str] = ()
    processes: Sequence[str] | None = None

    def __post_init__(self) -> None:
        one_of("role", self.role, ROLES)
        force_setattr(self, "groups", distinct(map(str.strip, _names("group", self.groups))))
        if self.processes is not None:
            if self.role == "administrator":
                raise InvalidInput("An administrator cannot be limited to some processes.")
            force_setattr(self, "processes", tuple(sorted({*_names("process", self.processes)})))

    def can(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def has_process(self, process: str) -> bool:
        return self.processes is None or process in self.processes

    def is_called(self, name: str | None) -> bool:
        return name is not None and fold(name) == fold(self.name)

    @property
    def sees_own_cases_only(self) -> bool:
        return self.role == "worker" or (self.role == "viewer" and bool(self.groups))

    @property
    def sees_everything(self) -> bool:
        return self.processes is None and not self.sees_own_cases_only


def fold(name: str) -> str:
    """Users and groups are the same in any letter case."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """
    >>> distinct(["North", "south", "NORTH"])
    ('North', 'south')
    """
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(fold(name), name)
    return tuple(first.values())


def _names(what: str, given: Iterable[str]) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InvalidInput(f"Give a list of {what} names, not {given!r:.60}.")
    names = list(given)
    if len(names) > MAX_NAMES:
        raise InvalidInput(f"A user takes at most {MAX_NAMES:,} {what} names.")
    for name in names:
        check_name(f"A {what} name", name.strip() if isinstance(name, str) else name or "")
    return names


_acting: ContextVar[User | None] = ContextVar("acting", default=None)


@contextmanager
def acting_as(user: User) -> Iterator[None]:
    """Holds the calls that are made with `by=user.name` to what this user may do.

    The pages and the REST API do this for each request. Outside such a block a program is
    trusted, and `by` only names who acted.

        with acting_as(User("kim", "worker", groups=["north"])):
            engine.complete(task.id, by="kim")  # Forbidden, unless the task is open to kim
    """
    earlier = _acting.set(user)
    try:
        yield
    finally:
        _acting.reset(earlier)


def acting_user(by: str | None) -> User | None:
    """The user to whose rights a call is held, if any."""
    user = _acting.get()
    return user if user and user.is_called(by) else None
