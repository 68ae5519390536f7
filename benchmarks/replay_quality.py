"""How much a log that the staff model simulates resembles real cases that it has not seen."""

import csv
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks import peers
from benchmarks.common import SHARED, table
from engine_ext.core.events import Trace
from engine_ext.logs import read_log
from engine_ext.staff import QueueReplay, StaffModel, check_fit

RUNS = 5
Row = tuple[object, str, float, float]


def halves(name: str) -> tuple[list[Trace], list[Trace]]:
    if name == "bpic2012w":
        return tuple(list(read_log(SHARED / f"timed/{name}_{h}.csv.gz")) for h in ("train", "test"))
    cases = sorted(read_log(SHARED / f"timed/{name}.csv.gz"), key=lambda trace: trace.started)
    return cases[: len(cases) // 2], cases[len(cases) // 2 :]


def recorded(traces: list[Trace]) -> Iterator[Row]:
    for event in (event for trace in traces for event in trace.events):
        yield event.case, event.activity, event.started.timestamp(), event.time.timestamp()


def simulated(model: StaffModel, like: list[Trace], seed: int) -> Iterator[Row]:
    """As many cases as `like` has, from the same moment on."""
    cases = model.cases(np.flatnonzero(model.typical))
    [draw] = model.arrivals.draws(1, len(like), len(cases), seed)
    arrivals = replace(model.arrivals, first=min(trace.started for trace in like).timestamp())
    chosen = draw.cases(len(cases))
    run = QueueReplay(model.seats, cases).run(arrivals.times(draw), chosen)
    tasks = ((number, task) for number, at in enumerate(chosen) for task in cases[at].tasks)
    for (number, task), start, end in zip(tasks, run.start, run.end, strict=True):
        yield number, task.activity, start, end


def distances(real: Iterable[Row], other: Iterable[Row]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "real.csv"), Path(folder, "other.csv")
        for path, rows in zip(paths, (real, other), strict=True):
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([("case", "activity", "start", "end"), *rows])
        return peers.ask("distances", *paths)


def rows(name: str) -> Iterator[list[str]]:
    train, test = halves(name)
    model = StaffModel(train)
    runs = [distances(recorded(test), simulated(model, test, seed)) for seed in range(RUNS)]
    for source, (gram, circadian, cycle), fit in (
        ("The training half itself", distances(recorded(test), recorded(train)), ""),
        ("The staff model", np.mean(runs, axis=0), f"{check_fit(model).error:+.1%}"),
    ):
        yield [name, source, f"{gram:.3f}", f"{circadian:.2f}", f"{cycle:.0f}", fit]


if __name__ == "__main__":
    table(
        ["Log", "Against the test half", "3-gram", "Circadian", "Cycle time, hours", "Own fit"],
        (row for name in ("bpic2012w", "production", "purchasing") for row in rows(name)),
    )
