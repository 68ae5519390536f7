"""Whether setting variables can still change a case's path."""

import re
from collections import defaultdict
from collections.abc import Iterable

from lxml import etree

from engine_ext.adaptation.plan import Actions
from engine_ext.spiff import Definition, Execution

_NAMING = frozenset({"incoming", "outgoing", "documentation"})  # their text is no expression


def is_too_late_for(actions: Actions, execution: Execution | None) -> bool:
    """For a case that waits. Another system's has no execution, and its path is not known."""
    if execution is None:
        return False
    return is_too_late(actions, execution.definition, (wait.element for wait in execution.waits()))


def is_too_late(actions: Actions, definition: Definition, places: Iterable[str]) -> bool:
    """Whether the actions only set variables, and all that reads them lies behind these elements.

    Variables that nothing in the diagram reads may be meant for a person or a service.
    """
    if not actions.variables or actions != Actions(variables=actions.variables):
        return False
    readers, places = _readers(definition, actions.variables), set(places)
    if not (readers and places):
        return False
    # Flows do not lead into or out of a called process.
    scopes = {definition.process, *definition.elements}
    involved = [definition.elements.get(each) for each in readers | places]
    if any(each is None or each.parent not in scopes for each in involved):
        return False
    return not readers & _ahead(definition, places)


def _readers(definition: Definition, names: Iterable[str]) -> set[str]:
    """The elements whose conditions, scripts, mappings or decision tables mention a name."""
    mention = re.compile(rf"\b({'|'.join(map(re.escape, names))})\b")
    readers = set()
    for name, content in definition.files.items():
        if name.lower().endswith(".dmn") and mention.search(content.decode(errors="ignore")):
            elements = definition.elements.values()
            readers |= {each.id for each in elements if each.type == "businessRuleTask"}
    holders = {each: each for each in definition.elements}
    holders |= {flow.id: flow.source for flow in definition.flows}
    parser = etree.XMLParser(resolve_entities=False)
    for node in etree.fromstring(definition.files[definition.diagram], parser).iter("{*}*"):
        if etree.QName(node).localname in _NAMING or node.get("id") in holders:
            continue
        if mention.search(f"{node.text or ''} {node.get('source', '')}"):
            around = (str(each.get("id")) for each in node.iterancestors())
            readers.update([holders[each] for each in around if each in holders][:1])
    return readers


def _ahead(definition: Definition, places: set[str]) -> set[str]:
    """All that a case may yet reach. In doubt, an element is among them."""
    elements, onward = definition.elements, defaultdict(set)
    for flow in definition.flows:
        onward[flow.source].add(flow.target)
    entered = {flow.target for flow in definition.flows}
    reached, waiting = set(), set(places)
    for each in elements.values():
        if each.attached_to:
            onward[each.attached_to].add(each.id)
        elif each.id not in entered and each.type != "startEvent":
            waiting.add(each.id)  # an event subprocess, or the far end of a link
        elif each.id not in entered:
            onward[each.parent].add(each.id)
    for place in places:  # the subprocesses that it is inside will end, but not begin again
        while (place := elements[place].parent) in elements:
            waiting |= {each for each in onward[place] if elements[each].parent != place}
    while waiting:
        reached.add(place := waiting.pop())
        waiting |= onward[place] - reached
    return reached
