"""FEEL's functions that relate points and ranges, such as `before` and `overlaps`."""

from collections.abc import Callable
from typing import Any

from engine_ext.core.expressions.feel_operators import ORDERINGS, Range
from engine_ext.core.expressions.functions import Function

# A value, and 1 or -1 where the range only begins just above it or ends just below it.
_End = tuple[Any, int]
_Relation = Callable[[_End, _End, _End, _End], bool]


def _ends(value: Any) -> tuple[_End, _End]:
    span = value if type(value) is Range else Range(value, value)
    return (span.low, 0 if span.low_included else 1), (span.high, 0 if span.high_included else -1)


def _below(one: _End, other: _End) -> bool:
    less = ORDERINGS["<"](one[0], other[0])
    if less is None:
        raise TypeError
    return bool(less or (one[1] < other[1] and not ORDERINGS[">"](one[0], other[0])))


def _rising(*ends: _End) -> bool:
    return not any(map(_below, ends[1:], ends))


# Of a..b and c..d. Each has a second name for the relation of c..d to a..b.
_RELATIONS: dict[tuple[str, str], _Relation] = {
    ("before", "after"): lambda a, b, c, d: _below(b, c),
    ("meets", "met by"): lambda a, b, c, d: _rising(b, c, b),
    ("overlaps", "overlaps"): lambda a, b, c, d: _rising(a, d) and _rising(c, b),
    ("overlaps before", "overlaps after"): lambda a, b, c, d: _below(a, c) and _rising(c, b, d),
    ("during", "includes"): lambda a, b, c, d: _rising(c, a) and _rising(b, d),
    ("starts", "started by"): lambda a, b, c, d: _rising(a, c, a) and _rising(b, d),
    ("finishes", "finished by"): lambda a, b, c, d: _rising(b, d, b) and _rising(c, a),
    ("coincides", "coincides"): lambda a, b, c, d: _rising(a, c, a) and _rising(b, d, b),
}


def _relating(holds: _Relation, swapped: bool) -> Function:
    def apply(one: Any, other: Any) -> bool:
        first, second = (other, one) if swapped else (one, other)
        return holds(*_ends(first), *_ends(second))

    return apply


FUNCTIONS: dict[str, Function] = {
    f"{name}({parameters})": _relating(holds, swapped)
    for names, holds in _RELATIONS.items()
    for name, swapped in zip(names, (False, True), strict=True)
    for parameters in ("point1, point2", "range1, range2")
}
