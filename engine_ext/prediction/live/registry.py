"""The models in the database, and the ones that this node has loaded."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from msgspec import Struct

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import Conflict, NotFound
from engine_ext.core.stored import Format
from engine_ext.db import Database
from engine_ext.prediction import storage
from engine_ext.prediction.card import Card
from engine_ext.prediction.live.targets import OutcomeTracker, Target
from engine_ext.prediction.model import Model
from engine_ext.prediction.scorer import Scorer
from engine_ext.prediction.training.settings import Settings
from engine_ext.prediction.violation import Finality, OutcomeWatcher
from engine_ext.runtime.processes import Processes
from engine_ext.work.audit import Audit

_MAX_ROLLBACKS = 50


class ActiveModel(Struct, frozen=True):
    """The setting through which all nodes learn of a switch."""

    active: int | None = None
    earlier: tuple[int, ...] = ()  # what rolling back returns to, the latest last


ACTIVE_MODEL = Format("model", ActiveModel)
_TARGET = Format("target", Target)
_RECIPE = Format("training settings", Settings)

SwitchListener = Callable[[str, Model | None], object]


class StoredModel(Struct):
    process: str
    number: int  # from 1, within the process
    active: bool
    target: Target
    recipe: Settings
    card: Card
    added_at: datetime
    added_by: str | None


class LoadedModel(Struct, frozen=True):
    """A model that is ready to score."""

    number: int
    scorer: Scorer
    tracker: OutcomeTracker


@dataclass
class Registry:
    _db: Database
    _clock: Clock
    _processes: Processes
    _audit: Audit

    def __post_init__(self) -> None:
        self._loading = threading.Lock()
        self._listeners: list[SwitchListener] = []
        self.loaded: dict[str, LoadedModel] = {}  # by process
        self.tracker = lru_cache(maxsize=256)(self._tracker)
        self._processes.on_replaced(self._forget)

    def on_switch(self, listener: SwitchListener) -> None:
        """Calls `listener(process, model)` in the transaction that changes the active model."""
        self._listeners.append(listener)

    def serving(self, process: str) -> ActiveModel:
        return self._processes.setting(process, ACTIVE_MODEL) or ActiveModel()

    def has_any(self) -> bool:
        return self._db.row("SELECT 1 FROM models LIMIT 1") is not None

    def has_served(self, process: str) -> bool:
        exists = self._processes.exists(process)  # a follower may see a removed one's last events
        return exists and self._processes.setting(process, ACTIVE_MODEL) is not None

    def active(self, process: str) -> StoredModel | None:
        number = self.serving(process).active
        return None if number is None else self.get(process, number)

    def add(
        self, process: str, model: Model, target: Target, recipe: Settings, by: str | None
    ) -> int:
        """Within a transaction."""
        self._processes.lock(process)
        last = self._db.value("SELECT MAX(number) FROM models WHERE process = ?", (process,))
        number = int(last or 0) + 1
        key = {"process": process, "number": number}
        row = {
            "target": _TARGET.dumps(target),
            "recipe": _RECIPE.dumps(recipe),
            "card": model.files[storage.CARD],
            "added_at": to_micros(self._clock.now()),
            "added_by": by,
        }
        self._db.insert("models", key | row)
        self._db.insert("model_reviews", key)
        for name, content in model.files.items():
            self._db.insert("model_files", key | {"name": name, "content": content})
        self._audit.record("add model", by=by, process=process, model=number)
        return number

    def switch(self, process: str, number: int | None, model: Model | None, by: str | None) -> None:
        with self._db.transaction():
            self._processes.lock(process)
            was = self.serving(process)
            if was.active != number:
                earlier = (*was.earlier, was.active) if was.active else was.earlier
                action = "activate model" if number else "deactivate model"
                serving = ActiveModel(number, earlier[-_MAX_ROLLBACKS:])
                self._serve(process, serving, model, action, by)

    def roll_back(self, process: str, by: str | None) -> int:
        with self._db.transaction():
            self._processes.lock(process)
            if not (earlier := self.serving(process).earlier):
                raise Conflict(f"{process!r} has no earlier model to roll back to.")
            number, serving = earlier[-1], ActiveModel(earlier[-1], earlier[:-1])
            self._serve(process, serving, self.read(process, number), "roll back model", by)
            return number

    def get(self, process: str, number: int) -> StoredModel:
        valid = type(number) is int and 0 < number < 2**63
        if found := self.select(process, "number = ?", [number if valid else 0]):
            return found[0]
        raise NotFound(f"{process!r} has no model {number!r:.40}.")

    def select(self, process: str, condition: str, params: list[Any]) -> list[StoredModel]:
        active = self.serving(process).active
        rows = self._db.rows(
            f"""SELECT number, target, recipe, card, added_at, added_by FROM models
                WHERE process = ? AND {condition}""",
            [process, *params],
        )
        return [
            StoredModel(
                process,
                number,
                number == active,
                _TARGET.loads(target),
                _RECIPE.loads(recipe),
                storage.read_card(card),
                from_micros(added_at),
                added_by,
            )
            for number, target, recipe, card, added_at, added_by in rows
        ]

    def files(self, process: str, number: int) -> dict[str, bytes]:
        """Checked against their checksums."""
        sql = "SELECT name, content FROM model_files WHERE process = ? AND number = ?"
        files: dict[str, bytes] = dict(self._db.rows(sql, (process, number)))
        storage.verify(files)
        return files

    def read(self, process: str, number: int) -> Model:
        target = self.get(process, number).target
        return open_model(self.files(process, number), target)

    def load(self, process: str, number: int) -> LoadedModel:
        """A node keeps one model of each process in memory."""
        loaded = self.loaded.get(process)
        if loaded and loaded.number == number:
            return loaded
        with self._loading:
            loaded = self.loaded.get(process)
            if not loaded or loaded.number != number:
                scorer, tracker = Scorer(self.read(process, number)), self.tracker(process, number)
                loaded = self.loaded[process] = LoadedModel(number, scorer, tracker)
            return loaded

    def _serve(
        self, process: str, serving: ActiveModel, model: Model | None, action: str, by: str | None
    ) -> None:
        self._processes.put(process, ACTIVE_MODEL, serving)
        self._audit.record(action, by=by, process=process, model=serving.active)
        for listener in self._listeners:
            listener(process, model)

    def _forget(self, process: str) -> None:
        self.loaded.pop(process, None)
        self.tracker.cache_clear()

    def _tracker(self, process: str, number: int) -> OutcomeTracker:
        target = self.get(process, number).target
        sql = "SELECT content FROM model_files WHERE process = ? AND number = ? AND name = ?"
        content = self._db.value(sql, (process, number, storage.INPUTS)) or b""
        finality, checkpoints = Finality(), None
        with suppress(storage.CorruptModel):  # scoring reports that; followers must go on
            inputs = storage.from_json(content, storage.INPUTS, storage.Inputs)
            finality, checkpoints = inputs.finality, inputs.checkpoints
        violation = target.violation()
        return OutcomeTracker(target, violation, OutcomeWatcher(violation, finality), checkpoints)


def open_model(files: Mapping[str, bytes], target: Target) -> Model:
    return Model(files, target.violation() if target.ppi and not target.expression else None)
