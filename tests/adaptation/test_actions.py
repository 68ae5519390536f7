from datetime import timedelta

import pytest

from benchmarks.adaptation_world import PROCESS, diagram
from engine_ext import Retries
from tests.adaptation.parcels import automatic, inspected, step, wait
from tests.runtime import models


def test_priority_reassignment_and_migration(scored):
    scored.deploy(diagram(), label="B")
    automatic(scored, variables={}, priority=5, reassign="night shift", migrate="B")
    case, urgent = inspected(scored), inspected(scored)
    scored.cases.set_priority(urgent.id, 9)
    scored.run_due()
    case = scored.instance(case.id)
    assert (case.version, case.priority, case.tasks[0].assignee) == ("B", 5, "night shift")
    assert scored.instance(urgent.id).priority == 9
    assert scored.adaptations.alarm(case.id).problem is None


def test_an_action_that_fails_is_reported_and_the_others_happen(scored):
    scored.deploy(models.chain("x", process=PROCESS), label="B")
    automatic(scored, migrate="B", priority=5, signal="unheard")
    case = inspected(scored)
    scored.run_due()
    assert (scored.instance(case.id).version, scored.instance(case.id).priority) == ("v1", 5)
    problem = scored.adaptations.alarm(case.id).problem
    assert "'migrate' failed" in problem
    assert "does not wait for 'unheard'" in problem
    assert [incident.source for incident in scored.incidents.list()] == ["adaptation"] * 2


@pytest.mark.parametrize("kind", ["message", "signal"])
def test_a_message_or_signal_reaches_only_its_own_case(engine, model, kind):
    engine.deploy(models.catching(kind, PROCESS))
    engine.models.add(PROCESS, model.files)
    automatic(engine, threshold=0, mode="observe")
    bystander = step(engine, engine.start(PROCESS))
    automatic(engine, threshold=0, **{kind: "paid"})
    case = step(engine, engine.start(PROCESS))
    engine.run_due()
    assert [models.at(engine.instance(each.id)) for each in (case, bystander)] == [["b"], []]


@pytest.mark.parametrize("kind", ["message", "signal"])
def test_a_message_or_signal_starts_another_process(scored, kind):
    start = models.event("startEvent", kind, "start")
    parts = (start, models.tasks("call"), '<endEvent id="end"/>', "start > call > end")
    scored.deploy(models.model(*parts, roots=models.PAID, process="escalation"))
    automatic(scored, **{kind: "paid"})
    case = inspected(scored, key="K")
    scored.run_due()
    [started] = scored.cases.search(process="escalation")
    assert started.variables == {"alarm": {"process": PROCESS, "case_id": case.id, "key": "K"}}
    assert scored.incidents.list() == []


def test_a_handler_gets_the_alarm_until_it_returns_with_one_key(scored, other_node, clock):
    automatic(scored, handler="notify")
    keys = []

    @other_node.adaptations.handler("notify", retries=Retries(times=2))
    def notify(alarm, case):
        keys.append(alarm.idempotency_key)
        assert case.variables["damaged"]
        if len(keys) == 1:
            raise KeyboardInterrupt  # the node dies
        if len(keys) == 2:
            raise ConnectionError

    case = inspected(scored)
    scored.run_due()
    with pytest.raises(KeyboardInterrupt):
        other_node.run_due()
    for _ in range(4):
        clock.advance(timedelta(minutes=6))
        other_node.run_due()
    assert keys == [keys[0]] * 3
    assert scored.adaptations.alarm(case.id).delivered_at
    assert scored.incidents.list() == []


def test_a_handler_that_no_node_has_is_an_incident_until_one_does(scored):
    automatic(scored, handler="notify")
    case = inspected(scored)
    wait(scored, 0.1)
    [incident] = scored.incidents.list()
    assert "notify' has been due since" in incident.message
    seen = []

    @scored.adaptations.handler("notify")
    async def notify(alarm, case):
        seen.append(case.id)

    scored.run_due()
    assert (seen, scored.incidents.list()) == ([case.id], [])
