import pytest

from tests.forms.support import field, form_data, one_task, with_start_form
from tests.runtime.models import at
from tests.runtime.permits import dates, do, end_of, go, local, permit
from tests.web.visitors import Visitor


@pytest.fixture
def engine(scratch_engine):
    scratch_engine.deploy(permit())
    go(scratch_engine, "01-02")
    return scratch_engine


@pytest.fixture
def owner(host):
    return Visitor(host, "owner")


def test_an_owner_changes_the_calendar_and_the_rule(engine, owner):
    case = engine.start("p")
    page = old_tab = owner.open("/process/p/deadlines")
    assert "it would end with Wed 16 Jan 2030" in page.text
    refused = page.submit("Save the calendar", hours="Mon-Fry 9-17")
    assert (refused.status, refused.typed("Save the calendar")["hours"]) == (422, "Mon-Fry 9-17")
    page = page.submit("Save the calendar", closed="2030-01-03\n2030-01-04")
    assert "it would end with Fri 18 Jan 2030" in page.text
    assert old_tab.submit("Save the calendar", hours="Mon 9-17").status == 409
    page = page.submit("Save the deadline", length="11 working days")
    assert "Paused during Task supply. Extendable once by 5 working days." in page.text
    engine.run_due()
    assert dates(engine, case)[1] == end_of("01-21")


def test_the_case_shows_its_deadline_and_an_old_tab_extends_it_no_further(engine, owner):
    engine.deadlines.define(
        "p", "due", length="2 days", paused_during=["supply"], extension="1 day", extensions=2
    )
    case = engine.start("p")
    assert "it ends with Fri 4 Jan 2030" in owner.open(f"/cases/{case.id}").text
    waiting = do(engine, case, "check", incomplete=True).tasks[0]
    assert "if resumed now" in (page := owner.open(f"/tasks/{waiting.id}")).text
    assert page.root.xpath("//dt/text()") == ["incomplete"]
    page = owner.open(f"/cases/{case.id}/repair")
    assert "if resumed now, it ends with Sat 5 Jan 2030" in page.submit("Extend").text
    assert page.submit("Extend").status == 409
    assert "now ends with Fri 1 Feb 2030" in page.submit("Move", to="2030-02-01").text


def test_a_forms_field_for_a_deadline_is_only_shown(engine, owner, api):
    fields = form_data(field("due", "date", required="true"))
    engine.deploy(("p.bpmn", with_start_form(one_task(fields), fields)), activate=True)
    engine.deadlines.define("p", "due", length="2 days")
    [task] = api.start()["tasks"]
    page = owner.open(f"/tasks/{task['id']}")
    assert "field:due" not in page.typed("Complete the task")
    late = {"variables": {"due": "2099-01-01"}}
    assert "Due" in api.refusal(f"POST /tasks/{task['id']}/complete", late)
    engine.deadlines.move(task["case_id"], "due", "2030-02-01")
    assert "is completed" in page.submit("Complete the task").text


def test_a_repair_does_only_what_its_dry_run_showed(engine, owner):
    case = engine.start("p")
    tried = owner.open(f"/cases/{case.id}/repair").submit("Dry run", step="decide")
    assert "It would withdraw: Task check The case would then wait for: decide" in tried.text
    assert "Nothing has changed yet" in tried.submit("Send the case", step="supply").text
    do(engine, case, "check", incomplete=True)
    refused = tried.submit("Send the case")
    assert (refused.status, at(engine.instance(case.id))) == (409, ["advise", "supply"])
    refused.submit("Dry run").submit("Send the case")
    assert at(engine.instance(case.id)) == ["advise", "decide"]


def test_the_same_over_rest(engine, api):
    case = api.start()
    assert api("PUT /processes/p/calendar", {"zone": "Europe/Amsterdam", "closed": ["2030-01-03"]})
    rule = api("GET /processes/p/deadlines")["items"][0]
    assert api(f"PUT /processes/p/deadlines/{rule.pop('name')}", rule)["length"] == rule["length"]
    address = f"/cases/{case['id']}"
    assert api(f"POST {address}/deadlines/due/extend", {"left": 1})["extensions_left"] == 0
    [state] = api(f"GET {address}/deadlines")["items"]
    assert state["due"] == "2030-01-24T22:59:59.999999Z"
    assert "No holidays" in api.refusal("PUT /processes/p/calendar", {"holidays": "bank"})
    assert "100 years" in api.refusal(f"POST {address}/deadlines/due/move", {"to": "2200-12-31"})
    assert "no date" in api.refusal(f"POST {address}/deadlines/due/move", {"to": "1020-01-01"})
    [timer] = [wait["token"] for wait in case["waits"] if wait["kind"] == "timer"]
    api(f"POST {address}/timers/{timer}/reschedule", {"due": "2030-01-09T10:00"})
    assert api(f"POST {address}/send-to", {"step": "decide", "dry_run": True})["dry_run"]
    assert dates(engine, engine.instance(case["id"]))[2] == local("01-09")
