from datetime import timedelta

import pytest

from engine_ext import Conflict, Engine, Retries
from tests.runtime.models import at, service

MINUTE = timedelta(minutes=1)


@pytest.fixture
def case(engine):
    engine.deploy(service())
    return engine.start("p")


def fetch(engine, lease=MINUTE):
    return engine.services.fetch(["payments"], lease=lease)


def test_a_stale_workers_report_changes_nothing(engine, clock, case):
    [stale] = fetch(engine)
    clock.advance(2 * MINUTE)
    [holder] = fetch(engine, 60 * MINUTE)
    for report in (
        lambda task: engine.services.fail(task, "timed out"),
        lambda task: engine.complete(task, {"by": "stale"}),
        lambda task: engine.tasks.throw_error(task, "NO_FUNDS"),
    ):
        with pytest.raises(Conflict, match="lease"):
            report(stale.task.id)
    clock.advance(59 * MINUTE)
    assert fetch(engine) == []
    assert engine.instance(case.id).tasks[0].id == holder.task.id
    assert engine.complete(holder.task.id, {"by": "holder"}).variables == {"by": "holder"}


def test_a_late_report_counts_while_nobody_has_taken_over(engine, clock, case):
    [work] = fetch(engine)
    clock.advance(2 * MINUTE)
    assert at(engine.complete(work.task.id)) == ["done"]


def test_an_expired_lease_counts_as_a_failed_try(engine, clock, case):
    for _ in range(4):
        assert fetch(engine)
        clock.advance(MINUTE)
    assert fetch(engine) == []
    [incident] = engine.incidents.list()
    assert (incident.case_id, incident.element) == (case.id, "charge")
    engine.incidents.retry(incident.id)
    [work] = fetch(engine)
    assert at(engine.complete(work.task.id)) == ["done"]


@pytest.mark.parametrize("fails", [False, True])
def test_a_job_that_was_taken_over_is_left_to_its_new_holder(engine, database_url, clock, fails):
    runs = []

    def slow(job):
        clock.advance(2 * MINUTE)
        with Engine(database_url, clock=clock) as other:
            other.jobs.register("j", lambda job: clock.now() + 10 * MINUTE, lease=MINUTE)
            other.run_due()
        runs.append(engine.jobs.renew(job))
        if fails:
            raise RuntimeError("too late")

    engine.jobs.register("j", slow, lease=MINUTE, retries=Retries(0))
    engine.jobs.schedule("j", key="k")
    engine.run_due()
    assert runs == [False]
    assert engine.jobs.is_pending("k")
    assert engine.incidents.list() == []


def test_a_job_whose_node_always_dies_ends_in_an_incident(engine, clock):
    def die(job):
        raise KeyboardInterrupt

    engine.jobs.register("j", die, lease=MINUTE, retries=Retries(1))
    engine.jobs.schedule("j")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            engine.run_due()
        clock.advance(MINUTE)
    engine.run_due()
    assert "lease ran out" in engine.incidents.list()[0].message
