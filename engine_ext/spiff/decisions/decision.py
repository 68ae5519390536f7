"""A decision, and what comes of making it."""

import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, cast

from msgspec import Struct

from engine_ext.core.expressions import Expression, ExpressionError

_NULL = re.compile(r"\b(null|None|is defined|get or else)\b")


class FiredRule(Struct, frozen=True):
    id: str
    label: str  # its description or annotation if that is short, else its id
    outputs: dict[str, Any]


class DecisionResult(Struct, frozen=True):
    rules: list[FiredRule]  # of this decision, not of those it requires
    variables: dict[str, Any]  # the result by output name, ready to be written to a case
    result: Any  # as DMN defines it: a value, a dict of several outputs, or a list of either


def tests_for_null(text: str) -> bool:
    return _NULL.search(text) is not None


def require(expression: Expression, variables: Mapping[str, Any]) -> None:
    """FEEL would read a missing variable, or text that lacks its quotes, silently as null."""
    if expression.names and not tests_for_null(expression.text):
        expression.require(variables)


def result_of(
    expression: Expression | None, variables: Mapping[str, Any], now: datetime | None
) -> Any:
    if expression is None:
        return None
    result = expression.evaluate(variables, now)
    if result is None:
        require(expression, variables)
    return result


class Logic(Protocol):
    def decide(self, variables: Mapping[str, Any], now: datetime | None) -> DecisionResult: ...


class LiteralExpression(Struct, frozen=True):
    variable: str
    expression: Expression

    def decide(self, variables: Mapping[str, Any], now: datetime | None) -> DecisionResult:
        result = result_of(self.expression, variables, now)
        return DecisionResult([], {self.variable: result}, result)


@dataclass(frozen=True, slots=True, eq=False)
class Decision:
    """Immutable, and shared between threads."""

    id: str
    name: str
    variable: str
    logic: Logic = field(repr=False)
    # Every decision needed, directly or not, each after those that it needs itself.
    required: tuple["Decision", ...] = field(default=(), repr=False)

    def decide(self, variables: Mapping[str, Any], now: datetime | None = None) -> DecisionResult:
        """Raises ExpressionError. Never changes `variables`."""
        outcomes: dict[Decision, DecisionResult] = {}
        for decision in (*self.required, self):
            try:
                outcomes[decision] = decision.logic.decide(decision._see(variables, outcomes), now)
            except ExpressionError as error:
                raise ExpressionError(f"Decision {decision.name!r}: {error}") from None
        return outcomes[self]

    def _see(
        self, variables: Mapping[str, Any], outcomes: Mapping["Decision", DecisionResult]
    ) -> Mapping[str, Any]:
        """DMN finds a result by the decision's name, Camunda 8 by its id, 7 by output name."""
        if not self.required:
            return variables
        results: dict[str, Any] = {}
        for decision in self.required:
            outcome = outcomes[decision]
            results |= dict.fromkeys(
                (decision.id, decision.name, decision.variable), outcome.result
            )
            results |= outcome.variables
        return ChainMap(results, cast("dict[str, Any]", variables))
