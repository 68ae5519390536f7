"""What can be asked about a process's history, and how it is answered without a database."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from engine_ext.analysis.changes import OfficeChange
from engine_ext.analysis.data_use import FormUse
from engine_ext.analysis.filters import CaseFilter
from engine_ext.analysis.log_analysis import LogAnalysis
from engine_ext.analysis.overdue_steps import overdue_steps
from engine_ext.analysis.progress import Progress, between
from engine_ext.analysis.proposals import Suggestions
from engine_ext.analysis.report import TimeReport
from engine_ext.analysis.sections import activities_named
from engine_ext.analysis.whatif import WhatIf
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.diagrams.editing import DiagramEditor
from engine_ext.ppis.definition import Ppi

QuestionKind = Literal["report", "whatif", "suggest"]


class Question(Struct, frozen=True, omit_defaults=True):
    """The staff is learned from all cases. `version` and `only` pick those to answer about."""

    kind: QuestionKind = "report"
    version: str | None = None
    only: CaseFilter | None = None
    ppi: str | None = None  # whose target is missed; without one, the slowest quarter misses
    timezone: str | None = None  # the office's
    change: OfficeChange | None = None  # of a what-if
    cases: int | None = None  # in each run of a what-if

    @property
    def selection(self) -> "VersionFilter":
        return VersionFilter(version=self.version, **asdict(self.only or CaseFilter()))


class Answer(Struct, frozen=True):
    """Holds what was asked for. A report comes with its map and with proposals."""

    report: TimeReport | None = None
    time_map: str | None = None  # as SVG
    whatif: WhatIf | None = None
    suggestions: Suggestions | None = None
    no_suggestions: str | None = None  # why a report has none
    edited_version: str | None = None  # the one from whose diagram the proposals' are made


class VersionFilter(CaseFilter, frozen=True, kw_only=True):
    version: str | None = None

    @property
    def summary(self) -> str:
        return ", ".join(filter(None, [self.version and f"on {self.version}", super().summary]))

    def flags(self, traces: Sequence[Trace]) -> list[bool]:
        passed = zip(super().flags(traces), traces, strict=True)
        flags = [passes and self.version in (None, trace.version) for passes, trace in passed]
        if not any(flags):
            raise InvalidInput(f"No case passes the filter: {self.summary}.")
        return flags


class Selection(Struct, frozen=True):
    traces: list[Trace]
    summary: str  # how many of which cases they are


class DeployedDiagram(Struct, frozen=True):
    bpmn: bytes
    forms: dict[str, FormUse]  # by the task's name
    pauses: tuple[str, ...] = ()  # the steps at which one of its deadlines stands still


class Inquiry(Struct, frozen=True):
    """A question, with all that the engine knows about it but the cases."""

    question: Question
    zone: tzinfo
    target: Ppi | None
    diagrams: dict[str, DeployedDiagram]  # by version
    active: str | None
    size: int  # about how many tasks there are to read, or to replay in one run
    notes: list[str] = []  # about cases that were not read
    rule_labels: dict[str, str] = {}  # for the rules that the log knows only by their ids


class HistoryAnalysis:
    def __init__(self, inquiry: Inquiry, traces: Iterable[Trace]) -> None:
        self._inquiry, self._question = inquiry, inquiry.question
        traces = with_rule_labels(traces, inquiry.rule_labels)
        self._log = LogAnalysis(traces, self._question.selection, inquiry.zone)

    def report(self, progress: Progress) -> TimeReport:
        target, diagrams = self._inquiry.target, self._inquiry.diagrams.values()
        overdue = (name for diagram in diagrams for name in overdue_steps(diagram.bpmn))
        report = self._log.report(target, progress, overdue if not target or target.is_time else ())
        return replace(report, notes=[*self._inquiry.notes, *report.notes])

    def what_if(self, progress: Progress) -> WhatIf:
        change, cases = self._question.change or OfficeChange(), self._question.cases
        answer = self._log.what_if(change, cases, progress)
        return replace(answer, notes=[*self._inquiry.notes, *answer.notes])

    def suggest(self, progress: Progress) -> tuple[Suggestions, str | None]:
        """Also returns the version whose diagram it has edited."""
        if (label := self._version_behind_cases()) is None:
            return self._log.suggest(None, progress), None
        diagram = self._inquiry.diagrams[label]
        return self._log.suggest(diagram.bpmn, progress, diagram.forms, diagram.pauses), label

    def answers(self, progress: Progress) -> Iterator[Answer]:
        """The last is the whole. A report comes early, as its proposals take much longer."""
        answer = Answer()
        if self._question.kind == "whatif":
            yield Answer(whatif=self.what_if(progress))
            return
        if self._question.kind == "report":
            answer = Answer(self.report(between(progress, 0, 0.15)), self._log.time_map())
            yield answer
        try:
            found, label = self.suggest(between(progress, 0.15, 1))
        except InvalidInput as reason:
            if answer.report is None:
                raise
            yield replace(answer, no_suggestions=str(reason))
        else:
            yield replace(answer, suggestions=found, edited_version=label)

    def _version_behind_cases(self) -> str | None:
        """None if the cases ran on several, or have nothing to do with its diagram."""
        table, diagrams = self._log.model.table, self._inquiry.diagrams
        labels = {trace.version for trace in self._question.selection.apply(table.traces)}
        label, *others = labels - {None} or {self._inquiry.active}
        if others or label is None or label not in diagrams:
            return None
        editor = DiagramEditor(diagrams[label].bpmn)
        return label if any(activities_named(editor, name) for name in table.activities) else None


def with_rule_labels(traces: Iterable[Trace], labels: Mapping[str, str]) -> Iterable[Trace]:
    def labelled(event: Event) -> Event:
        label = event.kind == "rule" and labels.get(event.activity)
        return replace(event, activity=label) if label else event

    if not labels:
        return traces
    return (replace(trace, events=list(map(labelled, trace.events))) for trace in traces)


def answers(inquiry: Inquiry, traces: list[Trace], progress: Progress) -> Iterator[Answer]:
    return HistoryAnalysis(inquiry, traces).answers(progress)
