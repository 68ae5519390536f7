"""Hard cases and the owner's settings. Nothing here differs between the databases."""

import random
from itertools import cycle

import pytest

from engine_ext import Engine
from engine_ext.core.errors import EngineError
from engine_ext.core.events import Trace
from engine_ext.routing.live import refresh
from tests.routing.permits import DAY, Office, deploy, share


@pytest.fixture
def engine(clock):
    with Engine(":memory:", clock=clock) as opened:
        deploy(opened)
        opened.ppis.define("permit", "score", measure="variable", better="higher")
        yield opened


def start(engine, ppi="cycle_time", **settings):
    return engine.experiments.start("permit", ["A", "B"], ppi, **{"seed": 1, **settings})


def report(engine):
    return engine.experiments.report("permit")


def noisy(seed=1):
    rng = random.Random(seed)
    return lambda median: median * rng.lognormvariate(0, 0.3)


@pytest.mark.parametrize("router", ["survival", "ltavgr"])
def test_without_a_history_it_splits_evenly_and_then_finds_the_winner(engine, router):
    start(engine, router=router)
    about = noisy()
    office = Office(engine, lambda case: (about(9 if case.version == "A" else 4), {}))
    first = office.run(20)
    assert report(engine).conclusion.startswith("Too early to say")
    assert {engine.experiments.explain(case.id).propensity for case in first} == {0.5}
    office.run(180, look_every=10)
    assert report(engine).winner == "B"


def test_a_given_history_sets_the_scale_at_once(engine, clock):
    now = clock.now()
    start(engine, history=[Trace(str(n), [], {}, now - n * DAY, now) for n in range(5, 40)])
    cases = Office(engine, lambda case: (20 if case.version == "A" else 1, {})).run(30)
    assert share(cases[10:], "B") > 0.6


def test_cancelling_cases_holds_a_quick_version_back(engine):
    start(engine, router="split", ranges={"cycle_time": ("P0D", "P20D")})
    for number in range(200):
        case = engine.start("permit")
        engine.clock.advance((5 if case.version == "A" else 1) * DAY)
        if case.version == "B" and number % 3:
            engine.cases.cancel(case.id)
        else:
            engine.complete(case.tasks[0].id)
    engine.run_due()
    assert (report(engine).winner, report(engine).held_back) == (None, "B")
    [difference] = report(engine).differences
    assert (difference.kind, difference.incumbent_share) == ("cancelled", 0)
    assert difference.share == pytest.approx(2 / 3, abs=0.1)


def test_cases_that_never_end_neither_help_nor_block(engine):
    start(engine, "score", router="split", ranges={"score": (0, 10)}, patience="P10D")
    rng = random.Random(1)

    def work(case):
        if rng.random() < (0.1 if case.version == "A" else 0.7):
            return None, {}
        return 1, {"score": 8 if case.version == "A" else 10}

    office = Office(engine, work)
    office.run(200, look_every=20)
    office.wait(11 * DAY)
    assert (report(engine).winner, report(engine).open) == ("A", 0)
    assert report(engine).version("B").stuck > 15
    assert "cases of B are stuck" in report(engine).conclusion


def test_an_incumbent_that_finishes_nothing_loses(engine):
    start(engine)
    about = noisy()
    Office(engine, lambda case: (None if case.version == "A" else about(2), {})).run(120)
    assert report(engine).winner == "B"


def test_a_late_run_due_does_not_take_ended_cases_for_old_ones(engine):
    start(engine, router="split", ranges={"cycle_time": ("P0D", "P20D")})
    cases = [engine.start("permit") for _ in range(120)]
    for label, days in (("B", 10), ("A", 0)):
        engine.clock.advance(days * DAY)
        for case in cases:
            if case.version == label:
                engine.complete(case.tasks[0].id)
        if label == "B":
            engine.run_due()
    engine.clock.advance(100 * DAY)
    engine.run_due()
    assert report(engine).winner is None


def test_a_mix_waits_for_its_reported_part(engine):
    engine.ppis.define("permit", "rating", measure="reported", wait="P30D", better="higher")
    ranges = {"cycle_time": ("P0D", "P10D"), "rating": (1, 5)}
    start(engine, {"cycle_time": 1, "rating": 3}, ranges=ranges, goal="earn", router="split")
    office = Office(engine, lambda case: (5 if case.version == "A" else 1, {}))
    cases = office.run(160, every=DAY / 16, look_every=40)
    office.wait(6 * DAY)
    assert (report(engine).winner, report(engine).open) == (None, 160)

    for case in cases[:-10]:
        engine.ppis.report(case.id, "rating", 5 if case.version == "A" else 2)
    office.wait(DAY)
    assert (report(engine).winner, report(engine).open) == ("A", 10)
    office.wait(30 * DAY)
    assert report(engine).open == 0
    assert sum(version.ppis[1].without_value for version in report(engine).versions) == 10


def test_a_guardrail_takes_out_a_version_that_misses_its_target(engine):
    start(engine, "score", ranges={"score": (0, 10)}, guardrails=["cycle_time"], auto_promote=True)
    office = Office(engine, lambda case: (30 if case.version == "A" else 500, {"score": 5}))
    office.run(130, look_every=10)  # no case of B has ended, but many are past their 56 days
    assert report(engine).version("B").removed_by == "cycle_time"
    assert "B was taken out" in report(engine).conclusion
    assert share(office.run(10), "A") == 1
    assert "guardrail" in [entry.action for entry in engine.audit.list()]


def test_a_guardrail_lets_a_slower_version_stay_within_the_target(engine):
    start(engine, "score", ranges={"score": (0, 10)}, guardrails=["cycle_time"], auto_promote=True)
    slow_but_good = {"A": (2, {"score": 3}), "B": (9, {"score": 9})}
    Office(engine, lambda case: slow_but_good[case.version]).run(120)
    assert (report(engine).promoted, engine.processes.get("permit").active) == ("B", "B")


def test_a_guardrail_without_a_target_compares_the_values(engine):
    start(engine, router="split", guardrails=["score"])
    about = noisy()
    office = Office(
        engine, lambda case: (about(2), {"score": about(8 if case.version == "A" else 3)})
    )
    office.run(90, look_every=10)
    assert report(engine).version("B").removed_by == "score"


def test_the_cap_outlasts_the_verdict_and_can_be_raised(engine):
    start(engine, "score", ranges={"score": (0, 10)}, cap=0.3)
    office = Office(engine, lambda case: (0.5, {"score": 1 if case.version == "A" else 9}))
    last = office.run(80)[-1]
    assert report(engine).winner == "B"
    assert engine.experiments.explain(last.id).shares["B"] == pytest.approx(0.3)
    engine.experiments.adjust("permit", cap=1)
    assert share(office.run(10), "B") == 1


def test_after_the_verdict_a_segment_keeps_its_clearly_better_version(engine):
    start(engine, "score", ranges={"score": (0, 10)}, context=["region"])
    rng = random.Random(1)

    def work(case):
        suits = (case.version == "B") == (case.variables["region"] == "north")
        return 0.5, {"score": rng.gauss(8 if suits else 2, 1)}

    def region(number):
        return {"region": "north" if number % 5 else "south"}

    office = Office(engine, work)
    office.run(300, variables=region, look_every=10)
    assert report(engine).winner == "B"
    assert [case.version for case in office.run(5, variables=region)] == list("ABBBB")
    south = next(each for each in report(engine).segments if each.segment == "south")
    assert south.estimates["A"].low > south.estimates["B"].high
    # A was sent mostly the south, yet its estimate is for all cases: 0.8 · 2 + 0.2 · 8.
    assert report(engine).version("A").ppis[0].estimate.mean == pytest.approx(3.2, abs=0.4)


def test_a_finished_experiment_has_the_papers_comparison(engine):
    start(engine, router="split")
    office = Office(engine, lambda case: (4 if case.version == "A" else 2, {}))
    cases = office.run(20)
    assert engine.experiments.stop("permit").mann_whitney == []
    office.wait(5 * DAY)
    [comparison] = report(engine).mann_whitney
    assert comparison.u == pytest.approx(400 * share(cases, "A") * share(cases, "B"))
    assert comparison.p_value < 0.001


def test_an_experiment_keeps_the_definition_that_it_started_with(engine):
    start(engine, "score", router="split", weights={"A": 999, "B": 1})
    engine.ppis.define(
        "permit", "score", expression="score * 100", better="lower", experiment="keep"
    )
    engine.complete(engine.start("permit").tasks[0].id, {"score": 3})
    engine.run_due()
    assert report(engine).versions[0].ppis[0].estimate.mean == 3


def test_the_same_seed_routes_the_same(clock):
    def routed(seed):
        with Engine(":memory:", clock=clock) as engine:
            deploy(engine)
            start(engine, seed=seed)
            return [engine.start("permit").version for _ in range(30)]

    assert routed(1) == routed(1) != routed(2)


def test_a_newer_format_is_refused(engine):
    start(engine)
    sql = """UPDATE experiments SET state = REPLACE(state, '"format":1', '"format":2')"""
    engine.db.execute(sql)
    with pytest.raises(EngineError, match="has format 2"):
        report(engine)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"versions": ["A"]}, "at least two"),
        ({"versions": "AB"}, "list of names"),
        ({"versions": ["A", "A"]}, "twice"),
        ({"versions": ["A", "C"]}, "no version 'C'"),
        ({"ppi": "speed"}, "no PPI 'speed'"),
        ({"ppi": {"score": -1}}, "weight of 'score'"),
        ({"router": "tompson"}, "Did you mean 'thompson'"),
        ({"rooter": "split"}, "Did you mean 'router'"),
        ({"context": "region"}, "list of names"),
        ({"goal": "win"}, "decide, earn"),
        ({"cap": 20}, "at most 1"),
        ({"cap": float("nan")}, "above 0"),
        ({"alpha": 0}, "above 0"),
        ({"seed": "one"}, "whole number"),
        ({"patience": 30}, "no duration"),
        ({"weights": {"A": 1, "B": 1}}, "Only the router 'split'"),
        ({"router": "split", "weights": {"A": 1}}, "each of the versions"),
        ({"router": "ltavgr", "options": {"warmup": 9}}, "unknown field `warmup`"),
        ({"router": "ltavgr", "options": {"decay": 0}}, "decay"),
        ({"ranges": {"cycle_time": (1, 5)}}, "no duration"),
        ({"ranges": {"score": (1, 5)}}, "no PPI in this experiment"),
        ({"ppi": "score", "ranges": {"score": (5, 1)}}, "low end"),
        ({"guardrails": ["cost"]}, "no PPI 'cost'"),
        ({"history": [1, 2]}, "takes traces"),
    ],
)
def test_wrong_settings_are_refused_and_start_nothing(engine, settings, message):
    with pytest.raises(EngineError, match=message):
        engine.experiments.start(
            "permit", **{"versions": ["A", "B"], "ppi": "cycle_time", **settings}
        )
    assert engine.experiments.list("permit") == []


def test_a_winner_is_not_promoted_before_its_harm_could_show(engine):
    engine.ppis.define("permit", "rating", measure="reported", wait="P1Y", better="higher")
    ranges = {"score": (0, 10), "rating": (1, 5)}
    start(engine, "score", ranges=ranges, guardrails=["rating"], auto_promote=True)
    office = Office(engine, lambda case: (0.5, {"score": 1 if case.version == "A" else 9}))
    cases = office.run(100, look_every=10)
    assert (report(engine).winner, report(engine).promoted) == ("B", None)
    assert "may still prove worse on rating" in report(engine).conclusion
    assert engine.experiments.explain(cases[-1].id).shares["A"] == pytest.approx(0.15)

    for case in cases:
        engine.ppis.report(case.id, "rating", 5 if case.version == "A" else 1)
    engine.run_due()
    assert (report(engine).winner, report(engine).version("B").removed_by) == (None, "rating")
    assert engine.start("permit").version == "A"


def test_the_report_names_a_context_variable_that_no_case_has(engine):
    start(engine, context=["regoin", "region"])
    Office(engine, lambda case: (1, {})).run(20, variables=lambda n: {"region": "north"})
    assert "'regoin' is missing" in report(engine).conclusion
    assert "'region'" not in report(engine).conclusion


def test_the_quick_first_cases_of_a_young_process_are_no_history(engine):
    about = noisy()
    office = Office(engine, lambda case: (about(30), {}))
    office.run(240, every=DAY / 8, version="A", look_every=240)
    assert engine.ppis.summary("permit", "cycle_time").versions[0].measured > 20
    start(engine)
    office.run(1)
    assert report(engine).conclusion.startswith("Too early to say")

    engine.experiments.stop("permit")
    office.wait(40 * DAY)
    start(engine)
    office.run(1)
    assert report(engine).conclusion.startswith("No verdict")


def test_an_experiment_stops_at_its_largest_size(engine, monkeypatch):
    monkeypatch.setattr(refresh, "MAX_CASES", 10)
    start(engine)
    cases = Office(engine, lambda case: (1, {})).run(20)
    assert (report(engine).status, report(engine).cases, report(engine).open) == ("stopped", 10, 0)
    assert "reached the limit of 10 cases" in report(engine).conclusion
    assert share(cases[10:], "A") == 1


@pytest.mark.parametrize("router", ["survival", "split"])
def test_a_winner_that_falls_behind_loses_its_cases(engine, router):
    start(engine, "score", ranges={"score": (0, 10)}, router=router)
    rng, scores = random.Random(1), {"A": 5, "B": 9}
    office = Office(engine, lambda case: (0.5, {"score": rng.gauss(scores[case.version], 1)}))
    assert share(office.run(120, look_every=10)[-10:], "B") == 1
    scores["B"] = 1
    assert share(office.run(60, look_every=10)[-10:], "A") == 1
    assert report(engine).winner == "B"
    assert "Lately A is ahead" in report(engine).conclusion


def test_equal_versions_have_no_leader(engine):
    start(engine, "score", ranges={"score": (0, 10)})
    Office(engine, lambda case: (0.5, {"score": 7})).run(30)
    assert report(engine).leader is None


def test_the_conclusion_says_why_the_version_with_the_better_mean_lost(engine):
    days = {"A": cycle([4, 4.5, 5, 5.5, 6]), "B": cycle([0.1, 7])}  # means of 5 and 3.55
    office = Office(engine, lambda case: (next(days[case.version]), {}))
    office.run(30, look_every=30)
    start(engine, router="split")
    office.run(100, look_every=20)
    assert report(engine).winner == "A"
    assert "B has a better mean cycle_time, but the verdict goes by" in report(engine).conclusion
