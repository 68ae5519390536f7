from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from benchmarks.adaptation_world import DAY, PROCESS, World
from engine_ext import Conflict, NotFound
from engine_ext.core.events import Event, Trace
from engine_ext.prediction.policies import Always, Never, Reliability, Threshold
from engine_ext.prediction.training import Settings, train
from engine_ext.runtime.posting import PostedEvent
from tests.adaptation.parcels import automatic, delivered, inspected, registered, step, wait
from tests.runtime import models


def test_an_alarm_steers_the_next_gateway_and_keeps_its_prediction(scored):
    automatic(scored)
    safe, risky = inspected(scored, damaged=False), inspected(scored, key="K")
    assert [case.tasks[0].name for case in (safe, risky)] == ["Ship", "Express"]
    [alarm] = scored.adaptations.alarms(PROCESS)
    assert (alarm.case_id, alarm.key, alarm.status) == (risky.id, "K", "adapted")
    assert alarm.risk == scored.models.risks(risky.id)[-1]
    assert alarm.deadline == risky.started_at + 10 * DAY
    assert str(alarm.actions) == "set express to true"


def test_a_case_is_adapted_once_across_nodes_and_undone_steps(scored, other_node):
    automatic(scored, threshold=0)
    case = scored.start(PROCESS, {"express": False})
    with pytest.raises(ZeroDivisionError), scored.db.transaction():
        step(scored, case)
        raise ZeroDivisionError
    assert scored.adaptations.alarm(case.id) is None
    case = step(scored, step(other_node, case), damaged=True)
    wait(other_node, 8.9)
    delivered(other_node, case, days=0)
    assert [event.activity for event in scored.history(case.id)].count("Adapted") == 1
    assert scored.adaptations.alarm(case.id).risk.checkpoint == 1


def test_observing_changes_nothing(scored):
    automatic(scored, mode="observe", untreated=0.9)
    case = inspected(scored)
    assert (case.tasks[0].name, scored.adaptations.alarm(case.id).status) == ("Ship", "observed")
    assert scored.adaptations.savings(PROCESS).pending == 0


def test_an_approval_affects_only_what_lies_ahead(scored):
    automatic(scored, mode="ask", threshold=0)
    early, late, declined = registered(scored), inspected(scored), registered(scored)
    automatic(scored, mode="ask", variables={"other": 1})  # what was shown is what is done
    waiting = scored.adaptations.alarms(status="waiting")
    assert [alarm.case_id for alarm in waiting] == [declined.id, late.id, early.id]
    for case in (early, late):
        assert scored.adaptations.approve(case.id, by="kim").decided_by == "kim"
    assert scored.adaptations.decline(declined.id, by="kim").status == "declined"
    assert step(scored, early, damaged=True).tasks[0].name == "Express"
    assert step(scored, declined, damaged=True).tasks[0].name == "Ship"
    late = scored.instance(late.id)
    assert (late.tasks[0].name, late.variables["express"]) == ("Ship", True)
    with pytest.raises(Conflict, match="is declined"):
        scored.adaptations.approve(declined.id)
    with pytest.raises(NotFound, match="no alarm"):
        scored.adaptations.approve(scored.start(PROCESS).id)


def test_of_two_approvals_at_once_one_counts(scored, other_node):
    automatic(scored, mode="ask")
    case = inspected(scored)

    def approve(engine):
        with suppress(Conflict):
            return engine.adaptations.approve(case.id)

    with ThreadPoolExecutor(2) as pool:
        assert sum(map(bool, pool.map(approve, (scored, other_node)))) == 1


def test_an_unanswered_alarm_expires_with_its_case_or_its_deadline(scored):
    automatic(scored, mode="ask")
    overdue, ended = inspected(scored), delivered(scored, inspected(scored))
    scored.clock.advance(10 * DAY)
    before = models.snapshot(scored)
    for case, cause in ((overdue, "is settled"), (ended, "too late")):
        with pytest.raises(Conflict, match=cause):
            scored.adaptations.approve(case.id)
    assert models.snapshot(scored) == before
    scored.run_due()
    assert scored.adaptations.counts(PROCESS)["expired"] == 2


def test_alarms_are_raised_only_at_marked_tasks(scored):
    automatic(scored, threshold=0, checkpoints=["Inspect"])
    assert scored.adaptations.alarm(inspected(scored).id).risk.activity == "Inspect"


def test_no_alarm_once_an_activity_has_settled_the_outcome(scratch):
    World(scratch).run(60)
    traces = list(scratch.log.traces(PROCESS))
    for trace in traces[::3]:
        trace.events[2].activity = "Express"
    settings = Settings(members=1, units=4, max_updates=5, ignore=("dam*",))
    stored = scratch.models.add(PROCESS, train(traces, "Express occurs", settings).files)
    assert stored.recipe.ignore == ("damaged",)
    scratch.adaptations.configure(PROCESS, threshold=0, checkpoints=["Ship", "Express"])
    ship, express = (scratch.start(PROCESS, {"express": flag}) for flag in (False, True))
    for case in (ship, express):
        models.finish(scratch, case)
    assert [alarm.case_id for alarm in scratch.adaptations.alarms()] == [ship.id]


def test_no_alarm_once_the_violation_has_happened(scored, clock):
    automatic(scored, threshold=0)
    step(scored, scored.start(PROCESS), days=11)
    scored.posting.post(PROCESS, "backlog", "Register", time=clock.now() - 11 * DAY)
    scored.start(PROCESS)
    wait(scored, 11)  # no worker ran in time
    assert scored.adaptations.alarms() == []
    scored.posting.post(PROCESS, "fresh", "Register")
    assert [alarm.key for alarm in scored.adaptations.alarms()] == ["fresh"]
    assert scored.cases.by_key(PROCESS, "fresh").variables == {"express": True}


def test_a_timer_alarms_cases_that_sit_still(scored):
    untouched = scored.start(PROCESS, {"express": False})  # from before there was a plan
    scored.run_due()
    automatic(scored, threshold=1)
    idle, busy = (scored.start(PROCESS, {"express": False}) for _ in range(2))
    idle = step(scored, idle, days=0)
    delivered(scored, inspected(scored), days=0)
    wait(scored, 7)
    step(scored, busy, days=0)
    assert scored.adaptations.alarms() == []
    wait(scored, 0.2)
    alarms = scored.adaptations.alarms()
    assert [(a.case_id, a.cause, a.risk.checkpoint) for a in alarms] == [
        (idle.id, "timer", 1),
        (untouched.id, "timer", 0),
    ]
    assert step(scored, idle, days=0, damaged=False).tasks[0].name == "Express"
    wait(scored, 0.9)  # over half of the time that the busy case had left
    assert scored.adaptations.alarm(busy.id).cause == "timer"
    wait(scored, 5)
    assert scored.db.value("SELECT COUNT(*) FROM jobs") == 0


@pytest.mark.parametrize(
    ("settings", "alarms"),
    [({"lead": "P6D"}, [1, 1]), ({"timer": False}, [0, 0]), ({"cost": 0.6}, [0, 0]), ({}, [0, 1])],
)
def test_the_timer_follows_the_plan(scored, settings, alarms):
    automatic(scored, **settings)
    scored.start(PROCESS)
    for expected in alarms:
        wait(scored, 4.5)
        assert len(scored.adaptations.alarms()) == expected


def test_the_policy_follows_the_owners_costs_and_the_active_model(scored):
    def policy(**settings):
        return scored.adaptations.configure(PROCESS, **settings).policy

    assert policy(penalty=1000, cost=950) == Never()
    assert policy(penalty=1000, cost=1) == Always()
    assert policy(policy="reliability", threshold=0.9) == Reliability(0.9)
    tuned = policy(penalty=1000, cost=400)
    assert isinstance(tuned, Threshold)
    scored.models.deactivate(PROCESS)
    assert scored.adaptations.get(PROCESS).policy is None
    scored.models.roll_back(PROCESS)
    assert scored.adaptations.get(PROCESS).policy == tuned
    scored.adaptations.remove(PROCESS)
    assert scored.adaptations.alarm(inspected(scored).id) is None


def test_erasure_removes_a_cases_scores_and_alarm(scored):
    automatic(scored, handler="nobody")
    case = delivered(scored, inspected(scored))
    scored.erasure.erase(case.id)
    scored.clock.advance(timedelta(hours=1))
    scored.run_due()
    tables = models.snapshot(scored)
    assert [tables[name] for name in ("scores", "outcomes", "alarms", "incidents")] == [[]] * 4


def test_no_alarm_for_a_case_whose_end_is_posted_along(scored):
    automatic(scored, threshold=0)
    scored.posting.set_ending(PROCESS, ["Deliver"])
    batch = [PostedEvent("over", "Register"), PostedEvent("over", "Deliver")]
    posted = scored.posting.post_many(PROCESS, [*batch, PostedEvent("open", "Register")])
    assert [alarm.key for alarm in scored.adaptations.alarms()] == ["open"]
    assert len(scored.models.risks(posted.case_ids["over"])) == 2


def test_imported_and_posted_cases_have_timers(scored, clock):
    automatic(scored, threshold=1)
    running = [
        Trace(key, [Event(key, "Register", clock.now())], status="running")
        for key in ("snapshot", "live")
    ]
    scored.imports.add(PROCESS, running)
    scored.posting.post(PROCESS, "live", "Inspect")
    wait(scored, 9)
    alarms = {alarm.key: alarm.cause for alarm in scored.adaptations.alarms()}
    assert alarms == {"snapshot": "timer", "live": "timer"}
