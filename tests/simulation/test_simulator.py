from collections import Counter
from datetime import timedelta

import pytest

from engine_ext import Engine
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.diagrams import Diagram
from engine_ext.ppis.definition import final_variables
from engine_ext.simulation import Play, Simulator, load_scenario, simulator
from tests.simulation.helpers import HEAD, days, one_task, traces_of, write_scenario
from tests.spiff import support


def story(trace):
    return trace.started, trace.attributes, [(e.activity, e.time, e.data) for e in trace.events]


def test_the_seed_decides_everything():
    first, again, other = (traces_of("helicopter", 20, seed=seed) for seed in (1, 1, 2))
    assert list(map(story, first)) == list(map(story, again)) != list(map(story, other))


def test_a_case_has_the_same_luck_on_every_version():
    def approvals(version):
        traces = traces_of("helicopter", 60, version=version)
        return [(t.started, t.attributes, final_variables(t)["passed"]) for t in traces]

    on_a = approvals("A")
    assert on_a == approvals("B")
    assert {passed for *_, passed in on_a} == {True, False}


def test_a_timer_interrupts_work_that_takes_too_long(tmp_path):
    diagram = one_task()
    late = diagram.add("boundaryEvent", "Late", attributes={"attachedToRef": "review"}, timer="P5D")
    diagram.connect(late, diagram.add("endEvent"))
    write_scenario(tmp_path, HEAD + "tasks.review.duration.choice = [2, 5, 9]", diagram)
    traces = traces_of(tmp_path, 30)
    assert {(days(t), t.events[0].activity) for t in traces} >= {(2, "Review"), (5, "Late")}
    assert max(map(days, traces)) == 5


def test_a_message_comes_only_if_the_scenario_sends_it(tmp_path):
    xml = one_task().to_xml(layout=False).replace(b"userTask", b"receiveTask")
    xml = xml.replace(b'id="review"', b'id="review" messageRef="reply"')
    xml = xml.replace(b"<bpmn:process", b'<bpmn:message id="reply" name="Reply"/><bpmn:process')

    def ends(text):
        write_scenario(tmp_path, HEAD + text)
        (tmp_path / "a.bpmn").write_bytes(xml)
        return Counter(trace.ended and days(trace) for trace in traces_of(tmp_path, 40))

    assert ends("") == {None: 40}
    assert ends("tasks.review = { duration = 3, happens.chance = 0.5 }").keys() == {None, 3}


def fork(**conditions):
    diagram = Diagram("claim")
    gateway, end = diagram.add("exclusiveGateway", id="fork"), diagram.add("endEvent")
    diagram.connect(diagram.add("startEvent"), gateway)
    for name in ("left", "right"):
        diagram.connect(gateway, diagram.add("userTask", name), condition=conditions.get(name))
        diagram.connect(name, end)
    return diagram


@pytest.mark.parametrize(
    ("text", "share"), [("", 0.5), ("tasks.fork.path.choice = { left = 9, right = 1 }", 0.9)]
)
def test_a_choice_is_even_unless_weighted(tmp_path, text, share):
    traces = traces_of(write_scenario(tmp_path, HEAD + text, fork()), 200)
    left = sum(trace.activities[0].activity == "left" for trace in traces)
    assert left / 200 == pytest.approx(share, abs=0.1)


def test_an_incident_stops_the_run_with_its_cause(tmp_path):
    write_scenario(tmp_path, HEAD, fork(left="amount > 1", right="amount <= 1"))
    with pytest.raises(InvalidInput, match=r"claim-1 of version A, at 'fork', failed: .*amount"):
        traces_of(tmp_path, 1)


@pytest.mark.parametrize("kind", ["task", "timer"])
def test_a_case_that_never_ends_stops_the_run(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(simulator, "MAX_WAITS", 50)
    diagram = Diagram("claim")
    step = (
        diagram.add("task")
        if kind == "task"
        else diagram.add("intermediateCatchEvent", timer="P1D")
    )
    again = diagram.add("exclusiveGateway")
    diagram.chain(diagram.add("startEvent"), again, step, again)
    with pytest.raises(InvalidInput, match="has not ended after 50 steps"):
        traces_of(write_scenario(tmp_path, HEAD, diagram), 1)


def test_a_run_can_stop_midway_and_go_on():
    with Simulator() as running:
        Play(running, load_scenario("helicopter")).schedule(range(1, 21))
        pause = running.clock.now() + timedelta(days=10, hours=12)
        running.run(pause)
        halfway = list(running.engine.log.traces("helicopter"))
        assert (running.clock.now(), len(halfway)) == (pause, 10)
        assert any(trace.ended is None for trace in halfway)
        running.run()
        whole = list(running.engine.log.traces("helicopter"))
    assert list(map(story, whole)) == list(map(story, traces_of("helicopter", 20)))


def test_a_case_cancelled_from_outside_is_let_go():
    with Simulator() as running:
        Play(running, load_scenario("helicopter")).schedule(range(1, 3))
        running.at(
            running.clock.now() + timedelta(days=1.5), lambda: running.engine.cases.cancel(1)
        )
        running.run()
        statuses = [trace.status for trace in running.engine.log.traces("helicopter")]
    assert statuses == ["cancelled", "completed"]


def test_a_database_in_real_use_is_refused(tmp_path):
    with Engine(tmp_path / "real.db") as engine:
        engine.deploy(("claim.bpmn", one_task().to_xml(layout=False)))
    with pytest.raises(Conflict, match="needs an empty database"):
        Simulator(str(tmp_path / "real.db"))


def test_a_listener_does_not_take_the_time_of_its_task(tmp_path):
    mails = support.extended('<camunda:taskListener event="create" delegateExpression="${mail}"/>')
    write_scenario(tmp_path, HEAD + 'tasks.review.duration = "2 days"')
    parts = support.node("userTask", "review", mails), support.paths("s review e")
    (tmp_path / "a.bpmn").write_bytes(support.diagram(*parts))
    assert [days(trace) for trace in traces_of(tmp_path, 1)] == [2]
