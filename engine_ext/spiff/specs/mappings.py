"""Values that a diagram passes into and out of an element."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from engine_ext.core.expressions import ExpressionError


class Value(Protocol):
    def evaluate(self, variables: Mapping[str, Any], now: datetime | None = None) -> Any: ...


@dataclass(frozen=True, slots=True)
class Constant:
    value: Any

    def evaluate(self, variables: Mapping[str, Any], now: datetime | None = None) -> Any:
        return self.value


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable by its name, which need not be a name in any expression language."""

    name: str
    required: bool = True

    def evaluate(self, variables: Mapping[str, Any], now: datetime | None = None) -> Any:
        if self.required and self.name not in variables:
            raise ExpressionError(f"The variable {self.name!r} is not set.")
        return variables.get(self.name)


@dataclass(frozen=True, slots=True)
class OrNull:
    """For what the other engine works out only if its Java code asks, and may read a bean in."""

    value: Value

    def evaluate(self, variables: Mapping[str, Any], now: datetime | None = None) -> Any:
        try:
            return self.value.evaluate(variables, now)
        except ExpressionError:
            return None


class Everything:
    def evaluate(self, variables: Mapping[str, Any], now: datetime | None = None) -> dict[str, Any]:
        """All variables, without Camunda 7's built-in one."""
        return {name: value for name, value in variables.items() if name != "execution"}


@dataclass(frozen=True, slots=True)
class ListOf:
    items: tuple[Value, ...]

    def evaluate(self, variables: Mapping[str, Any], now: datetime | None = None) -> list[Any]:
        return [item.evaluate(variables, now) for item in self.items]


@dataclass(frozen=True, slots=True)
class MapOf:
    entries: tuple[tuple[Value, Value], ...]

    def evaluate(self, variables: Mapping[str, Any], now: datetime | None = None) -> dict[str, Any]:
        result = {}
        for key, value in self.entries:
            if type(name := key.evaluate(variables, now)) not in (str, int):
                raise ExpressionError(f"The key of a map must be text, not {name!r:.60}.")
            result[str(name)] = value.evaluate(variables, now)
        return result


@dataclass(frozen=True, slots=True)
class Assignments:
    """Values by target. A target is a path, so `("a", "b")` sets the key b of the variable a."""

    targets: tuple[tuple[tuple[str, ...], Value], ...] = ()
    chained: bool = False  # whether a value may read the targets before it

    def __bool__(self) -> bool:
        return bool(self.targets)

    def evaluate(self, variables: Mapping[str, Any], now: datetime | None = None) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for path, value in self.targets:
            visible = {**variables, **result} if self.chained and result else variables
            name = path[0]
            before = result.get(name, variables.get(name))
            result[name] = _with(before, path[1:], value.evaluate(visible, now))
        return result


def _with(whole: Any, path: tuple[str, ...], value: Any) -> Any:
    if not path:
        return value
    parts = whole if isinstance(whole, dict) else {}
    return {**parts, path[0]: _with(parts.get(path[0]), path[1:], value)}
