"""A deployed process: read and checked once, then shared by all its cases and threads."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from msgspec.structs import replace

from engine_ext.core.errors import InvalidModel, Problem
from engine_ext.core.forms import Form
from engine_ext.core.model import DeclaredRetries, Element, Flow, Trigger
from engine_ext.spiff.forms.files import Link
from engine_ext.spiff.parser.context import EDITION, ParseContext
from engine_ext.spiff.parser.documents import Bundle, Library
from engine_ext.spiff.parser.extensions import read_properties
from engine_ext.spiff.parser.library import CalledVersions, Catalogue
from engine_ext.spiff.parser.process import parse_processes
from engine_ext.spiff.parser.xml import label
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.correlation import Correlation
from engine_ext.spiff.specs.events import Start
from engine_ext.spiff.specs.scopes import ProcessSpec


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Definition:
    process: str
    name: str
    files: dict[str, bytes]  # all that it needs, those from the library included
    diagram: str  # the name of the file that holds the process
    # With those of subprocesses and called processes. A called process's id that is
    # taken already becomes "process:id".
    elements: dict[str, Element]
    flows: list[Flow]
    properties: dict[str, str]
    triggers: list[Trigger]
    notes: list[Problem]  # where the diagram runs, but not in the way its author may expect
    spec: ProcessSpec
    specs: dict[str, Node]
    forms: dict[str, Form]  # by the id of their task or start event
    links: dict[Link, list[str]]  # its decisions and linked forms, with the files that hold them
    retries: dict[tuple[str, str | None], DeclaredRetries]  # by element, and a listener's topic
    objections: list[Problem]  # they refuse a deployment, though a stored version runs with them
    edition: int
    outdated: bool  # it follows an earlier edition of the rules, and that makes a difference
    # On a node that trusts no scripts, a trusted version runs "restricted", until one needs trust.
    runs_here: Literal["fully", "restricted", "never"] = "fully"

    @property
    def start_form(self) -> Form | None:
        """That of the start event at which a case begins when no message or timer starts it."""
        first = self.spec.entries[0]
        return self.forms.get(first.name) if isinstance(first, Start) else None

    def catchers(self) -> dict[str, list[Correlation | None]]:
        """For each message that a running case can wait for, its catchers' correlations.

        Those whose name is an expression are listed under an empty name.
        """
        found = defaultdict(list)
        for spec in self.specs.values():
            if spec.wait_kind == "message" and not spec.starts_case:
                found[spec.event_definition.name].append(spec.correlation)
        return found

    def correlations_in(self, message: str, payload: dict[str, Any]) -> set[str]:
        """Those that a message bears in its own variables, as this diagram reads them."""
        return {text for each in self._correlations(message) for text in each.of_payload(payload)}

    def correlations_awaited(self, message: str, variables: dict[str, Any]) -> set[str]:
        """Those with which a case that has these variables would wait for a message."""
        declared = self._correlations(message)
        return {text for each in declared for text in each.of_variables(variables)}

    def _correlations(self, message: str) -> list[Correlation]:
        catchers = self.catchers() if self.runs_here != "never" else {}
        return [each for name in (message, "") for each in catchers.get(name, ()) if each]

    def __repr__(self) -> str:
        return f"Definition({self.process!r})"


def parse(
    files: Mapping[str, bytes],
    *,
    process: str | None = None,
    trusted: bool = False,
    library: Library | None = None,
    catalogue: Catalogue | None = None,
    stored: bool = False,
    edition: int = EDITION,
) -> Definition:
    """Reads BPMN, DMN and form files, or raises InvalidModel with every problem.

    `library` gives the files of a process's active version, for a called process or a form that
    `files` does not hold. A `stored` version takes no forms from there, and runs without those
    that cannot be read. Whoever deploys the result must heed its `objections`.
    """
    bundle = Bundle(files, trusted, first_edition=edition == 1)
    main = bundle.main_process(process)
    called = CalledVersions(bundle, library, catalogue)
    called.fetch(main)
    bundle.take_forms_for(main, None if stored else library)
    context = ParseContext(bundle, trusted, stored, edition, called)
    context.objections += bundle.objections
    context.outdated = edition == 1 and bool(bundle.decisions)
    spec = parse_processes(context, main)
    if problems := bundle.problems + context.problems + ([] if stored else bundle.unreadable_forms):
        raise InvalidModel(dict.fromkeys(problems + context.objections))
    for each in context.specs.values() if context.reads_built_ins else ():
        each.reads_built_ins = True
    forms = {
        key: replace(form, steering=form.steering | context.steering)
        for key, form in context.element_forms.items()
    }
    unseen = [
        Problem(f"Its form is never shown: cases begin at {spec.entries[0].name}.", key, main.file)
        for key in (start.name for start in spec.bpmn_start_events)
        if key in forms and key != spec.entries[0].name
    ]
    return Definition(
        process=main.id,
        name=label(main.node) or main.pool or main.id,
        files=bundle.files,
        diagram=main.file,
        elements=context.elements,
        flows=context.flows,
        properties=read_properties(main.node),
        triggers=_triggers(spec),
        notes=bundle.notes_beside(main) + bundle.unreadable_forms + context.notes + unseen,
        spec=spec,
        specs=context.specs,
        forms=forms,
        links=bundle.links,
        objections=list(dict.fromkeys(context.objections)),
        retries=context.retries,
        edition=edition,
        outdated=context.outdated,
    )


def needs_trust(files: Mapping[str, bytes], process: str) -> bool:
    """Whether the files can be deployed only with trust."""
    for trusted in (False, True):
        with suppress(InvalidModel):
            parse(files, process=process, trusted=trusted)
            return trusted
    return False


def _triggers(spec: ProcessSpec) -> list[Trigger]:
    triggers = []
    for start in spec.bpmn_start_events:
        if kind := start.wait_kind:
            event = start.event_definition
            name = event.expression if kind == "timer" else event.name
            triggers.append(Trigger(start.name, kind, name))
    return triggers
