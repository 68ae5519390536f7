"""Retention takes the quick cases first, and must change no figure by it."""

import random

import pytest
from msgspec import to_builtins

from benchmarks.adaptation_world import PROCESS, World, trained_model
from tests.history.logs import holds
from tests.routing.permits import DAY, Office, deploy


@pytest.fixture(scope="module")
def model():
    return trained_model()


def test_savings_ppis_and_model_quality_outlive_their_cases(engine, model, monkeypatch):
    monkeypatch.setattr("engine_ext.prediction.live.recent_outcomes.WINDOW", 70)
    world = World(engine)
    engine.models.add(PROCESS, model.files)
    engine.ppis.define(PROCESS, "days", measure="duration", better="lower", target="P10D")
    engine.adaptations.configure(
        PROCESS, mode="automatic", variables={"express": True}, threshold=0.6, untreated=0.4, seed=1
    )
    world.run(160, finish=False)

    def figures():
        engine.run_due()
        savings, counts = engine.adaptations.savings(PROCESS), engine.adaptations.counts(PROCESS)
        return savings, counts, engine.models.quality(PROCESS), engine.ppis.summary(PROCESS, "days")

    *before, summary = figures()
    assert before[0].net_saving and before[2].observed
    for period in ("P15D", "P5D", "PT1S"):
        assert engine.erasure.erase_expired(PROCESS, period) > 10
        *after, later = figures()
        assert after == before
        pairs = zip(*(each.versions + each.periods for each in (summary, later)), strict=True)
        assert all(to_builtins(a) == pytest.approx(to_builtins(b)) for a, b in pairs)


def test_a_case_is_measured_before_it_is_erased(engine, log, monkeypatch):
    monkeypatch.setattr("engine_ext.ppis.service.PREVIEW_CASES", 1)
    engine.imports.add("p", log("1 a 1", "1 b 3", "2 a 1", "2 b 5"))
    engine.run_due()
    engine.ppis.define("p", "days", measure="duration", better="lower")
    engine.erasure.erase_expired("p", "P1D")
    engine.run_due()
    assert engine.ppis.summary("p", "days").versions[0].median == 3 * 86_400


def run_experiment(engine, cases, medians, variables=lambda n: {}, **settings):
    deploy(engine)
    chance = random.Random(1)
    office = Office(engine, lambda case: (medians[case.version] * chance.uniform(0.8, 1.2), {}))
    ranges = {"cycle_time": ("PT0S", "P8D")}
    engine.experiments.start("permit", ["A", "B"], "cycle_time", ranges=ranges, seed=1, **settings)
    return office, office.run(cases, variables=variables, look_every=10)


def test_a_decided_experiment_holds_no_case_and_keeps_its_figures(engine, other_node):
    office, _ = run_experiment(engine, 70, {"A": 7, "B": 1})
    office.wait(10 * DAY)
    before = engine.experiments.report("permit")
    assert before.winner == "B"
    assert other_node.erasure.erase_expired("permit", "P20D") > 40
    office.run(1)
    office.wait(10 * DAY)
    after = engine.experiments.report("permit")
    assert (after.winner, after.cases, after.open) == ("B", 71, 0)
    assert after.version("A").ppis[0].estimate.mean == pytest.approx(
        before.version("A").ppis[0].estimate.mean
    )


def test_an_undecided_experiment_holds_its_cases_for_a_year_at_most(engine, clock):
    office, _ = run_experiment(engine, 5, {"A": 1, "B": 1})
    office.wait(300 * DAY)
    assert engine.erasure.expired("permit", "P10D") == []
    clock.advance(100 * DAY)
    assert engine.erasure.erase_expired("permit", "P10D") == 5


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize("how", ["request", "retention"])
def test_an_experiment_forgets_the_contexts_of_erased_cases(
    engine, other_node, clock, how, is_stopped
):
    def variables(number):
        own = {"customer": "MARK", "salary": 987_654.321}
        return own if number < 6 else {"customer": "north", "salary": 1000 + number % 2}

    office, cases = run_experiment(
        engine, 30, {"A": 1, "B": 1}, variables, context=["customer", "salary"]
    )
    office.wait(2 * DAY)
    if is_stopped:
        engine.experiments.stop("permit")
    engine.run_due()
    assert holds(engine, "MARK", "987654") == ["MARK", "987654"]

    if how == "request":
        for case in cases[:6]:
            other_node.erasure.erase(case.id)
    else:
        clock.advance(400 * DAY)
        period = 425.5 * DAY if is_stopped else 60.5 * DAY  # it holds its cases a year longer
        assert other_node.erasure.erase_expired("permit", period) == 6
    assert holds(engine, "MARK", "987654") == []
    office.run(1)  # this node has the erased cases in memory
    report = engine.experiments.report("permit")
    assert holds(engine, "MARK", "987654") == []
    assert "north" in [each.segment for each in report.segments]


def test_a_case_is_measured_by_a_new_calendar_before_it_is_erased(engine, log):
    engine.imports.add("p", log("1 a 4", "1 b 6"))
    engine.ppis.define("p", "work", measure="duration", better="lower", working_time=True)
    engine.run_due()
    engine.calendars.set("p", hours="Mon-Fri 09:00-12:00")
    engine.erasure.erase_expired("p", "P1D")
    engine.run_due()
    assert engine.ppis.summary("p", "work").versions[0].median == 2 * 3 * 3600
