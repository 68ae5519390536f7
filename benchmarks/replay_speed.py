"""The replay against Prosimos, and how long `report`, `whatif` and `suggest` take."""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.common import SHARED, table, timed
from benchmarks.simulated_offices import random_office
from engine_ext.logs import read_log, write_log
from engine_ext.staff import QueueReplay, StaffModel


def against_prosimos(name: str) -> list[str]:
    """One run of 1,500 cases in CPU time. Ours includes preparing the replay and its draws."""
    their_tasks, their_seconds = peers.ask("prosimos", SHARED / "offices", name)
    model = StaffModel(read_log(SHARED / f"offices/{name.lower()}.csv.gz"))
    cases, arrivals = model.cases(np.flatnonzero(model.typical)), model.arrivals
    began = time.process_time()
    [draw] = arrivals.draws(1, len(cases), len(cases), seed=1)
    run = QueueReplay(model.seats, cases).run(arrivals.times(draw), draw.cases(len(cases)))
    ours, theirs = len(run.end) / (time.process_time() - began), their_tasks / their_seconds
    return [name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.0f}×"]


def command(*arguments: object) -> str:
    """Seconds from the process's start to its end, and of those its CPU time."""
    line = [sys.executable, "-c", "from engine_ext.cli import main; main()", *map(str, arguments)]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = timed(lambda: subprocess.run([*line, "--json"], check=True, capture_output=True))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return f"{seconds:.1f} ({sum(after[:2]) - sum(before[:2]):.1f})"


def commands(scratch: Path) -> Iterator[list[str]]:
    office = scratch / "random_office.csv"
    write_log(office, random_office(1000).log(2200, seed=1))
    for log in (
        SHARED / "offices/loan_application.csv.gz",
        SHARED / "timed/bpic2012w_test.csv.gz",
        office,
        SHARED / "logs/helpdesk.xes.gz",
        SHARED / "logs/traffic_fines.xes.gz",
    ):
        events = [event for trace in read_log(log) for event in trace.events]
        yield [
            log.name.split(".")[0],
            f"{len(events):,}",
            command("report", log),
            command("report", log, "--html", scratch / "report.html"),
            command("whatif", log, "--time", f"{events[1].activity}=0.5"),
            command("suggest", log),
        ]


if __name__ == "__main__":
    offices = map(against_prosimos, ("Loan_Application", "Pharmacy"))
    table(["Tasks a second", "The replay", "Prosimos", "Ratio"], offices)
    with tempfile.TemporaryDirectory() as scratch:
        headers = ["Seconds (CPU)", "Events", "report", "report --html", "whatif", "suggest"]
        table(headers, commands(Path(scratch)))
