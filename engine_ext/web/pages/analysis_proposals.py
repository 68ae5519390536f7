"""A proposal beside the owner's diagram, and the way from there to an experiment."""

from flask import request
from werkzeug import Response

from engine_ext.analysis.wording import span_range
from engine_ext.core.errors import InvalidModel
from engine_ext.diagrams import Overlays
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, guards
from engine_ext.web.pages.analysis import ANALYSIS, pages
from engine_ext.web.pages.comparison import compare
from engine_ext.web.pages.experiments import latest_report
from engine_ext.web.pages.layout import diagram, process_page

PROPOSAL = f"{ANALYSIS}/proposals/<int:rank>"


@pages.show(PROPOSAL, "owner")
def proposal(process: str, analysis_id: int, rank: int) -> str:
    new = engine.analysis.proposed_version(process, analysis_id, rank)
    old = engine.versions.definition(process, new.incumbent)
    before, after, difference, refusal = Overlays(), Overlays(), None, None
    try:
        difference = compare(old, engine.versions.check(*new.files.items(), process=process))
        before = Overlays(removed=[part.id for part in difference.removed])
        after = Overlays(added=[part.id for part in difference.added])
    except InvalidModel as error:
        refusal = error
    ppis, gain = engine.ppis.list(process), new.proposal.difference
    experiment = latest_report(process)
    return process_page(
        "analysis_proposal.html",
        process,
        place={"process": process, "analysis_id": analysis_id, "rank": rank},
        proposal=new.proposal,
        incumbent=new.incumbent,
        interval=span_range(-gain.high, -gain.low),
        cost=new.proposal.cost,
        before=diagram(old.files[old.diagram], before),
        after=diagram(new.files[old.diagram], after),
        difference=difference,
        refusal=refusal,
        ppis=[ppi.name for ppi in ppis],
        duration_ppi=engine.analysis.duration_ppi(process),
        is_testing=bool(experiment and experiment.status != "stopped"),
        shown=(new, ppis),
    )


@pages.change(PROPOSAL, "owner", proposal)
def take_up(process: str, analysis_id: int, rank: int) -> Response:
    # After a restore, even an analysis's id may be another's.
    new = engine.analysis.proposed_version(process, analysis_id, rank)
    guards.require_shown((new, engine.ppis.list(process)), "The proposal or a PPI")
    confirmed, label, by = request.form.getlist("confirmed"), forms.text("label"), user_name()
    questions = new.proposal.questions
    confirmed = [text for number, text in enumerate(questions) if str(number) in confirmed]
    if "only_deploy" in request.form:
        version = engine.analysis.deploy(
            process, analysis_id, rank, confirmed=confirmed, label=label, by=by
        )
        return forms.done(version.outlook, "versions.show", process=process, version=version.label)
    report = engine.analysis.start_experiment(
        process,
        analysis_id,
        rank,
        confirmed=confirmed,
        label=label,
        ppi=forms.chosen("ppi"),
        guardrails=request.form.getlist("guardrails"),
        cap=forms.share("cap", "The new version's share"),
        by=by,
    )
    message = f"Version {report.versions[1].label} is deployed, and the experiment has started."
    return forms.done(message, "experiments.show", process=process)
