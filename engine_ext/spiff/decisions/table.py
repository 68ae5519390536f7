"""Matching a decision table's rules, and combining their outputs by its hit policy."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from engine_ext.core.expressions import Expression, ExpressionError, compile_expression
from engine_ext.spiff.decisions.decision import (
    DecisionResult,
    FiredRule,
    require,
    result_of,
    value_of,
)
from engine_ext.spiff.decisions.item_types import AllowedValues

SINGLE_HIT = ("UNIQUE", "FIRST", "PRIORITY", "ANY")
MULTIPLE_HIT = ("COLLECT", "RULE ORDER", "OUTPUT ORDER")
BY_PRIORITY = ("PRIORITY", "OUTPUT ORDER")
AGGREGATIONS = {
    name: compile_expression(f"={name.lower()}(outputs)") for name in ("SUM", "MIN", "MAX", "COUNT")
}


class Input(Struct, frozen=True, eq=False):
    expression: Expression | None
    from_text: Callable[[str], Any] | None  # a form may send a number or a boolean as text
    optional: bool  # some rule asks for null, so a missing variable is no mistake
    allowed: AllowedValues | None


class Output(Struct, frozen=True):
    name: str
    default: Expression | None
    priorities: list[Any]  # the highest first
    allowed: AllowedValues | None


class Cell(Struct, frozen=True, eq=False):
    input: Input
    tests: Expression
    texts: frozenset[str] | None  # where it only lists texts, a look-up answers it


class Rule(Struct, frozen=True):
    id: str
    label: str
    row: int
    cells: tuple[Cell, ...]  # without those that hold `-`
    outputs: tuple[Expression | None, ...]

    def __str__(self) -> str:
        return f"{self.label} (row {self.row})"


class _Matcher:
    """Works out each input and each distinct cell once, and only when a rule needs it."""

    def __init__(self, variables: Mapping[str, Any], now: datetime | None) -> None:
        self._variables = variables
        self._now = now
        self._values: dict[Input, Any] = {}
        self._verdicts: dict[Cell, bool] = {}

    def check(self, column: Input) -> None:
        """Also where no rule reads the column. Null is left to the rules."""
        assert column.allowed
        assert column.expression
        try:
            value = self._values[column] = self._read(column)
        except ExpressionError:
            return  # which a rule that needs the value raises again
        if value is not None and not column.allowed.hold(value, self._variables, self._now):
            raise ExpressionError(f"`{column.expression.text:.60}` is not among {column.allowed}.")

    def matches(self, rule: Rule) -> bool:
        """A cell that fails is an error only if no other cell rules the rule out."""
        failure = None
        for cell in rule.cells:
            try:
                if not self._holds(cell):
                    return False
            except ExpressionError as error:
                failure = failure or error
        if failure:
            raise ExpressionError(f"rule {rule}: {failure}")
        return True

    def _holds(self, cell: Cell) -> bool:
        if cell.input not in self._values:
            self._values[cell.input] = self._read(cell.input)
        value = self._values[cell.input]
        if cell.texts is not None and type(value) is str:
            return value in cell.texts
        if cell not in self._verdicts:
            if cell.tests.names:
                require(cell.tests, self._variables)
            self._verdicts[cell] = cell.tests.accepts(value, self._variables, self._now)
        return self._verdicts[cell]

    def _read(self, column: Input) -> Any:
        if column.expression is None:
            return None
        value = value_of(column.expression, self._variables, self._now)
        if value is None and not column.optional:
            require(column.expression, self._variables)
        if column.from_text and isinstance(value, str):
            return column.from_text(value)
        return value


class DecisionTable(Struct, frozen=True):
    policy: str
    aggregation: str | None
    outputs: tuple[Output, ...]
    rules: tuple[Rule, ...]
    otherwise: Rule | None  # fires only when no other rule does
    limited: tuple[Input, ...]  # the inputs that list their allowed values

    def decide(self, variables: Mapping[str, Any], now: datetime | None) -> DecisionResult:
        hits = [(rule, self._fire(rule, variables, now)) for rule in self._match(variables, now)]
        if self.policy == "ANY" and any(fired.outputs != hits[0][1].outputs for _, fired in hits):
            rules = _listed([rule for rule, _ in hits])
            raise ExpressionError(f"the hit policy is ANY, but rules {rules} disagree.")
        if self.policy in BY_PRIORITY:
            hits.sort(key=lambda hit: self._rank(*hit))
        fired = [fired for _, fired in (hits[:1] if self.policy == "PRIORITY" else hits)]
        rows = [rule.outputs for rule in fired]
        if not rows and any(output.default for output in self.outputs):
            rows = [self._row([output.default for output in self.outputs], variables, now)]
        named, result = self._combine(rows, variables)
        return DecisionResult(fired, _nested(named, variables), result)

    def _match(self, variables: Mapping[str, Any], now: datetime | None) -> list[Rule]:
        matcher, matched = _Matcher(variables, now), []
        for column in self.limited:
            matcher.check(column)
        for rule in filter(matcher.matches, self.rules):
            matched.append(rule)
            if self.policy == "FIRST":
                break
        if self.policy == "UNIQUE" and len(matched) > 1:
            raise ExpressionError(
                f"the hit policy is UNIQUE, but rules {_listed(matched)} match. "
                "Remove the overlap, or choose the hit policy FIRST."
            )
        return [self.otherwise] if self.otherwise and not matched else matched

    def _fire(self, rule: Rule, variables: Mapping[str, Any], now: datetime | None) -> FiredRule:
        try:
            return FiredRule(rule.id, rule.label, self._row(rule.outputs, variables, now))
        except ExpressionError as error:
            raise ExpressionError(f"rule {rule}: {error}") from None

    def _row(
        self,
        entries: Sequence[Expression | None],
        variables: Mapping[str, Any],
        now: datetime | None,
    ) -> dict[str, Any]:
        row = {}
        for output, entry in zip(self.outputs, entries, strict=True):
            value = row[output.name] = result_of(entry, variables, now)
            allowed = output.allowed
            if allowed and value is not None and not allowed.hold(value, variables, now):
                raise ExpressionError(f"the output {output.name!r} is not among {allowed}.")
        return row

    def _rank(self, rule: Rule, fired: FiredRule) -> list[int]:
        ranks = []
        for output in self.outputs:
            if output.priorities:
                if fired.outputs[output.name] not in output.priorities:
                    raise ExpressionError(
                        f"rule {rule} gives {output.name!r} a value that is not among its "
                        "output values, so it has no priority."
                    )
                ranks.append(output.priorities.index(fired.outputs[output.name]))
        return ranks

    def _combine(
        self, rows: list[dict[str, Any]], variables: Mapping[str, Any]
    ) -> tuple[dict[str, Any], Any]:
        """The result by output name, and as one value."""
        names = [output.name for output in self.outputs]
        if self.policy in SINGLE_HIT:
            named: dict[str, Any] = dict(rows[0]) if rows else dict.fromkeys(names)
            whole: Any = named if rows else None
        else:
            named = {name: [row[name] for row in rows] for name in names}
            whole = rows
        if self.aggregation:
            given = [value for value in named[names[0]] if value is not None]
            named[names[0]] = AGGREGATIONS[self.aggregation].value(
                variables, None, {"outputs": given}
            )
        return named, named[names[0]] if len(names) == 1 else whole


def _listed(rules: list[Rule]) -> str:
    names = [str(rule) for rule in rules[:10]]
    if len(rules) > 10:
        names.append(f"{len(rules) - 10} more")
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _nested(named: dict[str, Any], variables: Mapping[str, Any]) -> dict[str, Any]:
    """An output named `order.discount` sets that key in a copy of `order`."""
    written: dict[str, Any] = {}
    for name, value in named.items():
        if "." not in name:
            written[name] = value
            continue
        first, *path = name.split(".")
        written[first] = _with(written.get(first, variables.get(first)), path, value)
    return written


def _with(owner: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    entries = owner if isinstance(owner, dict) else {}
    return {**entries, path[0]: _with(entries.get(path[0]), path[1:], value)}
