"""What an alarm sets off, the alarms that await approval, and what adapting has saved."""

from contextlib import AbstractContextManager, suppress

from flask import request
from werkzeug import Response

from engine_ext.adaptation.alarms import Alarm
from engine_ext.adaptation.plan import MAX_PRIORITY, MAX_UNTREATED, Plan
from engine_ext.core.errors import InvalidInput, NotFound
from engine_ext.prediction.live.risks import CaseAtRisk
from engine_ext.prediction.storage import CorruptModel
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, guards, layout
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, process_page

pages = Pages("adaptation", __name__)

MODES = {
    "observe": "Only record the alarm",
    "ask": "Ask me before adapting the case",
    "automatic": "Adapt the case at once",
}
POLICIES = {
    "threshold": "When the risk is high enough (recommended)",
    "reliability": "When enough of the networks agree",
    "static": "At one fixed step, if most networks expect a miss",
    "always": "For every case",
    "never": "Never",
}

_ALARMS = 10
_TEXTS = ("mode", "policy", "reassign", "message", "signal", "handler", "lead", "threshold")


@pages.show(f"{PROCESS}/adaptation", "viewer")
def show(process: str) -> str:
    offset = forms.position("offset") or 0
    adaptations = engine.adaptations
    counts = adaptations.counts(process)
    status = forms.text("status") or ("waiting" if counts["waiting"] else "all")
    only = next((each for each in counts if each == status), None)
    alarms = adaptations.alarms(process, status=only, limit=_ALARMS + 1, offset=offset)
    return process_page(
        "adaptation.html",
        process,
        adaptation=adaptations.get(process),
        model=engine.models.active(process),
        savings=adaptations.savings(process),
        counts=counts,
        status=status,
        alarms=alarms,
        present=_present_risks(alarms[:_ALARMS]),
        uses_timer=adaptations.uses_timer(process),
        offer=adaptations.offer(process),
        offset=offset,
        page=_ALARMS,
        modes=MODES,
    )


@pages.show(f"{PROCESS}/adaptation/plan", "owner")
def form(process: str) -> str:
    adaptation, model = engine.adaptations.get(process), engine.models.active(process)
    plan = adaptation.plan if adaptation else Plan()
    return process_page(
        "adaptation_form.html",
        process,
        adaptation=adaptation,
        plan=plan,
        assumed=plan.costs(model.card if model else None),
        variables=forms.variable_lines(plan.variables),
        labels=layout.labels_of(process),
        checkpoints=_checkpoints(process, plan),
        modes=MODES,
        policies=POLICIES,
    )


@pages.change(f"{PROCESS}/adaptation/plan", "owner", form)
def configure(process: str) -> Response:
    early, late = (forms.share(name, "The success rate") for name in ("early", "late"))
    if (early is None) != (late is None):
        raise InvalidInput("Give both success rates, or neither.")
    with _with_plan_as_shown(process):
        engine.adaptations.configure(
            process,
            **{name: forms.text(name) for name in _TEXTS},
            variables=forms.variables(),
            migrate=forms.chosen("migrate"),
            priority=forms.whole("priority", "The priority", (1, MAX_PRIORITY)),
            penalty=forms.number("penalty", "The cost of a miss"),
            cost=forms.number("cost", "The cost of adapting"),
            effectiveness=None if early is None else (early, late),
            untreated=forms.share("untreated", "The share left untreated", (0, MAX_UNTREATED)),
            checkpoints=request.form.getlist("checkpoints"),
            timer="timer" in request.form,
            by=user_name(),
        )
    return forms.done("The costs and actions are saved.", ".show", process=process)


@pages.change(f"{PROCESS}/adaptation/remove", "owner", show)
def remove(process: str) -> str:
    with _with_plan_as_shown(process):
        engine.adaptations.remove(process, by=user_name())
    return "No more alarms are raised."


@pages.change(f"{PROCESS}/adaptation/offer", "owner", show)
def answer_offer(process: str) -> str:
    adaptations, accept = engine.adaptations, "accept" in request.form
    with guards.as_shown(process, lambda: [_plan(process), adaptations.offer(process)], "The plan"):
        adaptations.answer_offer(process, accept, by=user_name())
    return "The diagram's plan holds now." if accept else "Your plan stays."


@pages.change(f"{PROCESS}/alarms/<int:case_id>/<any(approve, decline):verb>", "owner", show)
def answer(process: str, case_id: int, verb: str) -> str:
    alarm = getattr(engine.adaptations, verb)(case_id, by=user_name())
    if alarm.status == "too_late":
        return f"Case {alarm.key or case_id} is past the point where this changes its path."
    return f"{'Adapted' if verb == 'approve' else 'Declined for'} case {alarm.key or case_id}."


def _plan(process: str) -> Plan | None:
    adaptation = engine.adaptations.get(process)
    return adaptation.plan if adaptation else None


def _with_plan_as_shown(process: str) -> AbstractContextManager[None]:
    return guards.as_shown(process, lambda: _plan(process), "The plan")


def _present_risks(alarms: list[Alarm]) -> dict[int, CaseAtRisk | None]:
    """Of those that wait, as an owner answers them by how their cases stand now."""
    with suppress(CorruptModel, NotFound):
        waiting = (alarm.case_id for alarm in alarms if alarm.status == "waiting")
        return {case_id: engine.models.risk(case_id) for case_id in waiting}
    return {}


def _checkpoints(process: str, plan: Plan) -> dict[str, str]:
    """Tasks by name, or by id where the plan names them so."""
    tasks = [each for each in layout.elements_of(process) if each.type.lower().endswith("task")]
    offered = {(t.id if t.id in plan.checkpoints else t.name): t.name for t in tasks}
    if not tasks:
        offered = {t.name: t.name for t in engine.mining.model(process).activities}
    return offered | {name: name for name in plan.checkpoints if name not in offered}
