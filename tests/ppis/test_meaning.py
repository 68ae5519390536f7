"""A PPI goes on measuring what its owner meant, whatever changes around it."""

import re
from datetime import timedelta

import pytest

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.model import Element
from engine_ext.ppis.checking import amount_of, make_ppi, ppis_in
from engine_ext.ppis.definition import Ppi
from engine_ext.ppis.steps import follow
from tests.ppis.test_definition import case
from tests.routing.permits import DAY, deploy, diagram


def renamed(old, new):
    name, xml = diagram("Check", "Decide")
    return name, re.sub(f'name="{old}"'.encode(), f'name="{new}"'.encode(), xml)


def finish(engine, case):
    while case.tasks:
        engine.clock.advance(DAY)
        case = engine.complete(case.tasks[0].id)
    engine.run_due()


def means(engine, name):
    return {each.version: each.mean for each in engine.ppis.summary("permit", name).versions}


def test_a_renamed_step_is_followed_in_summaries_experiments_and_copies(engine):
    engine.deploy(diagram("Check", "Decide"), label="A")
    copy = engine.ppis.define("permit", "checks", element="Check")
    engine.ppis.define("permit", "leg", start="Check", end="Decide")
    engine.deploy(renamed("Check", "Verify"), label="B")
    engine.deploy(diagram("Decide"), label="C")
    engine.experiments.start("permit", ["A", "B", "C"], "checks", router="split", seed=1)
    for _ in range(9):
        finish(engine, engine.start("permit"))

    assert means(engine, "checks") == {"A": 1, "B": 1, "C": 0}
    assert means(engine, "leg") == {"A": 86_400, "B": 86_400, "C": None}
    report = engine.experiments.report("permit")
    assert report.version("B").ppis[0].estimate.mean == 1
    assert re.findall(r"(\w) has no step 'Check'", report.conclusion) == ["C"]
    assert {copy.value(trace) for trace in engine.log.traces("permit", version="B")} == {1}


def test_a_step_is_followed_through_a_new_id_but_not_past_its_namesake():
    steps = {
        "A": [("t1", "Check")],
        "renamed": [("t1", "Verify")],
        "then redrawn": [("t2", "Verify")],
        "both": [("t1", "Receive"), ("t3", "Check")],
    }
    versions = {v: [Element(*each, "userTask", "p") for each in own] for v, own in steps.items()}
    assert list(follow("Check", versions).values()) == [("t1",), ("t1",), ("t2",), ("t3",)]
    assert follow("A rule's name", versions) == {}


@pytest.mark.parametrize(
    ("formula", "five_days"),
    [
        ("duration_days", 5),
        ("duration_days * 24", 120),
        ("duration_seconds / 60", 7200),
        ("duration_seconds", 432_000),
        ("ended_at - started_at", 432_000),
    ],
)
def test_a_duration_is_put_into_a_formulas_unit(formula, five_days):
    def ppi(**settings):
        return make_ppi("p", expression=formula, better="lower", **settings)

    reading = ppi(target="5 days").read(case())
    assert (reading.target, reading.missed) == (five_days, True)
    assert ppi(target="10 days").missed(case()) is False
    assert ppi(target="allowed").read(case(allowed=timedelta(days=5))) == reading
    assert ppi(default="P5D").default == amount_of(ppi(), "P5D") == five_days
    assert ppi(target="5 days").doubt is None


@pytest.mark.parametrize(
    "settings",
    [{"element": "Check"}, {"wait": "P1D"}, {"expression": "duration_days - days_paused"}],
)
def test_a_duration_is_refused_as_the_target_of_a_plain_number(settings):
    with pytest.raises(InvalidInput, match="cannot be compared with a duration"):
        make_ppi("p", better="lower", target="5 days", **settings)


def test_a_variable_meets_a_duration_only_if_it_is_one():
    ppi = make_ppi("p", variable="waited", better="lower", target="5 days")
    assert ppi.missed(case(waited=timedelta(days=6)))
    reading = ppi.read(case(waited=6))
    assert (reading.value, reading.missed) == (6, None)
    assert "plain number" in reading.problem


def test_a_stored_definition_keeps_its_meaning_and_says_what_that_is():
    stored = Ppi("p", "variable", "lower", "PT1H", variable="seconds")
    assert stored.missed(case(seconds=3601))
    assert "3,600, in seconds" in stored.doubt
    assert ppis_in({"ppi.p.element": "a", "ppi.p.target": "P1D"}, deployed=True)[0].doubt


def test_editing_a_ppi_in_mid_experiment_asks_what_becomes_of_it(engine):
    deploy(engine)
    engine.experiments.start("permit", ["A", "B"], "cycle_time")
    engine.ppis.define("permit", "cycle_time", target="P56D")  # no change, as at every start-up
    engine.ppis.define("permit", "unused", target="P1D")
    with pytest.raises(Conflict, match=r"'keep'.*'stop'"):
        engine.ppis.define("permit", "cycle_time", target="P9D")
    assert engine.ppis.get("permit", "cycle_time").target == "P56D"
    assert "not as it is now" not in engine.experiments.report("permit").conclusion

    engine.ppis.define("permit", "cycle_time", target="P9D", experiment="keep")
    report = engine.experiments.report("permit")
    assert report.status == "running"
    assert "not as it is now" in report.conclusion
    engine.ppis.define("permit", "cycle_time", target="P8D", experiment="stop")
    assert "because the PPI cycle_time was edited" in engine.experiments.report("permit").conclusion


@pytest.mark.parametrize("is_released", [False, True])
def test_activating_a_version_leaves_the_owners_target_and_asks(engine, is_released):
    def state():
        summary = engine.ppis.summary("permit", "time")
        return summary.ppi.target, summary.offer and summary.offer.ppi.target

    for label, target in {"A": "P56D", "B": "P28D"}.items():
        engine.deploy(diagram("Review", properties={"ppi.time.target": target}), label=label)
    engine.ppis.define("permit", "time", target="P40D")
    if is_released:  # which did not note who had set it
        engine.ppis._mark("permit", "time", by_owner=None)
    assert "stays as its owner set it" in engine.activate("permit", "B").outlook
    assert state() == ("P40D", "P28D")
    engine.ppis.answer_offer("permit", "time", accept=False)
    assert state() == ("P40D", None)

    engine.activate("permit", "A")
    engine.ppis.answer_offer("permit", "time", accept=True)
    assert state() == ("P56D", None)
    assert "has changed the PPI time" in engine.activate("permit", "B").outlook
    assert state() == ("P28D", None)


def test_a_migrated_case_counts_for_neither_version(engine, clock):
    engine.deploy(diagram("Review"), label="A")
    engine.deploy(diagram("Review", properties={"note": "new"}), label="B")
    engine.ppis.define("permit", "time")
    old = engine.start("permit")
    clock.advance(99 * DAY)
    engine.migrate("permit", "B")
    finish(engine, old)
    finish(engine, engine.start("permit", version="B"))
    assert means(engine, "time") == {"A → B": 100 * 86_400, "B": 86_400}
    engine.activate("permit", "B")
    engine.experiments.start("permit", ["A", "B"], "time")
    assert engine.db.value("SELECT COUNT(*) FROM experiment_history") == 1
