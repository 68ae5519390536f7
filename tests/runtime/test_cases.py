from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from engine_ext import Conflict, Engine, EngineError, InvalidInput, InvalidModel, NotFound
from tests.runtime.models import ENDS, at, chain, finish, gateway, model, parallel, snapshot


def test_a_case_runs_to_its_end_and_records_who_did_what(engine, clock):
    engine.deploy(chain("a", "b"), label="A")
    case = engine.start("p", {"region": "north"}, key="APP-17", by="portal")
    assert (case.version, case.status, case.tasks[0].name) == ("A", "running", "Task a")
    clock.advance(timedelta(days=2))
    case = engine.complete(case.tasks[0].id, {"passed": True}, by="clerk")
    assert case == engine.instance(case.id)
    case = engine.complete(case.tasks[0].id)

    assert (case.status, case.variables) == ("completed", {"region": "north", "passed": True})
    assert case.ended_at - case.started_at == timedelta(days=2)
    assert [(e.kind, e.element, e.participant, e.data) for e in engine.history(case.id)] == [
        ("start", None, "portal", {"region": "north"}),
        ("task", "a", "clerk", {"passed": True}),
        ("task", "b", None, {}),
        ("end", None, None, {}),
    ]


def test_variables_survive_a_restart_exactly(engine, database_url):
    variables = {
        "fee": Decimal("10.50"),
        "due": date(2030, 2, 1),
        "seen": datetime(2030, 1, 1, 8, tzinfo=UTC),
        "grace": timedelta(days=3),
        "scan": b"\0\xff",
        "nested": {"typename": "x", "items": [1, 2.0, None, "\0é"]},
    }
    engine.deploy(chain("a", "b"))
    case = engine.start("p", variables)
    with Engine(database_url) as restarted:
        assert repr(restarted.complete(case.tasks[0].id).variables) == repr(variables)


def test_running_cases_stay_on_their_version(engine):
    engine.deploy(chain("a", "old"), label="A")
    assert not engine.deploy(chain("a", "new"), label="B").active
    before, pinned = engine.start("p"), engine.start("p", version="B")
    engine.activate("p", "B")
    assert at(engine.complete(before.tasks[0].id)) == ["old"]
    assert (pinned.version, engine.start("p").version) == ("B", "B")


def test_the_same_file_makes_no_new_version_unless_it_gets_a_new_label(engine):
    assert engine.deploy(chain("a")) == engine.deploy(("renamed.bpmn", chain("a")[1]))
    engine.deploy(chain("a"), label="twin")
    assert [version.label for version in engine.versions.list("p")] == ["v1", "twin"]


def test_refused_calls_name_the_cause_and_change_nothing(engine):
    engine.deploy(chain("a", "b"), label="A")
    done = engine.start("p").tasks[0].id
    open_task = engine.complete(done).tasks[0].id
    before = snapshot(engine)
    for call, error, cause in [
        (lambda: engine.deploy(model(ENDS, "start > nowhere")), InvalidModel, "nowhere"),
        (lambda: engine.deploy("missing.bpmn"), InvalidInput, "missing.bpmn"),
        (lambda: engine.deploy(chain("x"), label="A"), Conflict, "new label"),
        (lambda: engine.start("q"), NotFound, "no process 'q'. Known processes: p"),
        (lambda: engine.start("p", version="Z"), NotFound, "Its versions: A"),
        (lambda: engine.start("p", key="\0"), InvalidInput, "A key"),
        (lambda: engine.start("p", ["x"]), InvalidInput, "must be a dict"),
        (lambda: engine.complete(done), Conflict, "completed or cancelled already"),
        (lambda: engine.complete("nonsense"), NotFound, "no task"),
        (lambda: engine.complete(open_task, {"tags": {1}}), InvalidInput, "'tags'"),
        (lambda: engine.instance(10**30), NotFound, "no case"),
        (lambda: engine.history(99), NotFound, "no case 99"),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert snapshot(engine) == before


def test_a_start_is_idempotent_by_key_even_after_the_end(engine):
    engine.deploy(chain("a"))
    first = engine.start("p", {"n": 1}, key="k")
    assert engine.start("p", {"n": 2}, key="k") == first
    finish(engine, first)
    assert engine.start("p", key="k").status == "completed"


def test_a_suspended_case_holds_still_until_it_is_resumed(engine):
    engine.deploy(gateway())
    case = engine.start("p", {"urgent": False})
    engine.cases.suspend(case.id, by="operator")
    assert engine.tasks.list() == []
    with pytest.raises(Conflict, match="suspended"):
        engine.complete(case.tasks[0].id)
    engine.cases.set_variables(case.id, {"urgent": True}, by="operator")
    engine.cases.resume(case.id, by="operator")
    assert at(engine.complete(case.tasks[0].id)) == ["fast"]
    actions = [entry.action for entry in engine.audit.list() if entry.by == "operator"]
    assert actions == ["resumed", "variables set", "suspended"]


def test_cancelling_closes_every_task(engine):
    engine.deploy(parallel())
    case = engine.start("p")
    cancelled = engine.cases.cancel(case.id, reason="withdrawn", by="operator")
    assert (cancelled.status, cancelled.tasks, engine.tasks.list()) == ("cancelled", [], [])
    assert engine.history(case.id)[-1].participant == "operator"
    with pytest.raises(Conflict, match="cancelled"):
        engine.complete(case.tasks[0].id)


def test_a_claim_respects_the_holder_and_outlasts_other_steps(engine):
    engine.deploy(parallel())
    left, right = engine.start("p").tasks
    engine.tasks.claim(left.id, by="clerk")
    with pytest.raises(Conflict, match="held by clerk"):
        engine.tasks.claim(left.id, by="inspector")
    assert engine.complete(right.id).tasks[0].assignee == "clerk"
    engine.tasks.assign(left.id, "inspector", by="manager")
    assert [task.id for task in engine.tasks.list(assignee="inspector")] == [left.id]


def test_tasks_are_listed_by_priority_then_age(engine, clock):
    engine.deploy(chain("a"))
    ids = []
    for _ in range(3):
        ids.append(engine.start("p").id)
        clock.advance(timedelta(hours=1))
    engine.cases.set_priority(ids[2], 5)
    assert [task.case_id for task in engine.tasks.list()] == [ids[2], ids[0], ids[1]]
    assert engine.cases.token_counts("p", "v1") == {"a": 3}


def test_search_matches_values_exactly_and_pages(engine):
    engine.deploy(chain("a"))
    samples = [
        5,
        50,
        5.0,
        "5",
        "50%",
        "North",
        "north",
        Decimal("7.50"),
        {"x": 5},
        date(2030, 1, 1),
    ]
    cases = [engine.start("p", {"x": value}, key=f"k{n}") for n, value in enumerate(samples)]
    finish(engine, cases[1])

    def keys(**filters):
        return [case.key for case in engine.cases.search(**filters)]

    assert keys(variables={"x": 5}) == keys(variables={"x": 5.0}) == ["k2", "k0"]
    assert keys(variables={"x": 5}, limit=1, before=cases[2].id) == ["k0"]
    assert keys(variables={"x": "North"}, limit=1) == ["k5"]
    assert keys(variables={"x": "5%"}) == []
    assert keys(variables={"x": Decimal("7.5")}) == keys(variables={"x": 7.5}) == ["k7"]
    assert keys(variables={"x": date(2030, 1, 1)}) == ["k9"]
    assert keys(status="completed", process="p", version="v1") == keys(key="k1") == ["k1"]


def test_a_failing_condition_is_an_incident_that_can_be_mended(engine):
    engine.deploy(gateway())
    case = engine.complete(engine.start("p").tasks[0].id)
    [incident] = engine.incidents.list()
    assert (incident.case_id, incident.element) == (case.id, "which")
    assert "urgent" in incident.message
    with pytest.raises(Conflict, match="retry"):
        engine.incidents.dismiss(incident.id)

    engine.incidents.retry(incident.id)
    [again] = engine.incidents.list()
    engine.incidents.retry(again.id, {"urgent": True}, by="operator")
    assert (at(engine.instance(case.id)), engine.incidents.count()) == (["fast"], 0)


def test_a_closed_engine_says_so(engine):
    engine.close()
    with pytest.raises(EngineError, match="closed"):
        engine.start("p")


def test_many_failures_in_one_case_show_a_few_at_a_time(engine):
    items = """<scriptTask id="each"><multiInstanceLoopCharacteristics>
        <loopCardinality>25</loopCardinality></multiInstanceLoopCharacteristics>
        <script>fee = rate * 2</script></scriptTask>"""
    engine.deploy(model(ENDS, items, "start > each > end"))
    case = engine.start("p")
    assert engine.incidents.count() == 20
    engine.cases.set_variables(case.id, {"rate": 5})
    while incidents := engine.incidents.list():
        engine.incidents.retry(incidents[0].id)
    assert len(engine.incidents.list(resolved=True)) == 25
    assert engine.instance(case.id).status == "completed"
