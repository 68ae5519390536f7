"""Runs the examples side by side on one engine, up to the present."""

from datetime import UTC, datetime, timedelta
from functools import partial

from msgspec import Struct

from engine_ext.simulation.demo import database, helicopter, licensing, orders, permits
from engine_ext.simulation.playing import Play, arrival_times
from engine_ext.simulation.rehearsal import define_ppi, start_experiment
from engine_ext.simulation.scenario import EXAMPLES, load_example
from engine_ext.simulation.simulator import Progress, Simulator, part_of

_STEPS = 100


class Demo(Struct):
    database: str
    began: datetime
    ended: datetime
    routing: helicopter.RoutingStory
    adaptation: permits.AdaptationStory
    mining: orders.MiningStory
    improvement: licensing.ImprovementStory


def run_demo(
    path: str, *, seed: int = 1, cases: int | None = None, progress: Progress | None = None
) -> Demo:
    """`cases` shortens each example."""
    end = datetime.now(UTC).replace(microsecond=0)
    scenarios = {name: load_example(name) for name in EXAMPLES}
    scenarios[licensing.PROCESS] = licensing.scenario()
    numbers = {name: range(1, (cases or each.cases) + 1) for name, each in scenarios.items()}
    # Each begins so that its last case has just arrived.
    arrivals = {name: arrival_times(each, seed, numbers[name]) for name, each in scenarios.items()}
    begins = {name: end - timedelta(minutes=5) - times[-1] for name, times in arrivals.items()}
    first = min(begins.values())
    with database.replacing(path) as draft, Simulator(draft, start=first) as simulator:
        database.mark(simulator.engine)
        plays = {name: Play(simulator, each, seed=seed) for name, each in scenarios.items()}
        experiment = partial(start_experiment, plays["helicopter"], router="ltavgr", goal="earn")
        simulator.at(begins["helicopter"], experiment)
        simulator.at(begins["permit"], partial(permits.prepare, plays["permit"], end))
        simulator.at(begins["orders"], partial(define_ppi, plays["orders"]))
        history = arrivals["licensing"][-1] * licensing.HISTORY
        simulator.at(begins["licensing"] + history, partial(licensing.improve, plays["licensing"]))
        for name, play in plays.items():
            play.schedule(numbers[name], begin=begins[name])
        if progress:
            for step in range(1, _STEPS + 1):
                moment = first + (end - first) * (step / _STEPS) ** 0.5  # the end is the busiest
                simulator.at(moment, partial(progress, 0.9 * step / _STEPS))
        simulator.run(end)
        return Demo(
            path,
            first,
            end,
            helicopter.story(plays["helicopter"]),
            permits.story(plays["permit"], begins["permit"], part_of(progress, 9, 10)),
            orders.story(plays["orders"]),
            licensing.story(plays["licensing"], begins["licensing"]),
        )
