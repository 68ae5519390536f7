"""An experiment's background work: gather outcomes, refit the router, seek the verdict."""

import threading
from array import array
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

import numpy as np
from msgspec.structs import replace

from engine_ext.core.events import Event
from engine_ext.routing.entries import SECOND, ledger_with, outcome_of
from engine_ext.routing.learner import Look, refit_is_due
from engine_ext.routing.results import results_of
from engine_ext.routing.store import Experiment, Store
from engine_ext.runtime import Runtime

LIVE = "experiment"  # the process's setting that holds its running or paused experiment

MAX_CASES = 500_000  # each look goes through them all, in memory

_FOLLOWER = "experiments"
_JOB = "refresh_experiment"
_SOON = timedelta(seconds=1)
_LOOKS_PER_AGE = 200  # while nothing happens but open cases growing older


class _Reader:
    """Keeps a ledger in step with the stored rows, reading each of them once."""

    def __init__(self, store: Store, experiment: Experiment) -> None:
        self._store, self._id = store, experiment.id
        self.ledger = ledger_with(experiment.plan, store.history(experiment.id))
        self.last_look: tuple[object, ...] = ()
        self._case_ids = array("q")  # of the routed rows; a dict would outweigh the ledger
        self._decision = self._outcome = 0

    def has_erased_cases(self) -> bool:
        return self._store.count_cases(self._id, self._decision) != self.ledger.size

    def catch_up(self) -> bool:
        """False if some rows have to wait for the next time."""
        outcomes = list(self._store.outcomes_after(self._id, self._outcome))
        decisions = self._store.decisions_after(self._id, self._decision)
        for position, case_id, version, started, shares, context in decisions:
            self.ledger.add(version, started / SECOND, shares, context)
            self._case_ids.append(case_id)
            self._decision = position
        wanted = np.isin(np.array(self._case_ids), [case_id for _, case_id, _ in outcomes])
        rows = {self._case_ids[at]: self.ledger.past + at for at in np.flatnonzero(wanted).tolist()}
        for position, case_id, outcome in outcomes:
            if case_id not in rows:
                return False
            outcome.enter(self.ledger, rows[case_id])
            self._outcome = position
        return True


class Refresher:
    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        promote: Callable[[str], object],
        stop: Callable[[str, str], object],
    ) -> None:
        self._runtime, self._store, self._promote, self._stop = runtime, store, promote, stop
        self._readers: dict[int, _Reader] = {}
        self._busy = threading.Lock()
        runtime.hooks.follow(_FOLLOWER)(self._follow)
        runtime.jobs.register(
            _JOB, lambda job: self.refresh(job.payload["experiment"]), lease=timedelta(minutes=1)
        )

    def schedule(self, experiment: Experiment) -> None:
        payload, key = {"experiment": experiment.id}, f"{_JOB}:{experiment.id}"
        self._runtime.jobs.schedule(_JOB, payload, key=key, process=experiment.process)

    def publish(self, experiment: Experiment) -> None:
        """Puts it where every node's next start reads it."""
        live = None if experiment.status == "stopped" else experiment
        self._runtime.processes.put(experiment.process, LIVE, live)

    def refresh(self, number: int) -> datetime | None:
        """Computes outside any transaction. Returns when to look again."""
        now = self._runtime.clock.now()
        if not self._outcomes_are_in():
            return now + _SOON
        with self._busy:
            experiment = self._store.get(number)
            reader = self._readers.get(number)
            if reader is None or reader.has_erased_cases():
                reader = self._readers[number] = _Reader(self._store, experiment)
            if not reader.catch_up():
                return now + _SOON
            results = self._store.results(number)
            if reader.last_look != (reader.ledger.changes, experiment.revision, now):
                look = Look(experiment.plan, reader.ledger, experiment.findings, now.timestamp())
                updated = _learned(experiment, look, now)
                results = results_of(look, results, stopped=experiment.status == "stopped")
                with self._runtime.db.transaction():
                    self._runtime.processes.lock(experiment.process)
                    if not self._store.save(updated, results):
                        return now
                    self._act(experiment, updated, reader.ledger.size - reader.ledger.past)
                reader.last_look = (reader.ledger.changes, experiment.revision + 1, now)
            if experiment.status == "stopped" and not results.open:
                del self._readers[number]
        pause = max(_SOON, (now - experiment.started_at) / _LOOKS_PER_AGE)
        return now + pause if results.open else None

    def _outcomes_are_in(self) -> bool:
        """Without this, a case that has ended could be judged as old and still running."""
        followers, end = self._runtime.followers, self._runtime.db.settled_id("events")
        if followers.positions()[_FOLLOWER] >= end:
            return True
        followers.run_due()
        return followers.positions()[_FOLLOWER] >= end

    def _act(self, before: Experiment, after: Experiment, cases: int) -> None:
        was, found, labels = before.findings, after.findings, after.plan.versions
        audit = partial(
            self._runtime.audit.record, by=None, process=after.process, experiment=after.id
        )
        for version in found.removed.keys() - was.removed.keys():
            audit("guardrail", version=labels[version], ppi=found.removed[version])
        if found.winner is not None and found.winner != was.winner:
            audit("verdict", winner=labels[found.winner])
        if after.status == "stopped":
            return
        if replace(found, progress=()) != replace(was, progress=()):
            self.publish(after)
        settled = found.winner is not None and not found.doubt
        if settled and after.plan.auto_promote and after.status == "running":
            self._promote(after.process)
        elif cases >= MAX_CASES:
            self._stop(after.process, f"it reached the limit of {MAX_CASES:,} cases")

    def _follow(self, events: list[Event]) -> None:
        # Any event of an ended case may change its values: a report, or one that was posted late.
        started = {int(event.case) for event in events if event.kind == "start"}
        ended: dict[int, list[int]] = {}
        for case_id, number, ended_at in self._store.routed({int(event.case) for event in events}):
            if ended_at is not None:
                ended.setdefault(number, []).append(case_id)
            elif case_id in started:
                ended.setdefault(number, [])
        for number, case_ids in ended.items():
            experiment = self._store.get(number)
            traces = self._runtime.log.traces_of(case_ids)
            outcomes = [(int(trace.case), outcome_of(experiment.plan, trace)) for trace in traces]
            self._store.add_outcomes(number, [(case, found) for case, found in outcomes if found])
            self.schedule(experiment)


def _learned(experiment: Experiment, look: Look, now: datetime) -> Experiment:
    earlier = experiment.findings
    if look.findings.scales != earlier.scales or refit_is_due(look.ledger, earlier, look.now):
        look.refit()
    findings = look.judge()
    if findings.winner == earlier.winner:
        return replace(experiment, findings=findings)
    findings = look.refit()
    cases = look.ledger.size - look.ledger.past
    at, after = (None, None) if findings.winner is None else (now, cases)
    return replace(experiment, findings=findings, verdict_at=at, cases_at_verdict=after)
