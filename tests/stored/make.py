"""`python -m tests.stored.make RELEASE` keeps what this release stores, for later ones to open."""

import json
import lzma
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

from benchmarks import whole_loop
from engine_ext import Engine, ManualClock
from engine_ext.db.transfer import backup
from engine_ext.logs import write_log
from engine_ext.mining import Miner
from engine_ext.prediction.training import Settings, train
from engine_ext.web import Accounts
from tests.attaching.application import Application
from tests.prediction.parcels import parcels
from tests.runtime.models import catching
from tests.runtime.permits import CALENDAR, do, local, permit
from tests.spiff.support import diagram
from tests.spiff.test_compensation import TRIP

BEGAN = datetime(2030, 1, 1, tzinfo=UTC)
CASES = 30
PASSWORD = "a stored pass phrase"
SAMPLE = {"fee": Decimal("10.50"), "scan": b"\0\xff", "grace": timedelta(days=3)}


def fill(engine, clock, model):
    """Leaves cases at every kind of wait, ended ones, alarms, and work that is still due."""
    whole_loop.set_up(engine, "P2D", model)
    Accounts(engine).users.add("owner", "owner", PASSWORD)
    for number in range(CASES):
        case = whole_loop.start(engine, number)
        engine.cases.set_variables(case.id, SAMPLE)
        for task in engine.tasks.list():
            if (task.case_id + number) % 3:
                engine.complete(task.id)
        for work in engine.services.fetch(["notify"]) if number < CASES - 3 else ():
            engine.complete(work.task.id)
        clock.advance(timedelta(days=1))
        if number < CASES - 1:
            engine.run_due()


def fill_office(engine):
    """Leaves a claimed task, a paused and extended deadline, and a kept message."""
    engine.deploy(permit())
    engine.deploy(catching("message", process="q"))
    engine.calendars.set("p", closed="2030-01-15", **CALENDAR)
    Accounts(engine).users.add("kim", "worker", PASSWORD, groups=["north"])
    case = do(engine, engine.start("p"), "check", incomplete=True)
    engine.deadlines.extend(case.id, "due")
    [supply] = engine.tasks.list(element="supply")
    engine.tasks.claim(supply.id, by="kim")
    engine.messages.submit("paid", case_id=engine.start("q").id)


def fill_others(engine):
    """Leaves a case with a task to undo, and an attached one. Returns the application's state."""
    engine.deploy(("trip.bpmn", diagram(*TRIP)))
    engine.complete(engine.start("p", key="trip").tasks[0].id)
    application = Application(engine)
    application.start(fast=False)
    return application.serializer.serialize_json(application.step("enter"))


def keep(live, target):
    backup(live, copy := live.with_suffix(".copy"))
    target.write_bytes(lzma.compress(copy.read_bytes()))


def main(release):
    folder = Path(__file__).parent / release
    folder.mkdir()
    traces = parcels(300)
    model = train(traces, "ended_at > deadline", Settings(members=2, units=4, max_updates=30))
    model.save(folder / "model")
    clock, miner = ManualClock(BEGAN), Miner()
    with tempfile.TemporaryDirectory() as scratch:
        live, office = Path(scratch) / "live.db", Path(scratch) / "office.db"
        with Engine(live, clock=clock) as engine:
            fill(engine, clock, folder / "model")
            cases = engine.cases.search()
            miner.update(event for case in cases for event in engine.history(case.id))
        with Engine(office, clock=ManualClock(local("01-02"))) as engine:
            fill_office(engine)
        keep(live, folder / "engine.db.xz")
        keep(office, folder / "office.db.xz")
        with Engine(others := Path(scratch) / "others.db", clock=clock) as engine:
            (folder / "workflow.json").write_text(fill_others(engine))
        keep(others, folder / "others.db.xz")
    (folder / "state.miner").write_bytes(miner.dump())
    write_log(folder / "case.xes", traces[:1])
    [(_, predictions)] = model.predict(traces[:1])
    expected = {
        "waits": {case.key: sorted(wait.element for wait in case.waits) for case in cases},
        "probabilities": [prediction.probability for prediction in predictions],
        "events": miner.discover().model.events,
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
