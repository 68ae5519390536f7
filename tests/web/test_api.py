import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from tests.runtime.models import ENDS, catching, chain, gateway, model, service
from tests.web.clients import PASSWORD, Api, Browser, mount, upload

LOG = (
    "Log.csv",
    b"Ticket;Step;When\n"
    b"1;=Open;02.01.2030 10:00\n1;Close;13.01.2030 10:00\n2;=Open;14.01.2030 09:00",
)
COLUMNS = json.dumps({"case": "Ticket", "activity": "Step", "timestamp": "When"})


def elements(case):
    return [task["element"] for task in case["tasks"]]


def test_a_case_from_deployment_to_erasure(engine):
    host = mount(engine)
    api, worker = Api(host), Api(host, "worker")
    assert api.deploy(gateway(), label="2030/A")["active"]
    case = worker.start(variables={"amount": 5}, key="APP-1")
    assert worker.start(key="APP-1")["id"] == case["id"]
    at, task = f"/cases/{case['id']}", f"/tasks/{case['tasks'][0]['id']}"

    assert worker(f"POST {task}/claim")["assignee"] == "worker"
    assert "held by worker" in api.refusal(f"POST {task}/release", status=409)
    assert len(api("GET /tasks?assignee=worker")["items"]) == 1
    assert worker(f"POST {task}/release")["assignee"] is None
    api("POST /users", {"name": "lee", "role": "worker"}, status=201)
    assert api(f"PUT {task}/assignee", {"assignee": "LEE"})["assignee"] == "lee"
    assert "held by lee" in worker.refusal(f"POST {task}/complete", status=409)
    api(f"PUT {task}/assignee", {"assignee": None})
    assert api("GET /processes/p/versions/2030/A/elements")["tokens"] == {"a": 1}
    assert api(f"POST {at}/suspend")["status"] == "suspended"
    worker.refusal(f"POST {task}/complete", status=409)
    api(f"POST {at}/resume")
    assert elements(worker(f"POST {task}/complete", {"variables": {"urgent": True}})) == ["fast"]
    assert "not open" in worker.refusal(f"POST {task}/complete", status=409)
    assert api(f"PUT {at}/priority", {"priority": 3})["priority"] == 3
    changed = api(f"PATCH {at}/variables", {"variables": {"amount": 6}})
    assert changed["variables"] == {"amount": 6, "urgent": True}

    done = [e for e in api(f"GET {at}/history")["items"] if e["kind"] == "task"]
    assert [(event["element"], event["participant"]) for event in done] == [("a", "worker")]
    assert api(f"POST {at}/cancel", {"reason": "withdrawn"})["status"] == "cancelled"
    counts = api("GET /processes/p/counts")["items"]
    assert counts == [{"version": "2030/A", "status": "cancelled", "cases": 1}]
    api(f"DELETE {at}", status=204)
    api.refusal(f"GET {at}", status=404)
    assert api("GET /audit?limit=1")["items"][0]["by"] == "administrator"


def test_versions_are_checked_activated_and_migrated_to(api):
    broken = model(ENDS, "start > nowhere")
    checked = api("POST /deployments/check", data={"files": upload(broken)})
    refused = api("POST /deployments", data={"files": upload(broken)}, status=422)
    assert checked["problems"] == refused["problems"] != []
    assert api("GET /processes")["items"] == []

    api.deploy(chain("a"), label="A")
    case = api.start()
    assert not api.deploy(chain("b"), label="B")["active"]
    assert api("POST /processes/p/versions/B/activate")["active"]
    assert api.send("GET /processes/p/versions/A/bpmn").data == chain("a")[1]
    assert "Task a" in api("GET /processes/p/versions/A/svg")

    move = {"to": "B", "mapping": {"a": "b"}, "cases": [case["id"]]}
    assert api("POST /processes/p/migrations", move | {"dry_run": True})["items"][0]["moved"]
    assert api(f"GET /cases/{case['id']}")["version"] == "A"
    api("POST /processes/p/migrations", move)
    assert elements(api(f"GET /cases/{case['id']}")) == ["b"]

    api("PUT /processes/p/retention", {"period": "P30D"}, status=204)
    assert api("GET /processes/p/retention") == {"period": "P30D"}


def test_an_outside_worker_leases_fails_and_completes(api):
    api.deploy(service())
    api.start(variables={"due": {"$": "date", "v": "2030-01-31"}})
    api.start()
    lease = {"topics": ["payments"], "lease": "PT1M"}
    first, second = api("POST /work", lease)["items"]
    assert first["variables"] == {"due": {"$": "date", "v": "2030-01-31"}}
    assert api("POST /work", lease)["items"] == []
    declined = api(f"POST /tasks/{second['task']['id']}/error", {"code": "NO_FUNDS"})
    assert elements(declined) == ["declined"]

    task = f"/tasks/{first['task']['id']}"
    api(f"POST {task}/fail", {"message": "Bank is down", "retries": {"times": 0}}, status=204)
    [incident] = api("GET /incidents")["items"]
    assert incident["message"] == "Bank is down"
    api.refusal(f"POST /incidents/{incident['id']}/dismiss", status=409)
    api(f"POST /incidents/{incident['id']}/retry", status=204)
    assert len(api("GET /incidents?resolved=true")["items"]) == 1
    assert api("POST /work", lease)["items"][0]["idempotency_key"] == first["idempotency_key"]
    assert elements(api(f"POST {task}/complete")) == ["done"]


def test_messages_and_signals(api):
    api.deploy(catching("message"))
    api.deploy(catching("signal", "q"))
    early, waiting, listening = api.start(key="early"), api.start(key="late"), api.start("q")
    for repeat in (False, True):
        receipt = api("POST /messages", {"name": "paid", "key": "early", "id": "m1"})
        assert receipt == {"id": 1, "status": "kept", "case": None, "repeat": repeat}
    assert [each["key"] for each in api("GET /messages")["items"]] == ["early"]
    assert elements(api(f"POST /tasks/{early['tasks'][0]['id']}/complete")) == ["b"]
    for case in (waiting, listening):
        api(f"POST /tasks/{case['tasks'][0]['id']}/complete")
    assert elements(api("POST /messages", {"name": "paid", "key": "late"})["case"]) == ["b"]
    assert api("POST /signals", {"name": "paid"})["items"] == [listening["id"]]


def test_variables_of_every_type_go_in_and_come_out(engine):
    typed = {
        "moment": (datetime(2030, 1, 2, 3, tzinfo=UTC), "datetime", "2030-01-02T03:00:00+00:00"),
        "local": (
            datetime(2030, 7, 1, tzinfo=ZoneInfo("Europe/Berlin")),
            "datetime",
            "2030-07-01T00:00:00+02:00 Europe/Berlin 0",
        ),
        "day": (date(2030, 1, 31), "date", "2030-01-31"),
        "span": (timedelta(days=1, seconds=2), "timedelta", [1, 2, 0]),
        "price": (Decimal("9.90"), "Decimal", "9.90"),
        "scan": (b"\0\xff", "bytes", "AP8="),
        "huge": (2**64, "int", "0x10000000000000000"),
        "endless": (float("inf"), "float", "inf"),
        "dollar": ({"$": 5}, "dict", [["$", 5]]),
    }
    plain = {"text": "2030-01-31", "list": [1, 2.5, None, {"deep": True}], "nul": "\0"}
    wire = {name: {"$": tag, "v": v} for name, (_, tag, v) in typed.items()} | plain
    api = Api(mount(engine))
    api.deploy(chain("a"))
    case = api.start(variables=wire)
    stored = engine.instance(case["id"]).variables
    assert stored == {name: value for name, (value, _, _) in typed.items()} | plain
    assert case["variables"] == api(f"GET /cases/{case['id']}/history")["items"][0]["data"] == wire
    api.start()
    found = api("GET /cases", query_string={"variables": json.dumps({"day": wire["day"]})})
    assert found["items"] == [case]


@pytest.mark.parametrize("path", ["/cases?process=p&", "/tasks?", "/processes/p/versions?"])
def test_following_next_gives_each_item_once(api, scratch_engine, path):
    scratch_engine.deploy(chain("a", process="other"))
    for number in range(5):
        scratch_engine.deploy(chain(f"a{number}"))
        scratch_engine.start("p")
        scratch_engine.start("other")
    items, address = [], f"{path}limit=2"
    while address:
        page = api(f"GET {address}")
        assert len(page["items"]) <= 2
        items, address = items + page["items"], page["next"]
    assert items == api(f"GET {path}")["items"]
    assert len(items) == (10 if "tasks" in path else 5)


def test_bad_requests_name_their_fault_and_change_nothing(api, scratch_engine):
    api.deploy(chain("a"))
    case = api.start()
    complete = f"POST /tasks/{case['tasks'][0]['id']}/complete"

    def raw(body, status=422, content_type="application/json"):
        return api.refusal(complete, data=body, content_type=content_type, status=status)

    assert "cannot be read" in raw('{"variables": {"a": 1}', 400)
    assert "cannot be read" in raw(b'{"variables": {"a": "\xff"}}', 400)
    assert "Content-Type" in raw('{"variables": {}}', 415, "application/x-www-form-urlencoded")
    assert "nested" in raw('{"variables": {"a": ' + "[" * 10**5 + "]" * 10**5 + "}}")
    assert "nested" in raw('{"variables": {"a": ' + "[" * 70 + "]" * 70 + "}}")
    assert "unknown field `passed`" in api.refusal(complete, {"passed": True})
    assert "unknown field `by`" in api.refusal(complete, {"by": "someone else"})
    assert "$.variables" in api.refusal(complete, {"variables": [1]})
    assert "in the body" in api.refusal(f"{complete}?choice=x")
    for tag, v in [("date", "31.1."), ("Decimal", "x"), ("set", []), ([], 1), ("datetime", 5)]:
        assert "'due'" in api.refusal(complete, {"variables": {"due": {"$": tag, "v": v}}})
    assert "unknown field `proces`" in api.refusal("GET /cases?proces=p")
    assert "more than once" in api.refusal("GET /cases?status=running&status=completed")
    assert "<= 1000" in api.refusal("GET /cases?limit=1001")
    assert "NUL" in api.refusal("GET /cases?key=%00", status=400)
    assert "multipart" in api.refusal("POST /deployments", {}, status=415)
    assert "files" in api.refusal("POST /deployments", data={"file": upload(chain("a"))})
    api.refusal(f"GET /cases/{'9' * 5000}", status=404)
    api.refusal("GET /nothing", status=404)
    assert "GET" in api.send("PUT /cases").headers["Allow"]
    assert api(f"GET /cases/{case['id']}") == case


def test_events_are_posted_in_batches_all_or_none(engine):
    api = Api(mount(engine))
    price = {"price": {"$": "Decimal", "v": "9.90"}}
    events = [
        {"case": "1", "activity": "Open", "id": "a", "time": "2029-01-01T00:00:00Z", "data": price},
        {"case": "1", "activity": "Close", "id": "b"},
    ]
    api("PUT /processes/desk/ending", {"activities": ["Close"], "idle_limit": "P2D"})
    assert api("GET /processes/desk/ending") == {"activities": ["Close"], "idle_limit": "P2D"}
    post = "POST /processes/desk/events"
    assert "Event 3" in api.refusal(post, {"events": [*events, {"case": "2"}]})
    assert api(post, {"events": events})["added"] == 2
    assert api(post, {"events": events})["duplicates"] == 2
    case = engine.cases.by_key("desk", "1")
    assert (case.status, case.variables) == ("completed", {"price": Decimal("9.90")})


def test_a_log_is_previewed_imported_and_exported(api):
    preview = api("POST /logs/preview", data={"log": upload(LOG), "options": COLUMNS})
    assert [column["role"] for column in preview["columns"]] == ["case", "activity", "timestamp"]
    wrong = {"log": upload(LOG), "options": '{"case": "Nope"}'}
    assert api.refusal("POST /processes/desk/log", data=wrong).startswith("Log.csv: ")
    misspelt = {"log": upload(LOG), "options": '{"time_zone": "Europe/Berlin"}'}
    assert "time_zone" in api.refusal("POST /processes/desk/log", data=misspelt)

    form = {"log": upload(LOG), "options": COLUMNS, "end_activities": ["Close", "Drop"]}
    assert api("POST /processes/desk/log", data=form)["events"] == 3
    assert [case["key"] for case in api("GET /cases?status=running")["items"]] == ["2"]
    exported = api.send("GET /processes/desk/log?format=csv")
    assert exported.headers["Content-Disposition"] == "attachment; filename=desk.csv"
    assert exported.text.count("'=Open") == exported.text.count("=Open") == 2
    again = {"log": upload(("desk.xes", api.send("GET /processes/desk/log").data))}
    assert api("POST /processes/copy/log", data=again)["events"] == 3


def test_users_and_tokens(host, api):
    api("POST /users", {"name": "Kim Lee", "role": "viewer"}, status=201)
    api.refusal("POST /users", {"name": "kim lee", "role": "viewer"}, status=409)
    made = api("POST /tokens", {"user": "Kim Lee", "name": "t", "lifetime": "P1D"}, status=201)
    as_kim = {"headers": {"Authorization": f"Bearer {made['secret']}"}}
    api("PUT /users/Kim Lee/role", {"role": "owner"})
    assert api("GET /me", **as_kim) == {"name": "Kim Lee", "role": "owner"}
    assert api("GET /tokens?user=Kim Lee")["items"] == [made["token"]]
    api(f"DELETE /tokens/{made['token']['id']}", status=204)
    assert api.send("GET /me", **as_kim).headers["WWW-Authenticate"] == "Bearer"

    assert api("PUT /users/Kim Lee/password", {"password": PASSWORD})["has_password"]
    browser = Browser(host)
    browser.log_in("Kim Lee")
    assert browser.name() == "Kim Lee"
    api("DELETE /users/Kim Lee", status=204)
    assert browser.name() is None
