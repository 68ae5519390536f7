"""Plugs prediction into the runtime: `engine.models`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from engine_ext.core.durations import format_duration, parse_duration
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.text import one_of, read_settings, split_names
from engine_ext.db import Database
from engine_ext.db.queries import page_size, where
from engine_ext.history.log import History
from engine_ext.ppis.service import Ppis
from engine_ext.prediction import storage
from engine_ext.prediction.live.backlog import Backlog
from engine_ext.prediction.live.present import PresentRisks
from engine_ext.prediction.live.quality import LiveQuality
from engine_ext.prediction.live.registry import Registry, StoredModel, open_model
from engine_ext.prediction.live.risks import CaseAtRisk, Risk, RiskCounts
from engine_ext.prediction.live.scoring import Scoring
from engine_ext.prediction.live.targets import Target
from engine_ext.prediction.live.tracking import Tracking
from engine_ext.prediction.live.training_jobs import RETRAINING, TrainingJobs
from engine_ext.prediction.live.trainings import Training, TrainingRequest
from engine_ext.prediction.model import Model
from engine_ext.prediction.training import require_torch
from engine_ext.prediction.training.dataset import check_variable_names
from engine_ext.prediction.training.settings import Settings, TrainingOptions
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.records import check_case_id, no_such_case
from engine_ext.work.audit import Audit

AT_RISK = 0.5
MAX_EXPLAINED = 100  # cases in one list
_NAMES_CHECKED_IN = 5000  # cases


@dataclass
class Models:
    _db: Database
    _processes: Processes
    _log: History
    _audit: Audit
    _ppis: Ppis
    _registry: Registry
    _scoring: Scoring
    _backlog: Backlog
    _present: PresentRisks
    _tracking: Tracking
    _training: TrainingJobs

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
        self._processes.get(process)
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
        with self._db.transaction():
            number = self._registry.add(process, model, target, _recipe_of(model), by)
            if activate or (activate is None and number == 1):
                self._registry.switch(process, number, model, by)
            return self.get(process, number)

    def activate(self, process: str, number: int, *, by: str | None = None) -> StoredModel:
        """Every node scores with it from its next step on. A corrupt model is refused.

        `run_due` or a worker then scores all open cases, which count as unscored until then.
        """
        self._registry.switch(process, number, self._registry.read(process, number), by)
        return self.get(process, number)

    def deactivate(self, process: str, *, by: str | None = None) -> None:
        """Stops scoring, and so alarms. `roll_back` undoes it."""
        self._registry.switch(process, None, None, by)

    def roll_back(self, process: str, *, by: str | None = None) -> StoredModel:
        """Returns to the model that was active before. Calling it again goes further back."""
        return self.get(process, self._registry.roll_back(process, by))

    def get(self, process: str, number: int) -> StoredModel:
        return self._registry.get(process, number)

    def active(self, process: str) -> StoredModel | None:
        return self._registry.active(process)

    def files(self, process: str, number: int) -> dict[str, bytes]:
        """The model's folder, by file name."""
        return self._registry.files(process, self.get(process, number).number)

    def quality(self, process: str, number: int | None = None) -> LiveQuality | None:
        """On the latest cases, as of the last `run_due`. By default, of the active model if any."""
        number = self._registry.serving(process).active if number is None else number
        return None if number is None else self._tracking.quality(process, number)

    def risks(self, case_id: int) -> list[Risk]:
        """A case's risk over time, oldest first."""
        check_case_id(case_id)
        risks = self._scoring.history(case_id)
        if not risks and not self._log.summaries([case_id]):
            raise no_such_case(case_id)
        return risks

    def risk(self, case_id: int) -> CaseAtRisk | None:
        """As of now, with its reasons. None if the case has ended, or cannot be scored."""
        check_case_id(case_id)
        return self._present.explained(case_id)

    def at_risk(
        self,
        process: str,
        *,
        least: float = AT_RISK,
        reasons: bool = False,
        limit: int = 50,
        offset: int = 0,
    ) -> list[CaseAtRisk]:
        """The open cases that can still be saved, by their risk as of now, the riskiest first.

        `risk_counts` tells how many are missing because they are not scored.
        """
        if page_size(limit, offset) > MAX_EXPLAINED and reasons:
            raise InvalidInput(f"With reasons, the limit is at most {MAX_EXPLAINED}, not {limit}.")
        return self._present.riskiest(process, _checked(least), limit, offset, reasons)

    def count_at_risk(self, process: str, *, least: float = AT_RISK) -> int:
        return self.risk_counts(process, least=least).at_risk

    def risk_counts(self, process: str, *, least: float = AT_RISK) -> RiskCounts:
        """How many open cases are at risk, have missed their target already, or are unscored."""
        return self._present.counts(process, _checked(least))

    def is_scoring(self, process: str) -> bool:
        """Whether a newly activated model has yet to get through the open cases."""
        return self._backlog.is_scoring_all(process)

    def train(
        self,
        process: str,
        *,
        ppi: str | None = None,
        violation: str | None = None,
        activate: bool | None = None,
        by: str | None = None,
        **settings: Any,
    ) -> Training:
        """Queues a training on the process's history, which `run_due` or a worker carries out.

        The new model becomes active if there is none, or if it is better on recent cases;
        `activate` overrules that. `settings` are the fields of `TrainingOptions`; `ignore` and
        `keep` are those of the active model unless they are given.
        """
        require_torch()
        target, active = self._target(process, ppi, violation), self.active(process)
        earlier = active.recipe if active else Settings()
        given = {name: value for name, value in settings.items() if value is not None}
        recipe = _recipe({"ignore": earlier.ignore, "keep": earlier.keep} | given)
        self._check_names(process, recipe, earlier)
        request = TrainingRequest(target, recipe, activate)
        return self.training(self._training.request(process, request, by))

    def training(self, training_id: int) -> Training:
        return self._training.store.get(training_id)

    def trainings(
        self, process: str, *, before: int | None = None, limit: int = 50
    ) -> list[Training]:
        """Newest first. For the next page, pass the last one's id as `before`."""
        self._processes.get(process)
        conditions, params = where({"process = ?": process, "id < ?": before})
        order = f"{conditions} ORDER BY id DESC LIMIT ?"
        return self._training.store.select(order, [*params, page_size(limit)])

    def cancel_training(self, training_id: int, *, by: str | None = None) -> Training:
        with self._db.transaction():
            process = self.training(training_id).process
            if not self._training.store.end(training_id, "cancelled", "It was cancelled."):
                raise Conflict(f"Training {training_id} has ended already.")
            self._audit.record("cancel training", by=by, process=process, training=training_id)
            return self.training(training_id)

    def schedule_retraining(
        self, process: str, every: timedelta | str | None, *, by: str | None = None
    ) -> None:
        """Retrains the active model, and promotes the result only if it is better. None stops."""
        period = parse_duration(every) if isinstance(every, str) else every
        if period is not None:
            require_torch()
            if not timedelta(minutes=1) <= period <= timedelta(days=3660):
                raise InvalidInput("Retrain at most once a minute, and at least once in ten years.")
        with self._db.transaction():
            self._training.schedule(process, period)
            words = period and format_duration(period)
            self._audit.record("schedule retraining", by=by, process=process, every=words)

    def retraining(self, process: str) -> timedelta | None:
        """How often the process's model is retrained."""
        return self._processes.setting(process, RETRAINING)

    def _target(self, process: str, ppi: str | None, violation: str | None) -> Target | None:
        """If neither is named: the active model's, or the only PPI that has a target."""
        active = self.active(process)
        if ppi and violation:
            raise InvalidInput("Name either a PPI or a violation, not both.")
        if ppi:
            return Target.of_ppi(self._ppis.get(process, ppi))
        if violation:
            return Target(Target(violation).violation().description)
        if active:
            return active.target
        ppis = [each for each in self._ppis.list(process) if each.target is not None]
        if len(ppis) > 1:
            names = ", ".join(each.name for each in ppis)
            raise InvalidInput(f"Name the PPI whose misses to predict: {names}.")
        return Target.of_ppi(ppis[0]) if ppis else None

    def _check_names(self, process: str, recipe: Settings, earlier: Settings) -> None:
        """At once, where that is quick. In a longer history, the training finds a wrong one."""
        new = Settings(
            ignore=tuple(name for name in recipe.ignore if name not in earlier.ignore),
            keep=tuple(name for name in recipe.keep if name not in earlier.keep),
        )
        if new != Settings() and not self._log.id_before_latest(process, _NAMES_CHECKED_IN):
            check_variable_names(list(self._log.traces(process)), new)

    def list(
        self, process: str, *, before: int | None = None, limit: int = 50
    ) -> list[StoredModel]:
        """Newest first. For the next page, pass the last one's number as `before`."""
        condition, params = where({"number < ?": before})
        order = f"{condition} ORDER BY number DESC LIMIT ?"
        return self._registry.select(process, order, [*params, page_size(limit)])


def _checked(least: float) -> float:
    if not 0 <= least <= 1:
        raise InvalidInput(f"The least probability must be from 0 to 1, not {least}.")
    return least


def _recipe_of(model: Model) -> Settings:
    """How to retrain a model that was trained elsewhere, as far as its card tells."""
    card = model.card
    return Settings(
        members=card.members,
        units=card.units,
        costs=card.costs,
        checkpoints=model.inputs.checkpoints,
        ignore=card.ignored,
        keep=card.kept,
    )


def _recipe(settings: Mapping[str, Any]) -> Settings:
    """Takes values as they are, or as the text of a form."""
    given = {}
    for name, value in settings.items():
        one_of("training setting", name, TrainingOptions.__struct_fields__)
        if isinstance(value, str) and name in ("checkpoints", "ignore", "keep"):
            value = split_names(value)
        if value not in (None, "", [], ()):
            given[name] = value
    return read_settings("A training setting", given, Settings)
