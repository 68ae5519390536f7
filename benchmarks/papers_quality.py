"""The experiments of Satyal et al., AB-BPM (2017), section 4, repeated on the real engine."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median, stdev
from typing import NamedTuple

from benchmarks.common import SHARED, table
from engine_ext.ppis.definition import final_variables
from engine_ext.simulation import load_scenario
from engine_ext.simulation.rehearsal import ppi_of, run_once
from engine_ext.simulation.replay import PHASES, TimedLog
from engine_ext.simulation.tournament import PHASE, run_tournament

HELICOPTER_SEEDS = range(1001, 1011)
TOURNAMENT_SEEDS = range(1001, 1021)
DAY = 86400

# For versions A and B, and overall.
TABLE_4 = {
    ("cases", "all"): (222, 778, 1000),
    ("cases", "approved"): (72, 275, 347),
    ("cases", "rejected"): (150, 503, 653),
    ("satisfaction", "all"): (3, 3, 3),
    ("satisfaction", "approved"): (3, 5, 5),
    ("satisfaction", "rejected"): (3, 3, 3),
    ("cost", "all"): (795, 1890, 1890),
    ("cost", "approved"): (2065, 1990, 1990),
    ("cost", "rejected"): (795, 1435, 1435),
    ("days", "all"): (28.6, 17.4, 19.6),
    ("days", "approved"): (35.5, 21.8, 22.4),
    ("days", "rejected"): (24.5, 8.7, 8.9),
}
TABLE_5 = (1199, 830, 1409, 1051, 1155)
TABLE_6 = (
    (1, 0.928, 0.949, 0.974, 0.928),
    (0.913, 1, 0.928, 0.982, 0.938),
    (0.901, 0.812, 1, 0.975, 0.886),
    (0.873, 0.731, 0.913, 1, 0.829),
    (0.897, 0.929, 0.944, 0.979, 1),
)


class Applicant(NamedTuple):
    version: str
    outcome: str
    satisfaction: float
    cost: float
    days: float


def main() -> None:
    helicopter()
    tournament()


def helicopter() -> None:
    scenario = load_scenario("helicopter")
    ppi, runs, winners = ppi_of(scenario), [], []
    for seed in HELICOPTER_SEEDS:
        run = run_once(scenario, cases=1000, seed=seed, router="ltavgr", goal="earn")
        winners.append(run.report.winner)
        runs.append(
            [
                Applicant(
                    trace.version,
                    "approved" if (variables := final_variables(trace))["passed"] else "rejected",
                    ppi.value(trace),
                    variables["cost"],
                    (trace.ended - trace.started).total_seconds() / DAY,
                )
                for trace in run.traces
            ]
        )
    to_a = [sum(case.version == "A" for case in run) for run in runs]
    preferred = sum(sum(case.version == "B" for case in run[-100:]) > 50 for run in runs)
    print(
        f"Helicopter, {len(runs)} seeds: LTAvgR prefers B in {preferred}, and the verdict is B in "
        f"{winners.count('B')}. A gets {fmean(to_a):.0f} ± {stdev(to_a):.0f} cases (paper: 222).\n"
    )
    rows, pooled = [], [case for run in runs for case in run]
    for (metric, outcome), printed in TABLE_4.items():
        cells = []
        for versions, expected in zip(("A", "B", "AB"), printed, strict=True):
            ours = _figure(pooled, metric, outcome, versions) / (
                len(runs) if metric == "cases" else 1
            )
            cells.append(f"{round(ours, 1):g} ({expected:g})")
            if metric in ("satisfaction", "cost"):
                equal = sum(_figure(run, metric, outcome, versions) == expected for run in runs)
                cells[-1] += f", {equal}/{len(runs)}"
        rows.append([metric if metric == "cases" else f"median {metric}", outcome, *cells])
    print("Over all seeds (the paper's Table 4), and the seeds that give exactly its value:\n")
    table(["Metric", "Outcome", "A", "B", "Overall"], rows)


def _figure(cases: Sequence[Applicant], metric: str, outcome: str, versions: str) -> float:
    chosen = [c for c in cases if c.version in versions and outcome in ("all", c.outcome)]
    return len(chosen) if metric == "cases" else median(getattr(c, metric) for c in chosen)


def tournament() -> None:
    files = [SHARED / "logs" / f"bpic2015_{number}.xes.gz" for number in range(1, 6)]
    if not all(file.exists() for file in files):
        print(f"Skipped the tournament: it needs the BPI Challenge 2015 logs in {files[0].parent}.")
        return
    logs = [TimedLog.read(file, PHASES) for file in files]
    # LTAvgR learns from its first 1,000 requests only, so later ones cannot change the winner.
    results = [run_tournament(logs, seed=seed, cases=PHASE) for seed in TOURNAMENT_SEEDS]
    wins = Counter(result.winner for result in results)
    print(f"Tournament, {len(results)} seeds (the paper's Tables 5 and 6):\n")
    table(
        ["Version", "Traces", *(f"Conforming in L{n}" for n in range(1, 6)), "Tournaments won"],
        [
            [
                entrant.version,
                f"{entrant.traces} ({traces})",
                *(f"{a:.3f} ({b:.3f})" for a, b in zip(entrant.conforming, shares, strict=True)),
                wins[entrant.version],
            ]
            for entrant, traces, shares in zip(results[0].entrants, TABLE_5, TABLE_6, strict=True)
        ],
    )
    rounds = [played for result in results for played in result.rounds]
    rows = []
    for pair in sorted({(r.incumbent.version, r.challenger.version) for r in rounds}):
        met = [r for r in rounds if (r.incumbent.version, r.challenger.version) == pair]
        sides = [r.incumbent for r in met], [r.challenger for r in met]
        figures = (
            " : ".join(f"{fmean(getattr(side, name) for side in own) / unit:.1f}" for own in sides)
            for name, unit in (("requests", 1), ("median_seconds", DAY), ("mean_seconds", DAY))
        )
        won = (sum(r.winner == version for r in met) for version in pair)
        rows.append([" : ".join(pair), " : ".join(map(str, won)), *figures])
    table(["Round", "Wins", "Requests", "Median days", "Mean days"], rows)


if __name__ == "__main__":
    main()
