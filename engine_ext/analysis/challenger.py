"""Writes a structural change into the owner's own diagram, if every case keeps its outcome."""

from collections.abc import Sequence
from itertools import pairwise

from engine_ext.analysis.data_use import LoggedData, label
from engine_ext.analysis.dependencies import Dependencies, PassesData, check_independent
from engine_ext.analysis.sections import (
    CannotEdit,
    Segment,
    activities_named,
    destination,
    find_section,
)
from engine_ext.analysis.wording import joined
from engine_ext.diagrams.editing import DiagramEditor
from engine_ext.diagrams.markup import Xml, append, local_name


class Challenger:
    """One edit of the tasks that `names` gives in their present order.

    Raises PassesData if it would change what a task or a gateway reads, and CannotEdit if the
    diagram is too intricate there.
    """

    def __init__(self, bpmn: bytes, names: Sequence[str], logged: LoggedData) -> None:
        self._editor = editor = DiagramEditor(bpmn)
        self._names, self._data = names, Dependencies(editor, logged)
        found = [(name, activities_named(editor, name)) for name in names]
        check_independent([(name, self._data.use(nodes)) for name, nodes in found])
        self._data.check_rules([node for _, nodes in found for node in nodes])
        self._segments = find_section(editor, names)
        self._data.check_rules([node for segment in self._segments for node in segment.steps])
        self._give_last_check_a_gateway()
        self._checks = [segment for segment in self._segments if segment.choices]
        self._contested = self._data.check(self._segments)

    @property
    def questions(self) -> list[str]:
        """About what neither the diagram nor the log can show."""
        questions = []
        if self._contested:
            questions.append(
                f"Several of these steps write {joined(self._contested)}, and the last to finish "
                "wins. Nothing in the diagram reads that later. Does anybody?"
            )
        leading = [label(node) for check in self._checks for node in check.steps[:-1]]
        if leading:
            questions.append(
                f"May {joined(leading)} also be done for a case that another check rejects?"
            )
        nodes = (node for segment in self._segments for node in segment.steps)
        if services := [label(n) for n in nodes if local_name(n) in ("serviceTask", "sendTask")]:
            questions.append(f"Does the code behind {joined(services)} read what the others write?")
        return questions

    def in_order(self, names: Sequence[str]) -> bytes:
        editor, first = self._editor, self._segments[0]
        entries, after = editor.incoming(first.task), editor.onward(self._segments[-1].onward)
        segments = [self._segments[self._names.index(name)] for name in names]
        for flow in entries:
            editor.reroute(flow, target=segments[0].steps[0])
        for segment, following in pairwise(segments):
            editor.reroute(segment.onward, target=following.steps[0])
        editor.reroute(segments[-1].onward, target=after)
        return editor.to_xml(first.task)

    def in_parallel(self) -> bytes:
        editor, first, last = self._editor, self._segments[0], self._segments[-1]
        entries, after = editor.incoming(first.task), editor.onward(last.onward)
        one_way_out = all(map(self._leads_on, self._checks))
        rejected_to = [editor.onward(check.choices[1]) for check in self._checks]
        split = editor.add("parallelGateway", first.task)
        join = editor.add("parallelGateway", last.task)
        for segment in self._segments:
            editor.connect(split, segment.steps[0])
            editor.reroute(segment.onward, target=join)
        entry, exit_ = split, join
        if self._checks:
            entry = exit_ = self._enclose(split, join, None if one_way_out else rejected_to[0])
        elif len(entries) > 1:  # a parallel gateway would wait for all of them
            entry = editor.add("exclusiveGateway", first.task)
            editor.connect(entry, split)
        for flow in entries:
            editor.reroute(flow, target=entry)
        editor.connect(exit_, after)
        self._tidy(rejected_to)
        return editor.to_xml(first.task)

    def _enclose(self, split: Xml, join: Xml, way_out: Xml | None) -> Xml:
        """Puts the branches into a subprocess, which the first rejection ends.

        If rejected cases have a `way_out` of their own, an error event leads them there.
        """
        editor = self._editor
        subprocess = editor.add("subProcess", split, "Checks")
        start, end = editor.add("startEvent", split), editor.add("endEvent", join)
        editor.connect(start, split)
        editor.connect(join, end)
        inside = [start, split, *(node for s in self._segments for node in s.nodes), join, end]
        definition, reference = "bpmn:terminateEventDefinition", {}
        if way_out is not None:
            definition = "bpmn:errorEventDefinition"
            reference = {"errorRef": editor.add_error("rejected")}
            catcher = editor.add("boundaryEvent", split, attachedToRef=subprocess.get("id", ""))
            append(catcher, definition, reference)
            editor.connect(catcher, way_out)
        for check in self._checks:
            inside.append(editor.add("endEvent", check.task))
            append(inside[-1], definition, reference)
            editor.reroute(check.choices[1], target=inside[-1])
        for element in [*inside, *(flow for node in inside for flow in editor.outgoing(node))]:
            editor.move(element, subprocess)
        return subprocess

    def _tidy(self, pending: list[Xml]) -> None:
        """Removes the merges and the ends to which rejections no longer lead."""
        editor = self._editor
        while pending:
            node = pending.pop()
            incoming, outgoing = editor.incoming(node), editor.outgoing(node)
            is_merge = local_name(node) == "exclusiveGateway" and len(outgoing) == 1
            if node.getparent() is None or len(incoming) > is_merge:
                continue
            for flow in outgoing:
                pending.append(editor.onward(flow))
                for entering in incoming:
                    editor.reroute(entering, target=editor.onward(flow))
                editor.remove(flow)
            editor.remove(node)

    def _give_last_check_a_gateway(self) -> None:
        """The last check needs none if all goes on alike. Once it is not the last, it does."""
        editor, (*earlier, last) = self._editor, self._segments
        checks = [segment for segment in earlier if segment.choices]
        if last.choices or not checks:
            return
        model = checks[-1]
        if not all(self._data.tested(check, check.task) for check in checks):
            raise CannotEdit("Neither forms nor events show which variable each check sets.")
        if not any(self._data.tested(check, last.task) for check in checks):
            raise PassesData(f"{label(last.task)} is done only once {label(model.task)} is passed.")
        if len({check.rule for check in checks}) > 1 or not self._leads_on(model):
            raise CannotEdit(
                f"{label(last.task)} has no gateway, and the others' cannot be copied."
            )
        gateway, after = editor.add_copy(model.nodes[-1], last.task), editor.onward(last.onward)
        gateway.attrib.pop("name", "")
        editor.reroute(last.onward, target=gateway)
        copies = [editor.add_copy(flow, gateway) for flow in model.choices]
        for original, copy in zip(model.choices, copies, strict=True):
            editor.reroute(copy, gateway, after)
            if original.get("id") == gateway.get("default"):
                gateway.set("default", copy.get("id", ""))
        last.gateway, (last.onward, last.rejection) = gateway, copies

    def _leads_on(self, check: Segment) -> bool:
        """Whether a rejected case goes where one that passed everything goes."""
        ways = check.choices[1], self._segments[-1].onward
        return len({destination(self._editor, flow) for flow in ways}) == 1
