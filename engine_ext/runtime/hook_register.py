"""Which hooks the application has on its nodes, so that a node without them is noticed."""

from dataclasses import dataclass

from engine_ext.db import Database
from engine_ext.runtime.hooks import HookKind, Hooks, hook_name
from engine_ext.runtime.processes import Processes, ProcessSettings
from engine_ext.work.incidents import Incident, Incidents

MISSING = "missing hook"  # the source of its incidents


@dataclass
class HookRegister:
    _db: Database
    _processes: Processes
    _incidents: Incidents

    def __post_init__(self) -> None:
        self._own: set[tuple[str, str]] = set()
        self._missing: dict[
            str, tuple[int, set[tuple[str, str]]]
        ] = {}  # by process, with its stamp
        self._incidents.on_dismiss(MISSING, self._forget)

    def record_from_now(self, hooks: Hooks) -> None:
        """The product's own hooks, which every node has, are registered by then."""
        hooks.on_register(self._record)

    def missing(self, kind: HookKind, process: str, settings: ProcessSettings) -> list[str]:
        stamp, missing = self._missing.get(process, (None, set()))
        if stamp != settings.stamp:
            known = set(self._db.rows("SELECT kind, name FROM hooks"))
            for own in self._own - known:  # dismissed as gone, though this node still has it
                self._db.insert("hooks", dict(zip(("kind", "name"), own, strict=True)))
            missing = known - self._own
            self._missing[process] = settings.stamp, missing
        return sorted(name for of, name in missing if of == kind) if missing else []

    def _record(self, kind: HookKind, hook: object) -> None:
        name = hook_name(hook)
        self._own.add((kind, name))
        self._missing.clear()
        if not self._db.row("SELECT 1 FROM hooks WHERE kind = ? AND name = ?", (kind, name)):
            with self._db.transaction():
                self._db.insert("hooks", {"kind": kind, "name": name})
                self._processes.restamp_all()

    def _forget(self, incident: Incident) -> None:
        kind, _, name = incident.subject.partition(":")
        self._db.execute("DELETE FROM hooks WHERE kind = ? AND name = ?", (kind, name))
        self._processes.restamp_all()
