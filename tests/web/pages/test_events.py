from tests.spiff.support import diagram, node, paths, users
from tests.spiff.test_compensation import undo, undoable
from tests.spiff.test_conditions import when
from tests.spiff.test_events import catch
from tests.web.clients import Api
from tests.web.visitors import Visitor


def test_a_case_shows_its_condition_and_then_the_handler_that_it_waits_for(host, scratch_engine):
    parts = undoable("a"), catch("c", when("fee < 0")), undo(), paths("s a c undo e")
    scratch_engine.deploy(("p.bpmn", diagram(*parts)))
    case = scratch_engine.complete(scratch_engine.start("p").tasks[0].id)
    owner = Visitor(host, "owner")
    assert "The condition fee < 0" in owner.open(f"/cases/{case.id}").text
    scratch_engine.cases.set_variables(case.id, {"fee": -1})
    page = owner.open(f"/cases/{case.id}")
    assert ("una" in page.text, "The condition" in page.text) == (True, False)
    assert "Boundary event" in page.text


def test_conditions_start_cases_over_rest(host, api, scratch_engine):
    start = node("startEvent", "low", when("stock < 5")), users("order"), paths("low order")
    scratch_engine.deploy(("p.bpmn", diagram(*start)))
    assert api("POST /conditions", {"variables": {"stock": 9}})["items"] == []
    [case_id] = api("POST /conditions", {"variables": {"stock": 2}})["items"]
    assert scratch_engine.instance(case_id).tasks[0].element == "order"
    for name, processes, started in [("ours", ["p"], 1), ("theirs", ["q"], 0)]:
        worker = Api(host, "worker", name, processes=processes)
        assert len(worker("POST /conditions", {"variables": {"stock": 2}})["items"]) == started
