"""Users with groups, the inbox and assigning, over REST and on the pages."""

from datetime import timedelta

import pytest

from engine_ext import Conflict, InvalidInput
from engine_ext.web import User
from tests.runtime.models import PAID, catching, chain, service
from tests.runtime.offices import each, element, four_eyes, lanes, office, task
from tests.web.clients import Api, Browser, accounts_of, mount, upload
from tests.web.visitors import Visitor

REVIEWED = office(
    task("a", name="Check ${starter}", candidateGroups="north", dueDate="P1D", priority="80"),
    task("b", four_eyes("a"), name="Review", candidateGroups="north"),
    steps="a > b",
)


@pytest.fixture
def host(engine):
    engine.deploy(REVIEWED)
    return mount(engine)


def worker(host, name, *groups):
    return Api(host, "worker", name, groups=groups)


def test_a_task_goes_from_the_team_to_its_holder_to_other_eyes(host, api):
    kim, lee = worker(host, "Kim", "North"), worker(host, "lee", "north")
    worker(host, "sam", "south")
    assert kim("GET /me") == {"name": "Kim", "role": "worker", "groups": ["North"]}
    [first] = api.start()["tasks"]
    assert (first["name"], first["candidates"]) == ("Check administrator", {"groups": ["north"]})
    check = f"/tasks/{first['id']}"
    assert "not open to administrator" in api.refusal(f"POST {check}/complete", status=403)

    kim(f"POST {check}/claim")
    assert kim("GET /inbox") == {"mine": 1, "mine_overdue": 0, "teams": 0, "teams_overdue": 0}
    assert lee("GET /tasks?view=teams")["items"] == []
    assert "held by Kim" in lee.refusal(f"POST {check}/complete", status=409)
    assert "held by Kim" in lee.refusal(f"POST {check}/error", {"code": "X"}, status=409)
    assert "not open to sam" in api.refusal(f"PUT {check}/assignee", {"assignee": "SAM"})
    assert "Did you mean 'lee'" in api.refusal(f"PUT {check}/assignee", {"assignee": "leee"})
    assert api(f"PUT {check}/assignee", {"assignee": " LEE"})["assignee"] == "lee"

    review = f"/tasks/{lee(f'POST {check}/complete')['tasks'][0]['id']}"
    assert "four-eyes" in lee.refusal(f"POST {review}/complete", status=403)
    assert "four-eyes" in api.refusal(f"PUT {review}/assignee", {"assignee": "lee"})
    assert kim(f"POST {review}/complete")["status"] == "completed"


@pytest.mark.parametrize(
    ("address", "body", "freed"),
    [
        ("DELETE /users/KIM", None, True),
        ("PUT /users/kim/groups", {"groups": ["south"]}, True),
        ("PUT /users/kim/role", {"role": "viewer"}, True),
        ("PUT /users/kim/processes", {"processes": ["q"]}, True),
        ("PUT /users/kim/groups", {"groups": ["south", "north"]}, False),
    ],
)
def test_tasks_are_freed_when_their_holder_can_no_longer_do_them(host, api, address, body, freed):
    check = f"/tasks/{api.start()['tasks'][0]['id']}"
    worker(host, "Kim", "north")(f"POST {check}/claim")
    assert api.send(address, body).status_code < 300
    assert api(f"GET {check}")["assignee"] == (None if freed else "Kim")


def test_a_lane_stays_closed_when_its_last_member_leaves(host, api, engine):
    engine.deploy(office(task("a"), lanes(Desk="a"), process="q"))
    case = f"GET /cases/{api.start('q')['id']}"
    sam = worker(host, "sam", "south")
    sam(case)
    worker(host, "kim", "DESK")
    sam.refusal(case, status=404)
    assert "kim" in api.refusal("DELETE /groups/desk", status=409)
    api("DELETE /users/kim", status=204)
    sam.refusal(case, status=404)
    assert api("GET /groups")["items"] == ["DESK", "south"]
    api("DELETE /groups/desk", status=204)
    sam(case)


def test_a_hosts_users_bring_their_groups(engine):
    engine.deploy(REVIEWED)
    present = [User("Kim", "worker", groups={"north"})]
    host = mount(engine, identify=lambda: present[0])
    browser, api = Browser(host), Api(host)
    assign = f"PUT /tasks/{api.start()['tasks'][0]['id']}/assignee"
    assert "not open to kim" in api.refusal(assign, {"assignee": "kim"})
    assert len(browser.get("/api/tasks").json["items"]) == 1
    assert api(assign, {"assignee": "kim"})["assignee"] == "Kim"
    present[0] = User("Kim", "worker", groups=["south"])
    assert browser.get("/api/tasks").json["items"] == []
    assert engine.tasks.list()[0].assignee is None
    engine.tasks.assign(engine.tasks.list()[0].id, "kim")
    accounts_of(host).directory.forget("KIM")
    assert engine.tasks.list()[0].assignee is None


def test_a_system_serves_all_teams_and_does_none_of_their_tasks(host, engine):
    fee = element("serviceTask", "a", topic="payments"), task("b", candidateGroups="north")
    engine.deploy(office(*fee, steps="a > b", process="q", roots=PAID))
    erp, clerk = Api(host, "system"), worker(host, "clerk")
    engine.start("q")
    assert clerk("POST /work", {"topics": ["payments"]}, status=403)
    [work] = erp("POST /work", {"topics": ["payments"]})["items"]
    [left] = erp(f"POST /tasks/{work['task']['id']}/complete")["tasks"]
    erp.refusal(f"POST /tasks/{left['id']}/complete", status=403)


def test_a_workers_token_goes_on_serving_diagrams_without_teams(host, engine):
    engine.deploy(service(), process="p", label="old")
    engine.deploy(catching("message", process="mail"))
    engine.deploy(office(element("serviceTask", "a", topic="payments"), process="robots"))
    erp = worker(host, "erp")
    engine.start("robots")
    engine.start("p", version="old")  # its other version has teams
    [work] = erp("POST /work", {"topics": ["payments"]})["items"]
    assert erp(f"POST /tasks/{work['task']['id']}/complete")["process"] == "robots"
    assert erp("POST /messages", {"name": "paid", "key": "early"})["status"] == "kept"
    case = engine.complete(engine.start("mail", key="early").tasks[0].id)
    assert [each.element for each in case.tasks] == ["b"]
    events = {"events": [{"case": "outside", "activity": "a"}]}
    erp("POST /processes/mail/events", events)
    erp.refusal("POST /processes/p/events", events, status=403)


def test_an_owner_of_one_process_runs_that_one(host, engine):
    engine.deploy(chain("a", process="q"))
    owner = Api(host, "owner", processes=["q"])
    assert [each["id"] for each in owner("GET /processes")["items"]] == ["q"]
    owner(f"POST /cases/{owner.start('q')['id']}/cancel")
    owner.refusal("POST /processes/p/cases", status=404)
    assert owner.deploy(chain("b", process="q"))["process"] == "q"
    calling = office('<callActivity id="a" calledElement="p"/>', process="q")
    for address in ("POST /deployments", "POST /deployments/check"):
        for other in ("p", "new"):
            owner.refusal(address, data={"files": upload(chain("b", process=other))}, status=403)
        assert "'p' is missing" in owner.send(address, data={"files": upload(calling)}).text
    assert "Name a process" in owner.refusal("GET /audit", status=403)
    assert {each["process"] for each in owner("GET /audit?process=q")["items"]} == {"q"}


@pytest.mark.parametrize(
    "rights",
    [{"groups": "north"}, {"groups": [" "]}, {"groups": [7]}, {"groups": None}, {"processes": "p"}],
)
def test_bad_groups_and_processes_are_refused(rights):
    with pytest.raises(InvalidInput):
        User("kim", "worker", **rights)


def test_an_administrator_cannot_be_limited(scratch_engine):
    users = accounts_of(mount(scratch_engine)).users
    users.add("kim", "owner", processes=["p"])
    with pytest.raises(InvalidInput, match="cannot be limited"):
        users.set_role("kim", "administrator")
    with pytest.raises(Conflict):
        users.add("KIM", "worker", groups=["north"])
    assert (users.get("kim").role, scratch_engine.teams.groups()) == ("owner", [])


def test_the_inbox_page_shows_what_is_due_and_whose_it_is(scratch_engine, clock):
    engine = scratch_engine
    engine.deploy(REVIEWED)
    engine.deploy(office(task("a", each("bodies"), candidateGroups="north"), process="q"))
    host = mount(engine)
    admin, kim = Visitor(host), Visitor(host, "worker")
    check = engine.start("p", by="Ola").tasks[0].id
    engine.start("q", {"bodies": ["Fire brigade", "Water"]})
    clock.advance(timedelta(days=2))
    assert "No task is waiting" in kim.open("/").text

    users = admin.open("/users")
    assert "Choose 'Only these'" in users.submit("Save", place=1, processes="p").text
    assert "north 1 member" in users.submit("Save", place=1, groups="north").text
    inbox = kim.open("/tasks?view=teams").text
    assert "Mine (0) My teams (3) 1 overdue" in inbox
    assert inbox.index("Check Ola Overdue Priority 80") < inbox.index("1 of 2: Fire brigade")
    kim.open(f"/tasks/{check}").submit("Take this task")
    assert "Fire brigade" not in kim.open("/tasks?view=mine").text
    page = admin.open(f"/tasks/{check}")
    assert "held by worker" in page.text
    assert "Complete the task" not in page.text
    assert page.root.xpath("//datalist/option/@value") == ["administrator", "worker"]

    kim.open(f"/tasks/{check}").submit("Complete the task")
    assert "Review Needs other eyes" in kim.open("/tasks").text
    review = kim.open(f"/tasks/{engine.tasks.list(element='b')[0].id}").text
    assert "four-eyes rule" in review
    assert "Take this task" not in review
