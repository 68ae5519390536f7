"""The diagram behind a stock workflow, as far as its specs tell."""

from collections.abc import Iterator, Mapping
from weakref import WeakKeyDictionary

from msgspec import Struct
from SpiffWorkflow.bpmn.specs.control import BoundaryEventSplit

from engine_ext.core.model import Element, Flow
from engine_ext.spiff.stock.roles import LOOP, Spec, Workflow, entered_by, id_of, name_of, tag_of

_SYMBOLS = ("Timer", "Message", "Signal", "Error", "Escalation", "Terminate", "Conditional")


class Outline(Struct, frozen=True, eq=False):
    """A process with its embedded subprocesses. The ids of its flows are made up."""

    process: str
    name: str
    elements: dict[str, Element]
    flows: list[Flow]
    symbols: dict[str, str]  # of events, such as "timer"
    expressions: list[str]  # its conditions, scripts and timers


_outlines: WeakKeyDictionary[Spec, Outline] = WeakKeyDictionary()


def outline_of(workflow: Workflow) -> Outline:
    process = workflow.spec
    if (outline := _outlines.get(process)) is None:
        outline = Outline(process.name, process.description or process.name, {}, [], {}, [])
        _add(outline, process, workflow.subprocess_specs)
        _outlines[process] = outline
    return outline


def _add(outline: Outline, process: Spec, subprocesses: Mapping[str, Spec]) -> None:
    specs = process.task_specs
    for spec in dict.fromkeys(specs.values()):
        key = id_of(spec)
        if not (tag := tag_of(spec)):
            continue
        targets = (each for each in spec.outputs if _is_in_diagram(each))
        for target in dict.fromkeys(map(entered_by, targets)):
            outline.flows.append(Flow(f"{key}>{target}", key, target))
        outline.expressions.extend(_expressions(spec))
        if tag == LOOP:
            continue
        host = entered_by(spec.inputs[0]) if tag == "boundaryEvent" else None
        outline.elements[key] = Element(key, name_of(spec), tag, process.name, spec.lane, host)
        definition = type(getattr(spec, "event_definition", None)).__name__
        if tag.endswith("Event") and (symbols := [s for s in _SYMBOLS if s in definition]):
            outline.symbols[key] = symbols[0].lower()
        if tag == "subProcess" and subprocesses.get(spec.spec):
            _add(outline, subprocesses[spec.spec], subprocesses)


def _is_in_diagram(spec: Spec) -> bool:
    return bool(tag_of(spec)) or isinstance(spec, BoundaryEventSplit)


def _expressions(spec: Spec) -> Iterator[str]:
    conditions = [each.args[0] for each, _ in getattr(spec, "cond_task_specs", ()) if each]
    timer = getattr(getattr(spec, "event_definition", None), "expression", None)
    for text in (*conditions, timer, getattr(spec, "script", None)):
        if isinstance(text, str):
            yield text.strip()
