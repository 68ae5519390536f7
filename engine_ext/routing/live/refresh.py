"""An experiment's background work: gather outcomes, refit the router, seek the verdict."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from engine_ext.core.clock import Clock
from engine_ext.core.events import Event
from engine_ext.db import Database
from engine_ext.history.followers import Followers
from engine_ext.routing.entries import outcome_of
from engine_ext.routing.interim import InterimAnalysis, refit_is_due
from engine_ext.routing.live.loading import LedgerLoader, Sources
from engine_ext.routing.live.store import EXPERIMENT, Experiment
from engine_ext.routing.results import Results, recounted, results_of
from engine_ext.work.audit import Audit
from engine_ext.work.jobs import Jobs

MAX_CASES = 500_000  # each analysis goes through them all, in memory

FOLLOWER = "experiments"
_JOB = "refresh_experiment"
_SOON = timedelta(seconds=1)
_REFRESHES_PER_AGE = 200  # while nothing happens but open cases growing older
_ALWAYS_ANALYSED = 200  # cases. With more, a refresh only counts, until…
_ANALYSES_PER_SIZE = 40  # …the ledger or the experiment's age has grown by one such part


@dataclass
class _Followed:
    """What this node remembers of an experiment between two refreshes."""

    loader: LedgerLoader
    refreshed: tuple[int, int, datetime] | None = None  # changes, revision and time
    analysed: tuple[int, datetime] | None = None  # changes and time

    def is_analysis_due(self, experiment: Experiment, now: datetime) -> bool:
        ledger = self.loader.ledger
        if not (self.refreshed and self.analysed) or self.refreshed[1] != experiment.revision:
            return True
        cases, (changes, at) = ledger.size - ledger.past, self.analysed
        return (
            cases <= _ALWAYS_ANALYSED
            or ledger.changes - changes >= 2 * cases / _ANALYSES_PER_SIZE
            or now - at >= (now - experiment.started_at) / _ANALYSES_PER_SIZE
        )


@dataclass
class Refresher:
    _db: Database
    _clock: Clock
    _sources: Sources
    _followers: Followers
    _jobs: Jobs
    _audit: Audit
    _promote: Callable[[str], object]
    _stop: Callable[[str, str], object]

    def __post_init__(self) -> None:
        self._experiments, self._processes = self._sources.store, self._sources.processes
        self._followed: dict[int, _Followed] = {}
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
            followed = self._followed.get(number)
            if followed is None or followed.loader.has_erased_cases():
                followed = _Followed(LedgerLoader(self._sources, experiment))
                self._followed[number] = followed
            if not followed.loader.catch_up():
                return now + _SOON
            ledger, results = followed.loader.ledger, self._experiments.results(number)
            if followed.refreshed != (ledger.changes, experiment.revision, now):
                updated, results = _refreshed(followed, experiment, results, now)
                with self._db.transaction():
                    self._processes.lock(experiment.process)
                    if not self._experiments.save(updated, results):
                        return now
                    self._act(experiment, updated, ledger.size - ledger.past)
                followed.refreshed = ledger.changes, experiment.revision + 1, now
            if experiment.status == "stopped" and not results.open:
                del self._followed[number]
        pause = max(_SOON, (now - experiment.started_at) / _REFRESHES_PER_AGE)
        # Units count only once they have had their time to come back.
        waits_for_units = experiment.plan.unit and experiment.status != "stopped"
        return now + pause if results.open or waits_for_units else None

    def _act(self, before: Experiment, after: Experiment, cases: int) -> None:
        was, found, labels = before.findings, after.findings, after.plan.versions
        audit = partial(self._audit.record, by=None, process=after.process, experiment=after.id)
        for version in found.removed.keys() - was.removed.keys():
            audit("guardrail", version=labels[version], ppi=found.removed[version])
        for version, label in enumerate(labels):
            if (held := found.holding_back(version)) and not was.holding_back(version):
                audit("hold back", version=label, differences=sorted({d.kind for d in held}))
        if found.standing != was.standing:
            if was.standing is not None:
                audit("verdict on hold", winner=labels[was.standing])
            if found.standing is not None:
                audit("verdict", winner=labels[found.standing])
        if after.status == "stopped":
            return
        if replace(found, progress=()) != replace(was, progress=()):
            self.publish(after)
        if found.is_settled and after.plan.auto_promote and after.status == "running":
            self._promote(after.process)
        elif cases >= MAX_CASES:
            self._stop(after.process, f"it reached the limit of {MAX_CASES:,} cases")

    def _follow(self, events: list[Event]) -> None:
        # Any event of an ended case may change its values: a report, or one that was posted late.
        started = {int(event.case) for event in events if event.kind == "start"}
        ended: dict[int, list[int]] = {}
        routed = self._experiments.routed({int(event.case) for event in events})
        over = set(self._sources.log.ended_among(routed))
        for case_id, number in routed.items():
            if case_id in over:
                ended.setdefault(number, []).append(case_id)
            elif case_id in started:
                ended.setdefault(number, [])
        for number, case_ids in ended.items():
            experiment = self._experiments.get(number)
            # A case may have been migrated to a version that is newer than the experiment.
            criteria = tuple(
                replace(each, ppi=self._sources.ppis.following(experiment.process, each.ppi))
                for each in experiment.plan.criteria
            )
            plan = replace(experiment.plan, criteria=criteria)
            traces = self._sources.log.traces_of(case_ids)
            endings = self._sources.endings(experiment.process, plan, outside=experiment.outside)
            outcomes = [(int(trace.case), outcome_of(plan, trace, endings)) for trace in traces]
            self._experiments.add_outcomes(
                number, [(case, found) for case, found in outcomes if found]
            )
            self.schedule(experiment)


def _refreshed(
    followed: _Followed, experiment: Experiment, results: Results, now: datetime
) -> tuple[Experiment, Results]:
    ledger, observe = followed.loader.ledger, followed.loader.observe
    analysis = InterimAnalysis(
        experiment.plan, ledger, experiment.findings, now.timestamp(), observe
    )
    if not followed.is_analysis_due(experiment, now):
        counted = recounted(analysis, results)
        if counted.open:  # so another refresh will come
            return experiment, counted
    followed.analysed = ledger.changes, now
    updated = _learned(experiment, analysis, now)
    return updated, results_of(analysis, results, stopped=experiment.status == "stopped")


def _learned(experiment: Experiment, analysis: InterimAnalysis, now: datetime) -> Experiment:
    earlier, findings = experiment.findings, analysis.decide()
    has_news = any(
        getattr(findings, name) != getattr(earlier, name)
        for name in ("scales", "office", "standing")
    )
    if has_news or refit_is_due(analysis.cases, earlier, analysis.now):
        findings = analysis.refit()
    if findings.winner == earlier.winner:
        return replace(experiment, findings=findings)
    cases = analysis.cases.size - analysis.cases.past
    at, after = (None, None) if findings.winner is None else (now, cases)
    return replace(experiment, findings=findings, verdict_at=at, cases_at_verdict=after)
