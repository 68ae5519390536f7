"""Whether the tasks of a section may change places: no case may see other data than before."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations

from engine_ext.analysis.data_use import DataUse, LoggedData, element_use, label
from engine_ext.analysis.sections import Segment
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import split_names
from engine_ext.diagrams.editing import DiagramEditor, holder_of
from engine_ext.diagrams.markup import Xml, children, family


class PassesData(InvalidInput):
    """The tasks depend on each other, by variables or by a rule, so their order must stay."""


def check_independent(uses: Sequence[tuple[str, DataUse]]) -> None:
    """Takes each task's name and use. Raises PassesData if one reads what another writes."""
    for (writer, written), (reader, use) in permutations(uses, 2):
        if passed := sorted(filter(use.reads, written.writes)):
            verb = "may read" if use.reads_all else "reads"
            raise PassesData(f"{reader} {verb} {passed[0]}, which {writer} writes.")


def _listed_in(holder: Xml, name: str) -> Iterator[str]:
    """The items of the properties in it whose name fits the pattern."""
    for entry in holder.iter("{*}property"):
        if re.fullmatch(name, entry.get("name", "").strip()):
            yield from split_names(entry.get("value", ""))


class Dependencies:
    """What the elements of a diagram read and write, by the diagram and the log together."""

    def __init__(self, editor: DiagramEditor, logged: LoggedData) -> None:
        self._editor, self._logged = editor, logged

    def use(self, elements: Iterable[Xml]) -> DataUse:
        uses = [element_use(self._editor, element, self._logged) for element in elements]
        writes = frozenset[str]().union(*(use.writes for use in uses))
        mentions = "\n".join(use.mentions for use in uses)
        return DataUse(writes, mentions, any(use.reads_all for use in uses))

    def tested(self, check: Segment, task: Xml) -> set[str]:
        """The variables which the task writes and the check's gateway reads."""
        return set(filter(self.use(check.choices).reads, self.use([task]).writes))

    def check_rules(self, steps: Sequence[Xml]) -> None:
        """Raises PassesData if a four-eyes rule or a deadline's pause relies on their order."""
        for step, other in permutations(steps, 2):
            kept_apart = {name.casefold() for name in _listed_in(step, r"(?i)four[\W_]*eyes")}
            if kept_apart & {other.get("id", "").casefold(), label(other).casefold()}:
                raise PassesData(f"A four-eyes rule has {label(step)} check {label(other)}.")
        own = _listed_in(self._editor.root, r"deadline\..+\.paused_during")
        pauses = self._logged.pauses.union(own)
        for node in (node for step in steps for node in step.iter("{*}*") if family(node)):
            if pauses & {node.get("id"), label(node)}:
                raise PassesData(
                    f"A deadline stands still during {label(node)}, and must not while the office "
                    "works on the other tasks."
                )

    def check(self, segments: Sequence[Segment]) -> list[str]:
        """Raises PassesData, or returns the variables whose last value would be left to chance."""
        writers = Counter(name for segment in segments for name in self.use(segment.steps).writes)
        check_independent([(label(s.task), self._exposed(s, writers)) for s in segments])
        unsettled = sorted(writers.keys() - self._shared_verdict(segments))
        contested = [name for name in unsettled if writers[name] > 1]
        # After a rejection, other steps than before may have run.
        exits = [(flow, unsettled) for segment in segments for flow in segment.choices[1:]]
        later = [(segments[-1].onward, contested), *exits]
        readers = [(self._reachable(flow, segments), names) for flow, names in later]
        at_any_time = self._editor.root.iterfind(".//{*}subProcess[@triggeredByEvent='true']")
        # These react to each write as it is made, so also to one that is overwritten later.
        conditional = self._editor.root.iterfind(".//{*}conditionalEventDefinition/..")
        for nodes, names in [*readers, (at_any_time, contested), (conditional, sorted(writers))]:
            for node in nodes:
                use = self.use([node, *self._editor.outgoing(node)])
                if name := next(filter(use.reads, names), None):
                    raise PassesData(
                        f"{label(node)} reads {name}, which would depend on the order."
                    )
        return contested

    def _exposed(self, segment: Segment, written: Iterable[str]) -> DataUse:
        """A gateway reads in the same step as its task writes, so nothing can come between."""
        use, decision = self.use(segment.steps), self.use(segment.choices)
        foreign = set(filter(decision.reads, written)) - self.tested(segment, segment.task)
        return DataUse(use.writes, "\n".join([use.mentions, *foreign]), use.reads_all)

    def _shared_verdict(self, segments: Sequence[Segment]) -> set[str]:
        """A yes-or-no variable that all checks set and test alike ends up the same in any order."""
        checks = [segment for segment in segments if segment.choices]
        if len({check.rule for check in checks}) != 1:
            return set()
        others = {node for s in segments for node in s.steps} - {check.task for check in checks}
        names = set.intersection(*(self.tested(check, check.task) for check in checks))
        names -= self.use(others).writes
        return {name for name in names if len(self._logged.values.get(name, ())) <= 2}

    def _reachable(self, flow: Xml, segments: Sequence[Segment]) -> Iterator[Xml]:
        editor = self._editor
        seen = {node for segment in segments for node in segment.nodes}
        pending = [editor.onward(flow)]
        while pending:
            if (node := pending.pop()) in seen or not family(node):
                continue
            seen.add(node)
            yield node
            holder = holder_of(node)
            pending += map(editor.onward, editor.outgoing(node) or editor.outgoing(holder))
            attached = children(holder, "bpmn:boundaryEvent")
            pending += (event for event in attached if event.get("attachedToRef") == node.get("id"))
