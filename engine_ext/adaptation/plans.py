"""Keeps each process's plan: the owner's or a diagram's, tuned to the active model."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.adaptation.attached import AttachedAdaptations
from engine_ext.adaptation.deciding import ADAPTATION, TunedPlan
from engine_ext.adaptation.plan import Plan, make_plan, plan_in
from engine_ext.core.errors import Conflict
from engine_ext.core.model import Element
from engine_ext.core.stored import Format
from engine_ext.core.text import one_of
from engine_ext.db import Database
from engine_ext.history.log import History
from engine_ext.prediction.live.registry import Registry
from engine_ext.prediction.model import Model
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.versions import Versions
from engine_ext.spiff import Definition
from engine_ext.work.audit import Audit


class Offer(Struct, frozen=True):
    """A diagram's plan, which waits for the owner's choice because they have set their own."""

    version: str
    plan: Plan


class _Offered(Struct, frozen=True):
    version: str
    declined: bool = False


_OFFERED = Format("adaptation offer", _Offered)


@dataclass
class Plans:
    _db: Database
    _processes: Processes
    _versions: Versions
    _log: History
    _audit: Audit
    _registry: Registry
    _attached: AttachedAdaptations

    def __post_init__(self) -> None:
        self._listeners: list[Callable[[str], object]] = []
        self._registry.on_switch(self._retune)
        self._versions.before_deployment(_check_diagram)
        self._versions.on_activation(self._adopt)

    def on_change(self, listener: Callable[[str], object]) -> None:
        """Calls `listener(process)` in the transaction that sets a plan."""
        self._listeners.append(listener)

    def get(self, process: str) -> TunedPlan | None:
        return self._processes.setting(process, ADAPTATION)

    def configure(self, process: str, settings: Mapping[str, Any], by: str | None) -> TunedPlan:
        plan = make_plan(settings)
        self._processes.get(process)
        if plan.migrate is not None:
            self._versions.get(process, plan.migrate)
        if plan.checkpoints and (elements := self._versions.elements(process)):
            # Other systems' activities are known only from the log.
            posted = partial(self._log.has_activity, process, external=True)
            _check_checkpoints(filterfalse(posted, plan.checkpoints), elements)
        return self._put(process, plan, by)

    def remove(self, process: str, by: str | None) -> None:
        with self._db.transaction():
            self._processes.put(process, ADAPTATION, None)
            self._processes.put(process, _OFFERED, None)
            self._audit.record("remove adaptation", by=by, process=process)

    def offer(self, process: str) -> Offer | None:
        offered = self._processes.setting(process, _OFFERED)
        if offered is None or offered.declined:
            return None
        plan = self._drawn(process, offered.version)
        return Offer(offered.version, plan) if plan else None

    def answer_offer(self, process: str, accept: bool, by: str | None) -> None:
        with self._db.transaction():
            self._processes.lock(process)
            if (offer := self.offer(process)) is None:
                raise Conflict("The active version offers no other adaptation plan.")
            if accept:
                self._put(process, offer.plan, by)
                self._processes.put(process, _OFFERED, None)
            else:
                self._processes.put(process, _OFFERED, _Offered(offer.version, declined=True))
                self._audit.record("keep adaptation", by=by, process=process)

    def _put(self, process: str, plan: Plan, by: str | None) -> TunedPlan:
        registry = self._registry
        self._attached.check(process, plan.actions)
        with self._db.transaction():
            self._processes.lock(process)
            if plan.seed is None:
                earlier = self.get(process)
                plan = replace(plan, seed=earlier.plan.seed if earlier else secrets.randbits(53))
            number = registry.serving(process).active
            model = None if number is None else registry.load(process, number).scorer.model
            self._audit.record("configure adaptation", by=by, process=process, plan=plan)
            for listener in self._listeners:
                listener(process)
            return self._tune(process, plan, model)

    def _retune(self, process: str, model: Model | None) -> None:
        if adaptation := self.get(process):
            self._tune(process, adaptation.plan, model)

    def _tune(self, process: str, plan: Plan, model: Model | None) -> TunedPlan:
        costs = plan.costs(model.card if model else None)
        adaptation = TunedPlan(plan, costs, plan.tune(model) if model else None)
        self._processes.put(process, ADAPTATION, adaptation)
        return adaptation

    def _adopt(self, definition: Definition, by: str | None) -> str | None:
        """A diagram's plan replaces that of an earlier diagram. About the owner's own, it asks."""
        process, plan = definition.process, _plan_of(definition)
        earlier, offered = self.get(process), self._processes.setting(process, _OFFERED)
        if plan and earlier and not self._is_drawn(process, earlier.plan):
            if offered and offered.declined and self._drawn(process, offered.version) == plan:
                return None
            label = str(self._processes.settings(process).active)
            self._processes.put(process, _OFFERED, _Offered(label))
            return (
                "The adaptation plan stays as its owner set it, though this diagram has another. "
                "Choose between the two on the Adaptation page."
            )
        if offered:
            self._processes.put(process, _OFFERED, None)
        if plan is None:
            return None
        adopted = self._put(process, plan, by)
        if earlier and earlier.plan != adopted.plan:
            return "Its diagram has replaced the adaptation plan, with its costs and actions."
        return None

    def _is_drawn(self, process: str, plan: Plan) -> bool:
        drawn = (self._drawn(process, each.label) for each in self._versions.list(process))
        return any(each and replace(each, seed=plan.seed) == plan for each in drawn)

    def _drawn(self, process: str, label: str) -> Plan | None:
        return _plan_of(self._versions.definition(process, label))


def _plan_of(definition: Definition) -> Plan | None:
    return plan_in(definition.properties, definition.elements.values())


def _check_diagram(definition: Definition) -> None:
    if plan := _plan_of(definition):
        _check_checkpoints(plan.checkpoints, definition.elements.values())


def _check_checkpoints(names: Iterable[str], elements: Iterable[Element]) -> None:
    tasks = [element for element in elements if element.type.lower().endswith("task")]
    known = dict.fromkeys([task.id for task in tasks] + [task.name for task in tasks])
    for name in names:
        one_of("task, to be a checkpoint, called", name, known)
