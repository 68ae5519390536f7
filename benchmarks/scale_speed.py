"""The runtime's cost per item at a usual size and at ten times that, and the command's start-up."""

import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.common import table, timed
from engine_ext import Engine, ManualClock
from engine_ext.db.transfer import backup
from engine_ext.diagrams import Diagram

USUAL = 2000
COMMAND = Path(sys.executable).with_name("engine-ext")


def diagram(tasks, process="p"):
    model = Diagram(process)
    first, pause = model.add("userTask", "First"), model.add("intermediateCatchEvent", timer="P1D")
    rest = [model.add("userTask", f"Task {number}") for number in range(tasks)]
    model.chain(model.add("startEvent"), first, pause, *rest, model.add("endEvent"))
    return "p.bpmn", model.to_xml(layout=False)


def costs(folder, cases):
    """Yields each operation with its seconds per item."""
    clock = ManualClock(datetime(2030, 1, 1, tzinfo=UTC))
    with Engine(folder / "scale.db", clock=clock, durability="normal") as engine:
        engine.deploy(diagram(3), label="A")
        engine.deploy(diagram(4), label="B")
        files, tasks = [diagram(cases // 20, f"large{n}") for n in range(7)], []

        def start():
            for n in range(cases):
                tasks.append(engine.start("p", {"name": f"n{n}"}, key=f"k{n}").tasks[0].id)

        def search(**filters):
            return median(timed(lambda: engine.cases.search(**filters)) for _ in range(21))

        deployments = [timed(partial(engine.deploy, file)) for file in files]
        yield "deploy, per element", median(deployments) / (cases // 20)
        yield "start", timed(start) / cases
        yield "task list, per open task", timed(engine.tasks.list) / cases
        yield "complete", timed(lambda: [engine.complete(task).id for task in tasks]) / cases
        yield "followers, per case", timed(engine.run_due) / cases
        clock.advance(timedelta(days=1))
        yield "timer", timed(engine.run_due) / cases
        yield "search by key", search(key="k7")
        yield "search by status, 50 cases", search(process="p", status="running")
        yield "search by variable, per case stored", search(variables={"name": "n7"}) / cases
        yield "migration", timed(lambda: engine.migrate("p", "B")) / cases
        yield "backup, per case", timed(lambda: backup(folder / "scale.db", folder / "b")) / cases


def main():
    measured = []
    for cases in (USUAL // 10, USUAL, 10 * USUAL):  # the first only warms up
        with tempfile.TemporaryDirectory() as folder:
            measured.append(dict(costs(Path(folder), cases)))
    _, usual, large = measured
    table(
        ["Operation", f"µs at {USUAL:,} cases", f"µs at {10 * USUAL:,}", "Growth"],
        [
            (name, f"{cost * 1e6:,.1f}", f"{large[name] * 1e6:,.1f}", f"{large[name] / cost:.2f}")
            for name, cost in usual.items()
        ],
    )

    def seconds(*arguments):
        def run():
            subprocess.run([COMMAND, *arguments], check=True, capture_output=True)

        return f"{median(timed(run) for _ in range(5)):.2f}"

    with tempfile.TemporaryDirectory() as folder:
        file, database = Path(folder) / "p.bpmn", Path(folder) / "p.db"
        file.write_bytes(diagram(100)[1])
        rows = [
            ("`engine-ext --help`", seconds("--help")),
            ("`engine-ext deploy`, 100 tasks", seconds("deploy", file, "--db", database)),
        ]
    table(["Command", "Seconds"], rows)


if __name__ == "__main__":
    main()
