"""The questions that can be put to a log."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, tzinfo
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from engine_ext.analysis.causes import find_causes
from engine_ext.analysis.changes import OfficeChange
from engine_ext.analysis.data_use import FormUse, LoggedData
from engine_ext.analysis.filters import CaseFilter
from engine_ext.analysis.forecasts import Forecaster
from engine_ext.analysis.paths import find_loops, find_variants
from engine_ext.analysis.progress import Progress, silent
from engine_ext.analysis.proposals import ProposalSearch, Suggestions
from engine_ext.analysis.report import Overview, TimeReport
from engine_ext.analysis.targets import Misses, Target
from engine_ext.analysis.time_map import draw_time_map
from engine_ext.analysis.trend import find_trend
from engine_ext.analysis.waits import CriticalPaths
from engine_ext.analysis.whatif import WhatIf, compare
from engine_ext.core.events import Trace
from engine_ext.core.text import counted, percent, span
from engine_ext.staff import Fit, StaffModel, TeamSummary, check_fit, model_notes, summarise_teams
from engine_ext.staff.arrays import share

_SEARCH_TASKS = 25_000  # to search a larger log for proposals, it is replayed in shorter runs


class LogAnalysis:
    """Learns the staff model from all `traces`, and answers about those that pass `only`.

    `zone` is the office's time zone. The same log and question always give the same answer.
    """

    def __init__(
        self, traces: Iterable[Trace], only: CaseFilter | None = None, zone: tzinfo = UTC
    ) -> None:
        self.model, self._zone = StaffModel(traces, zone), zone
        self._only = (only or CaseFilter()).in_zone(zone)
        self._table = self.model.table
        self._selected = np.array(self._only.flags(self._table.traces))
        self._finished = self._selected & self._table.finished
        self._last_forecaster: Forecaster | None = None

    def report(
        self, target: Target | None = None, progress: Progress = silent, effects: Iterable[str] = ()
    ) -> TimeReport:
        """Without a `target`, the slowest quarter of the cases counts as missing it.

        `effects` are steps that follow from a miss, such as reminders, and so are no causes.
        """
        table, misses = self._table, Misses.find(self.model, self._selected, target)
        progress(0.2)
        causes = find_causes(self.model, replace(misses, named=misses.named.union(effects)))
        progress(0.6)
        report = TimeReport(
            overview=self._overview(misses, has_target=target is not None),
            waits=self._paths.waits,
            work=self._paths.work,
            loops=find_loops(table, self._finished),
            variants=find_variants(table, self._finished, misses),
            causes=causes,
            teams=self.teams(),
            trend=find_trend(table, self._selected, misses, self._zone),
            fit=self.fit,
            notes=self.notes,
        )
        progress(1)
        return report

    def what_if(
        self, change: OfficeChange, cases: int | None = None, progress: Progress = silent
    ) -> WhatIf:
        """Runs have so many `cases`, by default as many as the log, and start with empty queues.

        Raises InvalidInput, saying what is missing, where the log cannot answer.
        """
        answer = compare(self._forecaster(cases), change, progress)
        notes = [*answer.notes, *self.notes]
        real = float(self._table.durations[self._finished & self.model.typical].mean())
        if cases is None and not 0.9 * answer.baseline.low <= real <= 1.1 * answer.baseline.high:
            notes.append(
                f"The log's own cases took {span(real)} on average. The baseline differs, as it "
                "has the last staff and an even flow of cases: trust the difference more than it."
            )
        return replace(answer, notes=notes)

    def suggest(
        self,
        diagram: bytes | None = None,
        progress: Progress = silent,
        forms: Mapping[str, FormUse] | None = None,
        pauses: Iterable[str] = (),
    ) -> Suggestions:
        """With the process's BPMN file, each structural proposal comes as an edited copy of it.

        `forms` tells, by activity, what the forms in files of their own ask for and show.
        `pauses` are the steps at which a deadline stands still, beyond those in the diagram.
        """
        cases = len(self._table.traces)
        forecaster = self._forecaster(min(max(_SEARCH_TASKS * cases // len(self._table), 1), cases))
        logged = LoggedData(self._table.traces, forms, pauses)
        search = ProposalSearch(forecaster, self._selected, self._paths, diagram, logged)
        return search.run(progress)

    def teams(self) -> list[TeamSummary]:
        return summarise_teams(self.model)

    def time_map(self) -> str:
        """The report's waits and work as SVG, to be inlined in a page."""
        return draw_time_map(self._paths)

    @cached_property
    def fit(self) -> Fit | None:
        return check_fit(self.model)

    @cached_property
    def notes(self) -> list[str]:
        """What the log lacks, and what had to be estimated."""
        table, notes = self._table, []
        if left_out := int((self._selected & ~table.finished).sum()):
            notes.append(
                f"{counted(left_out, 'case is', 'cases are')} open or cancelled, and left out of "
                "the durations and waits. Their work counts towards the load."
            )
        elif not table.open.any() and (cut_off := self._cut_off_share()) > 0.02:
            notes.append(
                f"{percent(cut_off)} of the cases stop at a task that is usually followed by "
                "another. If they are still open, they count as quick ones: read or import the "
                "log again, and name its end activities."
            )
        return notes + model_notes(self.model, self.fit)

    @cached_property
    def _paths(self) -> CriticalPaths:
        return CriticalPaths(self.model, self._finished)

    def _forecaster(self, cases: int | None) -> Forecaster:
        """The last one is kept, so that a series of questions shares its baseline."""
        cases = len(self._table.traces) if cases is None else cases
        if self._last_forecaster is None or self._last_forecaster.length != cases:
            self._last_forecaster = Forecaster(self.model, self._selected, cases)
        return self._last_forecaster

    def _cut_off_share(self) -> float:
        """The share of cases that end where few cases of the log's first half did."""
        table, size = self._table, len(self._table.activities)
        early = table.began <= np.median(table.began)
        lasts = table.activity[table.bounds[1:] - 1]
        runs = np.bincount(table.activity[early[table.case]], minlength=size)
        unusual = (np.bincount(lasts[early], minlength=size) < 0.2 * runs)[lasts]
        return (share(unusual[~early]) - share(unusual[early])) / 2

    def _overview(self, misses: Misses, *, has_target: bool) -> Overview:
        table, selected = self._table, self._selected
        durations = table.durations[self._finished]
        mean = median = p90 = None
        if len(durations):
            mean = float(durations.mean())
            median, p90 = np.quantile(durations, [0.5, 0.9]).tolist()
        return Overview(
            filter=self._only.summary,
            cases=int(selected.sum()),
            finished=len(durations),
            open=int(table.open[selected].sum()),
            events=int(selected[table.case].sum()),
            first=datetime.fromtimestamp(table.began[selected].min(), self._zone),
            last=datetime.fromtimestamp(table.ended[selected].max(), self._zone),
            total_seconds=float(durations.sum()),
            mean_seconds=mean,
            median_seconds=median,
            p90_seconds=p90,
            target=misses.description,
            judged=int(misses.judged.sum()),
            missed=int(misses.missed.sum()),
            has_target=has_target,
        )
