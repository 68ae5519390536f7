"""Reads Camunda 7's `${…}` and `#{…}`, with the coercions of the Java Expression Language."""

import ast
import math
import operator
import re
from collections.abc import Mapping, Sized
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from engine_ext.core.durations import Period
from engine_ext.core.expressions import functions, operators, patterns
from engine_ext.core.expressions.functions import Function
from engine_ext.core.expressions.limits import Refused, check_number
from engine_ext.core.expressions.nodes import Apply, IsSet, NameOrNull, Now
from engine_ext.core.expressions.operators import NUMBERS, Binary, describe
from engine_ext.core.expressions.tokens import Lexer

OPENING = re.compile(r"(?<!\\)[$#]\{")


class _JavaCall(Refused):
    pass


def to_boolean(value: Any) -> bool:
    if value is None or type(value) is bool:
        return bool(value)
    if isinstance(value, str):
        return value.lower() == "true"
    raise TypeError(f"{describe(value)} is neither true nor false")


def _number(value: Any) -> Any:
    if value is None or value == "":
        return 0
    if not isinstance(value, str):
        return value
    check_number(number := functions.decimal(value))
    return int(number) if value.strip().lstrip("+-").isdigit() else float(number)


def _text(value: Any) -> str:
    if value is None or type(value) is bool:
        return "" if value is None else str(value).lower()
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _coerced(left: Any, right: Any) -> tuple[Any, Any]:
    if type(left) in NUMBERS or type(right) in NUMBERS:
        return _number(left), _number(right)
    if type(left) is bool or type(right) is bool:
        return to_boolean(left), to_boolean(right)
    return left, right


def _equal(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return left is right
    return bool(operators.equal(*_coerced(left, right)))


def _ordering(compare: Binary) -> Binary:
    return lambda a, b: a is not None and b is not None and compare(*_coerced(a, b))


def _arithmetic(calculate: Binary) -> Binary:
    return lambda a, b: calculate(_number(a), _number(b))


def _remainder(left: Any, right: Any) -> Any:
    """Java's takes the sign of the dividend."""
    left, right = operators.align(left, right)
    return abs(left) % abs(right) * int(math.copysign(1, left))


def _empty(value: Any) -> bool:
    return value is None or (isinstance(value, Sized) and not len(value))


def _item(owner: Any, key: Any) -> Any:
    if owner is None or key is None:
        return None
    if isinstance(owner, Mapping):
        return owner.get(key)
    if isinstance(owner, list):
        index = int(_number(key))
        return owner[index] if 0 <= index < len(owner) else None
    return functions.attribute(owner, key)


def _shifted(unit: str, sign: int, moment: datetime, count: int) -> datetime:
    if unit in ("years", "months"):
        return Period(12 if unit == "years" else 1).after(moment, sign * count)
    span = sign * timedelta(**{unit: count})
    if unit in ("weeks", "days") or not getattr(moment, "tzinfo", None):
        return moment + span
    return (moment.astimezone(UTC) + span).astimezone(moment.tzinfo)  # elapsed time, as in Java


def _either(*spellings: tuple[str, Function]) -> dict[str, Function]:
    return {name: function for names, function in spellings for name in names.split()}


_EQUALITY = _either(("== eq", _equal), ("!= ne", lambda a, b: not _equal(a, b)))
_ORDER = _either(
    ("< lt", _ordering(operators.less)),
    ("<= le", _ordering(operators.at_most)),
    ("> gt", _ordering(operators.greater)),
    (">= ge", _ordering(operators.at_least)),
)
_SUMS = _either(
    ("+", _arithmetic(operators.add)),
    ("-", _arithmetic(operators.subtract)),
    ("+=", lambda a, b: _text(a) + _text(b)),
)
_PRODUCTS = _either(
    ("*", _arithmetic(operators.multiply)),
    ("/ div", _arithmetic(operators.divide)),
    ("% mod", _arithmetic(_remainder)),
)
_METHODS = _either(
    ("size length", len),
    ("isEmpty", _empty),
    ("isBlank", lambda text: not str.strip(text)),
    ("contains containsKey", lambda owner, item: operators.contains(item, owner)),
    ("containsValue", lambda owner, item: item in dict.values(owner)),
    ("get prop", _item),
    ("hasProp", lambda owner, key: key in dict.keys(owner)),
    ("keySet", list),
    ("values", functions.method("values")),
    ("equals isEqual", operators.equal),
    ("equalsIgnoreCase", lambda a, b: b is not None and str.lower(a) == str.lower(b)),
    ("compareTo", lambda a, b: operators.greater(a, b) - operators.less(a, b)),
    ("startsWith", str.startswith),
    ("endsWith", str.endswith),
    ("toLowerCase", str.lower),
    ("toUpperCase", str.upper),
    ("trim strip", lambda text: str.strip(text)),
    ("concat", lambda a, b: _text(a) + _text(b)),
    ("substring", lambda text, start, end=None: text[start:end]),
    ("charAt", operators.subscript),
    ("indexOf", lambda owner, item: owner.index(item) if item in owner else -1),
    ("replace", functions.replace),
    ("replaceAll", patterns.replace),
    ("matches", patterns.matches_whole),
    ("split", patterns.split),
    ("toString stringValue", _text),
    ("intValue longValue", int),
    ("doubleValue", float),
    ("value numberValue boolValue booleanValue elements toDate", lambda value: value),
    ("before isBefore", operators.less),
    ("after isAfter", operators.greater),
    ("getTime getMillis", lambda moment: int(operators.aware(moment).timestamp() * 1000)),
    *(
        (word + unit.title(), partial(_shifted, unit, sign))
        for word, sign in (("plus", 1), ("minus", -1))
        for unit in ("years", "months", "weeks", "days", "hours", "minutes", "seconds")
    ),
)
_GETTERS = (
    "get((Process)?BusinessKey|ProcessInstanceId|CurrentActivity(Id|Name)|EventName|Assignee)"
)
_LITERALS = {"true": True, "false": False, "null": None}
_RESERVED = {"and", "or", "instanceof", *_EQUALITY, *_ORDER, *_PRODUCTS}


def parse(text: str) -> ast.expr:
    """One `${…}` keeps its value's type. Several, or text around them, give text."""
    parts: list[ast.expr] = []
    position = 0
    while opening := OPENING.search(text, position):
        if opening.start() > position:
            parts.append(ast.Constant(text[position : opening.start()]))
        parser = _JuelParser(text, opening.end())
        parts.append(parser.expression())
        if parser.token.text == "=":
            raise SyntaxError("'=' assigns; compare with '=='")
        position = parser.token.start + 1
        parser.expect("}")
    if position < len(text):
        parts.append(ast.Constant(text[position:]))
    if len(parts) == 1:
        return parts[0]
    return Apply(lambda *values: "".join(map(_text, values)), *parts)


def calls_java(text: str) -> bool:
    """Whether that is why the text cannot be read."""
    try:
        parse(text)
    except (Refused, SyntaxError, ValueError, RecursionError) as error:
        return isinstance(error, _JavaCall)
    return False


def _as_boolean(node: ast.expr) -> ast.expr:
    return Apply(to_boolean, node, looks_up=True)


def _junction(kind: ast.boolop, values: list[ast.expr]) -> ast.expr:
    return ast.BoolOp(kind, [*map(_as_boolean, values)]) if values[1:] else values[0]


class _JuelParser(Lexer):
    def expression(self) -> ast.expr:
        node = self.nested(
            lambda: _junction(ast.Or(), self.separated(self._conjunction, "||", "or"))
        )
        if not self.accept("?"):
            return node
        chosen = self.expression()
        self.expect(":")
        return ast.IfExp(_as_boolean(node), chosen, self.expression())

    def _conjunction(self) -> ast.expr:
        return _junction(ast.And(), self.separated(self._comparison, "&&", "and"))

    def _comparison(self) -> ast.expr:
        return self.chain(_EQUALITY, lambda: self.chain(_ORDER, self._sum))

    def _sum(self) -> ast.expr:
        return self.chain(_SUMS, lambda: self.chain(_PRODUCTS, self._unary))

    def _unary(self) -> ast.expr:
        if self.accept("!", "not"):
            return ast.UnaryOp(ast.Not(), _as_boolean(self._unary()))
        if self.accept("-"):
            return Apply(lambda value: operator.neg(_number(value)), self._unary())
        if self.accept("empty"):
            node = self._unary()
            if type(node) is ast.Name:
                node = NameOrNull(node.id, ast.Load())
            return Apply(_empty, node, looks_up=True)
        return self._path()

    def _path(self) -> ast.expr:
        node = self._primary()
        while opening := self.accept(".", "["):
            if opening == "[":
                node = Apply(_item, node, self.expression(), looks_up=True)
                self.expect("]")
                continue
            name = self._name()
            if self.accept("("):
                node = _method(node, name, self.listed(self.expression, ")"))
            else:
                node = Apply(_item, node, ast.Constant(name), looks_up=True)
        return node

    def _name(self) -> str:
        if self.token.kind != "word":
            self.fail("a name")
        if self.token.text.startswith("__"):
            raise Refused(f"the name {self.token.text!r} is not allowed")
        return self.take()

    def _primary(self) -> ast.expr:
        if self.token.kind == "number":
            return self.number()
        if self.token.kind == "string":
            return ast.Constant(self.string())
        if self.accept("("):
            node = self.expression()
            self.expect(")")
            return node
        if self.accept("["):
            return ast.List(self.listed(self.expression, "]"), ast.Load())
        if self.token.kind != "word" or self.token.text in _RESERVED:
            self.fail("a value")
        name = self._name()
        if name in _LITERALS:
            return ast.Constant(_LITERALS[name])
        if not self.accept("("):
            return ast.Name(name, ast.Load())
        if name not in ("now", "dateTime"):
            raise _JavaCall(f"there is no function {name}()")
        self.expect(")")
        return Now()


def _method(owner: ast.expr, name: str, args: list[ast.expr]) -> ast.expr:
    match owner, name, args:
        case ast.Name("execution" | "task"), "getVariable", [ast.Constant(str(variable))]:
            return NameOrNull(variable, ast.Load())
        case ast.Name("execution" | "task"), "hasVariable", [ast.Constant(str(variable))]:
            return IsSet(variable, ast.Load())
        case ast.Name("execution" | "task"), _, [] if re.fullmatch(_GETTERS, name):
            return Apply(_item, owner, ast.Constant(name[3].lower() + name[4:]), looks_up=True)
    if name not in _METHODS:
        raise _JavaCall(f"the method {name}() is not supported; Java code cannot be called")

    def call(receiver: Any, *values: Any) -> Any:
        if receiver is None:
            raise TypeError(f"an empty value has no method {name}()")
        return _METHODS[name](receiver, *values)

    return Apply(call, owner, *args, looks_up=name in ("size", "length", "get"))
