"""The files of one deployment: which processes, decisions and forms they hold."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from engine_ext.core.errors import InvalidInput, InvalidModel, Problem
from engine_ext.core.model import PROCESS_ID
from engine_ext.spiff.decisions import Decision, read_decisions
from engine_ext.spiff.forms.files import (
    LIBRARY,
    FormFile,
    Link,
    base_name,
    find,
    home_of,
    is_form_file,
)
from engine_ext.spiff.parser.bindings import (
    called_id,
    is_expression,
    listed_callees,
    possible_ids,
    version_tag,
)
from engine_ext.spiff.parser.xml import (
    BPMN,
    CAMUNDA,
    SPIFF,
    ZEEBE,
    Xml,
    extension,
    extensions,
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


@dataclass(frozen=True, slots=True)
class Process:
    id: str
    node: Xml
    file: str
    pool: str

    @property
    def is_own(self) -> bool:
        """Whether it was deployed with the diagram, and not fetched from an earlier deployment."""
        return not self.file.startswith(LIBRARY)

    @property
    def size(self) -> int:
        endings = ("Event", "Task", "task", "Gateway", "Process", "Activity", "transaction")
        return sum(tag(node).endswith(endings) for node in self.node.iter(BPMN + "*"))


def _stated_id(process: Xml) -> str | None:
    properties = extensions(process, CAMUNDA + "properties", "*")
    return next((each.get("value") for each in properties if each.get("name") == PROCESS_ID), None)


class Bundle:
    def __init__(
        self, files: Mapping[str, bytes], trusted: bool, first_edition: bool = False
    ) -> None:
        self._first_edition = first_edition
        self.files = dict(files)
        self._trusted = trusted
        self._roots: dict[str, Xml] = {}
        self._main = ""
        self._earlier: Library | None = None
        self.read()

    def read(self) -> None:
        """The first to define an id wins, in an order that does not depend on the library's."""
        if len(self.files) > MAX_FILES:
            raise InvalidModel([Problem(f"A deployment takes at most {MAX_FILES} files.")])
        self.problems: list[Problem] = []
        self.objections: list[Problem] = []  # these refuse only a deployment
        self.processes: dict[str, Process] = {}
        self.decisions: dict[str, Decision] = {}
        self._decisions_by_file: dict[str, Mapping[str, Decision]] = {}
        self.global_tasks: dict[str, Xml] = {}
        self.form_files: dict[str, FormFile] = {}
        self.unreadable_forms: list[Problem] = []
        self.links: dict[Link, list[str]] = {}  # with the files that answer them, if any do
        own = [file for file in self.files if not file.startswith(LIBRARY)]
        others = sorted(self.files.keys() - own)
        if not self._first_edition:  # a called process wins over a copy that came with another
            others.sort(key=lambda file: file.count(LIBRARY))
        for file in own + others:
            is_form = is_form_file(file, self.files[file])
            try:
                self._read_form(file) if is_form else self._read_file(file)
            except InvalidInput as error:
                problems = self.unreadable_forms if is_form else self.problems
                problems.append(Problem(str(error), file=file))

    def _read_form(self, file: str) -> None:
        form = FormFile.read(file, self.files[file])
        for link in form.links if not file.startswith(LIBRARY) else ():
            if twin := find(self.form_files, link, "", ""):
                raise InvalidInput(f"{twin.name} has the same id or name: {link.name}.")
        self.form_files[file] = form

    def _read_file(self, file: str) -> None:
        if file not in self._roots:
            self._roots[file] = read_xml(self.files[file])
        root = self._roots[file]
        if root.tag == BPMN + "definitions":
            normalise(root)
            self._add_processes(root, file)
        elif _is_dmn(root):
            self._decisions_by_file[file] = decisions = self._read_decisions(root, file)
            for name, decision in decisions.items():
                if self._is_new(name, self.decisions, file):
                    self.decisions[name] = decision
                    self.links[Link("decision", name)] = [file]
        else:
            raise InvalidInput(f"The file is neither BPMN 2.0 nor DMN: it begins with {root.tag}.")

    def _read_decisions(self, root: Xml, file: str) -> dict[str, Decision]:
        """Released migrations read stored files without their edition, so those must not fail."""
        read = partial(read_decisions, root, file, trusted=self._trusted)
        decisions, problems = read(first_edition=self._first_edition)
        earlier, faults = read(first_edition=True) if problems else (decisions, problems)
        (self.problems if faults else self.objections).extend(problems)
        return decisions if faults else earlier

    def _add_processes(self, root: Xml, file: str) -> None:
        pools = {pool.get("processRef"): label(pool) for pool in root.iter(BPMN + "participant")}
        for node in root.iterchildren(BPMN + "*"):
            name, pool = _stated_id(node) or node.get("id", ""), pools.get(node.get("id"), "")
            if tag(node).startswith("global"):
                self.global_tasks.setdefault(name, node)
            elif tag(node) == "process" and not name:
                self.problems.append(Problem("A process has no id.", file=file))
            elif tag(node) == "process" and self._is_new(name, self.processes, file):
                self.processes[name] = Process(name, node, file, pool)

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
            problems = self.problems + self.unreadable_forms
            raise InvalidModel(problems or [Problem("There is no process to run.", file=file)])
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

    def decision(self, name: str, diagram: str) -> Decision | None:
        file = self._file_of_decision(name, diagram)
        return self._decisions_by_file[file][name] if file else None

    def tag_of_decision(self, name: str, diagram: str) -> str:
        decisions = self._roots[self._file_of_decision(name, diagram)].iter("{*}decision")
        return next((version_tag(each) for each in decisions if each.get("id") == name), "")

    def _file_of_decision(self, name: str, diagram: str) -> str:
        """Two called processes may each have a decision of this id. The caller's own is first."""
        files = [file for file, found in self._decisions_by_file.items() if name in found]
        if not self._first_edition and files and files[0].startswith(LIBRARY):
            files.sort(key=lambda file: home_of(file, "") != home_of(diagram, ""))
        return files[0] if files else ""

    def take_forms_for(self, main: Process, earlier: Library | None) -> None:
        """`earlier` gives the files of its active version, for the forms that these lack."""
        self._main, self._earlier = main.id, earlier

    def form_file(self, link: Link, diagram: str) -> tuple[FormFile | None, bool]:
        """The file that a diagram's link means, and whether it was just taken from `earlier`."""
        home, is_kept = home_of(diagram, self._main), False
        found = find(self.form_files, link, home, self._main)
        if not found and (found := find(self._earlier_forms, link, home, self._main)):
            found, is_kept = found._replace(name=f"{LIBRARY}{home}/{base_name(found.name)}"), True
            self.files[found.name], self.form_files[found.name] = found.content, found
        self.links.setdefault(link, []).extend([found.name] if found else ())
        return found, is_kept

    @cached_property
    def _earlier_forms(self) -> dict[str, FormFile]:
        forms = {}
        for name, content in ((self._earlier and self._earlier(self._main)) or {}).items():
            if is_form_file(name, content):
                with suppress(InvalidInput):
                    forms[name] = FormFile.read(name, content)
        return forms

    def notes_beside(self, main: Process) -> list[Problem]:
        needed = self.needed_by(main)
        message = f"This process is not deployed: {main.id} is, and does not call it."
        linked = {file for files in self.links.values() for file in files}
        return [
            Problem("No task or start event links to this form, so it is never shown.", file=file)
            for file in self.form_files
            if file not in linked and not file.startswith(LIBRARY)
        ] + [
            Problem(message, process.id, process.file)
            for process in self.processes.values()
            if process.id not in needed and process.size and process.is_own
        ]

    def needed_by(self, main: Process) -> set[str]:
        needed, work = {main.id}, [main]
        while work:
            for name in self._calls(work.pop()) - needed:
                needed.add(name)
                if name in self.processes:
                    work.append(self.processes[name])
        return needed

    def _calls(self, process: Process) -> set[str]:
        calls = process.node.iter(BPMN + "callActivity")
        return {name for call in calls for name in self.callees(call)}

    def callees(self, call: Xml) -> set[str]:
        name = self.callee(call)
        return set(self.possible_callees(call)) if is_expression(name) else {name} - {""}

    def possible_callees(self, call: Xml) -> list[str]:
        """For a call by an expression. Neither its own process nor a pool drawn beside that."""
        caller, pattern = self._process_of(call), possible_ids(called_id(call))
        return listed_callees(call) or sorted(
            each.id
            for each in self.processes.values()
            if each is not caller
            and pattern.fullmatch(each.id)
            and each.size
            and not (each.pool and each.file == caller.file)
            and self._is_within_reach(each, caller)
        )

    def _is_within_reach(self, process: Process, caller: Process) -> bool:
        """Whether it came with the caller or was fetched by its id, and is no mere passenger."""
        was_fetched = any(f"{LIBRARY}{process.id}/" in file for file in self.files)
        return was_fetched or home_of(process.file, "") == home_of(caller.file, "")

    def _process_of(self, call: Xml) -> Process:
        node = next(call.iterancestors(BPMN + "process"))
        return next(each for each in self.processes.values() if each.node is node)

    def callee(self, call: Xml) -> str:
        """The id that a call activity names. Some modelers leave a prefix undeclared."""
        name = called_id(call)
        local = name.rpartition(":")[2]
        return local if local in self.processes or local in self.global_tasks else name


def process_ids(files: Mapping[str, bytes]) -> set[str]:
    return set(Bundle(files, trusted=False).processes)


def links_to(name: str, content: bytes) -> set[Link] | None:
    """By which a diagram may use this decision table or form. None for any other file."""
    with suppress(InvalidInput):
        if is_form_file(name, content):
            return FormFile.read(name, content).links
        if _is_dmn(root := read_xml(content)):
            return {Link("decision", each.get("id", "")) for each in root.iter("{*}decision")}
    return None


def _is_dmn(root: Xml) -> bool:
    return tag(root) == "definitions" and "dmn" in root.tag.lower()


def decision_id(task: Xml) -> str:
    return (
        setting(task, ZEEBE + "calledDecision", "decisionId")
        or task.get(CAMUNDA + "decisionRef", "").strip()
        or text(extension(task, SPIFF + "calledDecisionId"))
        or setting(task, SPIFF + "calledDecision", "decisionId")
    )
