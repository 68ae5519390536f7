"""Turns settings from a call, a form or a diagram into a PPI, or says what is wrong."""

import re
from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, get_args

from msgspec.structs import replace

from engine_ext.core.durations import parse_duration
from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import compile_expression
from engine_ext.core.terms import is_working_term, parse_term
from engine_ext.core.text import filled_in, located, one_of
from engine_ext.ppis.definition import ISO_DURATION, Better, Ppi, as_number

# What each measure needs beside the settings that all share.
_NEEDS = {
    "duration": (),
    "between": ("start", "end"),
    "count": ("element",),
    "variable": ("variable",),
    "expression": ("expression",),
    "reported": ("wait",),
}
_SHARED = ("measure", "better", "target", "default")
_WORKED_OUT = ("calendar", "expects_span", "steps")  # they show in a definition that is read back
_NAME = re.compile(r"\w[\w -]{0,79}")
_LONGEST_WAIT = timedelta(days=3650)


def make_ppi(name: str, **settings: Any) -> Ppi:
    """Empty settings count as not given, and `measure` may be left to follow from the others."""
    return _make(name, settings, deployed=False)


def _make(name: str, settings: Mapping[str, Any], *, deployed: bool) -> Ppi:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInput(
            f"{name!r:.90} cannot name a PPI: use up to 80 letters, digits, spaces, '_' and '-'."
        )
    with located(f"PPI {name!r}"):
        given = filled_in({key: settings[key] for key in settings if key not in _WORKED_OUT})
        ppi = _build(name, dict(given))
        try:
            return _in_one_unit(ppi, given)
        except InvalidInput:
            if deployed:  # from before units were checked; it can still be activated
                return ppi
            raise


def ppis_in(properties: Mapping[str, str], *, deployed: bool = False) -> list[Ppi]:
    """The PPIs that a diagram sets with properties such as `ppi.cycle_time.target`."""
    settings: dict[str, dict[str, str]] = defaultdict(dict)
    for key, value in properties.items():
        if key.startswith("ppi."):
            name, _, setting = key.removeprefix("ppi.").partition(".")
            if setting in ("", "name"):
                raise InvalidInput(
                    f"The property {key!r} needs a setting, as in ppi.{name}.target."
                )
            settings[name][setting] = value
    return [_make(name, given, deployed=deployed) for name, given in settings.items()]


def _build(name: str, given: dict[str, Any]) -> Ppi:
    implied = next((key for key, needs in _NEEDS.items() if given.keys() & needs), "duration")
    is_guessed = "measure" not in given and implied == "duration"
    measure = one_of("measure", str(given.get("measure", implied)).lower(), _NEEDS)
    if measure == "variable":
        given.setdefault("variable", name)
    working_time = _counts_working_time(given.pop("working_time", False), measure)
    for key in given:
        one_of(f"setting, for the measure {measure!r}, called", key, _SHARED + _NEEDS[measure])
    if "wait" in given:
        given["wait"] = _waiting_limit(given["wait"])
    for key in _NEEDS[measure]:
        if not isinstance(given.get(key), str):
            raise InvalidInput(f"The measure {measure!r} needs the setting {key!r}, as text.")
    if "better" not in given and measure in ("variable", "expression", "reported"):
        raise InvalidInput("Say which way is better: better='lower' or better='higher'.")
    is_time = measure in ("duration", "between")
    given["measure"] = measure
    given["better"] = one_of(
        "direction", str(given.get("better", "lower")).lower(), get_args(Better)
    )
    if is_guessed and given["better"] == "higher":
        raise InvalidInput(
            "Say what it measures, such as measure='variable'. If longer cases are better, "
            "say measure='duration'."
        )
    if "target" in given:
        given["target"] = _target(given["target"], is_time, working_time)
    if "default" in given:
        if measure == "reported":
            raise InvalidInput("A value that is never reported is left out; it takes no default.")
        given["default"] = amount(given["default"], is_time)
    if "expression" in given:
        compile_expression(given["expression"])
    return Ppi(name, working_time=working_time, **given)


def _in_one_unit(ppi: Ppi, given: Mapping[str, Any]) -> Ppi:
    """Puts a target or a default that is given as a duration into the unit of the values."""
    if ppi.is_time:
        return ppi
    if "default" in given:
        with located("The default"):
            ppi = replace(ppi, default=amount_of(ppi, given["default"]))
    if (span := _span(given.get("target"))) is None:
        return ppi
    with located("The target"):
        target = ppi.in_own_unit(span)
    if ppi.per_second is None:
        return replace(ppi, expects_span=True)
    return ppi if ppi.per_second == 1 else replace(ppi, target=target)


def amount_of(ppi: Ppi, given: object) -> float:
    """A fixed value, in the unit of this PPI's values."""
    span = _span(given)
    return amount(given, ppi.is_time) if span is None else ppi.in_own_unit(span)


def _counts_working_time(given: object, measure: str) -> bool:
    answer = one_of("working_time", str(given).lower(), ("true", "yes", "false", "no"))
    if answer in ("true", "yes") and measure not in ("duration", "between"):
        raise InvalidInput("Only a duration, or the time between two steps, counts working time.")
    return answer in ("true", "yes")


def amount(given: object, is_time: bool) -> float:
    """A fixed value of a PPI. A time must name its unit, and comes back in seconds."""
    span = _span(given)
    if is_time and span is None:
        raise InvalidInput(f"{given!r:.60} is no duration. Write it as 'P56D' or '4 hours'.")
    number = as_number(given if span is None else span)
    if number is None:
        raise InvalidInput("A number is missing.")
    return number


def _span(given: object) -> timedelta | None:
    if isinstance(given, timedelta):
        return given
    if not isinstance(given, str):
        return None
    if is_working_term(given):
        term = parse_term(given)
        return None if term.in_days else term.period.span
    try:
        return parse_duration(given)
    except InvalidInput:
        if ISO_DURATION.fullmatch(given):  # a slip such as "P56", not a variable's name
            raise
        return None


def _waiting_limit(given: object) -> str:
    seconds = amount(given, is_time=True)
    if not 0 < seconds <= _LONGEST_WAIT.total_seconds():
        raise InvalidInput("The waiting limit must be above zero and at most ten years.")
    return _as_iso(timedelta(seconds=seconds))


def _target(target: object, is_time: bool, working_time: bool) -> str | float:
    span = _span(target)
    if is_time and isinstance(target, str) and is_working_term(target):
        if span is None or not working_time:  # its length differs from case to case
            return " ".join(target.split())
    elif working_time and span and isinstance(target, str) and parse_term(target).in_days:
        raise InvalidInput(f"Write the target {target!r} in working days or working hours.")
    if working_time and span is not None:
        return f"PT{span.total_seconds():.0f}S"
    if span is not None:
        return _as_iso(span)
    if not isinstance(target, str) or re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", target):
        return amount(target, is_time)
    try:
        uses_case_data = bool(compile_expression(target).names)
    except InvalidInput:
        uses_case_data = False
    if not uses_case_data:
        fixed = "a duration such as 'P56D'" if is_time else "a number"
        raise InvalidInput(
            f"The target {target!r:.60} is neither {fixed} nor an expression over case data."
        )
    return target


def _as_iso(span: timedelta) -> str:
    if span < timedelta(0):
        raise InvalidInput("A duration cannot be negative.")
    if span == timedelta(days=span.days):
        return f"P{span.days}D"
    return f"PT{span.total_seconds():f}".rstrip("0").rstrip(".") + "S"
