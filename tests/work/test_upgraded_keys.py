import lzma
from datetime import timedelta

from engine_ext import Engine, ManualClock
from tests.stored.make import BEGAN, CASES
from tests.stored.test_stored import RELEASES, restore


def test_work_in_hand_keeps_its_idempotency_key_across_the_upgrade(database_url, tmp_path):
    stored = tmp_path / "stored.db"
    stored.write_bytes(lzma.decompress((RELEASES[0] / "engine.db.xz").read_bytes()))
    restore(stored, database_url)
    with Engine(database_url, clock=ManualClock(BEGAN + timedelta(days=CASES))) as engine:
        work = engine.services.fetch(["notify"])
        keys = {each.idempotency_key for each in work}
        jobs = engine.jobs.pending("refresh_experiment")
    assert keys == {"task-24-11", "task-25-11", "task-26-11"}
    assert [job.idempotency_key for job in jobs] == ["job-6-57"]
