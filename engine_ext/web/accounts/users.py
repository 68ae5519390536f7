"""Users, their roles and their passwords."""

import unicodedata
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Struct
from werkzeug.security import check_password_hash, generate_password_hash

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.text import one_of
from engine_ext.core.users import ROLES, Role, fold
from engine_ext.db import Database
from engine_ext.work.audit import Audit

MAX_NAME = 100
MIN_PASSWORD = 10
MAX_PASSWORD = 1000

_SELECT = "SELECT name, role, password_hash, created_at FROM users"


class Account(Struct):
    name: str
    role: Role
    has_password: bool  # a system has none, and calls the API with a token
    created_at: datetime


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

    def add(
        self, name: str, role: Role, password: str | None = None, *, by: str | None = None
    ) -> Account:
        """Without a password the user cannot log in, which suits a system that has a token."""
        name = clean_name("A user's name", name)
        if "/" in name or not name.strip("."):  # it stands in URLs
            raise InvalidInput("A user's name cannot hold a slash, or dots alone.")
        one_of("role", role, ROLES)
        row = {
            "name": name,
            "folded_name": fold(name),
            "role": role,
            "password_hash": None if password is None else hash_password(password),
            "created_at": to_micros(self._clock.now()),
        }
        with self._db.transaction():
            if not self._db.insert("users", row):
                raise Conflict(f"There is a user {name!r} already.")
            self._audit.record("add user", by=by, user=name, role=role)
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
            self._db.execute("UPDATE users SET role = ? WHERE id = ?", (role, self.id_of(name)))
            self._audit.record("set role", by=by, user=name, role=role)
            return self.get(name)

    def set_password(self, name: str, password: str, *, by: str | None = None) -> Account:
        """Ends the user's sessions. Their tokens go on working."""
        hashed = hash_password(password)
        with self._db.transaction():
            user = self.id_of(name)
            self._db.execute("UPDATE users SET password_hash = ? WHERE id = ?", (hashed, user))
            self._db.execute(
                "DELETE FROM credentials WHERE user_id = ? AND kind = 'session'", (user,)
            )
            self._audit.record("set password", by=by, user=name)
            return self.get(name)

    def remove(self, name: str, *, by: str | None = None) -> None:
        """Ends the user's sessions and revokes their tokens."""
        with self._db.transaction():
            self._keep_an_administrator(name)
            user = self.id_of(name)
            self._db.execute("DELETE FROM users WHERE id = ?", (user,))
            self._db.execute("DELETE FROM credentials WHERE user_id = ?", (user,))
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


def _account(name: str, role: Role, password_hash: str | None, created_at: int) -> Account:
    return Account(name, role, password_hash is not None, from_micros(created_at))
