"""How wide an interval must be, to hold however often it is looked at."""

from engine_ext.routing import statistics

CONFIDENCE = 0.95
_USUAL_CASES = 100


def standard_errors(cases: int) -> float:
    return statistics.standard_errors(cases, 1 - CONFIDENCE, _USUAL_CASES)
