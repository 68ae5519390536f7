"""Moves a case's tokens onto another version of its process."""

from collections.abc import Mapping
from copy import copy as shallow_copy
from typing import Any

from SpiffWorkflow.util.task import TaskState

from engine_ext.core.errors import Conflict
from engine_ext.core.model import Flow
from engine_ext.spiff import state
from engine_ext.spiff.deadlines import stored_accounts
from engine_ext.spiff.definition import Definition
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.calls import CallActivity, CallFrame
from engine_ext.spiff.specs.compensation import COMPLETED, PENDING, Completion, Undo, undo_of
from engine_ext.spiff.specs.conditions import HELD_TRUE, UNCHECKED
from engine_ext.spiff.specs.gateways import EventGateway, Join, starved_join
from engine_ext.spiff.specs.loops import Loop, MultiInstance
from engine_ext.spiff.specs.moments import HEARD
from engine_ext.spiff.specs.scopes import Scope
from engine_ext.spiff.tokens import Failure, Token
from engine_ext.spiff.workflow import Workflow


def migrate(
    old: Workflow, source: Definition, target: Definition, mapping: Mapping[str, str]
) -> Workflow:
    """Works on a copy. Events that the target lacks are dropped, and its new ones are armed."""
    for name in mapping.values():
        if name not in target.elements:
            raise Conflict(f"The mapping names {name!r}, which the target version does not have.")
    old = _reframed(old, source, target, mapping)
    stored = state.read(state.dump(old))
    placed: dict[int, Node] = {0: target.spec.start}
    kept = []
    for row in stored.rows:
        token = old.tasks[row.number]
        if row.parent in placed and (spec := _place(token, placed[row.parent], target, mapping)):
            if source.edition != target.edition:
                _check_passing(token.task_spec, spec)
            placed[row.number], row.spec = spec, spec.name
            _translate_flows(row, token.task_spec, spec, mapping)
            kept.append(row)
    for memory in (stored.memory, *(row.memory for row in kept)):
        for key in memory.keys() & {COMPLETED, PENDING}:
            memory[key] = _translate_completions(memory[key], source, target, mapping)
    new = Workflow(target.spec, old.data, old.host)
    new.suspended = old.suspended
    state.restore(new, state.State(stored.issued, kept, stored.memory), target.specs)
    holders = [] if new.completed else list(new.tasks.values())
    for token in holders:
        if isinstance(token.task_spec, Scope):
            _check_parallel_paths(token, old)
    deadlines = {*stored_accounts(old), *(new.host.clocks.deadlines if new.host.clocks else ())}
    for token in holders:
        was = old.tasks[token.id].task_spec
        try:
            _await_anew(token, was)
            _correlate_anew(token, was)
            _time_anew(token, was, deadlines)
        except Failure as failure:
            raise Conflict(f"At {token.task_spec.name!r}: {failure}") from None
        _pass_over_listeners(token)
        _arm_new_events(token, was, mapping)
    new.do_engine_steps()
    return new


def _reframed(
    old: Workflow, source: Definition, target: Definition, mapping: Mapping[str, str]
) -> Workflow:
    """A copy in which each running call has a frame if, and only if, the target gives it one."""
    calls = [each for each in old.tasks.values() if isinstance(each.task_spec, CallActivity)]
    if not calls:
        return old
    copy = Workflow(source.spec, old.data, old.host)
    copy.suspended = old.suspended
    state.restore(copy, state.read(state.dump(old)), source.specs)
    for call in (copy.tasks[each.id] for each in calls if each.state == TaskState.STARTED):
        is_framed = isinstance(call.parent.task_spec, CallFrame)
        spec = target.specs.get(
            _renamed((call.parent if is_framed else call).task_spec.name, mapping)
        )
        if is_framed and isinstance(spec, CallActivity):
            _drop_frame(call)
        elif not is_framed and isinstance(spec, CallFrame) and call.task_spec.spec in spec.calls:
            _add_frame(call, spec)
    return copy


def _add_frame(call: Token, like: CallFrame) -> None:
    """The token becomes the frame, and keeps its boundary events and its inputs."""
    was = call.task_spec
    frame, inner = shallow_copy(like), shallow_copy(was)
    frame.name, frame.boundaries, frame.branch = was.name, was.boundaries, was.branch
    inner.name, inner.boundaries = f"{was.element.id} [calls {was.spec}]", ()
    inside = [each for each in call.children if not (each.listening and each.task_spec.on_boundary)]
    token = Token(call.workflow, inner, call, TaskState.STARTED, call.workflow.issue())
    for each in inside:
        each.move_into(token)
    token.keep(call.data)
    token.internal_data = dict(call.internal_data)
    own = {path[0] for path, _ in like.input_mappings.targets}
    own |= like.item_rule.given if like.item_rule else set()
    call.task_spec, call.data, call.data_text = frame, {}, ""
    call.keep({name: value for name, value in token.data.items() if name in own})


def _drop_frame(call: Token) -> None:
    frame, spec = call.parent, shallow_copy(call.task_spec)
    was = frame.task_spec
    spec.name, spec.boundaries, spec.branch = was.name, was.boundaries, was.branch
    for each in call.children:
        each.move_into(frame)
    frame.keep(call.data)
    frame.task_spec, frame.internal_data = spec, call.internal_data | frame.internal_data
    call.workflow._remove_task(call.id)


def _place(
    token: Token, holder: Node, target: Definition, mapping: Mapping[str, str]
) -> Node | None:
    """The token's spec in the target, inside `holder`. None drops a listener."""
    old = token.task_spec
    name = _renamed(old.name, mapping)
    spec = target.specs.get(name)
    if token.listening:
        fits = spec in _listeners(holder) and spec.wait_kind == old.wait_kind
        if not fits and old.name in mapping:
            raise Conflict(f"The event {old.name!r} cannot become {name!r}.")
        return spec if fits else None
    where = f"The case is at {old.element.id!r}"
    if old.is_listener:
        if spec is None or spec.wait_kind != old.wait_kind:
            raise Conflict(f"{where}, in a listener that the target version does not have.")
    elif isinstance(old, Undo) or isinstance(holder, Undo):
        spec = _place_undoing(token, spec, holder)
    elif isinstance(holder, Loop):
        spec = holder.activity
    elif spec is None:
        raise Conflict(f"{where}, which the target version does not have. Map it to an element.")
    elif not isinstance(holder, Scope) or spec._wf_spec is not holder.content:
        raise Conflict(f"{where}, and {name!r} is in another process or subprocess.")
    if not _alike(token, spec):
        raise Conflict(f"{where}, and {spec.element.id!r} is another kind of element.")
    return spec


def _check_passing(was: Node, spec: Node) -> None:
    """The same call in the same file may pass fewer variables by today's rules."""
    if not (isinstance(was, CallActivity) and isinstance(spec, CallActivity)):
        return
    if spec.sealed > was.sealed or spec.returns_all < was.returns_all:
        raise Conflict(
            f"The case is inside the call {was.element.id!r}, which passes all variables in its "
            "version, but not in the target. Map them there, or wait until the call has ended."
        )


def _renamed(name: str, mapping: Mapping[str, str]) -> str:
    """A loop's round, and what undoes an activity, are named after their element."""
    element, bracket, role = name.partition(" [")
    return mapping.get(element, element) + bracket + role


def _place_undoing(token: Token, spec: Node | None, holder: Node) -> Node:
    old = token.task_spec
    if isinstance(old, Undo):
        if spec and spec.descends == old.descends:
            return spec
    elif spec and spec is holder.handler:
        return spec
    raise Conflict(
        f"The case is undoing its work at {old.element.id!r}, which the target version does "
        "differently. Map that element, or wait until it is done."
    )


def _translate_completions(
    completions: list[Any], source: Definition, target: Definition, mapping: Mapping[str, str]
) -> list[Completion]:
    """An activity that has lost its handler can no longer be undone."""
    kept = []
    for number, activity, variables, inner in completions:
        name = _renamed(activity, mapping)
        was, undo = source.specs[activity], target.specs.get(undo_of(name))
        spec = target.specs.get(name)
        if not (spec and _is_in_place_of(spec, was, mapping)):
            if any(isinstance(each, Undo) for each in target.specs.values()):
                raise Conflict(
                    f"The case may have to undo {was.element.id!r}, which the target version "
                    "does not have in that place and form. Map it to an element."
                )
        elif undo:
            within = _translate_completions(inner, source, target, mapping)
            kept.append(Completion(number, name, variables, within))
    return kept


def _is_in_place_of(spec: Node, was: Node, mapping: Mapping[str, str]) -> bool:
    holder = mapping.get(was.element.parent, was.element.parent)
    return spec.element.parent == holder and isinstance(spec, Loop) == isinstance(was, Loop)


def _alike(token: Token, spec: Node) -> bool:
    old = token.task_spec
    if token.incident and not token.incident.done and not token.internal_data:
        return all(child.listening for child in token.held.values())  # it has not begun
    if token.incident and "leaving" in token.internal_data and spec.wait_kind != "choice":
        return True  # its work is done
    if type(old) is not type(spec) or old.wait_kind != spec.wait_kind:
        return False
    return not isinstance(old, MultiInstance) or (
        (old.sequential, bool(old.results_variable))
        == (spec.sequential, bool(spec.results_variable))
    )


def _translate_flows(row: state.Row, old: Node, new: Node, mapping: Mapping[str, str]) -> None:
    if "chosen" in row.memory and all(r.flow.id != row.memory["chosen"] for r in new.routes):
        raise Conflict(f"The flow chosen at {old.name!r} is not in the target version.")
    if "arrived" not in row.memory:
        return
    arrived: dict[str, int] = {}
    for flow in old.incoming:
        if count := row.memory["arrived"].get(flow.id):
            source = mapping.get(flow.source, flow.source)
            twins = [f for f in new.incoming if f.source == source and f.id not in arrived]
            twins = twins or _on_same_branch(old._wf_spec.task_specs[flow.source], new)
            if not twins or twins[0].id in arrived:
                raise Conflict(
                    f"A token has reached {old.name!r} from {flow.source!r}, and the target "
                    "version has no such flow. Map that element."
                )
            arrived[twins[0].id] = count
    row.memory["arrived"] = arrived


def _on_same_branch(source: Node, join: Node) -> list[Flow]:
    specs = join._wf_spec.task_specs
    flows = [flow for flow in join.incoming if specs[flow.source].branch == source.branch]
    return flows if len(flows) == 1 else []


def _check_parallel_paths(scope: Token, old: Workflow) -> None:
    """Refuses a move after which a join would wait for ever, or a path would run twice."""
    tokens = [
        token for token in scope.children if not (token.listening or token.task_spec.is_listener)
    ]
    before: dict[tuple[str, ...], Node] = {}
    for token in tokens:
        was = old.tasks[token.id].task_spec
        other = before.setdefault(token.task_spec.branch, was)
        if other.branch != was.branch and not (isinstance(was, Join) or isinstance(other, Join)):
            raise Conflict(
                f"The case is at both {other.name!r} and {was.name!r}, which are not in parallel "
                "in the target version."
            )
    if starved := starved_join(scope):
        raise Conflict(
            f"In the target version, {starved[0].name!r} would wait for ever for a token from "
            f"{starved[1].source!r}."
        )


def _await_anew(token: Token, was: Node) -> None:
    """A name or a condition is worked out again only if it is written differently."""
    spec, memory = token.task_spec, token.internal_data
    if token.state != TaskState.WAITING or spec.wait_kind not in ("message", "signal", "condition"):
        return
    if spec.wait_kind == "condition" and spec.event_definition.name != was.event_definition.name:
        memory.pop(HELD_TRUE, None)
        memory[UNCHECKED] = True
        token.workflow.watch(token)
    if repr(spec.naming) != repr(was.naming):
        memory.pop("name", None)
        if spec.naming:
            memory["name"] = spec.work_out_name(token, spec.naming)


def _correlate_anew(token: Token, was: Node) -> None:
    """A wait keeps its correlation, unless only one of the two versions declares one."""
    spec = token.task_spec
    if (
        spec.wait_kind == "message"
        and token.state == TaskState.WAITING
        and bool(spec.correlation) != bool(was.correlation)
    ):
        token.internal_data["correlation"] = spec.correlation and spec.correlation.of_wait(token)


def _time_anew(token: Token, was: Node, deadlines: set[str]) -> None:
    """A timer keeps its time, unless it is written differently and either way reads a deadline."""
    spec = token.task_spec
    if spec.wait_kind == "timer" and token.state == TaskState.WAITING:
        old, new = was.event_definition, spec.event_definition
        if old.source != new.source and deadlines & (old.reads | new.reads):
            new.reset(token)


def _pass_over_listeners(token: Token) -> None:
    """An element that has begun does not run the start listeners that the target gives it."""
    has_begun = token.incident.done if token.incident else token.state != TaskState.FUTURE
    if token.task_spec.listeners and has_begun and not token.listening:
        heard = token.internal_data.setdefault(HEARD, [])
        heard += [moment for moment in ("process", "start") if moment not in heard]


def _listeners(holder: Node) -> list[Node]:
    if isinstance(holder, EventGateway):
        return [route.target for route in holder.routes]
    return [*holder.boundaries, *(holder.content.handlers if isinstance(holder, Scope) else ())]


def _arm_new_events(token: Token, was: Node, mapping: Mapping[str, str]) -> None:
    """An event that the old version had too is armed already, or has fired and is spent."""
    if token.incident and token.incident.done:
        return
    known = {(mapping.get(spec.name, spec.name), spec.wait_kind) for spec in _listeners(was)}
    interrupted = any(
        start.interrupting and start.opens is child.task_spec
        for start in _listeners(token.task_spec)
        if start.opens
        for child in token.held.values()
    )
    for spec in _listeners(token.task_spec):
        may_arm = spec.on_boundary or not (token.incident or interrupted)
        if may_arm and (spec.name, spec.wait_kind) not in known:
            token.workflow.listen(spec, token)
