"""Imports and moves run as jobs, do what their dry run showed, and leave no file behind."""

import tempfile
from datetime import timedelta

import pytest

from engine_ext import Conflict, Engine, InvalidInput
from engine_ext.history.imports import Imports
from engine_ext.logs import preview_log
from engine_ext.runtime.migration import CaseMigration
from tests.runtime.models import ENDS, chain, model, tasks
from tests.web.clients import PREFIX, Api, mount, upload
from tests.web.visitors import Visitor

LOG = b"case,activity,timestamp\n1,Ask,2029-01-01\n1,Answer,2029-01-02\n"
MORE = LOG + b"2,Ask,2029-01-03\n"


@pytest.fixture
def kim(host):
    return Visitor(host, "owner")


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_bytes(LOG)
    return tmp_path / "log.csv"


def files(engine):
    return engine.db.value("SELECT COUNT(DISTINCT job) FROM bulk_uploads")


def send(page, button, content, **typed):
    return page.submit(button, log=upload(("log.csv", content)), **typed)


def test_only_the_cases_of_the_dry_run_move_and_only_by_its_mapping(kim, scratch_engine):
    engine = scratch_engine
    plain = '<task id="b" name="Plain b"/>'
    engine.deploy(model(ENDS, tasks("a"), plain, "start > a > b > end"), label="A")
    engine.deploy(chain("a", "c"), label="B")
    first, second = engine.start("p"), engine.start("p", key="APP-2")
    engine.complete(second.tasks[0].id)
    page = kim.open("/process/p/migration?source=A").submit("Dry run").after_the_work(engine)
    assert "1 of 2 cases can move to B" in page.text
    assert "The case is at “Plain b”" in page.text and "APP-2" in page.text
    assert page.root.xpath("//select[@name='map:b']/option/@value") == ["", "a", "c"]

    page = page.submit("Move 1 case", {"map:b": "c"})
    assert "Nothing has moved" in page.text
    page = page.after_the_work(engine)
    late = engine.start("p")
    assert {case.version for case in engine.cases.search()} == {"A"}
    assert "2 of 2 cases moved to B" in page.submit("Move 2 cases").after_the_work(engine).text
    now = [engine.instance(case.id) for case in (first, second, late)]
    assert [(c.version, c.tasks[0].element) for c in now] == [("B", "a"), ("B", "c"), ("A", "a")]
    assert "2 of 2 cases moved to B" in kim.open("/process/p/data").text


def test_a_move_that_a_crash_cut_short_counts_each_case_once(engine, monkeypatch):
    engine.deploy(chain("a"), label="A")
    engine.deploy(chain("a", "b"), label="B")
    ids = [engine.start("p").id for _ in range(3)]
    job, migrate = engine.move_jobs.request("p", "B"), CaseMigration.migrate

    def dying(self, *given, cases, **more):
        if cases == ids[2:]:
            raise KeyboardInterrupt
        return migrate(self, *given, cases=cases, **more)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CaseMigration, "migrate", dying)
        engine.run_due()
    engine.clock.advance(timedelta(minutes=6))
    engine.run_due()
    assert engine.bulk.get("p", job.id).result == {"moved": ids, "stayed": {}}


def test_another_node_imports_the_file_and_clears_it_away(engine, database_url, clock):
    api = Api(mount(engine), "owner")
    job = api("POST /processes/p/import-jobs", data={"log": upload(("a.csv", LOG))}, status=202)
    assert (job["status"], files(engine), engine.processes.list()) == ("queued", 1, [])
    with Engine(database_url, clock=clock) as other:
        other.run_due()
    job = api(f"GET /processes/p/jobs/{job['id']}")
    assert (job["status"], job["progress"], job["result"]["events"]) == ("done", 1, 2)
    assert (files(engine), engine.imports.list("p")[0].file) == (0, "a.csv")
    clock.advance(timedelta(days=30))
    engine.run_due()
    assert api("GET /processes/p/jobs")["items"] == []


@pytest.mark.parametrize("end", ["cancel", "a day", "erasure", "removal"])
def test_a_file_that_waits_is_cleared_away(scratch_engine, log, end):
    engine = scratch_engine
    engine.imports.add("p", log)
    job = engine.import_jobs.request("p", log, dry_run=True)
    engine.run_due()
    assert (engine.bulk.get("p", job.id).status, files(engine)) == ("tried", 1)
    {
        "cancel": lambda: engine.bulk.cancel("p", job.id),
        "a day": lambda: engine.clock.advance(timedelta(days=1)),
        "erasure": lambda: engine.erasure.erase(1),
        "removal": lambda: engine.erasure.remove_process("p"),
    }[end]()
    engine.run_due()
    assert files(engine) == 0


def test_a_kill_at_any_moment_would_leave_no_copy_of_the_file(
    kim, scratch_engine, tmp_path, monkeypatch
):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    copies, read = [], Imports._read
    monkeypatch.setattr(
        Imports, "_read", lambda *given: copies.append([*folder.iterdir()]) or read(*given)
    )
    form = send(kim.open("/import?process=p"), "Preview", LOG)
    assert "Imported 1 new case" in send(form, "Import", LOG).after_the_work(scratch_engine).text
    assert copies == [[], []]  # in the request, and in the job


def test_retention_takes_the_cause_of_a_failure_which_may_quote_a_cell(scratch_engine, log):
    engine = scratch_engine
    engine.imports.add("p", log)
    log.write_bytes(MORE + b"3,Ask,Mrs Jansen\n")
    job = engine.import_jobs.request("p", log)
    engine.erasure.set_retention("p", "P1D")
    engine.run_due()
    assert engine.cases.search() == [] and "Mrs Jansen" in engine.bulk.get("p", job.id).message
    engine.clock.advance(timedelta(days=1))
    engine.run_due()
    assert engine.bulk.list() == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_preview_reads_only_the_first_rows_wherever_they_stop(log, encoding, monkeypatch):
    rows = "".join(f'{n};"Prüfung\nfür Zoë";2029-01-01\n' for n in range(40))
    log.write_text(f"case;activity;timestamp\n{rows}41;a;never\n", encoding)
    assert "never" in preview_log(log).problem
    for size in range(600, 670):
        monkeypatch.setattr("engine_ext.logs.source.BLOCK_BYTES", size)
        preview = preview_log(log, first_bytes=1)
        assert (preview.problem, preview.is_partial) == (None, True)
        assert preview.columns[1].examples == ["Prüfung\nfür Zoë"]


def test_an_import_that_is_cancelled_at_the_last_moment_adds_nothing(engine, log, monkeypatch):
    job, store = engine.import_jobs.request("p", log), Imports._store

    def cancelled(*given):
        engine.bulk.cancel("p", job.id, by="kim")
        return store(*given)

    monkeypatch.setattr(Imports, "_store", cancelled)
    engine.run_due()
    assert engine.bulk.get("p", job.id).message == "Cancelled by kim."
    assert (engine.processes.list(), engine.db.rows("SELECT id FROM events")) == ([], [])


def test_a_large_file_is_tried_by_the_worker_and_imported_as_tried(
    kim, scratch_engine, log, monkeypatch
):
    engine = scratch_engine
    monkeypatch.setattr("engine_ext.web.pages.logs._TRIED_AT_ONCE", 10)
    engine.imports.add("p", log)
    form = send(kim.open("/import?process=p"), "Preview", MORE)
    page = send(form, "Import", MORE).after_the_work(engine)
    assert "It would import 1 new case and 1 event." in page.text
    stale = engine.import_jobs.request("p", log, dry_run=True)
    assert len(engine.cases.search()) == 1
    assert "Imported 1 new case" in page.submit("Import").after_the_work(engine).text
    with pytest.raises(Conflict, match="since this dry run"):
        engine.bulk.confirm("p", stale.id)


def test_a_failed_import_speaks_the_forms_words_and_keeps_its_settings(
    kim, scratch_engine, log, monkeypatch
):
    engine, differing = scratch_engine, LOG.replace(b"01-02", b"01-05")
    engine.imports.add("p", log)
    unclear = send(kim.open("/import"), "Preview", b"case,activity,timestamp\n1,a,03/04/2029")
    assert "“03/04/2030 means 3 April” or “03/04/2030 means March 4”" in unclear.text

    monkeypatch.setattr("engine_ext.web.pages.logs._TRIED_AT_ONCE", 10)
    form = send(kim.open("/import?process=p"), "Preview", differing)
    typed = {"timezone": "UTC", "case": "case", "end_activities": "Answer"}
    page = send(form, "Import", differing, **typed).after_the_work(engine)
    assert ("“Correct stored events”" in page.text, "--" in page.text) == (True, False)
    [again] = page.root.xpath("//a[.='Change the settings']/@href")
    assert kim.open(again.removeprefix(PREFIX)).typed("Preview").items() >= typed.items()
    assert files(engine) == 0


def test_a_file_with_only_a_header_makes_no_process(scratch_engine, log):
    log.write_text("case,activity,timestamp\n")
    with pytest.raises(InvalidInput, match="no events"):
        scratch_engine.imports.add("p", log)
    assert scratch_engine.processes.list() == []
