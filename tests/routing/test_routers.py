"""The contract that every router keeps, and what is particular to each."""

import math
from datetime import timedelta

import msgspec
import numpy as np
import pytest

from benchmarks.routing_scenarios import (
    BUSY_TRAP,
    CYCLE_TIME,
    DAY,
    DRIFT,
    RANGED_HELICOPTER,
    SATISFACTION,
    Scenario,
    lognormal,
)
from benchmarks.routing_trial import Trial, World
from engine_ext.core.events import Trace
from engine_ext.routing.allocation import Allocator
from engine_ext.routing.beliefs import Estimate, chances_of_best
from engine_ext.routing.context import context_of
from engine_ext.routing.endings import Endings
from engine_ext.routing.entries import ledger_with, past_cases, shuffled
from engine_ext.routing.evidence import Criterion
from engine_ext.routing.interim import InterimAnalysis, new_ledger
from engine_ext.routing.plan import ROUTERS, AnyRouter, ExperimentPlan, Findings
from engine_ext.routing.routers import LTAvgR, Split, Thompson
from engine_ext.routing.survival import Survival

SCORE = Criterion(SATISFACTION.ppi, 1.0, (0, 10))
SHORT_WARM_UP = {"ltavgr": {"warm_up": 300, "decay": 100}}


def named(name):
    return msgspec.convert({"name": name, **SHORT_WARM_UP.get(name, {})}, AnyRouter)


every_router = pytest.mark.parametrize("router", [*map(named, ROUTERS)], ids=ROUTERS)
learners = pytest.mark.parametrize("router", [*map(named, ROUTERS[:-1])], ids=ROUTERS[:-1])


def taught(router, cases, versions="AB", context=(), **settings):
    """An allocator that has seen these finished cases: (version, variables, score)."""
    plan = ExperimentPlan(
        tuple(versions), (SCORE,), router, context, **{"goal": "earn", **settings}
    )
    ledger = new_ledger(plan)
    for time, (version, variables, score) in enumerate(cases):
        even = [1 / len(versions)] * len(versions)
        row = ledger.add(version, time, even, context_of(context, variables))
        ledger.close(row, time + 0.5)
        ledger.record(row, 0, score, time + 0.5)
    findings = InterimAnalysis(plan, ledger, Findings(), len(cases)).refit()
    stored = msgspec.json.decode(
        msgspec.json.encode((plan, findings)), type=tuple[ExperimentPlan, Findings]
    )
    assert stored == (plan, findings)
    allocator = Allocator(*stored)
    return lambda number=1000, **variables: allocator.shares(
        context_of(context, variables), number
    )[0]


@every_router
@pytest.mark.parametrize("versions", ["AB", "ABCD"])
def test_it_starts_even(router, versions):
    assert taught(router, [], versions)(0) == pytest.approx([1 / len(versions)] * len(versions))


@every_router
@pytest.mark.parametrize("cases", [1, 2, 60])
def test_any_context_gives_a_distribution(router, cases):
    odd = ["north", "", None, 3, 2.5, "7", "007", True, math.nan, 10**400, [1], {"a": 1}, "é" * 999]
    seen = [(n % 3, {"x": odd[n % len(odd)], "y": n}, 5) for n in range(cases)]
    shares = taught(router, seen, "ABC", ("x", "y"))
    for value in [*odd, "never seen", -1e29]:
        assert min(shares(x=value)) >= 0
        assert sum(shares(x=value)) == pytest.approx(1)


@every_router
def test_the_cap_holds(router):
    seen = [(n % 3, {}, 9 if n % 3 else 1) for n in range(90)]
    assert taught(router, seen, "ABC", cap=0.2, goal="decide")()[0] == pytest.approx(0.8)


@learners
def test_it_finds_the_best_of_three(router):
    scenario = Scenario("", [[lognormal(days, 0.4) for days in (6, 8, 4)]], history=100)
    world = World(scenario, seed=1, cases=400)
    chosen = Trial(world, world.plan(router=router, goal="earn")).run().chosen
    assert chosen[-100:].count(2) >= 90


@learners
def test_it_follows_text_and_number_context(router):
    rng = np.random.default_rng(1)
    seen = []
    for _ in range(300):
        version, region, amount = rng.integers(2), rng.choice(["n", "s"]), rng.uniform(0, 1000)
        lead = (1 if region == "n" else -1) + (2 if amount > 500 else -2)
        variables = {"region": str(region), "amount": amount}
        seen.append((version, variables, 5 + version * lead + rng.normal()))
    shares = taught(router, seen, context=("region", "amount"))
    assert shares(region="n", amount=900)[1] > 0.9
    assert shares(region="s", amount=100)[1] < 0.1


@learners
def test_deciding_keeps_traffic_on_each_version(router):
    seen = [(n % 2, {}, 9 if n % 2 else 1) for n in range(60)]
    assert taught(router, seen, goal="decide")()[0] >= 0.1 > taught(router, seen)()[0]


def test_a_split_keeps_its_weights():
    seen = [(n % 2, {}, 9 if n % 2 else 1) for n in range(60)]
    assert taught(Split((19, 1)), seen, goal="decide")() == pytest.approx([0.95, 0.05])


def test_ltavgr_explores_on_the_papers_schedule_and_then_freezes():
    early = [(n % 2, {}, 9 if n % 2 else 1) for n in range(1000)]
    late = [(n % 2, {}, 0 if n % 2 else 10) for n in range(3000)]
    shares = taught(LTAvgR(), early + late)
    assert shares(500)[0] == pytest.approx(math.exp(-1) / 2)
    assert shares(1000) == [0, 1]


def test_ltavgr_sends_about_the_papers_222_helicopter_cases_to_a():
    world = World(RANGED_HELICOPTER, 1, cases=1000)
    chosen = Trial(world, world.plan(router=LTAvgR(), goal="earn")).run().chosen
    assert chosen.count(0) == pytest.approx(222, abs=36)


def test_chances_of_best_agree_with_sampling():
    estimates = {0: Estimate(0, 0.1), 1: Estimate(0.05, 0.5), 2: Estimate(-0.1, 0.2)}
    draws = np.random.default_rng(1).normal(*zip(*estimates.values(), strict=True), (100_000, 3))
    expected = np.bincount(draws.argmax(axis=1)) / len(draws)
    assert list(chances_of_best(estimates).values()) == pytest.approx(expected, abs=0.01)


def test_survival_escapes_the_trap_that_catches_thompson():
    world = World(BUSY_TRAP, seed=1, cases=2000)
    survival, thompson = (
        world.regret(Trial(world, world.plan(router=router, goal="earn")).run().chosen)
        for router in (Survival(), Thompson())
    )
    assert survival < world.even_split_regret < thompson


def test_survival_forgets_after_a_change_of_pace():
    world = World(DRIFT, seed=1, cases=1200)
    chosen = Trial(world, world.plan(goal="earn")).run().chosen
    assert chosen[400:600].count(1) > 180
    assert chosen[1000:].count(0) > 180


def test_survival_forgets_after_a_change_of_value():
    rng = np.random.default_rng(1)
    seen = [(n % 2, {}, rng.normal(5 + n % 2 * (2 if n < 900 else -2))) for n in range(1000)]
    assert taught(Survival(), seen)()[0] > 0.95


def test_survival_does_not_depend_on_the_unit_of_time():
    def chosen(unit):
        draws = [lognormal(30 * unit, 0.5), lognormal(27 * unit, 0.9)]
        world = World(Scenario("", [draws], per_day=2 / unit), seed=1, cases=200)
        return Trial(world, world.plan(goal="earn")).run().chosen

    assert chosen(1) == chosen(60 / DAY)


def test_the_order_of_a_history_is_not_taken_for_a_change(clock):
    # Of cases that ended at about the same time, the first to start are the slowest.
    now, plan = clock.now(), ExperimentPlan(("A", "B"), (CYCLE_TIME,))
    days = np.random.default_rng(1).lognormal(3, 0.5, 500).tolist()
    traces = [Trace("", [], {}, now - timedelta(days=each), now) for each in days]
    ledger = ledger_with(plan, shuffled(past_cases(plan, traces, Endings("A", {}), stored=False)))
    [incumbent], _ = (
        InterimAnalysis(plan, ledger, Findings(), now.timestamp()).refit().belief.coefficients
    )
    assert incumbent == pytest.approx(-0.1, abs=0.1)  # a history's mean rank on its own scale
