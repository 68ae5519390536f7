"""Which engine a file was written for, where an element alone does not say."""

from functools import lru_cache
from typing import Literal

from engine_ext.spiff.parser.xml import (
    BPMN,
    CAMUNDA,
    FLOWABLE,
    OPERATON,
    SPIFF,
    ZEEBE,
    Xml,
    text,
    uses,
)

Dialect = Literal["camunda7", "flowable", "camunda8", "spiff", "plain"]

CAMUNDA_7_FAMILY: tuple[Dialect, ...] = ("camunda7", "flowable")

_PLATFORM = "{http://camunda.org/schema/modeler/1.0}executionPlatform"
_NAMESPACES: dict[Dialect, tuple[str, ...]] = {
    "spiff": (SPIFF,),
    "camunda8": (ZEEBE,),
    "flowable": FLOWABLE,
    "camunda7": (CAMUNDA, OPERATON),
}
# SpiffWorkflow reads some of Camunda 7's settings, but none of these.
_ONLY_CAMUNDA_7 = {
    CAMUNDA + name
    for name in (
        *("in", "out", "calledElementBinding", "executionListener", "taskListener"),
        *("variableName", "variableEvents"),
    )
}


def dialect_of(node: Xml) -> Dialect:
    """Activiti counts as Flowable, and Operaton as Camunda 7."""
    return _dialect(node.getroottree().getroot())


@lru_cache(maxsize=4)
def _dialect(root: Xml) -> Dialect:
    """By the settings that the file holds; failing those, by the namespaces that it declares."""
    names = {str(name) for node in root.iter("{*}*") for name in (node.tag, *node.attrib)}
    names.discard(CAMUNDA + "diagramRelationId")  # the web modeler's, for any engine
    used, platform = _among(names), root.get(_PLATFORM, "")
    if used in ([], ["camunda7"]) and _is_drawn_for_spiff(root, names):
        return "spiff"
    if used or platform:
        return used[0] if used else "camunda8" if "Cloud" in platform else "camunda7"
    declared = _among({f"{{{url}}}" for url in root.nsmap.values()})
    return declared[0] if len(declared) == 1 else "plain"


def _among(names: set[str]) -> list[Dialect]:
    return [key for key, urls in _NAMESPACES.items() if any(n.startswith(urls) for n in names)]


def _is_drawn_for_spiff(root: Xml, names: set[str]) -> bool:
    """Many of its users draw in Camunda's modeler."""
    in_juel = any(text(each).startswith(("${", "#{")) for each in root.iter(BPMN + "condition"))
    if in_juel or names & _ONLY_CAMUNDA_7:
        return False
    return uses(root, SPIFF) or _has_bare_python(root)


def _has_bare_python(root: Xml) -> bool:
    """A script that states no language and is no `${…}` cannot run in Camunda 7."""
    scripts = (
        text(task.find(BPMN + "script"))
        for task in root.iter(BPMN + "scriptTask")
        if not task.get("scriptFormat")
    )
    return any(script and script[0] not in "$#=" for script in scripts)
