"""What a case's page shows of its risk, with the macros in risks.html."""

from contextlib import suppress

from markupsafe import Markup
from msgspec import Struct

from engine_ext.prediction.live.risks import Risk
from engine_ext.prediction.storage import CorruptModel
from engine_ext.runtime.records import Case
from engine_ext.web.context import engine
from engine_ext.web.pages import layout, wording


class RiskView(Struct):
    present: Risk | None  # as of now, for an open case
    reasons: list[str]
    latest: Risk | None  # the last stored score
    is_unscored: bool  # though it is open, and its process has a model
    chart: Markup | None


def risk_view(case: Case) -> RiskView:
    models, found = engine.models, None
    with suppress(CorruptModel):  # an incident tells, and the case must stay in reach
        found = models.risk(case.id)
    present, reasons = (found.risk, found.reasons or []) if found else (None, [])
    scores = models.risks(case.id)
    points = [(risk.at, risk.probability) for risk in scores]
    if present and points and present.at > points[-1][0]:
        points.append((present.at, present.probability))
    is_unscored = not (present or case.ended_at) and models.active(case.process) is not None
    chart = None
    if len(points) > 1:
        size = {"width": 440, "height": 200}
        chart = layout.chart(
            {"Risk": points}, "Risk", y_range=(0, 1), y_format=wording.percent, **size
        )
    return RiskView(present, reasons, scores[-1] if scores else None, is_unscored, chart)
