import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.routing_scenarios import BUSY_TRAP, DAY, SAME, SATISFACTION, TRAP
from benchmarks.routing_trial import Trial, World
from engine_ext.routing.evidence import Criterion
from engine_ext.routing.interim import InterimAnalysis, new_ledger
from engine_ext.routing.plan import ExperimentPlan, Findings
from engine_ext.routing.routers import Split, Thompson
from engine_ext.routing.verdict import SequentialTest

SCORE = Criterion(SATISFACTION.ppi, 1.0, (0, 1))


def look_at(cases, versions="AB", context=()):
    """`cases` are (version, shares, score, context…)."""
    plan = ExperimentPlan(tuple(versions), (SCORE,), context=context)
    ledger = new_ledger(plan)
    for time, (version, shares, score, *values) in enumerate(cases):
        row = ledger.add(version, time, shares, values)
        ledger.close(row, time + 0.5)
        ledger.record(row, 0, score, time + 0.5)
    return InterimAnalysis(plan, ledger, Findings(), len(cases))


def test_villes_bound_holds_exactly_against_a_router_that_chases_luck():
    # Every way that five cases can go when both versions score 1 with a chance of 0.3.
    chances, wealths = [], []
    for path in itertools.product(itertools.product((0, 1), (0, 1)), repeat=5):
        chance, share, cases = 1.0, 0.5, []
        for version, score in path:
            cases.append((version, [1 - share, share], score))
            chance *= (share if version else 1 - share) * (0.3 if score else 0.7)
            share = 0.8 if version == score else 0.3
        look = look_at(cases)
        chances.append(chance)
        wealths.append(math.exp(SequentialTest(look.ledger, look.parts).log_wealth(1, 0)))
    chances, wealths = np.array(chances), np.array(wealths)
    assert wealths.max() > 4
    for level in (1.1, 1.5, 2, 3, 4):
        assert chances[wealths >= level].sum() <= 1 / level


def test_later_news_never_takes_evidence_away():
    world = World(TRAP, seed=1, cases=400)
    trial = Trial(world, world.plan(router=Split(), goal="earn"))
    trial.run()
    wealths = []
    for day in range(400, 900, 25):
        trial.end_due(day * DAY)
        look = InterimAnalysis(trial.plan, trial.ledger, trial.findings, day * DAY)
        contest = SequentialTest(trial.ledger, look.parts)
        wealths.append([contest.log_wealth(0, 1), contest.log_wealth(1, 0)])
    assert (np.diff(wealths, axis=0) >= -1e-9).all()
    assert wealths[-1][0] > wealths[0][0]


@pytest.mark.parametrize(
    "scenario", [SAME, replace(SAME, history=0), BUSY_TRAP], ids=["A/A", "no history", "trap"]
)
def test_weekly_looks_under_adaptive_routing_rarely_name_a_wrong_winner(scenario):
    wrong = 0
    for seed in range(12):
        world = World(replace(scenario, per_day=20), seed, cases=500)
        winner = Trial(world, world.plan(router=Thompson())).run(7, until_verdict=True).winner
        wrong += winner == 1 or (winner == 0 and scenario is not BUSY_TRAP)
    assert wrong <= 1


def test_a_winner_must_beat_every_rival():
    rng = np.random.default_rng(1)
    versions = rng.integers(3, size=300)
    tied = look_at([(v, [1 / 3] * 3, float(v > 0)) for v in versions], "ABC").decide()
    assert (tied.winner, tied.beats) == (None, {(1, 0), (2, 0)})
    assert look_at([(v, [1 / 3] * 3, v / 2) for v in versions], "ABC").decide().winner == 2


def test_segments_count_by_their_cases_not_by_how_evenly_they_were_split():
    # B gains 0.3 on a third of the cases, which are split evenly, and loses 0.3 on the rest.
    rng, cases = np.random.default_rng(1), []
    for _ in range(4000):
        kind, share, lead = ("x", 0.5, 0.3) if rng.random() < 1 / 3 else ("y", 0.05, -0.3)
        version = int(rng.random() < share)
        cases.append((version, [1 - share, share], 0.5 + version * lead, kind))
    assert look_at(cases, context=("kind",)).decide().winner == 0
