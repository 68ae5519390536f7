"""Gathers from the engine what a question needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo

from engine_ext.analysis.data_use import forms_of
from engine_ext.analysis.live.questions import (
    DeployedDiagram,
    Inquiry,
    Question,
    Selection,
    with_rule_labels,
)
from engine_ext.analysis.progress import Progress
from engine_ext.core.calendars import Calendar
from engine_ext.core.durations import time_zone
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.core.text import counted
from engine_ext.history.imports import Imports
from engine_ext.history.log import History
from engine_ext.mining.live.rule_labels import distinct_labels, read_rule_labels
from engine_ext.ppis.definition import Ppi
from engine_ext.ppis.service import Ppis
from engine_ext.runtime.calendars import Calendars
from engine_ext.runtime.clock_rules import OWNERS_CLOCKS, clock_rules
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.versions import Versions

MAX_EVENTS = 1_000_000  # tasks and rules, all held in memory
MAX_SELECTED_EVENTS = 100_000  # of those that are read while a page waits


@dataclass
class HistoryReader:
    _processes: Processes
    _versions: Versions
    _log: History
    _calendars: Calendars
    _imports: Imports
    _ppis: Ppis

    def check(self, process: str, question: Question) -> None:
        """Refuses at once what needs no reading of the history to be refused."""
        self._processes.get(process)
        if not self._log.has_activities(process):
            raise InvalidInput(
                f"No task of {process!r} has been completed yet. Run some cases, or import a log."
            )
        if question.version not in (None, *(labels := self.versions(process))):
            raise InvalidInput(
                f"{process!r} has no version {question.version!r:.80} with cases. "
                f"Those with cases: {', '.join(labels) or 'none'}."
            )
        if (question.kind == "whatif") != bool(question.change and question.change.arguments):
            raise InvalidInput("A what-if, and only a what-if, names a change to try.")
        self._zone(process, question)
        self._target(process, question)

    def versions(self, process: str) -> list[str]:
        """Those that have cases."""
        return self._log.versions_with_cases(process)

    def inquire(
        self, process: str, question: Question, ended_since: datetime | None = None
    ) -> tuple[Inquiry, list[int]]:
        """Also returns the cases to read, of which none ended before `ended_since`."""
        self.check(process, question)
        zone, notes = self._zone(process, question), []
        whole, kept = (self._log.count_activities(process, at) for at in (None, ended_since))
        before = question.selection.in_zone(zone).before if kept > MAX_EVENTS else None
        case_ids = self._log.latest_cases(process, MAX_EVENTS, ended_since, before)
        if kept > MAX_EVENTS:
            notes.append(
                f"The history has over {MAX_EVENTS:,} events, so only the latest "
                f"{counted(len(case_ids), 'case')} were read."
            )
        if ended_since and kept < whole:
            notes.append(
                f"Cases that ended before {ended_since.astimezone(zone):%Y-%m-%d} are left out, "
                "as their retention period is about to end."
            )
        if not case_ids:
            raise InvalidInput(" ".join(["No case is left to analyse.", *notes]))
        labels = (version.label for version in self._versions.list(process))
        diagrams = {label: self._diagram(process, label) for label in labels}
        target, active = self._target(process, question), self._processes.get(process).active
        size = kept * max((question.cases or 0) // len(case_ids), 1)
        rules = self._rule_labels(process, question.version, target)
        return Inquiry(question, zone, target, diagrams, active, size, notes, rules), case_ids

    def select(self, process: str, question: Question) -> Selection:
        self.check(process, question)
        only = question.selection.in_zone(self._zone(process, question))
        is_whole = self._log.count_activities(process) <= MAX_SELECTED_EVENTS
        before = None if is_whole else only.before
        case_ids = self._log.latest_cases(process, MAX_SELECTED_EVENTS, None, before)
        labels = self._rule_labels(process, question.version)
        kept = list(only.apply(with_rule_labels(self._log.traces_of(case_ids), labels)))
        among = "" if is_whole else "the latest "
        summary = f"{len(kept):,} of {among}{counted(len(case_ids), 'case')}: {only.summary}"
        return Selection(kept, summary.removesuffix(": "))

    def traces(self, case_ids: Sequence[int], progress: Progress) -> Iterator[Trace]:
        for done, trace in enumerate(self._log.traces_of(case_ids)):
            if not done % 500:
                progress(done / len(case_ids))
            yield trace

    def _zone(self, process: str, question: Question) -> tzinfo:
        if question.timezone:
            return time_zone(question.timezone)
        calendar = self._calendars.get(process)
        if calendar == Calendar():  # nobody has set one
            return self._imports.settings(process).options.zone()
        return calendar.tzinfo

    def _target(self, process: str, question: Question) -> Ppi | None:
        ppi = None if question.ppi is None else self._ppis.get(process, question.ppi)
        if ppi and ppi.target is None:
            raise InvalidInput(f"The PPI {ppi.name!r} has no target, so no case can miss it.")
        return ppi

    def _rule_labels(
        self, process: str, version: str | None, target: Ppi | None = None
    ) -> dict[str, str]:
        """As the miner shows them. A rule that the target names keeps the id by which it does."""
        deployed = [each.label for each in self._versions.list(process)]
        labels: dict[str, str] = {}
        for label in sorted(deployed, key=lambda label: label == version):
            labels |= read_rule_labels(self._versions.definition(process, label).files.values())
        for name in target.elements if target else ():
            labels.pop(name, None)
        return labels and distinct_labels(labels, self._log.activity_names(process))

    def _diagram(self, process: str, label: str) -> DeployedDiagram:
        definition = self._versions.definition(process, label)
        rules = clock_rules(definition, self._processes.setting(process, OWNERS_CLOCKS))
        deadlines = rules.deadlines.values() if rules else ()
        pauses = tuple(step for deadline in deadlines for step in deadline.paused_during)
        return DeployedDiagram(definition.files[definition.diagram], forms_of(definition), pauses)
