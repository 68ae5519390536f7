import json
import lzma
from contextlib import closing
from datetime import timedelta

from benchmarks.whole_loop import PROCESS
from engine_ext import Engine, ManualClock
from tests.stored.test_stored import BEGAN, CASES, RELEASES, _connect, restore


def test_released_alarms_keep_their_plans_costs_and_migrated_cases_move_apart(
    database_url, tmp_path
):
    stored = tmp_path / "stored.db"
    stored.write_bytes(lzma.decompress((RELEASES[0] / "engine.db.xz").read_bytes()))
    with closing(_connect(str(stored), False)) as old:
        plan = json.loads(old.value("SELECT value FROM settings WHERE name = 'adaptation'"))
        plan["costs"] |= {"penalty": 900.0, "adaptation": 40.0}
        old.execute("UPDATE settings SET value = ? WHERE name = 'adaptation'", (json.dumps(plan),))
        case_id, version = old.row("SELECT case_id, version FROM ppi_values")
        old.execute(
            "UPDATE events SET version = 'Z' WHERE case_id = ? AND kind = 'start'", (case_id,)
        )
    restore(stored, database_url)
    with Engine(database_url, clock=ManualClock(BEGAN + timedelta(days=CASES))) as engine:
        engine.adaptations.remove(PROCESS)
        assert {(each.penalty, each.cost) for each in engine.adaptations.alarms()} == {(900, 40)}
        assert engine.adaptations.savings(PROCESS).basis == "untreated"
        versions = engine.ppis.summary(PROCESS, "cycle_time").versions
        assert {each.version: each.cases for each in versions}[f"Z → {version}"] == 1
