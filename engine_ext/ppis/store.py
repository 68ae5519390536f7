"""The SQL of stored PPI values."""

from collections.abc import Iterable, Mapping, Sequence

from engine_ext.core.events import Trace
from engine_ext.db import Database, placeholders
from engine_ext.ppis.definition import Ppi
from engine_ext.ppis.summaries import Tally

_DAY = 86_400_000_000

# From `cases`, so that a case that has been erased or reopened meanwhile gets no value.
_ADD = f"""INSERT INTO ppi_values (case_id, ppi, version, start_day, cancelled, value, missed)
           SELECT id, ?, COALESCE(version, ''), started_at / {_DAY}, ?, ?, ?
           FROM cases WHERE id = ? AND ended_at IS NOT NULL ON CONFLICT DO NOTHING"""


class ValueStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, ppis: Mapping[int, Ppi], traces: Iterable[Trace]) -> None:
        """Values that are there already stay."""
        rows = []
        for trace in traces:
            for number, ppi in ppis.items():
                reading = ppi.read(trace)
                missed = None if reading.missed is None else int(reading.missed)
                cancelled = int(trace.status == "cancelled")
                rows.append((number, cancelled, reading.value, missed, int(trace.case)))
        self._db.execute_many(_ADD, rows)

    def forget_cases(self, case_ids: Sequence[int]) -> None:
        among = placeholders(case_ids)
        self._db.execute(f"DELETE FROM ppi_values WHERE case_id IN ({among})", case_ids)

    def forget_some(self, ppi: int, limit: int) -> int:
        return self._db.execute(
            """DELETE FROM ppi_values
               WHERE ppi = ?
                 AND case_id IN (SELECT case_id FROM ppi_values WHERE ppi = ? LIMIT ?)""",
            (ppi, ppi, limit),
        )

    def ended_cases(self, process: str, limit: int, before: int = 2**63 - 1) -> list[int]:
        """Newest first."""
        return self._db.column(
            """SELECT id FROM cases WHERE process = ? AND id < ? AND ended_at IS NOT NULL
               ORDER BY id DESC LIMIT ?""",
            (process, before, limit),
        )

    def ended_among(self, case_ids: Sequence[int]) -> list[int]:
        among = placeholders(case_ids)
        sql = f"SELECT id FROM cases WHERE id IN ({among}) AND ended_at IS NOT NULL"
        return self._db.column(sql, case_ids)

    def has_job(self, key: str) -> bool:
        return self._db.row("SELECT 1 FROM jobs WHERE key = ?", (key,)) is not None

    def has_activity(self, process: str, activity: str) -> bool:
        sql = "SELECT 1 FROM events WHERE activity = ? AND process = ? LIMIT 1"
        return self._db.row(sql, (activity, process)) is not None

    def tallies(self, process: str, ppi: int) -> list[Tally]:
        ended = self._db.rows(
            """SELECT version, start_day, COUNT(*), CAST(SUM(cancelled) AS BIGINT), COUNT(value),
                      COALESCE(SUM(value), 0), COUNT(missed),
                      CAST(COALESCE(SUM(missed), 0) AS BIGINT)
               FROM ppi_values WHERE ppi = ? GROUP BY version, start_day""",
            (ppi,),
        )
        running = self._db.rows(
            f"""SELECT version, started_at / {_DAY}, COUNT(*) FROM cases
                WHERE process = ? AND status IN ('running', 'suspended') GROUP BY 1, 2""",
            (process,),
        )
        return [Tally(*row) for row in ended] + [
            Tally(version or "", day, open=count) for version, day, count in running
        ]

    def quantile(self, ppi: int, version: str, share: float, measured: int) -> float | None:
        below, between = divmod(share * (measured - 1), 1)
        values: list[float] = self._db.column(
            """SELECT value FROM ppi_values WHERE ppi = ? AND version = ? AND value IS NOT NULL
               ORDER BY value LIMIT 2 OFFSET ?""",
            (ppi, version, max(int(below), 0)),
        )
        return values[0] + between * (values[-1] - values[0]) if values else None
