"""A task opens, is claimed and is completed. Only the last stretch is work."""

import lzma
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from engine_ext import Engine
from engine_ext.analysis import LogAnalysis
from engine_ext.core.clock import DAY, from_micros
from engine_ext.core.errors import InvalidInput
from engine_ext.diagrams.builder import Diagram
from engine_ext.logs import read_log
from tests.stored.test_stored import restore

ONE_DAY = timedelta(days=1)
RELEASE = Path(__file__).parents[1] / "stored" / "0.1.0"


@pytest.fixture
def task(engine):
    diagram = Diagram("leave")
    diagram.chain(*(diagram.add(*n) for n in (["startEvent"], ["userTask", "Check"], ["endEvent"])))
    engine.deploy(("leave.bpmn", diagram.to_xml()))
    return engine.start("leave", key="L-1").tasks[0]


def days(event, since):
    return [at and (at - since).days for at in (event.enabled, event.started, event.time)]


def test_nine_unclaimed_days_are_waiting(engine, clock, task, tmp_path):
    clock.advance(9 * ONE_DAY)
    engine.tasks.claim(task.id, by="kim")
    clock.advance(ONE_DAY)
    engine.complete(task.id, by="kim")

    report = LogAnalysis(engine.log.traces("leave")).report()
    assert report.waits[0].total_seconds == 9 * 86400
    assert report.work[0].total_seconds == 86400
    for name in ("log.xes", "log.csv"):
        engine.exports.write("leave", tmp_path / name)
        engine.imports.add(copy := name.replace(".", "_"), tmp_path / name)
        [trace] = engine.log.traces(copy)
        assert days(trace.events[0], task.opened_at) == [0, 9, 10]
        assert trace.events[0].data == {}


def test_work_begins_with_the_claim_of_whoever_completes(engine, clock, task):
    stories = [  # one step a day: who assigns the task to whom, or None for a claim
        ([], None),
        ([("kim", None), ("kim", None)], 1),
        ([("kim", "kim")], 1),
        ([("boss", "kim")], None),
        ([("boss", "kim"), ("kim", None)], 2),
        ([("kim", None), ("boss", "kim")], 1),
        ([("kim", None), ("kim", ""), ("kim", None)], 3),
        ([("lee", None), ("boss", "kim")], None),
        ([("lee", None)], None),
    ]
    for steps, began in stories:
        [task] = engine.start("leave").tasks
        for by, to in steps:
            clock.advance(ONE_DAY)
            if to is None:
                engine.tasks.claim(task.id, by=by)
            else:
                engine.tasks.assign(task.id, to or None, by=by)
        clock.advance(ONE_DAY)
        engine.complete(task.id, by="kim")
        [done] = [event for event in engine.history(task.case_id) if event.kind == "task"]
        assert days(done, task.opened_at) == [0, began, len(steps) + 1], steps


def test_a_posted_task_may_say_when_it_opened(engine, clock):
    opened = clock.now() - 3 * ONE_DAY
    engine.posting.post("orders", "A-1", activity="Pack", enabled=opened, started=opened + ONE_DAY)
    [trace] = engine.log.traces("orders")
    assert (trace.started, days(trace.events[0], opened)) == (opened, [0, 1, 3])
    with pytest.raises(InvalidInput, match="before it opened"):
        engine.posting.post("orders", "A-2", activity="Pack", enabled=clock.now(), started=opened)
    with pytest.raises(InvalidInput, match="time zone"):
        engine.posting.post("orders", "A-2", activity="Pack", enabled=opened.replace(tzinfo=None))


def test_an_export_of_the_first_release_gave_the_opening_as_the_start(tmp_path):
    (tmp_path / "old.csv").write_text(
        "case:concept:name,concept:name,time:timestamp,start_timestamp,engine:element,"
        "case:engine:format\n1,Check,2030-01-11T00:00:00Z,2030-01-01T00:00:00Z,check,1\n"
    )
    [[event]] = (trace.events for trace in read_log(tmp_path / "old.csv"))
    assert (event.enabled.day, event.started) == (1, None)


def test_stored_tasks_get_their_claims_from_the_notes(database_url, tmp_path):
    stored = tmp_path / "stored.db"
    stored.write_bytes(lzma.decompress((RELEASE / "engine.db.xz").read_bytes()))
    rows = [  # kind, activity, element, participant, day, day of the start, data
        ("note", "Assigned", "a", "kim", 3, None, '{"to":"kim"}'),
        ("task", "A", "a", "kim", 4, 1, None),
        ("task", "A", "a", "kim", 6, 4, None),  # the second round of a loop, unclaimed
        ("note", "Assigned", "b", "kim", 7, None, '{"to":"lee"}'),
        ("task", "B", "b", "kim", 8, 6, None),
        ("task", "Posted", None, "kim", 10, 9, None),
    ]
    with closing(sqlite3.connect(stored)) as old, old:
        old.executemany(
            f"""INSERT INTO events (case_id, process, kind, activity, element, participant, at,
                    started_at, data) VALUES (9999, 'p', ?, ?, ?, ?, ? * {DAY}, ? * {DAY}, ?)""",
            rows,
        )
        sql = "SELECT case_id, token, element, opened_at FROM waits WHERE kind = 'user'"
        case_id, token, element, opened_at = old.execute(sql).fetchone()
        old.execute("UPDATE waits SET assignee = 'kim' WHERE case_id = ?", (case_id,))
        old.execute(
            """INSERT INTO events (case_id, process, kind, activity, element, participant, at, data)
               VALUES (?, 'p', 'note', 'Assigned', ?, 'kim', ?, '{"to":"kim"}')""",
            (case_id, element, opened_at + 5),
        )
    restore(stored, database_url)
    with Engine(database_url) as engine:
        done = [days(e, from_micros(0)) for e in engine.log.events_of(9999) if e.kind == "task"]
        assert done == [[1, 3, 4], [4, None, 6], [6, None, 8], [None, 9, 10]]
        sql = "SELECT claimed_at FROM waits WHERE case_id = ? AND token = ?"
        assert engine.db.value(sql, (case_id, token)) == opened_at + 5
