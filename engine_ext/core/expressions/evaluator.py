"""The one evaluator behind every language. It changes no value in place."""

import ast
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, cast

from simpleeval import EvalWithCompoundTypes

from engine_ext.core.clock import SystemClock
from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import nodes
from engine_ext.core.expressions.feel_operators import as_list, path
from engine_ext.core.expressions.functions import attribute
from engine_ext.core.expressions.limits import (
    ITEM,
    MAX_COLLISIONS,
    MAX_WORK,
    SMALL,
    STEP,
    Refused,
    check_bits,
    check_size,
    hashable,
    make_dict,
    make_set,
    size_of,
)
from engine_ext.core.expressions.operators import NUMBERS, OPERATORS, describe, subscript

_BY_ITEM = 4  # work on a list that goes item by item in Python costs more than a copy
_CELL = 4 * STEP  # the work of looking at a table's cell, without that of its expression
_MISFITS = (TypeError, ValueError, ArithmeticError, InvalidInput)


class MissingVariable(LookupError):
    def __init__(self, name: str) -> None:
        super().__init__(f"the variable {name!r} is not set")


class Visible(ChainMap[str, Any]):
    """The names that an embedded table sees. Its cells' work counts towards that of `caller`."""

    caller: "Evaluator"

    @classmethod
    def bounding(cls, variables: Mapping[str, Any], now: datetime | None) -> "Visible":
        """The same names, for several expressions that share one limit."""
        if isinstance(variables, Visible):
            return variables
        visible = cls(cast("dict[str, Any]", variables))
        visible.caller = Evaluator(variables, now)
        return visible

    def spend_on_cell(self, count: int = 1) -> None:
        self.caller._spend(_CELL * count)


class Evaluator(EvalWithCompoundTypes):
    """One evaluation of trees that were checked when they were read.

    simpleeval builds its tables for each instance and searches every intermediate value for
    modules. Here the tables are shared, and a tree can name nothing but the allowed functions.
    """

    operators = OPERATORS
    _work = 0
    line = 0  # of the statement that is running

    def __init__(self, variables: Mapping[str, Any], now: datetime | None = None) -> None:
        self.names = variables
        self.written: dict[str, Any] = {}  # by the script, or by the loop that is running
        self._now = now
        self._sizes: dict[int, tuple[int, Any]] = {}

    def value_within(self, caller: "Evaluator", tree: ast.expr) -> Any:
        self._spend = caller._spend  # type: ignore[method-assign]
        self._sizes = caller._sizes
        self._spend(_work_of(tree) + _CELL)
        return self._used(self._eval(tree))

    def _eval(self, node: ast.AST) -> Any:
        return _HANDLERS[type(node)](self, node)

    value_of = _eval

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise Refused("it takes too many steps")

    def _used(self, value: Any, effort: int = 1) -> Any:
        if type(value) not in SMALL:
            self._spend(effort * size_of(value, self._sizes))
        return value

    def _made(self, value: Any) -> Any:
        if type(value) in SMALL:
            if type(value) is int:
                check_bits(value.bit_length())
        else:
            size = size_of(value, self._sizes)
            check_size(size)
            self._spend(size)
            if type(value) in (set, dict) and len(value) > MAX_COLLISIONS:
                hashable(value)  # else harmless ones could be merged into one that is not
        return value

    @contextmanager
    def _inner_scope(self) -> Iterator[dict[str, Any]]:
        outer = self.written
        self._spend(STEP + len(outer))
        self.written = dict(outer)
        try:
            yield self.written
        finally:
            self.written = outer

    def _eval_name(self, node: ast.Name) -> Any:
        if node.id in self.written:
            return self.written[node.id]
        try:
            return self.names[node.id]
        except KeyError:
            raise MissingVariable(node.id) from None

    def _eval_name_or_null(self, node: ast.Name) -> Any:
        return self.written[node.id] if node.id in self.written else self.names.get(node.id)

    def _eval_now(self, node: nodes.Now) -> datetime:
        self._now = self._now or SystemClock().now()
        return self._now

    def _eval_compare(self, node: ast.Compare) -> Any:
        left = self._eval(node.left)
        for operator, operand in zip(node.ops, node.comparators, strict=False):
            right = self._eval(operand)
            if type(right) not in SMALL:
                # Comparing stops at the end of the shorter side; only a search reads the longer.
                self._used(left)
                if type(operator) in (ast.In, ast.NotIn) and type(right) not in (dict, set):
                    self._used(right, 1 if type(left) in (str, int) else _BY_ITEM)
            if not OPERATORS[type(operator)](left, right):
                return False
            left = right
        return True

    def _eval_apply(self, node: nodes.Apply) -> Any:
        try:
            args = []
            for each in node.args:  # the evaluator's hottest loop, so it spares itself a call
                kind = type(each)
                args.append(each.value if kind is ast.Constant else _HANDLERS[kind](self, each))  # type: ignore[attr-defined]
            if node.looks_up:
                if len(args) > 1 and not isinstance(node.args[1], ast.Constant):
                    self._used(args[1])
                return node.function(*args)
            for argument in args:
                if type(argument) not in SMALL:
                    self._used(argument, node.effort if type(argument) is str else _BY_ITEM)
            if not node.keywords:
                return self._made(node.function(*args))
            named = {str(word.arg): self._used(self._eval(word.value)) for word in node.keywords}
            return self._made(node.function(*args, **named))
        except _MISFITS:
            if not node.or_null:
                raise
            self._spend(10 * STEP)
            return None

    def _eval_invoke(self, node: nodes.Invoke) -> Any:
        given = dict(zip(node.function.parameters, map(self._eval, node.args), strict=True))
        self._spend(_work_of(node.function.body) + 2 * STEP)
        outer, self.names, self.written = (self.names, self.written), {}, given
        try:
            return self._eval(node.function.body)
        finally:
            self.names, self.written = outer

    def _eval_embedded(self, node: nodes.Embedded) -> Any:
        self._spend(_CELL * (2 + node.cells))
        visible = Visible(self.written, cast("dict[str, Any]", self.names))
        visible.caller = self
        return self._made(node.decide(visible, self._now))

    def _eval_subscript(self, node: ast.Subscript) -> Any:
        item = subscript(self._eval(node.value), self._used(self._eval(node.slice)))
        return self._made(item) if isinstance(node.slice, ast.Slice) else item

    def _eval_junction(self, node: nodes.Junction) -> bool | None:
        result: bool | None = not node.decisive
        for operand in node.values:
            value = self._eval(operand)
            if type(value) is not bool:
                result = None
            elif value == node.decisive:
                return value
        return result

    def _eval_let(self, node: nodes.Let) -> Any:
        with self._inner_scope() as scope:
            for name, value in zip(node.names, node.values, strict=True):
                scope[name] = self._eval(value)
            if node.body:
                return self._eval(node.body)
            return self._made({name: scope[name] for name in node.names})

    def _eval_path(self, node: nodes.Path) -> Any:
        owner = self._eval(node.owner)
        if type(owner) is dict:
            return owner.get(node.key)
        try:
            return self._used(path(self._used(owner), node.key))
        except LookupError:
            if not node.or_null:
                raise
            return None

    def _eval_filter(self, node: nodes.Filter) -> Any:
        items = self._eval(node.items)
        if items is None:
            return None
        items = as_list(items)
        if not items:
            with suppress(TypeError):  # a test may fail without an item; an index does not
                if type(self._select(node, None)) in NUMBERS:
                    return None
        kept = []
        for item in items:
            choice = self._select(node, item)
            if type(choice) in NUMBERS:
                inside = 1 <= abs(choice) <= len(items)
                return items[int(choice) - (choice > 0)] if inside else None
            if choice is True:
                kept.append(item)
        return self._made(kept)

    def _select(self, node: nodes.Filter, item: Any) -> Any:
        entries = item if isinstance(item, dict) else {}
        return self._eval_with({"item": item, **entries}, node.selector)

    def _eval_with(self, names: dict[str, Any], node: ast.expr) -> Any:
        outer = self.written
        self.written = outer | names
        try:
            self._spend(_work_of(node) + 2 * STEP + len(self.written))
            return self._eval(node)
        finally:
            self.written = outer

    def _eval_closure(self, node: nodes.Closure) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            names = dict(zip(node.parameters, args, strict=True))
            return self._used(self._eval_with(names, node.body))

        return call

    def _eval_comprehension(self, node: ast.ListComp | ast.DictComp) -> Any:
        with self._inner_scope():
            rounds = self._rounds(node.generators, _work_of(node))
            if isinstance(node, ast.ListComp):
                return self._made([self._eval(node.elt) for _ in rounds])
            entries = ((self._used(self._eval(node.key)), self._eval(node.value)) for _ in rounds)
            return self._made(make_dict(entries))

    def _eval_accumulation(self, node: nodes.Accumulation) -> Any:
        results: list[Any] = []
        with self._inner_scope() as scope:
            for _ in self._rounds(node.generators, _work_of(node)):
                self._spend(ITEM * len(results))
                scope["partial"] = results.copy()
                results.append(self._eval(node.elt))
        return self._made(results)

    def _rounds(self, loops: list[ast.comprehension], work: int) -> Iterator[None]:
        loop, inner = loops[0], loops[1:]
        items = self._eval(loop.iter)
        if not hasattr(items, "__iter__"):
            raise TypeError(f"cannot loop over {describe(items)}")
        for item in items:
            self._spend(work)
            self._assign(loop.target, item)
            if not loop.ifs or all(map(self._eval, loop.ifs)):
                yield from self._rounds(inner, work) if inner else (None,)

    def _eval_list(self, node: ast.List) -> Any:
        items: list[Any] = []
        for item in node.elts:
            if isinstance(item, ast.Starred):
                items += self._used(self._eval(item.value))
            else:
                items.append(self._eval(item))
        return self._made(items)

    def _eval_dict(self, node: ast.Dict) -> Any:
        entries: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                entries |= self._used(self._eval(value))
            else:
                entries[self._used(self._eval(key))] = self._eval(value)
        return self._made(entries)

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.line = statement.lineno
            match statement:
                case ast.Assign(targets, value):
                    result = self._eval(value)
                    for target in targets:
                        self._assign(target, result)
                case ast.If(test, body, otherwise):
                    self.run(body if self._eval(test) else otherwise)
                case ast.Expr(value):
                    self._eval(value)
                case ast.Delete(targets):
                    for target in targets:
                        self._delete(target)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name():
                self.written[target.id] = value
            case ast.Tuple() | ast.List():
                if len(value) != len(target.elts):
                    raise ValueError(f"{len(value)} values do not fit {len(target.elts)} names")
                for part, item in zip(target.elts, value, strict=True):
                    self._assign(part, item)
            case ast.Subscript():
                changed, key = self._copy_of(target)
                changed[key] = value
                self._assign(target.value, self._made(changed))

    def _delete(self, target: ast.expr) -> None:
        if isinstance(target, ast.Subscript):
            changed, key = self._copy_of(target)
            subscript(changed, key)
            del changed[key]
            self._assign(target.value, self._made(changed))
        elif isinstance(target, ast.Name):
            self._eval(target)
            if target.id in self.names:
                self.written[target.id] = None
            else:
                del self.written[target.id]

    def _copy_of(self, target: ast.Subscript) -> tuple[Any, Any]:
        owner = self._eval(target.value)
        if not isinstance(owner, dict | list):
            raise TypeError(f"cannot change a part of {describe(owner)}")
        return owner.copy(), self._used(self._eval(target.slice))


@lru_cache(maxsize=1024)
def _work_of(loop: ast.AST) -> int:
    return STEP * sum(isinstance(node, ast.expr) for node in ast.walk(loop))


_HANDLERS: dict[type, Callable[[Evaluator, Any], Any]] = {
    ast.Constant: lambda self, node: node.value,
    ast.Name: Evaluator._eval_name,
    ast.Attribute: lambda self, node: attribute(self._eval(node.value), node.attr),
    ast.Subscript: Evaluator._eval_subscript,
    ast.Slice: Evaluator._eval_slice,
    ast.BoolOp: Evaluator._eval_boolop,
    ast.UnaryOp: Evaluator._eval_unaryop,
    ast.Compare: Evaluator._eval_compare,
    ast.IfExp: Evaluator._eval_ifexp,
    ast.List: Evaluator._eval_list,
    ast.Tuple: lambda self, node: tuple(self._eval_list(node)),
    ast.Set: lambda self, node: make_set(self._eval_list(node)),
    ast.Dict: Evaluator._eval_dict,
    ast.ListComp: Evaluator._eval_comprehension,
    ast.DictComp: Evaluator._eval_comprehension,
    nodes.Apply: Evaluator._eval_apply,
    nodes.Accumulation: Evaluator._eval_accumulation,
    nodes.Invoke: Evaluator._eval_invoke,
    nodes.Embedded: Evaluator._eval_embedded,
    nodes.Now: Evaluator._eval_now,
    nodes.NameOrNull: Evaluator._eval_name_or_null,
    nodes.IsSet: lambda self, node: node.id in self.names,
    nodes.Junction: Evaluator._eval_junction,
    nodes.Let: Evaluator._eval_let,
    nodes.Path: Evaluator._eval_path,
    nodes.Filter: Evaluator._eval_filter,
    nodes.Closure: Evaluator._eval_closure,
}
