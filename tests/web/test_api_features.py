import io
import zipfile
from datetime import timedelta

from engine_ext.core.resources import data_folder
from tests.runtime.models import chain
from tests.web.clients import Api, mount, upload


def run_case(api, clock, hours, **body):
    case = api.start(**body)
    while case["tasks"]:
        clock.advance(timedelta(hours=hours[case["version"]]))
        case = api(f"POST /tasks/{case['tasks'][0]['id']}/complete")
    return case


def test_ppis_are_tried_defined_reported_and_summarised(api, scratch_engine, clock):
    api.deploy(chain("a"), label="A")
    cases = [run_case(api, clock, {"A": hours}) for hours in (1, 3)]
    time = {"measure": "duration", "better": "lower", "target": "PT7200S"}
    assert api("POST /processes/p/ppis/time/preview", time)["mean"] == 7200
    assert api("GET /processes/p/ppis")["items"] == []
    assert api("PUT /processes/p/ppis/time", time) == {"name": "time", **time}
    assert "`targte`" in api.refusal("PUT /processes/p/ppis/time", {"targte": 1})
    api("PUT /processes/p/ppis/stars", {"measure": "reported", "better": "higher", "wait": "P1D"})
    api(f"PUT /cases/{cases[0]['id']}/ppis/stars", {"value": 4}, status=204)
    scratch_engine.run_due()
    assert api("GET /processes/p/ppis/time/summary?period=day")["versions"][0]["missed"] == 1
    assert api("GET /processes/p/ppis/stars/summary")["versions"][0]["mean"] == 4
    api("DELETE /processes/p/ppis/time", status=204)
    api.refusal("GET /processes/p/ppis/time", status=404)


def test_an_experiment_runs_to_its_promotion(api, scratch_engine, clock):
    api.deploy(chain("a"), label="A")
    api.deploy(chain("b"), label="B")
    api("PUT /processes/p/ppis/time", {"measure": "duration", "better": "lower"})
    setup = {
        "versions": ["A", "B"],
        "ppi": "time",
        "seed": 1,
        "ranges": {"time": ["PT0S", "PT10H"]},
    }
    api("POST /processes/p/experiments", setup, status=201)
    at = "/processes/p/experiment"
    api.refusal(f"POST {at}/promote", status=409)
    assert api(f"POST {at}/pause")["status"] == "paused"
    api.refusal(f"GET /cases/{run_case(api, clock, {'A': 9})['id']}/routing", status=404)
    api(f"POST {at}/resume")
    assert api(f"PATCH {at}", {"cap": 0.9})["cap"] == 0.9

    for _ in range(200):
        case = run_case(api, clock, {"A": 9, "B": 1})
        scratch_engine.run_due()
        if api(f"GET {at}")["winner"]:
            break
    assert api(f"GET /cases/{case['id']}/routing")["version"] == case["version"]
    assert api(f"POST {at}/promote")["promoted"] == api("GET /processes/p")["active"] == "B"
    assert [report["status"] for report in api("GET /processes/p/experiments")["items"]] == [
        "stopped"
    ]


def test_another_system_asks_which_version_to_run(engine):
    api = Api(mount(engine))
    api("PUT /processes/shop/ending")
    api("PUT /processes/shop/ppis/spent", {"variable": "total", "better": "higher"})
    api("POST /processes/shop/experiments", {"versions": ["x", "y"], "ppi": "spent"}, status=201)
    routed = api("POST /processes/shop/route", {"key": "1", "variables": {"region": "north"}})
    assert routed == api("POST /processes/shop/route", {"key": "1"})
    api("POST /processes/shop/finish", {"key": "1", "variables": {"total": 30}}, status=204)
    engine.run_due()
    [figures] = api("GET /processes/shop/ppis/spent/summary")["versions"]
    assert (figures["version"], figures["mean"]) == (routed["version"], 30)
    assert api("POST /processes/shop/experiment/stop")["cases"] == 1


def add_model(api, files):
    return api("POST /processes/p/models", data={"files": list(map(upload, files))}, status=201)


def permit_model():
    return [(path.name, path.read_bytes()) for path in (data_folder("models") / "permit").iterdir()]


def test_models_are_uploaded_switched_and_trained(api):
    api.deploy(chain("a"))
    at = "/processes/p/models"
    api.refusal(f"GET {at}/active", status=404)
    assert add_model(api, permit_model())["active"]
    with zipfile.ZipFile(io.BytesIO(api.send(f"GET {at}/1/files").data)) as packed:
        assert not add_model(api, [(name, packed.read(name)) for name in packed.namelist()])[
            "active"
        ]
    assert api(f"GET {api(f'GET {at}?limit=1')['next']}")["items"][0]["number"] == 1
    assert api(f"POST {at}/2/activate") == api(f"GET {at}/active")
    assert api(f"POST {at}/active/roll-back")["number"] == 1

    training = api("POST /processes/p/trainings", {"members": 2}, status=202)
    assert (training["status"], training["request"]["recipe"]["members"]) == ("queued", 2)
    api.refusal("POST /processes/p/trainings", status=409)
    cancelled = api(f"POST /trainings/{training['id']}/cancel")
    assert api("GET /processes/p/trainings")["items"] == [cancelled]
    api("PUT /processes/p/retraining", {"every": "P30D"}, status=204)
    assert api("GET /processes/p/retraining") == {"every": "P30D"}
    api(f"DELETE {at}/active", status=204)
    api.refusal(f"GET {at}/quality", status=404)


def test_an_alarm_waits_for_approval(engine):
    api = Api(mount(engine))
    api.deploy(chain("a", "b"))
    add_model(api, permit_model())
    plan = {"variables": {"expedite": True}, "policy": "always", "untreated": 0, "lead": "P7D"}
    plan |= {"checkpoints": ["a"]}
    assert api("PUT /processes/p/adaptation", plan) == api("GET /processes/p/adaptation")
    variables = {"deadline": {"$": "datetime", "v": "2030-03-01T00:00:00+00:00"}}
    first, second = (
        api(f"POST /tasks/{api.start(variables=variables)['tasks'][0]['id']}/complete")["id"]
        for _ in range(2)
    )
    assert len(api("GET /alarms?status=waiting")["items"]) == 2
    assert len(api("GET /processes/p/at-risk?least=0")["items"]) == 2
    assert api(f"GET /cases/{first}/risks")["items"] == [api(f"GET /cases/{first}/alarm")["risk"]]
    assert api(f"POST /cases/{first}/alarm/approve")["decided_by"] == "administrator"
    assert api(f"POST /cases/{second}/alarm/decline")["status"] == "declined"
    api.refusal(f"POST /cases/{second}/alarm/approve", status=409)
    assert ["expedite" in engine.instance(case).variables for case in (first, second)] == [
        True,
        False,
    ]
    assert api("GET /processes/p/adaptation/counts")["adapted"] == 1
    api("DELETE /processes/p/adaptation", status=204)
    api.refusal("GET /processes/p/adaptation", status=404)


def test_posted_events_are_mined_and_the_model_deployed(api, scratch_engine):
    events = [
        {"case": str(case), "activity": activity, "end": activity == "Close"}
        for case in range(20)
        for activity in ("Open", "Close")
    ]
    api("POST /processes/desk/events", {"events": events})
    scratch_engine.run_due()
    at = "/processes/desk/mining"
    [edge] = api(f"GET {at}/model")["edges"]
    assert (edge["source"], edge["target"], edge["count"]) == ("Open", "Close", 20)
    assert api(f"GET {at}/changes?limit=1")["next"]
    assert api(f"GET {at}/changes?since=2031-01-01T00:00:00Z")["items"] == []
    assert "Open" in api(f"GET {at}/map?view=time&detail=1")
    assert api(f"GET {at}/conformance")["fitness"] == 1
    api(f"PATCH {at}/thresholds", {"dependency": 0.5})
    changed = api(f"PATCH {at}/thresholds", {"retirement": "never"})
    assert (changed["dependency"], changed) == (0.5, api(f"GET {at}/thresholds"))

    api(f"POST {at}/deploy", {"label": "mined"}, status=201)
    assert api(f"GET {at}/bpmn") == api("GET /processes/desk/versions/mined/bpmn")
    assert api(f"GET {at}/differences")["items"] == []
    assert api.start("desk")["tasks"][0]["name"] == "Open"
