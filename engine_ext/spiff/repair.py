"""Sends a case back or on to another step of its diagram."""

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.model import Flow
from engine_ext.spiff.definition import Definition
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.compensation import hand_back
from engine_ext.spiff.specs.gateways import EventGateway, ParallelGateway, starved_join
from engine_ext.spiff.specs.scopes import ENDING, EventSubprocess, Scope
from engine_ext.spiff.tokens import Token
from engine_ext.spiff.workflow import Workflow

Branch = tuple[str, ...]


def destinations(definition: Definition) -> list[Node]:
    """The elements at which a token can begin without a trigger."""
    specs = (definition.specs[key] for key in definition.elements)
    return [spec for spec in specs if spec.incoming and not _follows_event_gateway(spec)]


def send_to(workflow: Workflow, definition: Definition, element: str) -> None:
    """Paths in parallel with the element stay as they are. After a Conflict, drop the workflow."""
    target = definition.specs[element]
    if target not in destinations(definition):
        raise InvalidInput(
            f"{target.element.name!r} is reached only by its trigger. "
            "Choose the step before it, or the one after it."
        )
    scope = _scope_of(workflow, target)
    was_interrupted = any(_interrupts(token.task_spec) for token in scope.children)
    specs = target._wf_spec.task_specs
    forks = {route.flow.id: name for name, spec in specs.items() for route in spec.routes}
    for token in scope.children:
        if not (token.listening or _runs_beside(token.task_spec, target, definition)):
            _withdraw(token, target, forks)
    if was_interrupted:  # which has disarmed the scope's events
        for handler in scope.task_spec.content.handlers:
            workflow.listen(handler, scope)
    scope.internal_data.pop(ENDING, None)
    workflow.spawn(target, scope)
    if flow := _empty_path(scope, target):
        source = definition.specs[flow.source].element.name
        raise Conflict(
            f"The case would wait for ever for {source!r}, which is on a parallel path. "
            "Choose a step before the paths part, or after they join."
        )
    workflow.do_engine_steps()


def _follows_event_gateway(spec: Node) -> bool:
    return any(isinstance(source, EventGateway) for source in spec.inputs)


def _scope_of(workflow: Workflow, target: Node) -> Token:
    scopes = [
        token
        for token in workflow.tasks.values()
        if isinstance(token.task_spec, Scope)
        and token.task_spec.content is target._wf_spec
        and not token.incident
    ]
    if len(scopes) != 1:
        state = f"running {len(scopes)} times" if scopes else "not running"
        raise Conflict(
            f"{target.element.name!r} is in a subprocess that is {state} in this case. "
            "Choose a step outside it."
        )
    return scopes[0]


def _interrupts(spec: Node) -> bool:
    return isinstance(spec, EventSubprocess) and any(
        start.interrupting for start in spec.content.bpmn_start_events
    )


def _runs_beside(spec: Node, target: Node, definition: Definition) -> bool:
    """Whether a non-interrupting event began either its path or the target's, and not both."""
    if isinstance(spec, EventSubprocess):
        return not _interrupts(spec)
    return any(name in definition.specs for name in set(spec.branch) ^ set(target.branch))


def _withdraw(token: Token, target: Node, forks: dict[str, str]) -> None:
    """Unless it is on a parallel path. At a join, that goes for each path that has arrived.

    `forks` gives each flow's source: two paths are parallel if they part at the same element.
    """
    spec = token.task_spec

    def is_parallel(branch: Branch) -> bool:
        parting = ((a, b) for a, b in zip(branch, target.branch, strict=False) if a != b)
        own, other = next(parting, ("", ""))
        return own in forks and forks[own] == forks.get(other)

    if arrived := token.internal_data.get("arrived"):
        for flow in spec.incoming:
            if not is_parallel(_branch_of(flow, spec)):
                arrived.pop(flow.id, None)
        if not arrived:
            token.cancel()
    elif not is_parallel(spec.branch):
        hand_back(token)
        token.cancel()


def _empty_path(scope: Token, target: Node) -> Flow | None:
    """A flow by which no token can come to a parallel gateway that will wait for it."""
    if starved := starved_join(scope):
        return starved[1]
    # In a loop every flow can be reached, but not before the target's own paths have joined.
    taken = [branch for token in scope.children for branch in _branches_of(token)]
    for join in target._wf_spec.task_specs.values():
        depth = len(join.branch) + 1
        if isinstance(join, ParallelGateway) and len(target.branch) >= depth:
            paths = {_branch_of(flow, join)[:depth]: flow for flow in join.incoming}
            for path, flow in paths.items() if target.branch[:depth] in paths else ():
                if len(path) == depth and all(branch[:depth] != path for branch in taken):
                    return flow
    return None


def _branches_of(token: Token) -> list[Branch]:
    spec, arrived = token.task_spec, token.internal_data.get("arrived", ())
    return [_branch_of(flow, spec) for flow in spec.incoming if flow.id in arrived] or [spec.branch]


def _branch_of(flow: Flow, target: Node) -> Branch:
    source: Node = target._wf_spec.task_specs[flow.source]
    return (*source.branch, flow.id) if source.forks else source.branch
