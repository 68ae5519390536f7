"""The moments of a token's life at which its element's listeners run.

In their order, it waits for those of "process", "start", "create", "complete", "done" (before the
output mappings), "end" (after them) and "take FLOW". It waits for none of "assigned", "reassigned"
and "cancel".
"""

from typing import Protocol

from SpiffWorkflow.bpmn.specs.event_definitions.item_aware_event import ErrorEventDefinition

from engine_ext.spiff.tokens import Token

HEARD = "heard"  # in a token's memory: the moments whose listeners it has started


class ListenerChain(Protocol):
    """The listeners of one moment, which run one after another."""

    def attach(self, token: Token) -> None:
        """Runs them while the token waits, and then queues it again."""

    def detach(self, token: Token) -> None:
        """Runs them beside the token, which goes its way."""

    def run_in(self, scope: Token) -> Token:
        """Runs them as a path of a process or subprocess."""


def notify(token: Token, *moments: str) -> bool:
    """Whether all listeners of these moments have run. If not, the last one queues the token."""
    heard, listeners = token.internal_data.setdefault(HEARD, []), token.task_spec.listeners
    if any(child.task_spec.is_listener for child in token.children):
        return False
    for moment in moments:
        if moment in listeners and moment not in heard:
            heard.append(moment)
            listeners[moment].attach(token)
            return False
    return True


def notify_completion(token: Token) -> bool:
    """An event that has listened tells of its start only now."""
    of_task = () if "skipped" in token.internal_data else ("complete",)
    return _notify_when_done(token, "process", "start", *of_task, "done")


def notify_leaving(token: Token) -> bool:
    memory, spec = token.internal_data, token.task_spec
    if not _notify_when_done(token, "end"):
        return False
    if not (spec.element.type.endswith("Gateway") or spec.item_rule):  # these still need theirs
        token.data, token.data_text = {}, ""
    if "taken" not in memory:
        memory["taken"] = [route.flow.id for route in spec.choose(token)]
    return _notify_when_done(token, *(f"take {flow}" for flow in memory["taken"]))


def _notify_when_done(token: Token, *moments: str) -> bool:
    """The work is done, so only a listener's error can still lead the token elsewhere."""
    if notify(token, *moments):
        return True
    for child in token.children:
        caught = child.listening and child.task_spec.event_definition
        if caught and not isinstance(caught, ErrorEventDefinition):
            child.cancel()
    return False
