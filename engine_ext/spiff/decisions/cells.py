"""Finding out which language a decision's cells are in, and compiling them."""

import ast
import re
from collections.abc import Iterable
from functools import cache

from lxml.etree import _Element
from msgspec import Struct

from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import Expression, Language, compile_cell, juel
from engine_ext.core.expressions.feel import Setting
from engine_ext.core.expressions.feel_dialects import Dialect
from engine_ext.core.expressions.nodes import Filter
from engine_ext.core.expressions.trusted import unknown_calls

_LANGUAGES: tuple[Language, ...] = ("feel", "python", "juel")
_PLATFORM = "{http://camunda.org/schema/modeler/1.0}executionPlatform"
# To FEEL and Python alike, `> 1,500` is "more than 1, or 500".
_GROUPED_NUMBER = re.compile(
    r"(?:[<>]=?\s*-?\d{1,3}(?:,\d{3})+|-?\d{1,3},0\d\d(?:,\d{3})*)(?:\.\d+)?"
)


def dialect_of(root: _Element) -> Dialect:
    """Camunda's modeler and SpiffWorkflow's share an editor, which leaves its mark on a file."""
    if root.get(_PLATFORM) == "Camunda Cloud":
        return "camunda8"
    marks = " ".join((root.get("namespace", ""), root.get("exporter", ""), *root.nsmap.values()))
    by_editor = re.search("camunda|bpmn.io|dmn-js|spiff", marks.lower())
    return "standard" if root.get("namespace") and not by_editor else "usual"


class Reading(Struct, frozen=True):
    """How the cells of one decision are read."""

    feel: Setting
    trusted: bool
    first_edition: (
        bool  # stored by 0.1 or 0.2, whose choice of language and lack of checks it keeps
    )

    def language_at(self, element: _Element) -> str:
        """The one that holds for the element's cells unless they name their own, if any does."""
        if self.first_edition:
            declared = element.getroottree().getroot().get("expressionLanguage", "")
            return "" if "feel" in declared.lower() else declared
        named = (each.get("expressionLanguage") for each in (element, *element.iterancestors()))
        return next(filter(None, named), "")


class Source(Struct, frozen=True):
    text: str
    declared: str  # the expression language that its element names, if any
    tested: str | None = None  # in a cell of unary tests, the second name of `?`

    @classmethod
    def of(cls, element: _Element | None, tested: str | None = None) -> "Source | None":
        """None for a cell that is empty or holds a dash."""
        if element is None:
            return None
        text = str(element.xpath("string(*[local-name()='text'])")).strip()
        declared = element.get("expressionLanguage", "")
        return None if text in ("", "-") else cls(text, declared, tested)


class Compiler:
    """A declared language is final. Without one, cells are FEEL unless they can only be Python.

    SpiffWorkflow's editor saves Python without saying so. A cell that both languages can read
    follows its neighbours, and is refused where that guess would decide which item `xs[1]` is.
    """

    def __init__(self, holder: _Element, sources: Iterable[Source], reading: Reading) -> None:
        self._reading = reading
        self._default = reading.language_at(holder)
        self._attempt = cache(self._compile_as)
        sources = list(dict.fromkeys(sources))
        unnamed = [source for source in sources if not (source.declared or self._default)]
        self._python_cell = next((each for each in unnamed if self._is_only(each, "python")), None)
        is_python = self._python_cell is not None
        if reading.first_edition:
            is_python |= any("python" in source.declared.lower() for source in sources)
        elif is_python:
            is_python = not any(self._is_only(source, "feel") for source in unnamed)
        is_table = holder.tag.endswith("decisionTable")
        if reading.feel.dialect == "standard" and not (is_python and is_table):
            self._default = self._default or "feel"
        self._order: tuple[Language, ...] = ("python", "feel") if is_python else ("feel", "python")

    def _reads(self, source: Source, language: Language) -> bool:
        return isinstance(self._attempt(source, language), Expression)

    def _is_only(self, source: Source, language: Language) -> bool:
        other: Language = "feel" if language == "python" else "python"
        is_juel = juel.OPENING.match(source.text)
        return not is_juel and not self._reads(source, other) and self._reads(source, language)

    def _compile_as(self, source: Source, language: Language) -> Expression | str:
        """The expression, or what is wrong with it."""
        try:
            cell = compile_cell(
                source.text,
                language,
                tested=source.tested,
                trusted=self._reading.trusted,
                setting=self._reading.feel,
            )
        except InvalidInput as error:
            return str(error)
        is_checked = self._reading.trusted and not self._reading.first_edition
        if language == "python" and is_checked and (names := unknown_calls(source.text)):
            return f"There is no function {', '.join(names)}."
        return cell

    def compile(self, source: Source) -> Expression:
        if _GROUPED_NUMBER.fullmatch(source.text):
            raise InvalidInput(
                f"`{source.text[:60]}` is ambiguous. Write a number without commas, "
                "or put a space after the comma in a list."
            )
        declared = source.declared or self._default
        if juel.OPENING.match(source.text) and (not declared or self._reading.first_edition):
            return self._first_of(source, ("juel",))
        if not declared:
            self._refuse_a_guessed_index(source)
            return self._first_of(source, self._order)
        if languages := tuple(name for name in _LANGUAGES if name in declared.lower()):
            return self._first_of(source, languages)
        raise InvalidInput(
            f"The expression language {declared!r} is not supported; use FEEL, Python or JUEL."
        )

    def compile_values(self, text: str, tested: str | None = None) -> Expression:
        """Modelers write a column's values in FEEL, whatever the language of its cells."""
        return self._first_of(Source(text, "", tested), ("feel", "python"))

    def _first_of(self, source: Source, languages: tuple[Language, ...]) -> Expression:
        for language in languages:
            if isinstance(attempt := self._attempt(source, language), Expression):
                return attempt
        may_be_python = languages == ("feel",) and self._reads(source, "python")
        advice = ' If it is Python, declare expressionLanguage="python".' if may_be_python else ""
        raise InvalidInput(f"{self._attempt(source, languages[0])}{advice}")

    def _refuse_a_guessed_index(self, source: Source) -> None:
        if self._python_cell is None or self._reading.first_edition:
            return
        as_feel = self._attempt(source, "feel")
        if isinstance(as_feel, Expression) and _indexes(as_feel) and self._reads(source, "python"):
            raise InvalidInput(
                f"`{source.text[:60]}` is ambiguous: FEEL counts from 1, but "
                f"`{self._python_cell.text[:60]}` is Python, which counts from 0. Write that cell "
                'in FEEL, or add expressionLanguage="python" to the file\'s definitions.'
            )


def _indexes(expression: Expression) -> bool:
    """Whether it may pick an item from the front. Both languages count from the end alike."""
    assert expression.tree
    selectors = (node.selector for node in ast.walk(expression.tree) if isinstance(node, Filter))
    return not all(isinstance(s, ast.Constant) and str(s.value).startswith("-") for s in selectors)
