from datetime import timedelta

import pytest

from engine_ext import Retries


def test_a_job_that_fails_leaves_nothing_behind_and_can_be_retried(engine):
    broken = True

    def handler(job):
        engine.audit.record("worked", by=None, **job.payload)
        if broken:
            raise ValueError("not yet")

    engine.jobs.register("work", handler, retries=Retries(0))
    engine.jobs.schedule("work", {"n": 1})
    engine.run_due()
    assert engine.audit.list() == []
    broken = False
    engine.incidents.retry(engine.incidents.list()[0].id)
    engine.run_due()
    engine.run_due()
    assert [entry.detail for entry in engine.audit.list() if entry.action == "worked"] == [{"n": 1}]


def test_a_key_replaces_a_job_and_is_not_lost_while_that_runs(engine):
    seen = []

    def handler(job):
        seen.append(job.payload["n"])
        if len(seen) == 1:
            engine.jobs.schedule("work", {"n": 3}, key="one")

    engine.jobs.register("work", handler, lease=timedelta(minutes=1))
    engine.jobs.schedule("work", {"n": 1}, key="one")
    engine.jobs.schedule("work", {"n": 2}, key="one")
    engine.run_due()
    assert seen == [2, 3]


def test_a_job_whose_node_died_runs_again_after_its_lease(engine, clock):
    keys = []

    def handler(job):
        keys.append(job.idempotency_key)
        if len(keys) == 1:
            raise SystemExit

    engine.jobs.register("work", handler, lease=timedelta(minutes=1))
    engine.jobs.schedule("work")
    with pytest.raises(SystemExit):
        engine.run_due()
    assert engine.run_due() == 0
    clock.advance(timedelta(minutes=1))
    engine.run_due()
    assert keys == [keys[0]] * 2


def test_a_job_repeats_when_it_returns_a_time(engine, clock):
    runs = []
    engine.jobs.register("work", lambda job: runs.append(1) or clock.now() + timedelta(days=1))
    engine.jobs.schedule("work")
    for _ in range(4):
        engine.run_due()
        clock.advance(timedelta(hours=12))
    assert len(runs) == 2
