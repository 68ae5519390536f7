"""What each release stored opens whole, and its cases run to their end."""

import json
import lzma
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from benchmarks import whole_loop
from benchmarks.whole_loop import PROCESS
from engine_ext import Engine, ManualClock
from engine_ext.core.clock import to_micros
from engine_ext.core.events import Event, Trace
from engine_ext.core.resources import data_folder
from engine_ext.db import _connect, migrations, placeholders
from engine_ext.db.transfer import backup
from engine_ext.logs import read_log
from engine_ext.mining import Miner
from engine_ext.prediction.model import Model
from engine_ext.web import Accounts
from tests.attaching.application import Application
from tests.history.logs import counts, holds
from tests.runtime.permits import dates, end_of, local
from tests.stored.make import BEGAN, CASES, PASSWORD, SAMPLE

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_text())


def restore(stored, url):
    """As the release left it, so that each database has to migrate it by itself."""
    with closing(_connect(str(stored), False)) as old, closing(_connect(url, False)) as new:
        new.prepare()
        with new.transaction():
            new.execute(f"CREATE TABLE {migrations.LEDGER} (name TEXT PRIMARY KEY)")
            for name in sorted(old.column(f"SELECT name FROM {migrations.LEDGER}")):
                for script in data_folder("migrations").glob(f"{name}.*"):
                    migrations.apply(new, script)
            for table in old.table_names():
                columns = old.column_names(table)
                insert = (
                    f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({placeholders(columns)})"
                )
                new.execute_many(insert, old.rows(f"SELECT * FROM {table}"))
                if next_id := old.next_id(table):
                    new.set_next_id(table, next_id)


def test_a_backup_does_not_upgrade_the_database(release, tmp_path):
    stored = tmp_path / "stored.db"
    stored.write_bytes(content := lzma.decompress((release / "engine.db.xz").read_bytes()))
    backup(stored, tmp_path / "backup.db")
    assert stored.read_bytes() == content


def test_the_database_opens_and_its_cases_finish(release, expected, database_url, tmp_path):
    stored = tmp_path / "stored.db"
    stored.write_bytes(lzma.decompress((release / "engine.db.xz").read_bytes()))
    restore(stored, database_url)
    clock = ManualClock(BEGAN + timedelta(days=CASES))
    with Engine(database_url, clock=clock) as engine:
        cases = engine.cases.search()
        assert {c.key: sorted(wait.element for wait in c.waits) for c in cases} == expected["waits"]
        assert all(SAMPLE.items() <= case.variables.items() for case in cases)
        assert Accounts(engine).users.verify("owner", PASSWORD)

        whole_loop.add_handlers(engine)
        scores = {c.id: engine.models.risks(c.id) for c in cases if c.ended_at is None}
        if release.name in ("0.1.0", "0.2.0"):  # these kept no forecasts
            assert engine.models.risk_counts(PROCESS).unscored == len(scores)
        engine.run_due()
        scored = {case_id: risks for case_id, risks in scores.items() if risks}
        assert (
            engine.models.risk_counts(PROCESS).unscored <= len(scores) - len(scored) < len(scores)
        )
        assert all(engine.models.risks(n)[: len(risks)] == risks for n, risks in scored.items())
        for _ in range(8):
            for task in engine.tasks.list():
                engine.complete(task.id)
            clock.advance(timedelta(days=1))
            engine.run_due()

        assert {case.status for case in engine.cases.search()} == {"completed"}
        results = engine.experiments.report(PROCESS).versions
        assert sum(result.ppis[0].measured for result in results) == CASES
        assert sum(engine.adaptations.counts(PROCESS).values()) == CASES
        assert engine.mining.model(PROCESS).events == 5 * CASES
        assert engine.incidents.list() == []


@pytest.mark.parametrize("folder", RELEASES[1:], ids=lambda folder: folder.name)
def test_an_office_keeps_its_claims_and_its_paused_deadline(folder, database_url, tmp_path):
    stored = tmp_path / "stored.db"
    stored.write_bytes(lzma.decompress((folder / "office.db.xz").read_bytes()))
    restore(stored, database_url)
    with Engine(database_url, clock=ManualClock(local("01-09"))) as engine:
        [task] = engine.tasks.list(user=Accounts(engine).users.get("kim"), view="mine")
        assert task.element == "supply"
        case = engine.complete(task.id, by="kim")
        # Ten working days from 2 January, five paused, five of extension, and one closed day.
        assert dates(engine, case) == ("running", *[end_of("01-31")] * 3)
        assert [message.name for message in engine.messages.list()] == ["paid"]


@pytest.mark.parametrize("folder", RELEASES[2:], ids=lambda folder: folder.name)
def test_compensation_and_an_attached_workflow_go_on(folder, database_url, tmp_path):
    stored = tmp_path / "stored.db"
    stored.write_bytes(lzma.decompress((folder / "others.db.xz").read_bytes()))
    restore(stored, database_url)
    with Engine(database_url, clock=ManualClock(BEGAN + timedelta(days=CASES))) as engine:
        case, done = engine.cases.by_key("p", "trip"), []
        while case.tasks:
            done.append(case.tasks[0].element)
            case = engine.complete(case.tasks[0].id)
        assert done == ["b", "unb", "una", "z"]

        application = Application(engine)
        saved = (folder / "workflow.json").read_text()
        application.save(application.serializer.deserialize_json(saved))
        application.step("check")
        assert application.done() == ["enter", "check"]


def test_the_model_predicts_as_it_did(release, expected):
    [(_, predictions)] = Model.load(release / "model").predict(read_log(release / "case.xes"))
    probabilities = [prediction.probability for prediction in predictions]
    assert probabilities == pytest.approx(expected["probabilities"], abs=1e-5)


def test_the_miner_keeps_its_counts_and_its_open_cases(release, expected):
    miner = Miner.load((release / "state.miner").read_bytes())
    assert miner.discover().model.events == expected["events"]
    assert miner.open_cases == sum(map(bool, expected["waits"].values()))


def test_what_the_first_release_erased_is_finished_and_stays_erased(database_url, tmp_path):
    stored, now = tmp_path / "stored.db", BEGAN + timedelta(days=CASES)
    stored.write_bytes(lzma.decompress((RELEASES[0] / "engine.db.xz").read_bytes()))
    with closing(_connect(str(stored), False)) as old:
        old.insert("settings", {"process": PROCESS, "name": "retention", "value": '"P4380D"'})
        for action in ("log imported", "erase expired"):
            entry = {"at": to_micros(now), "action": action, "process": PROCESS, "detail": "{}"}
            old.insert("audit", entry)
        quote = "The follower 'crm' failed, and will try again: ValueError: 'MARK'"
        incident = {"source": "follower", "subject": "crm", "opened_at": 1, "resolved_at": 2}
        old.insert("incidents", incident | {"message": quote})
        state, results = map(json.loads, old.row("SELECT state, results FROM experiments"))
        [variable] = state["plan"]["context"]
        results["segments"] = [
            {"variable": variable, "segment": "MARK", "cases": {}, "estimates": {}}
        ]
        old.execute("UPDATE experiments SET results = ?", (json.dumps(results),))
        routed = {"process": PROCESS, "key": "routed", "origin": "posted", "status": "running"}
        old.insert("cases", routed | {"started_at": to_micros(BEGAN), "variables": "{}"})
    restore(stored, database_url)
    stored.unlink()
    with Engine(database_url, clock=ManualClock(now)) as engine:
        assert engine.incidents.list(resolved=True)[0].message == quote
        engine.posting.set_ending(PROCESS, idle_limit="P1D")
        engine.run_due()
        assert holds(engine, "MARK") == []
        assert str(engine.erasure.retention_period(PROCESS)) == "P12Y"
        assert engine.cases.by_key(PROCESS, "routed").status == "cancelled"
        past = [
            Trace(str(years), [Event("", "a", now - timedelta(days=365 * years))])
            for years in (11, 13)
        ]
        assert counts(engine.imports.add(PROCESS, past)) == {"cases": 1, "events": 1, "erased": 1}
