"""Training models, their cards, and the cases that they find at risk."""

from contextlib import AbstractContextManager
from typing import Any

from flask import request

from engine_ext.core.errors import EngineError
from engine_ext.prediction.card import Evaluation
from engine_ext.prediction.live.quality import LiveQuality
from engine_ext.prediction.live.risks import CaseAtRisk
from engine_ext.prediction.storage import CorruptModel
from engine_ext.prediction.training import require_torch
from engine_ext.prediction.training.settings import MAX_MEMBERS
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, guards, layout, wording
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, process_page

pages = Pages("predictions", __name__)

_RISKIEST = 10


@pages.show(f"{PROCESS}/predictions", "viewer")
def show(process: str) -> str:
    models, offset = engine.models, forms.position("offset") or 0
    active = models.active(process)
    return process_page(
        "predictions.html",
        process,
        active=active,
        models=models.list(process, limit=10),
        trainings=models.trainings(process, limit=3),
        retraining=models.retraining(process),
        at_risk=_at_risk(process, offset),
        counts=models.risk_counts(process) if active else None,
        is_scoring=models.is_scoring(process),
        cannot_train=_why_not_train(),
        offset=offset,
        page=_RISKIEST,
        ppis=[ppi.name for ppi in engine.ppis.list(process) if ppi.target is not None],
    )


@pages.show(f"{PROCESS}/models/<int:number>", "viewer")
def card(process: str, number: int) -> str:
    models = engine.models
    model, live = models.get(process, number), models.quality(process, number)
    charts = _charts(model.card.quality, live)
    return process_page("model.html", process, model=model, live=live, **charts)


@pages.change(f"{PROCESS}/predictions/train", "owner", show)
def train(process: str) -> str:
    ppi = forms.chosen("ppi")
    engine.models.train(
        process,
        ppi=ppi,
        violation=None if ppi else forms.text("violation"),
        activate={"always": True, "never": False}.get(request.form.get("activate", "")),
        members=forms.whole("members", "The number of networks", (1, MAX_MEMBERS)),
        max_updates=forms.whole("max_updates", "The number of learning steps", (1, 10**6)),
        ignore=forms.names("ignore"),
        keep=forms.names("keep"),
        by=user_name(),
    )
    return "Training is under way. You can leave this page meanwhile."


@pages.change(f"{PROCESS}/trainings/<int:training_id>/cancel", "owner", show)
def cancel(process: str, training_id: int) -> str:
    engine.models.cancel_training(training_id, by=user_name())
    return "The training is cancelled."


@pages.change(f"{PROCESS}/models/<int:number>/activate", "owner", show)
def activate(process: str, number: int) -> str:
    with _with_active_as_shown(process):
        engine.models.activate(process, number, by=user_name())
    return f"Model {number} is active now."


@pages.change(f"{PROCESS}/predictions/deactivate", "owner", show)
def deactivate(process: str) -> str:
    with _with_active_as_shown(process):
        engine.models.deactivate(process, by=user_name())
    return "Cases are no longer scored."


@pages.change(f"{PROCESS}/predictions/retraining", "owner", show)
def retrain(process: str) -> str:
    every = forms.text("every")
    with guards.as_shown(process, lambda: engine.models.retraining(process), "The schedule"):
        engine.models.schedule_retraining(process, every, by=user_name())
    return "Retraining is scheduled." if every else "The model is no longer retrained."


def _at_risk(process: str, offset: int) -> list[CaseAtRisk]:
    page = {"limit": _RISKIEST + 1, "offset": offset}
    try:
        return engine.models.at_risk(process, reasons=True, **page)
    except CorruptModel:  # this is the page on which to switch to another
        return engine.models.at_risk(process, reasons=False, **page)


def _why_not_train() -> str | None:
    try:
        require_torch()
    except EngineError as error:
        return str(error)
    return None


def _with_active_as_shown(process: str) -> AbstractContextManager[None]:
    def number() -> int | None:
        active = engine.models.active(process)
        return active.number if active else None

    return guards.as_shown(process, number, "The active model")


def _charts(report: Evaluation, live: LiveQuality | None) -> dict[str, Any]:
    ranking = [(step, quality.auc) for step, quality in report.by_checkpoint.items()]
    bins = {"When trained": report.calibration, "On live cases": live.calibration if live else []}
    lines = {
        name: [(100 * each.predicted, each.observed) for each in points]
        for name, points in bins.items()
        if points
    }
    percent: dict[str, Any] = {"y_range": (0, 1), "y_format": wording.percent}
    return {
        "ranking": layout.chart(
            {"Model": ranking},
            "Ranked right (AUC)",
            x_title="Steps seen",
            levels={"Guessing": 0.5},
            **percent,
        ),
        "calibration": layout.chart(
            {**lines, "Ideal": [(0, 0), (100, 1)]},
            "Really missed",
            x_title="Predicted risk, in %",
            **percent,
        ),
    }
