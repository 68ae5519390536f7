"""The steps that this node could not record when they were made."""

import threading

from msgspec.structs import replace

from engine_ext.attaching.enrolling import Address, Introduction
from engine_ext.spiff.stock import Progress

MAX_WORKFLOWS = 10_000

Entry = tuple[Address, Progress, Introduction]


class Backlog:
    """Holds plain values, which another thread may read while the workflow goes on."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str, str], Entry] = {}
        self._lock = threading.Lock()

    def keep(self, address: Address, progress: Progress, introduction: Introduction) -> None:
        """Of each workflow the latest state, unless that is only an earlier part of the last."""
        steps, introduced = progress.completions(0), introduction()
        frozen = replace(progress, completions=lambda n: [s for s in steps if s.number >= n])
        key = _key(address)
        with self._lock:
            if kept := self._entries.get(key):
                is_wanted = bool(progress.ending) or not kept[1].steps.startswith(progress.steps)
            else:
                is_wanted = len(self._entries) < MAX_WORKFLOWS
            if is_wanted:
                self._entries[key] = address, frozen, lambda: introduced

    def discard(self, address: Address) -> None:
        with self._lock:
            self._entries.pop(_key(address), None)

    def take(self) -> Entry | None:
        with self._lock:
            return self._entries.pop(next(iter(self._entries))) if self._entries else None


def _key(address: Address) -> tuple[str, str, str]:
    return address.process, address.key, address.workflow
