"""The commands, REST and the pages offer what Python does."""

import json

from click.testing import CliRunner

from engine_ext import Engine
from engine_ext.cli import main
from tests.history.logs import history
from tests.runtime.models import ENDS, PAID, chain, event, finish, model
from tests.web.clients import Api, mount, upload
from tests.web.visitors import Visitor

FIRST = b"case,activity,time\n1,Open,2024-03-01\n1,Close,2024-03-02\n2,Open,2024-03-03\n"
SECOND = FIRST + b"2,CLOSE,2024-03-04\n3,Open,2024-03-05\n"
AFTER_FIRST = {"1": ("OpenClose", 2), "2": ("Open", None)}


def test_the_commands(tmp_path, monkeypatch):
    def run(line, **options):
        return CliRunner().invoke(main, line.split(), catch_exceptions=False, **options)

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ENGINE_EXT_DB", raising=False)
    (tmp_path / "1.csv").write_bytes(FIRST)
    (tmp_path / "2.csv").write_bytes(SECOND)
    assert "Would add 3 events and 2 cases" in run("import 1.csv --process p --dry-run").stdout
    assert not (tmp_path / "engine-ext.db").exists()
    run("import 1.csv --process p --end Close")
    said = run("import 2.csv --process p").stdout
    assert all(part in said for part in ("'CLOSE' as 'Close'", "end 'Close'", "--undo 2"))
    assert "2.csv" in run("import --process p --list").stdout
    assert len(json.loads(run("import --process p --list --json").stdout)["imports"]) == 2
    assert run("import --process p --undo 2", input="n\n").exit_code == 1
    assert "Removed 1 case, and put 1 back" in run("import --process p --undo 2 --yes").stdout
    assert run("import --process p").exit_code == 2
    with Engine("engine-ext.db") as engine:
        assert history(engine) == AFTER_FIRST
        assert run("erase p --everything", input="n\n").exit_code == 1
        assert run("erase p --everything --yes").stdout == "Removed p. Cases erased: 2.\n"
        engine.deploy(
            model(ENDS, event("startEvent", "message", "s"), "start > end", "s > end", roots=PAID)
        )
        for number in range(3):
            engine.messages.send("paid", {"n": number}, key="K")
        assert run("erase p --key K --yes").stdout == "Cases erased: 3.\n"


def test_rest(engine):
    host = mount(engine)
    owner, administrator = Api(host, "owner"), Api(host)

    def send(content, **fields):
        return owner("POST /processes/p/log", data={"log": upload(("a.csv", content)), **fields})

    send(FIRST, end_activities="Close")
    assert owner("GET /processes/p/import-settings")["end_activities"] == ["Close"]
    planned = send(SECOND, dry_run="true")
    assert (planned["ended"], planned["merged"], planned["id"]) == (1, {"Close": ["CLOSE"]}, None)
    number = send(SECOND)["id"]
    assert owner("GET /processes/p/imports")["items"][0]["file"] == "a.csv"
    assert owner(f"POST /processes/p/imports/{number}/undo")["restored"] == 1
    assert owner(f"GET /processes/p/imports/{number}")["status"] == "undone"
    assert history(engine) == AFTER_FIRST
    administrator("PUT /processes/p/retention", {"period": "12 years"}, status=204)
    assert owner("GET /processes/p/retention") == {"period": "P12Y"}
    owner("DELETE /processes/p", status=204)

    engine.deploy(chain("a"))
    finish(engine, engine.start("p"))
    assert "administrator" in owner.refusal("DELETE /processes/p", status=409)
    administrator("DELETE /processes/p", status=204)
    assert engine.processes.list() == []


def test_the_pages(engine):
    host = mount(engine)
    kim = Visitor(host, "owner")

    def send(page, button, content, **typed):
        return page.submit(button, log=upload(("a.csv", content)), **typed)

    page = send(kim.open("/import"), "Preview", FIRST, process="p", end_activities="Close")
    assert "stay open: 1" in page.text
    send(page, "Import", FIRST).after_the_work(engine)
    page = kim.open("/import?process=p")
    assert "as in the last import: Activities that end a case: Close" in page.text
    page = send(send(page, "Preview", FIRST), "Import", SECOND)
    assert "Nothing is imported yet" in page.text and "'CLOSE' as 'Close'" in page.text
    assert history(engine) == AFTER_FIRST
    page = send(page, "Import", SECOND).after_the_work(engine)
    assert "Imported 1 new case and 2 events." in page.text

    page = kim.open("/process/p/data")
    assert "put back the 1 that it changed" in page.form("Undo")[1].get("data-confirm")
    page = page.submit("Undo")
    assert (history(engine), "Undone" in page.text) == (AFTER_FIRST, True)
    assert page.submit("Remove for good", name="q").status == 422
    engine.erasure.set_retention("p", "P12Y")
    assert "erased 12 years after" in kim.open("/process/p/data").text
    assert "p is removed, with 2 cases" in page.submit("Remove for good", name="p").text
