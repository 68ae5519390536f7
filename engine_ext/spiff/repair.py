"""Sends a case back or on to another step of its diagram."""

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.spiff.definition import Definition
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.gateways import EventGateway, Join, starved_join
from engine_ext.spiff.specs.scopes import EventSubprocess, Scope
from engine_ext.spiff.tokens import Token
from engine_ext.spiff.workflow import Workflow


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
    for token in scope.children:
        if not (token.listening or _runs_beside(token.task_spec, target, definition)):
            _withdraw(token, target)
    if was_interrupted:  # which has disarmed the scope's events
        for handler in scope.task_spec.content.handlers:
            workflow.listen(handler, scope)
    workflow.spawn(target, scope)
    if starved := starved_join(scope):
        source = definition.specs[starved[1].source].element.name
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
            "Choose the subprocess itself."
        )
    return scopes[0]


def _interrupts(spec: Node) -> bool:
    return isinstance(spec, EventSubprocess) and any(
        start.interrupting for start in spec.content.bpmn_start_events
    )


def _runs_beside(spec: Node, target: Node, definition: Definition) -> bool:
    """Whether a non-interrupting event began its path, and not the target's too."""
    if isinstance(spec, EventSubprocess):
        return not _interrupts(spec)
    return any(name in definition.specs for name in spec.branch if name not in target.branch)


def _withdraw(token: Token, target: Node) -> None:
    spec, arrived = token.task_spec, token.internal_data.get("arrived")
    if isinstance(spec, Join) and arrived and len(target.branch) > len(spec.branch):
        # The target is on one of the paths that meet here, so only that one has to come again.
        again = spec.reach.get(target.name, 0)
        for flow in list(arrived):
            if spec.bits({flow: 1}) & again:
                del arrived[flow]
        if not arrived:
            token.cancel()
    elif all(a == b for a, b in zip(spec.branch, target.branch, strict=False)):
        token.cancel()
