"""What routing costs: per case, at the start of a case, in the background and on a page."""

import tempfile
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.common import table, timed
from benchmarks.routing_peers import START, mabwiser_choices, permit_engine
from benchmarks.routing_scenarios import CONTEXT, LONG_TAIL
from benchmarks.routing_trial import Trial, World
from engine_ext.core.events import Trace
from engine_ext.routing.routers import LinUCB, LTAvgR, Split, Thompson
from engine_ext.routing.survival import Survival


def routers() -> None:
    """Choosing, recording and refitting, with the simulation's own small cost included."""
    worlds = [World(LONG_TAIL, 1), World(CONTEXT, 1), World(LONG_TAIL, 1, cases=30_000)]

    def row(name, run, among=worlds):
        best = [min(timed(partial(run, world)) for _ in range(2)) / world.cases for world in among]
        return [name, *(f"{seconds * 1e6:.0f}" for seconds in best), *["-"] * (3 - len(among))]

    def ours(router, goal="earn"):
        return lambda world: Trial(world, world.plan(router=router, goal=goal)).run()

    rows = [row("survival, with verdicts", ours(Survival(), "decide"))]
    for router in (Survival(), LTAvgR(), LinUCB(), Thompson(), Split()):
        rows.append(row(type(router).__name__.lower(), ours(router)))
    rows.append(row("MABWiser LinUCB, 20 cases a call", mabwiser_choices))
    rows.append(
        row("MABWiser LinUCB, case by case", partial(mabwiser_choices, batch=1), worlds[:2])
    )
    table(["µs a case", "3,000 cases", "3,000 with context", "30,000 cases"], rows)


def open_cases(database: str) -> None:
    history = [Trace("", [], {}, START - timedelta(days=10 + n / 10), START) for n in range(1000)]
    with permit_engine(database) as engine:
        experiments, started = engine.experiments, 0
        experiments.start("permit", ["A", "B"], "cycle_time", context=["region"], history=history)

        def start(version=None):
            nonlocal started
            started += 1
            engine.clock.advance(timedelta(seconds=1))
            return engine.start("permit", {"region": f"region {started % 5}"}, version=version)

        def refresh() -> float:
            engine.complete(start().tasks[0].id)
            return timed(engine.run_due)

        def typical(work, times=5) -> float:
            return median(timed(work) for _ in range(times))

        columns = []
        for size in (1000, 100_000):
            while started < size:
                with engine.db.transaction():
                    case = [start() for _ in range(500)][-1]
            engine.run_due()
            columns.append(
                {
                    "Start a routed case": typical(start, 300),
                    "Start a pinned case": typical(partial(start, "A"), 300),
                    "run_due, with a new report": median(refresh() for _ in range(5)),
                    "Read the report": typical(partial(experiments.report, "permit")),
                    "Why a case got its version": typical(partial(experiments.explain, case.id)),
                    "PPI summary": typical(partial(engine.ppis.summary, "permit", "cycle_time")),
                }
            )
    rows = [[name, *(f"{column[name] * 1e3:.2f}" for column in columns)] for name in columns[0]]
    table(["ms, SQLite", "1,000 open cases", "100,000 open cases"], rows)


def main() -> None:
    routers()
    with tempfile.TemporaryDirectory() as folder:
        open_cases(str(Path(folder) / "engine.db"))


if __name__ == "__main__":
    main()
