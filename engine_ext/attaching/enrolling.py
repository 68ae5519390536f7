"""Finds a workflow's case, or gives it one."""

import hashlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.attaching.diagrams import matching
from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import Conflict, NotFound
from engine_ext.core.stored import Format
from engine_ext.db import Database
from engine_ext.runtime.attached_cases import AttachedCases, AttachedRow, KnownCase
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.erased_keys import ErasedKeys
from engine_ext.runtime.event_log import EventLog
from engine_ext.runtime.external_cases import ExternalCases
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.versions import Versions
from engine_ext.spiff import Definition
from engine_ext.spiff.stock import Outline, Progress
from engine_ext.work.incidents import Incidents

SOURCE = "attached"  # of incidents
OUTLINE = Format("outline", Outline)
_A_WHILE = 3600 * 10**6  # the microseconds that a start may take, or be tried again in


class Router(Protocol):
    def route(self, process: str, key: str, context: Mapping[str, Any] | None = None) -> str: ...
    def sharing(self, process: str) -> Sequence[str]: ...


class Address(Struct, frozen=True):
    process: str
    key: str
    workflow: str  # the id of its root task, which no load changes
    version: str | None  # if the application says which it runs


class KeyTaken(Conflict):
    """The application's mistake, so `attach` raises it."""


class Beginning(Struct):
    outline: Outline
    variables: dict[str, Any]
    at: int


Introduction = Callable[[], Beginning]  # called only for a workflow that has no case yet


@dataclass
class Enrolment:
    _db: Database
    _clock: Clock
    _processes: Processes
    _versions: Versions
    _store: CaseStore
    _log: EventLog
    _external: ExternalCases
    _attached: AttachedCases
    _erased: ErasedKeys
    _incidents: Incidents
    _router: Router

    def case_of(
        self, address: Address, progress: Progress, introduction: Introduction
    ) -> KnownCase | None:
        """None for a workflow whose case was erased."""
        process, key = address.process, address.key
        if progress.steps and (case := _own(self._attached.with_key(process, key), address)):
            return case
        with self._db.transaction(queue=key):
            self._db.lock(f"attaching:{process}:{key}")
            cases = self._attached.with_key(process, key)
            if case := _own(cases, address):
                return case
            beginning = introduction()
            span = {key: (beginning.at, progress.ended or None)}
            if progress.steps and self._erased.among(process, span):
                return None
            return self._enrol(address, progress, cases, beginning)

    def _enrol(
        self, address: Address, progress: Progress, cases: list[KnownCase], beginning: Beginning
    ) -> KnownCase:
        process, key, outline = address.process, address.key, beginning.outline
        latest = max(cases, key=lambda case: case.key_use, default=None)
        if latest and latest.origin == "engine":
            raise KeyTaken(f"The case {key!r} of {process!r} runs in the engine. Use another key.")
        self._processes.ensure(process, outline.name)
        deployed = self._deployed(process)
        fitting = matching(outline, deployed)
        is_new = self._is_new(progress, beginning)
        if is_new and not (latest or address.version) and self._has_labels_only(process, deployed):
            with suppress(NotFound):  # it has no versions
                self._router.route(process, key, beginning.variables)
                [latest] = self._attached.with_key(process, key)
        if latest and _continues(latest, progress, beginning.at):
            version = _version(address, fitting, latest.version)
            self._adopt(latest, process, version)
            case = replace(latest, version=version)
            # What was set for a case that had only been routed is still news to its workflow.
            after = 0 if is_new else self._log.last_position_of(case.id)
        else:
            version = _version(address, fitting, None)
            key_use = latest.key_use + 1 if latest else 0
            case_id = self._begin(address, version, beginning, key_use)
            case, after = KnownCase(case_id, "posted", "running", None, version, key_use), 0
        diagram = None if version in fitting else self._keep(process, outline)
        if case.attached:
            self._attached.hand_over(case.id, address.workflow, diagram)
            case.attached = replace(case.attached, workflow=address.workflow, diagram=diagram)
        else:
            source = secrets.token_hex(4)
            case.attached = AttachedRow(case.id, address.workflow, source, diagram, after)
            case.attached.is_steered = latest is not None  # perhaps
            self._attached.add(case.attached)
        return case

    def _deployed(self, process: str) -> dict[str, Definition]:
        """In the order in which they are taken to be meant: the active one, then the newest."""
        versions = sorted(self._versions.list(process), key=lambda version: version.active)[::-1]
        labels, stamp = (each.label for each in versions), self._processes.settings(process).stamp
        return {label: self._versions.definition(process, label, stamp) for label in labels}

    def _is_new(self, progress: Progress, beginning: Beginning) -> bool:
        """It may have run its first scripts, as many applications let it before anything else."""
        if progress.ending or to_micros(self._clock.now()) - beginning.at > _A_WHILE:
            return False
        return not any(each.is_manual for each in progress.completions(0))

    def _has_labels_only(self, process: str, deployed: dict[str, Definition]) -> bool:
        """A workflow that is built can still take a version that is a mere label, not a diagram."""
        files = [list(deployed[label].files.values()) for label in self._router.sharing(process)]
        return not deployed or (bool(files) and all(each == files[0] for each in files))

    def _begin(
        self, address: Address, version: str | None, beginning: Beginning, key_use: int
    ) -> int:
        with self._store.first_step(
            address.process,
            version,
            beginning.variables,
            key=address.key,
            origin="posted",
            started_at=from_micros(beginning.at),
            key_use=key_use,
        ) as step:
            if step is None:
                raise Conflict(f"The case {address.key!r} has just been started elsewhere.")
            self._external.heard_of(address.process, [step.row.id])
        return step.row.id

    def _adopt(self, case: KnownCase, process: str, version: str | None) -> None:
        if version == case.version:
            self._store.lock(case.id)
            return
        with self._store.step(case.id) as step:
            step.row.version = version
            step.add("note", "Version recognised", {"from": case.version, "to": version})
        if case.version and not case.attached:
            message = (
                f"A case was given version {case.version}, but its workflow runs {version}. Build "
                "each workflow from the version that engine.experiments.route returns."
            )
            self._incidents.open(SOURCE, f"version in {process}", message, process, case.id)

    def _keep(self, process: str, outline: Outline) -> str:
        text = OUTLINE.dumps(outline)
        digest = hashlib.blake2b(text.encode(), digest_size=12).hexdigest()
        self._attached.add_outline(process, digest, text)
        return digest


def _own(cases: list[KnownCase], address: Address) -> KnownCase | None:
    for case in cases:
        if case.attached and case.attached.workflow == address.workflow:
            return case
    return None


def _version(address: Address, fitting: list[str], given: str | None) -> str | None:
    return address.version or (given if given in fitting or not fitting else fitting[0])


def _continues(case: KnownCase, progress: Progress, began: int) -> bool:
    """Whether a workflow that is new to us is this case, rather than a later one with its key."""
    if not case.attached:
        return case.status == "running" or any(s.kind == "task" for s in progress.completions(0))
    # A start that is tried again, unless something shows that the first one counted.
    if case.attached.has_manual_steps or case.status == "cancelled":
        return False
    return case.ended_at is None or abs(began - case.ended_at) < _A_WHILE
