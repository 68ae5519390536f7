"""Whether an alarm may be raised after a task, though a later version has renamed that task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from engine_ext.core.events import Event
from engine_ext.ppis.steps import follow
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.versions import Versions


@dataclass
class Checkpoints:
    _processes: Processes
    _versions: Versions

    def __post_init__(self) -> None:
        self._ids = lru_cache(maxsize=256)(self._ids_in)
        self._processes.on_replaced(lambda process: self._ids.cache_clear())

    def include(self, marked: Sequence[str] | None, event: Event) -> bool:
        """`marked` holds names or ids. Without any, every task is a checkpoint."""
        if not marked or event.element in marked or event.activity in marked:
            return True
        if not (event.process and event.version and event.element):
            return False
        return event.element in self._ids(event.process, event.version, tuple(marked))

    def _ids_in(self, process: str, version: str, marked: tuple[str, ...]) -> set[str]:
        labels = (each.label for each in self._versions.list(process))
        elements = {
            label: self._versions.definition(process, label).elements.values() for label in labels
        }
        return {found for name in marked for found in follow(name, elements).get(version, ())}
