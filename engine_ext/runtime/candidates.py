"""To whom tasks are open, and so who sees their cases, as rows and as SQL conditions.

A party is "user:kim", "group:north" or "lane:review", without letter case. `task_parties` has
those of the open tasks, and `case_parties` all that a case has ever had. A task that names nobody
has no rows, so a diagram without teams pays for none of this.
"""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from engine_ext.core.model import Candidates
from engine_ext.core.users import User, fold
from engine_ext.db import Database, placeholders

Condition = tuple[str, list[Any]]

_decode = msgspec.json.Decoder(Candidates).decode
# Those of the lanes that no group is named after.
_OPEN_LANES = """SUBSTR(party, 1, 5) = 'lane:'
    AND SUBSTR(party, 6) NOT IN (SELECT folded_name FROM known_groups)"""


def to_text(candidates: Candidates | None) -> str | None:
    return None if candidates is None else msgspec.json.encode(candidates).decode()


def from_text(text: str | None) -> Candidates | None:
    return None if text is None else _decode(text)


def user_party(name: str) -> str:
    return f"user:{fold(name)}"


def parties_of(candidates: Candidates) -> set[str]:
    parties = {*map(user_party, candidates.users)}
    parties |= {f"group:{fold(name)}" for name in candidates.groups}
    if candidates.assignee:
        parties.add(user_party(candidates.assignee))
    if candidates.lane:
        # Where the diagram names an assignee, a lane without a group opens the task to nobody.
        parties.add(f"{'group' if candidates.assignee else 'lane'}:{fold(candidates.lane)}")
    return parties


def parties_with(user: User) -> list[str]:
    groups = [fold(name) for name in user.groups]
    return [user_party(user.name), *(f"{kind}:{g}" for kind in ("group", "lane") for g in groups)]


def is_candidate(user: User, candidates: Candidates | None, groups: Collection[str]) -> bool:
    """`groups` are the folded names of all known groups."""
    if candidates is None:
        return True
    parties = parties_of(candidates)
    open_lane = any(p.startswith("lane:") and p[5:] not in groups for p in parties)
    return open_lane or not parties.isdisjoint(parties_with(user))


def show_case_to(db: Database, case_id: int, parties: Iterable[str]) -> None:
    db.execute_many(
        "INSERT INTO case_parties (case_id, party) VALUES (?, ?) ON CONFLICT DO NOTHING",
        [(case_id, party) for party in parties],
    )


def in_processes(user: User | None) -> Condition:
    """For a table with a column `process`."""
    if user is None or user.processes is None:
        return "1 = 1", []
    return f"process IN ({placeholders(user.processes) or 'NULL'})", list(user.processes)


def cases_seen_by(user: User | None) -> Condition:
    """For the table `cases`."""
    sql, params = in_processes(user)
    if user is None or not user.sees_own_cases_only:
        return sql, params
    parties = parties_with(user)
    was_party = f"""EXISTS (SELECT 1 FROM case_parties WHERE case_id = cases.id
                            AND (party IN ({placeholders(parties)}) OR {_OPEN_LANES}))"""
    return (
        f"{sql} AND (open_to_all = 1 OR started_by = ? OR {was_party})",
        [*params, fold(user.name), *parties],
    )


def rows_seen_by(user: User | None, table: str) -> Condition:
    """For a table whose rows may have a `case_id` and a `process`."""
    if user is None or user.sees_everything:
        return "1 = 1", []
    seen, params = cases_seen_by(user)
    sql = f"EXISTS (SELECT 1 FROM cases WHERE cases.id = {table}.case_id AND {seen})"
    if user.sees_own_cases_only:
        return sql, params
    processes, names = in_processes(user)
    return f"({processes} OR {sql})", [*names, *params]


def tasks_open_to(user: User) -> Condition:
    """For the table `waits`, whoever holds the task."""
    parties, select = parties_with(user), "SELECT case_id, token FROM task_parties WHERE"
    offered = f"{select} party IN ({placeholders(parties)}) UNION ALL {select} {_OPEN_LANES}"
    return f"(candidates IS NULL OR (case_id, token) IN ({offered}))", parties
