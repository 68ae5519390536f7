"""Runs the DMN TCK as a user would: deploys each decision with a diagram, and starts a case.

A TCK file mixes sound decisions with faulty ones, so each is deployed apart, with what it requires.
`python -m benchmarks.dmn_quality -v [FOLDER…]` also lists each result that is not right.
"""

import copy
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from lxml import etree
from lxml.etree import _Element

from benchmarks.common import SHARED, table
from engine_ext import Engine
from engine_ext.core.errors import InvalidModel

TCK = SHARED / "dmn-tck" / "TestCases"
RIGHT, ERROR_AS_DUE = "Right value", "No value, as due"
REFUSED, INCIDENT = "Refused at deployment", "Incident"
WRONG, ERROR_MISSED = "Wrong value", "Value where an error is due"
VERDICTS = (RIGHT, ERROR_AS_DUE, REFUSED, INCIDENT, WRONG, ERROR_MISSED)

_XSI = "{http://www.w3.org/2001/XMLSchema-instance}"
_DURATION = re.compile(
    r"(-?)P(?:(\d+)Y)?(?:(\d+)M)?(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?"
)
_DIAGRAM = """<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL"
    xmlns:zeebe="http://camunda.org/schema/zeebe/1.0"><process id="tck" isExecutable="true">
  <startEvent id="start"/><sequenceFlow id="flow" sourceRef="start" targetRef="decide"/>
  <businessRuleTask id="decide"><extensionElements>
    <zeebe:calledDecision decisionId="{}" resultVariable="tck_result"/>
  </extensionElements></businessRuleTask>
</process></definitions>"""


class Result(NamedTuple):
    test: str
    verdict: str
    detail: str


class TimeOfDay(NamedTuple):
    text: str


class Months(NamedTuple):
    months: int


def _duration(text: str) -> timedelta | Months | None:
    if not (found := _DURATION.fullmatch(text)):
        return None
    sign = -1 if found[1] else 1
    years, months, days, hours, minutes, seconds = map(float, found.groups("0")[1:])
    if (found[2] or found[3]) and not any(found.groups()[3:]):
        return Months(sign * int(12 * years + months))
    return sign * timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)


def _moment(text: str) -> datetime:
    written, _, zone = text.partition("@")
    moment = datetime.fromisoformat(written)
    return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment


_READERS: dict[str, Any] = {
    **dict.fromkeys(("decimal", "double"), Decimal),
    "boolean": lambda text: text == "true",
    "date": date.fromisoformat,
    "dateTime": _moment,
    "time": TimeOfDay,
    "duration": _duration,
}


def _value(node: _Element) -> Any:
    """Read here, not by the product, so that a fault cannot cancel itself out."""
    if components := node.findall("{*}component"):
        return {part.get("name"): _value(part) for part in components}
    if (items := node.find("{*}list")) is not None and items.get(_XSI + "nil") != "true":
        return [_value(item) for item in items.findall("{*}item")]
    if (value := node.find("{*}value")) is None or value.get(_XSI + "nil") == "true":
        return None
    text, kind = value.text or "", value.get(_XSI + "type", "").rpartition(":")[2]
    try:
        return _READERS[kind](text.strip()) if kind in _READERS else text
    except ValueError:  # such as a year before 1, which nothing that Python holds can equal
        return NotImplemented


def _as_variable(value: Any) -> Any:
    """A case holds a time of day and a span of months as ISO text."""
    match value:
        case TimeOfDay(text):
            return text
        case Months(count):
            return f"{'-' if count < 0 else ''}P{abs(count)}M"
        case dict():
            return {key: _as_variable(item) for key, item in value.items()}
        case list():
            return [_as_variable(item) for item in value]
    return value


def _clock(text: str) -> tuple[str, str]:
    written, _, zone = text.partition("@")
    return time.fromisoformat(written).isoformat(), zone


def same(expected: Any, found: Any) -> bool:
    """Kinds, zones and offsets must agree. The TCK rounds fractions, so those may be 1e-8 off."""
    match expected:
        case Decimal():
            if type(found) not in (int, float, Decimal):
                return False
            slack = 0 if expected == expected.to_integral_value() else Decimal("1e-8")
            return abs(Decimal(str(found)) - expected) <= slack
        case TimeOfDay(text):
            return isinstance(found, str) and found[2:3] == ":" and _clock(found) == _clock(text)
        case Months():
            return isinstance(found, str) and _duration(found) == expected
        case _ if type(found) is not type(expected):
            return False
        case datetime():
            zones = {getattr(each.tzinfo, "key", None) for each in (expected, found)}
            return len(zones) == 1 and found.isoformat() == expected.isoformat()
        case list():
            return len(found) == len(expected) and all(map(same, expected, found))
        case dict():
            return found.keys() == expected.keys() and all(
                same(item, found[key]) for key, item in expected.items()
            )
    return bool(found == expected)


def _apart(model: _Element, wanted: _Element) -> bytes:
    """The file without the decisions and knowledge models that `wanted` does not require."""
    needed = [wanted]
    for element in needed:
        for link in element.iterfind("*/*[@href]"):
            found = model.xpath("*[@id=$id]", id=link.get("href", "").rpartition("#")[2])
            needed += [each for each in found if each not in needed]
    part = etree.Element(model.tag, model.attrib, model.nsmap)
    shared = model.iterchildren("{*}itemDefinition", "{*}import")
    part.extend(copy.deepcopy(element) for element in (*shared, *needed))
    return etree.tostring(part)


def _deploy(engine: Engine, model: _Element, name: str) -> str | InvalidModel:
    [wanted] = model.xpath("*[@name=$name][starts-with(local-name(), 'decision')]", name=name)
    diagram = _DIAGRAM.format(wanted.get("id") or name).encode()
    try:
        return engine.deploy(("tck.bpmn", diagram), ("tck.dmn", _apart(model, wanted))).label
    except InvalidModel as refusal:
        return refusal


def _judge(
    engine: Engine, version: str | InvalidModel, inputs: dict[str, Any], node: _Element
) -> tuple[str, str]:
    error_is_due = node.get("errorResult") == "true"
    if isinstance(version, InvalidModel):
        return ERROR_AS_DUE if error_is_due else REFUSED, version.problems[0].message
    case = engine.start("tck", inputs, version=version)
    if "tck_result" not in case.variables:
        [incident] = engine.incidents.list(case_id=case.id)
        return ERROR_AS_DUE if error_is_due else INCIDENT, incident.message
    found = case.variables["tck_result"]
    if error_is_due:
        return ERROR_AS_DUE if found is None else ERROR_MISSED, repr(found)
    expected = _value(node.find("{*}expected"))
    return RIGHT if same(expected, found) else WRONG, f"{found!r}, not {expected!r}"


def run(folder: Path) -> Iterator[Result]:
    """One result for each expected value in a folder of the TCK."""
    for path in sorted(folder.glob("*.xml")):
        tests = etree.parse(path).getroot()
        model = etree.parse(folder / tests.findtext("{*}modelName", "").strip()).getroot()
        versions: dict[str, str | InvalidModel] = {}
        with Engine(":memory:") as engine:
            for test in tests.iterfind("{*}testCase"):
                given = test.iterfind("{*}inputNode")
                inputs = {node.get("name"): _as_variable(_value(node)) for node in given}
                for node in test.iterfind("{*}resultNode"):
                    name = test.get("invocableName") or node.get("name")
                    if name not in versions:
                        versions[name] = _deploy(engine, model, name)
                    verdict, detail = _judge(engine, versions[name], inputs, node)
                    yield Result(f"{folder.name} {test.get('id')} {name}", verdict, detail)


def main(*arguments: str) -> None:
    chosen = tuple(argument for argument in arguments if argument != "-v") or ("",)
    rows, faults = [], 0
    for level in sorted(TCK.glob("compliance-level-*")):
        folders = (folder for folder in sorted(level.iterdir()) if folder.name.startswith(chosen))
        results = [result for folder in folders for result in run(folder)]
        for result in results:
            if "-v" in arguments and result.verdict not in (RIGHT, ERROR_AS_DUE):
                print(*result, sep=" | ")
        counts = Counter(result.verdict for result in results)
        rows.append([level.name[-1], len(results), *(counts[verdict] for verdict in VERDICTS)])
        faults += counts[WRONG] + counts[ERROR_MISSED]
    table(["Level", "Results", *VERDICTS], rows)
    if faults:
        sys.exit(f"{faults} results are wrong.")


if __name__ == "__main__":
    logging.disable()  # each incident would be logged
    main(*sys.argv[1:])
