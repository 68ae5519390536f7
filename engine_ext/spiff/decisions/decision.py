"""A decision, and what comes of making it."""

import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, cast

from msgspec import Struct

from engine_ext.core.expressions import Expression, ExpressionError
from engine_ext.core.expressions.compiled import storable
from engine_ext.core.expressions.limits import SMALL
from engine_ext.spiff.decisions.item_types import Typed

_AS_STORED = SMALL | {str}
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
    if expression.names and not expression.lenient and not tests_for_null(expression.text):
        expression.require(variables)


def value_of(expression: Expression, variables: Mapping[str, Any], now: datetime | None) -> Any:
    """A time of day or a span of months becomes text only when it leaves the last decision."""
    if expression.language == "feel":
        return expression.value(variables, now)
    return expression.evaluate(variables, now)


def result_of(
    expression: Expression | None, variables: Mapping[str, Any], now: datetime | None
) -> Any:
    if expression is None:
        return None
    result = value_of(expression, variables, now)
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
    inputs: tuple[Typed, ...] = field(default=(), repr=False)  # those that declare a type
    declared: Typed | None = field(default=None, repr=False)
    is_standard: bool = False  # an output's name then never hides a variable or a decision

    def decide(self, variables: Mapping[str, Any], now: datetime | None = None) -> DecisionResult:
        """Raises ExpressionError. Never changes `variables`."""
        outcomes: dict[Decision, DecisionResult] = {}
        try:
            for decision in (*self.required, self):
                outcomes[decision] = decision._make(decision._see(variables, outcomes), now)
            return _stored(outcomes[self])
        except (ExpressionError, RecursionError) as error:
            cause = "a value is nested too deeply." if isinstance(error, RecursionError) else error
            raise ExpressionError(f"Decision {decision.name!r}: {cause}") from None

    def _make(self, variables: Mapping[str, Any], now: datetime | None) -> DecisionResult:
        for each in self.inputs:
            given = variables.get(each.name)
            if (value := each.fit(given, now)) is not given:
                variables = {**variables, each.name: value}
        outcome = self.logic.decide(variables, now)
        if (
            not self.declared
            or (result := self.declared.fit(outcome.result, now)) is outcome.result
        ):
            return outcome
        named = outcome.variables.items()
        written = {name: result if value is outcome.result else value for name, value in named}
        return DecisionResult(outcome.rules, written, result)

    def _see(
        self, variables: Mapping[str, Any], outcomes: Mapping["Decision", DecisionResult]
    ) -> Mapping[str, Any]:
        """DMN finds a result by the decision's name, Camunda 8 by its id, 7 by output name."""
        if not self.required:
            return variables
        results: dict[str, Any] = {}
        outputs: dict[str, Any] = {} if self.is_standard else results
        for decision in self.required:
            outcome = outcomes[decision]
            results |= dict.fromkeys(
                (decision.id, decision.name, decision.variable), outcome.result
            )
            outputs |= outcome.variables
        return ChainMap(results, cast("dict[str, Any]", variables), outputs)


def _stored(outcome: DecisionResult) -> DecisionResult:
    result = outcome.result
    values = result.values() if type(result) is dict else (result,)
    if len(outcome.rules) < 2 and _AS_STORED.issuperset(map(type, values)):
        return outcome
    rules = [FiredRule(rule.id, rule.label, storable(rule.outputs)) for rule in outcome.rules]
    return DecisionResult(rules, storable(outcome.variables), storable(result))
