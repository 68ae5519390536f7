"""An experiment's background work: gather outcomes, refit the router, seek the verdict."""

import os
import threading
from array import array
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

import numpy as np
from msgspec.structs import replace

from engine_ext.core.clock import Clock
from engine_ext.core.events import Event
from engine_ext.db import Database
from engine_ext.history.followers import Followers
from engine_ext.history.log import History
from engine_ext.ppis.service import Ppis
from engine_ext.routing.entries import SECOND, ledger_with, outcome_of
from engine_ext.routing.interim import InterimAnalysis, refit_is_due
from engine_ext.routing.live.store import EXPERIMENT, Experiment, ExperimentStore
from engine_ext.routing.results import results_of
from engine_ext.runtime.processes import Processes
from engine_ext.work.audit import Audit
from engine_ext.work.jobs import Jobs

MAX_CASES = 500_000  # each analysis goes through them all, in memory

FOLLOWER = "experiments"
_JOB = "refresh_experiment"
_SOON = timedelta(seconds=1)
_REFRESHES_PER_AGE = 200  # while nothing happens but open cases growing older


class _LedgerLoader:
    """Keeps a ledger in step with the stored rows, reading each of them once."""

    def __init__(self, store: ExperimentStore, experiment: Experiment) -> None:
        self._experiments, self._id = store, experiment.id
        self._erasures = store.erasures(experiment.id)
        self.ledger = ledger_with(experiment.plan, store.history(experiment.id))
        self.last_analysed: tuple[object, ...] = ()
        self._case_ids = array("q")  # of the routed rows; a dict would outweigh the ledger
        self._decision = self._outcome = 0

    def has_erased_cases(self) -> bool:
        cases = self._experiments.count_cases(self._id, self._decision)
        return (cases, self._experiments.erasures(self._id)) != (self.ledger.size, self._erasures)

    def catch_up(self) -> bool:
        """False if some rows have to wait for the next time."""
        outcomes = self._experiments.outcomes_after(self._id, self._outcome)
        decisions = self._experiments.decisions_after(self._id, self._decision)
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


@dataclass
class Refresher:
    _db: Database
    _clock: Clock
    _processes: Processes
    _log: History
    _followers: Followers
    _jobs: Jobs
    _audit: Audit
    _experiments: ExperimentStore
    _ppis: Ppis
    _promote: Callable[[str], object]
    _stop: Callable[[str, str], object]

    def __post_init__(self) -> None:
        self._loaders: dict[int, _LedgerLoader] = {}
        # By process: a forked child would inherit a held lock, and not its holder.
        self._busy: dict[int, threading.Lock] = defaultdict(threading.Lock)
        self._followers.follow(FOLLOWER, only_if=self._experiments.has_any)(self._follow)
        self._jobs.register(
            _JOB, lambda job: self.refresh(job.payload["experiment"]), lease=timedelta(minutes=1)
        )

    def schedule(self, experiment: Experiment) -> None:
        payload, key = {"experiment": experiment.id}, f"{_JOB}:{experiment.id}"
        self._jobs.schedule(_JOB, payload, key=key, process=experiment.process)

    def publish(self, experiment: Experiment) -> None:
        """Puts it where every node's next start reads it."""
        live = None if experiment.status == "stopped" else experiment
        self._processes.put(experiment.process, EXPERIMENT, live)

    def refresh(self, number: int) -> datetime | None:
        """Computes outside any transaction. Returns when to refresh again."""
        now = self._clock.now()
        # Else a case that has ended could be judged as old and still running.
        if not self._followers.catch_up(FOLLOWER):
            return now + _SOON
        with self._busy[os.getpid()]:
            experiment = self._experiments.get(number)
            loader = self._loaders.get(number)
            if loader is None or loader.has_erased_cases():
                loader = self._loaders[number] = _LedgerLoader(self._experiments, experiment)
            if not loader.catch_up():
                return now + _SOON
            results = self._experiments.results(number)
            if loader.last_analysed != (loader.ledger.changes, experiment.revision, now):
                analysis = InterimAnalysis(
                    experiment.plan, loader.ledger, experiment.findings, now.timestamp()
                )
                updated = _learned(experiment, analysis, now)
                results = results_of(analysis, results, stopped=experiment.status == "stopped")
                with self._db.transaction():
                    self._processes.lock(experiment.process)
                    if not self._experiments.save(updated, results):
                        return now
                    self._act(experiment, updated, loader.ledger.size - loader.ledger.past)
                loader.last_analysed = (loader.ledger.changes, experiment.revision + 1, now)
            if experiment.status == "stopped" and not results.open:
                del self._loaders[number]
        pause = max(_SOON, (now - experiment.started_at) / _REFRESHES_PER_AGE)
        return now + pause if results.open else None

    def _act(self, before: Experiment, after: Experiment, cases: int) -> None:
        was, found, labels = before.findings, after.findings, after.plan.versions
        audit = partial(self._audit.record, by=None, process=after.process, experiment=after.id)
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
        routed = self._experiments.routed({int(event.case) for event in events})
        over = set(self._log.ended_among(routed))
        for case_id, number in routed.items():
            if case_id in over:
                ended.setdefault(number, []).append(case_id)
            elif case_id in started:
                ended.setdefault(number, [])
        for number, case_ids in ended.items():
            experiment = self._experiments.get(number)
            # A case may have been migrated to a version that is newer than the experiment.
            criteria = tuple(
                replace(each, ppi=self._ppis.following(experiment.process, each.ppi))
                for each in experiment.plan.criteria
            )
            plan = replace(experiment.plan, criteria=criteria)
            traces = self._log.traces_of(case_ids)
            outcomes = [(int(trace.case), outcome_of(plan, trace)) for trace in traces]
            self._experiments.add_outcomes(
                number, [(case, found) for case, found in outcomes if found]
            )
            self.schedule(experiment)


def _learned(experiment: Experiment, analysis: InterimAnalysis, now: datetime) -> Experiment:
    earlier = experiment.findings
    if analysis.findings.scales != earlier.scales or refit_is_due(
        analysis.ledger, earlier, analysis.now
    ):
        analysis.refit()
    findings = analysis.decide()
    if findings.winner == earlier.winner:
        return replace(experiment, findings=findings)
    findings = analysis.refit()
    cases = analysis.ledger.size - analysis.ledger.past
    at, after = (None, None) if findings.winner is None else (now, cases)
    return replace(experiment, findings=findings, verdict_at=at, cases_at_verdict=after)
