"""Trains on the engine's history, when asked or on a schedule, and promotes what is better."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from engine_ext.core.errors import Conflict, EngineError, Unavailable
from engine_ext.prediction.live.registry import Registry, StoredModel, open_model
from engine_ext.prediction.live.targets import Target
from engine_ext.prediction.live.tracking import Tracking
from engine_ext.prediction.live.trainer import Order, Result, train_apart
from engine_ext.prediction.live.trainings import SILENCE, Request, Training, TrainingStore
from engine_ext.prediction.model import Model
from engine_ext.prediction.training import require_torch
from engine_ext.prediction.training.settings import Settings as Recipe
from engine_ext.runtime import Runtime
from engine_ext.runtime.incidents import describe
from engine_ext.runtime.jobs import Job

logger = logging.getLogger(__name__)

MAX_CASES = 50_000  # the latest ones
MAX_ATTEMPTS = 3
RETRAINING = "retraining"  # the setting, and the kind of job
_TRAIN = "train_model"
_REPORT_SECONDS = 1.0


class _Interrupted(Exception):
    """The node is closing, or the training was cancelled or taken over."""


class Learning:
    def __init__(self, runtime: Runtime, registry: Registry, tracking: Tracking) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._registry = registry
        self._tracking = tracking
        self.store = TrainingStore(runtime.db, runtime.clock)
        self.closing = threading.Event()
        # Fits a recipe to how the process uses its model, such as the owner's costs.
        self.tailor: Callable[[str, Recipe], Recipe] = lambda process, recipe: recipe
        runtime.jobs.register(RETRAINING, self._retrain)
        with suppress(EngineError):  # a node without torch leaves training to the others
            require_torch()
            runtime.jobs.register(_TRAIN, self._train, lease=SILENCE)

    def request(self, process: str, request: Request, by: str | None) -> int:
        with self._db.transaction():
            if (number := self.store.add(process, request, by)) is None:
                raise Conflict(f"{process!r} is being trained already. Wait, or cancel that.")
            self._runtime.jobs.schedule(_TRAIN, {"training": number}, process=process)
            self._runtime.audit.record("train model", by=by, process=process, training=number)
            return number

    def schedule(self, process: str, every: timedelta | None) -> None:
        key, jobs = f"{RETRAINING}:{process}", self._runtime.jobs
        if every is None:
            jobs.cancel(key)
        else:
            due = self._runtime.clock.now() + every
            jobs.schedule(RETRAINING, due=due, key=key, process=process)
        self._runtime.processes.put(process, RETRAINING, every)

    def _retrain(self, job: Job) -> datetime | None:
        process = str(job.process)
        if active := self._registry.active(process):
            with suppress(Conflict):
                self.request(process, Request(active.target, active.recipe, scheduled=True), None)
        every = self._runtime.processes.settings(process).get(RETRAINING, timedelta)
        return self._runtime.clock.now() + every if every else None

    def _train(self, job: Job) -> datetime | None:
        """A run outlasts the job's lease. Whoever gets the job next sees that it is still alive."""
        number, clock = job.payload["training"], self._runtime.clock
        if self.closing.is_set() or (attempt := self.store.claim(number)) is None:
            return None if self.store.get(number).ended_at else clock.now() + SILENCE
        training = self.store.get(number)
        try:
            if attempt > MAX_ATTEMPTS:
                raise EngineError(f"Its node went silent {MAX_ATTEMPTS} times. Is memory short?")
            self._run(training, attempt)
        except _Interrupted:
            self.store.give_back(number, attempt)
            return clock.now()
        except Unavailable:
            raise
        except Exception as error:
            if not isinstance(error, EngineError):
                logger.exception("Training %s failed", number)
            self._fail(training, attempt, describe(error))
        return None

    def _run(self, training: Training, attempt: int) -> None:
        process, request = training.process, training.request
        active = self._registry.active(process)
        comparable = active and request.target and active.target.same_as(request.target)
        rival = active if comparable and request.activate is None else None
        after = self._db.value(
            "SELECT id FROM cases WHERE process = ? ORDER BY id DESC LIMIT 1 OFFSET ?",
            (process, MAX_CASES),
        )
        weights = self._tracking.weights(process, after or 0, 2**63 - 1)
        order = Order(
            request.target,
            self.tailor(process, request.recipe),
            {str(case): weight for case, weight in weights.items()},
            self._runtime.clock.now(),
            self._registry.files(process, rival.number) if rival else None,
            request.scheduled,
        )
        traces = self._runtime.log.traces(process, after=after or 0)
        result = train_apart(order, traces, self._ticker(training.id, attempt))
        if result.error:
            raise EngineError(result.error)
        model = open_model(result.files, request.target or Target()) if result.files else None
        with self._db.transaction():
            self._runtime.processes.lock(process)
            if self.store.report(training.id, attempt, 1):
                self._conclude(training, active, model, result)
                self._runtime.incidents.resolve("training", process)

    def _ticker(self, training: int, attempt: int) -> Callable[[float], None]:
        reported = time.monotonic()

        def tick(progress: float) -> None:
            nonlocal reported
            if self.closing.is_set():
                raise _Interrupted
            if time.monotonic() - reported >= _REPORT_SECONDS:
                reported = time.monotonic()
                with suppress(Unavailable):  # a short outage must not cost the whole run
                    if not self.store.report(training, attempt, progress):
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

    def _fail(self, training: Training, attempt: int, message: str) -> None:
        with self._db.transaction():
            if self.store.report(training.id, attempt, 0):
                self.store.end(training.id, "failed", message)
                if training.request.scheduled:  # nobody is watching
                    process, text = training.process, f"Scheduled retraining failed: {message}"
                    self._runtime.incidents.open("training", process, text, process=process)


def _verdict(
    request: Request, was: StoredModel | None, result: Result, switched: bool
) -> tuple[bool, str]:
    """Whether the new model becomes active, and why."""
    active, inactive = "The new model is active.", "The new model is not active"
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
