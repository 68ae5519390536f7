"""Trains on the engine's history, when asked or on a schedule, and promotes what is better."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from engine_ext.core.clock import Clock
from engine_ext.core.errors import Conflict, EngineError, Unavailable
from engine_ext.core.events import Trace
from engine_ext.core.stored import Format
from engine_ext.db import Database
from engine_ext.history.log import History
from engine_ext.prediction.live.registry import Registry, StoredModel, open_model
from engine_ext.prediction.live.targets import Target
from engine_ext.prediction.live.tracking import Tracking
from engine_ext.prediction.live.training_process import Result, TrainingInput, train_in_subprocess
from engine_ext.prediction.live.trainings import Status, Training, TrainingRequest, TrainingStore
from engine_ext.prediction.model import Model
from engine_ext.prediction.training import require_torch
from engine_ext.prediction.training.settings import Settings
from engine_ext.runtime.processes import Processes
from engine_ext.work.audit import Audit
from engine_ext.work.incidents import Incidents, describe
from engine_ext.work.jobs import Job, Jobs

logger = logging.getLogger(__name__)

MAX_CASES = 50_000  # the latest ones
MAX_ATTEMPTS = 3
RETRAINING = Format("retraining", timedelta)
_LEASE = timedelta(minutes=2)  # renewed with every report of progress
_RETRAIN = "retraining"
_TRAIN = "train_model"
_REPORT_SECONDS = 1.0


Adjuster = Callable[[str, Settings], Settings]


class _Interrupted(Exception):
    """The node is closing, or the training was cancelled or taken over."""


@dataclass
class TrainingJobs:
    _db: Database
    _clock: Clock
    _processes: Processes
    _log: History
    _jobs: Jobs
    _incidents: Incidents
    _audit: Audit
    _registry: Registry
    _tracking: Tracking
    _stopping: threading.Event

    def __post_init__(self) -> None:
        self.store = TrainingStore(self._db, self._clock)
        self._adjusters: list[Adjuster] = []
        self._jobs.register(_RETRAIN, self._retrain)
        with suppress(EngineError):  # a node without torch leaves training to the others
            require_torch()
            self._jobs.register(_TRAIN, self._train, lease=_LEASE)

    def before_training(self, adjuster: Adjuster) -> None:
        """Trains with what `adjuster(process, settings)` returns, such as the owner's costs."""
        self._adjusters.append(adjuster)

    def request(self, process: str, request: TrainingRequest, by: str | None) -> int:
        with self._db.transaction():
            if (number := self.store.add(process, request, by)) is None:
                raise Conflict(f"{process!r} is being trained already. Wait, or cancel that.")
            self._jobs.schedule(_TRAIN, {"training": number}, process=process)
            self._audit.record("train model", by=by, process=process, training=number)
            return number

    def schedule(self, process: str, every: timedelta | None) -> None:
        key = f"{_RETRAIN}:{process}"
        if every is None:
            self._jobs.cancel(key)
        else:
            self._jobs.schedule(_RETRAIN, due=self._clock.now() + every, key=key, process=process)
        self._processes.put(process, RETRAINING, every)

    def _retrain(self, job: Job) -> datetime | None:
        process = str(job.process)
        if active := self._registry.active(process):
            request = TrainingRequest(active.target, active.recipe, scheduled=True)
            with suppress(Conflict):
                self.request(process, request, None)
        every = self._processes.setting(process, RETRAINING)
        return self._clock.now() + every if every else None

    def _train(self, job: Job) -> datetime | None:
        training = self.store.get(job.payload["training"])
        try:
            if job.failures >= MAX_ATTEMPTS:
                raise EngineError(f"Its node went silent {MAX_ATTEMPTS} times. Is memory short?")
            if self._report(job, 0):
                self._run(job, training)
        except _Interrupted:
            return self._clock.now() if self._report(job, 0, "queued") else None
        except Unavailable:
            raise
        except Exception as error:
            if not isinstance(error, EngineError):
                logger.exception("Training %s failed", training.id)
            self._fail(job, training, describe(error))
        return None

    def _report(self, job: Job, progress: float, status: Status = "running") -> bool:
        """False once the training was cancelled or taken over."""
        with self._db.transaction():
            return self._jobs.renew(job) and self.store.report(
                job.payload["training"], progress, status
            )

    def _run(self, job: Job, training: Training) -> None:
        process, request = training.process, training.request
        active = self._registry.active(process)
        comparable = active and request.target and active.target.same_as(request.target)
        rival = active if comparable and request.activate is None else None
        after, recipe = self._log.id_before_latest(process, MAX_CASES), request.recipe
        for adjust in self._adjusters:
            recipe = adjust(process, recipe)
        weights = self._tracking.weights(process, after, 2**63 - 1)
        now, traces = self._history(process, after)
        given = TrainingInput(
            request.target,
            recipe,
            {str(case): weight for case, weight in weights.items()},
            now,
            self._registry.files(process, rival.number) if rival else None,
            request.scheduled,
            check_names=not (active and _names(recipe) <= _names(active.recipe)),
        )
        result = train_in_subprocess(given, traces, self._ticker(job))
        model = open_model(result.files, request.target or Target()) if result.files else None
        with self._db.transaction():
            self._processes.lock(process)
            if self._report(job, 1):
                self._conclude(training, active, model, result)
                self._incidents.resolve("training", process)

    def _history(self, process: str, after: int) -> tuple[datetime, Iterator[Trace]]:
        """The present, and the cases as they stand then.

        An imported case is known to be open only up to the end of its log. Judged at today's date,
        every open case of last year's log would be late.
        """
        now, traces = self._clock.now(), self._log.traces(process, after=after)
        reach = min(self._log.imports_reach(process) or now, now)
        if not self._log.has_live_cases(process):
            return reach, traces
        unseen = set(map(str, self._log.open_imported_cases(process)))
        return now, (
            replace(trace, status="cancelled", ended=reach) if trace.case in unseen else trace
            for trace in traces
        )

    def _ticker(self, job: Job) -> Callable[[float], None]:
        reported = time.monotonic()

        def tick(progress: float) -> None:
            nonlocal reported
            if self._stopping.is_set():
                raise _Interrupted
            if time.monotonic() - reported >= _REPORT_SECONDS:
                reported = time.monotonic()
                with suppress(Unavailable):  # a short outage must not cost the whole run
                    if not self._report(job, progress):
                        raise _Interrupted

        return tick

    def _conclude(
        self, training: Training, was: StoredModel | None, model: Model | None, result: Result
    ) -> None:
        process, request, by = training.process, training.request, training.requested_by
        if model is None:
            message = "Too few new cases have an outcome to compare a new model on."
            self.store.end(training.id, "skipped", message)
            return
        switched = self._registry.serving(process).active != (was and was.number)
        activate, message = _verdict(request, was, result, switched)
        number = None
        if activate or not request.scheduled:
            target = request.target or Target(model.inputs.expression)
            number = self._registry.add(process, model, target, request.recipe, by)
        if activate:
            self._registry.switch(process, number, model, by)
        self.store.end(training.id, "done", message, number, activate, result.comparison)

    def _fail(self, job: Job, training: Training, message: str) -> None:
        with self._db.transaction():
            if self._report(job, 0):
                self.store.end(training.id, "failed", message)
                if training.request.scheduled:  # nobody is watching
                    process, text = training.process, "Scheduled retraining failed"
                    self._incidents.open("training", process, text, process, cause=message)


def _names(recipe: Settings) -> set[str]:
    return {*recipe.ignore, *recipe.keep}


def _verdict(
    request: TrainingRequest, was: StoredModel | None, result: Result, switched: bool
) -> tuple[bool, str]:
    """Whether the new model becomes active, and why."""
    active, inactive = "The new model was activated.", "The new model was not activated"
    if request.activate is not None:
        return request.activate, active if request.activate else f"{inactive}, as asked."
    if switched:
        return False, f"{inactive}: the active one changed while it was trained."
    if was is None:
        return True, active
    if comparison := result.comparison:
        lost = f"{inactive}: it is not clearly better."
        return comparison.better, f"{active if comparison.better else lost} {comparison}"
    if request.target and was.target.same_as(request.target):
        return False, f"{inactive}: there are too few new cases to compare it on."
    return False, f"{inactive}: it predicts something else than the active one."
