"""How long questions about an imported history take, and what steps feel of a job meanwhile."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.common import SHARED, table, timed
from engine_ext import Engine
from engine_ext.analysis import OfficeChange
from engine_ext.core.resources import data_folder

LOGS = {  # with a task to speed up
    "timed/production.csv.gz": "Packing",
    "offices/loan_application.csv.gz": "Check credit history",
    "logs/traffic_fines.xes.gz": "Send Fine",
}


def step_milliseconds(engine, until):
    waits = []
    while len(waits) < 20 or not until():
        waits.append(1000 * timed(lambda: engine.start("helicopter")))
        time.sleep(0.02)
    return f"{statistics.median(waits):.1f}"


def measure(name, task):
    with tempfile.TemporaryDirectory() as folder, Engine(Path(folder) / "a.db") as engine:
        engine.deploy(data_folder("bpmn") / "helicopter" / "a.bpmn")
        events, analysis = engine.imports.add("p", SHARED / name).events, engine.analysis
        engine.run_due()
        seconds = [
            timed(lambda: analysis.report("p")),
            timed(lambda: analysis.what_if("p", OfficeChange(time={task: 0.5}))),
            timed(lambda: analysis.suggest("p")),
        ]
        engine.start_worker()
        idle = step_milliseconds(engine, lambda: True)
        number = analysis.request("p").id
        busy = step_milliseconds(engine, lambda: analysis.list("p")[0].ended_at)
        job = analysis.get("p", number)
        assert job.status == "done", job.message
        seconds.append((job.ended_at - job.requested_at).total_seconds())
        return name, f"{events:,}", *(f"{each:.1f}" for each in seconds), idle, busy


if __name__ == "__main__":
    seconds = ["report, s", "what_if, s", "suggest, s", "Job with proposals, s"]
    headers = ["Log", "Events", *seconds, "Median start, ms", "Beside the job, ms"]
    table(headers, (measure(*log) for log in LOGS.items()))
