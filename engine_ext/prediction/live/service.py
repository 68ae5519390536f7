"""Plugs prediction into the runtime: `engine.models`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.ppis.service import Ppis
from engine_ext.prediction import storage
from engine_ext.prediction.live.quality import LiveQuality
from engine_ext.prediction.live.registry import (
    SETTING,
    Registry,
    Serving,
    StoredModel,
    open_model,
)
from engine_ext.prediction.live.scoring import CaseAtRisk, Risk, Scoring
from engine_ext.prediction.live.targets import Target
from engine_ext.prediction.live.tracking import Tracking
from engine_ext.prediction.model import Model
from engine_ext.prediction.training.settings import Settings as Recipe
from engine_ext.runtime import Runtime
from engine_ext.runtime.queries import page_size, where
from engine_ext.runtime.records import check_case_id

AT_RISK = 0.5
_MAX_ROLLBACKS = 50


class Models:
    def __init__(self, runtime: Runtime, ppis: Ppis) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._ppis = ppis
        self.registry = Registry(runtime)
        self.scoring = Scoring(runtime, self.registry)
        self.tracking = Tracking(runtime, self.registry)
        # Called within the switch, with the process and its active model.
        self.on_switch: list[Callable[[str, Model | None], object]] = []

    def add(
        self,
        process: str,
        source: str | os.PathLike[str] | Mapping[str, bytes],
        *,
        ppi: str | None = None,
        activate: bool | None = None,
        by: str | None = None,
    ) -> StoredModel:
        """Stores a model from its folder, or its files by name. A process's first becomes active.

        `ppi` is for a model that was trained on a PPI which no expression spells.
        """
        self._runtime.processes.get(process)
        files = source if isinstance(source, Mapping) else storage.read_folder(Path(source))
        model = Model(files)
        target = Target(model.inputs.expression)
        if ppi is not None:
            named = Target.of_ppi(self._ppis.get(process, ppi))
            if target.expression and not target.same_as(named):
                raise InvalidInput(
                    f"The model predicts {target.expression!r}, not the PPI {ppi!r}."
                )
            target, model = named, open_model(files, named)
        elif target.expression is None:
            raise InvalidInput(
                f"The model could not keep its violation ({model.card.violation}). "
                "Name the PPI that it predicts."
            )
        card = model.card
        recipe = Recipe(
            members=card.members, units=card.units, checkpoints=model.inputs.checkpoints
        )
        with self._db.transaction():
            number = self.store(process, model, target, recipe, by)
            if activate or (activate is None and number == 1):
                self.switch(process, number, model, by)
            return self.get(process, number)

    def activate(self, process: str, number: int, *, by: str | None = None) -> StoredModel:
        """Every node scores with it from its next step on. A corrupt model is refused."""
        self.switch(process, number, self.registry.read(process, number), by)
        return self.get(process, number)

    def deactivate(self, process: str, *, by: str | None = None) -> None:
        """Stops scoring, and so alarms. `roll_back` undoes it."""
        self.switch(process, None, None, by)

    def roll_back(self, process: str, *, by: str | None = None) -> StoredModel:
        """Returns to the model that was active before. Calling it again goes further back."""
        with self._db.transaction():
            self._runtime.processes.lock(process)
            if not (earlier := self.registry.serving(process).earlier):
                raise Conflict(f"{process!r} has no earlier model to roll back to.")
            model = self.registry.read(process, earlier[-1])
            self._serve(process, Serving(earlier[-1], earlier[:-1]), model, "roll back model", by)
            return self.get(process, earlier[-1])

    def get(self, process: str, number: int) -> StoredModel:
        return self.registry.get(process, number)

    def active(self, process: str) -> StoredModel | None:
        number = self.registry.serving(process).active
        return None if number is None else self.get(process, number)

    def files(self, process: str, number: int) -> dict[str, bytes]:
        """The model's folder, by file name."""
        return self.registry.files(process, self.get(process, number).number)

    def quality(self, process: str, number: int | None = None) -> LiveQuality | None:
        """On the latest cases, as of the last `run_due`. By default, of the active model if any."""
        number = self.registry.serving(process).active if number is None else number
        return None if number is None else self.tracking.quality(process, number)

    def risks(self, case_id: int) -> list[Risk]:
        """A case's risk over time, oldest first."""
        check_case_id(case_id)
        risks = self.scoring.history(case_id)
        if not risks:
            self._runtime.cases.get(case_id)
        return risks

    def at_risk(
        self, process: str, *, least: float = AT_RISK, limit: int = 50, offset: int = 0
    ) -> list[CaseAtRisk]:
        """The open cases that can still be saved, by their latest score, the riskiest first."""
        if offset < 0:
            raise InvalidInput("The offset cannot be negative.")
        limit = page_size(limit)
        scored = self._is_scored(process, least)
        return self.scoring.at_risk(process, least, limit, offset) if scored else []

    def count_at_risk(self, process: str, *, least: float = AT_RISK) -> int:
        return self.scoring.count_at_risk(process, least) if self._is_scored(process, least) else 0

    def store(
        self, process: str, model: Model, target: Target, recipe: Recipe, by: str | None
    ) -> int:
        with self._db.transaction():
            self._runtime.processes.lock(process)
            number = self.registry.add(process, model, target, recipe, by)
            self._runtime.audit.record("add model", by=by, process=process, model=number)
            return number

    def switch(self, process: str, number: int | None, model: Model | None, by: str | None) -> None:
        with self._db.transaction():
            self._runtime.processes.lock(process)
            was = self.registry.serving(process)
            if was.active != number:
                earlier = (*was.earlier, was.active) if was.active else was.earlier
                action = "activate model" if number else "deactivate model"
                self._serve(process, Serving(number, earlier[-_MAX_ROLLBACKS:]), model, action, by)

    def _serve(
        self, process: str, serving: Serving, model: Model | None, action: str, by: str | None
    ) -> None:
        self._runtime.processes.put(process, SETTING, serving)
        self._runtime.audit.record(action, by=by, process=process, model=serving.active)
        self.tracking.switched(process)
        for listener in self.on_switch:
            listener(process, model)

    def _is_scored(self, process: str, least: float) -> bool:
        if not 0 <= least <= 1:
            raise InvalidInput(f"The least probability must be from 0 to 1, not {least}.")
        return self.registry.serving(process).active is not None

    def list(
        self, process: str, *, before: int | None = None, limit: int = 50
    ) -> list[StoredModel]:
        """Newest first. For the next page, pass the last one's number as `before`."""
        condition, params = where({"number < ?": before})
        order = f"{condition} ORDER BY number DESC LIMIT ?"
        return self.registry.select(process, order, [*params, page_size(limit)])
