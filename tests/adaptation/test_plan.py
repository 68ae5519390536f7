from datetime import date, timedelta

import pytest

from engine_ext import Conflict, InvalidInput, InvalidModel, NotFound
from engine_ext.adaptation.deciding import ADAPTATION, TunedPlan
from engine_ext.adaptation.plan import Plan, make_plan, plan_in
from engine_ext.prediction.policies import Costs
from tests.routing import permits
from tests.runtime import models


def with_properties(on_process, on_task=None):
    def block(properties):
        inner = "".join(f"<zeebe:property name='{k}' value='{v}'/>" for k, v in properties.items())
        return (
            f"<extensionElements><zeebe:properties>{inner}</zeebe:properties></extensionElements>"
        )

    task = f'<userTask id="a">{block(on_task or {})}</userTask>'
    return models.model(block(on_process), models.ENDS, task, "start > a > end")


def test_a_form_gives_the_same_plan_as_python():
    typed = make_plan(
        {
            "mode": " Automatic",
            "priority": "5",
            "untreated": "20%",
            "effectiveness": "0.8 : 0.4",
            "checkpoints": "a, b",
            "timer": "false",
            "lead": "2 days",
            "cost": "",
        }
    )
    assert typed == Plan(
        mode="automatic",
        priority=5,
        untreated=0.2,
        effectiveness=(0.8, 0.4),
        checkpoints=("a", "b"),
        timer=False,
        lead=timedelta(days=2),
    )


def test_nothing_is_adapted_unasked_by_default():
    assert (make_plan({}).mode, make_plan({"priority": 1}).mode) == ("observe", "ask")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"mod": "ask"}, "Did you mean 'mode'"),
        ({"mode": "automatik"}, "Did you mean 'automatic'"),
        ({"mode": "ask"}, "needs an action"),
        ({"untreated": 10}, "from 0 to 0.9"),
        ({"untreated": float("nan")}, "from 0 to 0.9"),
        ({"penalty": 0}, "penalty must be above 0"),
        ({"penalty": 1e308}, "at most"),
        ({"cost": "much"}, "cost"),
        ({"effectiveness": 2}, "effectiveness"),
        ({"priority": -1}, "priority"),
        ({"threshold": 1.5}, "threshold"),
        ({"policy": "static", "threshold": 0.5}, "checkpoint's number"),
        ({"policy": "never", "threshold": 0.5}, "no threshold"),
        ({"lead": "soon"}, "soon"),
        ({"variables": "express"}, "must be a dict"),
        ({"variables": {"day": {1, 2}}}, "'day'"),
        ({"handler": "x" * 201}, "handler"),
    ],
)
def test_a_wrong_setting_is_named(settings, cause):
    with pytest.raises(InvalidInput, match=cause):
        make_plan(settings)


def test_a_plan_names_only_what_exists(scratch):
    scratch.deploy(models.chain("inspect"))
    with pytest.raises(InvalidInput, match="Did you mean 'inspect'"):
        scratch.adaptations.configure("p", checkpoints=["inspekt"])
    with pytest.raises(NotFound, match="no version 'B'"):
        scratch.adaptations.configure("p", migrate="B")
    assert scratch.adaptations.get("p") is None


def test_a_diagram_carries_its_plan(engine):
    properties = {
        "adaptation.mode": "automatic",
        "adaptation.variables.express": "true",
        "adaptation.variables.lane": "fast",
        "adaptation.cost": "0.1",
    }
    engine.deploy(models.chain("a"))
    engine.deploy(with_properties(properties, {"adaptation.checkpoint": "True"}), label="B")
    assert engine.adaptations.get("p") is None
    engine.activate("p", "B")
    plan = engine.adaptations.get("p").plan
    assert plan.variables == {"express": True, "lane": "fast"}
    assert (plan.mode, plan.cost, plan.checkpoints) == ("automatic", 0.1, ("a",))


@pytest.mark.parametrize(
    ("on_process", "on_task", "cause"),
    [
        ({"adaptation.mode": "sometimes"}, {}, "no mode"),
        ({"adaptation.variables": "x"}, {}, "needs a name"),
        ({"adaptation.checkpoints": "z"}, {}, "'z'"),
        ({}, {"adaptation.chekpoint": "true"}, "on the element 'a'"),
    ],
)
def test_a_diagram_with_a_wrong_plan_is_refused(scratch, on_process, on_task, cause):
    with pytest.raises(InvalidModel, match=cause):
        scratch.deploy(with_properties(on_process, on_task))


def test_the_draw_keeps_to_the_share_and_depends_on_the_seed():
    first, second = (
        {case for case in range(10_000) if Plan(seed=seed).leaves_untreated(case)}
        for seed in (1, 2)
    )
    assert len(first) == pytest.approx(1000, abs=90)  # three standard deviations
    assert len(first & second) == pytest.approx(100, abs=30)


def test_a_variable_keeps_its_type_from_the_diagram_to_the_database():
    plan = plan_in({"adaptation.variables.due": "2030-01-31"}, [])
    stored = ADAPTATION.dumps(TunedPlan(plan, Costs(), None))
    assert ADAPTATION.loads(stored).plan.variables == {"due": date(2030, 1, 31)}


def test_a_diagram_replaces_a_diagrams_plan_and_asks_about_the_owners(scratch):
    adaptations = scratch.adaptations
    for label, priority in zip("ABCD", "4556", strict=True):
        drawn = permits.diagram(label, properties={"adaptation.priority": priority})
        scratch.deploy(drawn, label=label)
    assert "replaced the adaptation plan" in scratch.activate("permit", "B").outlook
    assert "adaptation plan" not in scratch.activate("permit", "C").outlook
    adaptations.configure("permit", priority=9)
    assert "stays as its owner set it" in scratch.activate("permit", "B").outlook
    adaptations.answer_offer("permit", accept=False)
    assert "adaptation plan" not in scratch.activate("permit", "C").outlook  # the same plan again
    assert (adaptations.get("permit").plan.priority, adaptations.offer("permit")) == (9, None)
    scratch.activate("permit", "D")
    assert adaptations.offer("permit").version == "D"
    adaptations.answer_offer("permit", accept=True)
    assert adaptations.get("permit").plan.priority == 6
    with pytest.raises(Conflict, match="offers no other"):
        adaptations.answer_offer("permit", accept=True)


def test_a_checkpoint_follows_its_renamed_task(scratch, model):
    for label, name in (("A", "Check"), ("B", "Verify")):
        named = f'<userTask id="b" name="{name}"/>'
        drawn = models.model(models.ENDS, models.tasks("a", "c"), named, "start > a > b > c > end")
        scratch.deploy(drawn, label=label, activate=True)
        if label == "A":
            scratch.models.add("p", model.files)
            scratch.adaptations.configure("p", threshold=0, checkpoints=["Check"])
    case = scratch.start("p")
    models.finish(scratch, case)
    assert scratch.adaptations.alarm(case.id).risk.activity == "Verify"
