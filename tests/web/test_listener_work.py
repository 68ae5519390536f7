"""Listeners in an office: a form, four eyes, a suspension, a worker over REST and the pages."""

from tests.spiff.support import diagram, extended, node, paths, users
from tests.spiff.test_listeners import listener
from tests.web.clients import Api
from tests.web.visitors import Visitor

REQUIRED = """<camunda:formData><camunda:formField id="ok" type="string"><camunda:validation>
    <camunda:constraint name="required"/></camunda:validation></camunda:formField>
    </camunda:formData>"""
RULE = '<camunda:properties><camunda:property name="fourEyes" value="a"/></camunda:properties>'


def test_a_worker_does_each_listener_without_the_tasks_form_or_rules(scratch_engine, host):
    engine, erp, owner = scratch_engine, Api(host, "system"), Visitor(host, "owner")
    told = (listener(each, "task", class_="tell") for each in ("assignment", "complete"))
    review = node("userTask", "b", extended(REQUIRED, RULE, *told))
    ends = extended(listener("end", class_="tell"))
    engine.deploy(("p.bpmn", diagram(ends, users("a"), review, paths("s a b e"))))
    case = engine.complete(engine.start("p").tasks[0].id, by="system")
    [task] = case.tasks
    engine.cases.suspend(case.id)
    engine.tasks.assign(task.id, "kim")
    engine.cases.resume(case.id)
    engine.complete(task.id, {"ok": "yes"}, by="kim")
    heard = []
    while works := erp("POST /work", {"topics": ["tell"]})["items"]:
        assert owner.open(f"/cases/{case.id}").status == 200
        for work in works:
            heard.append(work["variables"]["listener"])
            erp(f"POST /tasks/{work['task']['id']}/complete", {"variables": {"n": len(heard)}})
    assert sorted((each["event"], each["assignee"]) for each in heard) == [
        *(("assignment", "kim"), ("complete", "kim"), ("end", None))
    ]
    case = engine.cases.get(case.id)
    assert (case.status, case.variables) == ("completed", {"ok": "yes", "n": 3})
