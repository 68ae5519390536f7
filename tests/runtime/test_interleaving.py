"""Two things that happen to one case, job or task at the worst moment."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from engine_ext import Retries
from tests.runtime.models import PAID, at, chain, event, model, service, tasks


def renamed_service(topic="payments"):
    name, content = service()
    return name, content.replace(b"charge", b"debit").replace(b"payments", topic.encode())


def between_the_reads_of_a_case(engine, monkeypatch, change):
    rows = engine.db.rows

    def read_then_change(sql, params=()):
        found = rows(sql, params)
        if "FROM cases" in sql:
            monkeypatch.undo()
            change()
        return found

    monkeypatch.setattr(engine.db, "rows", read_then_change)


def test_a_reader_never_sees_a_running_case_without_its_task(engine, monkeypatch):
    engine.deploy(chain("a", "b"))
    case = engine.start("p")
    between_the_reads_of_a_case(engine, monkeypatch, lambda: engine.complete(case.tasks[0].id))
    assert at(engine.instance(case.id)) == ["b"]


def test_a_case_that_is_erased_while_a_list_is_read_drops_out_of_it(engine, monkeypatch):
    engine.deploy(chain("a"))
    gone, kept = engine.start("p").id, engine.start("p").id
    between_the_reads_of_a_case(
        engine, monkeypatch, lambda: engine.erasure.erase(engine.cases.cancel(gone).id)
    )
    assert [case.id for case in engine.cases.search()] == [kept]


def test_a_migrated_service_task_keeps_its_lease_and_its_failures(engine, clock):
    engine.deploy(service())
    engine.deploy(renamed_service(), label="B")
    task, retries = engine.start("p").tasks[0].id, Retries(1, timedelta(0))
    engine.services.fail(task, "down", retries=retries)
    assert engine.services.fetch(["payments"])

    assert engine.migrate("p", "B", mapping={"charge": "debit"})[0].moved
    assert not engine.services.fetch(["payments"])
    engine.services.fail(task, "still down", retries=retries)
    assert [incident.element for incident in engine.incidents.list()] == ["debit"]


@pytest.mark.parametrize(("topic", "stuck"), [("payments", True), ("bank", False)])
def test_only_another_topic_frees_a_migrated_task_that_has_failed(engine, topic, stuck):
    engine.deploy(service())
    engine.deploy(renamed_service(topic), label="B")
    engine.services.fail(engine.start("p").tasks[0].id, "down", retries=Retries(0))
    engine.migrate("p", "B", mapping={"charge": "debit"})
    assert [incident.element for incident in engine.incidents.list()] == ["debit"] * stuck
    assert bool(engine.services.fetch([topic])) is not stuck


def test_a_second_retry_does_not_take_the_lease_away(engine):
    engine.deploy(service())
    engine.services.fail(engine.start("p").tasks[0].id, "down", retries=Retries(0))
    [incident] = engine.incidents.list()
    engine.incidents.retry(incident.id)
    assert engine.services.fetch(["payments"])
    engine.incidents._retriers["service"](incident, {}, None)  # it had read the open incident too
    assert not engine.services.fetch(["payments"])


def test_a_late_failure_does_not_restart_a_task_that_waits_for_a_person(engine, clock):
    engine.deploy(service())
    task = engine.start("p").tasks[0].id
    engine.services.fail(task, "down", retries=Retries(0))
    engine.services.fail(task, "a slower worker gives up too")
    clock.advance(timedelta(days=1))
    assert not engine.services.fetch(["payments"])


def test_a_failing_job_leaves_its_replacement_alone(engine, clock):
    seen = []

    def replace_and_fail(job):
        seen.append(job.payload)
        if not job.payload:
            engine.jobs.schedule("j", {"new": 1}, key="k", due=clock.now() + timedelta(days=1))
            raise RuntimeError("down")

    engine.jobs.register("j", replace_and_fail, lease=timedelta(minutes=1), retries=Retries(0))
    engine.jobs.schedule("j", key="k")
    engine.run_due()
    clock.advance(timedelta(days=1))
    engine.run_due()
    assert (seen, engine.incidents.list()) == ([{}, {"new": 1}], [])


def test_a_stop_waits_for_one_handler_not_for_all_that_are_due(engine):
    engine.deploy(service())
    calls = []
    engine.services.handler("payments")(calls.append)
    engine.jobs.register("j", calls.append)
    for _ in range(3):
        engine.start("p")
        engine.jobs.schedule("j")
    engine.services.run_due(stop=lambda: len(calls) >= 1)
    assert len(calls) == 1
    engine.jobs.run_due(stop=lambda: len(calls) >= 2)
    assert len(calls) == 2


def test_of_two_messages_that_could_start_one_case_the_second_reaches_it(engine):
    engine.deploy(
        model(
            event("startEvent", "message", "first"),
            event("intermediateCatchEvent", "message", "second"),
            tasks("both"),
            "first > second > both",
            roots=PAID,
        )
    )
    alone = engine.messages.send("paid", key="alone")
    assert [wait.element for wait in alone.waits] == ["second"]  # one message does not count twice

    engine.hooks.choose_version(lambda _: time.sleep(0.1))  # so that both find the key free
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: engine.messages.send("paid", {"n": n}, key="K"), (1, 2)))
    engine.run_due()
    assert [at(case) for case in engine.cases.search(key="K")] == [["both"]]
    assert engine.messages.list() == []
