"""Reads FEEL, the language of DMN and of Camunda 8's `=…`, into the evaluator's tree."""

import ast
import re
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from functools import lru_cache
from typing import Any

from engine_ext.core.expressions import feel_operators as feel
from engine_ext.core.expressions.feel_functions import FUNCTIONS, TYPES, function, temporal
from engine_ext.core.expressions.limits import SMALL, Refused
from engine_ext.core.expressions.nodes import (
    INPUT,
    Apply,
    Closure,
    Filter,
    Junction,
    Let,
    NameOrNull,
    Now,
    Path,
)
from engine_ext.core.expressions.tokens import Lexer

_KEYWORDS = {"and", "or", "not", "in", "between", "instance", "if", "then", "else"}
_KEYWORDS |= {"for", "return", "some", "every", "satisfies", "function", "true", "false", "null"}
_LITERALS = {"true": True, "false": False, "null": None}
_PYTHON_LITERALS = {"True": True, "False": False, "None": None}
_SUMS = {"+": feel.add, "-": feel.subtract}
_PRODUCTS = {"*": feel.multiply, "/": feel.divide}


@lru_cache(maxsize=64)
def _any_of(names: frozenset[str]) -> re.Pattern[str]:
    longest_first = sorted(names, key=len, reverse=True)
    spelled = (r"\s+".join(map(re.escape, name.split())) for name in longest_first)
    return re.compile(f"(?:{'|'.join(spelled) or '(?!)'})(?!\\w)")


_FUNCTION = re.compile(_any_of(frozenset({*FUNCTIONS, "now", "today"})).pattern + r"(?=\s*\()")
_TYPE = _any_of(frozenset(TYPES))


def parse(text: str, *, strict: bool = False, names: Collection[str] = ()) -> ast.expr:
    """`strict` refuses Python's spellings. `names` may hold keywords: `Years in business`."""
    parser = _FeelParser(text, strict, names)
    node = parser.expression()
    parser.expect_end()
    return node


def parse_tests(text: str, *, names: Collection[str] = (), alias: str = INPUT) -> ast.expr:
    """A decision table's cell: `< 10`, `[1..5]`, `"a", "b"`, `not(3)` or `? > limit`."""
    parser = _FeelParser(text, True, names, alias)
    if parser.token.text == "not" and parser.peek().text == "(":
        parser.take(), parser.take()
        node = _either(parser.listed(parser.unary_test, ")"))
        if parser.token.kind == "end":
            return Apply(feel.negate, node, looks_up=True)
        parser.move_to(0)  # `not(…) and …` is an ordinary expression
    tests = parser.separated(parser.unary_test, ",")
    parser.expect_end()
    return _either(tests)


def _either(tests: list[ast.expr]) -> ast.expr:
    return tests[0] if len(tests) == 1 else Junction(True, tests)


def _name(name: str) -> ast.expr:
    return NameOrNull(name, ast.Load())


def _folded(calculate: Callable[..., Any], args: Iterable[ast.expr]) -> ast.expr:
    """A literal such as `date("2030-01-31")` is read once, and refused at once if it is wrong."""
    args = list(args)
    values = [argument.value for argument in args if isinstance(argument, ast.Constant)]
    return ast.Constant(calculate(*values)) if len(values) == len(args) else Apply(calculate, *args)


def _compared(symbol: str, left: ast.expr, right: ast.expr) -> ast.expr:
    # Against null or a number, the size of the other side costs nothing.
    quick = isinstance(right, ast.Constant) and type(right.value) in SMALL
    return Apply(feel.COMPARISONS[symbol], left, right, looks_up=quick)


class _FeelParser(Lexer):
    def __init__(self, text: str, strict: bool, names: Collection[str], alias: str = INPUT) -> None:
        super().__init__(text)
        self._alias = alias
        self._strict = strict
        self._known = _any_of(frozenset(name for name in names if name.strip()))
        self._inputs_read = 0
        self._in_range_end = False

    def _as_in_python(self, advice: str) -> None:
        if self._strict:
            raise SyntaxError(advice)

    def _accept_match(self, pattern: re.Pattern[str]) -> str | None:
        found = pattern.match(self.text, self.token.start)
        if found:
            self.move_to(found.end())
        return " ".join(found[0].split()) if found else None

    def unary_test(self, value: Callable[[], ast.expr] | None = None) -> ast.expr:
        if self.token.text in feel.COMPARISONS:
            return _compared(self.take(), _name(INPUT), self._sum())
        before = self._inputs_read
        node = (value or self.expression)()
        if value or isinstance(node, ast.Constant | ast.Name):
            literal = isinstance(node, ast.Constant)
            return Apply(feel.satisfies, _name(INPUT), node, looks_up=literal)
        return node if self._inputs_read > before else Apply(feel.passes, _name(INPUT), node)

    def expression(self) -> ast.expr:
        outer, self._in_range_end = self._in_range_end, False
        node = self.nested(lambda: self._junction("or", self._conjunction))
        self._in_range_end = outer
        return node

    def _conjunction(self) -> ast.expr:
        return self._junction("and", self._comparison)

    def _junction(self, word: str, operand: Callable[[], ast.expr]) -> ast.expr:
        values = self.separated(operand, word)
        return Junction(word == "or", values) if values[1:] else values[0]

    def _comparison(self) -> ast.expr:
        node = self._sum()
        if self.accept("=="):
            self._as_in_python("compare with '='")
            return _compared("=", node, self._sum())
        if self.token.text in feel.COMPARISONS:
            return _compared(self.take(), node, self._sum())
        if self.accept("between"):
            low = self._sum()
            self.expect("and")
            return Apply(feel.satisfies, node, _folded(feel.Range, [low, self._sum()]))
        if self.accept("in"):
            return self._membership(node)
        if self.accept("instance"):
            self.expect("of")
            kinds = TYPES[self._accept_match(_TYPE) or self.fail("a type")]
            return Apply(lambda value: type(value) in kinds, node, looks_up=True)
        return node

    def _membership(self, value: ast.expr) -> ast.expr:
        if self.token.text == INPUT:
            self._as_in_python("write list contains(?, …)")
        if not self.accept("("):
            return _tested(value, [self.unary_test(self._sum)])
        if self.token.text in feel.COMPARISONS:
            tests = [self.unary_test()]
        else:
            first = self.expression()
            if self.token.text == "..":
                return Apply(feel.satisfies, value, self._range("(", first))
            tests = [Apply(feel.satisfies, _name(INPUT), first)]
        while self.accept(","):
            tests.append(self.unary_test(self.expression))
        self.expect(")")
        return _tested(value, tests)

    def _sum(self) -> ast.expr:
        return self.chain(_SUMS, lambda: self.chain(_PRODUCTS, self._power))

    def _power(self) -> ast.expr:
        return self.chain({"**": feel.power}, self._signed)

    def _signed(self) -> ast.expr:
        return _folded(feel.negative, [self._signed()]) if self.accept("-") else self._path()

    def _path(self) -> ast.expr:
        node = self._primary()
        while True:
            if self.accept("."):
                node = Path(node, self._words(after_dot=True))
            elif self.token.text == "[" and not self._closes_range():
                self.take()
                selector = self.expression()
                if isinstance(selector, ast.Constant) and selector.value in (0, ""):
                    self._as_in_python("lists start at 1")
                if isinstance(selector, ast.Constant) and isinstance(selector.value, str):
                    raise SyntaxError("read a key as a.b, or with get value()")
                node = Filter(node, selector)
                self.expect("]")
            else:
                return node

    def _closes_range(self) -> bool:
        """In `[1..n[` the last bracket opens no filter."""
        following = self.peek().text
        return self._in_range_end and following in ("", ",", ")", "]", "and", "or", "then", "else")

    def _primary(self) -> ast.expr:
        kind, text = self.token.kind, self.token.text
        if kind == "number":
            return self.number()
        if kind == "string":
            if text.startswith("'"):
                self._as_in_python("put text in double quotes")
            return ast.Constant(self.string())
        if name := self._accept_match(_FUNCTION):
            return self._call(name)
        if name := self._accept_match(self._known):
            return _name(self._words(name))
        if text in _FORMS:
            self.take()
            return _FORMS[text](self, text)
        if text in _PYTHON_LITERALS:
            self._as_in_python("write true, false or null")
        if text in _LITERALS or text in _PYTHON_LITERALS:
            return ast.Constant((_LITERALS | _PYTHON_LITERALS)[self.take()])
        return self._variable()

    def _variable(self) -> ast.expr:
        if self.peek().text == ":" and self.text.startswith("getDataObject", self.peek().start + 1):
            self.take(), self.take()  # XPath's prefix, as in bpmn:getDataObject('approved')
        name = self._words()
        if not self.accept("("):
            return self._input(name) if name == self._alias else _name(name)
        if name != "getDataObject" or self.token.kind != "string":
            raise Refused(f"there is no function {name}()")
        name = self.string()
        self.expect(")")
        return _name(name)

    def _words(self, *words: str, after_dot: bool = False) -> str:
        """A name, which in FEEL may have spaces."""
        if not words:
            if self.token.kind == "quoted":
                return self.take()[1:-1]
            if after_dot and (known := self._accept_match(self._known)):
                return self._words(known)
            if self.token.kind != "word" or (self.token.text in _KEYWORDS and not after_dot):
                self.fail("a name" if after_dot else "a value")
            if self.token.text.startswith("__"):
                raise Refused(f"the name {self.token.text!r} is not allowed")
            words = (self.take(),)
        while self.token.kind == "word" and self.token.text not in _KEYWORDS:
            if self.token.text in _PYTHON_LITERALS:
                self.fail("an operator")
            words += (self.take(),)
        return " ".join(words)

    def _call(self, name: str) -> ast.expr:
        self.expect("(")
        args = self.listed(self._closure if name == "sort" else self._argument, ")")
        if bool(args) == (name in ("now", "today")):
            raise SyntaxError(f"{name}() takes {'no' if args else 'at least one'} argument")
        if not args:
            return Now() if name == "now" else Apply(datetime.date, Now())
        if name in ("date", "time", "date and time", "duration"):
            return _folded(function(name), args)
        if name in ("split", "replace", "extract"):
            return Apply(function(name), *args, effort=100)
        return Apply(function(name), *args, looks_up=name in ("count", "is empty", "is defined"))

    def _argument(self) -> ast.expr:
        node = self.expression()
        if self.token.text == ":":
            raise SyntaxError("give a function's arguments by position, without names")
        return node

    def _closure(self) -> ast.expr:
        if not self.accept("function"):
            return self._argument()
        self.expect("(")
        return Closure(self.listed(self._words, ")"), self.expression())

    def _input(self, _: str) -> ast.expr:
        self._inputs_read += 1
        return _name(INPUT)

    def _temporal(self, _: str) -> ast.expr:
        if self.token.kind != "string":
            self.fail("a date, time or duration in quotes")
        return ast.Constant(temporal(self.string()))

    def _bracketed(self, opening: str) -> ast.expr:
        if opening == "[" and self.accept("]"):
            return ast.List([], ast.Load())
        items = [self.expression()]
        if self.token.text == ".." or opening == "]":
            return self._range(opening, items[0])
        if opening == "(":
            self.expect(")")
            return items[0]
        while self.expect(",", "]") == ",":
            items.append(self.expression())
        return ast.List(items, ast.Load())

    def _range(self, opening: str, low: ast.expr) -> ast.expr:
        self.expect("..")
        outer, self._in_range_end = self._in_range_end, True
        high = self._sum()
        self._in_range_end = outer
        included = opening == "[", self.expect("]", ")", "[") == "]"
        return _folded(feel.Range, [low, high, *map(ast.Constant, included)])

    def _context(self, _: str) -> ast.expr:
        entries = self.listed(self._entry, "}")
        return Let([key for key, _ in entries], [value for _, value in entries], None)

    def _entry(self) -> tuple[str, ast.expr]:
        key = self.string() if self.token.kind == "string" else self._words(after_dot=True)
        self.expect(":")
        return key, self.expression()

    def _conditional(self, _: str) -> ast.expr:
        test = ast.Compare(self.expression(), [ast.Is()], [ast.Constant(True)])
        self.expect("then")
        chosen = self.expression()
        self.expect("else")
        otherwise = self._conditional("if") if self.accept("if") else self.expression()
        return ast.IfExp(test, chosen, otherwise)

    def _loop(self, word: str) -> ast.expr:
        loops: list[ast.comprehension] = []
        while not loops or self.accept(","):
            target = ast.Name(self._words(), ast.Store())
            self.expect("in")
            start, items = self.token.start, self.expression()
            if self.accept(".."):
                items = Apply(feel.count_from, items, self.expression())
            written = ast.Constant(self.text[start : self.token.start].strip()[:60])
            items = Apply(feel.loop_items, items, written, looks_up=True)
            loops.append(ast.comprehension(target, items, [], 0))
        self.expect("return" if word == "for" else "satisfies")
        results = ast.ListComp(self.expression(), loops)
        if word == "for":
            return results
        return Apply(function("any" if word == "some" else "all"), results)


def _tested(value: ast.expr, tests: list[ast.expr]) -> ast.expr:
    """`value in tests`. Only each test's own left side is the value; a `?` keeps its meaning."""
    subject = "the value before 'in'"
    for test in tests:
        assert isinstance(test, Apply)
        test.args[0] = _name(subject) if tests[1:] else value
    return Let([subject], [value], Junction(True, tests)) if tests[1:] else tests[0]


_FORMS: dict[str, Callable[[_FeelParser, str], ast.expr]] = {
    **dict.fromkeys(("(", "[", "]"), _FeelParser._bracketed),
    **dict.fromkeys(("for", "some", "every"), _FeelParser._loop),
    "{": _FeelParser._context,
    "if": _FeelParser._conditional,
    "@": _FeelParser._temporal,
    INPUT: _FeelParser._input,
}
