"""The first page: what needs attention now, and how each process stands."""

import heapq
from collections import Counter
from datetime import datetime, timedelta

from flask import render_template
from msgspec import Struct

from engine_ext.prediction.live.risks import CaseAtRisk, RiskCounts
from engine_ext.prediction.live.trainings import Training
from engine_ext.routing.live.report import Report
from engine_ext.runtime.processes import Process
from engine_ext.web.context import caller, engine
from engine_ext.web.pages.experiments import latest_report
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import cases_by_status, menu, seen_incidents
from engine_ext.web.pages.tasks import inbox

pages = Pages("overview", __name__)

_SHOWN = 5
_RECENT = timedelta(days=14)


class ProcessSummary(Struct):
    process: Process
    cases: Counter[str]  # by status
    experiment: Report | None
    model: int | None  # the active one
    risks: RiskCounts | None  # None without one
    riskiest: list[CaseAtRisk]
    waiting: int  # alarms
    training: Training | None  # the latest, if it is recent

    @property
    def has_verdict(self) -> bool:
        report = self.experiment
        if report is None or report.winner is None:
            return False
        # A winner that was promoted without asking is news for a while.
        is_news = report.auto_promote and report.stopped_at and report.stopped_at > _lately()
        return report.status != "stopped" or bool(is_news)

    @property
    def held_back(self) -> list[str]:
        """The versions of a live experiment whose differences await an owner."""
        report = self.experiment
        differences = report.differences if report and report.status != "stopped" else []
        return sorted({each.version for each in differences if each.holds_back})

    @property
    def taken_out(self) -> list[str]:
        """The versions that a guardrail has taken out of a live experiment."""
        report = self.experiment
        versions = report.versions if report and report.status != "stopped" else []
        return [version.label for version in versions if version.removed_by]


@pages.show("/", "viewer")
def home() -> str:
    if caller().sees_own_cases_only:
        return inbox()
    standings = [_summary(process) for process in menu()[0]]
    risks = [(each.process, case) for each in standings for case in each.riskiest]
    return render_template(
        "overview.html",
        standings=standings,
        incidents=engine.incidents.list(limit=3, among=seen_incidents()),
        incident_count=menu()[1],
        unscored=sum(each.risks.unscored for each in standings if each.risks),
        riskiest=sorted(risks, key=lambda pair: -pair[1].risk.probability)[:_SHOWN],
    )


@pages.show("/changes", "viewer")
def changes() -> str:
    """The overview loads these afterwards, because a large model takes a moment to work out."""
    found = [
        (change.time, process, change)
        for process in menu()[0]
        for change in engine.mining.changes(process.id)
        if change.time and change.what == "task"
    ]
    latest = heapq.nlargest(_SHOWN, found, key=lambda each: each[0])
    return render_template("changes.html", changes=latest)


def _summary(process: Process) -> ProcessSummary:
    trainings = engine.models.trainings(process.id, limit=1)
    model = engine.models.active(process.id)
    risks = engine.models.risk_counts(process.id) if model else None
    return ProcessSummary(
        process,
        cases_by_status(process.id),
        latest_report(process.id),
        model.number if model else None,
        risks,
        engine.models.at_risk(process.id, limit=_SHOWN) if risks and risks.at_risk else [],
        engine.adaptations.counts(process.id)["waiting"],
        next((each for each in trainings if each.requested_at > _lately()), None),
    )


def _lately() -> datetime:
    return engine.clock.now() - _RECENT
