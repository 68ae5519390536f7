"""Everyone who can be given a task: our own users, and those whom a host's login has named."""

from dataclasses import dataclass

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.text import check_name, listed, suggestion
from engine_ext.core.users import User, fold
from engine_ext.db import Database
from engine_ext.runtime.tasks import Tasks
from engine_ext.runtime.teams import Teams
from engine_ext.web.accounts.users import USER_COLUMNS, from_row, to_row


@dataclass
class Directory:
    _db: Database
    _teams: Teams
    _tasks: Tasks

    def find(self, name: str) -> User | None:
        """In any letter case."""
        check_name("A user's name", name)
        return self._of_host(name) or self._one("users", name)

    def get(self, name: str) -> User:
        if user := self.find(name):
            return user
        names = [user.name for user in self.everyone()]
        raise InvalidInput(f"There is no user {name!r}. {suggestion(name, names)}")

    def everyone(self) -> list[User]:
        rows = [
            *self._db.rows(f"SELECT {USER_COLUMNS} FROM users"),
            *self._db.rows(f"SELECT {USER_COLUMNS} FROM host_users"),
        ]
        users = {fold(row[0]): from_row(*row) for row in rows}
        return [users[name] for name in sorted(users)]

    def remember(self, user: User) -> None:
        """Notes a host's user. If they have changed, the tasks that no longer suit are freed."""
        if (earlier := self._of_host(user.name)) == user:
            return
        with self._db.transaction():
            self._drop(user.name)
            self._db.insert("host_users", to_row(user))
            self._teams.add_groups(user.groups)
            if earlier:
                self._tasks.free(user)

    def forget(self, name: str, *, by: str | None = None) -> None:
        """For a host that removes one of its users. Frees their tasks."""
        with self._db.transaction():
            self._drop(name)
            self._tasks.free(name, by=by)

    def remove_group(self, name: str, *, by: str | None = None) -> None:
        """Only one without members. Lanes of its name then open to all workers."""
        everyone = self.everyone()
        if members := [user.name for user in everyone if fold(name) in map(fold, user.groups)]:
            raise Conflict(f"The group {name!r} still has members: {listed(members, 5)}.")
        self._teams.remove_group(name, by=by)

    def _drop(self, name: str) -> None:
        self._db.execute("DELETE FROM host_users WHERE folded_name = ?", (fold(name),))

    def _of_host(self, name: str) -> User | None:
        return self._one("host_users", name)

    def _one(self, table: str, name: str) -> User | None:
        sql = f"SELECT {USER_COLUMNS} FROM {table} WHERE folded_name = ?"
        row = self._db.row(sql, (fold(name),))
        return from_row(*row) if row else None
