"""Users, with their roles, groups, processes and passwords."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Struct, json, structs
from werkzeug.security import check_password_hash, generate_password_hash

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.text import one_of
from engine_ext.core.users import ROLES, Role, User, fold
from engine_ext.db import Database
from engine_ext.runtime.tasks import Tasks
from engine_ext.runtime.teams import Teams
from engine_ext.web.accounts.throttle import Throttle
from engine_ext.work.audit import Audit

MAX_NAME = 100
MIN_PASSWORD = 10
MAX_PASSWORD = 1000

USER_COLUMNS = "name, role, group_names, process_ids"
_SELECT = f"SELECT password_hash, created_at, {USER_COLUMNS} FROM users"


class Account(Struct):
    name: str
    role: Role
    has_password: bool  # a system has none, and calls the API with a token
    created_at: datetime
    groups: list[str]
    processes: list[str] | None  # None: the role holds in all


def to_row(user: User) -> dict[str, Any]:
    return {
        "name": user.name,
        "folded_name": fold(user.name),
        "role": user.role,
        "group_names": json.encode(user.groups).decode(),
        "process_ids": None if user.processes is None else json.encode(user.processes).decode(),
    }


def from_row(name: str, role: Role, groups: str, processes: str | None) -> User:
    return User(name, role, json.decode(groups), json.decode(processes or "null"))


def clean_name(what: str, name: str) -> str:
    name = name.strip()
    if not (0 < len(name) <= MAX_NAME and name.isprintable()):
        raise InvalidInput(f"{what} must have 1 to {MAX_NAME} printable characters.")
    return name


def hash_password(password: str) -> str:
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise InvalidInput(f"A password must have {MIN_PASSWORD} to {MAX_PASSWORD} characters.")
    return generate_password_hash(unicodedata.normalize("NFKC", password))


@dataclass
class Users:
    _db: Database
    _clock: Clock
    _audit: Audit
    _teams: Teams
    _tasks: Tasks
    _throttle: Throttle

    def add(
        self,
        name: str,
        role: Role,
        password: str | None = None,
        *,
        groups: Sequence[str] = (),
        processes: Sequence[str] | None = None,
        by: str | None = None,
    ) -> Account:
        """Without a password the user cannot log in, which suits a system that has a token."""
        name = clean_name("A user's name", name)
        if "/" in name or not name.strip("."):  # it stands in URLs
            raise InvalidInput("A user's name cannot hold a slash, or dots alone.")
        user = User(name, role, groups, processes)
        row = to_row(user) | {
            "password_hash": None if password is None else hash_password(password),
            "created_at": to_micros(self._clock.now()),
        }
        with self._db.transaction():
            if not self._db.insert("users", row):
                raise Conflict(f"There is a user {name!r} already.")
            self._teams.add_groups(user.groups, by=by)
            rights = {"groups": user.groups or None, "processes": user.processes}
            given: dict[str, Any] = {
                what: names for what, names in rights.items() if names is not None
            }
            self._audit.record("add user", by=by, user=name, role=role, **given)
            return self.get(name)

    def get(self, name: str) -> Account:
        return _account(*self._row(_SELECT, name))

    def id_of(self, name: str) -> int:
        return int(self._row("SELECT id FROM users", name)[0])

    def set_role(self, name: str, role: Role, *, by: str | None = None) -> Account:
        """It holds at once, for the user's sessions and tokens too."""
        one_of("role", role, ROLES)
        with self._db.transaction():
            if role != "administrator":
                self._keep_an_administrator(name)
            return self._change(name, "role", role, by)

    def set_groups(self, name: str, groups: Sequence[str], *, by: str | None = None) -> Account:
        """It holds at once. Tasks that the user holds and can no longer do are freed."""
        return self._change(name, "groups", groups, by)

    def set_processes(
        self, name: str, processes: Sequence[str] | None, *, by: str | None = None
    ) -> Account:
        """Limits the user's role to these processes. With None it holds in all."""
        return self._change(name, "processes", processes, by)

    def set_password(self, name: str, password: str, *, by: str | None = None) -> Account:
        """Ends the user's sessions, and lifts a lock-out. Their tokens go on working."""
        hashed = hash_password(password)
        with self._db.transaction():
            user = self.id_of(name)
            self._db.execute("UPDATE users SET password_hash = ? WHERE id = ?", (hashed, user))
            self._db.execute(
                "DELETE FROM credentials WHERE user_id = ? AND kind = 'session'", (user,)
            )
            self._throttle.forgive(name)
            self._audit.record("set password", by=by, user=name)
            return self.get(name)

    def remove(self, name: str, *, by: str | None = None) -> None:
        """Ends the user's sessions, revokes their tokens and frees their tasks."""
        with self._db.transaction():
            self._keep_an_administrator(name)
            user = self.id_of(name)
            self._db.execute("DELETE FROM users WHERE id = ?", (user,))
            self._db.execute("DELETE FROM credentials WHERE user_id = ?", (user,))
            self._tasks.free(name, by=by)
            self._audit.record("remove user", by=by, user=name)

    def verify(self, name: str, password: str) -> tuple[int, str] | None:
        """The user's id and password hash, if the password is theirs."""
        row = self._db.row(
            """SELECT id, password_hash FROM users
               WHERE folded_name = ? AND password_hash IS NOT NULL""",
            (fold(name).replace("\0", "\n"),),
        )
        password = unicodedata.normalize("NFKC", password[: MAX_PASSWORD + 1])
        if row is None:
            generate_password_hash(password)  # so that the time taken tells no names
            return None
        return (row[0], row[1]) if check_password_hash(row[1], password) else None

    def administrators(self) -> list[str]:
        """Those who can log in."""
        return self._db.column(
            "SELECT name FROM users WHERE role = 'administrator' AND password_hash IS NOT NULL"
        )

    def _change(self, name: str, what: str, value: Any, by: str | None) -> Account:
        with self._db.transaction():
            self._db.lock("users")
            before = from_row(*self._row(f"SELECT {USER_COLUMNS} FROM users", name))
            user = User(**structs.asdict(before) | {what: value})
            if user != before:
                self._db.execute(
                    """UPDATE users SET name = ?, folded_name = ?, role = ?, group_names = ?,
                                        process_ids = ? WHERE id = ?""",
                    [*to_row(user).values(), self.id_of(name)],
                )
                self._teams.add_groups(user.groups, by=by)
                self._tasks.free(user, by=by)
                self._audit.record(f"set {what}", by=by, user=name, **{what: getattr(user, what)})
            return self.get(name)

    def _keep_an_administrator(self, leaving: str) -> None:
        self._db.lock("users")
        if [fold(name) for name in self.administrators()] == [fold(leaving)]:
            raise Conflict(f"{leaving} is the last administrator. Appoint another one first.")

    def _row(self, select: str, name: str) -> tuple[Any, ...]:
        folded = fold(clean_name("A user's name", name))
        if row := self._db.row(f"{select} WHERE folded_name = ?", (folded,)):
            return row
        raise NotFound(f"There is no user {name!r}.")

    def list(self) -> list[Account]:
        accounts = [_account(*row) for row in self._db.rows(_SELECT)]
        return sorted(accounts, key=lambda account: fold(account.name))


def _account(password_hash: str | None, created_at: int, *columns: Any) -> Account:
    user = from_row(*columns)
    processes = None if user.processes is None else list(user.processes)
    has_password, created = password_hash is not None, from_micros(created_at)
    return Account(user.name, user.role, has_password, created, list(user.groups), processes)
