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
from engine_ext.core.clock import from_micros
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


class Router(Protocol):
    def route(self, process: str, key: str, context: Mapping[str, Any] | None = None) -> str: ...
    def sharing(self, process: str) -> Sequence[str]: ...


class Address(Struct, frozen=True):
    process: str
    key: str
    version: str | None  # if the application says which it runs


class KeyTaken(Conflict):
    """The application's mistake, so `attach` raises it."""


Introduction = Callable[[], tuple[Outline, dict[str, Any]]]  # the diagram and the first variables


@dataclass
class Enrolment:
    _db: Database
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
        if case := _own(self._attached.with_key(process, key), progress):
            return case
        with self._db.transaction(queue=key):
            self._db.lock(f"attaching:{process}:{key}")
            cases = self._attached.with_key(process, key)
            if case := _own(cases, progress):
                return case
            span = {key: (progress.began, progress.ended or None)}
            if progress.steps and self._erased.among(process, span):
                return None
            return self._enrol(address, progress, cases, *introduction())

    def _enrol(
        self,
        address: Address,
        progress: Progress,
        cases: list[KnownCase],
        outline: Outline,
        variables: dict[str, Any],
    ) -> KnownCase:
        process, key = address.process, address.key
        latest = max(cases, key=lambda case: case.key_use, default=None)
        if latest and latest.origin == "engine":
            raise KeyTaken(f"The case {key!r} of {process!r} runs in the engine. Use another key.")
        self._processes.ensure(process, outline.name)
        deployed = self._deployed(process)
        fitting = matching(outline, deployed)
        if not latest and not address.version and self._may_route(process, progress, deployed):
            with suppress(NotFound):  # it has no versions
                self._router.route(process, key, variables)
                [latest] = self._attached.with_key(process, key)
        if latest and _continues(latest, progress):
            version = self._version(address, fitting, latest.version)
            self._adopt(latest, process, version)
            case, after = replace(latest, version=version), self._log.last_position_of(latest.id)
        else:
            version = self._version(address, fitting, None)
            key_use = latest.key_use + 1 if latest else 0
            case_id = self._begin(address, version, variables, progress.began, key_use)
            case, after = KnownCase(case_id, "posted", "running", version, key_use), 0
        diagram = None if version in fitting else self._keep(process, outline)
        if case.attached:
            self._attached.hand_over(case.id, progress.workflow, diagram)
            case.attached = replace(case.attached, workflow=progress.workflow, diagram=diagram)
        else:
            source = secrets.token_hex(4)
            case.attached = AttachedRow(case.id, progress.workflow, source, diagram, after)
            self._attached.add(case.attached)
        return case

    def _deployed(self, process: str) -> dict[str, Definition]:
        """In the order in which they are taken to be meant: the active one, then the newest."""
        versions = sorted(self._versions.list(process), key=lambda version: version.active)[::-1]
        labels, stamp = (each.label for each in versions), self._processes.settings(process).stamp
        return {label: self._versions.definition(process, label, stamp) for label in labels}

    def _may_route(self, process: str, progress: Progress, deployed: dict[str, Definition]) -> bool:
        """A workflow that is built can still take a version that is a mere label, not a diagram."""
        if progress.ending or _has_done_work(progress):
            return False
        files = [list(deployed[label].files.values()) for label in self._router.sharing(process)]
        return not deployed or (bool(files) and all(each == files[0] for each in files))

    def _version(self, address: Address, fitting: list[str], given: str | None) -> str | None:
        if address.version:
            return address.version
        return given if given in fitting or not fitting else fitting[0]

    def _begin(
        self,
        address: Address,
        version: str | None,
        variables: dict[str, Any],
        began: int,
        key_use: int,
    ) -> int:
        with self._store.first_step(
            address.process,
            version,
            variables,
            key=address.key,
            origin="posted",
            started_at=from_micros(began),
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


def _own(cases: list[KnownCase], progress: Progress) -> KnownCase | None:
    own = (case for case in cases if case.attached and case.attached.workflow == progress.workflow)
    return next(own, None)


def _continues(case: KnownCase, progress: Progress) -> bool:
    """Whether a workflow that is new to us is this case, rather than a later one with its key."""
    if case.attached:  # a start that is tried again, unless people have worked on the first
        return not case.attached.has_manual_steps
    return case.status == "running" or _has_done_work(progress)


def _has_done_work(progress: Progress) -> bool:
    return any(each.kind == "task" for each in progress.completions(0))
