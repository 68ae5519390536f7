"""API tokens. Each acts as its user, with that user's present role, groups and processes."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct

from engine_ext.core.clock import Clock, from_micros
from engine_ext.core.errors import InvalidInput, NotFound
from engine_ext.core.users import User
from engine_ext.db import Database
from engine_ext.db.queries import where
from engine_ext.web.accounts.credentials import Credentials
from engine_ext.web.accounts.digests import digest
from engine_ext.web.accounts.users import Users, clean_name
from engine_ext.work.audit import Audit

MAX_LIFETIME = timedelta(days=3660)


class ApiToken(Struct):
    id: int
    user: str
    name: str
    created_at: datetime
    expires_at: datetime | None


class NewToken(Struct):
    token: ApiToken
    secret: str  # shown this once


@dataclass
class Tokens:
    _db: Database
    _clock: Clock
    _users: Users
    _credentials: Credentials
    _audit: Audit

    def create(
        self, user: str, name: str, *, lifetime: timedelta | None = None, by: str | None = None
    ) -> NewToken:
        """The secret cannot be read again. Without a lifetime it works until it is revoked."""
        name = clean_name("A token's name", name)
        if lifetime is not None and not timedelta(0) < lifetime <= MAX_LIFETIME:
            raise InvalidInput("A token's lifetime must be above zero and at most ten years.")
        with self._db.transaction():
            secret = self._credentials.issue("token", lifetime, self._users.id_of(user), name)
            [token] = self._select({"digest = ?": digest(secret)})
            self._audit.record("create token", by=by, user=token.user, token=name)
        return NewToken(token, secret)

    def revoke(self, token_id: int, *, user: str | None = None, by: str | None = None) -> None:
        """With `user`, only if the token is that user's."""
        with self._db.transaction():
            token = next((token for token in self.list(user) if token.id == token_id), None)
            if token is None:
                raise NotFound(f"There is no token {token_id}.")
            self._db.execute("DELETE FROM credentials WHERE id = ?", (token_id,))
            self._audit.record("revoke token", by=by, user=token.user, token=token.name)

    def has_expired(self, token: ApiToken) -> bool:
        return token.expires_at is not None and token.expires_at <= self._clock.now()

    def user(self, secret: str) -> User | None:
        return self._credentials.user("token", secret)

    def _select(self, wanted: dict[str, object]) -> list[ApiToken]:
        conditions, params = where(wanted)
        rows = self._db.rows(
            f"""SELECT tokens.id, users.name, tokens.name, tokens.created_at, expires_at
                FROM credentials AS tokens JOIN users ON users.id = user_id
                WHERE kind = 'token' AND {conditions} ORDER BY tokens.id""",
            params,
        )
        return [
            ApiToken(number, user, name, from_micros(created), from_micros(expires))
            for number, user, name, created, expires in rows
        ]

    def list(self, user: str | None = None) -> list[ApiToken]:
        return self._select({"user_id = ?": None if user is None else self._users.id_of(user)})
