"""Full Python, for diagrams that the operator trusts."""

import ast
import builtins
import copy
import math
import traceback
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from functools import partial
from types import ModuleType
from typing import Any

from engine_ext.core.clock import SystemClock
from engine_ext.core.expressions.functions import CLOCK_FUNCTIONS, CONSTANTS, FUNCTIONS
from engine_ext.core.expressions.nodes import free_names
from engine_ext.core.expressions.python import INPUT_NAME

_GIVEN = {
    **{name: f for name, f in FUNCTIONS.items() if "." not in name and not hasattr(builtins, name)},
    **{name: value for name, value in CONSTANTS.items() if "." not in name},
    "Decimal": Decimal,
    "math": math,
}


class _DottedKeys(ast.NodeTransformer):
    """Keeps `order.items` meaning the dict's key, as it does without trust."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Attribute):
            return self.generic_visit(node)
        self.generic_visit(node.func)
        node.args = [*map(self.visit, node.args)]
        node.keywords = [*map(self.visit, node.keywords)]
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        """A pattern's dotted names must stay as they are."""
        node.guard = node.guard and self.visit(node.guard)
        node.body = [*map(self.visit, node.body)]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        parts = ast.Call(ast.Name("__parts__", ast.Load()), [self.visit(node.value)], [])
        return ast.copy_location(ast.Subscript(parts, ast.Constant(node.attr), node.ctx), node)


class _Parts:
    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        if isinstance(self._owner, Mapping) and name in self._owner:
            return self._owner[name]
        return getattr(self._owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(self._owner, dict):
            self._owner[name] = value
        else:
            setattr(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        if isinstance(self._owner, dict):
            del self._owner[name]
        else:
            delattr(self._owner, name)


class FullPython:
    """Runs on copies of the variables, so that a failure leaves them as they were."""

    def __init__(self, tree: ast.expr | ast.Module) -> None:
        self.names = frozenset(free_names(tree)) - {*_GIVEN, *dir(builtins), INPUT_NAME}
        tree = ast.fix_missing_locations(_DottedKeys().visit(tree))
        self._code = (
            compile(tree, "<script>", "exec")
            if isinstance(tree, ast.Module)
            else compile(ast.Expression(tree), "<expression>", "eval")
        )

    def _namespace(self, variables: Mapping[str, Any], now: datetime | None) -> dict[str, Any]:
        moment = now or SystemClock().now()
        clock = {name: partial(CLOCK_FUNCTIONS[name], moment) for name in ("now", "today")}
        return {**_GIVEN, **clock, **copy.deepcopy(dict(variables)), "__parts__": _Parts}

    def evaluate(self, variables: Mapping[str, Any], now: datetime | None, tested: Any) -> Any:
        return eval(self._code, self._namespace({**variables, INPUT_NAME: tested}, now))

    def run(self, variables: Mapping[str, Any], now: datetime | None) -> dict[str, Any]:
        namespace = self._namespace(variables, now)
        given = dict(namespace)
        exec(self._code, namespace)
        written: dict[str, Any] = {name: None for name in variables if name not in namespace}
        for name, value in namespace.items():
            if name.startswith("__") or callable(value) or isinstance(value, ModuleType):
                continue
            replaced = name not in given or value is not given[name]
            if replaced or (name in variables and value != variables[name]):
                written[name] = value
        return written

    def line_of(self, error: BaseException) -> int:
        frames = traceback.extract_tb(error.__traceback__)
        return next((f.lineno or 1 for f in reversed(frames) if f.filename == "<script>"), 1)
