"""From helicopter A's history to a challenger: is it proposed, the same, and quicker?"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from statistics import fmean, median

from msgspec.structs import replace

from benchmarks.common import table
from engine_ext import Engine
from engine_ext.analysis import LogAnalysis
from engine_ext.core.events import Trace
from engine_ext.simulation import Play, Simulator, load_scenario

HELICOPTER = Path(__file__).parents[1] / "bpmn" / "helicopter"
TESTS = ("eligibility", "medical", "theory", "practical")


@contextmanager
def _playing(seed: int, challenger: str | None) -> Iterator[Play]:
    """The helicopter scenario, with the challenger as its version B."""
    scenario = load_scenario(HELICOPTER)
    if challenger:
        variant = replace(scenario.versions["A"], files=(("b.bpmn", challenger.encode()),))
        scenario = replace(scenario, versions={**scenario.versions, "B": variant})
    with Simulator() as simulator:
        yield Play(simulator, scenario, seed=seed)


def history(cases: int, seed: int, challenger: str | None = None) -> list[Trace]:
    """The same applicants on version A, or on the challenger."""
    with _playing(seed, challenger) as play:
        play.schedule(range(1, cases + 1), version="B" if challenger else "A")
        play.simulator.run()
        return list(play.simulator.engine.log.traces(play.process))


def cases_to_win(challenger: str, seed: int) -> float:
    """In an experiment on duration with default settings. Infinite if 400 cases are too few."""
    with _playing(seed, challenger) as play:
        engine = play.simulator.engine
        play.schedule(range(1, 101), version="A")
        play.simulator.run()
        engine.ppis.define(play.process, "duration", measure="duration", better="lower")
        engine.experiments.start(play.process, ["A", "B"], "duration", seed=seed)
        play.schedule(range(101, 501))
        play.simulator.run()
        report = engine.experiments.report(play.process)
        return report.cases_at_verdict if report.winner == "B" else math.inf


def is_licensed(trace: Trace) -> bool:
    return [event.data["passed"] for event in trace.activities if "passed" in event.data][-1]


def differing_outcomes(challenger: str) -> int:
    """Over every pattern of results, and three orders in which open tasks are done."""
    differing = 0
    with Engine(":memory:") as engine:
        engine.deploy(("challenger.bpmn", challenger.encode()))
        for results, pick in product(product([True, False], repeat=4), (0, -1, 1)):
            passes, done = dict(zip(TESTS, results, strict=True)), []
            case = engine.start("helicopter")
            while tasks := engine.instance(case.id).tasks:
                task = tasks[pick % len(tasks)]
                done.append(task.element)
                engine.complete(task.id, {"passed": passes[done[-1]]} if done[-1] in passes else {})
            outcome = engine.instance(case.id).variables["passed"], done.count("license"), done[-1]
            differing += outcome != (all(results), 1, "license")
    return differing


def mean_days(traces: list[Trace]) -> float:
    return fmean((trace.ended - trace.started).total_seconds() for trace in traces) / 86_400


if __name__ == "__main__":
    found = LogAnalysis(history(500, 1000)).suggest((HELICOPTER / "a.bpmn").read_bytes())
    before, rows = history(1000, 1001), []
    for rank, proposal in enumerate(found.proposals, 1):
        if proposal.bpmn:
            after, gain = history(1000, 1001, proposal.bpmn), proposal.difference
            same = sum(is_licensed(a) == is_licensed(b) for a, b in zip(before, after, strict=True))
            days = (
                f"{seconds / 86_400:.1f}" for seconds in (gain.mean_seconds, gain.low, gain.high)
            )
            rows.append(
                [
                    f"{rank}. {proposal.summary}",
                    "{} ({} to {})".format(*days),
                    f"{mean_days(after) - mean_days(before):.1f}",
                    f"{same:,} of {len(after):,}",
                    f"{differing_outcomes(proposal.bpmn)} of 48",
                ]
            )
    table(["Proposal", "Forecast, days", "On the engine", "Same outcome", "Patterns wrong"], rows)
    best = found.proposals[0]
    needed = sorted(cases_to_win(best.bpmn, seed) for seed in range(1000, 1009))
    print(
        f"The first wins {sum(map(math.isfinite, needed))} of {len(needed)} experiments, after "
        f"{median(needed)} cases at the median. The forecast was {best.experiment.cases}.\n"
    )
