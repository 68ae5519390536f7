"""Reads boxed expressions and knowledge models into one FEEL tree, so that one limit holds."""

import ast
from collections.abc import Callable

from lxml import etree
from lxml.etree import _Element

from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import feel_trees
from engine_ext.core.expressions.nodes import Apply, Embedded, Filter, Knowledge, Let, check_nesting
from engine_ext.spiff.decisions.cells import Compiler, Reading, Source
from engine_ext.spiff.decisions.item_types import ItemTypes
from engine_ext.spiff.decisions.table_parser import Complain, TableParser


def kind_of(element: _Element) -> str:
    return etree.QName(element).localname


def logic_in(holder: _Element | None) -> _Element | None:
    """The boxed expression that an element holds."""
    children = () if holder is None else holder.iterchildren("{*}*")
    return next((child for child in children if kind_of(child) in _READERS), None)


def _boolean(value: object) -> object:
    if value is not None and type(value) is not bool:
        raise TypeError("a condition must give true or false")
    return value


class BoxReader:
    """Raises InvalidInput, but for the problems of a table, which it reports."""

    def __init__(self, reading: Reading, types: ItemTypes, report: Complain) -> None:
        self._reading = reading
        self._types = types
        self._report = report

    def read(self, box: _Element) -> ast.expr:
        node = _READERS[kind_of(box)](self, box)
        declared = self._types.of(box)
        return declared.around(node) if declared else node

    def knowledge(self, model: _Element) -> Knowledge:
        function = model.find("{*}encapsulatedLogic")
        if function is None or function.get("kind", "FEEL") != "FEEL":
            raise InvalidInput(
                "A knowledge model must be written in FEEL; Java and PMML cannot run."
            )
        parameters = function.findall("{*}formalParameter")
        names = [parameter.get("name", "") for parameter in parameters]
        checks = {
            name: declared.around(ast.Name(name, ast.Load()))
            for name, declared in zip(names, map(self._types.of, parameters), strict=True)
            if declared
        }
        body = Let([*checks], [*checks.values()], self._inside(function))
        check_nesting(body)
        return Knowledge(names, body)

    def _inside(self, holder: _Element | None) -> ast.expr:
        if (box := logic_in(holder)) is None:
            raise InvalidInput("A box holds no expression.")
        return self.read(box)

    def _literal(self, box: _Element) -> ast.expr:
        if not (source := Source.of(box)):
            return ast.Constant(None)
        expression = Compiler(box, [source], self._reading).compile(source)
        if expression.language != "feel" or expression.tree is None:
            raise InvalidInput(f"`{source.text[:60]}` is in a box, where only FEEL can run.")
        return expression.tree

    def _table(self, box: _Element) -> ast.expr:
        table = TableParser(box, "result", self._reading, self._report).read()
        ranks = sum(len(output.priorities) for output in table.outputs) // 10
        cells = (1 + len(table.rules)) * (len(box.findall("{*}input")) + len(table.outputs) + ranks)
        return Embedded(lambda visible, now: table.decide(visible, now).result, cells)

    def _context(self, box: _Element) -> ast.expr:
        """An entry without a name is the result."""
        entries: dict[str, ast.expr] = {}
        for entry in box.iterfind("{*}contextEntry"):
            variable, node = entry.find("{*}variable"), self._inside(entry)
            if variable is None:
                return Let([*entries], [*entries.values()], node)
            if (name := variable.get("name", "")) in entries:
                raise InvalidInput(f"A context has the entry {name!r} twice.")
            declared = self._types.of(variable)
            entries[name] = declared.around(node) if declared else node
        return Let([*entries], [*entries.values()], None)

    def _invocation(self, box: _Element) -> ast.expr:
        called = Source.of(box.find("{*}literalExpression"))
        name = " ".join(called.text.split()) if called else ""
        if name not in self._reading.feel.functions:
            raise InvalidInput(f"{name[:60]!r} is not a knowledge model that this one requires.")
        bound = {
            parameter.get("name", ""): self._inside(parameter.getparent())
            for parameter in box.iterfind("{*}binding/{*}parameter")
            if logic_in(parameter.getparent()) is not None
        }
        return feel_trees.invocation(name, self._reading.feel.functions[name], bound)

    def _items(self, box: _Element) -> list[ast.expr]:
        return [self.read(item) for item in box.iterchildren("{*}*") if kind_of(item) in _READERS]

    def _list(self, box: _Element) -> ast.expr:
        return ast.List(self._items(box), ast.Load())

    def _relation(self, box: _Element) -> ast.expr:
        columns: list[ast.expr | None]
        columns = [ast.Constant(column.get("name", "")) for column in box.iterfind("{*}column")]
        rows = [self._items(row) for row in box.iterfind("{*}row")]
        if any(len(row) != len(columns) for row in rows):
            raise InvalidInput("Each row of a relation needs one cell for each column.")
        return ast.List([ast.Dict(columns, row) for row in rows], ast.Load())

    def _condition(self, box: _Element, part: str) -> ast.expr:
        return Apply(_boolean, self._inside(box.find("{*}" + part)), looks_up=True)

    def _conditional(self, box: _Element) -> ast.expr:
        chosen, otherwise = (self._inside(box.find("{*}" + part)) for part in ("then", "else"))
        return feel_trees.conditional(self._condition(box, "if"), chosen, otherwise)

    def _filter(self, box: _Element) -> ast.expr:
        return Filter(self._inside(box.find("{*}in")), self._condition(box, "match"))

    def _loop(self, box: _Element) -> ast.expr:
        word, name = kind_of(box), box.get("iteratorVariable", "")
        items = feel_trees.looping(name, self._inside(box.find("{*}in")), f"the items for {name}")
        if word == "for":
            return feel_trees.loop(word, [items], self._inside(box.find("{*}return")))
        return feel_trees.loop(word, [items], self._condition(box, "satisfies"))

    def _function(self, box: _Element) -> ast.expr:
        raise InvalidInput("A function as a value is not supported; use a knowledge model.")


_READERS: dict[str, Callable[[BoxReader, _Element], ast.expr]] = {
    "literalExpression": BoxReader._literal,
    "decisionTable": BoxReader._table,
    "context": BoxReader._context,
    "invocation": BoxReader._invocation,
    "list": BoxReader._list,
    "relation": BoxReader._relation,
    "conditional": BoxReader._conditional,
    "filter": BoxReader._filter,
    **dict.fromkeys(("for", "some", "every"), BoxReader._loop),
    "functionDefinition": BoxReader._function,
}
