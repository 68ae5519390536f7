"""Deploys each diagram in `shared/data/examples` with its companions, and runs those that deploy.

Companions are the forms and tables in its folder, and the processes and decisions that it calls,
from the nearest file of the same vendor that has them. `--list` names each file that does not
deploy or does not end.
"""

import logging
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.common import SHARED, table
from engine_ext import Engine, ManualClock
from engine_ext.core.errors import InvalidInput, InvalidModel, Problem
from engine_ext.core.expressions.trusted import unknown_calls
from engine_ext.runtime.records import Case
from engine_ext.spiff import Definition
from engine_ext.spiff.parser.bindings import called_id
from engine_ext.spiff.parser.documents import decision_id
from engine_ext.spiff.parser.xml import BPMN, CAMUNDA, Xml, normalise, read_xml, text

EXAMPLES = SHARED / "examples"
# A file counts under the first of its causes. Any that is not listed fails the benchmark.
CAUSES = {
    "own fault": "A fault of its own",
    "ad-hoc": "An ad-hoc subprocess",
    "language": "Another script language, or a call of Java",
    "missing": "A missing file",
    "host": "Untrusted Python, which calls functions of its host; refused with trust too",
    "untrusted": "Untrusted Python; deploys with trust",
}
# Each was read and found wrong in itself (model-labelled). Other invalid files count as "other".
OWN_FAULTS = {
    "RPA Orchestration - with compensation.bpmn": "A flow comes from no element",
    "currency-format.bpmn": "`catch` in Python",
    "diagram_1.bpmn": "The duration P1H",
    **dict.fromkeys(("test.bpmn", "invoice.bpmn", "invoice_test.json.bpmn"), "No BPMN"),
    **dict.fromkeys(("B.1.0.bpmn", "B.1.1.bpmn", "TC-B.bpmn"), "A timer without a time"),
    "C.6.0.bpmn": "A boundary event without a trigger",
    "C.7.0.bpmn": "A rule task without a decision",
    "cc-invoice-approval-process-v2 (1).bpmn": "A rule task without a decision",
    "compare-invoice-data-vs-enterprise-systems-data.bpmn": "A script task without a script",
    "group-finance.bpmn": "A script task without a script",
    "manual-approval-process.bpmn": "A script task without a script",
}
STEPS = 150
GUESSES = (True, False, 1, "1", [1], {}, "PT1H", [{}], 0, "2030-01-01")
CODE_ATTRIBUTES = ["source", "value", "expression", "inputCollection", "correlationKey", "assignee"]
CODE_ATTRIBUTES += (CAMUNDA + "collection", CAMUNDA + "assignee")


@cache
def root_of(path: Path) -> Xml | None:
    with suppress(InvalidInput):
        normalise(root := read_xml(path.read_bytes()))
        return root
    return None


@cache
def files_by_id(vendor: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in sorted([*vendor.rglob("*.bpmn"), *vendor.rglob("*.dmn")]):
        if (root := root_of(path)) is not None:
            for node in root.iter("{*}process", "{*}decision"):
                found[node.get("id", "")].append(path)
    return found


def with_companions(diagram: Path) -> list[tuple[str, bytes]]:
    known = files_by_id(EXAMPLES / diagram.relative_to(EXAMPLES).parts[0])
    paths = [diagram]
    for path in paths:
        if path.suffix != ".bpmn" or (root := root_of(path)) is None:
            continue
        wanted = [*map(called_id, root.iter(BPMN + "callActivity"))]
        wanted += map(decision_id, root.iter(BPMN + "businessRuleTask"))
        for holders in filter(None, map(known.get, wanted)):
            if not set(holders) & set(paths):
                paths.append(max(holders, key=lambda each: len(os.path.commonpath([each, path]))))
        names = {each.name for each in paths}
        forms = (
            each for each in sorted(path.parent.iterdir()) if each.suffix in (".form", ".json")
        )
        paths += [each for each in forms if each.name not in names and is_linked(each, path)]
    return [(str(path.relative_to(EXAMPLES)), path.read_bytes()) for path in paths]


def is_linked(form: Path, diagram: Path) -> bool:
    return form.suffix == ".form" or form.name.encode() in diagram.read_bytes()


def calls_its_host(table: Xml) -> bool:
    """A decision's problems have no code, so its inputs are looked at here."""
    with suppress(SyntaxError):
        return any(unknown_calls(text(each)) for each in table.iterfind(".//{*}inputExpression/*"))
    return False


def causes_of(problems: list[Problem]) -> Iterator[str]:
    for problem in problems:
        root = root_of(EXAMPLES / problem.file) if problem.file else None
        ad_hoc = [] if root is None else root.iter(BPMN + "adHocSubProcess")
        cause = getattr(problem, "cause", "invalid")
        if any(node.get("id") == problem.element for node in ad_hoc):
            yield "ad-hoc"
        elif root is not None and calls_its_host(root):
            yield "host"
        elif cause == "invalid":
            yield "own fault" if Path(problem.file or "").name in OWN_FAULTS else "other"
        else:
            yield cause if cause in CAUSES else "host" if cause == "unknown name" else "other"


def refusal(diagram: Path, engine: Engine) -> tuple[str, list[Problem]]:
    """The cause, or nothing if it is deployed. Trust only checks: no script runs with it."""
    files = with_companions(diagram)
    with suppress(InvalidModel):
        engine.deploy(*files)
        return "", []
    try:
        Engine(":memory:", trust_scripts=True).versions.check(*files)
    except InvalidModel as error:
        return min(causes_of(error.problems), key=["other", *CAUSES].index), error.problems
    return "untrusted", []


def nested(path: list[str], value: object) -> Any:
    return {path[0]: nested(path[1:], value)} if path else value


def guesses(source: str, turn: int) -> dict[str, Any]:
    """Values for the names in a failed element: a sample, or the text that it is compared with."""
    samples = [*GUESSES, *re.findall(r'=\s*"([^"<]*)"', source)]
    found: dict[str, Any] = {}
    for path in re.findall(
        r"(?<![\w.'\"])[A-Za-z_]\w*\b(?!\()(?:\.\w+\b(?!\()|\[['\"]\w+['\"]\])*", source
    ):
        name, *keys = re.findall(r"\w+", path)
        value = nested(keys, samples[turn % len(samples)])
        found[name] = found[name] | value if keys and type(found.get(name)) is dict else value
    return found


def code_at(definition: Definition, element: str) -> str:
    """The expressions and scripts of an element, of its message, and of the flows that leave it."""
    own, parts = element.rpartition(":")[2], []
    for name in definition.files:
        root = root_of(EXAMPLES / name) if name.endswith((".bpmn", ".dmn")) else None
        if root is not None:
            parts += [each.text or "" for each in root.iter("{*}text") if name.endswith(".dmn")]
            for top in root.iter(BPMN + "*"):
                if own in (top.get("id"), top.get("sourceRef")) or top.tag == BPMN + "message":
                    for node in top.iter("{*}*"):
                        parts += [node.text or "", *filter(None, map(node.get, CODE_ATTRIBUTES))]
    return " ".join(parts)


def run(engine: Engine, clock: ManualClock, shift: int) -> Case:
    """Plays every party. A variable that no party would know is guessed when a step fails."""
    [process] = engine.processes.list()
    definition = engine.versions.definition(process.id, str(process.active))
    conditions = " ".join(
        route.condition.text
        for spec in definition.specs.values()
        for route in spec.routes
        if route.condition
    )
    case, tries = engine.start(process.id, key="K"), Counter[str]()
    for step in range(STEPS):
        if not (case := engine.cases.get(case.id)).waits:
            break
        incidents = engine.incidents.list(case_id=case.id)
        order = ["incident", "user", "service", "choice", "message", "signal", "timer", "condition"]
        wait = min(case.waits, key=lambda each: order.index(each.kind))
        tries[wait.element] += 1
        turn = tries[wait.element] + shift
        if wait.kind == "incident":
            guess = guesses(code_at(definition, wait.element), turn)
            if tries[wait.element] > 3 * len(GUESSES):
                break
            [incident, *_] = [each for each in incidents if each.element == wait.element]
            engine.incidents.retry(incident.id, guess)
        elif wait.kind == "message":
            engine.messages.submit(str(wait.subject), case_id=case.id, id=f"message {step}")
        elif wait.kind == "signal":
            engine.messages.signal(str(wait.subject))
        elif wait.kind in ("timer", "condition"):
            clock.advance(max((wait.due or clock.now()) - clock.now(), timedelta(seconds=step + 1)))
            engine.run_due()
        else:
            [task] = [each for each in case.tasks if each.id == f"{case.id}-{wait.token}"]
            choice = wait.options[turn % len(wait.options)].id if wait.options else None
            in_a_loop = tries[wait.element] > 2
            answers = guesses(conditions, turn) if in_a_loop else {}
            engine.complete(task.id, answers, choice=choice)
    return engine.cases.get(case.id)


def outcome(diagram: Path) -> tuple[str, object]:
    for shift in range(3):
        clock = ManualClock(datetime(2030, 1, 1, tzinfo=UTC))
        with Engine(":memory:", clock=clock) as engine:
            cause, problems = refusal(diagram, engine)
            if cause:
                return cause, problems
            if (case := run(engine, clock, shift)).status == "completed":
                return "ended", None
    causes = [wait.subject for wait in case.waits if wait.kind == "incident"]
    return ("incident", causes) if causes else ("running", [wait.element for wait in case.waits])


def main() -> None:
    logging.disable(logging.ERROR)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for diagram in sorted(EXAMPLES.rglob("*.bpmn")):
        result, details = outcome(diagram)
        counts[result][diagram.relative_to(EXAMPLES).parts[0]] += 1
        if result != "ended" and "--list" in sys.argv:
            print(f"{result}: {diagram.relative_to(EXAMPLES)}: {details}")
    rows = {
        "ended": "Deploys, and a case runs to its end",
        "incident": "Deploys; the case stops at a step that the guessed variables do not satisfy",
        "running": f"Deploys; the case still runs after {STEPS} steps",
        **{cause: f"Refused: {what[0].lower()}{what[1:]}" for cause, what in CAUSES.items()},
        "other": "Refused for another cause",
    }
    vendors = sorted(each.name for each in EXAMPLES.iterdir())
    table(
        ["Diagrams", *vendors, "All"],
        (
            [what, *(counts[key][v] for v in vendors), counts[key].total()]
            for key, what in rows.items()
        ),
    )
    sys.exit("Some diagrams are refused for another cause." if counts["other"] else 0)


if __name__ == "__main__":
    main()
