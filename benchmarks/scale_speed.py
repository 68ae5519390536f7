"""Each operation's cost per item at a usual size and at ten times that, through each interface."""

import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median

from click.testing import CliRunner
from flask import Flask

from benchmarks.common import table, timed
from engine_ext import Engine, ManualClock
from engine_ext.cli import main as commands
from engine_ext.db.transfer import backup
from engine_ext.diagrams import Diagram
from engine_ext.logs import write_log
from engine_ext.web import EngineExt, User
from tests.prediction.parcels import LATE, parcels

USUAL = 2000
COMMAND = Path(sys.executable).with_name("engine-ext")
WEB = {
    "scale": {
        "REST, task list": "/api/tasks",
        "page, overview": "/",
        "page, versions": "/process/p/versions",
    },
    "parcels": {
        "REST, PPI summary": "/api/processes/parcels/ppis/time/summary",
        "page, PPIs": "/process/parcels/ppis",
        "page, mining": "/process/parcels/mining",
    },
}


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


def seconds_of(*arguments):
    return timed(lambda: subprocess.run([COMMAND, *arguments], check=True, capture_output=True))


def command_costs(folder, cases):
    """On a log of parcels. The commands run in this process, so that start-up does not count."""
    log, model, database = folder / "parcels.csv", folder / "model", folder / "parcels.db"
    write_log(log, parcels(cases, seed=1001))
    for arguments in (
        ("import", log, "--process", "parcels", "--db", database),
        ("export", folder / "out.xes", "--process", "parcels", "--db", database),
        ("mine", log),
        ("train", log, "--out", model, "--violation", LATE, "--members", "4"),
        ("predict", model, log),
        ("evaluate", model, log),
    ):
        run = partial(CliRunner().invoke, commands, [*map(str, arguments)], standalone_mode=False)
        took = timed(partial(run, catch_exceptions=False))
        yield f"`engine-ext {arguments[0]}`, per case", took / cases


def web_costs(folder, cases):
    """Requests to the Flask application, on the cases that `costs` and the import have left."""
    for name, process in (("scale", "p"), ("parcels", "parcels")):
        with Engine(folder / f"{name}.db", durability="normal") as engine:
            engine.ppis.define(process, "time", measure="duration")
            engine.run_due()
            host = Flask(__name__)
            EngineExt(host, engine=engine, identify=lambda: User("reader", "owner"), worker=False)
            client = host.test_client()
            for label, path in WEB[name].items():
                took = median(timed(partial(get, client, path)) for _ in range(7))
                yield f"{label}, per case stored", took / cases


def get(client, path):
    if (answer := client.get(f"/processes{path}")).status_code != 200:
        raise RuntimeError(f"{path} answered {answer.status}")


def main():
    measured = []
    for cases in (USUAL // 10, USUAL, 10 * USUAL):  # the first only warms up
        with tempfile.TemporaryDirectory() as folder:
            parts = (part(Path(folder), cases) for part in (costs, command_costs, web_costs))
            measured.append(dict(chain.from_iterable(parts)))
    _, usual, large = measured
    table(
        ["Operation", f"µs at {USUAL:,} cases", f"µs at {10 * USUAL:,}", "Growth"],
        [
            (name, f"{cost * 1e6:,.1f}", f"{large[name] * 1e6:,.1f}", f"{large[name] / cost:.2f}")
            for name, cost in usual.items()
        ],
    )

    def seconds(*arguments):
        return f"{median(seconds_of(*arguments) for _ in range(5)):.2f}"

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
