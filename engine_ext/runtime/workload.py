"""How much is open, by process."""

from dataclasses import dataclass

from engine_ext.db import Database


@dataclass
class Workload:
    _db: Database

    def open_cases(self) -> dict[tuple[str, str], int]:
        """By process and status."""
        rows = self._db.rows(
            """SELECT process, status, COUNT(*) FROM cases
               WHERE process IN (SELECT id FROM processes) AND status IN ('running', 'suspended')
               GROUP BY process, status"""
        )
        return {(process, status): count for process, status, count in rows}

    def open_tasks(self) -> dict[tuple[str, str], int]:
        """By process and kind."""
        rows = self._db.rows(
            """SELECT cases.process, kind, COUNT(*) FROM waits JOIN cases ON id = case_id
               WHERE kind IN ('user', 'service', 'choice') AND status = 'running'
               GROUP BY cases.process, kind"""
        )
        return {(process, kind): count for process, kind, count in rows}

    def overdue_timers(self, now: int) -> list[tuple[str, int, int]]:
        """Each process that has some, with their count and the earliest time."""
        return self._db.rows(
            """SELECT cases.process, COUNT(*), MIN(due) FROM waits JOIN cases ON id = case_id
               WHERE kind = 'timer' AND subject IS NULL AND due <= ? AND status = 'running'
               GROUP BY cases.process""",
            (now,),
        )
