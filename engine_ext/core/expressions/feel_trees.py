"""The trees of those FEEL forms that DMN can also draw as boxes."""

import ast
from collections.abc import Mapping
from typing import Any

from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import feel_operators as feel
from engine_ext.core.expressions.feel_dialects import RULES
from engine_ext.core.expressions.nodes import Accumulation, Apply, Invoke, Knowledge, free_names


def invocation(name: str, function: Knowledge, named: Mapping[str, ast.expr]) -> ast.expr:
    """A parameter that is left out is null."""
    if unknown := named.keys() - function.parameters:
        raise InvalidInput(f"{name}() has no parameter {min(unknown)!r}.")
    return Invoke(function, [named.get(each, ast.Constant(None)) for each in function.parameters])


def conditional(test: ast.expr, chosen: ast.expr, otherwise: ast.expr) -> ast.expr:
    return ast.IfExp(ast.Compare(test, [ast.Is()], [ast.Constant(True)]), chosen, otherwise)


def looping(name: str, items: ast.expr, written: str) -> ast.comprehension:
    """`name in items`. `written` is how a message calls the items."""

    def listed(value: Any) -> list[Any]:
        return feel.loop_items(value, written)

    return ast.comprehension(
        ast.Name(name, ast.Store()), Apply(listed, items, looks_up=True), [], 0
    )


def loop(word: str, loops: list[ast.comprehension], body: ast.expr) -> ast.expr:
    """A `for`, `some` or `every`."""
    if word == "for":
        bound = {each.target.id for each in loops if isinstance(each.target, ast.Name)}
        accumulates = "partial" not in bound and "partial" in free_names(body)
        return (Accumulation if accumulates else ast.ListComp)(body, loops)
    [signature] = RULES["usual"].functions["any" if word == "some" else "all"]
    return Apply(signature.call, ast.ListComp(body, loops))
