"""The steps that happen because a case is slow, such as a reminder."""

from collections.abc import Iterable

from engine_ext.analysis.data_use import label
from engine_ext.diagrams.editing import DiagramEditor, holder_of
from engine_ext.diagrams.markup import Xml, family, local_name


def overdue_steps(bpmn: bytes) -> set[str]:
    """The names of the activities that a case reaches only when a time limit runs out."""
    editor = DiagramEditor(bpmn)
    nodes = [node for node in editor.elements.values() if family(node)]
    limits = {node for node in nodes if _is_time_limit(editor, node)}

    def reached(firsts: Iterable[Xml], barred: set[Xml]) -> set[Xml]:
        seen, pending = set[Xml](), list(firsts)
        while pending:
            if (node := pending.pop()) not in seen and node not in barred:
                seen.add(node)
                pending += map(editor.onward, editor.outgoing(node))
        return seen

    if not limits:
        return set()
    usual = reached((node for node in nodes if not editor.incoming(node)), limits)
    return {label(node) for node in reached(limits, set())} - set(map(label, usual))


def _is_time_limit(editor: DiagramEditor, node: Xml) -> bool:
    """A timer that races the case's work. One in the plain sequence is only a wait."""
    if node.find("{*}timerEventDefinition") is None:
        return False
    if local_name(node) == "startEvent":
        return local_name(holder_of(node)) != "process"
    sources = (
        editor.elements.get(flow.get("sourceRef", ""), flow) for flow in editor.incoming(node)
    )
    return all(local_name(source) == "eventBasedGateway" for source in sources)
