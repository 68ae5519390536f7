"""An attached case is routed, measured, scored, adapted and drawn."""

from datetime import date, timedelta

import pytest

from benchmarks import adaptation_world as world
from engine_ext import Choice, InvalidInput, SetVariables
from tests.attaching.application import REVIEW, Application, do, ready
from tests.attaching.test_recording import DIAGRAMS
from tests.runtime import models
from tests.spiff.support import diagram, paths, script, users
from tests.web.clients import mount
from tests.web.pages.test_main_paths import BLUE, GREEN
from tests.web.visitors import Visitor

DAY = timedelta(days=1)
EXPRESS = {"variables": {"express": True}, "threshold": 0.6, "untreated": 0}
PARCELS = world.diagram()[1]
STRICTER = REVIEW.replace(b">fast<", b">fast and small<")


@pytest.fixture
def parcels(scratch, model):
    scratch.deploy(world.diagram())
    scratch.models.add("parcels", model.files)
    return Application(scratch, PARCELS, process="parcels")


def inspected(app, key="K", damaged=True):
    app.start(key, express=False)
    app.engine.clock.advance(0.3 * DAY), app.step("register", key)
    app.engine.clock.advance(0.3 * DAY)
    return app.step("inspect", key, damaged=damaged)


def test_an_application_runs_an_experiment_and_is_scored_and_steered(parcels, clock):
    engine, second = parcels.engine, PARCELS.replace(b'name="Deliver"', b'name="Hand over"')
    engine.deploy(("b.bpmn", second), label="B")
    engine.ppis.define("parcels", "time", measure="duration", better="lower")
    engine.experiments.start("parcels", ["v1", "B"], "time", seed=1)
    engine.adaptations.configure("parcels", mode="automatic", **EXPRESS)
    apps, routed = {"v1": parcels, "B": Application(engine, second, process="parcels")}, []
    for number in range(10):
        key, damaged = f"K{number}", number % 2 == 0
        routed.append(version := engine.experiments.route("parcels", key))
        app = apps[version]
        [way] = ready(inspected(app, key, damaged))
        assert way == ("express" if damaged else "ship")
        app.step(way, key), app.step("deliver", key)
        assert app.attachment.version == engine.experiments.explain(app.case(key).id).version
        assert len(engine.models.risks(app.case(key).id)) == 4
    clock.advance(DAY), engine.run_due()
    report = engine.experiments.report("parcels")
    assert {each.label: (each.cases, each.open) for each in report.versions} == {
        label: (routed.count(label), 0) for label in apps
    }
    assert set(routed) == set(apps) and engine.incidents.list() == []


def test_the_scores_are_those_of_the_engines_own_case_also_after_an_unsaved_step(parcels, clock):
    engine = parcels.engine
    own, _ = engine.start("parcels", {"express": False}), parcels.start(express=False)
    for element, variables in [("register", {}), ("inspect", {"damaged": False})]:
        clock.advance(0.3 * DAY)
        do(parcels.load(), element, damaged=True)
        own, _ = engine.complete(own.tasks[0].id, variables), parcels.step(element, **variables)
    ours, theirs = (
        [risk.probability for risk in engine.models.risks(case.id)]
        for case in (own, parcels.case())
    )
    assert theirs == pytest.approx(ours) and len(ours) == 2


def test_an_adaptation_stands_when_its_step_is_made_again_otherwise(parcels, clock):
    parcels.engine.adaptations.configure("parcels", mode="automatic", **EXPRESS)
    parcels.start(express=False), clock.advance(0.3 * DAY), parcels.step("register")
    clock.advance(0.3 * DAY)
    do(parcels.load(), "inspect", damaged=True)
    assert ready(parcels.step("inspect", damaged=True, note="again")) == ["express"]
    assert parcels.case().variables["express"] is True


@pytest.mark.parametrize("cause", ["approval", "clock"])
def test_what_is_decided_between_loads_reaches_the_workflow(parcels, clock, cause):
    adaptations = parcels.engine.adaptations
    settings = {"mode": "ask", "threshold": 0} if cause == "approval" else {"mode": "automatic"}
    adaptations.configure("parcels", **EXPRESS | {"threshold": 1} | settings)
    parcels.start(express=False)
    kept_in_memory = parcels.step("register")
    if cause == "approval":
        adaptations.approve(parcels.case().id, by="owner")
    else:
        parcels.engine.run_due(), clock.advance(9 * DAY), parcels.engine.run_due()
    assert adaptations.alarm(parcels.case().id).status == "adapted"
    assert ready(do(kept_in_memory, "inspect")) == ready(parcels.step("inspect")) == ["express"]
    assert parcels.events()[-1].data == {}
    parcels.step("express", express=False)  # it is set once, and may then be changed
    assert parcels.step("deliver").data["express"] is False


def test_an_approval_behind_the_gateway_is_too_late(parcels):
    parcels.engine.adaptations.configure("parcels", mode="ask", **EXPRESS)
    inspected(parcels)
    assert parcels.engine.adaptations.approve(parcels.case().id).status == "too_late"


def test_an_alarm_for_a_step_that_is_caught_up_knows_that_the_gateway_is_behind(parcels, clock):
    parcels.engine.adaptations.configure("parcels", mode="automatic", **EXPRESS)
    parcels.start(express=False), clock.advance(0.3 * DAY), parcels.step("register")
    clock.advance(0.3 * DAY), parcels.step("inspect", attached=False, damaged=True)
    assert ready(parcels.load()) == ["ship"]
    assert parcels.engine.adaptations.alarm(parcels.case().id).status == "too_late"


def test_a_case_is_measured_and_mined_without_a_diagram(app, clock):
    app.start(), app.step("enter"), clock.advance(DAY), app.step("check", fast=True)
    app.engine.ppis.define(
        "p", "gap", measure="between", start="enter", end="check", better="lower"
    )
    app.engine.run_due()
    [trace] = app.engine.log.traces("p")
    assert app.engine.ppis.get("p", "gap").read(trace).value == DAY.total_seconds()
    edges = {(edge.source, edge.target) for edge in app.engine.mining.model("p").edges}
    assert ("enter", "check") in edges


@pytest.mark.parametrize(
    "action",
    [
        {"migrate": "v1"},
        {"priority": 5},
        {"reassign": "kim"},
        {"message": "paid"},
        {"signal": "paid"},
        {"variables": {"due": date(2030, 1, 1)}},
    ],
    ids=lambda action: next(iter(action)),
)
def test_actions_that_cannot_apply_are_refused(app, action):
    app.engine.deploy(("p.bpmn", REVIEW))
    app.start()
    with pytest.raises(InvalidInput, match=f"{next(iter(action))!r} cannot apply to the attached"):
        app.engine.adaptations.configure("p", **action)
    app.engine.cases.cancel(app.case().id), app.engine.start("p")  # it has moved to the engine
    app.engine.adaptations.configure("p", **action)


def test_a_message_may_start_a_process_here(app):
    app.start()
    parts = (models.event("startEvent", "message", "s"), '<endEvent id="e"/>', "s > e")
    app.engine.deploy(models.model(*parts, roots=models.PAID, process="escalation"))
    assert app.engine.adaptations.configure("p", message="paid").plan.message == "paid"


def test_a_plan_from_before_attaching_says_what_it_could_not_do(parcels):
    engine = parcels.engine
    actions = {"priority": 5, "variables": {"express": True, "due": date(2030, 1, 1)}}
    engine.adaptations.configure("parcels", mode="automatic", **EXPRESS | actions)
    assert ready(inspected(parcels)) == ["express"]
    engine.run_due()
    assert "orders its tasks" in engine.adaptations.alarm(parcels.case().id).problem
    assert {incident.source for incident in engine.incidents.list()} == {"adaptation", "attached"}


def test_the_version_is_told_from_the_workflow_and_a_route_that_was_ignored_is_reported(scratch):
    scratch.deploy(("p.bpmn", REVIEW), label="A"), scratch.deploy(("p.bpmn", STRICTER), label="B")
    apps = {"A": Application(scratch), "B": Application(scratch, STRICTER)}
    apps[None] = Application(scratch, DIAGRAMS["parallel"][0])
    scratch.ppis.define("p", "time", measure="duration", better="lower")
    scratch.experiments.start("p", ["A", "B"], "time", seed=1)
    for label, app in apps.items():
        app.start(f"{label}")
        assert app.attachment.version == label
        assert scratch.experiments.explain(app.attachment.case_id) is None
    other = {"A": "B", "B": "A"}[scratch.experiments.route("p", "K")]
    apps[other].start()
    assert apps[other].case().version == other
    assert f"its workflow runs {other}" in scratch.incidents.list()[0].message


def test_without_diagrams_attaching_routes_a_new_case(app):
    app.start("first")
    app.engine.ppis.define("p", "time", measure="duration", better="lower")
    app.engine.experiments.start("p", ["short", "long"], "time", seed=1)
    app.start()
    explained = app.engine.experiments.explain(app.attachment.case_id)
    assert app.attachment.version == explained.version
    app.start("old", attached=False), app.step("enter", "old", attached=False), app.load("old")
    assert app.attachment.version is None


def test_a_workflow_that_has_run_its_first_scripts_is_routed_by_its_unit(scratch):
    app = Application(scratch, diagram(script("x", "n = 0"), users("a"), paths("s x a e")))
    app.start("first")
    scratch.ppis.define("p", "time", measure="duration", better="lower")
    scratch.experiments.start("p", ["short", "long"], "time", unit="customer", seed=1)
    given = set()
    for key in range(12):
        app.start(f"{key}", attached=False, customer=f"C{key % 6}"), app.load(f"{key}")
        given.add((key % 6, app.attachment.version))
    assert len(given) == 6 and {version for _, version in given} == {"short", "long"}


def test_a_hook_chooses_the_version_and_its_variables_reach_the_workflow(app):
    engine = app.engine
    engine.deploy(("p.bpmn", STRICTER), label="A"), engine.deploy(("p.bpmn", REVIEW), label="B")
    engine.ppis.define("p", "time", measure="duration", better="lower")
    engine.experiments.start("p", ["A", "B"], "time", seed=1)
    answers = {"K": Choice("B", [SetVariables({"fast": True})])}
    engine.hooks.choose_version(lambda new: answers.get(new.key))
    assert engine.experiments.route("p", "K") == "B"
    app.start(fast=False), app.step("enter")
    assert app.step("check").is_completed() and app.case().variables == {"fast": True}
    assert engine.experiments.explain(app.case().id) is None
    assert (
        engine.experiments.route("p", "L") == engine.experiments.explain(app.case("L").id).version
    )


def test_after_the_failure_of_a_hook_the_active_version_is_given(app):
    app.engine.deploy(("p.bpmn", REVIEW), label="A")
    app.engine.hooks.choose_version(lambda new: "Z")
    assert app.engine.experiments.route("p", "K") == "A"
    assert [incident.source for incident in app.engine.incidents.list()] == ["hook"]


def test_a_case_appears_on_its_diagram_whether_or_not_that_is_deployed(scratch):
    visitor = Visitor(mount(scratch))
    for name, here in [("parallel", {"b", "c"}), ("boundary", {"b"}), ("subprocess", {"a"})]:
        bpmn, [(element, _), *_] = DIAGRAMS[name]
        if name == "parallel":
            scratch.deploy(("p.bpmn", bpmn))
        app = Application(scratch, bpmn)
        app.start(name), app.step(element, name)
        page = visitor.open(f"/cases/{app.case(name).id}")
        assert page.marked(BLUE) == here
        assert {"s", element} <= page.marked(GREEN)
    assert "user task b, user task c" in visitor.open("/cases").text
