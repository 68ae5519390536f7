import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from engine_ext import Conflict, Engine, Enqueue, NotFound, Retries
from engine_ext.web import Accounts
from tests.history.logs import counts, everything, history, holds
from tests.logs.files import utc
from tests.runtime.models import (
    ENDS,
    PAID,
    at,
    catching,
    chain,
    event,
    finish,
    model,
    snapshot,
    tasks,
)
from tests.web.populated import populate


def test_erasing_leaves_no_trace_and_spares_the_others(engine):
    engine.deploy(chain("a"))
    kept = finish(engine, engine.start("p", {"name": "public"}))
    case = engine.start("p", {"name": "diagnosis"}, key="diagnosis-key")
    engine.messages.send("unread", {"text": "diagnosis"}, key="diagnosis-key")
    with pytest.raises(Conflict, match="Cancel it first"):
        engine.erasure.erase(case.id)
    engine.cases.set_variables(case.id, {"more": "diagnosis"})
    engine.cases.cancel(case.id, reason="diagnosis")

    engine.erasure.erase(case.id, by="officer")
    assert "diagnosis" not in str(snapshot(engine))
    assert engine.instance(kept.id) == kept
    assert (engine.audit.list()[0].action, engine.audit.list()[0].by) == ("erase", "officer")
    with pytest.raises(NotFound):
        engine.history(case.id)
    assert engine.start("p").id > case.id


def test_erased_data_leaves_the_sqlite_files(tmp_path):
    with Engine(tmp_path / "engine.db") as engine:
        engine.deploy(chain("a", "b"))
        engine.erasure.erase(finish(engine, engine.start("p", {"name": "diagnosis" * 2000})).id)
        assert not any(b"diagnosis" in file.read_bytes() for file in tmp_path.iterdir())


def test_retention_erases_only_cases_that_ended_long_enough_ago(engine, clock):
    engine.deploy(chain("a"))
    engine.erasure.set_retention("p", "P30D")
    finish(engine, engine.start("p", key="old"))
    engine.start("p", key="open")
    slow = engine.start("p", key="slow")
    clock.advance(timedelta(days=20))
    finish(engine, slow)
    clock.advance(timedelta(days=11))
    engine.run_due()
    assert [case.key for case in engine.cases.search()] == ["slow", "open"]

    engine.erasure.set_retention("p", None)
    clock.advance(timedelta(days=100))
    engine.run_due()
    assert len(engine.cases.search()) == 2


def test_a_case_that_is_reopened_during_a_sweep_stays(engine, other_node, log, small_batches):
    engine.imports.add("p", log(*(f"{case} a 1" for case in range(6))))
    delete = engine.erasure._eraser.delete

    def reopen_after_the_first_batch(*arguments):
        delete(*arguments)
        engine.db.after_commit(lambda: other_node.posting.post("p", "5", "b", id="again"))
        engine.db.after_commit(other_node.run_due)

    engine.erasure._eraser.delete = reopen_after_the_first_batch
    assert engine.erasure.erase_expired("p", "P1Y") == 5
    assert history(engine) == {"5": ("ab", None)}


def test_years_are_calendar_years(engine, clock):
    engine.deploy(chain("a"))
    engine.erasure.set_retention("p", "12 years")
    finish(engine, engine.start("p"))
    clock.advance(datetime(2041, 12, 31, 23, tzinfo=UTC) - clock.now())
    engine.run_due()
    assert len(engine.cases.search()) == 1
    clock.advance(timedelta(hours=2))
    engine.run_due()
    assert engine.cases.search() == []
    assert (str(engine.erasure.retention_period("p")), engine.erasure.retention("p").days) == (
        "P12Y",
        4383,
    )


@pytest.mark.parametrize("how", ["request", "retention", "removal"])
def test_no_corner_keeps_an_erased_cases_data(engine, clock, how):
    throw = event("intermediateThrowEvent", "message", "tell")
    engine.deploy(model(ENDS, tasks("a"), throw, "start > a > tell > end", roots=PAID))
    broken = [True]
    engine.hooks.follow("crm")(lambda events: broken and int(events[0].data["who"]))
    engine.hooks.end(lambda case: [Enqueue("letter", {"to": "MARK-JOB"})])
    engine.jobs.register("digest", lambda job: int("MARK-QUOTED"), retries=Retries(0))
    engine.jobs.schedule("digest")
    case = engine.start("p", {"who": "MARK-VARIABLE"}, key="MARK-KEY")
    engine.messages.send("paid", {"iban": "MARK-KEPT"}, key="MARK-KEY", keep=timedelta(days=366))
    engine.messages.send("paid", {"iban": "MARK-OWN"}, case_id=case.id, id="MARK-ID")
    engine.complete(case.tasks[0].id, {"note": "MARK-RESULT"})
    engine.run_due()
    engine.jobs.register("digest", lambda job: None)
    [failed] = [each for each in engine.incidents.list() if each.source == "job"]
    engine.incidents.retry(failed.id)
    assert len(holds(engine, "MARK-QUOTED", "MARK-JOB", "MARK-KEPT", "MARK-KEY")) == 4
    digests = engine.db.column("SELECT digest FROM messages")
    clock.advance(timedelta(days=8))
    broken.clear()

    if how == "request":
        engine.erasure.erase(case.id)
    elif how == "retention":
        assert engine.erasure.erase_expired("p", "P7D") == 1
    else:
        assert engine.erasure.remove_process("p") == 1
    assert holds(engine, "MARK-", *digests) == []
    assert engine.db.rows("SELECT 1 FROM mining_journal") == []


def test_a_message_that_an_erased_case_threw_still_arrives(engine):
    throw = event("intermediateThrowEvent", "message", "tell")
    engine.deploy(model(ENDS, throw, "start > tell > end", roots=PAID))
    engine.deploy(catching("message", process="q"))
    engine.messages.send("paid", key="K", process="q")
    sender = engine.start("p", key="K")
    other = engine.start("q", key="K")
    engine.erasure.erase(sender.id)  # before any worker has passed its message on
    assert [message.status for message in engine.messages.list(case_id=other.id)] == 2 * ["kept"]


def test_a_message_for_another_process_outlives_a_namesake(engine):
    engine.deploy(chain("a"))
    engine.deploy(catching("message", process="q"))
    case = finish(engine, engine.start("p", key="K"))
    engine.messages.send("paid", key="K", process="q")
    engine.erasure.erase(case.id)
    assert finish(engine, engine.start("q", key="K")).status == "completed"


def test_retention_takes_the_messages_that_nobody_took(engine, clock):
    engine.deploy(catching("message"))
    engine.messages.send("paid", {"iban": "MARK"}, key="nobody")
    engine.erasure.set_retention("p", "P7D")
    for _ in range(2):
        clock.advance(timedelta(days=4))
        engine.run_due()
    assert holds(engine, "MARK") == []


def test_retention_lets_a_cases_last_job_run_first(engine, clock):
    engine.deploy(chain("a"))
    engine.hooks.end(lambda case: [Enqueue("letter")])
    finish(engine, engine.start("p"))
    clock.advance(timedelta(seconds=5))
    assert engine.erasure.erase_expired("p", "PT1S") == 0
    engine.jobs.register("letter", lambda job: None)
    engine.run_due()
    assert engine.erasure.erase_expired("p", "PT1S") == 1


def test_a_follower_on_another_node_still_learns_of_an_erased_cases_end(engine, other_node):
    followed = []
    engine.hooks.follow("crm")(followed.extend)
    engine.deploy(chain("a"))
    case = other_node.cases.cancel(engine.start("p", {"who": "MARK"}).id, by="kim")
    other_node.erasure.erase(case.id)
    assert holds(engine, "MARK") == []
    with pytest.raises(NotFound):
        engine.history(case.id)
    engine.run_due()
    assert [(e.case, e.kind, e.participant) for e in followed] == [(str(case.id), "cancel", None)]
    assert snapshot(engine)["events"] == []


def test_a_failing_follower_blocks_no_erasure_and_keeps_its_incident(engine):
    engine.deploy(chain("a"))
    engine.hooks.follow("crm")(lambda events: int(events[0].data.get("who", "nobody")))
    engine.erasure.erase(finish(engine, engine.start("p", {"who": "MARK"})).id)
    assert holds(engine, "MARK") == []
    engine.run_due()
    assert "'nobody'" in engine.incidents.list()[0].message


def test_an_erasure_waits_for_no_reader_and_is_finished_after_it(tmp_path, clock, monkeypatch):
    monkeypatch.setattr("engine_ext.db.sqlite.LOCK_TIMEOUT", 3600)  # waiting would hang the test
    with Engine(tmp_path / "a.db", clock=clock) as engine:
        engine.deploy(chain("a"))
        case = finish(engine, engine.start("p", {"who": "MARK"}))
        with closing(sqlite3.connect(tmp_path / "a.db")) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM cases").fetchall()
            engine.erasure.erase(case.id)
            engine.start("p")
            clock.advance(timedelta(hours=1))
            engine.run_due()
            assert "clean-up after an erasure" in engine.incidents.list()[0].message
        with Engine(tmp_path / "a.db", clock=clock) as other:
            other.run_due()
        assert (holds(engine, "MARK"), engine.incidents.list()) == ([], [])


def test_nothing_of_many_erased_cases_stays_in_sqlites_pages(tmp_path, clock):
    chance = random.Random(1)
    with Engine(tmp_path / "a.db", clock=clock, durability="normal") as engine:
        engine.deploy(chain("a", "b"))
        cases = []
        for number in range(600):
            word = "stays" if number % 3 == 0 else "MARK"
            key = f"{chance.random()}{word}"
            cases.append((word, engine.start("p", {"v": word * chance.randrange(60)}, key=key)))
        for word, case in chance.sample(cases, len(cases)):
            if word == "MARK":
                finish(engine, case, more=word * chance.randrange(100))
        clock.advance(timedelta(days=2))
        assert engine.erasure.erase_expired("p", "P1D") == 400
        assert holds(engine, "MARK", "stays") == ["stays"]


def test_an_erased_case_does_not_come_back(engine, log, clock):
    engine.imports.add("p", log("1 a 1", "1 b 2", "2 a 1"))
    posted = {"id": "e1", "time": utc(2024, 3, 1), "end": True}
    engine.posting.post("p", "3", "a", **posted)
    for key in "13":
        engine.erasure.erase(engine.cases.by_key("p", key).id)
    again = engine.imports.add("p", log("1 a 1", "1 b 2", "1 c 5", "2 a 1", "3 a 1"))
    assert counts(again) == {"erased": 2, "unchanged": 1}
    assert engine.posting.post("p", "3", "a", **posted).duplicates == 1
    assert everything(engine)[2] == 3
    assert engine.imports.add("p", log("1 a 20")).cases == 1  # another case, under the same key
    assert engine.imports.add("p", log("1 a 1", "1 b 2", "1 a 20")).erased == 1


def test_an_application_takes_part_in_erasure(engine):
    engine.deploy(chain("a"))
    case, calls = finish(engine, engine.start("p", key="K")), []
    engine.erasure.before_erasing(lambda e: calls.append(engine.instance(e.case_ids[0]).key))
    engine.erasure.after_erasing(lambda *given: calls.append(given) or 1 / (len(calls) - 2))
    engine.erasure.erase(case.id)
    engine.run_due()  # it failed, so it is called again
    assert calls == ["K", ("p", True), ("p", True)]
    assert snapshot(engine)["erasure_cleanups"] == []


def test_a_removed_process_leaves_no_row_and_its_id_is_free_on_every_node(engine, other_node, log):
    engine.deploy(chain("a", process="q"))
    kept = finish(engine, engine.start("q"))
    engine.run_due()
    before = snapshot(engine)
    populate(engine, Accounts(engine))
    engine.erasure.set_retention("p", "P1Y")
    engine.erasure.erase(engine.cases.search(process="p", status="completed")[-1].id)
    finish(other_node, other_node.start("p", version="A"))
    other_node.mining.model("p")
    with pytest.raises(Conflict, match="2 open cases"):
        engine.erasure.remove_process("p")
    for case in engine.cases.search(status="running"):
        engine.cases.cancel(case.id)
    engine.erasure.remove_process("p", by="kim")
    engine.run_due()
    changed = {table for table, rows in snapshot(engine).items() if rows != before[table]}
    assert changed - {"signing_keys", "clock_mark"} == {
        "audit",
        "cursors",
        "users",
        "credentials",
        "incidents",
    }
    assert [incident.process for incident in engine.incidents.list()] == [None]
    assert engine.instance(kept.id) == kept

    engine.deploy(chain("z"), label="A")
    assert at(other_node.start("p")) == ["z"]
    assert other_node.mining.model("p").events == 0


def test_a_routed_case_that_is_never_heard_of_again_is_cancelled(engine, clock):
    engine.deploy(chain("a"))
    engine.posting.set_ending("p", idle_limit="P1D")
    for key in ("silent", "finished"):
        engine.experiments.route("p", key)
    engine.experiments.finish("p", "finished")
    clock.advance(timedelta(days=2))
    engine.run_due()
    assert [case.status for case in engine.cases.search()] == ["completed", "cancelled"]
