"""The SQL of stored PPI values."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from engine_ext.core.clock import EPOCH
from engine_ext.db import Database, placeholders
from engine_ext.history.log import History
from engine_ext.ppis.definition import Ppi, version_path
from engine_ext.ppis.summaries import DailyTotals, day_number
from engine_ext.runtime.calendars import Calendars

_ADD = """INSERT INTO ppi_values (case_id, version, start_day, cancelled, ppi, value, missed)
          VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT """
_REPLACE = """(case_id, ppi) DO UPDATE SET start_day = excluded.start_day,
              value = excluded.value, missed = excluded.missed"""


@dataclass
class ValueStore:
    _db: Database
    _log: History
    _calendars: Calendars

    def add(
        self,
        process: str,
        ppis: Mapping[int, Ppi],
        case_ids: Sequence[int],
        *,
        lock: bool = False,
        again: bool = False,
    ) -> None:
        """Measures those that have ended. Values that are there already stay, unless `again`.

        `lock` is for a caller that erasure does not wait for.
        """
        rows, calendar = [], self._calendars.get(process)
        for trace in self._log.traces_of(self._log.ended_among(case_ids)):
            day = day_number(calendar.day_of(trace.started) if trace.started else EPOCH.date())
            version = version_path(trace) or ""
            case = int(trace.case), version, day, int(trace.status == "cancelled")
            for number, ppi in ppis.items():
                found = ppi.read(trace)
                missed = None if found.missed is None else int(found.missed)
                rows.append((*case, number, found.value, missed))
        with self._db.transaction():
            self._log.lock(case_ids if lock else ())
            ended = set(self._log.ended_among(case_ids))  # not erased or reopened meanwhile
            self._db.execute_many(
                _ADD + (_REPLACE if again else "DO NOTHING"),
                [row for row in rows if row[0] in ended],
            )

    def forget_cases(self, case_ids: Sequence[int]) -> None:
        among = placeholders(case_ids)
        self._db.execute(f"DELETE FROM ppi_values WHERE case_id IN ({among})", case_ids)

    def detach(self, case_ids: Sequence[int]) -> None:
        """Keeps the values of cases that are erased, each under a number that leads nowhere."""
        sql = f"SELECT case_id, ppi FROM ppi_values WHERE case_id IN ({placeholders(case_ids)})"
        self._db.execute_many(
            "UPDATE ppi_values SET case_id = ? WHERE case_id = ? AND ppi = ?",
            [(-1 - secrets.randbits(62), *row) for row in self._db.rows(sql, case_ids)],
        )

    def forget_some(self, ppi: int, limit: int) -> int:
        return self._db.execute(
            """DELETE FROM ppi_values
               WHERE ppi = ?
                 AND case_id IN (SELECT case_id FROM ppi_values WHERE ppi = ? LIMIT ?)""",
            (ppi, ppi, limit),
        )

    def days(self, process: str, ppi: int) -> list[DailyTotals]:
        ended = self._db.rows(
            """SELECT version, start_day, COUNT(*), CAST(SUM(cancelled) AS BIGINT), COUNT(value),
                      COALESCE(SUM(value), 0), COUNT(missed),
                      CAST(COALESCE(SUM(missed), 0) AS BIGINT)
               FROM ppi_values WHERE ppi = ? GROUP BY version, start_day""",
            (ppi,),
        )
        day_of = self._calendars.get(process).day_of
        return [DailyTotals(*row) for row in ended] + [
            DailyTotals(version or "", day_number(day_of(started)), open=count)
            for version, started, count in self._log.open_by_start(process)
        ]

    def quantile(self, ppi: int, version: str, share: float, measured: int) -> float | None:
        below, between = divmod(share * (measured - 1), 1)
        values: list[float] = self._db.column(
            """SELECT value FROM ppi_values WHERE ppi = ? AND version = ? AND value IS NOT NULL
               ORDER BY value LIMIT 2 OFFSET ?""",
            (ppi, version, max(int(below), 0)),
        )
        return values[0] + between * (values[-1] - values[0]) if values else None
