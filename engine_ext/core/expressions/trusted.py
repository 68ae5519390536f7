"""Full Python, for diagrams that the operator trusts."""

import ast
import builtins
import copy
import importlib
import math
import traceback
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from types import ModuleType
from typing import Any
from uuid import UUID

from engine_ext.core.clock import SystemClock
from engine_ext.core.expressions.functions import CLOCK_FUNCTIONS, CONSTANTS, FUNCTIONS
from engine_ext.core.expressions.nodes import free_names
from engine_ext.core.expressions.python import (
    INPUT_NAME,
    dotted_name,
    parse_script,
    parse_tests,
)

_GIVEN = {
    **{name: f for name, f in FUNCTIONS.items() if "." not in name and not hasattr(builtins, name)},
    **{name: value for name, value in CONSTANTS.items() if "." not in name},
    "Decimal": Decimal,
    "math": math,
}
# What Spiff Arena's scripts use without an import. A variable of the same name comes first.
_MODULES = ("calendar", "datetime", "decimal", "json", "random", "re", "time", "uuid")
_BY_THE_CLOCK = {name for name in CLOCK_FUNCTIONS if "." in name} - {"uuid.uuid4"}
_VALUES = (str, bytes, int, float, Decimal, list, dict, date, datetime, timedelta)


def unknown_calls(text: str) -> list[str]:
    """The functions that a text calls though nothing can provide them: no variable holds code.

    >>> unknown_calls("user = get_user(); n = len(os.listdir()) + time.time() + name.count('a')")
    ['get_user()', 'os.listdir()']
    """
    try:
        tree: ast.AST = parse_script(text)
    except SyntaxError:
        tree = parse_tests(text)  # which reads any expression too
    bound = _bound_names(tree)
    known = {*bound, *_GIVEN, *dir(builtins), *CLOCK_FUNCTIONS}
    unknown = set()
    for node in ast.walk(tree) if "*" not in bound else ():
        match node:
            case ast.Call(ast.Name(name)) if name not in known:
                unknown.add(f"{name}()")
            case ast.Call(ast.Attribute(ast.Name(name), method)) if name not in bound:
                given = [_GIVEN.get(name), getattr(builtins, name, None), _module(name)]
                if not any(hasattr(each, method) for each in (*given, *_VALUES)):
                    unknown.add(f"{name}.{method}()")
    return sorted(unknown)


def _bound_names(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case _ if isinstance(defined := getattr(node, "name", None), str):
                names.add(defined)  # a function, a class, a caught exception or a pattern
    return names


def _module(name: str) -> ModuleType | None:
    return importlib.import_module(name) if name in _MODULES else None


class _GivenModules(ast.NodeTransformer):
    """Reads `time.time()` by the engine's clock, and `time.sleep` or `datetime.date` from the
    module, though the names `time` and `datetime` are given as classes."""

    def __init__(self, bound: set[str]) -> None:
        self._bound = bound

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = dotted_name(node.func)
        is_free = name.partition(".")[0] not in self._bound
        if name not in CLOCK_FUNCTIONS:
            name = name.removeprefix("datetime.")
        self.generic_visit(node)
        if is_free and name in _BY_THE_CLOCK:
            node.func = _looked_up("__clock__", name, node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        name = node.value.id if isinstance(node.value, ast.Name) else ""
        if name in _GIVEN and name not in self._bound and hasattr(_module(name), node.attr):
            node.value = _looked_up("__modules__", name, node)
            return node
        return self.generic_visit(node)


def _looked_up(function: str, name: str, at: ast.AST) -> ast.expr:
    call = ast.Call(ast.Name(function, ast.Load()), [ast.Constant(name)], [])
    return ast.copy_location(call, at)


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
        free = frozenset(free_names(tree)) - {*_GIVEN, *dir(builtins), INPUT_NAME}
        self._modules = {name: module for name in free if (module := _module(name))}
        self.names = free - self._modules.keys()
        tree = _GivenModules(_bound_names(tree)).visit(tree)
        tree = ast.fix_missing_locations(_DottedKeys().visit(tree))
        self._code = (
            compile(tree, "<script>", "exec")
            if isinstance(tree, ast.Module)
            else compile(ast.Expression(tree), "<expression>", "eval")
        )

    def _namespace(self, variables: Mapping[str, Any], now: datetime | None) -> dict[str, Any]:
        moment = now or SystemClock().now()
        clock = {name: partial(CLOCK_FUNCTIONS[name], moment) for name in ("now", "today")}
        helpers = {
            "__parts__": _Parts,
            "__modules__": _module,
            "__clock__": lambda name: partial(CLOCK_FUNCTIONS[name], moment),
        }
        return {**_GIVEN, **self._modules, **clock, **copy.deepcopy(dict(variables)), **helpers}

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
                written[name] = str(value) if isinstance(value, UUID) else value
        return written

    def line_of(self, error: BaseException) -> int:
        frames = traceback.extract_tb(error.__traceback__)
        return next((f.lineno or 1 for f in reversed(frames) if f.filename == "<script>"), 1)
