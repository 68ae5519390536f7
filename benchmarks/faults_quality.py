"""Three nodes race through the same cases while they are killed and PostgreSQL crashes.

Some handlers hang or dawdle, messages come early and repeat, retention erases ended cases, and a
backup from the middle of the run is restored and worked off.
"""

import logging
import multiprocessing
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from benchmarks import payments, whole_loop
from benchmarks.common import table
from benchmarks.whole_loop import PROCESS
from engine_ext import Conflict, Engine, ManualClock, Unavailable
from engine_ext.db.transfer import backup
from engine_ext.routing.live.store import ExperimentStore
from tests.postgres_cluster import Cluster, programs

NODES = 3
TASKS_PER_CASE = 4
PAYING = 2  # every second case has a payment too
PATIENCE = 180  # seconds without progress, after which the run has failed


class Journal:
    """What the nodes were told had happened. One write is one line, so a kill cannot tear it."""

    def __init__(self, path):
        self.path = path

    def add(self, kind, value):
        with self.path.open("ab", buffering=0) as file:
            file.write(f"{kind} {value}\n".encode())

    def read(self, kind):
        lines = (line.split() for line in self.path.read_text().splitlines(keepends=True))
        return [line[1] for line in lines if len(line) == 2 and line[0] == kind]


def retried(call):
    while True:
        try:
            return call()
        except Unavailable:
            time.sleep(0.05)


def node(url, journal, numbers):
    logging.disable(logging.WARNING)
    engine = retried(lambda: Engine(url))
    whole_loop.add_handlers(engine, lambda alarm, case: journal.add("told", case.id))
    payments.add_handler(engine, journal, misbehaves=True)
    engine.start_worker(timedelta(milliseconds=200))
    started = set(journal.read("started"))
    to_start = [number for number in numbers if str(number) not in started]
    while True:
        if to_start:
            number = to_start.pop()
            retried(lambda number=number: whole_loop.start(engine, number))
            if number % PAYING == 0:
                retried(lambda number=number: payments.pay(engine, journal, f"payer-{number}"))
            journal.add("started", number)
        tasks = retried(lambda: engine.tasks.list(process=PROCESS, limit=12))
        for task in random.sample(tasks, min(len(tasks), 6)):
            receipt = uuid.uuid4().hex
            with suppress(Conflict, Unavailable):
                engine.complete(task.id, {"receipt": receipt})
                journal.add("completed", receipt)
        if not tasks:
            time.sleep(0.02)


def torment(url, journal, cases, kills, cluster, crashes, seed, back_up):
    """Runs all cases to their end. Faults strike at random points of the progress."""
    rng, context = random.Random(seed), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["engine_ext.engine", "benchmarks.whole_loop"])

    def launch(place):
        process = context.Process(target=node, args=(url, journal, range(place, cases, NODES)))
        process.start()
        return process

    faults = ["kill"] * kills + ["crash"] * crashes
    faults = sorted((rng.uniform(0, 0.95 * cases), fault) for fault in faults)
    faults = sorted([*faults, (cases / 2, "backup")])
    nodes = [launch(place) for place in range(NODES)]
    ended, moved_at = 0, time.monotonic()
    try:
        with Engine(url) as watcher:
            while faults or ended < cases or len(set(journal.read("started"))) < cases:
                time.sleep(rng.uniform(0, 0.1))
                counts = retried(lambda: watcher.cases.counts(PROCESS))
                if (now := sum(c.cases for c in counts if c.status == "completed")) > ended:
                    ended, moved_at = now, time.monotonic()
                if time.monotonic() - moved_at > PATIENCE or not all(n.is_alive() for n in nodes):
                    raise RuntimeError(f"A node failed by itself, or stalled, at {ended} cases.")
                if not faults or faults[0][0] > sum(count.cases for count in counts):
                    continue
                if (fault := faults.pop(0)[1]) == "backup":
                    back_up()
                elif fault == "crash":
                    cluster.crash()
                    cluster.start()
                else:
                    place = rng.randrange(NODES)
                    nodes[place].kill()
                    nodes[place].join()
                    nodes[place] = launch(place)
    finally:
        for process in nodes:
            process.kill()
            process.join()


def verify(url, journal, cases):
    """Each promise, and how many times it was broken."""
    later = ManualClock(datetime.now(UTC) + timedelta(hours=1))  # past the dead nodes' leases
    with Engine(url, clock=later) as engine:
        whole_loop.add_handlers(engine, lambda alarm, case: journal.add("told", case.id))
        payments.add_handler(engine, journal)
        while engine.run_due():
            pass
        engine.erasure.erase_expired(payments.PROCESS, "PT1S")
        left = engine.cases.search(process=payments.PROCESS)
        traces = list(engine.log.traces(PROCESS))
        ids = [int(trace.case) for trace in traces]
        receipts = Counter(e.data.get("receipt") for t in traces for e in t.activities)
        alarms = {number: engine.adaptations.alarm(number) for number in ids}
        adapted = {n for n, alarm in alarms.items() if alarm and alarm.status == "adapted"}
        mined = engine.mining.discover(PROCESS).follows
        recount = Counter(
            (first.activity, second.activity)
            for trace in traces
            for first, second in pairwise(trace.activities)
        )
        return {
            "Every key made one case": len({t.key for t in traces}) != cases or len(ids) != cases,
            "Acknowledged steps are there once": sum(
                receipts[receipt] != 1 for receipt in journal.read("completed")
            ),
            "Each task, timer and service ran once": sum(not ran_once(t) for t in traces),
            "Each adaptation was decided and applied once": sum(
                alarms[n] is None or adaptations(trace) != (n in adapted,) * 2
                for n, trace in zip(ids, traces, strict=True)
            ),
            "Handlers heard of just the adapted cases": len(
                adapted ^ set(map(int, journal.read("told")))
            ),
            "Each reward counted once": miscounted(engine, traces),
            "The miner equals a recount": dict(mined) != dict(recount),
            **payments.breaches(journal, [f"payer-{n}" for n in range(0, cases, PAYING)]),
            "No payment stalled, and retention took the old ones": sum(
                case.ended_at != later.now() for case in left
            ),
            # The model was trained on another process, and some handlers hang on purpose.
            "Nothing failed": sum(
                i.source not in ("drift", "hung") for i in engine.incidents.list()
            ),
        }


def verify_restored(url, journal):
    """New customers get the case ids that the lost half of the run had used."""
    with Engine(url, clock=ManualClock(datetime.now(UTC) + timedelta(hours=1))) as engine:
        whole_loop.add_handlers(engine)
        payments.add_handler(engine, journal)
        customers = [f"new-{number}" for number in range(50)]
        for customer in customers:
            payments.pay(engine, journal, customer)
        for _ in range(8):
            while tasks := engine.tasks.list(process=PROCESS):
                for task in tasks:
                    engine.complete(task.id)
            engine.clock.advance(timedelta(minutes=1))
            engine.run_due()
        stalled = sum(c.cases for c in engine.cases.counts(PROCESS) if c.status != "completed")
        mixed_up = sum(payments.breaches(journal, customers).values())
        return {"A restored backup ran to its end, with no key used twice": stalled + mixed_up}


def ran_once(trace):
    ran = Counter(event.element for event in trace.events if event.kind in ("task", "event"))
    return len(ran) == TASKS_PER_CASE + 2 and set(ran.values()) == {1}


def miscounted(engine, traces):
    """The cases whose stored duration is not the event log's, plus any surplus in the report."""
    report = engine.experiments.report(PROCESS)
    outcomes = ExperimentStore(engine.db).outcomes_after(report.id, 0)
    stored = {str(case_id): outcome.values[0][0] for _, case_id, outcome in outcomes}
    wrong = sum(stored.get(t.case) != (t.ended - t.started).total_seconds() for t in traces)
    cases = Counter(trace.version for trace in traces)
    return wrong + sum(
        abs(v.cases - cases[v.label]) + abs(v.ppis[0].measured - cases[v.label]) + v.open
        for v in report.versions
    )


def adaptations(trace):
    """How often the variable was set, and how often the expedited path was taken."""
    return (
        sum(event.kind == "edit" for event in trace.events),
        sum(event.element == "expedited_review" for event in trace.activities),
    )


def run(folder, cases, kills, cluster=None, crashes=0, seed=1):
    url = cluster.url if cluster else str(folder / "faults.db")
    journal = Journal(folder / "journal")
    journal.path.touch()
    with Engine(url) as engine:
        whole_loop.set_up(engine)
        engine.deploy(("payment.bpmn", payments.DIAGRAM))
    restored = url.rpartition("/")[0] + ("/restored" if cluster else "/restored.db")

    def back_up():
        if not cluster:
            return backup(url, restored)
        dump = subprocess.check_output([programs() / "pg_dump", url])
        subprocess.check_output([programs() / "psql", url, "-c", "CREATE DATABASE restored"])
        return subprocess.check_output([programs() / "psql", restored], input=dump)

    torment(url, journal, cases, kills, cluster, crashes, seed, back_up)
    found = verify(url, journal, cases) | verify_restored(restored, journal)
    return found, len(journal.read("completed"))


def main(cases=5000, kills=100, crashes=5):
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as two:
        on_sqlite = run(Path(one), cases, kills)
        with Cluster() as cluster:
            on_postgres = run(Path(two), cases, kills, cluster, crashes)
    print(f"{cases:,} cases, {NODES} nodes, {kills} kills, {crashes} crashes of PostgreSQL.\n")
    rows = [(name, int(n), int(on_postgres[0][name])) for name, n in on_sqlite[0].items()]
    table(["Promise", "Breaches on SQLite", "Breaches on PostgreSQL"], rows)
    print(f"Acknowledged steps: {on_sqlite[1]:,} and {on_postgres[1]:,}.")
    sys.exit(any(row[1] or row[2] for row in rows))


if __name__ == "__main__":
    main()
