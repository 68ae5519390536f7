"""`engine.analysis`: where a process's time goes, what would happen if, and what to try next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from engine_ext.analysis.changes import OfficeChange
from engine_ext.analysis.filters import CaseFilter
from engine_ext.analysis.live.challengers import Challengers, ProposedVersion
from engine_ext.analysis.live.jobs import AnalysisJobs
from engine_ext.analysis.live.questions import Answer, HistoryAnalysis, Question, Selection
from engine_ext.analysis.live.reading import HistoryReader
from engine_ext.analysis.live.store import Analysis, as_stored
from engine_ext.analysis.progress import silent
from engine_ext.analysis.proposals import Suggestions
from engine_ext.analysis.report import TimeReport
from engine_ext.analysis.whatif import WhatIf
from engine_ext.core.errors import Conflict, NotFound
from engine_ext.routing.live.report import Report
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.versions import Version


@dataclass
class Analyses:
    """`report`, `what_if` and `suggest` answer in the calling thread, and store nothing.

    `request` leaves the same questions to the worker. `Question` explains their parameters.
    """

    _processes: Processes
    _reader: HistoryReader
    _jobs: AnalysisJobs
    _challengers: Challengers

    def __post_init__(self) -> None:
        self.duration_ppi = self._challengers.duration_ppi

    def report(
        self,
        process: str,
        *,
        version: str | None = None,
        only: CaseFilter | None = None,
        ppi: str | None = None,
        timezone: str | None = None,
    ) -> TimeReport:
        """Waits, work, teams, rework, variants, and what goes with missing the PPI's target."""
        return self._read(process, Question("report", version, only, ppi, timezone)).report(silent)

    def what_if(
        self,
        process: str,
        change: OfficeChange,
        *,
        cases: int | None = None,
        version: str | None = None,
        only: CaseFilter | None = None,
        timezone: str | None = None,
    ) -> WhatIf:
        """How long cases would take after the change, against a replay of today's office."""
        question = Question("whatif", version, only, None, timezone, change, cases)
        return self._read(process, question).what_if(silent)

    def suggest(
        self,
        process: str,
        *,
        version: str | None = None,
        only: CaseFilter | None = None,
        timezone: str | None = None,
    ) -> Suggestions:
        """The changes that would shorten cases most. `version` defaults to `usual_version`."""
        question = Question("suggest", version, only, None, timezone)
        return self._read(process, self._completed(process, question)).suggest(silent)[0]

    def select(self, process: str, only: CaseFilter, *, version: str | None = None) -> Selection:
        """The cases that pass the filter, among the latest that hold 100,000 events."""
        return self._reader.select(process, as_stored(Question(version=version, only=only)))

    def usual_version(self, process: str) -> str | None:
        """The active version if others have cases too, as a proposal edits a single diagram."""
        active, labels = self._processes.get(process).active, self._reader.versions(process)
        return active if active in labels and len(labels) > 1 else None

    def request(
        self, process: str, question: Question | None = None, *, by: str | None = None
    ) -> Analysis:
        """By default, a report on all cases. While the same question is under way, returns that."""
        return self._jobs.request(process, self._completed(process, question or Question()), by)

    def get(self, process: str, analysis_id: int) -> Analysis:
        """With its progress, and as much of its answer as there is."""
        return self._jobs.get(process, analysis_id)

    def cancel(self, process: str, analysis_id: int, *, by: str | None = None) -> Analysis:
        """What it has found so far stays."""
        return self._jobs.cancel(process, analysis_id, by)

    def html(self, process: str, analysis_id: int) -> str:
        """A finished report as one printable file that needs nothing else."""
        from engine_ext.analysis.html_report import report_html

        analysis = self.get(process, analysis_id)
        if analysis.ended_at is None:
            raise Conflict(f"Analysis {analysis_id} has not finished yet.")
        answer = analysis.answer or Answer()
        if answer.report is None:
            raise NotFound(f"Analysis {analysis_id} holds no report.")
        proposals = answer.suggestions or answer.no_suggestions or "The search was not finished."
        name = self._processes.get(process).name
        return report_html(answer.report, answer.time_map or "", proposals, name)

    def proposed_version(self, process: str, analysis_id: int, rank: int) -> ProposedVersion:
        """The files that `deploy` would deploy. The best proposal has the rank 1."""
        return self._challengers.proposed(self.get(process, analysis_id), rank)

    def deploy(
        self,
        process: str,
        analysis_id: int,
        rank: int,
        *,
        confirmed: Sequence[str] = (),
        label: str | None = None,
        by: str | None = None,
    ) -> Version:
        """Deploys a proposal's diagram, with all other files of the version that it changes.

        `confirmed` must repeat each of the proposal's `questions`, once somebody has checked it.
        """
        new = self.proposed_version(process, analysis_id, rank)
        return self._challengers.deploy(new, confirmed, label, by)

    def start_experiment(
        self,
        process: str,
        analysis_id: int,
        rank: int,
        *,
        confirmed: Sequence[str] = (),
        label: str | None = None,
        ppi: str | None = None,
        by: str | None = None,
        **settings: Any,
    ) -> Report:
        """Does `deploy` and tests the new version against the active one, or does neither.

        Without a `ppi`, it takes one that measures duration, and defines that if need be.
        `settings` are those of `experiments.start`.
        """
        new = self.proposed_version(process, analysis_id, rank)
        return self._challengers.start_experiment(new, confirmed, label, ppi, by, settings)

    def _completed(self, process: str, question: Question) -> Question:
        question = as_stored(question)
        if question.kind == "suggest" and question.version is None:
            return replace(question, version=self.usual_version(process))
        return question

    def _read(self, process: str, question: Question) -> HistoryAnalysis:
        inquiry, case_ids = self._reader.inquire(process, as_stored(question))
        return HistoryAnalysis(inquiry, self._reader.traces(case_ids, silent))

    def list(self, process: str) -> list[Analysis]:
        """Newest first, without their answers."""
        return self._jobs.all(process)
