"""How wide an interval must be, to hold however often it is looked at."""

import math

CONFIDENCE = 0.95
_MIXTURE = 10  # cases; the boundary is tightest at about ten times as many


def standard_errors(cases: int) -> float:
    """Robbins' normal mixture boundary, in place of the 1.96 of a single look.

    >>> [round(standard_errors(cases), 1) for cases in (10, 100, 10_000)]
    [3.7, 3.0, 3.6]
    """
    growth = 1 + cases / _MIXTURE
    return math.sqrt(growth / (growth - 1) * math.log(growth / (1 - CONFIDENCE) ** 2))
