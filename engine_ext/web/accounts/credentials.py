"""Random secrets that stand for a session, an API token or a set-up link."""

import secrets
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.users import User
from engine_ext.db import Database
from engine_ext.web.accounts.digests import digest
from engine_ext.web.accounts.users import from_row

Kind = Literal["session", "token", "setup", "form"]

PREFIX = "ee_"  # tells our secrets from a host's, and helps secret scanners

_VALID = "digest = ? AND kind = ? AND (expires_at IS NULL OR expires_at > ?)"


@dataclass
class Credentials:
    _db: Database
    _clock: Clock

    def issue(
        self,
        kind: Kind,
        lifetime: timedelta | None,
        user_id: int | None = None,
        name: str | None = None,
    ) -> str:
        secret = f"{PREFIX}{kind}_{secrets.token_urlsafe(32)}"
        self.store(kind, secret, lifetime, user_id, name)
        return secret

    def store(
        self,
        kind: Kind,
        secret: str,
        lifetime: timedelta | None,
        user_id: int | None = None,
        name: str | None = None,
    ) -> bool:
        """False if it is there already."""
        now = self._clock.now()
        row = {
            "kind": kind,
            "digest": digest(secret),
            "user_id": user_id,
            "name": name,
            "created_at": to_micros(now),
            "expires_at": None if lifetime is None else to_micros(now + lifetime),
        }
        with self._db.transaction():
            self._db.execute(
                "DELETE FROM credentials WHERE kind <> 'token' AND expires_at <= ?",
                (to_micros(now),),
            )
            return self._db.insert("credentials", row)

    def user(self, kind: Kind, secret: str) -> User | None:
        row = self._db.row(
            f"""SELECT users.name, role, group_names, process_ids
                FROM credentials JOIN users ON users.id = user_id WHERE {_VALID}""",
            self._params(kind, secret),
        )
        return from_row(*row) if row else None

    def is_valid(self, kind: Kind, secret: str) -> bool:
        sql = f"SELECT 1 FROM credentials WHERE {_VALID}"
        return self._db.row(sql, self._params(kind, secret)) is not None

    def withdraw(self, kind: Kind, secret: str) -> None:
        self._db.execute(f"DELETE FROM credentials WHERE {_VALID}", self._params(kind, secret))

    def withdraw_all(self, kind: Kind) -> None:
        self._db.execute("DELETE FROM credentials WHERE kind = ?", (kind,))

    def _params(self, kind: Kind, secret: str) -> tuple[str, str, int]:
        return digest(secret), kind, to_micros(self._clock.now())


@dataclass
class SentForms:
    """Those that have acted, on any node. Only a digest of each is kept, and only for a day."""

    _credentials: Credentials

    def add(self, sending: str) -> bool:
        """False if it has been added before."""
        return self._credentials.store("form", sending, timedelta(days=1))

    def discard(self, sending: str) -> None:
        self._credentials.withdraw("form", sending)
