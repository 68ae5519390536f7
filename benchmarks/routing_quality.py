"""Regret and verdicts of the routers.

    python -m benchmarks.routing_quality [--seeds 100] [regret] [further] [verdicts] [engine]

Regret is the expected reward lost, over 3,000 cases, against always picking the best version.
Tuning used seeds below 1,000.
"""

import argparse
from dataclasses import replace
from statistics import fmean, geometric_mean, median

from benchmarks import routing_scenarios as scenarios
from benchmarks.common import SHARED, table
from benchmarks.routing_peers import engine_choices, mabwiser_choices
from benchmarks.routing_trial import Result, Trial, World
from engine_ext.routing.routers import LTAvgR, Split, Thompson
from engine_ext.routing.survival import Survival

FIRST_SEED = 1000
EARNING = {"Thompson": Thompson(), "LTAvgR": LTAvgR(), "survival": Survival()}


def regret(seeds: range) -> None:
    if not SHARED.is_dir():
        print("Skipped: the BPIC 2015 scenario, which needs ../shared/data.\n")
    rows = {each.name: _regrets(each, seeds, deciding=True) for each in scenarios.main_scenarios()}
    _print(rows)
    table(
        ["Geometric mean of the ratio", "to LTAvgR", "to Thompson", "to MABWiser"],
        [
            [ours]
            + [
                f"{geometric_mean(row[ours] / row[peer] for row in rows.values()):.2f}"
                for peer in ("LTAvgR", "Thompson", "MABWiser LinUCB")
            ]
            for ours in ("survival", "survival, decide")
        ],
    )


def further(seeds: range) -> None:
    _print({each.name: _regrets(each, seeds) for each in scenarios.further_scenarios()})


def verdicts(seeds: range) -> None:
    """A look every week, until there is a verdict or the last case has ended."""
    settings = {
        "even split": {"router": Split()},
        "survival, decide": {},
        "survival, earn": {"goal": "earn"},
    }
    same_and_new = replace(scenarios.SAME, name="A/A, no history, 20 a day", history=0, per_day=20)
    rows = []
    for scenario, best in (
        (scenarios.SAME, None),
        (same_and_new, None),
        (scenarios.TRAP, 0),
        (scenarios.BUSY_TRAP, 0),
        (scenarios.RANGED_HELICOPTER, 1),
        (scenarios.HELICOPTER, 1),
    ):
        worlds = [World(scenario, seed) for seed in seeds]
        for name, setting in settings.items():
            results = [Trial(w, w.plan(**setting)).run(7, until_verdict=True) for w in worlds]
            rows.append([scenario.name, name, *_verdict_cells(results, best)])
    table(["Scenario", "Routing", "Right winner", "Wrong winner", "Median cases"], rows)


def engine(seeds: range) -> None:
    worlds = {seed: World(scenarios.BUSY_TRAP, seed) for seed in seeds[:10]}
    rows = []
    for name, router in EARNING.items():
        alone = fmean(_earned(world, router) for world in worlds.values())
        whole = fmean(w.regret(engine_choices(w, name.lower(), seed)) for seed, w in worlds.items())
        rows.append([name, round(alone), round(whole)])
    table([f"{scenarios.BUSY_TRAP.name}, {len(worlds)} seeds", "Router alone", "Engine"], rows)


def _regrets(scenario, seeds: range, *, deciding: bool = False) -> dict[str, float]:
    runs = []
    for seed in seeds:
        world = World(scenario, seed)
        run = {"Even split": world.even_split_regret}
        if deciding:
            run["MABWiser LinUCB"] = world.regret(mabwiser_choices(world))
        run |= {name: _earned(world, router) for name, router in EARNING.items()}
        if deciding:
            result = Trial(world, world.plan()).run()
            run["survival, decide"] = world.regret(result.chosen)
            run["% decided"] = 100 * (result.winner is not None)
        runs.append(run)
    return {name: fmean(run[name] for run in runs) for name in runs[0]}


def _earned(world: World, router) -> float:
    return world.regret(Trial(world, world.plan(router=router, goal="earn")).run().chosen)


def _verdict_cells(results: list[Result], best: int | None) -> list[str]:
    named = [result.winner for result in results if result.winner is not None]
    right, cases = named.count(best), median(result.cases_to_verdict for result in results)
    shares = [f"{count / len(results):.0%}" for count in (right, len(named) - right)]
    return [*shares, f"{cases:,.0f}" if len(named) > len(results) / 2 else "none"]


def _print(rows: dict[str, dict[str, float]]) -> None:
    columns = list(next(iter(rows.values())))
    table(
        ["Scenario", *columns],
        [[name, *(f"{row[column]:,.0f}" for column in columns)] for name, row in rows.items()],
    )


def main() -> None:
    parts = {part.__name__: part for part in (regret, further, verdicts, engine)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    parser.add_argument("--seeds", type=int, default=100)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](range(FIRST_SEED, FIRST_SEED + arguments.seeds))


if __name__ == "__main__":
    main()
