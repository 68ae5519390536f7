"""Which engine a file was written for, where an element alone does not say."""

from functools import lru_cache
from typing import Literal

from engine_ext.spiff.parser.xml import BPMN, CAMUNDA, SPIFF, ZEEBE, Xml, text, uses_camunda_7

Dialect = Literal["camunda7", "camunda8", "spiff", "plain"]

_PLATFORM = "{http://camunda.org/schema/modeler/1.0}executionPlatform"
_NAMESPACES: dict[Dialect, str] = {"spiff": SPIFF, "camunda8": ZEEBE, "camunda7": CAMUNDA}


def dialect_of(node: Xml) -> Dialect:
    """Flowable, Activiti and Operaton count as Camunda 7."""
    return _dialect(node.getroottree().getroot())


@lru_cache(maxsize=4)
def _dialect(root: Xml) -> Dialect:
    """By the settings that the file holds; failing those, by the namespaces that it declares."""
    names = {str(name) for node in root.iter("{*}*") for name in (node.tag, *node.attrib)}
    used = [key for key, url in _NAMESPACES.items() if any(n.startswith(url) for n in names)]
    platform = root.get(_PLATFORM, "")
    if "spiff" in used or (used in ([], ["camunda7"]) and _has_bare_python(root)):
        return "spiff"  # many of its users draw in Camunda's modeler
    if used or platform:
        return used[0] if used else "camunda8" if "Cloud" in platform else "camunda7"
    declared = [key for key, url in _NAMESPACES.items() if url[1:-1] in root.nsmap.values()]
    if uses_camunda_7(root) and "camunda7" not in declared:
        declared.append("camunda7")
    return declared[0] if len(declared) == 1 else "plain"


def _has_bare_python(root: Xml) -> bool:
    """A script that states no language and is no `${…}` cannot run in Camunda 7."""
    scripts = (
        text(task.find(BPMN + "script"))
        for task in root.iter(BPMN + "scriptTask")
        if not task.get("scriptFormat")
    )
    return any(script and script[0] not in "$#=" for script in scripts)
