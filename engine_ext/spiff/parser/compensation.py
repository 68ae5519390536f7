"""Connects the compensation handlers, throws and cancel events of one process or subprocess."""

from functools import cached_property
from itertools import takewhile
from typing import Any

from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.dialects import dialect_of
from engine_ext.spiff.parser.xml import BPMN, CAMUNDA, Xml, flag, tag
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.compensation import CancelEnd, Compensate, Undo
from engine_ext.spiff.specs.loops import Loop, MultiInstance
from engine_ext.spiff.specs.scopes import EventSubprocess, Subprocess
from engine_ext.spiff.specs.tasks import ServiceTask


class Wiring:
    """Comes after the scopes inside this one have been connected."""

    def __init__(self, scope: Any, specs: dict[Xml, Node]) -> None:
        self._scope, self._specs = scope, specs
        self._by_id = {node.get("id"): node for node in specs}
        self._all: dict[str, Node] = scope.context.specs

    @cached_property
    def _is_vendors(self) -> bool:
        """Camunda and Flowable start all handlers at once. BPMN runs one after another."""
        return dialect_of(self._scope.node) not in ("plain", "spiff")

    def connect(self) -> set[Node]:
        """Returns the elements that run by compensation, and not by a flow."""
        aside = {spec for node, spec in self._specs.items() if flag(node, "isForCompensation")}
        for spec in self._specs.values():
            self._cover_inside(spec)
        for node, spec in self._specs.items():
            if isinstance(spec, Compensate):
                self._prepare_throw(node, spec)
            elif spec.on_boundary and node in self._scope.parser.compensating:
                aside |= {spec, *self._attach(node, spec)}
            elif isinstance(spec, EventSubprocess) and any(
                start in self._scope.parser.compensating
                for start in node.iterchildren(BPMN + "startEvent")
            ):
                aside.add(spec)
                self._set_aside(node, spec)
            self._check_cancelling(node, spec)
        for node, spec in self._specs.items():
            if spec in aside and (spec.incoming or spec.routes or spec.boundaries):
                self._place(node).refuse(
                    "For compensation it can have no flows or boundary events."
                )
            if spec in aside and not spec.on_boundary:
                spec.undo = None  # what undoes is not itself undone
                spec.branch = (spec.name,) if self._is_vendors else ()
        return aside

    def _place(self, node: Xml) -> Place:
        place: Place = self._scope.place(node)
        return place

    def _undo_of(self, spec: Node) -> Undo:
        if not isinstance(spec.undo, Undo):
            spec.undo = self._new_undo(spec)
            spec.undo.overlaps = self._is_vendors
        return spec.undo

    def _new_undo(self, owner: Node) -> Undo:
        undo = Undo(owner, self._all)
        self._all[undo.name] = undo
        return undo

    def _cover_inside(self, spec: Node) -> None:
        """A subprocess is undone by its compensation event subprocess, else by its activities'."""
        activity = _activity_of(spec)
        if not isinstance(activity, Subprocess):
            return
        content = activity.content
        inner = [each.undo for each in content.task_specs.values() if each.undo]
        if content.compensator or inner:
            for each in {spec, activity}:
                self._undo_of(each).overlaps &= all(undo.overlaps for undo in inner)
        if content.compensator:
            undo = self._undo_of(activity)
            undo.handler, undo.descends = content.compensator, False

    def _set_aside(self, node: Xml, handler: EventSubprocess) -> None:
        content = self._scope.spec
        content.handlers = [start for start in content.handlers if start.opens is not handler]
        if tag(self._scope.node) == "process":
            self._place(node).refuse("Only a subprocess can have a compensation event subprocess.")
        elif content.compensator or len(handler.content.bpmn_start_events) > 1:
            self._place(node).refuse("A subprocess can have one compensation start event only.")
        content.compensator = handler

    def _attach(self, node: Xml, boundary: Node) -> list[Node]:
        """Returns the handler, if there is one."""
        place, host = self._place(node), self._by_id.get(node.get("attachedToRef"))
        linked = self._scope.parser.associated.get(node.get("id"), ())
        found = [self._by_id[each] for each in linked if each in self._by_id]
        found = [each for each in found if not tag(each).endswith(("Event", "Gateway"))]
        if len(found) > 1:
            place.refuse("A compensation boundary event can have one handler only.")
        elif not found and any(each in self._scope.parser.handlers for each in linked):
            place.refuse("Its handler must be in the same process or subprocess.")
        elif not found:
            place.note("No association leads from it to a handler, so it undoes nothing.")
        elif host is not None:
            self._give_handler(place, self._specs[host], boundary, found[0])
        return [self._specs[each] for each in found]

    def _give_handler(self, place: Place, spec: Node, boundary: Node, handler: Xml) -> None:
        is_camunda_8 = dialect_of(handler) == "camunda8"
        once = isinstance(spec, MultiInstance) and is_camunda_8  # else for each item
        undo = self._undo_of(spec if once else _activity_of(spec))
        if undo.handler:
            place.refuse("Its activity has another compensation handler already.")
        undo.handler, undo.boundary = self._specs[handler], boundary.element
        undo.descends = self._is_vendors
        # A Java delegate returns before the next handler starts, though here it is a wait.
        is_delegate = isinstance(_activity_of(undo.handler), ServiceTask) and not (
            is_camunda_8 or handler.get(CAMUNDA + "topic")
        )
        for each in (undo, self._undo_of(spec)):
            each.element = undo.handler.element
            each.overlaps &= not is_delegate

    def _prepare_throw(self, node: Xml, spec: Compensate) -> None:
        place, definition = self._place(node), self._scope.parser.compensating.get(node, node)
        spec.runner = self._new_undo(spec)
        if not flag(definition, "waitForCompletion", default=True):
            if self._is_vendors:
                place.note("It waits for the compensation, as in the engine that it is drawn for.")
            else:
                spec.waits, spec.runner.branch = False, (spec.name,)
        if reference := definition.get("activityRef", "").strip():
            spec.activity = self._in_sight(reference) or self._in_sight(reference.split(":")[-1])
            if spec.activity is None:
                place.refuse(f"It compensates {reference!r}, which is no activity of its scope.")

    def _in_sight(self, reference: str) -> str | None:
        scope = self._scope
        while reference not in scope.nodes_by_id and flag(scope.node, "triggeredByEvent"):
            scope = scope.outer
        node = scope.nodes_by_id.get(reference)
        is_activity = node is not None and not tag(node).endswith(("Event", "Gateway"))
        return str(scope.keys[reference]) if is_activity else None

    def _check_cancelling(self, node: Xml, spec: Node) -> None:
        place = self._place(node)
        if isinstance(spec, CancelEnd):
            around = list(takewhile(lambda each: tag(each) != "transaction", node.iterancestors()))
            if tag(around[-1] if around else node) == "definitions":
                place.refuse("A cancel end event must be inside a transaction.")
            elif any(map(_is_handler, around)):
                place.refuse("A compensation handler cannot cancel the transaction around it.")
        elif catches := [each for each in spec.boundaries if each.cancels_transaction]:
            if tag(node) != "transaction" or len(catches) > 1:
                place.refuse("Only a transaction can have a cancel boundary event, and only one.")
        elif tag(node) == "transaction" and _is_cancelled(_activity_of(spec)):
            place.refuse("It has a cancel end event, but no cancel boundary event to leave it by.")


def _activity_of(spec: Node) -> Node:
    return spec.activity if isinstance(spec, Loop) else spec


def _is_handler(node: Xml) -> bool:
    start = node.find(f"{BPMN}startEvent/{BPMN}compensateEventDefinition")
    return flag(node, "isForCompensation") or start is not None


def _is_cancelled(scope: Node) -> bool:
    inside = scope.content.task_specs.values() if isinstance(scope, Subprocess) else ()
    return any(
        isinstance(each, CancelEnd) or (each.element.type == "subProcess" and _is_cancelled(each))
        for each in inside
        if each.name
    )
