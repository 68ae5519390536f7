"""Finding out which language a decision's cells are in, and compiling them."""

import re
from collections.abc import Collection, Iterable
from functools import cache

from lxml.etree import _Element
from msgspec import Struct

from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import Expression, Language, compile_cell

_LANGUAGES: tuple[Language, ...] = ("feel", "python", "juel")
# To FEEL and Python alike, `> 1,500` is "more than 1, or 500".
_GROUPED_NUMBER = re.compile(
    r"(?:[<>]=?\s*-?\d{1,3}(?:,\d{3})+|-?\d{1,3},0\d\d(?:,\d{3})*)(?:\.\d+)?"
)


def _text(element: _Element) -> str:
    return str(element.xpath("string(*[local-name()='text'])")).strip()


class Source(Struct, frozen=True):
    text: str
    declared: str  # the expression language that the file names for it, if any
    tested: str | None = None  # in a cell of unary tests, the second name of `?`

    @classmethod
    def of(cls, element: _Element | None, tested: str | None = None) -> "Source | None":
        """None for a cell that is empty or holds a dash."""
        if element is None or (text := _text(element)) in ("", "-"):
            return None
        declared = element.get("expressionLanguage")
        if not declared:  # modelers write FEEL here whatever the cells hold, so that says nothing
            default = element.getroottree().getroot().get("expressionLanguage", "")
            declared = "" if "feel" in default.lower() else default
        return cls(text, declared, tested)


class Compiler:
    """Cells are FEEL, unless one of them can only be Python.

    SpiffWorkflow's editor saves Python without saying so. One choice for the whole decision keeps
    a cell that both languages can read, such as `items[1]`, in the language of its neighbours.
    """

    def __init__(self, sources: Iterable[Source], names: Collection[str], trusted: bool) -> None:
        self._names = names
        self._trusted = trusted
        self._attempt = cache(self._compile_as)
        self._order: tuple[Language, ...] = ("feel", "python")
        if any(map(self._is_python, sources)):
            self._order = ("python", "feel")

    def _is_python(self, source: Source) -> bool:
        if source.declared:
            return "python" in source.declared.lower()
        return isinstance(self._attempt(source, "feel"), str) and not isinstance(
            self._attempt(source, "python"), str
        )

    def _compile_as(self, source: Source, language: Language) -> Expression | str:
        """The expression, or what is wrong with it."""
        try:
            return compile_cell(
                source.text,
                language,
                tested=source.tested,
                trusted=self._trusted,
                names=self._names,
            )
        except InvalidInput as error:
            return str(error)

    def compile(self, source: Source) -> Expression:
        if _GROUPED_NUMBER.fullmatch(source.text):
            raise InvalidInput(
                f"`{source.text[:60]}` is ambiguous. Write a number without commas, "
                "or put a space after the comma in a list."
            )
        languages = self._order
        if source.declared:
            languages = tuple(name for name in _LANGUAGES if name in source.declared.lower())
        if not languages:
            raise InvalidInput(
                f"The expression language {source.declared!r} is not supported; "
                "use FEEL, Python or JUEL."
            )
        for language in languages:
            if isinstance(attempt := self._attempt(source, language), Expression):
                return attempt
        raise InvalidInput(self._attempt(source, languages[0]))
