"""Reads a DMN file, versions 1.1 to 1.5, into decisions and a list of all that is wrong."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from lxml.etree import _Element

from engine_ext.core.errors import InvalidInput, Problem
from engine_ext.core.expressions import Expression
from engine_ext.core.expressions.feel import Setting
from engine_ext.core.expressions.limits import Refused
from engine_ext.core.expressions.nodes import Knowledge
from engine_ext.spiff.decisions.boxed import BoxReader, kind_of, logic_in
from engine_ext.spiff.decisions.cells import Compiler, Reading, Source, dialect_of
from engine_ext.spiff.decisions.decision import Decision, LiteralExpression, Logic
from engine_ext.spiff.decisions.item_types import ItemTypes, Typed
from engine_ext.spiff.decisions.table_parser import TableParser

MAX_REQUIRED = 200

_Read = TypeVar("_Read")
_NAMED = ("variable", "itemComponent", "column")


def read_decisions(
    root: _Element, file: str, *, trusted: bool = False, first_edition: bool = False
) -> tuple[dict[str, Decision], list[Problem]]:
    """The decisions that can run, by id, and the problems of those that cannot.

    `first_edition` reads a file that 0.1 or 0.2 stored: see `Reading`.
    """
    reader = _DmnReader(root, file, trusted, first_edition)
    return reader.read(), reader.problems


def _variable_of(element: _Element) -> str | None:
    variable = element.find("{*}variable")
    return None if variable is None else variable.get("name")


def _name_of(element: _Element) -> str:
    return " ".join(element.get("name", "").split())


def _unusual(names: Iterable[str]) -> frozenset[str]:
    """Those that FEEL's syntax alone may not tell for one name."""
    return frozenset(name for name in names if name[:1].isalpha() and not name.isidentifier())


class _DmnReader:
    def __init__(self, root: _Element, file: str, trusted: bool, first_edition: bool) -> None:
        self.problems: list[Problem] = []
        self._root = root
        self._file = file
        self._trusted = trusted
        self._first_edition = first_edition
        named = [part.get("name", "") for part in root.iter(*("{*}" + tag for tag in _NAMED))]
        dialect = "usual" if first_edition else dialect_of(root)
        if dialect == "standard":
            outputs = (column.get("name", "") for column in root.iter("{*}output"))
            named += [name for name in outputs if "." not in name]  # `a.b` is a key of `a`
        self._setting = Setting(dialect, _unusual(named))
        self._types = ItemTypes(root, self._setting)
        self._by_id = {each.get("id"): each for each in root.iterchildren("{*}*")}
        self._knowledge: dict[_Element, Knowledge | None] = {}

    def _report(self, element: _Element, message: str) -> None:
        ids = (holder.get("id") for holder in (element, *element.iterancestors()))
        self.problems.append(Problem(message, next(filter(None, ids), None), self._file))

    def _sound(self, element: _Element, read: Callable[[_Element], _Read]) -> _Read | None:
        """What `read` makes of the element, unless it finds a problem."""
        before = len(self.problems)
        try:
            found = read(element)
        except InvalidInput as error:
            self._report(element, str(error))
        except (Refused, RecursionError):
            self._report(element, "Its boxes, types or knowledge models are nested too deeply.")
        return found if len(self.problems) == before else None

    def read(self) -> dict[str, Decision]:
        elements: dict[str, _Element] = {}
        for element in self._root.findall("{*}decision"):
            identifier = element.get("id") or element.get("name")
            if not identifier or identifier in elements:
                self._report(element, "Each decision needs an id of its own.")
            else:
                elements[identifier] = element
        alone = {key: self._sound(element, self._decision) for key, element in elements.items()}
        needs = {key: self._needs(element, elements) for key, element in elements.items()}
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle = error.args[1]
            self._report(elements[cycle[0]], f"Decisions require each other: {' → '.join(cycle)}.")
            return {}
        decisions: dict[str, Decision] = {}
        for key in order:
            if (own := alone.get(key)) and all(need in decisions for need in needs[key]):
                direct = [decisions[need] for need in needs[key]]
                required = dict.fromkeys(d for need in direct for d in (*need.required, need))
                if len(required) > MAX_REQUIRED:
                    self._report(elements[key], f"It requires more than {MAX_REQUIRED} decisions.")
                    continue
                decisions[key] = replace(own, required=tuple(required))
        return {key: decisions[key] for key in elements if key in decisions}

    def _target(self, link: _Element) -> str:
        """The id that a link names in this file, or else the whole link."""
        namespace, _, key = link.get("href", "").rpartition("#")
        return key if namespace in ("", self._root.get("namespace")) else link.get("href", "")

    def _needs(self, decision: _Element, known: dict[str, _Element]) -> list[str]:
        links = decision.findall("{*}informationRequirement/{*}requiredDecision")
        for link in links:
            if self._target(link) not in known:
                href = link.get("href", "")
                self._report(decision, f"The required decision {href!r} is not in this file.")
        return [*map(self._target, links)]

    def _decision(self, element: _Element) -> Decision:
        key = element.get("id") or element.get("name", "")
        variable, box = _variable_of(element) or key, logic_in(element)
        logic = self._logic(box, variable, self._reading(element))
        declared = self._types.of(element.find("{*}variable"), box)
        return Decision(
            key,
            _name_of(element) or key,
            variable,
            logic,
            inputs=self._inputs(element),
            declared=Typed(variable, declared, from_case=False) if declared else None,
            is_standard=self._setting.dialect == "standard",
        )

    def _logic(self, box: _Element | None, variable: str, reading: Reading) -> Logic:
        if box is None or (kind_of(box) == "literalExpression" and not Source.of(box)):
            raise InvalidInput("The decision has neither a table nor a literal expression.")
        if kind_of(box) == "decisionTable":
            return TableParser(box, variable, reading, self._report).read()
        if kind_of(box) == "literalExpression" and (source := Source.of(box)):
            return LiteralExpression(variable, Compiler(box, [source], reading).compile(source))
        tree = BoxReader(reading, self._types, self._report).read(box)
        lenient = self._setting.dialect == "camunda8"
        expression = Expression(f"the boxed {kind_of(box)}", "feel", tree, lenient=lenient)
        return LiteralExpression(variable, expression)

    def _inputs(self, decision: _Element) -> tuple[Typed, ...]:
        inputs = []
        for link in decision.iterfind("{*}informationRequirement/{*}requiredInput"):
            data = self._by_id.get(self._target(link))
            if data is not None and (declared := self._types.of(data.find("{*}variable"))):
                inputs.append(Typed(_variable_of(data) or "", declared, from_case=True))
        return tuple(inputs)

    def _reading(self, element: _Element) -> Reading:
        """With the element's own parameters, and the knowledge models that it requires."""
        functions = {}
        links = element.findall("{*}knowledgeRequirement/{*}requiredKnowledge")
        for link in () if self._first_edition else links:
            model = self._by_id.get(self._target(link))
            if model is None or kind_of(model) != "businessKnowledgeModel":
                raise InvalidInput(
                    f"{link.get('href')!r} is not a knowledge model in this file. "
                    "Imports and decision services are not supported."
                )
            if model not in self._knowledge:
                self._knowledge[model] = None  # which is what a model that requires itself finds
                self._knowledge[model] = self._sound(model, self._knowledge_model)
            if not (function := self._knowledge[model]):
                raise InvalidInput(
                    f"The knowledge model {_name_of(model)!r} has a problem, or requires itself."
                )
            functions[_name_of(model) or _variable_of(model) or ""] = function
        parameters = element.iterfind("{*}encapsulatedLogic/{*}formalParameter")
        names = {*self._setting.names, *_unusual(each.get("name", "") for each in parameters)}
        setting = Setting(self._setting.dialect, frozenset(names), functions)
        return Reading(setting, self._trusted, self._first_edition)

    def _knowledge_model(self, model: _Element) -> Knowledge:
        return BoxReader(self._reading(model), self._types, self._report).knowledge(model)
