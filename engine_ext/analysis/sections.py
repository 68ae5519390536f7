"""Finds, in a diagram, the stretch that holds some tasks one after the other."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from engine_ext.analysis.data_use import label
from engine_ext.core.errors import InvalidInput
from engine_ext.diagrams.editing import DiagramEditor
from engine_ext.diagrams.markup import Xml, children, family, local_name, qualified


class CannotEdit(InvalidInput):
    """The change may be sound, but this diagram has to be edited by hand."""


class Segment(Struct):
    """A named task, the steps that lead to it, and the gateway that acts on its outcome."""

    steps: list[Xml]  # the named task is the last
    onward: Xml  # the flow by which a case goes on
    gateway: Xml | None = None
    rejection: Xml | None = None  # the gateway's other flow

    @property
    def task(self) -> Xml:
        return self.steps[-1]

    @property
    def nodes(self) -> list[Xml]:
        return self.steps if self.gateway is None else [*self.steps, self.gateway]

    @property
    def choices(self) -> list[Xml]:
        """The gateway's flows: first onward, then the rejection. Without a gateway, none."""
        return [] if self.rejection is None else [self.onward, self.rejection]

    @property
    def rule(self) -> tuple[str, ...]:
        return tuple((f.findtext("{*}conditionExpression") or "").strip() for f in self.choices)


def activities_named(editor: DiagramEditor, name: str) -> list[Xml]:
    wanted = " ".join(name.split()).casefold()
    nodes = (node for node in editor.elements.values() if family(node) == "activity")
    return [node for node in nodes if wanted == label(node).casefold() or name == node.get("id")]


def find_section(editor: DiagramEditor, names: Sequence[str]) -> list[Segment]:
    """`names` are in the diagram's order. All rejections in the section lead to the same place."""
    tasks = [_only_task(editor, name) for name in names]
    segments, steps = [], tasks[:1]
    for task, following in pairwise(tasks):
        gateway, flows = _ways_on(editor, task)
        ways = [(flow, path) for flow in flows if (path := _path(editor, flow, following))]
        if len(ways) != 1:
            raise CannotEdit(f"No plain sequence leads from {label(task)} to {label(following)}.")
        [(onward, path)] = ways
        segments.append(
            Segment(steps, onward, gateway, next((f for f in flows if f is not onward), None))
        )
        steps = path

    ways_out = {destination(editor, flow) for s in segments for flow in s.choices[1:]}
    if len(ways_out) > 1:
        raise CannotEdit("The checks' rejections lead to different places, so their order matters.")
    gateway, flows = _ways_on(editor, tasks[-1])
    rejections = [flow for flow in flows if destination(editor, flow) in ways_out]
    if gateway is not None and len(rejections) == 1:
        onward = next(flow for flow in flows if flow is not rejections[0])
        segments.append(Segment(steps, onward, gateway, rejections[0]))
    else:
        segments.append(Segment(steps, editor.outgoing(tasks[-1])[0]))
    if ways_out & {node for segment in segments for node in segment.nodes}:
        raise CannotEdit(f"The gateway after {label(tasks[0])} repeats work instead of rejecting.")
    _check_movable(editor, segments)
    return segments


def destination(editor: DiagramEditor, flow: Xml) -> Xml | tuple[str, ...]:
    """Past gateways that only merge. Plain end events of the same name are one destination."""
    node, passed = editor.onward(flow), set()
    while local_name(node) == "exclusiveGateway" and len(editor.outgoing(node)) == 1:
        if node in passed:
            break
        passed.add(node)
        node = editor.onward(editor.outgoing(node)[0])
    parts = {local_name(part) for part in node.iterchildren("{*}*")} - {"incoming"}
    if local_name(node) == "endEvent" and parts <= {"terminateEventDefinition"}:
        return node.get("name", "").strip(), *parts
    return node


def _only_task(editor: DiagramEditor, name: str) -> Xml:
    found = activities_named(editor, name)
    if len(found) != 1:
        raise CannotEdit(f"The diagram has {len(found) or 'no'} tasks named {name}.")
    return found[0]


def _ways_on(editor: DiagramEditor, task: Xml) -> tuple[Xml | None, list[Xml]]:
    """The task's own two-way gateway with its flows, or else the task's one flow."""
    flows = editor.outgoing(task)
    if not _is_plain(flows):
        raise CannotEdit(f"{label(task)} is not followed by exactly one plain flow.")
    node = editor.onward(flows[0])
    is_own = local_name(node) == "exclusiveGateway" and len(editor.incoming(node)) == 1
    return (
        (node, editor.outgoing(node))
        if is_own and len(editor.outgoing(node)) == 2
        else (None, flows)
    )


def _path(editor: DiagramEditor, flow: Xml, goal: Xml) -> list[Xml]:
    """The nodes up to the goal, if no other flow joins or leaves them. Else nothing."""
    path = [editor.onward(flow)]
    while len(editor.incoming(path[-1])) == 1 and path[-1] not in path[:-1]:
        if path[-1] is goal:
            return path
        if not _is_plain(flows := editor.outgoing(path[-1])):
            break
        path.append(editor.onward(flows[0]))
    return []


def _is_plain(flows: list[Xml]) -> bool:
    return len(flows) == 1 and next(children(flows[0], "bpmn:conditionExpression"), None) is None


def _check_movable(editor: DiagramEditor, segments: list[Segment]) -> None:
    hosts = {
        node.get("attachedToRef") for node in editor.root.iter(qualified("bpmn:boundaryEvent"))
    }
    messaged = {flow.get("targetRef") for flow in editor.root.iter(qualified("bpmn:messageFlow"))}
    if not editor.incoming(segments[0].task):
        raise CannotEdit(f"No flow leads to {label(segments[0].task)}.")
    for node in (node for segment in segments for node in segment.steps):
        if node.get("id") in hosts:
            raise CannotEdit(
                f"{label(node)} has a boundary event, whose path would need a new end."
            )
        if node.find("{*}compensateEventDefinition") is not None:
            raise CannotEdit(f"{label(node)} undoes the tasks before it, so their order matters.")
        is_timer = node.find("{*}timerEventDefinition") is not None
        waits = local_name(node) in ("receiveTask", "intermediateCatchEvent") and not is_timer
        if waits or node.get("id") in messaged:
            raise CannotEdit(f"{label(node)} waits for a message, which an earlier task may cause.")
    for link in _links(editor, segments):
        if link.find("{*}extensionElements//{*}executionListener") is not None:
            raise CannotEdit(f"{label(link)} has a listener, which would run at another moment.")


def _links(editor: DiagramEditor, segments: list[Segment]) -> set[Xml]:
    """The flows and gateways between the steps and just after them, which an edit rewires."""
    found = {
        flow for segment in segments for node in segment.steps for flow in editor.outgoing(node)
    }
    pending = list(found)
    while pending:
        node = editor.onward(pending.pop())
        is_merge = local_name(node) == "exclusiveGateway" and len(editor.outgoing(node)) == 1
        if node not in found and (is_merge or any(node is each.gateway for each in segments)):
            found |= {node, *editor.outgoing(node)}
            pending += editor.outgoing(node)
    return found
