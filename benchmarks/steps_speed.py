"""A durable step of helicopter A, against stock SpiffWorkflow with its documented persistence."""

import random
import tempfile
from collections import deque
from functools import cache, partial
from pathlib import Path
from statistics import median

from benchmarks.common import table, timed
from benchmarks.plain_spiff import PlainSpiff, SpecStoredOnce
from engine_ext import Engine
from engine_ext.core.resources import data_folder
from engine_ext.prediction.training import Settings, train
from engine_ext.simulation import Play, Simulator, load_scenario

DIAGRAM = data_folder("bpmn") / "helicopter" / "a.bpmn"
CASES = 300
ROUNDS = 3


class Ours:
    def __init__(self, database: Path, diagram: Path, process: str, durability: str):
        self.engine = Engine(database, durability=durability)
        self.engine.deploy(diagram, label="A")
        self.process = process

    def start(self, variables):
        return self.engine.start(self.process, variables).tasks[0].id

    def complete(self, task, variables):
        tasks = self.engine.complete(task, variables).tasks
        return tasks[0].id if tasks else None

    def catch_up(self):
        self.engine.run_due()

    def state_bytes(self):
        return self.engine.db.value(
            "SELECT MAX(COALESCE(LENGTH(state), 0) + LENGTH(variables)) FROM cases"
        )

    def close(self):
        self.engine.close()


class WholeLoop(Ours):
    """With an experiment, and an ensemble that scores every task. The miner is always on."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        engine, process = self.engine, self.process
        engine.deploy(DIAGRAM, label="B")  # the same diagram, so that the peer does the same work
        engine.ppis.define(process, "cycle_time", measure="duration", better="lower")
        engine.experiments.start(process, ["A", "B"], "cycle_time", context=["region"], seed=1)
        engine.models.add(process, ensemble())
        engine.adaptations.configure(process, mode="observe")
        engine.start(process)
        engine.complete(engine.tasks.list()[0].id)  # loads ONNX Runtime before the clock runs

    def close(self):
        failures = [i for i in self.engine.incidents.list() if i.source != "drift"]
        if len(self.engine.models.risks(2)) < 2 or failures:
            raise RuntimeError("The cases were not scored.")
        super().close()


@cache
def ensemble():
    """Twenty members of the default size, trained briefly on simulated applicants."""
    with Simulator(":memory:") as simulator:
        Play(simulator, load_scenario("helicopter")).schedule(range(1, 401))
        simulator.run()
        traces = list(simulator.engine.log.traces("helicopter"))
    return train(traces, "duration > P25D", Settings(members=20, max_updates=50)).files


def drive(system, seed):
    """Microseconds per task, starts and background work included; the state's size; tasks."""
    rng, open_tasks, completed, sizes = random.Random(seed), deque(), 0, [0]

    def work():
        nonlocal completed
        open_tasks.extend(system.start({"region": rng.choice("ns")}) for _ in range(CASES))
        while open_tasks:
            if task := system.complete(open_tasks.popleft(), {"passed": rng.random() < 0.85}):
                open_tasks.append(task)
            completed += 1
            if completed % CASES == 0:
                system.catch_up()
                sizes.append(system.state_bytes())
        system.catch_up()

    seconds = timed(work)
    return seconds / completed * 1e6, max(sizes), completed


def compare(systems, durability):
    """The systems take turns, so that a slow moment of the machine hits them alike."""
    runs = {name: [] for name in systems}
    for seed in range(ROUNDS):
        for name, make in systems.items():
            with tempfile.TemporaryDirectory() as folder:
                system = make(Path(folder) / "bench.db", DIAGRAM, "helicopter", durability)
                runs[name].append(drive(system, seed))
                system.close()
    if len({tuple(run[2] for run in found) for found in runs.values()}) != 1:
        raise RuntimeError("The systems did not complete the same number of tasks.")
    micros = {name: median(run[0] for run in found) for name, found in runs.items()}
    baseline = next(iter(micros.values()))
    for name, found in runs.items():
        size = max(run[1] for run in found)
        yield (
            durability,
            name,
            f"{micros[name]:,.0f}",
            f"{baseline / micros[name]:.1f}",
            f"{size:,}",
        )


def main():
    systems = {
        "SpiffWorkflow, documented persistence": PlainSpiff,
        "SpiffWorkflow, spec stored once": SpecStoredOnce,
        "engine-ext": Ours,
        "engine-ext, routing and scoring too": WholeLoop,
    }
    rows = map(partial(compare, systems), ["normal", "full"])
    headers = ["Durability", "System", "µs per task", "Times faster", "Largest state, bytes"]
    table(headers, [row for some in rows for row in some])


if __name__ == "__main__":
    main()
