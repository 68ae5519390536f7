"""Scenarios with teams, on the real engine, against the M/M/c queue."""

import math
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.common import table
from engine_ext.diagrams import Diagram
from engine_ext.simulation import load_scenario
from engine_ext.simulation.rehearsal import run_once

CASES, SEEDS = 5000, range(1000, 1008)


def erlang_wait(people, load):
    """The mean wait in an M/M/c queue, in mean service times, by Erlang's C formula."""
    offered = people * load
    full = offered**people / math.factorial(people) / (1 - load)
    some_free = sum(offered**busy / math.factorial(busy) for busy in range(people))
    return full / (some_free + full) / (people - offered)


def one_queue(folder, people, load):
    """Work takes an hour on average."""
    diagram = Diagram("desk")
    diagram.chain(*map(diagram.add, ["startEvent", "userTask", "endEvent"], ["", "Serve", ""]))
    (folder / "desk.bpmn").write_bytes(diagram.to_xml(layout=False))
    (folder / "scenario.toml").write_text(
        f"""unit = "PT1H"
        arrivals.exponential = {1 / (people * load)}
        versions.A.files = "desk.bpmn"
        tasks.Serve.duration.exponential = 1
        teams.clerks = {{ size = {people}, tasks = "Serve" }}"""
    )
    return load_scenario(folder)


def waits_in_hours(run):
    """From the history alone: from a task's opening to its claim."""
    tasks = (task for trace in run.traces for task in trace.activities)
    return [(task.started - task.enabled).total_seconds() / 3600 for task in tasks]


def row(folder, people, load):
    scenario, began = one_queue(folder, people, load), time.process_time()
    runs = (run_once(scenario, cases=CASES, seed=seed) for seed in SEEDS)
    means = [statistics.fmean(waits_in_hours(run)[CASES // 20 :]) for run in runs]
    rate = CASES * len(SEEDS) / (time.process_time() - began)
    error = statistics.stdev(means) / math.sqrt(len(means))
    simulated = f"{statistics.fmean(means):.3f} ± {error:.3f}"
    return people, f"{load:.0%}", f"{erlang_wait(people, load):.3f}", simulated, f"{rate:,.0f}"


if __name__ == "__main__":
    print(f"{len(SEEDS)} runs of {CASES:,} cases each, without the first twentieth\n")
    with tempfile.TemporaryDirectory() as scratch:
        rows = (row(Path(scratch), *office) for office in [(1, 0.5), (3, 0.7), (5, 0.85)])
        table(["People", "Load", "Erlang's wait, hours", "Simulated, ± s.e.", "Cases/s"], rows)
