"""Deploying diagrams as versions that run side by side."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import Conflict, InvalidInput, InvalidModel, NotFound, Problem
from engine_ext.core.model import Element
from engine_ext.core.text import check_name
from engine_ext.db import Database
from engine_ext.runtime.processes import Processes
from engine_ext.spiff import LIBRARY, Definition, needs_trust, parse
from engine_ext.work.audit import Audit

Source = str | os.PathLike[str] | tuple[str, bytes]  # a path, or a file's name and content
_NEEDS_NO_TRUST = """NOT EXISTS (SELECT 1 FROM versions
    WHERE versions.process = cases.process AND label = cases.version AND needs_trust = 1)"""


class Version(msgspec.Struct):
    process: str
    label: str
    active: bool
    deployed_at: datetime
    deployed_by: str | None
    notes: list[Problem] = []  # from `deploy` alone: what runs, but perhaps not as it was meant


Check = Callable[[Definition], object]
ActivationListener = Callable[[Definition, str | None], object]


@dataclass
class Versions:
    _db: Database
    _clock: Clock
    _processes: Processes
    _audit: Audit
    _trust_scripts: bool

    def __post_init__(self) -> None:
        self._definitions: dict[tuple[str, str], Definition] = {}
        self._uncommitted: set[tuple[str, str]] = set()
        self._checks: list[Check] = []
        self._listeners: list[ActivationListener] = []
        self._processes.on_replaced(self._forget)
        # For a query on `cases`: those that this node may step.
        self.runnable = "1 = 1" if self._trust_scripts else _NEEDS_NO_TRUST

    def before_deployment(self, check: Check) -> None:
        """Calls `check(definition)` on each diagram. An `InvalidInput` from it refuses that."""
        self._checks.append(check)

    def on_activation(self, listener: ActivationListener) -> None:
        """Calls `listener(definition, by)` in the transaction that makes a version active.

        An error undoes the activation.
        """
        self._listeners.append(listener)

    def check(self, *sources: Source, process: str | None = None) -> Definition:
        """Raises InvalidModel, with every problem, if the files could not be deployed."""
        definition, problems = self._parse(_read(sources), process, self._trust_scripts), []
        for check in self._checks:
            try:
                check(definition)
            except InvalidInput as error:
                problems.append(Problem(str(error), definition.process, definition.diagram))
        if problems:
            raise InvalidModel(problems)
        return definition

    def deploy(
        self,
        *sources: Source,
        label: str | None = None,
        process: str | None = None,
        by: str | None = None,
    ) -> Version:
        """The first version becomes active. The same files again give the version they made."""
        check_name("A label", label)
        definition = self.check(*sources, process=process)
        process = definition.process
        digest = _digest(definition.files)
        with self._db.transaction():
            self._processes.ensure(process, definition.name)
            self._processes.lock(process)
            self._processes.settings(process)
            digests = dict(
                self._db.rows(
                    "SELECT label, digest FROM versions WHERE process = ? ORDER BY id", (process,)
                )
            )
            label = label or _label_for(digest, digests)
            if label not in digests:
                self._store(definition, label, digest, by)
            elif _own_digest(self._files(process, label)) != _own_digest(definition.files):
                raise Conflict(
                    f"{process!r} already has a version {label!r}, made from other files. "
                    "Versions never change: choose a new label."
                )
            if not digests:
                self._activate(definition, label, by)
            return msgspec.structs.replace(self.get(process, label), notes=list(definition.notes))

    def activate(self, process: str, label: str, *, by: str | None = None) -> Version:
        """New cases start on this version. Running cases stay on theirs."""
        definition = self.definition(process, label)
        with self._db.transaction():
            self._processes.lock(process)
            if self._processes.get(process).active != label:
                self._activate(definition, label, by)
            return self.get(process, label)

    def get(self, process: str, label: str) -> Version:
        versions = self.list(process)
        for version in versions:
            if version.label == label:
                return version
        labels = ", ".join(version.label for version in versions) or "none"
        raise NotFound(f"{process!r} has no version {label!r}. Its versions: {labels}.")

    def definition(self, process: str, label: str, stamp: int | None = None) -> Definition:
        """The parsed diagram, which all cases of the version share.

        The process's `stamp`, if the caller has just read it, spares a query.
        """
        self._processes.settings(process, stamp)
        if definition := self._definitions.get((process, label)):
            return definition
        self.get(process, label)
        [(trusted, needed)] = self._db.rows(
            "SELECT trusted, needs_trust FROM versions WHERE process = ? AND label = ?",
            (process, label),
        )
        # Reading runs no script, so every node can show every case.
        full_python = bool(needed or (self._trust_scripts and trusted != 0))
        parsed = self._parse(self._files(process, label), process, full_python)
        if not self._trust_scripts and trusted:
            parsed = dataclasses.replace(parsed, runs_here="never" if needed else "restricted")
        if (process, label) in self._uncommitted:  # its deployment may yet be undone
            self._db.after_commit(lambda: self._definitions.setdefault((process, label), parsed))
            return parsed
        return self._definitions.setdefault((process, label), parsed)

    def elements(self, process: str) -> list[Element]:
        """Those of all its versions."""
        definitions = (self.definition(process, each.label) for each in self.list(process))
        return [element for each in definitions for element in each.elements.values()]

    def diagram(self, process: str, label: str) -> bytes:
        """The BPMN file that holds the process."""
        definition = self.definition(process, label)
        return definition.files[definition.diagram]

    def _forget(self, process: str) -> None:
        for key in [key for key in list(self._definitions) if key[0] == process]:
            self._definitions.pop(key, None)

    def _parse(self, files: Mapping[str, bytes], process: str | None, trusted: bool) -> Definition:
        return parse(files, process=process, trusted=trusted, library=self._active_files)

    def _active_files(self, process: str) -> dict[str, bytes] | None:
        label = self._db.value("SELECT active FROM processes WHERE id = ?", (process,))
        return self._files(process, label) if label else None

    def _files(self, process: str, label: str) -> dict[str, bytes]:
        packed = self._db.value(
            "SELECT files FROM versions WHERE process = ? AND label = ?", (process, label)
        )
        return msgspec.msgpack.decode(packed, type=dict[str, bytes])

    def _store(self, definition: Definition, label: str, digest: str, by: str | None) -> None:
        self._audit.record("deploy", by=by, process=definition.process, version=label)
        row = {
            "process": definition.process,
            "label": label,
            "digest": digest,
            "files": msgspec.msgpack.encode(dict(definition.files)),
            "deployed_at": to_micros(self._clock.now()),
            "deployed_by": by,
            "trusted": int(self._trust_scripts),
            "needs_trust": int(
                self._trust_scripts and needs_trust(definition.files, definition.process)
            ),
        }
        self._db.insert("versions", row)
        for name, catchers in definition.catchers().items():
            correlated = int(any(catchers))
            row = {"process": definition.process, "version": label, "correlated": correlated}
            self._db.insert("message_catchers", {"name": name, **row})
        key = (definition.process, label)
        self._uncommitted.add(key)
        self._db.after_commit(lambda: self._definitions.setdefault(key, definition))

    def _activate(self, definition: Definition, label: str, by: str | None) -> None:
        self._processes.set_active(definition.process, label, definition.name)
        self._audit.record("activate", by=by, process=definition.process, version=label)
        for listener in self._listeners:
            listener(definition, by)

    def list(self, process: str) -> list[Version]:
        """Oldest first."""
        active = self._processes.get(process).active
        rows = self._db.rows(
            "SELECT label, deployed_at, deployed_by FROM versions WHERE process = ? ORDER BY id",
            (process,),
        )
        return [
            Version(process, label, label == active, from_micros(at), by) for label, at, by in rows
        ]


def _read(sources: Iterable[Source]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for source in sources:
        name, content = _file(source)
        if files.setdefault(name, content) != content:
            raise InvalidInput(f"Two different files are named {name!r}. Rename one.")
    if not files:
        raise InvalidInput("Name at least one BPMN file.")
    return files


def _file(source: Source) -> tuple[str, bytes]:
    match source:
        case (str(name), bytes(content)):
            return name, content
        case str() | os.PathLike() if "\0" not in str(source):
            try:
                return Path(source).name, Path(source).read_bytes()
            except OSError as error:
                raise InvalidInput(f"Cannot read {source!s:.200}: {error.strerror}.") from error
    raise InvalidInput(f"A file is a path, or a pair of its name and bytes, not {source!r:.80}.")


def _digest(files: Mapping[str, bytes]) -> str:
    """XML reads all line ends alike, and git changes them between machines."""
    contents = sorted(content.replace(b"\r\n", b"\n") for content in files.values())
    return hashlib.sha256(msgspec.msgpack.encode(contents)).hexdigest()


def _own_digest(files: Mapping[str, bytes]) -> str:
    """Without the called processes that were active then, and may have changed since."""
    return _digest({name: files[name] for name in files if not name.startswith(LIBRARY)})


def _label_for(digest: str, digests: Mapping[str, str]) -> str:
    for label, known in digests.items():
        if known == digest:
            return label
    number = len(digests) + 1
    while f"v{number}" in digests:
        number += 1
    return f"v{number}"
