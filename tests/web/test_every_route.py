"""Walks the URL map, so a new page or call is tested without being listed."""

import html
import re
from pathlib import Path

import pytest

from engine_ext import Engine
from engine_ext.web import api
from engine_ext.web.access import access_of
from engine_ext.web.accounts import ROLES
from tests.runtime.models import snapshot
from tests.web.clients import PASSWORD, PREFIX, Browser, accounts_of, mount
from tests.web.populated import MARKUP, populate

# The manual's table of roles, told apart from the code that it checks.
PUBLIC = r"/login|/setup|/health|/api/docs.*|/api/openapi\.json|(/\w+)?/static/.*"
ADMINISTRATORS = (
    r".* /(api/)?(users|groups).*|.* /api/tokens.*|DELETE /api/cases/<\w+:\w+>"
    r"|P.*/(retention|erase)"
)
OWNERS_READ = r"GET .*/(audit|log|export|analys[ei]s)(\W.*)?"
OWN_ACCOUNT = r"POST /(logout|password|tokens.*)"
WORK = (
    r"POST .*/(cases|start|claim|release|complete|error|fail|work|messages|signals|events)"
    r"|POST /api/conditions"
    r"|POST .*/(route|finish|<any\(messages, signals\):\w+>)|PUT /api/cases/.*/ppis/.*"
)


def least_role(address):
    for pattern, role in [
        (ADMINISTRATORS, "administrator"),
        (OWNERS_READ, "owner"),
        (f"GET .*|{OWN_ACCOUNT}", "viewer"),
        (WORK, "worker"),
    ]:
        if re.fullmatch(pattern, address):
            return role
    return "owner"


def calls(app, values):
    """Reading comes first, and what deletes or logs out last."""
    urls = app.url_map.bind("localhost")
    found = []
    for rule in app.url_map.iter_rules():
        parts = {name: values.get(name, 1) for name in rule.arguments}
        if not re.fullmatch(PUBLIC, rule.rule):
            for method in rule.methods - {"HEAD", "OPTIONS"}:
                path = re.sub(r"<any\(\W?(\w+).*?>", r"\1", rule.rule)
                path = re.sub(r"<(?:\w+:)?(\w+)>", lambda m, p=parts: str(p[m[1]]), path)
                endpoint, _ = urls.match(path, method)
                found.append((method, path, rule.rule, access_of(app, endpoint)))
    return sorted(found, key=lambda c: (c[0] != "GET", "logout" in c[1], c[0] == "DELETE"))


@pytest.fixture
def app(host):
    return host.extensions["engine_ext"].app


def test_every_route_names_a_role_that_the_manual_allows(app):
    public = {r.rule for r in app.url_map.iter_rules() if not access_of(app, r.endpoint).role}
    assert {rule for rule in public if not re.fullmatch(PUBLIC, rule)} == set()
    too_open = [
        f"{method} {rule}"
        for method, _, rule, access in calls(app, {})
        if ROLES.index(access.role) < ROLES.index(least_role(f"{method} {rule}"))
    ]
    assert too_open == []


@pytest.mark.parametrize("role", [None, *ROLES])
def test_each_role_gets_what_it_may_and_changes_nothing_else(host, app, scratch_engine, role):
    values = populate(scratch_engine, accounts_of(host))
    browser = Browser(host)
    if role:
        accounts_of(host).users.add("kim", role, PASSWORD)
        browser.log_in("kim")
    headers = {"X-CSRFToken": browser.csrf()}
    allowed = ROLES[: ROLES.index(role) + 1] if role else ()

    def send(method, path):
        return browser.client.open(PREFIX + path, method=method, headers=headers, buffered=True)

    before, everything = snapshot(scratch_engine), calls(app, values)
    for method, path, _, access in everything:
        if access.role not in allowed:
            response = send(method, path)
            if role or path.startswith("/api/"):
                hidden = role == "worker" and re.search(
                    "/(messages|incidents)/", path
                )  # of no case
                assert response.status_code == (404 if hidden else 403 if role else 401), path
            else:
                assert response.location.startswith(f"{PREFIX}/login?"), (method, path)
    assert snapshot(scratch_engine) == before

    shown = ""
    for method, path, _, access in everything:
        if access.role in allowed:
            response = send(method, path)
            # What a worker is refused beyond that is in test_other_teams.py.
            refused = (401, 405, 500) if role == "worker" else (401, 403, 405, 500)
            assert response.status_code not in refused, (method, path)
            assert "default-src 'self'" in response.headers["Content-Security-Policy"]
            if response.mimetype not in ("application/json", "application/zip", "text/csv"):
                assert MARKUP[:9] not in response.text, (method, path)
                shown += response.text
    assert ("&lt;x-markup" in shown) == bool(role)


def test_markup_stays_text_on_every_page_that_a_link_leads_to(engine):
    host = mount(engine)
    populate(engine, accounts_of(host))
    accounts_of(host).users.add("kim", "administrator", PASSWORD)
    browser = Browser(host)
    browser.log_in("kim")
    seen, waiting = {"/"}, ["/"]
    while waiting:
        page = browser.get(path := waiting.pop(), follow_redirects=True)
        assert page.status_code == 200, path
        if page.mimetype == "text/html":
            assert MARKUP[:9] not in page.text, path
            targets = re.findall(rf'href="{PREFIX}(/[^"]*)', page.text)
            links = {html.unescape(target).partition("#")[0] for target in targets}
            waiting += links - seen
            seen |= links
    assert any("x-markup" in path for path in seen)


def test_reading_never_takes_the_write_lock(tmp_path, clock, monkeypatch):
    monkeypatch.setattr("engine_ext.db.sqlite.LOCK_TIMEOUT", 0.01)
    with Engine(tmp_path / "a.db", clock=clock, durability="normal") as engine:
        host = mount(engine)
        values = populate(engine, accounts_of(host))
        accounts_of(host).users.add("kim", "administrator", PASSWORD)
        browser = Browser(host)
        browser.log_in("kim")
        everything = calls(host.extensions["engine_ext"].app, values)
        with Engine(tmp_path / "a.db") as other, other.db.transaction():
            paths = [path for method, path, _, _ in everything if method == "GET"]
            waiting = [path for path in paths if browser.get(path).status_code == 503]
    # An export is audited.
    assert "/api/processes/p/log" in waiting
    assert [path for path in waiting if not re.search(r"/(log|export)\b", path)] == []


def test_the_manual_lists_every_call_with_its_role():
    manual = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `([A-Z]+ /\S+)` \| (\w+) \|", manual, re.MULTILINE)
    assert sorted(listed) == sorted((f"{r.method} {r.path}", r.role) for r in api.ROUTES)
