"""The files of one deployment: which processes and decisions they hold, and which is meant."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from engine_ext.core.errors import InvalidInput, InvalidModel, Problem
from engine_ext.spiff.decisions import Decision, read_decisions
from engine_ext.spiff.parser.xml import (
    BPMN,
    CAMUNDA,
    SPIFF,
    ZEEBE,
    Xml,
    extension,
    flag,
    label,
    normalise,
    read_xml,
    setting,
    tag,
    text,
)

Library = Callable[[str], Mapping[str, bytes] | None]

MAX_FILES = 200
LIBRARY = "library/"  # begins the name of a file that came from an earlier deployment


@dataclass(frozen=True, slots=True)
class Process:
    id: str
    node: Xml
    file: str
    pool: str

    @property
    def size(self) -> int:
        endings = ("Event", "Task", "task", "Gateway", "Process", "Activity", "transaction")
        return sum(tag(node).endswith(endings) for node in self.node.iter(BPMN + "*"))


def called_id(call: Xml) -> str:
    return setting(call, ZEEBE + "calledElement", "processId") or call.get("calledElement", "")


class Bundle:
    def __init__(self, files: Mapping[str, bytes], trusted: bool) -> None:
        self.files = dict(files)
        self._trusted = trusted
        self._roots: dict[str, Xml] = {}
        self._read()

    def _read(self) -> None:
        """The first to define an id wins, in an order that does not depend on the library's."""
        if len(self.files) > MAX_FILES:
            raise InvalidModel([Problem(f"A deployment takes at most {MAX_FILES} files.")])
        self.problems: list[Problem] = []
        self.processes: dict[str, Process] = {}
        self.decisions: dict[str, Decision] = {}
        self.global_tasks: dict[str, Xml] = {}
        own = [file for file in self.files if not file.startswith(LIBRARY)]
        for file in own + sorted(self.files.keys() - own):
            try:
                self._read_file(file)
            except InvalidInput as error:
                self.problems.append(Problem(str(error), file=file))

    def _read_file(self, file: str) -> None:
        if file not in self._roots:
            self._roots[file] = read_xml(self.files[file])
        root = self._roots[file]
        if root.tag == BPMN + "definitions":
            normalise(root)
            self._add_processes(root, file)
        elif tag(root) == "definitions" and "dmn" in root.tag.lower():
            decisions, problems = read_decisions(root, file, trusted=self._trusted)
            self.problems += problems
            for name, decision in decisions.items():
                if self._is_new(name, self.decisions, file):
                    self.decisions[name] = decision
        else:
            raise InvalidInput(f"The file is neither BPMN 2.0 nor DMN: it begins with {root.tag}.")

    def _add_processes(self, root: Xml, file: str) -> None:
        pools = {pool.get("processRef"): label(pool) for pool in root.iter(BPMN + "participant")}
        for node in root.iterchildren(BPMN + "*"):
            name = node.get("id", "")
            if tag(node).startswith("global"):
                self.global_tasks.setdefault(name, node)
            elif tag(node) == "process" and not name:
                self.problems.append(Problem("A process has no id.", file=file))
            elif tag(node) == "process" and self._is_new(name, self.processes, file):
                self.processes[name] = Process(name, node, file, pools.get(name, ""))

    def _is_new(self, name: str, known: Mapping[str, object], file: str) -> bool:
        if name in known and not file.startswith(LIBRARY):
            self.problems.append(Problem("This id is defined twice.", name, file))
        return name not in known

    def main_process(self, wanted: str | None) -> Process:
        """Of those that no other calls: in the first file, executable, and the largest."""
        drawn = [process for process in self.processes.values() if process.size]
        if wanted is not None:
            named = [p for p in drawn if wanted in (label(p.node), p.pool)]
            if found := self.processes.get(wanted) or (named[0] if len(named) == 1 else None):
                return found
            known = ", ".join(process.id for process in drawn) or "none"
            problem = Problem(f"There is no process {wanted!r}. The files hold: {known}.")
            raise InvalidModel([*self.problems, problem])
        if not drawn:
            file = next(iter(self.files), None)
            raise InvalidModel(self.problems or [Problem("There is no process to run.", file=file)])
        called = {name for p in drawn for name in self._calls(p) if name != p.id}
        order = list(self.files)
        return max(
            drawn,
            key=lambda p: (
                p.id not in called,
                -order.index(p.file),
                flag(p.node, "isExecutable"),
                p.size,
            ),
        )

    def fetch_called(self, main: Process, library: Library | None) -> None:
        asked: set[str] = set()
        while library and (missing := self._needed(main) - self.processes.keys() - asked):
            name = min(missing)
            asked.add(name)
            if name not in self.global_tasks and (files := library(name)):
                for file, content in files.items():
                    if content not in self.files.values():
                        self.files[f"{LIBRARY}{name}/{file}"] = content
                self._read()

    def notes_beside(self, main: Process) -> list[Problem]:
        needed = self._needed(main)
        message = f"This process is not deployed: {main.id} is, and does not call it."
        return [
            Problem(message, process.id, process.file)
            for process in self.processes.values()
            if process.id not in needed and process.size and not process.file.startswith(LIBRARY)
        ]

    def _needed(self, main: Process) -> set[str]:
        needed, work = {main.id}, [main]
        while work:
            for name in self._calls(work.pop()) - needed:
                needed.add(name)
                if name in self.processes:
                    work.append(self.processes[name])
        return needed

    def _calls(self, process: Process) -> set[str]:
        return {self.callee(call) for call in process.node.iter(BPMN + "callActivity")} - {""}

    def callee(self, call: Xml) -> str:
        """The id that a call activity names. Some modelers leave a prefix undeclared."""
        name = called_id(call)
        local = name.rpartition(":")[2]
        return local if local in self.processes or local in self.global_tasks else name


def decision_id(task: Xml) -> str:
    return (
        setting(task, ZEEBE + "calledDecision", "decisionId")
        or task.get(CAMUNDA + "decisionRef", "").strip()
        or text(extension(task, SPIFF + "calledDecisionId"))
    )
