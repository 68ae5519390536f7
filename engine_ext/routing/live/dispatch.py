"""Gives a new case its version, whether the engine or another application will run it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from engine_ext.core.clock import Clock
from engine_ext.core.errors import Conflict, NotFound
from engine_ext.core.text import check_name
from engine_ext.core.values import own_copy
from engine_ext.db import Database
from engine_ext.routing.allocation import Allocator, draw, pick
from engine_ext.routing.context import context_of
from engine_ext.routing.entries import unit_of
from engine_ext.routing.live.store import EXPERIMENT, Experiment, ExperimentStore, RoutingDecision
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.cases import Cases
from engine_ext.runtime.external_cases import ExternalCases
from engine_ext.runtime.hooks import Choice, Hooks, NewCase, Record
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.version_choice import ask_hooks
from engine_ext.runtime.versions import Versions

_DECISIONS = "experiment_decisions"


@dataclass
class Dispatcher:
    _db: Database
    _clock: Clock
    _processes: Processes
    _versions: Versions
    _store: CaseStore
    _cases: Cases
    _external: ExternalCases
    _hooks: Hooks

    def __post_init__(self) -> None:
        self._experiments = ExperimentStore(self._db)
        self._allocators: dict[str, tuple[Experiment, Allocator]] = {}
        self._hooks.choose_version(self._choose)

    def route(
        self,
        process: str,
        key: str,
        context: Mapping[str, Any] | None = None,
        *,
        by: str | None = None,
    ) -> str:
        """The version for a case that runs elsewhere. The same key always gets the same one."""
        check_name("The key", "" if key is None else key)
        variables = own_copy(context)
        with self._db.transaction():
            settings = self._processes.settings(process)
            new = NewCase(process, key, variables, self._clock.now(), settings)
            answer = ask_hooks(self._db, self._hooks, new, partial(self._check_label, new))
            if not (answer.choice or answer.failure):
                answer.choice = self._choose(new, outside_too=True)
            version = answer.choice.version if answer.choice else self._usual_version(process)
            with self._store.first_step(
                process, version, variables, key=key, origin="posted", by=by
            ) as step:
                if step is None:
                    return self._cases.by_key(process, key).version or self._usual_version(process)
                self._external.heard_of(process, [step.row.id])
                step.variables.update(answer.carry_out(step))
        return version

    def finish(
        self,
        process: str,
        key: str,
        variables: Mapping[str, Any] | None = None,
        *,
        cancelled: bool = False,
        by: str | None = None,
    ) -> None:
        """Ends a case that `route` began, with what its PPIs need. A repeat changes nothing."""
        check_name("The key", "" if key is None else key)
        written = own_copy(variables)
        with self._store.step(self._cases.by_key(process, key).id, by) as step:
            if step.row.origin == "engine":
                raise Conflict(f"The case {key!r} runs in the engine, and ends with its diagram.")
            if step.row.ended_at is not None:
                same = (step.row.status == "cancelled") == bool(cancelled)
                if same and step.variables | written == step.variables:
                    return
                raise Conflict(f"The case {key!r} is {step.row.status} already.")
            if written:
                step.add("edit", "Variables set", written, participant=by)
                step.variables.update(written)
            self._external.forget(step.row.id)
            step.close("cancelled" if cancelled else "completed")

    def sharing(self, process: str) -> Sequence[str]:
        """The versions among which the engine's own new cases are shared just now."""
        experiment = self._processes.setting(process, EXPERIMENT)
        if experiment is None or experiment.status != "running" or experiment.outside:
            return ()
        return experiment.plan.versions

    def _check_label(self, case: NewCase, label: str) -> None:
        """Without diagrams, any label may mean something to the other system."""
        experiment = case.settings.get(EXPERIMENT)
        if case.settings.active is None or (experiment and experiment.outside):
            check_name("A label", label or "")
        else:
            self._versions.definition(case.process, label, case.settings.stamp)

    def _choose(self, case: NewCase, outside_too: bool = False) -> Choice | None:
        experiment = case.settings.get(EXPERIMENT)
        if experiment is None or experiment.status != "running":
            return None
        if experiment.outside and not outside_too:
            return None
        decision = self._decide(experiment, case.variables, case.now)
        version = experiment.plan.versions[decision.version]
        return Choice(version, [Record(_DECISIONS, decision.as_row())])

    def _decide(
        self, experiment: Experiment, variables: Mapping[str, Any], now: datetime
    ) -> RoutingDecision:
        plan, kept = experiment.plan, self._allocators.get(experiment.process)
        if kept is None or kept[0] is not experiment:
            kept = experiment, Allocator(plan, experiment.findings)
            self._allocators[experiment.process] = kept
        context = context_of(plan.context, variables)
        number = self._experiments.next_number(experiment.id)
        shares, basis = kept[1].shares(context, number)
        # With the time, cases that share a number on two nodes still draw apart.
        drawn = draw(plan.seed, (number, now - experiment.started_at))
        cluster, unit = None, unit_of(plan, variables)
        if basis == "period":
            cluster = kept[1].period_of(number)
            drawn = draw(plan.seed, ("period", cluster))
        elif unit:
            earlier = self._experiments.latest_for_unit(experiment.id, unit)
            if earlier and shares[earlier.version]:
                return earlier._replace(
                    number=number, basis="unit", started_at=now, context=context
                )
            # By the unit, so that two nodes that meet it at once still agree.
            cluster, drawn = number, draw(plan.seed, unit)
        version = pick(shares, drawn)
        return RoutingDecision(
            experiment.id, number, version, shares, basis, now, context, cluster, unit
        )

    def _usual_version(self, process: str) -> str:
        ids, active = self._experiments.ids(process), self._processes.get(process).active
        latest = self._experiments.get(ids[0]) if ids else None
        if latest and latest.outside:
            return latest.promoted or latest.plan.versions[0]
        if active is None:
            raise NotFound(f"{process!r} has no version to give out. Start an experiment first.")
        return active
