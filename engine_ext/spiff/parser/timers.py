"""Reads a timer event's date, duration or cycle."""

import re

from engine_ext.core.cron import as_spring, is_cron
from engine_ext.core.durations import UNTIL, parse_moment
from engine_ext.core.errors import InvalidInput
from engine_ext.core.terms import is_working_term
from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.dialects import dialect_of
from engine_ext.spiff.parser.extensions import read_properties
from engine_ext.spiff.parser.xml import BPMN, CAMUNDA, Xml, label, text
from engine_ext.spiff.specs.timers import Timer

_CYCLES = {"hourly": "R/PT1H", "daily": "R/P1D", "weekly": "R/P1W", "monthly": "R/P1M"}
_UNITS = {"second": "TS", "minute": "TM", "hour": "TH", "day": "D", "week": "W", "month": "M"}


def read_timer(place: Place, definition: Xml, key: str, starts_cases: bool) -> Timer:
    timer = _read_time(place, definition, key, starts_cases)
    timer.reads_spring = dialect_of(definition) == "camunda8"
    cycle = definition.find(BPMN + "timeCycle")
    end = "" if cycle is None else cycle.get(CAMUNDA + "endDate", "").strip()
    if not end or place.keeps_first_edition():
        return timer
    place = place.sparing_stored()
    try:
        if starts_cases or not re.search(r"[$#]\{", end):
            parse_moment(end)
        if starts_cases:  # its text alone says when cases start
            return Timer(key, timer.expression + UNTIL + end)
    except InvalidInput as error:
        place.refuse(f"The cycle's endDate: {error}")
    timer.end_at(place.template(end))
    return timer


def _read_time(place: Place, definition: Xml, key: str, starts_cases: bool) -> Timer:
    parts = definition.iterchildren(*(f"{BPMN}time{n}" for n in ("Date", "Duration", "Cycle")))
    source = next(filter(None, map(text, parts)), "") or _time_in_label(place)
    if quoted := re.fullmatch(r"""=?\s*(["'])([^"']*)\1""", source):
        source = quoted[2]
    if starts_cases and is_working_term(source):
        place.refuse("A timer that starts cases must be ISO 8601, not working time.")
    if is_cron(source):
        source = _in_its_spelling(place, source)
    try:
        return Timer(key, _CYCLES.get(source.lower(), source))
    except InvalidInput as error:
        meant_as_text = re.fullmatch(r"(R\d*/|PT?\d|PT?$|[\d*@])[^{]*", source)
        if not source:
            place.refuse("The timer has no date, duration or cycle.")
        elif meant_as_text or quoted or is_working_term(source):
            place.refuse(str(error))
        elif starts_cases:
            place.refuse("A timer that starts cases must be ISO 8601 or cron, not an expression.")
        else:
            timer = Timer(key, place.expression(source))
            _note_plain_date(place, definition, timer)
            return timer
    return Timer(key, "PT0S")


def _in_its_spelling(place: Place, cron: str) -> str:
    """Camunda 8 reads Spring's, in which the weekdays have other numbers than in Quartz's."""
    if dialect_of(place.node) == "camunda8":
        return as_spring(cron)
    fields = cron.split()
    if len(fields) > 5 and re.search(r"(?<!#)\d", fields[5]):
        sunday = "1, as in Quartz" if "?" in cron or len(fields) > 6 else "0 or 7, as in Spring"
        place.note(f"In this timer Sunday is {sunday}. Names such as MON leave no doubt.")
    return cron


def _note_plain_date(place: Place, definition: Xml, timer: Timer) -> None:
    if timer.reads and text(definition.find(BPMN + "timeDate")):
        processes = place.node.getroottree().getroot().iterchildren(BPMN + "process")
        declared = {key for process in processes for key in read_properties(process)}
        if not any(f"deadline.{name}.length" in declared for name in timer.reads):
            place.note(
                f"The timer's date comes from {', '.join(sorted(timer.reads))}, which a task "
                "can overwrite without moving the timer. If it is a deadline, define it as one."
            )


def _time_in_label(place: Place) -> str:
    """Diagrams drawn to be read often state the time only as "7 days" or "daily"."""
    name = label(place.node).lower()
    source = _CYCLES.get(name, "")
    if span := re.fullmatch(rf"(?:after |wait )?(\d+) ?({'|'.join(_UNITS)})s?", name):
        unit = _UNITS[span[2]]
        source = f"P{unit[:-1]}{span[1]}{unit[-1]}"
    if source:
        place.note(f"The timer has no setting, so its label is read as {source}.")
    return source
