"""Phrases that the answers share."""

from collections.abc import Sequence

from engine_ext.core.text import counted, number, percent, time_unit


def joined(parts: Sequence[str]) -> str:
    """
    >>> joined(["A", "B", "C"])
    'A, B and C'
    """
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def span_range(low: float, high: float) -> str:
    """
    >>> span_range(-1800, 9000)
    '-0.5 to 2.5 hours'
    """
    unit, size = time_unit(max(abs(low), abs(high)))
    return f"{number(round(low / size, 2) + 0)} to {number(round(high / size, 2) + 0)} {unit}s"


def cost(extra_people: int, extra_work_share: float) -> str:
    """
    >>> cost(1, 0), cost(0, 0.12), cost(0, 0)
    ('1 more person', 'up to 12% more work', 'no extra staff')
    """
    if extra_people:
        return counted(extra_people, "more person", "more people")
    if extra_work_share >= 0.005:
        return f"up to {percent(extra_work_share)} more work"
    if extra_work_share <= -0.005:
        return f"{percent(-extra_work_share)} less work"
    return "no extra staff"
