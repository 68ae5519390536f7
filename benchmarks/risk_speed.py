"""100,000 open cases: what scoring them does to steps, and how fast those at risk are listed.

Pass a postgresql:// URL to use that, if it is empty. `--cases N` takes another number.
"""

import argparse
import random
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.common import table, timed
from benchmarks.large_database import PROCESS
from benchmarks.rest_speed import USER, Client, served
from engine_ext import Engine, ManualClock
from engine_ext.core.events import Event, Trace
from engine_ext.core.resources import data_folder
from engine_ext.db import is_postgres
from engine_ext.web import Accounts

DAY = timedelta(days=1)
STEPS = ["Register application", "Check admissibility", "Request information"]


def open_permits(count: int, now: datetime) -> Iterator[Trace]:
    chance = random.Random(1)
    for number in range(count):
        key, age = f"P-{number}", chance.uniform(0, 55) * DAY
        times = sorted(now - age * chance.random() for _ in range(chance.randint(1, len(STEPS))))
        events = [Event(key, name, at) for name, at in zip(STEPS, times, strict=False)]
        attributes = {"kind": "building", "deadline": now - age + 56 * DAY}
        yield Trace(key, events, attributes, now - age, status="running")


def time_steps(engine: Engine, going_on: Callable[[int], bool]) -> list[str]:
    """A clerk completes a new case's first task, twenty times a second."""
    times: list[float] = []
    while going_on(len(times)):
        deadline = engine.clock.now() + 56 * DAY
        variables = {"kind": "building", "deadline": deadline, "expedite": False}
        task = engine.start(PROCESS, variables).tasks[0].id
        times.append(timed(lambda task=task: engine.complete(task, {"next_step": "admit"})))
        time.sleep(0.05)
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    return [f"{1000 * seconds:.1f}" for seconds in (cuts[49], cuts[98], max(times))]


def activate(engine: Engine) -> None:
    """The worker runs in the process that takes the steps, where it disturbs them most."""
    engine.models.add(PROCESS, data_folder("models") / PROCESS, activate=False)
    engine.run_due()
    began = time.perf_counter()
    activating = timed(lambda: engine.models.activate(PROCESS, 1))
    time_steps(engine, lambda steps: steps < 2)  # the first score loads the model
    engine.start_worker()
    during = time_steps(engine, lambda steps: steps < 2 or engine.models.is_scoring(PROCESS))
    seconds = time.perf_counter() - began
    after = time_steps(engine, lambda steps: steps < 200)
    print(f"Activating took {1000 * activating:.0f} ms, and scoring all {seconds:.0f} s.\n")
    table(
        ["A step", "Median ms", "99th percentile ms", "Longest ms"],
        [("while all are scored", *during), ("afterwards", *after)],
    )


def median_ms(work: Callable[[], object]) -> str:
    return f"{1000 * statistics.median(timed(work) for _ in range(7)):.0f}"


def time_lists(location: str) -> None:
    clock, password, rows = ManualClock(datetime.now(UTC)), secrets.token_urlsafe(), []
    with Engine(location, clock=clock) as engine:
        if is_postgres(location):  # as autovacuum does within a minute
            engine.db.execute("ANALYZE cases, forecasts, risk_curves")
        accounts, models = Accounts(engine), engine.models
        accounts.users.add(USER, "administrator", password)
        token = accounts.tokens.create(USER, "benchmark").secret
        for when in ("now", "ten days on, with no worker"):
            print(f"{when.capitalize()}: {models.risk_counts(PROCESS)}\n")
            for call in (models.at_risk, models.risk_counts):
                rows.append((f"`{call.__name__}`, {when}", median_ms(lambda c=call: c(PROCESS))))
            clock.advance(10 * DAY)
    with served(location) as url:
        client, listing = Client(url, password, token), f"/api/processes/{PROCESS}/at-risk"
        pages = f"/process/{PROCESS}/predictions", "/", "/cases/1"
        for path in (listing, f"{listing}?reasons=true&limit=10", *pages):
            client.get(path).raise_for_status()
            rows.append((f"`GET {path}`", median_ms(lambda path=path: client.get(path))))
    table(["Answer", "Median ms"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", nargs="?")
    parser.add_argument("--cases", type=int, default=100_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        location = given.database or str(Path(folder, "open.db"))
        with Engine(location) as engine:
            engine.deploy(data_folder("bpmn") / PROCESS / "p1.bpmn")
            engine.imports.add(PROCESS, open_permits(given.cases, engine.clock.now()))
            activate(engine)
        time_lists(location)


if __name__ == "__main__":
    main()
