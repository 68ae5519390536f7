"""Reads execution and task listeners, and says at which moments of an element each one runs."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

from engine_ext.core.durations import parse_moment
from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import Expression, Script
from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.dialects import dialect_of
from engine_ext.spiff.parser.extensions import computation, fields, topic_of
from engine_ext.spiff.parser.retries import counted
from engine_ext.spiff.parser.xml import (
    BPMN,
    CAMUNDA,
    ZEEBE,
    Xml,
    extensions,
    tag,
    text,
)
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.events import End
from engine_ext.spiff.specs.listeners import InlineListener, Listener, TopicListener
from engine_ext.spiff.specs.mappings import Assignments, Constant
from engine_ext.spiff.specs.scopes import ProcessSpec
from engine_ext.spiff.specs.tasks import UserTask
from engine_ext.spiff.tokens import Failure, Token, Variables

Action = Callable[[Token], Variables]

# By kind of listener and its event: the moments of `Node.listeners` at which it runs.
_MOMENTS: dict[str, dict[str, tuple[str, ...]]] = {
    CAMUNDA + "taskListener": {
        "create": ("create",),
        "update": ("reassigned",),
        "assignment": ("assigned", "reassigned"),
        "complete": ("complete",),
        "delete": ("cancel",),
    },
    ZEEBE + "taskListener": {
        "creating": ("create",),
        "updating": (),  # nothing here changes a task in that sense
        "assigning": ("assigned", "reassigned"),
        "completing": ("complete",),
        "canceling": ("cancel",),
    },
    CAMUNDA + "executionListener": {"start": ("start",), "end": ("done", "cancel"), "take": ()},
    ZEEBE + "executionListener": {
        "beforeAll": ("before all",),
        "start": ("start",),
        "end": ("end",),
        "cancel": ("cancel",),
    },
}
# Camunda 8.7 and earlier spelt the events of its task listeners as Camunda 7 does.
_RENAMED = {"create": "creating", "assignment": "assigning", "complete": "completing"}
_SET_ASSIGNEE = re.compile(r"[$#]\{\s*task\.setAssignee\((.+)\)\s*\}", re.S)
_SET_LOCAL = re.compile(r"(?<=\.setVariable)Local(?=\()")
_ENGINE_CALL = re.compile(r"[$#]\{\s*(?:execution|task)\.(?!setVariable\()(\w+)\(")


def read_listeners(place: Place, spec: Node, loop: Node | None, marker: Xml | None) -> None:
    """An activity's own listeners run for each item or round; those of its marker, once."""
    for entry, event, moments in _declared(place, place.node):
        if retries := counted(place, entry.get("retries", "")):
            place.context.retries[spec.element.id, entry.get("type")] = retries
        if tag(entry) == "taskListener" and not isinstance(spec, UserTask):
            place.note("Only a person's task has task listeners, so this one never runs.")
        elif moments == ("before all",):
            _add(place, loop or spec, "start", _listener(place, entry, event))
        else:
            for moment in moments:
                _add(place, spec, moment, _listener(place, entry, event))
            spec.arms_late |= entry.tag.startswith(ZEEBE) and event == "start"
    if loop and marker is not None:
        for entry, event, moments in _declared(place, marker):
            for moment in moments:
                when = moment.replace("before all", "start")
                _add(place, loop, when, _listener(place, entry, event))


def read_flow_listeners(place: Place, flow: str, source: Node) -> None:
    for entry in extensions(place.node, CAMUNDA + "executionListener"):
        _add(place, source, f"take {flow}", _listener(place, entry, "take"))


def read_process_listeners(place: Place, process: ProcessSpec) -> None:
    """They run with its start event, and when its last token has ended or it is cancelled."""
    node, starts = place.node, [*process.bpmn_start_events, *process.entries[:1]]
    ends = [each for each in process.task_specs.values() if isinstance(each, End)]
    if not starts:
        return
    process.start.element = (ends or starts)[-1].element  # where a case shows meanwhile
    if defaults := _data_values(place):
        for start in dict.fromkeys(starts):
            _add(place, start, "process", InlineListener("start", partial(_preset, defaults)))
    for entry, event, moments in _declared(place, node):
        for moment in moments:
            for holder in dict.fromkeys(starts) if moment == "start" else [process.start]:
                when = moment if moment == "cancel" else "process"
                _add(place, holder, when, _listener(place, entry, event))


def _data_values(place: Place) -> Variables:
    """Flowable's data objects are variables with a first value."""
    found = [
        (data, text(value))
        for data in place.node.iterchildren(BPMN + "dataObject")
        for value in extensions(data, CAMUNDA + "value")
    ]
    if not found or place.keeps_first_edition():
        return {}
    return {
        data.get("name", ""): _typed(place, value, data.get("itemSubjectRef", ""))
        for data, value in found
    }


def _preset(defaults: Variables, token: Token) -> Variables:
    return {name: value for name, value in defaults.items() if name not in token.variables}


def _typed(place: Place, value: str, kind: str) -> object:
    readers: dict[str, Callable[[str], object]] = {"int": int, "long": int, "double": float}
    readers |= {"boolean": lambda value: value.lower() == "true", "string": str, "": str}
    readers |= {"datetime": parse_moment, "json": json.loads}
    try:
        return readers[kind.rpartition(":")[2]](value) if value else None
    except (KeyError, ValueError, InvalidInput):
        place.refuse_unless_stored(f"A data object's value {value!r:.60} cannot be read as {kind}.")
        return None


def _declared(place: Place, node: Xml) -> Iterator[tuple[Xml, str, tuple[str, ...]]]:
    """In the order in which they run: task listeners first, and an update before an assignment."""
    for kind, events in _MOMENTS.items():
        path = f"{kind}s/{kind}" if kind.startswith(ZEEBE) else kind
        found = []
        for entry in extensions(node, path):
            event = (entry.get("event") or entry.get("eventType") or "").strip()
            event = _RENAMED.get(event, event) if kind.startswith(ZEEBE) else event
            is_flowable = dialect_of(entry) == "flowable" and tag(entry) == "taskListener"
            for each in [e for e in events if e != "update"] if event == "all" else [event]:
                if each not in events:
                    hint = " Draw a non-interrupting timer." * (each == "timeout")
                    place.refuse(
                        f"A listener for the event {each!r} cannot run.{hint}", "unsupported"
                    )
                elif not events[each]:
                    place.note(f"Its listener for the event {each!r} never runs.")
                else:  # Flowable deletes a task also when it is completed
                    also = ("complete",) if is_flowable and each == "delete" else ()
                    found.append((entry, each, events[each] + also))
        yield from sorted(found, key=lambda each: list(events).index(each[1]))


def _add(place: Place, spec: Node, moment: str, listener: Listener) -> None:
    earlier, count = cast(Listener | None, spec.listeners.get(moment)), 1
    while earlier and earlier.following:
        earlier, count = earlier.following, count + 1
    listener.name = f"{spec.name or spec._wf_spec.name} [{moment} listener {count + bool(earlier)}]"
    listener.element, place.context.specs[listener.name] = spec.element, listener
    if moment == "process":  # a process has no local variables
        listener.writes_to = "element"
    if earlier:
        earlier.following = listener
    else:
        spec.listeners = {**spec.listeners, moment: listener}


def _listener(place: Place, entry: Xml, event: str) -> Listener:
    if entry.tag.startswith(ZEEBE):
        return _job(place, entry, event)
    if entry.get("onTransaction") == "rolled-back":
        place.refuse("A listener cannot wait for a step to be rolled back.", "unsupported")
    if action := _action(place, entry, event):
        return InlineListener(event, action)
    name = topic_of(entry.get("class"), entry.get("delegateExpression"), entry.get("expression"))
    if not name:
        place.refuse("A listener has no class, expression or script.")
    return TopicListener(event, Constant(name), fields(place, entry))


def _job(place: Place, entry: Xml, event: str) -> Listener:
    if not (name := entry.get("type", "").strip()):
        place.refuse("A listener has no job type.")
    headers = entry.iterfind(f".//{ZEEBE}header")
    given = tuple(((each.get("key", ""),), Constant(each.get("value"))) for each in headers)
    listener = TopicListener(event, place.feel_or_text(name), Assignments(given))
    if event in ("start", "end"):
        listener.writes_to = "local" if event == "start" else "outside"
    return listener


def _action(place: Place, entry: Xml, event: str) -> Action | None:
    """What the engine can do itself: a script, or expressions that call no Java."""
    source = entry.get("expression", "").strip()
    if (script := entry.find(CAMUNDA + "script")) is not None:
        language = (script.get("scriptFormat") or script.get("language", "")).lower()
        source = text(script)
        if not place.runs(language, script.get("resource"), "A listener"):
            return lambda _: {}
        if "python" in language:
            return partial(_run, place.script(script.text or ""))
        if "feel" in language:
            return partial(_set, "", place.expression(source, feel=True))
    steps = [
        _step(place, each, event) for each in re.split(r"(?<=\})\s*(?=[$#]\{)", source) if each
    ]
    if not (steps and all(steps)):
        if script is not None:
            place.refuse("A listener's script calls Java, or cannot be read.", "language")
            return lambda _: {}
        return None
    return partial(_in_turn, [step for step in steps if step])


def _step(place: Place, source: str, event: str) -> Action | None:
    if event == "create" and (setter := _SET_ASSIGNEE.fullmatch(source)):
        place.check_built_ins(name := place.expression(f"${{{setter[1]}}}"), in_listener=True)
        return partial(_appoint, name)
    plain, is_local = _SET_LOCAL.subn("", source, count=1)
    if found := computation(plain, or_plain=True):
        place.check_built_ins(found[0], in_listener=True)
        return partial(_set_locally if is_local else _set, found[1], found[0])
    if call := _ENGINE_CALL.match(source):  # no worker could do it either
        place.refuse(f"A listener cannot call {call[1]}() like this.", "unsupported")
    return None


def _in_turn(steps: list[Action], token: Token) -> Variables:
    for step in steps[:-1]:
        token.write(token.storable(step(token)))
    return steps[-1](token)


def _run(script: Script, token: Token) -> Variables:
    return dict(token.workflow.script_engine.call(script.run, token))


def _set(name: str, expression: Expression, token: Token) -> Variables:
    value = token.workflow.script_engine.evaluate(token, expression)
    return {name: value} if name else {}


def _set_locally(name: str, expression: Expression, token: Token) -> Variables:
    """It lasts as long as the element; for an event, a gateway or a flow, as its scope."""
    holder, variables = token.parent, token.storable(_set(name, expression, token))
    if (
        token.task_spec.element.type.endswith(("Event", "Gateway"))
        or token.task_spec.event == "take"
    ):
        return variables
    (token if "detached" in token.internal_data else holder).keep(variables)
    return {}


def _appoint(expression: Expression, token: Token) -> Variables:
    name = token.workflow.script_engine.demand(token, expression)
    if type(name) not in (str, int, type(None)):
        raise Failure(f"An assignee must be text, not {name!r:.60}.")
    name = None if name is None else str(name)
    token.parent.internal_data["appointed"] = token.internal_data["assignee"] = name
    return {}
