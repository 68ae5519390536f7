"""Brings the processes that a diagram calls from earlier deployments into its bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from engine_ext.spiff.forms.files import LIBRARY, is_form_file
from engine_ext.spiff.parser.bindings import (
    Binding,
    call_binding,
    called_id,
    is_expression,
    listed_callees,
    possible_ids,
    version_tag,
)
from engine_ext.spiff.parser.documents import Bundle, Library, Process
from engine_ext.spiff.parser.xml import BPMN, Xml

MAX_CALLEES = 20  # of other deployments, that an expression is given without being told which


class Catalogue(Protocol):
    """What else a call may ask of the processes that were deployed before."""

    def processes(self) -> Sequence[str]: ...

    def versions(self, process: str) -> Sequence[str]:
        """Their labels, oldest first."""

    def files(self, process: str, label: str) -> Mapping[str, bytes]: ...


@dataclass
class CalledVersions:
    """Without a library, as for a stored version, the bundle holds all that it needs already."""

    _bundle: Bundle
    _library: Library | None = None
    _catalogue: Catalogue | None = None

    def fetch(self, main: Process) -> None:
        """Adds the versions that the calls are bound to, by default the active ones."""
        bundle = self._bundle
        asked: set[str] = set()
        while self._library and (missing := self._missing(main, asked)):
            name = min(missing, key=lambda each: (missing[each].kind == "latest", each))
            asked.add(name)
            binding = missing[name]
            files = self._library(name) if binding.kind == "latest" else self._bound(name, binding)
            if name not in bundle.global_tasks and files:
                for file, content in files.items():
                    is_new = content not in bundle.files.values()
                    if is_new or is_form_file(file, content) or name in bundle.processes:
                        bundle.files[f"{LIBRARY}{name}/{file}"] = content
                bundle.read()

    def _missing(self, main: Process, asked: set[str]) -> dict[str, Binding]:
        bundle = self._bundle
        missing: dict[str, Binding] = {}
        for process in filter(None, map(bundle.processes.get, sorted(bundle.needed_by(main)))):
            for call in process.node.iter(BPMN + "callActivity"):
                names = bundle.callees(call) - bundle.processes.keys()
                if not names and process.is_own:
                    names = self._deployed_callees(call) - {main.id}
                for name in names - asked:
                    if name not in missing or missing[name].kind == "latest":
                        missing[name] = call_binding(call)
        return missing

    def _deployed_callees(self, call: Xml) -> set[str]:
        """Those that an expression could name, unless the diagram's own files answer it."""
        name, bundle = called_id(call), self._bundle
        if not (self._catalogue and is_expression(name)) or listed_callees(call):
            return set()
        if any(bundle.processes[each].is_own for each in bundle.possible_callees(call)):
            return set()
        names = set(filter(possible_ids(name).fullmatch, self._catalogue.processes()))
        return names if len(names) <= MAX_CALLEES else set()

    def _bound(self, name: str, binding: Binding) -> Mapping[str, bytes]:
        """Versions count from 1 in the order of their deployment. Of a tag's, the last wins."""
        if not (catalogue := self._catalogue) or binding.kind not in ("version", "versionTag"):
            return {}
        for number, label in reversed(list(enumerate(catalogue.versions(name), 1))):
            if binding.kind == "version" and binding.value != str(number):
                continue
            files = catalogue.files(name, label)
            tag = version_tag(Bundle(files, trusted=False).processes[name].node)
            if binding.kind == "version" or binding.value == tag:
                return files
        return {}

    def why_not_bound(self, name: str, binding: Binding) -> str | None:
        """A version holds one version of each process that it calls."""
        process, (kind, value) = self._bundle.processes[name], binding
        if kind not in ("latest", "deployment", "version", "versionTag") or is_expression(value):
            return "Its binding must be latest, deployment, or a fixed version or version tag."
        if kind == "versionTag":
            fits = version_tag(process.node) == value
        elif kind == "version" and self._catalogue:
            is_first = value == "1" and not self._catalogue.versions(name)
            fits = (
                is_first or self._bundle.files[process.file] in self._bound(name, binding).values()
            )
        else:
            return None
        message = f"It calls version {value} of {name!r}, but {process.file} holds another."
        return None if fits else message
