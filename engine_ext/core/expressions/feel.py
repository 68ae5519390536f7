"""Reads FEEL, the language of DMN and of Camunda 8's `=…`, into the evaluator's tree."""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple, NoReturn

from engine_ext.core.expressions import feel_operators as feel
from engine_ext.core.expressions.feel_dialects import RULES, Dialect
from engine_ext.core.expressions.feel_functions import TYPES
from engine_ext.core.expressions.feel_signatures import Signature
from engine_ext.core.expressions.feel_time import kind_written
from engine_ext.core.expressions.feel_trees import conditional, invocation, loop, looping
from engine_ext.core.expressions.limits import SMALL, Refused
from engine_ext.core.expressions.nodes import (
    INPUT,
    Apply,
    Closure,
    Filter,
    Invoke,
    Junction,
    Knowledge,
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
_PRODUCTS = {"*": feel.multiply, "/": feel.divide}


@lru_cache(maxsize=64)
def _any_of(names: frozenset[str], called: bool = False) -> re.Pattern[str]:
    longest_first = sorted(names, key=len, reverse=True)
    spelled = (r"\s+".join(map(re.escape, name.split())) for name in longest_first)
    return re.compile(f"(?:{'|'.join(spelled) or '(?!)'})(?!\\w)" + r"(?=\s*\()" * called)


_FUNCTION = _any_of(frozenset({*RULES["usual"].functions, "now", "today"}), called=True)
_ARGUMENT = re.compile(r"[^\W\d][\w ]{0,100}:(?!getDataObject)")
_TYPE = _any_of(frozenset({*TYPES, "Any"}))


class Setting(NamedTuple):
    """What the text alone does not tell."""

    dialect: Dialect = "usual"
    names: Collection[str] = ()  # they may hold keywords: `Years in business`
    functions: Mapping[str, Knowledge] = {}


def parse(text: str, setting: Setting, *, strict: bool = False) -> ast.expr:
    """`strict` refuses Python's spellings."""
    parser = _FeelParser(text, strict, setting)
    return parser.finish(parser.expression())


def parse_tests(text: str, setting: Setting, alias: str = INPUT) -> ast.expr:
    """A decision table's cell: `< 10`, `[1..5]`, `"a", "b"`, `not(3)` or `? > limit`."""
    parser = _FeelParser(text, True, setting, alias)
    if parser.token.text == "not" and parser.peek().text == "(":
        parser.take(), parser.take()
        node = _either(parser.listed(parser.unary_test, ")"))
        if parser.token.kind == "end":
            return parser.finish(Apply(feel.negate, node, looks_up=True))
        parser.move_to(0)  # `not(…) and …` is an ordinary expression
    return parser.finish(_either(parser.separated(parser.unary_test, ",")))


def _either(tests: list[ast.expr]) -> ast.expr:
    return tests[0] if len(tests) == 1 else Junction(True, tests)


def _name(name: str) -> ast.expr:
    return NameOrNull(name, ast.Load())


def _miscalled(message: str) -> NoReturn:
    raise TypeError(message)


class _FeelParser(Lexer):
    def __init__(self, text: str, strict: bool, setting: Setting, alias: str = INPUT) -> None:
        super().__init__(text)
        self._alias = alias
        self._is_standard = setting.dialect == "standard"
        self._strict = strict
        self._setting = setting
        self._rules = RULES[setting.dialect]
        self._known = _any_of(frozenset(name for name in setting.names if name.strip()))
        self._own_function = _any_of(frozenset(setting.functions), called=True)
        self._inputs_read = 0
        self._in_range_end = False

    def finish(self, tree: ast.expr) -> ast.expr:
        self.expect_end()
        if self._setting.dialect == "camunda8":
            sources = set()  # what a loop runs over: where that fails, the whole loop is null
            for node in ast.walk(tree):
                if isinstance(node, ast.comprehension):
                    sources.add(node.iter)
                elif isinstance(node, Apply | Path):
                    node.or_null = node not in sources
        return tree

    def _compared(self, symbol: str, left: ast.expr, right: ast.expr) -> ast.expr:
        # Against null or a number, the size of the other side costs nothing.
        quick = isinstance(right, ast.Constant) and type(right.value) in SMALL
        return Apply(self._rules.comparisons[symbol], left, right, looks_up=quick)

    def _folded(self, calculate: Callable[..., Any], args: list[ast.expr]) -> ast.expr:
        """A literal such as `date("2030-01-31")` is read once, and refused at once if wrong."""
        values = [argument.value for argument in args if isinstance(argument, ast.Constant)]
        if len(values) == len(args):
            with suppress(*(() if self._is_standard else (TypeError,))):
                return ast.Constant(calculate(*values))
        return Apply(calculate, *args)

    def _as_in_python(self, advice: str) -> None:
        if self._strict:
            raise SyntaxError(advice)

    def _accept_match(self, pattern: re.Pattern[str]) -> str | None:
        found = pattern.match(self.text, self.token.start)
        if found:
            self.move_to(found.end())
        return " ".join(found[0].split()) if found else None

    def unary_test(self, value: Callable[[], ast.expr] | None = None) -> ast.expr:
        if self.token.text in self._rules.comparisons:
            return self._compared(self.take(), _name(INPUT), self._sum())
        before = self._inputs_read
        node = (value or self.expression)()
        if value or isinstance(node, ast.Constant | ast.Name):
            literal = isinstance(node, ast.Constant)
            return Apply(self._rules.satisfies, _name(INPUT), node, looks_up=literal)
        return node if self._inputs_read > before else Apply(self._rules.passes, _name(INPUT), node)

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
            return self._compared("=", node, self._sum())
        if self.token.text in self._rules.comparisons:
            return self._compared(self.take(), node, self._sum())
        if self.accept("between"):
            low = self._sum()
            self.expect("and")
            return Apply(self._rules.satisfies, node, self._folded(feel.Range, [low, self._sum()]))
        if self.accept("in"):
            return self._membership(node)
        if self.accept("instance"):
            self.expect("of")
            if (name := self._accept_match(_TYPE) or self.fail("a type")) == "Any":
                return Apply(lambda value: value is not None, node, looks_up=True)
            kinds = TYPES[name]
            return Apply(lambda value: type(value) in kinds, node, looks_up=True)
        return node

    def _membership(self, value: ast.expr) -> ast.expr:
        if self.token.text == INPUT and not self._is_standard:
            self._as_in_python("write list contains(?, …)")
        if not self.accept("("):
            return _tested(value, [self.unary_test(self._sum)])
        if self.token.text in self._rules.comparisons:
            tests = [self.unary_test()]
        else:
            first = self.expression()
            if self.token.text == "..":
                return Apply(self._rules.satisfies, value, self._range("(", first))
            tests = [Apply(self._rules.satisfies, _name(INPUT), first)]
        while self.accept(","):
            tests.append(self.unary_test(self.expression))
        self.expect(")")
        return _tested(value, tests)

    def _sum(self) -> ast.expr:
        return self.chain(self._rules.sums, lambda: self.chain(_PRODUCTS, self._power))

    def _power(self) -> ast.expr:
        return self.chain({"**": feel.power}, self._signed)

    def _signed(self) -> ast.expr:
        return self._folded(feel.negative, [self._signed()]) if self.accept("-") else self._path()

    def _path(self) -> ast.expr:
        node = self._primary()
        while True:
            if self.accept("."):
                node = Path(node, self._words(after_dot=True))
            elif self.token.text == "[" and not self._closes_range():
                self.take()
                selector = self.expression()
                is_zero = isinstance(selector, ast.Constant) and repr(selector.value) == "0"
                if is_zero and not self._is_standard:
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
        if name := self._accept_match(self._own_function):
            return self._invoke(name)
        if name := self._accept_match(_FUNCTION):
            return self._call(name)
        if name := self._accept_match(self._known):
            return self._named(self._words(name))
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
            return self._input(name) if name == self._alias else self._named(name)
        if name != "getDataObject" or self.token.kind != "string":
            raise Refused(f"there is no function {name}()")
        name = self.string()
        self.expect(")")
        return _name(name)

    def _named(self, name: str) -> ast.expr:
        if function := self._setting.functions.get(name):  # as in `sort(xs, by age)`
            return Closure(
                function.parameters, Invoke(function, [*map(_name, function.parameters)])
            )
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

    def _invoke(self, name: str) -> ast.expr:
        function = self._setting.functions[name]
        names, args = self._arguments(self.expression)
        if not names and len(args) != len(function.parameters):
            raise SyntaxError(f"{name}() takes ({', '.join(function.parameters)})")
        return invocation(
            name, function, dict(zip(names or function.parameters, args, strict=True))
        )

    def _call(self, name: str) -> ast.expr:
        takes_function = name in ("sort", "list replace")
        names, args = self._arguments(self._closure if takes_function else self.expression)
        if bool(args) == (name in ("now", "today")):
            raise SyntaxError(f"{name}() takes {'no' if args else 'at least one'} argument")
        if not args:
            return Now() if name == "now" else Apply(datetime.date, Now())
        choices = self._rules.functions[name]
        for signature in choices:
            if names and signature.takes_names(names):
                ordered = [args[names.index(each)] for each in signature.parameters[: len(names)]]
                return self._applied(signature, ordered)
            if not names and signature.takes(len(args)):
                return self._applied(signature, args)
        wanted = f"{name}() takes " + " or ".join(f"({', '.join(s.parameters)})" for s in choices)
        if names or self._is_standard:
            raise SyntaxError(wanted)
        return Apply(partial(_miscalled, wanted))  # Camunda deploys this

    def _applied(self, signature: Signature, args: list[ast.expr]) -> ast.expr:
        name, call = signature.name, signature.call
        if name in ("date", "time", "date and time", "duration"):
            return self._folded(call, args)
        by_pattern = name in ("matches", "split", "replace", "extract")
        if by_pattern and self._is_standard:  # refuses a pattern that RE2 cannot run
            self._folded(call, [ast.Constant(""), *args[1:]])
        if by_pattern and name != "matches":
            return Apply(call, *args, effort=100)
        if by_pattern and not isinstance(args[1], ast.Constant):  # it may be compiled each time
            return Apply(call, *args, effort=20)
        return Apply(call, *args, looks_up=name in ("count", "is empty", "is defined"))

    def _arguments(self, value: Callable[[], ast.expr]) -> tuple[list[str], list[ast.expr]]:
        """Their names, if they have any, and their values."""
        names: list[str] = []

        def argument() -> ast.expr:
            name = self._accept_match(_ARGUMENT)
            if name:
                names.append(name.removesuffix(":").strip())
            return value()

        self.expect("(")
        args = self.listed(argument, ")")
        if names and len(set(names)) != len(args):
            raise SyntaxError("give each argument a name of its own, or give none a name")
        return names, args

    def _closure(self) -> ast.expr:
        if not self.accept("function"):
            return self.expression()
        self.expect("(")
        return Closure(self.listed(self._words, ")"), self.expression())

    def _input(self, _: str) -> ast.expr:
        self._inputs_read += 1
        return _name(INPUT)

    def _temporal(self, _: str) -> ast.expr:
        if self.token.kind != "string":
            self.fail("a date, time or duration in quotes")
        text = self.string()
        return ast.Constant(self._rules.functions[kind_written(text)][0].call(text))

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
        return self._folded(feel.Range, [low, high, *map(ast.Constant, included)])

    def _context(self, _: str) -> ast.expr:
        entries = self.listed(self._entry, "}")
        if self._is_standard and len(dict(entries)) < len(entries):
            raise SyntaxError("a context cannot have the same key twice")
        return Let([key for key, _ in entries], [value for _, value in entries], None)

    def _entry(self) -> tuple[str, ast.expr]:
        key = self.string() if self.token.kind == "string" else self._words(after_dot=True)
        self.expect(":")
        return key, self.expression()

    def _conditional(self, _: str) -> ast.expr:
        test = self.expression()
        self.expect("then")
        chosen = self.expression()
        self.expect("else")
        otherwise = self._conditional("if") if self.accept("if") else self.expression()
        return conditional(test, chosen, otherwise)

    def _loop(self, word: str) -> ast.expr:
        loops: list[ast.comprehension] = []
        while not loops or self.accept(","):
            name = self._words()
            self.expect("in")
            start, items = self.token.start, self.expression()
            if self.accept(".."):
                items = Apply(feel.count_from, items, self.expression())
            loops.append(looping(name, items, self.text[start : self.token.start].strip()[:60]))
        self.expect("return" if word == "for" else "satisfies")
        node = loop(word, loops, self.expression())
        if self._setting.dialect != "camunda8":
            return node
        return Apply(lambda results: results, node, looks_up=True)  # null where there is no list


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
