"""The queries behind the task list."""

from datetime import datetime
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from engine_ext.core.clock import to_micros
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import one_of
from engine_ext.core.users import User, fold
from engine_ext.db import Database
from engine_ext.db.queries import page_size, where
from engine_ext.runtime.candidates import Condition, in_processes, tasks_open_to

View = Literal["mine", "teams"]

# Joining each task to its case would take three times as long as naming the suspended ones.
_OPEN = """FROM waits WHERE kind IN ('user', 'choice') AND case_id NOT IN
    (SELECT id FROM cases WHERE process IN (SELECT id FROM processes) AND status = 'suspended')"""
_OF_GROUP = """(case_id, token) IN
    (SELECT case_id, token FROM task_parties WHERE party IN (?, ?))"""
_NEVER = 2**63 - 1


class Filter(NamedTuple):
    user: User | None = None
    view: View | None = None
    process: str | None = None
    assignee: str | None = None
    element: str | None = None
    group: str | None = None
    due_before: datetime | None = None


class InboxCounts(Struct):
    mine: int
    mine_overdue: int
    teams: int
    teams_overdue: int


def find(db: Database, wanted: Filter, offset: int, limit: int) -> list[tuple[int, int]]:
    """Each task's case id and token."""
    conditions, params = _conditions(wanted)
    return db.rows(
        f"""SELECT case_id, token {_OPEN} AND {conditions}
            ORDER BY priority DESC, COALESCE(due, {_NEVER}), opened_at, case_id, token
            LIMIT ? OFFSET ?""",
        [*params, page_size(limit, offset), offset],
    )


def count(db: Database, user: User, process: str | None, now: datetime) -> InboxCounts:
    counts: list[int] = []
    for view in get_args(View):
        conditions, params = _conditions(Filter(user, view, process))
        sql = f"SELECT COUNT(*), COUNT(CASE WHEN due < ? THEN 1 END) {_OPEN} AND {conditions}"
        counts += db.rows(sql, [to_micros(now), *params])[0]
    return InboxCounts(*counts)


def _conditions(wanted: Filter) -> Condition:
    parts = [
        where(
            {
                "holder = ?": wanted.assignee and fold(wanted.assignee),
                "element = ?": wanted.element,
                "due < ?": to_micros(wanted.due_before),
            }
        ),
        _in_processes(wanted.user, wanted.process),
        _in_view(wanted.user, wanted.view),
    ]
    if wanted.group is not None:
        parts.append((_OF_GROUP, [f"{kind}:{fold(wanted.group)}" for kind in ("group", "lane")]))
    return " AND ".join(sql for sql, _ in parts), [each for _, params in parts for each in params]


def _in_processes(user: User | None, process: str | None) -> Condition:
    (own, params), (chosen, more) = in_processes(user), where({"process = ?": process})
    if process is None and (user is None or user.processes is None):
        return own, params
    cases = f"SELECT id FROM cases WHERE {own} AND {chosen} AND status = 'running'"
    return f"case_id IN ({cases})", params + more


def _in_view(user: User | None, view: View | None) -> Condition:
    if view is not None:
        one_of("view", view, get_args(View))
        if user is None:
            raise InvalidInput(f"The view {view!r} needs a user.")
    elif user is None or not user.sees_own_cases_only:
        return "1 = 1", []
    if view == "mine":
        return "holder = ?", [fold(user.name)]
    is_open, params = tasks_open_to(user)
    if view == "teams":
        return f"holder IS NULL AND {is_open}", params
    return f"(holder = ? OR {is_open})", [fold(user.name), *params]
