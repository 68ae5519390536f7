"""Expressions and scripts: read once, then shared between cases and threads."""

import ast
import copy
import decimal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any, Literal

from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.expressions import feel as feel_parser
from engine_ext.core.expressions import juel, python
from engine_ext.core.expressions.evaluator import Evaluator, MissingVariable, Visible
from engine_ext.core.expressions.feel import Setting
from engine_ext.core.expressions.feel_time import Months, write_moment, zone_name
from engine_ext.core.expressions.limits import MAX_SOURCE, SMALL, Refused
from engine_ext.core.expressions.nodes import INPUT, check_nesting, free_names
from engine_ext.core.expressions.operators import describe
from engine_ext.core.expressions.trusted import FullPython

Language = Literal["python", "juel", "feel"]

_USUAL, _CAMUNDA_8 = Setting(), Setting("camunda8")


class ExpressionError(EngineError):
    """An expression, script or decision failed on the variables that it was given."""

    needs_trust = False  # full Python might have done it


class Expression:
    """`names` are the variables that it reads, outside FEEL's filters."""

    __slots__ = ("_full", "language", "lenient", "names", "text", "tree")

    def __init__(
        self,
        text: str,
        language: Language,
        tree: ast.expr | None,
        full: FullPython | None = None,
        *,
        lenient: bool = False,
    ) -> None:
        self.text = text
        self.language = language
        self.lenient = lenient  # as in Camunda 8, a missing variable or wrong type is only null
        self.tree = tree
        self._full = full
        if tree is not None:
            check_nesting(tree)
        self.names = frozenset(free_names(tree) if tree else full.names if full else ())

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def evaluate(self, variables: Mapping[str, Any], now: datetime | None = None) -> Any:
        value = self.value(variables, now)
        return value if type(value) in SMALL else self._attempt(storable, value)

    def test(self, variables: Mapping[str, Any], now: datetime | None = None) -> bool:
        """Python takes any value's truth. `${…}` and FEEL must give true or false."""
        value = self.value(variables, now)
        if type(value) is bool or self.language == "python":
            return bool(value)
        if self.language == "juel" and str(value).lower() in ("true", "false"):
            return juel.to_boolean(value)
        if value is None and self.lenient:  # null decides nothing: find what caused it
            return compile_expression(self.text, feel=True).test(variables, now)
        if value is None:
            self.require(variables)
        raise self._failure(TypeError(f"it gave {describe(value)}, not true or false"))

    def require(self, variables: Mapping[str, Any]) -> None:
        """Raises if a variable is missing, which FEEL by itself would read as null."""
        if self.language == "feel" and (missing := [n for n in self.names if n not in variables]):
            raise self._failure(MissingVariable(min(missing)))

    def accepts(
        self, value: Any, variables: Mapping[str, Any], now: datetime | None = None
    ) -> bool:
        """Whether a value passes these unary tests."""
        result = self.value(variables, now, {INPUT: value})
        return result is True or (self.language == "python" and bool(result))

    def value(self, variables: Mapping[str, Any], now: datetime | None, given: Any = None) -> Any:
        """Unlike `evaluate`, it keeps a time of day or a span of months as what it is."""
        if type(self.tree) is ast.Constant:  # as most outputs of a table are
            return self.tree.value
        if self.tree is not None:
            evaluator = Evaluator(variables, now)
            if given:
                evaluator.written = given
            try:
                if type(variables) is Visible:
                    return evaluator.value_within(variables.caller, self.tree)
                return evaluator.value_of(self.tree)
            except Exception as error:
                if not (self._full and isinstance(error, Refused)):
                    raise self._failure(error) from None
        assert self._full
        return self._attempt(self._full.evaluate, variables, now, given and given[INPUT])

    def _attempt(self, action: Callable[..., Any], *args: Any) -> Any:
        try:
            return action(*args)
        except (Exception, SystemExit) as error:
            raise self._failure(error) from error

    def _failure(self, error: BaseException) -> ExpressionError:
        return _failure(_quote(self.text), error)


@dataclass(eq=False, repr=False)
class Script:
    text: str
    _tree: ast.Module | None
    _full: FullPython | None

    def run(self, variables: Mapping[str, Any], now: datetime | None = None) -> dict[str, Any]:
        """The variables that it wrote. `variables` stays as it is, at every depth."""
        if self._tree is not None:
            evaluator = Evaluator(variables, now)
            try:
                evaluator.run(self._tree.body)
                return {name: storable(value) for name, value in evaluator.written.items()}
            except Exception as error:
                if not (self._full and isinstance(error, Refused)):
                    raise self._failure(error, evaluator.line) from None
        assert self._full
        try:
            return {name: storable(value) for name, value in self._full.run(variables, now).items()}
        except (Exception, SystemExit) as error:
            raise self._failure(error, self._full.line_of(error)) from error

    def _failure(self, error: BaseException, line: int) -> ExpressionError:
        source = "".join(self.text.split("\n")[line - 1 : line])
        return _failure(f"Line {line} of the script, {_quote(source)},", error)


def compile_expression(
    text: str, *, trusted: bool = False, feel: bool = False, lenient: bool = False
) -> Expression:
    """Python; or `${…}`, or FEEL after `=`, told apart by how the text begins.

    `feel` reads text without a prefix as FEEL. With `lenient`, FEEL after `=` gives null for a
    value of the wrong type, as Camunda 8 does. Raises InvalidInput.
    """
    text = text.strip()
    with _reading(text):
        if text.startswith("="):
            setting = _CAMUNDA_8 if lenient else _USUAL
            return _feel(text, feel_parser.parse(text[1:], setting), setting)
        if juel.OPENING.match(text):
            return Expression(text, "juel", juel.parse(text))
        if feel:
            return Expression(text, "feel", feel_parser.parse(text, _USUAL))
        try:
            tree = python.parse_expression(text)
        except SyntaxError:
            if juel.OPENING.search(text):
                return Expression(text, "juel", juel.parse(text))
            if "getDataObject(" in text:  # XPath's comparisons read like FEEL's
                return Expression(text, "feel", feel_parser.parse(text, _USUAL))
            raise
        if "#{" in text and "#{" not in ast.unparse(tree):  # not a comment: `PT#{hours}H`
            return Expression(text, "juel", juel.parse(text))
        return Expression(text, "python", *_python(tree, trusted))


def compile_cell(
    text: str,
    language: Language,
    *,
    tested: str | None = None,
    trusted: bool = False,
    setting: Setting = _USUAL,
) -> Expression:
    """A decision table's cell, strictly in one language.

    With `tested`, a second name for `?`, the cell holds unary tests: call `accepts`.
    """
    text = text.strip()
    with _reading(text):
        if language == "juel":
            tree = juel.parse(text if juel.OPENING.match(text) else f"${{{text}}}")
            for node in ast.walk(tree):
                if isinstance(node, ast.Name) and node.id == tested:
                    node.id = INPUT
            return Expression(text, "juel", tree)
        if language == "python":
            tree = python.parse_tests(text) if tested else python.parse_expression(text)
            return Expression(text, "python", *_python(tree, trusted))
        if tested:
            return _feel(text, feel_parser.parse_tests(text, setting, tested), setting)
        return _feel(text, feel_parser.parse(text, setting, strict=True), setting)


def _feel(text: str, tree: ast.expr, setting: Setting) -> Expression:
    return Expression(text, "feel", tree, lenient=setting.dialect == "camunda8")


def compile_script(text: str, *, trusted: bool = False) -> Script:
    """Assignments and `if` in Python; all of Python if `trusted`. Raises InvalidInput."""
    with _reading(text, "The script"):
        return Script(text, *_python(python.parse_script(text), trusted))


def _failure(what: str, error: BaseException) -> ExpressionError:
    failure = ExpressionError(f"{what} failed: {_cause(error)}.")
    failure.needs_trust = isinstance(error, Refused)
    return failure


def _python(tree: ast.expr | ast.Module, trusted: bool) -> tuple[Any, FullPython | None]:
    """Trust only adds: what the evaluator can run means the same with it and without."""
    if not trusted:
        return python.restrict(tree), None
    restricted = None
    with suppress(Refused, RecursionError):
        restricted = python.restrict(copy.deepcopy(tree))
    return restricted, FullPython(tree)


@contextmanager
def _reading(text: str, script: str | None = None) -> Iterator[None]:
    what = script or _quote(text)
    if len(text) > MAX_SOURCE:
        raise InvalidInput(f"{what} is longer than {MAX_SOURCE:,} characters.")
    if not text and not script:
        raise InvalidInput("The expression is empty.")
    try:
        yield
    except Refused as error:
        raise InvalidInput(f"{what} is refused: {error}.") from None
    except (RecursionError, MemoryError):  # how Python's own parser gives up
        raise InvalidInput(f"{what} is nested too deeply.") from None
    except (SyntaxError, ValueError, TypeError, ArithmeticError, InvalidInput) as error:
        raise InvalidInput(f"{what} cannot be read: {_cause(error)}.") from None


def storable(value: Any) -> Any:
    """Tuples and sets become lists; a time of day or a span of months becomes ISO text."""
    if type(value) is str or type(value) in SMALL:
        return value
    if isinstance(value, dict):
        return {key: storable(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        try:
            value = sorted(value)
        except TypeError:
            value = sorted(value, key=repr)
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    if isinstance(value, time) and zone_name(value):
        return write_moment(value)
    return str(value) if isinstance(value, time | Months) else value


def _quote(text: str) -> str:
    line = " ".join(text[:400].split())
    return f"`{line if len(line) <= 120 else line[:119] + '…'}`"


def _cause(error: BaseException) -> str:
    match error:
        case ZeroDivisionError():
            return "division by zero"
        case OverflowError() | decimal.Overflow():
            return "a number or date is out of range"
        case decimal.DecimalException():
            return "the result is not a number of at most 28 digits"
        case RecursionError():
            return "a value is nested too deeply"
        case NameError(name=str(name)):
            return f"the variable {name!r} is not set"
        case KeyError():
            return f"there is no key {error!s:.60}"
    return str(error)[:300].removesuffix(".") or type(error).__name__
