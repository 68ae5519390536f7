from datetime import timedelta

import pytest

from engine_ext import BusinessError, Engine, Retries
from tests.runtime.models import at, service


@pytest.fixture
def case(engine):
    engine.deploy(service())
    return engine.start("p", {"amount": 5})


def test_a_handler_runs_outside_the_transaction(engine, case, database_url):
    @engine.services.handler("payments")
    def charge(work):
        with Engine(database_url) as other:  # this would wait for a lock held by the step
            other.cases.set_variables(case.id, {"seen": True})
        return {"charged": work.variables["amount"]}

    engine.run_due()
    assert engine.instance(case.id).variables == {"amount": 5, "seen": True, "charged": 5}


def test_a_failing_handler_backs_off_then_waits_for_an_operator(engine, case, clock):
    tries, broken = [], True

    @engine.services.handler("payments", retries=Retries(2, timedelta(minutes=1)))
    def charge(work):
        tries.append(((clock.now() - case.started_at).seconds // 60, work.idempotency_key))
        if broken:
            raise ConnectionError("the bank is down")

    for _ in range(10):
        engine.run_due()
        clock.advance(timedelta(minutes=1))
    [incident] = engine.incidents.list()
    assert (incident.element, incident.message) == ("charge", "ConnectionError: the bank is down")

    broken = False
    engine.incidents.retry(incident.id)
    engine.run_due()
    assert [minute for minute, _ in tries] == [0, 1, 3, 10]
    assert len({key for _, key in tries}) == 1
    assert (at(engine.instance(case.id)), engine.incidents.count()) == (["done"], 0)


@pytest.mark.parametrize(
    ("code", "tasks", "incidents"), [("NO_FUNDS", "declined", 0), ("?", "charge", 1)]
)
def test_a_business_error_takes_its_path_or_fails(engine, case, code, tasks, incidents):
    @engine.services.handler("payments", retries=Retries(0))
    def charge(work):
        raise BusinessError(code)

    engine.run_due()
    assert (at(engine.instance(case.id)), engine.incidents.count()) == ([tasks], incidents)


def test_a_result_that_cannot_be_stored_is_a_failure(engine, case):
    engine.services.handler("payments", retries=Retries(0))(lambda work: {"receipt": object()})
    engine.run_due()
    assert "'receipt'" in engine.incidents.list()[0].message
    engine.cases.cancel(case.id)
    assert engine.incidents.count() == 0


def test_without_a_handler_an_outside_worker_leases_the_task(engine, case, clock):
    engine.run_due()
    [work] = engine.services.fetch(["payments"], lease=timedelta(minutes=1))
    assert engine.services.fetch(["payments"]) == []
    clock.advance(timedelta(minutes=1))
    [again] = engine.services.fetch(["payments"])
    assert (again.variables, again.idempotency_key) == (work.variables, work.idempotency_key)
    assert at(engine.complete(again.task.id, by="worker")) == ["done"]
