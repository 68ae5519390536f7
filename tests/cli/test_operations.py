import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from engine_ext import Engine
from engine_ext.cli import main
from tests.runtime.models import ENDS, at, chain, finish, model, service


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ENGINE_EXT_DB", raising=False)


def run(line, **options):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False, **options)


def test_deploy_checks_deploys_and_activates():
    Path("a.bpmn").write_bytes(chain("a")[1])
    Path("b.bpmn").write_bytes(chain("b")[1])
    assert run("deploy a.bpmn --check").stdout == "p can be deployed.\n"
    assert not Path("engine-ext.db").exists()
    assert "is active" in run("deploy a.bpmn").stdout
    assert json.loads(run("deploy b.bpmn --label B --activate --json").stdout)["active"]


def test_a_refused_file_lists_its_problems_and_leaves_no_database():
    Path("bad.bpmn").write_bytes(model(ENDS, "start > nowhere")[1])
    result = run("deploy bad.bpmn --json")
    assert result.exit_code == 1
    assert "nowhere" in json.dumps(json.loads(result.stdout)["problems"])
    assert not Path("engine-ext.db").exists()


def test_backup_copy_and_erase():
    assert "no database" in run("erase p --key k").stderr
    with Engine("engine-ext.db") as engine:
        engine.deploy(chain("a"))
        finish(engine, engine.start("p", key="k"))
        assert run("backup saved.db").exit_code == 0
        assert run("erase p --key k", input="n\n").exit_code == 1
        assert run("erase p --older-than P1Y --keep-doing --yes").stdout == "Cases erased: 0.\n"
        assert engine.erasure.retention("p").days == 365
        assert run("erase p --key k", input="y\n").exit_code == 0
        assert engine.cases.search() == []
    assert "Copied 1 cases" in run("copy saved.db new.db").stdout


def test_the_worker_finishes_its_task_on_sigterm():
    Path("shop.py").write_text(
        "import sys\n"
        "from engine_ext import Engine\n"
        "engine = Engine('shop.db')\n"
        "@engine.services.handler('payments')\n"
        "def charge(work):\n"
        "    print('charging', flush=True)\n"
        "    sys.stdin.readline()\n"
    )
    with Engine("shop.db") as engine:
        engine.deploy(service())
        case = engine.start("p")
        command = [Path(sys.executable).with_name("engine-ext"), "worker", "--app", "shop:engine"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(command, text=True, **pipes) as worker:
            assert worker.stdout.readline() == "charging\n"
            worker.send_signal(signal.SIGTERM)
            assert any("Finishing" in line for line in worker.stderr)
            worker.communicate("\n")
        assert (worker.returncode, at(engine.instance(case.id))) == (0, ["done"])
