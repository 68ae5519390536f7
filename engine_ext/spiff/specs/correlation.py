"""How a diagram says which message belongs to which case, or to which item of a case."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import msgspec

from engine_ext.core.errors import EngineError
from engine_ext.core.text import MAX_NAME
from engine_ext.spiff.specs.mappings import Value
from engine_ext.spiff.tokens import Failure, Token, Variables

_CONVERSATION = "conversation"


@dataclass(frozen=True, slots=True)
class Correlation:
    """Camunda 8 works a key out of the case's variables, and the sender names it.

    SpiffWorkflow and BPMN read properties from each message. A case remembers those of the
    messages that it has sent and taken, and then waits only for messages that agree with them.
    """

    key: Value | None = None
    properties: Mapping[str, Value] = field(default_factory=dict)  # read from a message
    groups: tuple[tuple[str, ...], ...] = ()  # of properties that together name a conversation
    expected: Mapping[str, Value] = field(default_factory=dict)  # read from the case's variables

    def of_payload(self, payload: Variables) -> list[str]:
        """The correlations that a message bears in its own variables."""
        return list(self._complete(_read(self.properties, payload)))

    def of_variables(self, variables: Variables) -> list[str]:
        """Those that a case's own variables give, where no token is left to ask."""
        if self.key:
            return list(_read({"": self.key}, variables).values())
        return list(self._complete(_read(self.expected, variables)))

    def of_wait(self, token: Token) -> str | None:
        engine = token.workflow.script_engine
        if self.key:
            found = engine.evaluate(token, self.key)
            if (text := as_key(found)) is None and (
                found is not None or not token.workflow.host.key
            ):
                raise Failure(f"The correlation key must be text or a number, not {found!r:.60}.")
            return text  # without one, the case's own key still finds it
        known: dict[str, str] = {}
        for holder in reversed(list(_holders(token, to_root=True))):
            known |= holder.internal_data.get(_CONVERSATION, {})
        for name, value in self.expected.items():
            if (text := as_key(engine.evaluate(token, value))) is not None:
                known[name] = text
        return next(self._complete(known), None)

    def of_throw(self, token: Token, payload: Variables) -> list[str]:
        self.remember(token, payload)
        with suppress(Failure):  # only the receiver needs to have its variables
            if self.key and (
                text := as_key(token.workflow.script_engine.evaluate(token, self.key))
            ):
                return [text]
        return self.of_payload(payload)

    def remember(self, token: Token, payload: Variables) -> None:
        if found := _read(self.properties, payload):
            for holder in _holders(token, to_root=False):
                memory = holder.internal_data
                memory[_CONVERSATION] = memory.get(_CONVERSATION, {}) | found

    def _complete(self, known: Mapping[str, str]) -> Iterator[str]:
        for group in self.groups:
            if all(name in known for name in group):
                texts = [known[name] for name in group]
                yield texts[0] if len(texts) == 1 else msgspec.json.encode(texts).decode()


def _read(properties: Mapping[str, Value], variables: Variables) -> dict[str, str]:
    found = {}
    for name, value in properties.items():
        with suppress(EngineError):  # a message may lack a property
            if (text := as_key(value.evaluate(variables))) is not None:
                found[name] = text
    return found


def _holders(token: Token, *, to_root: bool) -> Iterator[Token]:
    """The scopes around a token, innermost first. An item keeps its conversations to itself."""
    while token.parent is not None and (to_root or not token.task_spec.item_rule):
        token = token.parent
        yield token


def as_key(value: Any) -> str | None:
    if type(value) in (float, Decimal) and Decimal(value).is_finite() and value == int(value):
        value = int(value)
    text = str(value) if type(value) in (str, int, float, Decimal) else ""
    return text if 0 < len(text) <= MAX_NAME and "\0" not in text else None
