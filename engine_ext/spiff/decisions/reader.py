"""Reads a DMN file, versions 1.1 to 1.5, into decisions and a list of all that is wrong."""

from graphlib import CycleError, TopologicalSorter

from lxml import etree
from lxml.etree import _Element

from engine_ext.core.errors import InvalidInput, Problem
from engine_ext.spiff.decisions.cells import Compiler, Source
from engine_ext.spiff.decisions.decision import Decision, LiteralExpression, Logic
from engine_ext.spiff.decisions.table_parser import TableParser

MAX_REQUIRED = 200

_OTHER_LOGIC = {"context", "invocation", "relation", "list", "functionDefinition"}
_OTHER_LOGIC |= {"conditional", "filter", "for", "every", "some"}


def read_decisions(
    root: _Element, file: str, *, trusted: bool = False
) -> tuple[dict[str, Decision], list[Problem]]:
    """The decisions that can run, by id, and the problems of those that cannot."""
    reader = _DmnReader(root, file, trusted)
    return reader.read(), reader.problems


def _variable_of(element: _Element) -> str | None:
    variable = element.find("{*}variable")
    return None if variable is None else variable.get("name")


class _DmnReader:
    def __init__(self, root: _Element, file: str, trusted: bool) -> None:
        self.problems: list[Problem] = []
        self._root = root
        self._file = file
        self._trusted = trusted
        declared = (part.get("name", "") for part in root.iter("{*}variable", "{*}itemComponent"))
        self._names = frozenset(n for n in declared if n[:1].isalpha() and not n.isidentifier())

    def _report(self, element: _Element, message: str) -> None:
        ids = (holder.get("id") for holder in (element, *element.iterancestors()))
        self.problems.append(Problem(message, next(filter(None, ids), None), self._file))

    def read(self) -> dict[str, Decision]:
        elements: dict[str, _Element] = {}
        for element in self._root.findall("{*}decision"):
            identifier = element.get("id") or element.get("name")
            if not identifier or identifier in elements:
                self._report(element, "Each decision needs an id of its own.")
            else:
                elements[identifier] = element
        logic = {key: self._logic(key, element) for key, element in elements.items()}
        needs = {key: self._needs(element, elements) for key, element in elements.items()}
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle = error.args[1]
            self._report(elements[cycle[0]], f"Decisions require each other: {' → '.join(cycle)}.")
            return {}
        decisions: dict[str, Decision] = {}
        for key in order:
            if (own := logic.get(key)) and all(need in decisions for need in needs[key]):
                direct = [decisions[need] for need in needs[key]]
                required = dict.fromkeys(d for need in direct for d in (*need.required, need))
                if len(required) > MAX_REQUIRED:
                    self._report(elements[key], f"It requires more than {MAX_REQUIRED} decisions.")
                    continue
                name = " ".join(elements[key].get("name", "").split()) or key
                variable = _variable_of(elements[key]) or key
                decisions[key] = Decision(key, name, variable, own, tuple(required))
        return {key: decisions[key] for key in elements if key in decisions}

    def _needs(self, decision: _Element, known: dict[str, _Element]) -> list[str]:
        needs = []
        for link in decision.findall("{*}informationRequirement/{*}requiredDecision"):
            namespace, _, key = link.get("href", "").rpartition("#")
            if key not in known or namespace not in ("", self._root.get("namespace")):
                key = link.get("href", "")
                self._report(decision, f"The required decision {key!r} is not in this file.")
            needs.append(key)
        return needs

    def _logic(self, key: str, decision: _Element) -> Logic | None:
        before = len(self.problems)
        try:
            logic = self._read_logic(decision, _variable_of(decision) or key)
        except InvalidInput as error:
            self._report(decision, str(error))
            return None
        return logic if len(self.problems) == before else None

    def _read_logic(self, decision: _Element, variable: str) -> Logic:
        if (table := decision.find("{*}decisionTable")) is not None:
            return TableParser(table, variable, self._names, self._trusted, self._report).read()
        if source := Source.of(decision.find("{*}literalExpression")):
            compiler = Compiler([source], self._names, self._trusted)
            return LiteralExpression(variable, compiler.compile(source))
        for child in decision.iterchildren("{*}*"):
            if (kind := etree.QName(child).localname) in _OTHER_LOGIC:
                raise InvalidInput(
                    f"A boxed {kind!r} is not supported; use a table or a literal expression."
                )
        raise InvalidInput("The decision has neither a table nor a literal expression.")
