"""Do the intervals of the measured savings cover the truth, and is drift reported rightly?"""

from collections import Counter
from statistics import fmean

import numpy as np

from benchmarks.adaptation_world import PROCESS, START, World, trained_model
from benchmarks.common import table
from engine_ext import Engine, ManualClock
from engine_ext.adaptation.savings import AlarmCount, estimate
from engine_ext.prediction.policies import Costs

COSTS = Costs(adaptation=0.25, penalty=1)
ENGINE_SEEDS = range(1000, 1100)
DRIFT_SEEDS = range(2000, 2010)
COUNT_SEEDS = range(3000, 3500)
LOOK_SEEDS = range(4000, 4100)
HEADERS = ["Runs", "Mean estimate", "Mean width", "Effectiveness covered", "Net saving covered"]


def summary(runs, effectiveness):
    """`runs` holds each run's savings, and the true saving per adaptation."""
    runs = [(s.effectiveness, s.saving_per_adaptation, truth) for s, truth in runs if s.prevented]
    return [
        len(runs),
        f"{fmean(share.value for share, _, _ in runs):.3f}",
        f"{fmean(share.high - share.low for share, _, _ in runs):.2f}",
        f"{fmean(share.low <= effectiveness <= share.high for share, _, _ in runs):.1%}",
        f"{fmean(saving.low <= truth <= saving.high for _, saving, truth in runs):.1%}",
    ]


def adapted_world(engine, model, seed, effectiveness):
    world = World(engine, seed, effectiveness)
    engine.models.add(PROCESS, model.files)
    engine.adaptations.configure(
        PROCESS,
        mode="automatic",
        variables={"express": True},
        threshold=0.5,
        checkpoints=["Inspect"],
        timer=False,
        untreated=0.2,
        seed=seed,
    )
    return world


def on_the_engine(model, effectiveness, seed):
    """Read while parcels are still under way, when the late ones are missing from those ended."""
    with Engine(":memory:", clock=ManualClock(START)) as engine:
        world = adapted_world(engine, model, seed + round(10_000 * effectiveness), effectiveness)
        world.run(600, finish=False)
        adapted = engine.adaptations.alarms(PROCESS, status="adapted", limit=1000)
        risk = fmean(world.risks[alarm.case_id] for alarm in adapted)
        return engine.adaptations.savings(PROCESS), risk * effectiveness - COSTS.adaptation


def on_counts(seed, effectiveness, periods, picky=False):
    """Each period has its alarms, untreated share and risk. A picky owner declines the worst."""
    chance, tallies, risks = np.random.default_rng(seed), [], []
    for period, (alarms, share, mean_risk) in enumerate(periods):
        risk = mean_risk + chance.choice([-0.15, 0.15], alarms)
        untreated = chance.random(alarms) < share
        adapted = ~untreated & ~(picky & (risk > mean_risk))
        violated = chance.random(alarms) < risk * (1 - effectiveness * adapted)
        status = np.where(untreated, "untreated", np.where(adapted, "adapted", "declined"))
        counts = Counter(zip(status.tolist(), violated.astype(int).tolist(), strict=True))
        tallies += [AlarmCount(period, share, *key, count) for key, count in counts.items()]
        risks += risk[adapted].tolist()
    return estimate(tallies, COSTS), fmean(risks) * effectiveness - COSTS.adaptation


def ever_misses(seed, effectiveness, looks=40, alarms=50, risk=0.6):
    """Whether the interval leaves out the truth at any of the looks, one after so many alarms."""
    chance, counts = np.random.default_rng(seed), Counter()
    for _ in range(looks):
        untreated = chance.random(alarms) < 0.1
        violated = chance.random(alarms) < risk * (1 - effectiveness * ~untreated)
        status = np.where(untreated, "untreated", "adapted")
        counts.update(zip(status.tolist(), violated.astype(int).tolist(), strict=True))
        share = estimate(
            [AlarmCount(0, 0.1, *key, n) for key, n in counts.items()], COSTS
        ).effectiveness
        if share and not share.low <= effectiveness <= share.high:
            return True
    return False


def drift(model, seed):
    """Whether 1,000 steady parcels raised an incident, and how many changed ones it took."""
    with Engine(":memory:", clock=ManualClock(START)) as engine:
        world = adapted_world(engine, model, seed, 0.6)
        world.run(1000, finish=False)
        false_alarm = bool(engine.incidents.list() or engine.incidents.list(resolved=True))
        world.risk[False], changed = 0.6, 0
        while changed < 1000 and not engine.incidents.list():
            world.run(25, finish=False)
            changed += 25
        return false_alarm, changed


def main():
    steady = [(1000, 0.1, 0.6)]
    situations = {
        "200 alarms": (0.6, [(200, 0.1, 0.6)]),
        "1,000 alarms": (0.6, steady),
        "10,000 alarms": (0.6, [(10_000, 0.1, 0.6)]),
        "No effect": (0.0, steady),
        "Nearly certain effect": (0.95, steady),
        "Rare violations": (0.6, [(1000, 0.1, 0.2)]),
        "The share and the risk both change": (0.6, [(500, 0.5, 0.8), (1000, 0.1, 0.3)]),
        "The owner declines the worst cases": (0.6, steady, True),
    }
    table(
        ["Drawn counts", "True effectiveness", *HEADERS],
        (
            [name, given[0], *summary([on_counts(seed, *given) for seed in COUNT_SEEDS], given[0])]
            for name, given in situations.items()
        ),
    )
    table(
        ["40 looks: true effectiveness", "Runs", "With a miss at any look"],
        (
            [truth, len(LOOK_SEEDS), sum(ever_misses(seed, truth) for seed in LOOK_SEEDS)]
            for truth in (0.0, 0.6)
        ),
    )
    model = trained_model()
    table(
        ["On the engine: true effectiveness", *HEADERS],
        (
            [truth, *summary([on_the_engine(model, truth, seed) for seed in ENGINE_SEEDS], truth)]
            for truth in (0.0, 0.6)
        ),
    )
    false_alarms, delays = zip(*(drift(model, seed) for seed in DRIFT_SEEDS), strict=True)
    found = [delay for delay in delays if delay < 1000]
    table(
        ["Runs", "With a false drift incident", "Drift found", "Median cases until then"],
        [[len(delays), sum(false_alarms), len(found), f"{np.median(found):.0f}"]],
    )


if __name__ == "__main__":
    main()
