"""Real servers, on a port of the loopback address."""

import json
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import requests
from click.testing import CliRunner

from engine_ext import Engine
from engine_ext.cli import main
from engine_ext.web import Accounts
from tests.runtime.models import deadline
from tests.web.clients import PASSWORD


@contextmanager
def running(*command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *command], **pipes) as server:
        try:
            yield server
            server.send_signal(signal.SIGTERM)
            _, log = server.communicate(timeout=60)
            assert (server.returncode, "Traceback" in log) == (0, False), log
        finally:
            server.kill()


@pytest.fixture
def client():
    with requests.Session() as session:
        session.trust_env = False
        yield session


def prepare(database, client):
    with Engine(database) as engine:
        engine.deploy(deadline("PT0.1S"))
        accounts = Accounts(engine)
        accounts.users.add("erp", "worker")
        client.headers["Authorization"] = f"Bearer {accounts.tokens.create('erp', 't').secret}"


def assert_that_timers_fire(client, api):
    case = client.post(f"{api}/processes/p/cases").json()
    for _ in range(600):
        if client.get(f"{api}/cases/{case['id']}").json()["tasks"][0]["element"] == "late":
            return
        time.sleep(0.1)
    pytest.fail("the timer did not fire")


def test_serve_prints_a_set_up_link_runs_timers_and_stops_on_sigterm(tmp_path, client):
    prepare(database := str(tmp_path / "a.db"), client)
    serve = ["-c", "from engine_ext.cli import main; main()", "serve", "--db", database, "--json"]
    proxied = ["--url-prefix", "/bpm", "--trusted-proxy", "127.0.0.1"]
    with running(*serve, "--port", "0", *proxied) as server:
        printed = json.loads("".join(server.stdout.readline() for _ in range(4)))
        url = printed["url"]
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/bpm/", url)
        csrf = re.search(r'csrf_token" value="(.*?)"', client.get(printed["setup_url"]).text)[1]
        form = {"csrf_token": csrf, "name": "kim", "password": PASSWORD}
        assert client.post(printed["setup_url"], form).ok
        assert client.get(f"{url}users").url == f"{url}users"
        assert_that_timers_fire(client, f"{url}api")

        client.cookies.clear()
        proxy = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "permits.test"}
        page = client.get(f"{url}login", headers=proxy)
        assert "Secure" in page.headers["Set-Cookie"]
        form["csrf_token"] = re.search(r'csrf_token" value="(.*?)"', page.text)[1]
        browser = {
            "Cookie": page.headers["Set-Cookie"].partition(";")[0],
            "Referer": "https://permits.test/bpm/login",
        }
        login = client.post(f"{url}login", form, headers=proxy | browser, allow_redirects=False)
        assert login.headers["Location"] == "/bpm/"


def test_a_taken_port_is_one_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = CliRunner().invoke(main, ["serve", "--db", str(tmp_path / "a.db"), "--port", port])
    assert result.exit_code == 1
    assert f"Cannot listen on 127.0.0.1, port {port}" in result.output


@pytest.mark.parametrize("preload", [[], ["--preload"]])
def test_gunicorn_serves_it_with_several_workers(tmp_path, client, preload):
    prepare(database := str(tmp_path / "a.db"), client)
    app = f"engine_ext.web:create_app({database!r})"
    options = ["--workers", "2", "--bind", "127.0.0.1:0", "--no-control-socket", *preload]
    with running("-m", "gunicorn", *options, app) as server:
        url = next(found[1] for line in server.stderr if (found := re.search(r"at: (\S+)", line)))
        assert_that_timers_fire(client, f"{url}/api")
