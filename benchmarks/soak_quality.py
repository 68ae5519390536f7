"""Memory over 200,000 cases, with routing, scoring, adaptation and mining on.

With `--no-experiment`, the experiment is stopped before the first case.
"""

import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks import whole_loop
from benchmarks.common import table
from engine_ext import Engine, ManualClock

BATCH = 500


def resident_megabytes():
    """Without mapped files, which the system drops and rereads as it likes."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1024


def finish(engine, case):
    while tasks := [task for task in case.tasks if task.kind == "user"]:
        case = engine.complete(tasks[0].id)


def soak(engine, clock, cases):
    for first in range(0, cases, BATCH):
        batch = [whole_loop.start(engine, number) for number in range(first, first + BATCH)]
        for _ in ("before the timer", "after it"):
            for case in batch:
                finish(engine, engine.instance(case.id))
                clock.advance(timedelta(seconds=1))
            engine.run_due()
        if (done := first + BATCH) % (cases // 10) == 0:
            counts = engine.cases.counts(whole_loop.PROCESS)
            ended = sum(count.cases for count in counts if count.status == "completed")
            yield f"{done:,}", f"{ended:,}", f"{resident_megabytes():.0f}"


def main(cases=200_000):
    clock = ManualClock(datetime(2030, 1, 1, tzinfo=UTC))
    with (
        tempfile.TemporaryDirectory() as folder,
        Engine(Path(folder) / "soak.db", clock=clock, durability="normal") as engine,
    ):
        whole_loop.set_up(engine)
        whole_loop.add_handlers(engine)
        if "--no-experiment" in sys.argv:
            engine.experiments.stop(whole_loop.PROCESS)
        table(["Cases started", "Completed", "Resident memory, MB"], soak(engine, clock, cases))


if __name__ == "__main__":
    main()
