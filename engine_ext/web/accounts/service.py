"""Logging in and out, and setting up the first administrator."""

import secrets
from datetime import timedelta

from engine_ext.core.clock import Clock, SystemClock
from engine_ext.core.errors import InvalidInput, NotFound
from engine_ext.core.users import User
from engine_ext.engine import Engine
from engine_ext.web.accounts.credentials import Credentials, SentForms
from engine_ext.web.accounts.directory import Directory
from engine_ext.web.accounts.throttle import Throttle
from engine_ext.web.accounts.tokens import Tokens
from engine_ext.web.accounts.users import Users

SESSION_LIFETIME = timedelta(hours=12)
SETUP_LIFETIME = timedelta(days=1)


class WrongPassword(InvalidInput):
    def __init__(self) -> None:
        super().__init__("The name or the password is wrong.")


class Accounts:
    """Keeps real time, whatever the engine's clock says: a simulated year logs nobody out."""

    def __init__(self, engine: Engine, *, clock: Clock | None = None) -> None:
        clock = clock or SystemClock()
        self._db = db = engine.db
        self._credentials = Credentials(db, clock)
        self._throttle = Throttle(db, clock)
        self.sent_forms = SentForms(self._credentials)
        self.users = Users(db, clock, engine.audit, engine.teams, engine.tasks, self._throttle)
        self.directory = Directory(db, engine.teams, engine.tasks)
        self.tokens = Tokens(db, clock, self.users, self._credentials, engine.audit)

    def log_in(self, name: str, password: str, address: str = "") -> str:
        """Returns the secret of a new session. Raises WrongPassword or Throttled."""
        verified = self._verify(name, password, address)
        with self._db.transaction():
            # Hashing takes a while, in which the password may have been changed.
            unchanged = "SELECT 1 FROM users WHERE id = ? AND password_hash = ? FOR UPDATE"
            if not self._db.row(unchanged, verified):
                raise WrongPassword
            return self._credentials.issue("session", SESSION_LIFETIME, verified[0])

    def log_out(self, session: str) -> None:
        self._credentials.withdraw("session", session)

    def session_user(self, session: str) -> User | None:
        return self._credentials.user("session", session)

    def change_password(self, name: str, old: str, new: str, address: str = "") -> None:
        """A user's own change. It ends all their sessions."""
        self._verify(name, old, address)
        self.users.set_password(name, new, by=name)

    def needs_setup(self) -> bool:
        return not self.users.administrators()

    def new_setup_code(self) -> str:
        """Whoever holds the code can make themselves administrator, once."""
        return self._credentials.issue("setup", SETUP_LIFETIME)

    def check_setup_code(self, code: str) -> None:
        if not self._credentials.is_valid("setup", code):
            raise NotFound(
                "This set-up link is wrong, used or more than a day old. "
                "Until there is an administrator, each start of the server prints a new one."
            )

    def set_up(self, code: str, name: str, password: str) -> None:
        """Makes the administrator. A user of that name gets the role and the new password."""
        self.check_setup_code(code)  # before the lock, which strangers must not take
        with self._db.transaction():
            self._db.lock("users")
            self.check_setup_code(code)
            try:
                self.users.set_processes(name, None, by=name)
                self.users.set_role(name, "administrator", by=name)
            except NotFound:
                self.users.add(name, "administrator", password, by=name)
            else:
                self.users.set_password(name, password, by=name)
            self._credentials.withdraw_all("setup")

    def signing_key(self) -> str:
        """Signs cookies. It lies in the database, so that every node accepts them."""
        select = "SELECT secret FROM signing_keys WHERE purpose = 'cookies'"
        if not self._db.value(select):
            self._db.insert("signing_keys", {"purpose": "cookies", "secret": secrets.token_hex(32)})
        return str(self._db.value(select))

    def _verify(self, name: str, password: str, address: str) -> tuple[int, str]:
        self._throttle.attempt(name, address)
        if not (verified := self.users.verify(name, password)):
            raise WrongPassword
        self._throttle.forgive(name, address)
        return verified
