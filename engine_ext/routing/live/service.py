"""Plugs experiments into the runtime, and gives the owner the controls."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import Conflict, InvalidInput, NotFound, Unavailable
from engine_ext.core.events import Trace
from engine_ext.core.text import one_of
from engine_ext.db import Database
from engine_ext.history.erasure import Erasure
from engine_ext.history.followers import Followers
from engine_ext.history.log import History
from engine_ext.ppis.definition import Ppi, first_version
from engine_ext.ppis.service import ExperimentChoice, Ppis
from engine_ext.routing.calibration import MOST_CASES
from engine_ext.routing.entries import PastCase, ledger_with, past_cases, representative, shuffled
from engine_ext.routing.interim import InterimAnalysis
from engine_ext.routing.live.anonymising import Anonymiser
from engine_ext.routing.live.dispatch import Dispatcher
from engine_ext.routing.live.loading import Sources
from engine_ext.routing.live.refresh import FOLLOWER, Refresher
from engine_ext.routing.live.report import Explanation, Report, explanation_of, report_of
from engine_ext.routing.live.store import EXPERIMENT, Experiment, ExperimentStore
from engine_ext.routing.live.wording import described
from engine_ext.routing.plan import ExperimentPlan, Findings
from engine_ext.routing.results import results_of
from engine_ext.routing.settings import check_room_for_cap, checked_cap, checked_goal, make_plan
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.records import check_case_id
from engine_ext.runtime.versions import Versions
from engine_ext.spiff import Definition
from engine_ext.work.audit import Audit
from engine_ext.work.jobs import Jobs

MOST_GIVEN_HISTORY = 5000


@dataclass
class Experiments:
    """A process runs one experiment at a time."""

    _db: Database
    _clock: Clock
    _processes: Processes
    _versions: Versions
    _log: History
    _followers: Followers
    _erasure: Erasure
    _jobs: Jobs
    _audit: Audit
    _ppis: Ppis
    _dispatcher: Dispatcher

    def __post_init__(self) -> None:
        self._store = ExperimentStore(self._db)
        self._sources = Sources(self._store, self._log, self._processes, self._versions, self._ppis)
        self._refresher = Refresher(
            self._db,
            self._clock,
            self._sources,
            self._followers,
            self._jobs,
            self._audit,
            self.promote,
            self._stop_because,
        )
        self.route = self._dispatcher.route
        self.finish = self._dispatcher.finish
        self._versions.on_activation(self._give_way)
        self._ppis.before_edit(self._ask_about)
        self._versions.shared_by(self._dispatcher.sharing)
        anonymiser = Anonymiser(self._db, self._processes, self._store, self._refresher)
        self._erasure.hold(self._needs_cases_from)
        self._erasure.wait_for(FOLLOWER)
        self._erasure.before_erasing(anonymiser.keep_results)
        self._erasure.after_erasing(anonymiser.forget_contexts)
        self._erasure.before_removing(self._store.delete_rows)

    def start(
        self,
        process: str,
        versions: Sequence[str],
        ppi: str | Mapping[str, float],
        *,
        history: Iterable[Trace] | None = None,
        by: str | None = None,
        **settings: Any,
    ) -> Report:
        """`settings` are the fields of `Setup`. `history` replaces the incumbent's stored cases."""
        active = self._processes.get(process).active
        given = {"versions": versions or (), "ppi": ppi or {}, **settings}
        plan = make_plan(given, lambda name: self._ppis.get(process, name), active)
        if active is not None:
            for label in plan.versions:
                self._versions.get(process, label)
        past, now = self._history(process, plan, history, outside=not active), self._clock.now()
        ledger = ledger_with(plan, shuffled(past))
        analysis = InterimAnalysis(plan, ledger, Findings(), now.timestamp())
        experiment = Experiment(
            process=process,
            plan=plan,
            findings=analysis.refit(),
            outside=not active,
            started_at=now,
        )
        results = results_of(analysis, None, stopped=False)
        with self._db.transaction():
            self._processes.lock(process)
            if self._live(process):
                raise Conflict(f"{process!r} has an experiment already. Stop that one first.")
            experiment = replace(experiment, id=self._store.create(experiment, results, past))
            self._refresher.publish(experiment)
            self._record("start experiment", experiment, by, plan=replace(plan, seed=0))
        return report_of(experiment, results)

    def report(self, process: str, experiment: int | None = None) -> Report:
        """Of the latest experiment, or the one with this id, as of the last `run_due`."""
        self._processes.get(process)
        ids = [each for each in self._store.ids(process) if experiment in (None, each)]
        if not ids:
            which = "" if experiment is None else f" {experiment!r:.40}"
            raise NotFound(f"{process!r} has no experiment{which}.")
        return self._report(ids[0])

    def explain(self, case_id: int) -> Explanation | None:
        """Why a case got its version. None if it was pinned, or no experiment was running."""
        check_case_id(case_id)
        decision = self._store.decision(case_id)
        return explanation_of(self._store.get(decision.experiment), decision) if decision else None

    # Each control takes the `experiment` that its caller saw, and refuses to act on a later one.

    def pause(
        self, process: str, *, experiment: int | None = None, by: str | None = None
    ) -> Report:
        """New cases go to the active version. Those already routed still count."""
        with self._db.transaction():
            live = self._lock(process, experiment)
            return self._change("pause", replace(live, status="paused"), by)

    def resume(
        self, process: str, *, experiment: int | None = None, by: str | None = None
    ) -> Report:
        with self._db.transaction():
            live = self._lock(process, experiment)
            return self._change("resume", replace(live, status="running"), by)

    def adjust(
        self,
        process: str,
        *,
        cap: float | None = None,
        goal: str | None = None,
        experiment: int | None = None,
        by: str | None = None,
    ) -> Report:
        """Changes what can change in mid-experiment without harm to the verdict."""
        with self._db.transaction():
            live = self._lock(process, experiment)
            cap = live.plan.cap if cap is None else checked_cap(cap)
            check_room_for_cap(cap, live.plan.versions, self._processes.get(process).active)
            plan = replace(live.plan, cap=cap, goal=checked_goal(goal or live.plan.goal))
            adjusted = replace(live, plan=plan, findings=replace(live.findings, fitted_at=0.0))
            return self._change("adjust", adjusted, by, cap=plan.cap, goal=plan.goal)

    def stop(self, process: str, *, experiment: int | None = None, by: str | None = None) -> Report:
        """For good. The report keeps up until the last routed case has ended."""
        with self._db.transaction():
            live = self._lock(process, experiment)
            self._change("stop", self._stopped(live), by)
            self._db.after_commit(lambda: self._refresh_now(live.id))
        return self._report(live.id)

    def accept(
        self,
        process: str,
        version: str,
        differences: Sequence[str] | None = None,
        *,
        experiment: int | None = None,
        by: str | None = None,
    ) -> Report:
        """Says that what holds this version back is no harm: all of it, or that with these ids."""
        with self._db.transaction():
            latest = self._lock_latest(process, experiment)
            held = {each.id: each for each in latest.findings.holding_back(_place(latest, version))}
            if not held:
                raise Conflict(f"No difference holds {version} back.")
            if differences is not None and not isinstance(differences, list | tuple):
                raise InvalidInput(f"differences must be a list of ids, not {differences!r:.60}.")
            ids = held if differences is None else differences
            chosen = [held[one_of("difference to accept called", each, held)] for each in ids]
            updated = tuple(
                replace(each, accepted=each.share - each.incumbent_share)
                if each in chosen
                else each
                for each in latest.findings.differences
            )
            findings = replace(latest.findings, differences=updated, fitted_at=0.0)
            kinds = sorted({each.kind for each in chosen})
            accepted = replace(latest, findings=findings)
            return self._change("accept differences in", accepted, by, version=version, kinds=kinds)

    def promote(
        self,
        process: str,
        version: str | None = None,
        *,
        experiment: int | None = None,
        by: str | None = None,
    ) -> Report:
        """Makes the winner, or this version, the active one, and stops the experiment."""
        with self._db.transaction():
            latest = self._lock_latest(process, experiment)
            place = _place(latest, version) if version else latest.findings.winner
            if place is None:
                raise Conflict("There is no verdict yet. To promote a version anyway, name it.")
            label = latest.plan.versions[place]
            if held := latest.findings.holding_back(place):
                raise Conflict(
                    f"{label} is held back. {described(held[0], latest.plan)} "
                    "If that is no harm, accept the difference first."
                )
            promoted = replace(self._stopped(latest), promoted=label)
            self._change("promote", promoted, by, version=label)
            if not latest.outside:
                self._versions.activate(process, label, by=by)
            return self._report_of(promoted)

    def _history(
        self, process: str, plan: ExperimentPlan, given: Iterable[Trace] | None, *, outside: bool
    ) -> list[PastCase]:
        endings = self._sources.endings(process, plan, outside=outside)
        if given is None:
            case_ids = self._log.last_to_end(process, plan.versions[0], MOST_CASES)
            unmoved = (each for each in self._log.traces_of(case_ids) if not first_version(each))
            cases = past_cases(plan, unmoved, endings, stored=True)
            now = to_micros(self._clock.now())
            return representative(cases, now, *self._log.first_starts(process, plan.versions[0]))
        traces = list(given) if isinstance(given, Iterable) else [given]
        if not all(isinstance(trace, Trace) for trace in traces):
            raise InvalidInput("history takes traces, as `read_log` gives them.")
        return past_cases(plan, traces, endings, stored=False)[-MOST_GIVEN_HISTORY:]

    def _live(self, process: str) -> Experiment | None:
        return self._processes.setting(process, EXPERIMENT)

    def _lock(self, process: str, seen: int | None) -> Experiment:
        self._processes.lock(process)
        if self._live(process) is None:
            raise Conflict(f"{process!r} has no running or paused experiment.")
        return self._lock_latest(process, seen)

    def _lock_latest(self, process: str, seen: int | None) -> Experiment:
        self._processes.lock(process)
        latest = self.report(process).id
        if seen not in (None, latest):
            raise Conflict("That experiment is over, and another has started. Nothing was changed.")
        return self._store.get(latest)

    def _stopped(self, experiment: Experiment) -> Experiment:
        at = experiment.stopped_at or self._clock.now()
        return replace(experiment, status="stopped", stopped_at=at)

    def _change(self, verb: str, experiment: Experiment, by: str | None, **detail: Any) -> Report:
        self._store.save(experiment)
        self._refresher.publish(experiment)
        self._refresher.schedule(experiment)
        self._record(f"{verb} experiment", experiment, by, **detail)
        return self._report_of(experiment)

    def _refresh_now(self, number: int) -> None:
        with suppress(Unavailable):  # the scheduled job makes up for it
            self._refresher.refresh(number)

    def _record(self, action: str, experiment: Experiment, by: str | None, **detail: Any) -> None:
        self._audit.record(
            action, by=by, process=experiment.process, experiment=experiment.id, **detail
        )

    def _report(self, number: int) -> Report:
        return self._report_of(self._store.get(number))

    def _report_of(self, experiment: Experiment) -> Report:
        present, used = self._ppis.list(experiment.process), experiment.plan.criteria
        edited = [each.ppi.name for each in used if each.ppi not in present]
        active = None if experiment.outside else self._processes.get(experiment.process).active
        return report_of(experiment, self._store.results(experiment.id), edited, active)

    def _ask_about(
        self, process: str, ppi: Ppi, choice: ExperimentChoice | None, by: str | None
    ) -> None:
        """Its verdict holds only for a measure that was fixed before the first case."""
        live = self._live(process)
        used = [each.ppi for each in live.plan.criteria] if live else []
        if choice == "keep" or not any(own.name == ppi.name and own != ppi for own in used):
            return
        if choice is None:
            raise Conflict(
                f"An experiment is using the PPI {ppi.name!r}, and cannot change its measure "
                "midway. Say what becomes of the experiment: 'keep' it going with the earlier "
                "definition, or 'stop' it."
            )
        self._stop_because(process, f"the PPI {ppi.name} was edited", by)

    def _give_way(self, definition: Definition, by: str | None) -> None:
        """Whoever activates a version, perhaps to roll back, wants new cases to start on it."""
        live = self._live(definition.process)
        if live and not live.outside:
            self._stop_because(definition.process, "a version was activated", by)

    def _stop_because(self, process: str, cause: str, by: str | None = None) -> None:
        if live := self._live(process):
            stopped = replace(self._stopped(self._store.get(live.id)), stopped_because=cause)
            self._change("stop", stopped, by, cause=cause)

    def _needs_cases_from(self, process: str) -> datetime | None:
        """An erased case keeps its result, but a verdict is best reached with its context too."""
        live = self._live(process)
        return live.started_at if live and live.findings.standing is None else None

    def list(self, process: str) -> list[Report]:
        """Newest first."""
        self._processes.get(process)
        return [self._report(number) for number in self._store.ids(process)]


def _place(experiment: Experiment, version: str) -> int:
    labels = experiment.plan.versions
    return labels.index(one_of("version in the experiment called", version, labels))
