"""What attaching adds to the stored step of an application on stock SpiffWorkflow."""

import gc
import random
import tempfile
import time
from collections import Counter, deque
from pathlib import Path

from benchmarks.common import table
from benchmarks.plain_spiff import Attached, PlainSpiff
from benchmarks.steps_speed import DIAGRAM, ensemble

CASES = 400
TURN = 20  # calls


class WholeLoop(Attached):
    """With an experiment, and an ensemble that scores every task."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        engine, process = self.engine, self.process
        engine.deploy(DIAGRAM, label="B")
        engine.ppis.define(process, "cycle_time", measure="duration", better="lower")
        engine.experiments.start(process, ["A", "B"], "cycle_time", context=["region"], seed=1)
        engine.models.add(process, ensemble())
        engine.adaptations.configure(process, mode="observe")
        engine.complete(engine.start(process).tasks[0].id)  # loads ONNX Runtime


def calls(system):
    """Starts the cases and completes their tasks, interleaved. Yields whether it was a task."""
    rng, open_tasks = random.Random(1), deque()
    for _ in range(CASES):
        open_tasks.append(system.start({"region": rng.choice("ns")}))
        yield False
    while open_tasks:
        if task := system.complete(open_tasks.popleft(), {"passed": rng.random() < 0.85}):
            open_tasks.append(task)
        yield True


def check(system, tasks):
    engine = system.engine
    cases = [engine.cases.by_key(system.process, str(case + 1)) for case in range(CASES)]
    recorded = sum(event.kind == "task" for case in cases for event in engine.history(case.id))
    if recorded != tasks or any(case.status != "completed" for case in cases):
        raise RuntimeError("The attached cases were not recorded.")
    if isinstance(system, WholeLoop) and not engine.models.risks(cases[-1].id):
        raise RuntimeError("The attached cases were not scored.")


def compare(kinds, durability, folder, diagram=DIAGRAM):
    """The systems take short turns, so that a slow moment of the machine hits them alike."""
    systems = {}
    for name, kind in kinds.items():
        own = Path(tempfile.mkdtemp(dir=folder))
        systems[name] = kind(own / "application.db", diagram, "helicopter", durability)
    # One full collection of all that training has imported would outweigh a thousand steps.
    gc.collect()
    gc.freeze()
    running = {name: calls(system) for name, system in systems.items()}
    wall, processor, background, tasks = Counter(), Counter(), Counter(), Counter()
    while running:
        for name in list(running):
            began, used = time.perf_counter(), time.process_time()
            made = [is_task for _, is_task in zip(range(TURN), running[name], strict=False)]
            wall[name] += time.perf_counter() - began
            processor[name] += time.process_time() - used
            tasks[name] += sum(made)
            if len(made) < TURN:
                del running[name]
    baseline = next(iter(systems))
    for name, system in systems.items():
        used = time.process_time()
        system.catch_up()
        background[name] = time.process_time() - used
        if name != baseline:
            check(system, tasks[baseline])
        system.close()
        yield (
            diagram.stem.upper(),
            durability,
            name,
            f"{wall[name] / tasks[name] * 1e6:,.0f}",
            f"{wall[name] / wall[baseline] - 1:+.0%}",
            f"{processor[name] / processor[baseline] - 1:+.0%}",
            f"{background[name] / tasks[name] * 1e6:,.0f}",
        )


def main():
    kinds = {"Not attached": PlainSpiff, "Attached": Attached, "Routed and scored too": WholeLoop}
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for each in ("normal", "full") for row in compare(kinds, each, folder)]
        del kinds["Routed and scored too"]
        rows += compare(kinds, "normal", folder, DIAGRAM.with_name("b.bpmn"))
    headers = ["Diagram", "Durability", "Application", "µs per task", "Added", "Added CPU time"]
    table([*headers, "Worker's µs per task"], rows)


if __name__ == "__main__":
    main()
