"""How long one process's starts wait on SQLite while another does bulk work on a million events."""

import multiprocessing
import statistics
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.common import table, timed
from engine_ext import Engine
from engine_ext.core.resources import data_folder

CASES = 100_000


def write_log(path, steps):
    began = datetime(2020, 1, 1)
    with path.open("w") as file:
        file.write("case,activity,timestamp,resource,amount\n")
        for case in range(CASES):
            for step in steps:
                at = began + timedelta(minutes=case + 600 * step)
                file.write(
                    f"C{case * 7919 % 1_000_003},Step {step},{at},r{step % 5},{case % 977}\n"
                )


def work(database, service, method, arguments):
    with Engine(database) as engine:
        getattr(getattr(engine, service), method)(*arguments)


def beside(engine, database, *call):
    """The work's seconds, and the milliseconds that starts took meanwhile."""
    worker = multiprocessing.get_context("spawn").Process(target=work, args=(database, *call))
    began, waits = time.perf_counter(), []
    worker.start()
    while worker.is_alive():
        waits.append(1000 * timed(lambda: engine.start("helicopter")))
        time.sleep(0.05)
    if worker.exitcode:
        raise RuntimeError(f"{call} failed.")
    seconds = time.perf_counter() - began
    return [f"{figure:,.0f}" for figure in (seconds, statistics.median(waits), max(waits))]


def main():
    with tempfile.TemporaryDirectory() as name, Engine(database := Path(name, "a.db")) as engine:
        write_log(first := Path(name, "first.csv"), range(10))
        write_log(later := Path(name, "later.csv"), range(10, 13))
        engine.deploy(data_folder("bpmn") / "helicopter" / "a.bpmn")
        calls = {
            "Import 100,000 cases of ten events": ("imports", "add", ("p", first)),
            "Feed them to the followers": ("followers", "run_due", ()),
            "Import three more events for each": ("imports", "add", ("p", later)),
            "Undo that import": ("imports", "undo", ("p", 2)),
            "Feed the followers again": ("followers", "run_due", ()),
            "Erase all by retention": ("erasure", "erase_expired", ("p", "P1D")),
        }
        table(
            ["Work", "Seconds", "Median start, ms", "Slowest start, ms"],
            ([what, *beside(engine, database, *call)] for what, call in calls.items()),
        )


if __name__ == "__main__":
    main()
