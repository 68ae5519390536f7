import logging
import re
import threading

import pytest
from flask import Flask, g, redirect, request, session
from flask_wtf import CSRFProtect

from engine_ext import Engine, InvalidInput
from engine_ext.web import EngineExt, User, create_app
from tests.runtime.models import chain, service
from tests.web.clients import PASSWORD, PREFIX, Api, Browser, accounts_of, mount, upload


@pytest.fixture
def kim(host):
    accounts_of(host).users.add("kim", "owner", PASSWORD)
    browser = Browser(host)
    assert browser.log_in("kim").location == f"{PREFIX}/"
    return browser


def test_the_first_start_announces_a_link_that_makes_the_administrator(scratch_engine, caplog):
    with caplog.at_level(logging.WARNING):
        browser = Browser(mount(scratch_engine))
    [link] = re.findall(rf"{PREFIX}(/setup\S+)", caplog.text)
    assert browser.post("/setup?code=guess", name="eve", password=PASSWORD).status_code == 404
    assert browser.post(link, name="kim", password=PASSWORD).status_code == 302
    assert browser.get("/api/me").json == {"name": "kim", "role": "administrator"}
    assert browser.get(link).status_code == 404
    caplog.clear()
    mount(scratch_engine)
    assert not caplog.text


def test_the_host_keeps_its_routes_cookie_and_error_pages(scratch_engine):
    host = Flask("host")
    host.secret_key = "the host's own"
    host.add_url_rule("/", "home", lambda: session.setdefault("visitor", "yes"))
    host.register_error_handler(404, lambda error: ("the host's 404", 404))
    extension = EngineExt(worker=False)
    extension.init_app(host, engine=scratch_engine, url_prefix="bpm/engine/")
    client = host.test_client()
    assert extension.url_prefix == "/bpm/engine"
    assert client.get("/").headers["Set-Cookie"].startswith("session=")
    assert "Content-Security-Policy" not in client.get("/").headers
    assert client.get("/bpm/engineer").text == "the host's 404"

    page = client.get("/bpm/engine/login", base_url="https://localhost")
    cookie = set(page.headers["Set-Cookie"].split("; ")[1:])
    assert cookie == {"Secure", "HttpOnly", "Path=/bpm/engine", "SameSite=Lax"}
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert page.headers["Cache-Control"] == "no-store"
    assert client.get("/bpm/engine/api/openapi.json").json["servers"] == [
        {"url": "/bpm/engine/api"}
    ]


def test_a_wrong_mount_says_what_to_do(scratch_engine):
    with pytest.raises(InvalidInput, match="engine="):
        EngineExt(Flask("host"))
    with pytest.raises(InvalidInput, match="create_app"):
        mount(scratch_engine, url_prefix="/")


def test_a_login_holds_on_another_node_until_logging_out(kim, scratch_engine):
    elsewhere = Browser(mount(scratch_engine))
    cookie = kim.client.get_cookie("engine_ext", path=PREFIX)
    elsewhere.client.set_cookie(cookie.key, cookie.value, path=PREFIX)
    assert elsewhere.name() == "kim"
    kim.post("/logout")
    assert elsewhere.name() is None


def test_a_cookie_changes_nothing_without_the_csrf_token(kim, scratch_engine):
    scratch_engine.deploy(chain("a"))
    start = f"{PREFIX}/api/processes/p/cases"
    assert kim.client.post(start).status_code == 400
    assert kim.client.post(start, headers={"Authorization": "Bearer x"}).status_code == 401
    assert kim.client.post(f"{PREFIX}/logout").status_code == 400
    assert scratch_engine.cases.search() == []
    assert kim.client.post(start, headers={"X-CSRFToken": kim.csrf()}).status_code == 201


def test_logging_in_leads_back_but_never_to_another_site(kim):
    def after_login(wanted):
        return kim.post(f"/login?next={wanted}", name="kim", password=PASSWORD).location

    assert after_login(f"{PREFIX}/tokens") == f"{PREFIX}/tokens"
    for elsewhere in (
        "//example.org",
        "/%5Cexample.org",
        "/%09/example.org",
        "https://example.org",
    ):
        assert after_login(elsewhere) == f"{PREFIX}/"


def test_the_sixth_wrong_password_is_throttled(host):
    browser = Browser(host)
    assert [browser.log_in("kim").status_code for _ in range(6)] == [422] * 5 + [429]


def test_a_token_opens_the_api_only(api):
    page = api.client.get(f"{PREFIX}/tokens", headers={"Authorization": f"Bearer {api.token}"})
    assert page.location.startswith(f"{PREFIX}/login?next=")


def test_the_hosts_login_replaces_ours(scratch_engine):
    host = Flask("host")
    host.secret_key = "the host's own"
    CSRFProtect(host)
    host.add_url_rule("/enter/<name>", "enter", lambda name: session.setdefault("name", name))

    @host.before_request
    def load_user():
        g.name = session.get("name")
        return redirect("/locked") if g.name == "locked" and request.endpoint is None else None

    mount(
        scratch_engine,
        host,
        identify=lambda: User(g.name, "owner") if g.name else None,
        login_url="/enter",
    )
    browser, locked = Browser(host), Browser(host)
    assert browser.get("/tokens?a=1").location == "/enter?next=%2Fprocesses%2Ftokens%3Fa%3D1"
    assert browser.get("/login").status_code == browser.get("/setup").status_code == 404

    browser.client.get("/enter/kim")
    assert browser.post("/api/deployments", files=upload(chain("a"))).status_code == 422
    headers, form = {"X-CSRFToken": browser.csrf()}, {"files": upload(chain("a"))}
    deployed = browser.client.post(f"{PREFIX}/api/deployments", data=form, headers=headers)
    assert deployed.json["deployed_by"] == "kim"
    assert browser.client.post(f"{PREFIX}/api/processes/p/cases").status_code == 400
    assert browser.get("/users").status_code == 403
    assert Api(host, "worker")("GET /me")["name"] == "worker"

    locked.client.get("/enter/locked")
    assert locked.name() is None


def test_the_hosts_bearer_token_spares_csrf_only_outside_a_browser(scratch_engine):
    def identify():
        return User("erp", "worker") if request.authorization.token == "the-hosts" else None

    scratch_engine.deploy(chain("a"))
    client = mount(scratch_engine, identify=identify).test_client()
    start, bearer = f"{PREFIX}/api/processes/p/cases", {"Authorization": "Bearer the-hosts"}
    assert client.post(start, headers=bearer).status_code == 201
    assert client.post(start, headers=bearer | {"Origin": "null"}).status_code == 400


def test_a_view_without_a_role_is_closed_to_everyone(host):
    host.extensions["engine_ext"].app.add_url_rule("/api/forgotten", "forgotten", lambda: "data")
    assert "names no role" in Api(host).refusal("GET /forgotten", status=403)


def test_bodies_are_limited_by_who_sends_them_and_what_for(scratch_engine):
    host = mount(scratch_engine, max_log_bytes=2**20)
    api = Api(host)
    assert Browser(host).log_in("x" * 70_000).status_code == 413
    too_long = {"environ_overrides": {"CONTENT_LENGTH": str(33 * 2**20)}, "status": 413}
    assert "32 MB" in api.refusal("POST /messages", {}, **too_long)
    form = b'--b\r\nContent-Disposition: form-data; name="log"; filename="a"\r\n\r\n' + b"x" * 2**20
    log = {"data": form, "content_type": "multipart/form-data; boundary=b", "status": 413}
    assert "1 MB" in api.refusal("POST /processes/p/log", **log)


def test_an_unforeseen_failure_tells_nothing(api, scratch_engine):
    scratch_engine.db.execute("DROP TABLE audit")
    assert "audit" not in api.refusal("GET /audit", status=500)


def test_a_locked_database_asks_to_try_again(tmp_path, monkeypatch):
    monkeypatch.setattr("engine_ext.db.sqlite.LOCK_TIMEOUT", 0.01)
    with Engine(tmp_path / "a.db") as engine, Engine(tmp_path / "a.db") as other:
        api = Api(mount(engine))
        engine.deploy(chain("a"))
        with other.db.transaction():
            response = api.send("POST /processes/p/cases")
            assert api("GET /cases")["items"] == []
        assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
        assert api.start()


def test_health_needs_no_login_and_follows_the_database(engine):
    client = create_app(engine, worker=False).test_client()
    assert client.get("/health").json == {"status": "ok"}
    engine.close()
    assert client.get("/health").status_code == 503


@pytest.mark.parametrize("worker", [True, False])
def test_the_worker_runs_unless_it_is_turned_off(tmp_path, worker):
    with Engine(tmp_path / "a.db") as engine:
        handled = threading.Event()
        engine.services.handler("payments")(lambda work: handled.set())
        engine.deploy(service())
        engine.start("p")
        mount(engine, worker=worker).test_client().get(f"{PREFIX}/health")
        assert handled.wait(30 if worker else 0.2) == worker
