"""A form acts once and on what its page showed, and what was typed is never lost."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from engine_ext import Engine
from engine_ext.web import Accounts, User
from engine_ext.web.accounts import Throttled
from engine_ext.web.accounts.throttle import Throttle
from engine_ext.web.pages import wording
from tests.runtime.models import chain
from tests.web.clients import PASSWORD, PREFIX, Browser, accounts_of, mount
from tests.web.visitors import Page, Visitor

TYPED = "note = Looked at the roof"


@pytest.fixture
def engine(scratch_engine):
    scratch_engine.deploy(chain("a", "b"), label="A")
    return scratch_engine


@pytest.fixture
def kim(host):
    return Visitor(host)


def test_a_reload_repeats_no_action_but_a_refused_form_can_be_sent_again(kim, host, engine):
    page = kim.open("/tokens")
    assert page.submit("Make token", name="erp", days="0").status == 422
    assert page.submit("Make token", name="erp", days="0").status == 422
    assert "Copy the token" in page.submit("Make token", name="erp", days="30.0").text
    assert "sent already" in page.submit("Make token", name="erp", days="30.0").text
    [token] = accounts_of(host).tokens.list()
    assert token.expires_at - token.created_at == timedelta(days=30)

    page = kim.open("/process/p/start")
    page.submit("Start the case")
    again = page.submit("Start the case")
    assert (again.status, len(engine.cases.search())) == (409, 1)
    again.submit("Start the case")
    assert len(engine.cases.search()) == 2


def test_an_expired_token_says_so(kim, host):
    accounts_of(host).tokens.create("administrator", "erp", lifetime=timedelta(hours=1))
    assert "Expired" not in kim.open("/tokens").text
    accounts_of(host).tokens.create("administrator", "brief", lifetime=timedelta(microseconds=1))
    assert "Expired" in kim.open("/tokens").text


def test_a_new_password_lifts_a_lock_out(engine, clock):
    accounts = Accounts(engine, clock=clock)
    accounts.users.add("lee", "worker")
    for _ in range(5):
        Throttle(engine.db, clock).attempt("Lee", "desk")
    with pytest.raises(Throttled):
        accounts.log_in("lee", PASSWORD, "desk")
    accounts.users.set_password("lee", PASSWORD)
    assert accounts.log_in("lee", PASSWORD, "desk")


def test_an_old_tab_is_refused_and_shows_what_is_saved_by_now(kim, engine):
    engine.ppis.define("p", "time", target="P2D")
    page = kim.open("/process/p/ppis/define?name=time")
    page = page.submit("Save", target="5 lightyears")
    engine.ppis.define("p", "time", target="P3D")
    page = page.submit("Preview", target="5 days").submit("Save")
    assert (page.status, engine.ppis.get("p", "time").fixed_target) == (409, 3 * 86_400)
    assert page.root.xpath("//*[contains(@class, 'stored')]/text()") == ["Saved at present: 3 days"]
    page.submit("Save")
    assert engine.ppis.get("p", "time").fixed_target == 5 * 86_400


def test_typing_outlives_the_login(kim, engine):
    case = engine.start("p")
    form = kim.open(f"/tasks/{case.tasks[0].id}")
    engine.db.execute("DELETE FROM credentials")
    page = form.submit("Complete the task", variables=TYPED)
    assert (page.status, "nothing was saved" in page.text, TYPED in page.text) == (401, True, True)
    page = page.submit("Log in", name="administrator", password="not the password")
    page = page.submit("Log in", name="administrator", password=PASSWORD)
    assert PASSWORD not in page.source
    assert engine.instance(case.id).variables == {}
    page.submit("Send it again")
    assert engine.instance(case.id).variables == {"note": "Looked at the roof"}


def test_typing_outlives_the_hosts_login(engine):
    users = [User("kim", "owner")]
    browser = Browser(mount(engine, identify=lambda: users[-1], login_url="/enter"))
    form = Page(browser, browser.get("/process/p/start"))
    users.append(None)
    page = form.submit("Start the case", variables=TYPED)
    assert page.root.xpath("//a[@target]/@href") == ["/enter?next=%2Fprocesses%2F"]
    users.pop()
    page.submit("Send it again")
    assert engine.instance(1).variables == {"note": "Looked at the roof"}


@pytest.mark.parametrize("origin", ["http://localhost", "http://elsewhere.test"])
def test_a_form_from_before_the_login_is_offered_again_only_if_it_is_ours(kim, engine, origin):
    typed = kim.open("/process/p/start").typed("Start the case") | {"csrf_token": "old"}
    answer = kim.client.post(f"{PREFIX}/process/p/start", data=typed, headers={"Origin": origin})
    assert answer.status_code == 400
    assert ("Send it again" in answer.text) == ("localhost" in origin)


def test_a_task_that_another_has_completed_says_who_and_keeps_the_text(kim, engine):
    case = engine.start("p", key="APP-17")
    form, case_page = kim.open(f"/tasks/{case.tasks[0].id}"), kim.open(f"/cases/{case.id}")
    case = engine.complete(case.tasks[0].id, by="lee")
    engine.complete(case.tasks[0].id, by="max")
    page = form.submit("Complete the task", variables=TYPED)
    assert "Task a was completed by lee just now. APP-17 is completed" in page.text
    assert (page.text.count(TYPED), "max" in page.text) == (1, False)
    assert page.root.xpath("//main//a[.='APP-17']/@href")[0] == f"{PREFIX}/cases/{case.id}"

    assert TYPED in case_page.submit("Set variables", variables=TYPED).text
    engine.erasure.erase(case.id)
    assert TYPED in case_page.submit("Set variables", variables=TYPED).text


def test_a_field_that_is_out_of_sight_refuses_no_ppi(kim, engine):
    kim.open("/process/p/ppis/define").submit("Save", ppi="time", default="none of these")
    assert engine.ppis.get("p", "time").default is None


def test_rounding_never_changes_a_setting_or_hides_a_miss(kim, engine):
    engine.ppis.define("p", "uptime", variable="uptime", better="higher", target=99.95)
    assert "at least 99.95." in kim.open("/process/p/ppis").text
    assert [wording.exact(share, "share") for share in (0.025, 0.125, 0.07)] == [
        "2.5%",
        "12.5%",
        "7%",
    ]
    assert [wording.measured(value, "", 99.95) for value in (99.9571, 87.654)] == ["99.96", "87.7"]
    assert wording.measured(56 * 86_400 + 60, "seconds", 56 * 86_400) == "56 days 1 minute"


def test_a_form_that_two_nodes_get_at_once_acts_once(database_url):
    with Engine(database_url) as one, Engine(database_url) as other, ThreadPoolExecutor(2) as pool:
        one.deploy(chain("a"))
        kim, twin = Visitor(mount(one)), Browser(mount(other))
        typed = kim.open("/process/p/start").typed("Start the case")
        cookie = kim.client.get_cookie("engine_ext", path=PREFIX)
        twin.client.set_cookie(cookie.key, cookie.value, path=PREFIX)
        answers = pool.map(lambda each: each.post("/process/p/start", **typed), [kim, twin])
        assert sorted(answer.status_code for answer in answers) == [302, 409]
        assert len(one.cases.search()) == 1
