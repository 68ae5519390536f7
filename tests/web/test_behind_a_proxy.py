"""Two nodes behind nginx, over HTTPS, set up as the manual says. Requests go to them in turn."""

import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests
from lxml import html as dom

from engine_ext import Engine
from engine_ext.web import Accounts
from tests.postgres_cluster import free_port
from tests.runtime.offices import office, task
from tests.web.clients import PASSWORD

ROOT = Path(__file__).parents[2]
FOR_THE_NORTH = office(
    task("a", name="Check", candidateGroups="north"), task("b", name="Sign"), steps="a > b"
)


def until(condition):
    for _ in range(1200):
        if found := condition():
            return found
        time.sleep(0.05)
    pytest.fail("It did not happen within a minute.")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def started(*command):
    with subprocess.Popen(command, cwd=ROOT) as process:
        try:
            yield process
        finally:
            process.terminate()


class Site:
    def __init__(self, stack, nginx, folder, node_command):
        self.stack, self.folder = stack, folder
        ports = [free_port() for _ in range(3)]
        self.url = f"https://127.0.0.1:{ports[0]}/bpm/"
        self.nodes = [stack.enter_context(started(*node_command(port))) for port in ports[1:]]
        certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        certificate += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        subprocess.run(["openssl", *certificate.split()], cwd=folder, check=True)
        (folder / "nginx.conf").write_text(self._configuration(*ports))
        stack.enter_context(started(nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"))
        until(lambda: all(map(is_listening, ports)))

    def _configuration(self, port, *nodes):
        manual = (ROOT / "docs/web.md").read_text()
        location = re.search(r"^location .*?^}", manual, re.DOTALL | re.MULTILINE)[0]
        buffers = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        return f"""daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path buffers;" for kind in buffers)}
            upstream nodes {{ {" ".join(f"server 127.0.0.1:{node};" for node in nodes)} }}
            server {{
                listen 127.0.0.1:{port} ssl;
                ssl_certificate cert.pem; ssl_certificate_key key.pem;
                add_header X-Node $upstream_addr always;
                {location.replace("127.0.0.1:8000", "nodes")}
            }}
        }}"""

    def person(self):
        session = self.stack.enter_context(requests.Session())
        session.trust_env, session.verify = False, str(self.folder / "cert.pem")
        return Person(session, self.url)


class Person:
    def __init__(self, session, url):
        self.session, self.url = session, url

    def open(self, path):
        self.page = self.session.get(urljoin(self.url, path))
        return self.page

    def press(self, button, **typed):
        shown = dom.fromstring(self.page.text)
        [form, *_] = shown.xpath("//form[.//button[normalize-space()=$name]]", name=button)
        fields, referer = dict(form.form_values()) | typed, {"Referer": self.page.url}
        self.page = self.session.post(urljoin(self.page.url, form.action), fields, headers=referer)
        return self.page


@pytest.fixture
def site(nginx, tmp_path, postgres_url):
    """Its nodes stop before their database goes."""
    with ExitStack() as stack:
        yield lambda node_command: Site(stack, nginx, tmp_path, node_command)


def test_a_login_and_its_forms_hold_on_both_nodes_and_outlive_one(site, postgres_url):
    with Engine(postgres_url) as engine:
        engine.deploy(FOR_THE_NORTH)
        Accounts(engine).users.add("kim", "worker", PASSWORD, groups=["north"])
        case = engine.start("p")
        serve = [sys.executable, "-c", "from engine_ext.cli import main; main()", "serve"]
        serve += ["--db", postgres_url, "--url-prefix", "/bpm", "--trusted-proxy", "127.0.0.1"]
        served = site(lambda port: [*serve, "--port", str(port)])

        kim = served.person()
        kim.open(f"tasks/{case.tasks[0].id}")
        page = kim.press("Log in", name="kim", password=PASSWORD)
        assert page.url == f"{served.url}tasks/{case.tasks[0].id}"
        assert page.history[0].headers["X-Node"] != page.headers["X-Node"]
        assert [(cookie.secure, cookie.path) for cookie in kim.session.cookies] == [(True, "/bpm")]

        served.nodes[0].kill()
        served.nodes[0].wait()
        assert kim.press("Complete the task").url.startswith(served.url)
        [done] = [event for event in engine.history(case.id) if event.kind == "task"]
        assert (done.activity, done.participant) == ("Check", "kim")


def test_a_hosts_people_share_a_task_and_its_handler_runs_once(site, postgres_url, tmp_path):
    app = f"tests.web.intranet:create({postgres_url!r}, {str(tmp_path / 'outbox')!r})"
    gunicorn = [sys.executable, "-m", "gunicorn", "--no-control-socket", "--threads", "2", app]
    served = site(lambda port: [*gunicorn, "--bind", f"127.0.0.1:{port}"])

    def signed_in(name, path):
        person = served.person()
        assert person.open(f"office/{path}").url.startswith(f"{served.url}in?next=")
        person.open(f"sign-in/{name}?next=/bpm/office/{path}")
        return person

    with Engine(postgres_url) as engine:
        engine.deploy(FOR_THE_NORTH)
        case = engine.start("p")
        check = f"tasks/{case.tasks[0].id}"
        assert signed_in("sam", check).page.status_code == 404
        north = [signed_in(name, check) for name in ("kim", "lee")]
        with ThreadPoolExecutor() as at_once:
            pages = list(at_once.map(lambda person: person.press("Complete the task"), north))
        assert sorted(page.ok for page in pages) == [False, True]
        [done] = [event for event in engine.history(case.id) if event.kind == "task"]
        assert done.participant == ("kim" if pages[0].ok else "lee")

        engine.deploy(ROOT / "bpmn/permit/p1.bpmn")
        engine.models.add("permit", ROOT / "models/permit")
        plan = {"mode": "ask", "policy": "always", "untreated": 0, "handler": "notify"}
        engine.adaptations.configure("permit", **plan)
        deadline = engine.clock.now() + timedelta(days=56)
        known = {"kind": "building", "deadline": deadline, "expedite": False}
        permit = engine.start("permit", known, key="APP-17")
        engine.complete(permit.tasks[0].id, {"next_step": "ask"})
        assert signed_in("ada", "process/permit/adaptation").press("Approve").ok
        until((tmp_path / "outbox").exists)
    for node in served.nodes:
        node.terminate()
        node.wait()
    assert (tmp_path / "outbox").read_text() == "APP-17\n"
