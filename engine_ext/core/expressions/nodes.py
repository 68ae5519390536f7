"""What the three languages need beyond Python's own syntax tree."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from engine_ext.core.expressions.limits import MAX_NESTING, Refused

INPUT = "?"  # the value under test in a decision table's cell


class Apply(ast.expr):
    """A call of a function that was chosen when the text was read."""

    _fields = ("args", "keywords")
    or_null = False  # a value that the function cannot take gives null, as in Camunda 8

    def __init__(
        self,
        function: Callable[..., Any],
        *args: ast.expr,
        keywords: Sequence[ast.keyword] = (),
        looks_up: bool = False,
        effort: int = 1,
    ) -> None:
        self.function = function
        self.args = list(args)
        self.keywords = list(keywords)
        self.looks_up = looks_up  # takes constant time and makes nothing, so it is not measured
        self.effort = effort  # for each character of text given to it, where a copy costs 1


class Now(ast.expr):
    """The clock's time."""


class NameOrNull(ast.Name):
    """A variable that reads as null when it is not set."""


class IsSet(ast.Name):
    """Whether a variable is set."""


@dataclass(eq=False)
class Junction(ast.expr):
    """FEEL's `and` (False decides) and `or` (True decides), in which null means unknown."""

    _fields = ("values",)
    decisive: bool
    values: list[ast.expr]


@dataclass(eq=False)
class Let(ast.expr):
    """Binds names one after another. Without a body, its value is the dict of them."""

    _fields = ("values", "body")
    names: list[str]
    values: list[ast.expr]
    body: ast.expr | None


@dataclass(eq=False)
class Path(ast.expr):
    """FEEL's `owner.key`, which on a list gives that key of every item."""

    _fields = ("owner",)
    owner: ast.expr
    key: str
    or_null: bool = False  # as in `Apply`


@dataclass(eq=False)
class Filter(ast.expr):
    """FEEL's `items[selector]`: a number picks one item, a condition keeps some."""

    _fields = ("items", "selector")
    items: ast.expr
    selector: ast.expr


@dataclass(eq=False)
class Closure(ast.expr):
    """A function written in place, to sort by."""

    _fields = ("body",)
    parameters: list[str]
    body: ast.expr


class Accumulation(ast.ListComp):
    """FEEL's `for` where its body reads `partial`, the results so far."""


class Knowledge(NamedTuple):
    """A function that a DMN file defines. It sees nothing but its parameters."""

    parameters: list[str]
    body: ast.expr


@dataclass(eq=False)
class Invoke(ast.expr):
    _fields = ("args",)
    function: Knowledge
    args: list[ast.expr]


@dataclass(eq=False)
class Embedded(ast.expr):
    """A decision table or a type's check. It is given the names that are `Visible` there."""

    decide: Callable[[Any, datetime | None], Any]
    cells: int


def check_nesting(tree: ast.AST) -> None:
    level = [tree]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return
    raise Refused(f"it is nested more than {MAX_NESTING} levels deep")


def free_names(node: ast.AST, bound: frozenset[str] = frozenset({INPUT})) -> Iterator[str]:
    """The variables that a tree reads. A name in a filter is taken for a key of the items."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Name(id=name) if name not in bound and not isinstance(node.ctx, ast.Store):
            yield name
        case ast.ListComp() | ast.DictComp() | ast.SetComp() | ast.GeneratorExp():
            for loop in node.generators:
                yield from free_names(loop.iter, bound)
                bound |= {name.id for name in ast.walk(loop.target) if isinstance(name, ast.Name)}
        case Let():
            for name, value in zip(node.names, node.values, strict=True):
                yield from free_names(value, bound)
                bound |= {name}
            children = [node.body] if node.body else []
        case Filter():
            children = [node.items]
        case Closure():
            bound |= set(node.parameters)
    if isinstance(node, Accumulation):
        bound |= {"partial"}
    for child in children:
        if isinstance(child, ast.comprehension):
            yield from (name for test in child.ifs for name in free_names(test, bound))
        else:
            yield from free_names(child, bound)
