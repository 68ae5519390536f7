"""A reader of tokens, for the languages that Python's own parser does not know."""

import ast
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn, TypeVar

from engine_ext.core.expressions.limits import MAX_BRACKETS, Refused, check_number
from engine_ext.core.expressions.nodes import Apply

_Item = TypeVar("_Item")

_TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\n]*|/\*.*?(?:\*/|\Z))
    |(?P<number>(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?)
    |(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    |(?P<word>[^\W\d]\w*)
    |(?P<quoted>`[^`]+`)
    |(?P<symbol>\.\.|\*\*|&&|\|\||[<>=!+]=|.)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "'": "'", "\\": "\\"}


class Lexeme(NamedTuple):
    kind: str
    text: str
    start: int


class Lexer:
    """Reads on demand, so that text after an embedded expression is never taken for code."""

    def __init__(self, text: str, start: int = 0) -> None:
        self.text = text
        self._depth = 0
        self.move_to(start)

    def token_at(self, position: int) -> Lexeme:
        while found := _TOKEN.match(self.text, position):
            if found.lastgroup != "skip":
                return Lexeme(str(found.lastgroup), found[0], position)
            position = found.end()
        return Lexeme("end", "", position)

    def move_to(self, position: int) -> None:
        self.token = self.token_at(position)

    def peek(self) -> Lexeme:
        return self.token_at(self.token.start + len(self.token.text))

    def take(self) -> str:
        text, self.token = self.token.text, self.peek()
        return text

    def accept(self, *texts: str) -> str | None:
        return self.take() if self.token.text in texts else None

    def expect(self, *texts: str) -> str:
        return self.accept(*texts) or self.fail(" or ".join(map(repr, texts)))

    def expect_end(self) -> None:
        if self.token.kind != "end":
            self.fail("the end")

    def fail(self, expected: str) -> NoReturn:
        found = repr(self.token.text[:30]) if self.token.text else "the end"
        raise SyntaxError(
            f"expected {expected} but found {found} at position {self.token.start + 1}"
        )

    def nested(self, read: Callable[[], ast.expr]) -> ast.expr:
        if self._depth > MAX_BRACKETS:
            raise Refused(f"it is nested more than {MAX_BRACKETS} levels deep")
        self._depth += 1
        node = read()
        self._depth -= 1
        return node

    def listed(self, read: Callable[[], _Item], closing: str) -> list[_Item]:
        items: list[_Item] = []
        while not self.accept(closing):
            if items and not self.accept(","):
                self.fail(f"',' or {closing!r}")
            items.append(read())
        return items

    def separated(self, read: Callable[[], _Item], *separators: str) -> list[_Item]:
        items = [read()]
        while self.accept(*separators):
            items.append(read())
        return items

    def chain(
        self, operators: Mapping[str, Callable[..., Any]], operand: Callable[[], ast.expr]
    ) -> ast.expr:
        """Operators of one precedence, applied from the left."""
        node = operand()
        while self.token.text in operators:
            node = Apply(operators[self.take()], node, operand())
        return node

    def number(self) -> ast.Constant:
        """A float where it prints as written, else a Decimal."""
        text = self.take()
        exact = Decimal(text)
        check_number(exact)
        value: Any = int(text) if text.isdigit() else float(text)
        return ast.Constant(value if Decimal(repr(value)) == exact else exact)  # type: ignore[arg-type]

    def string(self) -> str:
        text = re.sub(_ESCAPE, _unescape, self.take()[1:-1])
        return text.encode("utf-16", "surrogatepass").decode("utf-16")  # joins escaped pairs


def _unescape(found: re.Match[str]) -> str:
    code = found[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, found[0])
