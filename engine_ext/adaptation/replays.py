"""Keeps the office's tallies up to date. Those of older cases are stored, and outlive them."""

from bisect import bisect_right
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, takewhile
from statistics import median_high

from msgspec import Struct

from engine_ext.adaptation.alarms import Alarm, AlarmStore
from engine_ext.adaptation.office import OfficeCase, OfficeTally, Treatment, tally
from engine_ext.adaptation.plan import Actions
from engine_ext.core.clock import Clock
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.core.stored import Format
from engine_ext.db import Database
from engine_ext.history.eraser import Erasing
from engine_ext.history.erasure import Erasure
from engine_ext.history.log import ACTOR, History
from engine_ext.prediction.live.registry import Registry
from engine_ext.prediction.live.targets import OutcomeTracker
from engine_ext.runtime.calendars import Calendars
from engine_ext.work.jobs import Job, Jobs

BLOCK = 2000  # cases; once so many have come, they are counted for good
_AROUND = 1000  # cases before and after a block, which fill its queues
_JOB = "replay_office"
_TALLIES = Format("office tallies", list[OfficeTally])


class _Block(Struct, frozen=True):
    """The cases with ids above `after`, up to `last`."""

    after: int
    last: int
    tallies: list[OfficeTally] = []
    first_read: int = 0  # the oldest case that went into it
    needs_from: datetime | None = None  # the cases that the next block cannot do without


@dataclass
class OfficeReplays:
    _db: Database
    _clock: Clock
    _calendars: Calendars
    _log: History
    _erasure: Erasure
    _jobs: Jobs
    _registry: Registry
    _alarms: AlarmStore

    def __post_init__(self) -> None:
        self._latest: dict[str, tuple[object, _Block]] = {}
        self._jobs.register(_JOB, self._store_full_blocks, lease=timedelta(minutes=10))
        self._erasure.hold(lambda process: self._next_block(process).needs_from)
        self._erasure.before_erasing(self._store_before)

    def tallies(self, process: str) -> list[OfficeTally]:
        block = self._next_block(process)
        stored = self._db.column(
            """SELECT tallies FROM office_tallies WHERE process = ? AND after_case < ?
               ORDER BY after_case""",
            (process, block.after),
        )
        return [each for text in stored for each in _TALLIES.loads(text)] + block.tallies

    def keep_up(self, process: str) -> None:
        """Call it as alarmed cases end."""
        key = f"{_JOB}:{process}"
        if not self._jobs.is_pending(key) and self._has_full_block(process):
            soon = self._clock.now() + timedelta(hours=1)
            self._jobs.schedule(_JOB, due=soon, key=key, process=process)

    def _has_full_block(self, process: str) -> bool:
        after = self._counted_up_to(process)
        return after is not None and self._log.id_before_latest(process, BLOCK) > after

    def _store_full_blocks(self, job: Job) -> datetime | None:
        process = str(job.process)
        is_stored = self._has_full_block(process) and self._store(
            process, self._next_block(process)
        )
        return self._clock.now() if is_stored else None

    def _store_before(self, erasing: Erasing) -> None:
        """Retention takes the quick cases first, and the rest would replay as an idle office."""
        while erasing.reason == "retention":
            block = self._next_block(erasing.process)
            if max(erasing.case_ids) < block.first_read or not self._store(erasing.process, block):
                return

    def _store(self, process: str, block: _Block) -> bool:
        if block.last > block.after:
            self._db.execute(
                """INSERT INTO office_tallies (process, after_case, last_case, tallies)
                   VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING""",
                (process, block.after, block.last, _TALLIES.dumps(block.tallies)),
            )
        return block.last > block.after

    def _stored_up_to(self, process: str) -> int | None:
        sql = "SELECT MAX(last_case) FROM office_tallies WHERE process = ?"
        last: int | None = self._db.value(sql, (process,))
        return last

    def _counted_up_to(self, process: str) -> int | None:
        """None while no alarm has led to anything."""
        last = self._stored_up_to(process)
        if last is None and (first := self._alarms.first_case(process)):
            return first - 1
        return last

    def _next_block(self, process: str) -> _Block:
        if (after := self._counted_up_to(process)) is None:
            return _Block(0, 0)
        state = after, self._log.last_position(), self._clock.now().date()
        known = self._latest.get(process)
        if known is None or known[0] != state:
            known = self._latest[process] = state, self._count(process, after)
        return known[1]

    def _count(self, process: str, after: int) -> _Block:
        later = list(islice(self._log.traces(process, after=after), BLOCK + _AROUND))
        if not later:
            return _Block(after, after)
        earlier = sorted(self._log.ended_cases(process, _AROUND, before=after + 1))
        first, now = min(earlier, default=after + 1), self._clock.now()
        alarms = self._alarms.among(process, first, int(later[-1].case))
        is_cut = len(later) == BLOCK + _AROUND
        tracker = self._registry.tracker(process, alarms[-1].model) if alarms else None
        settled = _settled(later[:BLOCK] if is_cut else later, tracker, now)
        last = int(settled[-1].case) if settled else after
        if tracker is None:
            return _Block(after, last, [], first)

        traces, tallies = [*self._log.traces_of(earlier), *later], []
        counted = {int(each.case) for each in settled}
        if self._stored_up_to(process) is None:  # the first alarm affected those open beside it
            began = min(alarm.raised_at for alarm in alarms)
            counted |= {int(t.case) for t in traces[: len(earlier)] if (t.ended or now) > began}
        cases = _office_cases(traces, counted, alarms, tracker, now)
        with suppress(InvalidInput):  # as when no task has been done yet
            zone = self._calendars.get(process).tzinfo
            tallies = tally(cases, zone, has_deadlines=tracker.has_deadlines) if settled else []
        needs_from = None
        if len(settled) < len(later) and self._queues(process, tallies):
            began = later[len(settled)].started or now
            beside = (each for each in traces if (each.ended or now) >= began)
            needs_from = min(each.started or now for each in beside)
        return _Block(after, last, tallies, first, needs_from)

    def _queues(self, process: str, tallies: list[OfficeTally]) -> bool:
        sql = (
            "SELECT tallies FROM office_tallies WHERE process = ? ORDER BY after_case DESC LIMIT 1"
        )
        if not tallies and (text := self._db.value(sql, (process,))):
            tallies = _TALLIES.loads(text)
        return any(each.basis == "office" for each in tallies)


def _settled(traces: list[Trace], tracker: OutcomeTracker | None, now: datetime) -> list[Trace]:
    """Up to the first that is open. One that has had twice its time is stuck, and stays as it is.

    A case whose deadline is paused or has not started can still be late. It gets the usual time.
    """
    if tracker is None or not tracker.has_deadlines:
        return traces
    deadlines = [(each, tracker.deadline(each)) for each in traces]
    terms = {each.case: due - each.started for each, due in deadlines if due and each.started}
    usual = median_high(terms.values()) if terms else timedelta.max

    def is_settled(trace: Trace) -> bool:
        age = now - (trace.started or now)
        return bool(trace.ended) or age / 2 > terms.get(trace.case, usual)

    return list(takewhile(is_settled, traces))


def _office_cases(
    traces: Sequence[Trace],
    counted: Container[int],
    alarms: Sequence[Alarm],
    tracker: OutcomeTracker,
    now: datetime,
) -> list[OfficeCase]:
    """A case without an alarm has the penalty of the last alarm before its end."""
    by_case = {alarm.case_id: alarm for alarm in alarms}
    in_order = sorted(alarms, key=lambda alarm: alarm.raised_at)
    times, cases = [alarm.raised_at for alarm in in_order], []
    for trace in filter(lambda each: each.activities, traces):
        alarm = by_case.get(int(trace.case))
        priced = alarm or in_order[max(bisect_right(times, trace.ended or now) - 1, 0)]
        if alarm and (alarm.status, alarm.cause) == ("too_late", "clock"):
            alarm = None  # it took no part in the draw, and went its own way
        cases.append(
            OfficeCase(
                trace,
                counts=int(trace.case) in counted,
                late=bool(tracker.outcome(trace, now)),
                deadline=tracker.deadline(trace),
                penalty=priced.penalty,
                treatment=_treatment(alarm, trace) if alarm else None,
            )
        )
    return cases


def _treatment(alarm: Alarm, trace: Trace) -> Treatment:
    notes = (each for each in trace.events if each.kind == "note" and each.participant == ACTOR)
    return Treatment(
        alarm.raised_at,
        alarm.cause,
        untreated=alarm.status == "untreated",
        changes_case=alarm.actions != Actions(priority=alarm.actions.priority),
        expedited_at=next((each.time for each in notes if "priority" in each.data), None),
        cost=alarm.cost if alarm.status == "adapted" else None,
    )
