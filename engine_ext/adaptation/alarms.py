"""Alarms, as callers see them and as the database holds them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from engine_ext.adaptation.plan import Actions, FormatWithActions
from engine_ext.adaptation.savings import AlarmCount
from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.db import Database, placeholders
from engine_ext.history.eraser import Erasing
from engine_ext.history.log import CaseSummary, History
from engine_ext.prediction.live.present import PresentRisks
from engine_ext.prediction.live.risks import Risk
from engine_ext.prediction.policies import Costs
from engine_ext.work.leases import idempotency_key

Status = Literal[
    "observed",  # in the mode "observe"
    "untreated",  # drawn for the control group
    "waiting",  # for the owner's answer
    "declined",
    "expired",  # the case ended, or its deadline passed, before the owner answered
    "too_late",  # its variables were set when they could no longer change the path
    "adapted",
]
Cause = Literal[
    "checkpoint",  # the policy fired in a step
    "clock",  # it fired between steps: the risk had risen, or the case had just been scored
    "timer",  # the deadline was near
]

_EXISTS = "SELECT 1 FROM alarms WHERE case_id = ?"
_PERIODS = 64
_HOUR = 3_600_000_000  # as stored. The totals of erased cases tell time no finer.
# Alarms in the columns of `erased_alarms`. It takes the present time: an overdue case has violated.
_AS_TOTALS = f"""SELECT process, raised_at / {_HOUR} AS hour, status, untreated_share,
                        penalty, cost,
                        COALESCE(violated, CASE WHEN deadline < ? THEN 1 ELSE -1 END) AS violated,
                        COUNT(*) AS alarms
                 FROM alarms WHERE {{}} GROUP BY 1, 2, 3, 4, 5, 6, 7"""


class Grounds(Struct, kw_only=True):
    """What was known and wanted when an alarm was raised. It never changes."""

    cause: Cause
    reason: str
    risk: Risk | None  # None if the timer found a case that the model cannot score
    actions: Actions
    nonce: int = 0  # part of the idempotency key
    reasons: list[str] = []  # the model's, which `reason` ends with


GROUNDS = FormatWithActions("alarm", Grounds)


class Alarm(Grounds):
    """A case has at most one, so the case's id names it."""

    case_id: int
    key: str | None
    process: str
    status: Status
    raised_at: datetime
    model: int
    deadline: datetime | None
    violated: bool | None  # None until the case has ended
    decided_at: datetime | None
    decided_by: str | None
    delivered_at: datetime | None  # when the handler returned
    problem: str | None  # why an action could not be carried out
    penalty: float  # these two as they were when it was raised
    cost: float
    cancelled: bool  # its case was; then `violated` says only whether it had violated by that time
    risk_now: Risk | None = None  # while it waits for an answer; `risk` is from when it was raised

    @property
    def idempotency_key(self) -> str:
        """The same on every delivery."""
        return idempotency_key(f"adaptation-{self.case_id}-{to_micros(self.raised_at)}", self.nonce)


@dataclass
class AlarmStore:
    _db: Database
    _clock: Clock
    _log: History
    _present: PresentRisks

    def exists(self, case_id: int) -> bool:
        return self._db.row(_EXISTS, (case_id,)) is not None

    def is_waiting(self, case_id: int) -> bool:
        return bool(self._db.row(f"{_EXISTS} AND status = 'waiting'", (case_id,)))

    def find(self, case_id: int) -> Alarm | None:
        found = self.select("case_id = ?", [case_id])
        return found[0] if found else None

    def select(self, condition: str, params: Sequence[Any]) -> list[Alarm]:
        rows = self._db.rows(
            f"""SELECT case_id, process, status,
                       raised_at, model, grounds, deadline, violated, decided_at, decided_by,
                       delivered_at, problem, penalty, cost
                FROM alarms WHERE {condition}""",
            params,
        )
        cases = self._log.summaries([row[0] for row in rows])
        alarms = [_alarm(cases[row[0]], row) for row in rows if row[0] in cases]
        waiting = [each for each in alarms if each.status == "waiting"]
        for process in {each.process for each in waiting}:
            own = {each.case_id: each for each in waiting if each.process == process}
            still_open = [case_id for case_id in own if cases[case_id].ended_at is None]
            for case_id, risk in self._present.of(process, still_open).items():
                own[case_id].risk_now = risk
        return alarms

    def among(self, process: str, first: int, last: int) -> list[Alarm]:
        """Those of a range of cases, unless they were only observed."""
        condition = "case_id BETWEEN ? AND ? AND process || '' = ? AND status <> 'observed'"
        return self.select(f"{condition} ORDER BY case_id", (first, last, process))

    def first_case(self, process: str) -> int | None:
        """That of the first alarm which was not only observed."""
        case_id: int | None = self._db.value(
            """SELECT case_id FROM alarms WHERE process = ? AND status <> 'observed'
               ORDER BY raised_at, case_id LIMIT 1""",
            (process,),
        )
        return case_id

    def update(self, case_id: int, **columns: Any) -> None:
        changes = ", ".join(f"{name} = ?" for name in columns)
        self._db.execute(
            f"UPDATE alarms SET {changes} WHERE case_id = ?", [*columns.values(), case_id]
        )

    def decide(self, case_id: int, status: Status, now: datetime, by: str | None) -> bool:
        """False unless the alarm was waiting."""
        changed = self._db.execute(
            """UPDATE alarms SET status = ?, decided_at = ?, decided_by = ?
               WHERE case_id = ? AND status = 'waiting'""",
            (status, to_micros(now), by, case_id),
        )
        return changed > 0

    def models_of(self, case_ids: Sequence[int]) -> dict[int, int]:
        """For those of the cases that have an alarm, the model that raised it."""
        sql = f"SELECT case_id, model FROM alarms WHERE case_id IN ({placeholders(case_ids)})"
        return dict(self._db.rows(sql, case_ids)) if case_ids else {}

    def counts(self, process: str) -> dict[Status, int]:
        """Those of erased cases included."""
        sql = """SELECT status, SUM(alarms) FROM (
                     SELECT status, COUNT(*) AS alarms FROM alarms WHERE process = ? GROUP BY status
                     UNION ALL SELECT status, alarms FROM erased_alarms WHERE process = ?
                 ) AS stored_and_erased GROUP BY status"""
        return dict(self._db.rows(sql, (process, process)))

    def keep_totals(self, erasing: Erasing) -> None:
        """Cases that were on time end first, so without them adapting would seem to fail."""
        self._db.execute(
            f"""INSERT INTO erased_alarms
                    (process, hour, status, untreated_share, penalty, cost, violated, alarms)
                {_AS_TOTALS.format(f"case_id IN ({placeholders(erasing.case_ids)})")}
                ON CONFLICT (process, hour, status, untreated_share, penalty, cost, violated)
                DO UPDATE SET alarms = erased_alarms.alarms + excluded.alarms""",
            [to_micros(self._clock.now()), *erasing.case_ids],
        )

    def weights(self, process: str, first: int, last: int) -> dict[int, float]:
        """What each alarmed case counts for in learning, where that is not 1.

        An untreated case stands in for all that might have been drawn in its place. Those the owner
        declined are among them: they are no random sample.
        """
        # `|| ''` makes the database use the range of ids, not an index of all the process's alarms.
        rows = self._db.rows(
            """SELECT case_id, status, untreated_share FROM alarms
               WHERE case_id BETWEEN ? AND ? AND process || '' = ?
                 AND (status = 'adapted' OR untreated_share > 0)""",
            (first, last, process),
        )
        return {case: 1 / share if status == "untreated" else 0 for case, status, share in rows}

    def drawn(self, process: str, since: datetime | None) -> list[AlarmCount]:
        """Of the alarms that took part in the draw, those of erased cases included."""
        first = -(2**62) if since is None else to_micros(since)
        drawn = "process = ? AND untreated_share > 0"
        rows = self._db.rows(
            f"""{_AS_TOTALS.format(f"{drawn} AND raised_at >= ?")}
                UNION ALL
                SELECT process, hour, status, untreated_share, penalty, cost, violated, alarms
                FROM erased_alarms WHERE {drawn} AND hour >= ?""",
            (to_micros(self._clock.now()), process, first, process, first // _HOUR),
        )
        hours = [row[1] for row in rows] or [0]
        start, length = min(hours), (max(hours) - min(hours)) // _PERIODS + 1
        counts = Counter[tuple[int, float, Status, int | None, Costs]]()
        for _, hour, status, share, penalty, cost, violated, alarms in rows:
            period, costs = (hour - start) // length, Costs(cost, penalty=penalty)
            counts[period, share, status, None if violated < 0 else violated, costs] += alarms
        return [AlarmCount(*key[:-1], count, key[-1]) for key, count in counts.items()]


def _alarm(case: CaseSummary, row: Sequence[Any]) -> Alarm:
    case_id, process, status, raised_at, model, text, deadline, violated, *answer = row
    decided_at, decided_by, delivered_at, problem, penalty, cost = answer
    return Alarm(
        case_id,
        case.key,
        process,
        status,
        from_micros(raised_at),
        model,
        from_micros(deadline),
        None if violated is None else bool(violated),
        from_micros(decided_at),
        decided_by,
        from_micros(delivered_at),
        problem,
        penalty,
        cost,
        case.status == "cancelled",
        **asdict(GROUNDS.loads(text)),
    )
