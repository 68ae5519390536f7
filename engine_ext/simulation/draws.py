"""Random values that depend only on the seed and on what they are for.

Case 17's theory test takes the same time whichever version, router or adaptation is being tried,
so two runs differ only by what was changed between them.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from hashlib import blake2b
from itertools import accumulate
from statistics import NormalDist
from typing import Any, NamedTuple

from engine_ext.core.durations import parse_duration
from engine_ext.core.expressions import compile_expression
from engine_ext.simulation.toml_entries import Entry

LONGEST_SPAN = timedelta(days=36525)


def luck(*purpose: object) -> float:
    """Uniform between 0 and 1, both excluded, and the same for the same purpose."""
    digest = blake2b(repr(purpose).encode(), digest_size=6).digest()
    return (int.from_bytes(digest) + 0.5) / 2**48


class Situation(NamedTuple):
    luck: float
    variables: Mapping[str, Any]
    now: datetime
    unit: timedelta


Draw = Callable[[Situation], Any]


def read_draw(entry: Entry) -> Draw:
    """A constant, or a table that names one way to draw."""
    if not isinstance(entry.value, dict):
        return lambda _: entry.value
    if "by" in entry.value:
        return _by_variable(entry)
    table = entry.table([*_WAYS, "by", "round"])
    ways = [name for name in table if name != "round"]
    if len(ways) != 1:
        raise entry.error(f"name exactly one of {', '.join(_WAYS)}, by.")
    draw = _WAYS[ways[0]](table[ways[0]])
    if "round" not in table:
        return draw
    digits = table["round"].whole_number(0, 15) or None
    return lambda situation: round(entry.holding(draw(situation)).number(), digits)


def read_number(entry: Entry) -> Callable[[Situation], float]:
    if not isinstance(entry.value, dict):
        entry.number()
    draw = read_draw(entry)
    return lambda situation: entry.holding(draw(situation)).number()


def read_span(entry: Entry) -> Callable[[Situation], timedelta]:
    """A draw of time: a number of the scenario's units, or a duration such as "PT2H"."""
    draw = read_draw(entry)

    def span(situation: Situation) -> timedelta:
        drawn = entry.holding(draw(situation))
        if isinstance(drawn.value, str):
            return read_duration(drawn)
        return situation.unit * drawn.number(0, LONGEST_SPAN / situation.unit)

    return span


def read_duration(entry: Entry) -> timedelta:
    text = entry.text()
    with entry.blamed():
        span = parse_duration(text)
    if not timedelta(0) <= span <= LONGEST_SPAN:
        raise entry.error("must be between nothing and a hundred years.")
    return span


def _by_variable(entry: Entry) -> Draw:
    table = entry.table(("by", "cases", "otherwise"))
    name = table["by"].text()
    cases = {value: read_draw(case) for value, case in entry.require("cases").table().items()}
    otherwise = read_draw(table["otherwise"]) if "otherwise" in table else None

    def draw(situation: Situation) -> Any:
        value = situation.variables.get(name)
        spelled = str(value).lower() if isinstance(value, bool) else str(value)
        if chosen := cases.get(spelled, otherwise):
            return chosen(situation)
        found = f"is {spelled!r}" if name in situation.variables else "is not set"
        raise entry.error(f"{name} {found}, which has no case here. Add one, or 'otherwise'.")

    return draw


def _choice(entry: Entry) -> Draw:
    if isinstance(entry.value, list):
        options, weights = entry.value, [1.0] * len(entry.value)
    else:
        options = list(entry.table())
        weights = [weight.number(0) for weight in entry.table().values()]
    edges = list(accumulate(weights))
    if not any(weights):
        raise entry.error("give at least one option with a weight above 0.")
    return lambda situation: options[bisect_right(edges, situation.luck * edges[-1])]


def _chance(entry: Entry) -> Draw:
    chance = entry.number(0, 1)
    return lambda situation: situation.luck < chance


def _quantiles(entry: Entry) -> Draw:
    points = [point.number() for point in entry.items()]
    if len(points) < 2 or points != sorted(points):
        raise entry.error("give two or more numbers, from low to high.")

    def draw(situation: Situation) -> float:
        share, step = math.modf(situation.luck * (len(points) - 1))
        low, high = points[int(step) : int(step) + 2]
        return low + (high - low) * share

    return draw


def _uniform(entry: Entry) -> Draw:
    if len(list(entry.items())) != 2:
        raise entry.error("give the lowest and the highest value, as in [1, 3].")
    return _quantiles(entry)


def _exponential(entry: Entry) -> Draw:
    mean = entry.number(0)
    return lambda situation: -mean * math.log1p(-situation.luck)


def _lognormal(entry: Entry) -> Draw:
    entry.table(("median", "sigma"))
    median, sigma = entry.require("median").number(0), entry.require("sigma").number(0, 10)
    return lambda situation: median * math.exp(sigma * NormalDist().inv_cdf(situation.luck))


def _after(entry: Entry) -> Draw:
    span = read_span(entry)
    return lambda situation: situation.now + span(situation)


def _expression(entry: Entry) -> Draw:
    text = entry.text()
    with entry.blamed():
        expression = compile_expression(text)

    def draw(situation: Situation) -> Any:
        with entry.blamed():
            return expression.evaluate(situation.variables, situation.now)

    return draw


_WAYS: dict[str, Callable[[Entry], Draw]] = {
    "choice": _choice,
    "chance": _chance,
    "uniform": _uniform,
    "exponential": _exponential,
    "lognormal": _lognormal,
    "quantiles": _quantiles,
    "after": _after,
    "expression": _expression,
}
