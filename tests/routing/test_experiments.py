"""Experiments through the engine, on both databases."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from engine_ext import Engine
from engine_ext.core.errors import Conflict, NotFound
from tests.routing.permits import DAY, Office, deploy, diagram, share


def taking(**medians):
    rng = random.Random(1)
    return lambda case: (medians[case.version] * rng.lognormvariate(0, 0.3), {})


def start(engine, **settings):
    return engine.experiments.start(
        "permit", **{"versions": ["A", "B"], "ppi": "cycle_time", "seed": 1, **settings}
    )


def counts(engine):
    return [(v.cases, v.open) for v in engine.experiments.report("permit").versions]


def test_the_quicker_version_wins_and_then_gets_every_case(engine):
    deploy(engine)
    office = Office(engine, taking(A=6, B=2))
    office.run(25, version="A", look_every=25)
    office.wait(20 * DAY)
    assert start(engine).winner is None
    office.run(150, look_every=10)

    report = engine.experiments.report("permit")
    assert (report.winner, report.leader, report.cases) == ("B", "B", 150)
    assert report.conclusion.startswith("B is better than A on cycle_time")
    for label, days in (("A", 6.28), ("B", 2.09)):  # the means of the two lognormals
        estimate = report.version(label).ppis[0].estimate
        assert estimate.mean / 86400 == pytest.approx(days, rel=0.15)
        assert estimate.low < estimate.mean < estimate.high
    assert report.traffic[-1].cases == 150
    later = office.run(10)
    assert share(later, "B") == 1
    assert "verdict" in engine.experiments.explain(later[0].id).reason

    assert engine.experiments.promote("permit", by="kim").promoted == "B"
    assert engine.processes.get("permit").active == "B"
    assert engine.experiments.explain(engine.start("permit").id) is None
    assert "promote experiment" in {e.action for e in engine.audit.list() if e.by == "kim"}


def test_a_restart_loses_no_reward_and_counts_none_twice(database_url, clock):
    with Engine(database_url, clock=clock, durability="normal") as engine:
        deploy(engine)
        start(engine, router="split")
        cases = [engine.start("permit") for _ in range(30)]
        clock.advance(DAY)
        for case in cases[:10]:
            engine.complete(case.tasks[0].id)
        engine.run_due()
        clock.advance(DAY)
        for case in cases[10:20]:  # these end, but the engine stops before it learns of them
            engine.complete(case.tasks[0].id)
    with Engine(database_url, clock=clock, durability="normal") as engine:
        clock.advance(DAY)
        for case in cases[20:]:
            engine.complete(case.tasks[0].id)
        engine.run_due()
        engine.run_due()
        for version in engine.experiments.report("permit").versions:
            days = [1 + n // 10 for n, case in enumerate(cases) if case.version == version.label]
            assert (version.cases, version.open) == (len(days), 0)
            assert version.ppis[0].measured == len(days)
            assert version.ppis[0].estimate.mean == pytest.approx(86400 * sum(days) / len(days))


def test_a_second_node_routes_by_what_the_first_learned(database_url, clock):
    with Engine(database_url, clock=clock) as first, Engine(database_url, clock=clock) as second:
        deploy(first)
        start(first, router="split", weights={"A": 1, "B": 999})
        assert second.start("permit").version == "B"
        first.experiments.pause("permit")
        assert second.start("permit").version == "A"
        second.run_due()
        assert counts(first) == [(0, 0), (1, 1)]


def test_pinned_and_paused_cases_stay_out(engine):
    deploy(engine)
    start(engine)
    pinned = engine.start("permit", version="B")
    assert engine.experiments.pause("permit").status == "paused"
    assert {engine.start("permit").version for _ in range(10)} == {"A"}
    engine.experiments.resume("permit")
    routed = engine.start("permit", {"region": "north"})
    engine.run_due()
    assert engine.experiments.report("permit").cases == 1
    assert engine.experiments.explain(pinned.id) is None
    why = engine.experiments.explain(routed.id)
    assert (why.version, why.propensity, why.shares) == (routed.version, 0.5, {"A": 0.5, "B": 0.5})


def test_a_migrated_case_counts_for_the_version_it_was_routed_to(engine, clock):
    engine.deploy(diagram("Review"), label="A")
    engine.deploy(diagram("Review", properties={"note": "new"}), label="B")
    engine.ppis.define("permit", "cycle_time")
    start(engine, router="split", weights={"A": 999, "B": 1})
    case = engine.start("permit")
    engine.migrate("permit", "B", cases=[case.id])
    clock.advance(DAY)
    assert engine.complete(case.tasks[0].id).version == "B"
    engine.run_due()
    assert counts(engine) == [(1, 0), (0, 0)]


def test_an_erased_case_drops_out(engine):
    deploy(engine)
    start(engine, router="split", weights={"A": 999, "B": 1})
    cases = [engine.start("permit") for _ in range(3)]
    engine.cases.cancel(cases[0].id)
    engine.run_due()
    assert engine.experiments.report("permit").versions[0].cancelled == 1
    engine.erasure.erase(cases[0].id)
    engine.complete(cases[1].tasks[0].id)
    engine.run_due()
    assert counts(engine) == [(2, 1), (0, 0)]
    assert engine.experiments.report("permit").versions[0].cancelled == 0


def test_retention_keeps_the_cases_of_a_running_experiment(engine, clock):
    deploy(engine)
    start(engine)
    case = engine.complete(engine.start("permit").tasks[0].id)
    clock.advance(10 * DAY)
    assert engine.erasure.expired("permit", "P1D") == []
    engine.experiments.stop("permit")
    assert engine.erasure.expired("permit", "P1D") == [case.id]


def test_activating_a_version_stops_the_experiment(engine):
    deploy(engine, "ABC")
    start(engine)
    engine.activate("permit", "C")
    assert engine.start("permit").version == "C"
    assert engine.experiments.report("permit").status == "stopped"


def test_one_experiment_at_a_time_and_earlier_ones_stay_readable(engine):
    deploy(engine)
    with pytest.raises(NotFound, match="no experiment"):
        engine.experiments.report("permit")
    first = start(engine)
    with pytest.raises(Conflict, match="Stop that one first"):
        start(engine)
    with pytest.raises(Conflict, match="no verdict yet"):
        engine.experiments.promote("permit")
    engine.experiments.stop("permit")
    with pytest.raises(Conflict, match="no running or paused"):
        engine.experiments.resume("permit")
    second = start(engine, router="ltavgr")
    assert [report.id for report in engine.experiments.list("permit")] == [second.id, first.id]
    assert engine.experiments.report("permit", first.id).status == "stopped"


def test_an_outside_application_uses_the_router_alone(engine, clock):
    engine.processes.ensure("orders")
    engine.ppis.define("orders", "margin", measure="variable", better="higher")
    engine.experiments.start(
        "orders", ["old", "new"], "margin", ranges={"margin": (0, 10)}, auto_promote=True, seed=2
    )
    for number in range(70):
        key = f"order-{number}"
        version = engine.experiments.route("orders", key, {"size": number})
        assert engine.experiments.route("orders", key) == version
        clock.advance(timedelta(minutes=5))
        for _ in range(2):
            engine.experiments.finish("orders", key, {"margin": 8 if version == "new" else 2})
        if number % 10 == 9:
            engine.run_due()
    report = engine.experiments.report("orders")
    assert (report.winner, report.promoted, report.status) == ("new", "new", "stopped")
    assert engine.experiments.route("orders", "later") == "new"
    with pytest.raises(Conflict, match="completed already"):
        engine.experiments.finish("orders", "order-0", {"margin": 5})
    with pytest.raises(NotFound):
        engine.experiments.finish("orders", "never routed")


def test_cases_started_and_ended_on_two_nodes_at_once_each_count_once(database_url):
    def work(engine):
        for _ in range(15):
            engine.complete(engine.start("permit").tasks[0].id)
            engine.run_due()

    with (
        Engine(database_url, durability="normal") as first,
        Engine(database_url, durability="normal") as second,
    ):
        deploy(first)
        start(first, ranges={"cycle_time": ("PT0S", "PT1H")})
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, [first, second] * 2))
        report = first.experiments.stop("permit")
        assert (report.cases, report.open) == (60, 0)
        assert sum(version.ppis[0].measured for version in report.versions) == 60
        assert first.incidents.count() == 0


def test_a_control_refuses_to_act_on_a_later_experiment(clock):
    with Engine(":memory:", clock=clock) as engine:
        deploy(engine)
        first = start(engine).id
        engine.experiments.stop("permit", experiment=first)
        start(engine)
        for control in ("pause", "resume", "adjust", "stop", "promote"):
            with pytest.raises(Conflict, match="another has started"):
                getattr(engine.experiments, control)("permit", experiment=first)
