"""`engine.log`: every question that features ask of cases and events."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from engine_ext.core.clock import DAY, from_micros, to_micros
from engine_ext.core.events import Event, Status, Trace
from engine_ext.db import placeholders
from engine_ext.db.queries import where
from engine_ext.runtime.event_log import PUBLISHED, EventLog, split_history
from engine_ext.runtime.records import Origin, check_case_id, no_such_case

_CASES = "SELECT id, key, version, status, started_at, ended_at, origin FROM cases"
_CASES_PER_READ = 500
_BYTES_PER_READ = 8 * 2**20  # of events' data, unless a single event or case has more
_RECENT_CASES = 2000
_LAST = 2**63 - 1

ACTOR = "adaptation"  # whom the history names for what an alarm sets off

# A process's open cases, for a feature's query that ranks them all by figures of its own.
OPEN_CASES = """(SELECT id FROM cases
                 WHERE process = ? AND status IN ('running', 'suspended')) AS open_cases"""


class CaseSummary(Struct, gc=False):
    key: str | None
    origin: Origin
    status: Status
    activity_count: int
    ended_at: int | None
    process: str
    version: str | None


class History(EventLog):
    def history(self, case_id: int) -> list[Event]:
        """Everything that happened to a case, in order."""
        check_case_id(case_id)
        # An erased case may have left its end for a follower.
        if (events := self.events_of(case_id)) and self.summaries([case_id]):
            return events
        raise no_such_case(case_id)

    def batch_ends(self, after: int, end: int, most: int) -> Iterator[int]:
        """Cuts the log between two positions into batches that are bounded in events and bytes."""
        sql = "SELECT id, LENGTH(data) FROM events WHERE id > ? AND id <= ? ORDER BY id LIMIT ?"
        while after < end:
            sizes = self._db.rows(sql, (after, end, most))
            yield from (batch[-1] for batch in _batches(sizes)[:-1])
            after = sizes[-1][0] if len(sizes) == most else end
            yield after

    def traces(
        self,
        process: str,
        *,
        version: str | None = None,
        status: Status | None = None,
        since: datetime | None = None,
        after: int = 0,
    ) -> Iterator[Trace]:
        """A process's cases by rising id, read in pages. `since` limits when they started."""
        conditions, params = where(
            {
                "process = ?": process,
                "version = ?": version,
                "status = ?": status,
                "started_at >= ?": to_micros(since),
            }
        )
        page = f"{_CASES} WHERE {conditions} AND id > ? ORDER BY id LIMIT {_CASES_PER_READ}"
        while cases := self._db.rows(page, [*params, after]):
            yield from self._traces(cases)
            after = cases[-1][0]

    def traces_of(self, case_ids: Sequence[int]) -> Iterator[Trace]:
        """Those of the cases that exist."""
        for first in range(0, len(case_ids), _CASES_PER_READ):
            ids = case_ids[first : first + _CASES_PER_READ]
            sql = f"{_CASES} WHERE id IN ({placeholders(ids)}) ORDER BY id"
            if cases := self._db.rows(sql, ids):
                yield from self._traces(cases)

    def summaries(self, case_ids: Collection[int]) -> dict[int, CaseSummary]:
        """Those of a batch of cases that exist."""
        sql = f"""SELECT id, key, origin, status, activity_count, ended_at, process, version
                  FROM cases WHERE id IN ({placeholders(case_ids)})"""
        rows = self._db.rows(sql, list(case_ids)) if case_ids else []
        return {row[0]: CaseSummary(*row[1:]) for row in rows}

    def ended_among(self, case_ids: Collection[int]) -> list[int]:
        summaries = self.summaries(case_ids).items()
        return sorted(case_id for case_id, case in summaries if case.ended_at is not None)

    def lock(self, case_ids: Collection[int]) -> None:
        """Holds the cases until the transaction ends, so that none changes or is erased."""
        sql = f"SELECT 1 FROM cases WHERE id IN ({placeholders(case_ids)}) ORDER BY id FOR UPDATE"
        if case_ids:
            self._db.rows(sql, list(case_ids))

    def lock_free(self, case_ids: Collection[int]) -> list[int]:
        """Like `lock`, but it waits for nobody. Returns those that it holds."""
        sql = f"SELECT id FROM cases WHERE id IN ({placeholders(case_ids)}) FOR UPDATE SKIP LOCKED"
        return self._db.column(sql, list(case_ids)) if case_ids else []

    def last_positions(self, case_ids: Collection[int]) -> dict[int, int]:
        """Of each case's latest event, which any change to the case moves on."""
        sql = f"""SELECT case_id, MAX(id) FROM events
                  WHERE case_id IN ({placeholders(case_ids)}) AND {PUBLISHED} GROUP BY case_id"""
        return dict(self._db.rows(sql, list(case_ids))) if case_ids else {}

    def imported_between(self, first: int, last: int) -> set[int]:
        """The positions of the events that an import, or its undo, has written."""
        sql = "SELECT id FROM events WHERE id BETWEEN ? AND ? AND import_id IS NOT NULL"
        return set(self._db.column(sql, (first, last)))

    def last_import_at(self, process: str) -> int:
        """0 if it has had none."""
        sql = "SELECT MAX(at) FROM imports WHERE process = ? AND status = 'done'"
        return int(self._db.value(sql, (process,)) or 0)

    def imports_reach(self, process: str) -> datetime | None:
        """The last activity of the process's imported cases. Nothing is known of them after it."""
        latest: int | None = self._db.value(
            f"""SELECT MAX(at) FROM cases JOIN events ON case_id = cases.id
                WHERE cases.process = ? AND origin = 'import' AND kind IN ('task', 'rule')
                AND {PUBLISHED}""",
            (process,),
        )
        return from_micros(latest)

    def open_imported_cases(self, process: str) -> list[int]:
        return self._ids(process, "origin = 'import' AND ended_at IS NULL")

    def has_live_cases(self, process: str) -> bool:
        """Whether any of its cases came otherwise than by an import."""
        return bool(self._ids(process, "origin <> 'import' LIMIT 1"))

    def ended_cases(self, process: str, limit: int, before: int = _LAST) -> list[int]:
        """Newest first."""
        condition = "id < ? AND ended_at IS NOT NULL ORDER BY id DESC LIMIT ?"
        return self._ids(process, condition, before, limit)

    def open_cases(self, process: str, limit: int, after: int) -> list[int]:
        """Oldest first."""
        return self._ids(process, "id > ? AND ended_at IS NULL ORDER BY id LIMIT ?", after, limit)

    def last_to_end(self, process: str, version: str, limit: int) -> list[int]:
        """Cases of the version, or of none. Of the latest to start, only quick ones have ended."""
        condition = """ended_at IS NOT NULL AND (version = ? OR version IS NULL)
                       ORDER BY ended_at DESC, id DESC LIMIT ?"""
        return self._ids(process, condition, version, limit)

    def id_before_latest(self, process: str, count: int) -> int:
        """The id after which the process has at most so many cases."""
        return max(self._ids(process, "id > 0 ORDER BY id DESC LIMIT 1 OFFSET ?", count), default=0)

    def latest_cases(
        self,
        process: str,
        most_activities: int,
        ended_since: datetime | None = None,
        before: datetime | None = None,
    ) -> list[int]:
        """By rising id, the last to start `before` a time that have about so many activities."""
        conditions, params = _among(process, ended_since, {"started_at < ?": to_micros(before)})
        return self._db.column(
            f"""SELECT id FROM (
                    SELECT id, SUM(activity_count) OVER (ORDER BY started_at DESC, id DESC)
                               - activity_count AS later
                    FROM cases WHERE {conditions} AND activity_count > 0
                ) AS ranked WHERE later < ? ORDER BY id""",
            [*params, most_activities],
        )

    def count_cases(self, process: str, last_case: int, ended_since: datetime | None) -> int:
        conditions, params = _among(process, ended_since, {"id <= ?": last_case})
        return int(self._db.value(f"SELECT COUNT(*) FROM cases WHERE {conditions}", params))

    def count_activities(self, process: str, ended_since: datetime | None = None) -> int:
        conditions, params = _among(process, ended_since, {})
        sql = f"SELECT SUM(activity_count) FROM cases WHERE {conditions}"
        return int(self._db.value(sql, params) or 0)

    def has_activities(self, process: str) -> bool:
        return bool(self._ids(process, "activity_count > 0 LIMIT 1"))

    def versions_with_cases(self, process: str) -> list[str]:
        sql = "SELECT DISTINCT version FROM cases WHERE process = ? AND version IS NOT NULL"
        return sorted(self._db.column(sql, (process,)))

    def first_starts(self, process: str, version: str) -> tuple[int, int | None]:
        """When the version's first case started, and its oldest open one."""
        [(first, oldest_open)] = self._db.rows(
            """SELECT MIN(started_at), MIN(CASE WHEN ended_at IS NULL THEN started_at END)
               FROM cases WHERE process = ? AND (version = ? OR version IS NULL)""",
            (process, version),
        )
        return first, oldest_open

    def open_by_start(self, process: str) -> list[tuple[str | None, datetime, int]]:
        """Open cases by version and quarter of an hour, which lies within a day in every zone."""
        quarter = DAY // 96
        rows = self._db.rows(
            f"""SELECT version, started_at / {quarter}, COUNT(*) FROM cases
                WHERE process = ? AND status IN ('running', 'suspended') GROUP BY 1, 2""",
            (process,),
        )
        return [(version, from_micros(quarter * int(n)), count) for version, n, count in rows]

    def open_seconds(self, process: str, version: str) -> dict[str, float]:
        """By element, the mean time from opening to completion in the version's latest cases."""
        rows = self._db.rows(
            f"""SELECT element, AVG(at - enabled_at) FROM events
                WHERE case_id IN (SELECT id FROM cases WHERE process = ? AND version = ?
                                  ORDER BY id DESC LIMIT {_RECENT_CASES})
                  AND version = ? AND element IS NOT NULL AND enabled_at IS NOT NULL
                  AND {PUBLISHED} GROUP BY element""",
            (process, version, version),
        )
        return {element: float(mean) / 1e6 for element, mean in rows}

    def activity_names(self, process: str) -> list[str]:
        """Commonest first."""
        return self._db.column(
            f"""SELECT activity FROM cases JOIN events ON case_id = cases.id
                WHERE cases.process = ? AND kind IN ('task', 'rule') AND {PUBLISHED}
                GROUP BY activity ORDER BY COUNT(*) DESC, activity""",
            (process,),
        )

    def has_activity(self, process: str, activity: str, *, external: bool = False) -> bool:
        condition = "activity = ? AND process = ?" + external * " AND element IS NULL"
        return bool(self.read(f"{condition} LIMIT 1", (activity, process)))

    def _ids(self, process: str, condition: str, *params: object) -> list[int]:
        sql = f"SELECT id FROM cases WHERE process = ? AND {condition}"
        return self._db.column(sql, (process, *params))

    def _traces(self, cases: list[tuple[Any, ...]]) -> Iterator[Trace]:
        by_id = {case[0]: case for case in cases}
        for ids in self._within_bounds(list(by_id)):
            events = defaultdict(list)
            for event in self.read(f"case_id IN ({placeholders(ids)}) ORDER BY case_id, id", ids):
                events[event.case].append(event)
            for number, key, version, status, started_at, ended_at, origin in map(
                by_id.__getitem__, ids
            ):
                attributes, between = split_history(events[str(number)], origin)
                started, ended = from_micros(started_at), from_micros(ended_at)
                yield Trace(str(number), between, attributes, started, ended, status, version, key)

    def _within_bounds(self, case_ids: list[int]) -> list[list[int]]:
        if len(case_ids) == 1:
            return [case_ids]
        sql = f"""SELECT case_id, SUM(LENGTH(data)) FROM events
                  WHERE case_id IN ({placeholders(case_ids)}) GROUP BY case_id ORDER BY case_id"""
        return _batches(self._db.rows(sql, case_ids))


def _among(
    process: str, ended_since: datetime | None, others: dict[str, object]
) -> tuple[str, list[Any]]:
    """A process's cases that are open or have ended since then."""
    recent = "(ended_at IS NULL OR ended_at >= ?)"
    return where({"process = ?": process, recent: to_micros(ended_since), **others})


def _batches(sizes: list[tuple[int, int | None]]) -> list[list[int]]:
    batches: list[list[int]] = []
    room = 0
    for number, size in sizes:
        if not batches or (size or 0) > room:
            batches.append([])
            room = _BYTES_PER_READ
        batches[-1].append(number)
        room -= size or 0
    return batches
