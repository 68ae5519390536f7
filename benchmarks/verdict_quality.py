"""Which versions win, under default settings, in worlds where the truth is known?

`python -m benchmarks.verdict_quality [PATTERN] [RUNS] [FIRST_SEED]` runs the worlds whose names
hold the pattern. Each seed draws another office.
"""

import logging
import sys
from dataclasses import replace
from typing import NamedTuple

from benchmarks.common import table
from benchmarks.verdict_worlds import PROCESS, Run, Version, World

RUNS, FIRST_SEED = 20, 1000
LOOK = 50  # cases between two readings of the report


class Trial(NamedTuple):
    world: World
    cases: int = 2000
    better: str = ""  # the version that should win. A run ends when it has


def trials():
    queueing = {
        "same": Version(),
        "jumps the queue": Version(priority=1),
        "jumps the queue, 10% more work": Version(1.1, priority=1),
        "side by side, 12% more work": Version(1.12, side_by_side=True),
        "10% less work": Version(0.9),
    }
    for records in ("claims", "names", "nothing"):
        for name, b in queueing.items():
            yield f"{records}: {name}", Trial(World(b, records=records), better="B" * (b.time < 1))
    jumper = World(queueing["jumps the queue, 10% more work"], records="claims", router="ltavgr")
    yield "ltavgr: jumps the queue, 10% more work", Trial(jumper)

    quick_but_bad = {
        "rejects everyone": World(Version(0.6, rejects=1)),
        "loses 3%": World(Version(0.7, lost=0.03)),
        "4% take twenty times as long": World(Version(0.7, slow=0.04)),
        "an operator moves 10% away": World(Version(0.7, slow=0.1), rescue="operator"),
        "adaptation rescues 10%": World(Version(0.7, slow=0.1), rescue="adaptation"),
        "35% withdraw": World(Version(withdrawn=0.35)),
    }
    for name, world in quick_but_bad.items():
        yield f"bad: {name}", Trial(world, 2500)

    for how in ("cancelled", "withdrawn"):
        a = Version(**{how: 0.15})
        yield f"15% {how}: same", Trial(World(a, a))
        yield f"15% {how}: 20% quicker", Trial(World(replace(a, time=0.8), a), 2500, "B")
    yield "unit: same", Trial(World(Version(bounced=0.2), Version(bounced=0.2), unit="customer"))
    yield "unit: bounces 40%", Trial(World(Version(bounced=0.4), unit="customer"), 2500, "A")
    yield "seasons: same", Trial(World(season=2))
    yield "seasons: 20% quicker", Trial(World(Version(0.8), season=2), 2500, "B")
    yield "variance: same", Trial(World(sized=True), 2400)
    yield "variance: 20% quicker", Trial(World(Version(0.8), sized=True), 800, "B")
    yield "variance: 10% quicker", Trial(World(Version(0.9), sized=True), 2400, "B")


def winners(trial, seed):
    """The winner at each look, or None."""
    run, seen = Run(trial.world, seed), []
    with run.simulator:
        run.begin()
        for _ in range(trial.cases // LOOK):
            run.play(LOOK)
            seen.append(run.engine.experiments.report(PROCESS).winner)
            if seen[-1] == trial.better:
                break
    return seen


def row(name, trial, seeds):
    runs = [winners(trial, seed) for seed in seeds]
    ever = [sum(label in run for run in runs) for label in "AB"]
    decided = sorted(len(run) * LOOK for run in runs if run[-1] == trial.better)
    needed = -(-4 * len(runs) // 5)
    four_fifths = f"{decided[needed - 1]:,}" if len(decided) >= needed else ""
    standing = sum(run[-1] == "B" for run in runs)
    return name, f"{trial.cases:,}", len(runs), *ever, standing, four_fifths


def main(pattern="", runs=RUNS, first_seed=FIRST_SEED):
    logging.disable(logging.ERROR)  # adapting makes the model drift, which opens incidents
    seeds = range(int(first_seed), int(first_seed) + int(runs))
    table(
        ["World", "Cases", "Runs", "A ever wins", "B ever wins", "B stands", "80% decided by"],
        (row(name, trial, seeds) for name, trial in trials() if pattern in name),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
