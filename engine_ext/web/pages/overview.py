"""The first page: what needs attention now, and how each process stands."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from flask import Blueprint, render_template

from engine_ext.mining.model import Change
from engine_ext.prediction.live.scoring import CaseAtRisk
from engine_ext.prediction.live.trainings import Training
from engine_ext.routing.report import Report
from engine_ext.runtime.processes import Process
from engine_ext.web.access import requires
from engine_ext.web.context import current_engine
from engine_ext.web.pages.experiments import latest_report
from engine_ext.web.pages.layout import menu

blueprint = Blueprint("overview", __name__)

_SHOWN = 5
_RECENT = timedelta(days=14)


@dataclass
class Standing:
    process: Process
    cases: Counter[str]  # by status
    experiment: Report | None
    at_risk: int
    riskiest: list[CaseAtRisk]
    waiting: int  # alarms
    training: Training | None  # the latest, if it is recent
    changes: list[Change]

    @property
    def has_verdict(self) -> bool:
        report = self.experiment
        return bool(report and report.winner and report.status != "stopped")


@blueprint.get("/")
@requires("viewer")
def home() -> str:
    engine = current_engine()
    standings = [_standing(process) for process in menu()[0]]
    risks = [(each.process, case) for each in standings for case in each.riskiest]
    changes = [(each.process, change) for each in standings for change in each.changes]
    return render_template(
        "overview.html",
        standings=standings,
        incidents=engine.incidents.list(limit=3),
        incident_count=engine.incidents.count(),
        risks=sorted(risks, key=lambda pair: -pair[1].risk.probability)[:_SHOWN],
        changes=sorted(changes, key=lambda pair: pair[1].time or 0, reverse=True)[:_SHOWN],
    )


def _standing(process: Process) -> Standing:
    engine, cases = current_engine(), Counter[str]()
    for count in engine.cases.counts(process.id):
        cases[count.status] += count.cases
    since = engine.clock.now() - _RECENT
    trainings = engine.models.trainings(process.id, limit=1)
    changes = engine.mining.changes(process.id)
    return Standing(
        process,
        cases,
        latest_report(process.id),
        engine.models.count_at_risk(process.id),
        engine.models.at_risk(process.id, limit=_SHOWN),
        engine.adaptations.counts(process.id)["waiting"],
        next((each for each in trainings if each.requested_at > since), None),
        [each for each in changes if each.time and each.what in ("task", "participant")][:_SHOWN],
    )
