"""Connects the elements of one process or subprocess, and works out its parallel branches."""

from collections.abc import Iterator
from itertools import takewhile

from engine_ext.core.model import Flow
from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.listeners import read_flow_listeners
from engine_ext.spiff.parser.xml import BPMN, CAMUNDA, text
from engine_ext.spiff.specs.base import Node, Route
from engine_ext.spiff.specs.events import IntermediateCatch, ReceiveTask
from engine_ext.spiff.specs.gateways import Choice, EventGateway, ExclusiveGateway, ParallelGateway

_MAX_BRANCH_DEPTH = 16


def connect(place: Place, flow: Flow, source: Node, target: Node, is_default: bool) -> None:
    condition = None
    written = place.node.find(BPMN + "conditionExpression")
    if written is not None and written.get(CAMUNDA + "resource"):
        place.refuse("A condition in another file cannot run. Write it in the diagram.")
    elif text(written):
        if is_default or isinstance(source, ParallelGateway | EventGateway):
            place.note("BPMN ignores a condition on this flow.")
        else:
            condition = place.formal(written)
    read_flow_listeners(place, flow.id, source)
    if target.on_boundary or target.element.type == "startEvent":
        place.refuse("A flow cannot lead to a start event or a boundary event.")
    if source.element.type == "endEvent":
        place.refuse("A flow cannot leave an end event.")
    route = Route(flow, target, condition)
    source.add_route(route)
    if is_default and not isinstance(source, ParallelGateway):
        source.default = route


def check_gateway(place: Place, spec: Node) -> None:
    if isinstance(spec, EventGateway):
        if not spec.routes:
            place.refuse("The event-based gateway has no events to wait for.")
        for route in spec.routes:
            if not isinstance(route.target, IntermediateCatch | ReceiveTask):
                place.refuse(f"It leads to {route.flow.target}, which waits for no event.")
            elif route.target.boundaries:
                place.refuse(f"It leads to {route.flow.target}, which has boundary events.")
    elif isinstance(spec, ExclusiveGateway) and not isinstance(spec, Choice):
        bare = [r for r in spec.routes if r.condition is None and r is not spec.default]
        if len(bare) == 1 and spec.default is None:
            spec.default = bare[0]
        elif bare:
            names = ", ".join(route.flow.id for route in bare)
            place.refuse(f"Some of its flows have conditions, but these have none: {names}.")


def assign_branches(entries: list[Node]) -> set[Node]:
    """Gives each element the branches common to all ways to it. Returns those it reached.

    A branch is named by the flow that leaves the fork, or by its non-interrupting event.
    """
    order = _in_flow_order(entries)
    rank = {spec: index for index, spec in enumerate(order)}
    reached = set(entries)
    for spec in order:
        for target, name in _successors(spec):
            if rank[target] <= rank[spec]:  # the way back of a loop
                continue
            path = (*spec.branch, name)[:_MAX_BRANCH_DEPTH] if name else spec.branch
            if target in reached:
                pairs = zip(path, target.branch, strict=False)
                path = tuple(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            target.branch = path
            reached.add(target)
    return reached


def _successors(spec: Node) -> Iterator[tuple[Node, str | None]]:
    forks = spec.forks
    for route in spec.routes:
        yield route.target, route.flow.id if forks else None
    for boundary in spec.boundaries:
        yield boundary, None if boundary.cancel_activity else boundary.name


def _in_flow_order(entries: list[Node]) -> list[Node]:
    """Reverse postorder: an element comes before its successors, except along a loop."""
    finished: list[Node] = []
    seen = set(entries)
    stack = [(entry, _successors(entry)) for entry in entries]
    while stack:
        spec, successors = stack[-1]
        for target, _ in successors:
            if target not in seen:
                seen.add(target)
                stack.append((target, _successors(target)))
                break
        else:
            finished.append(spec)
            stack.pop()
    return finished[::-1]
