"""Scores and alarms go by a deadline that pauses and moves."""

from datetime import timedelta
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DAY = timedelta(days=1)


@pytest.fixture
def office(engine):
    engine.deploy(ROOT / "bpmn/permit/p1.bpmn")
    engine.models.add("permit", ROOT / "models/permit")
    engine.deadlines.define(
        "permit", "deadline", length="56 days", paused_during="receive", extension="42 days"
    )
    return engine


def step(engine, case, **variables):
    return engine.complete(engine.instance(case.id).tasks[0].id, variables)


def test_a_paused_case_is_not_late_and_raises_no_alarm(office, clock):
    office.adaptations.configure("permit", mode="ask", priority=5, threshold=1, untreated=0)
    case = office.start("permit", {"kind": "building", "expedite": False})
    first = case.variables["deadline"]
    step(office, case, next_step="ask")
    assert office.models.risks(case.id)[-1].deadline == first
    step(office, case)
    for _ in range(10):
        clock.advance(10 * DAY)
        office.run_due()
    assert office.models.risks(case.id)[-1].deadline is None
    assert office.adaptations.alarm(case.id) is None
    step(office, case)
    risk = office.models.risks(case.id)[-1]
    assert (risk.deadline, risk.outcome) == (first + 100 * DAY, None)
    office.run_due()
    clock.advance(55 * DAY)
    office.run_due()
    assert office.adaptations.alarm(case.id).deadline == first + 100 * DAY
    assert office.incidents.list() == []


def test_an_extension_lowers_the_risk_as_the_model_would_from_the_history(office, clock):
    case = office.start("permit", {"kind": "building", "expedite": False})
    clock.advance(50 * DAY)
    step(office, case, next_step="admit")
    before = office.models.risks(case.id)[-1]
    extended = office.deadlines.extend(case.id, "deadline")
    [after] = office.models.risks(case.id)
    assert after.deadline == extended.due
    clock.advance(20 * DAY)
    step(office, case)
    risk = office.models.risks(case.id)[-1]
    assert (before.outcome, risk.outcome, risk.deadline) == (None, None, extended.due)


def test_retention_does_not_count_a_paused_case_as_on_time_for_good(office, clock):
    office.adaptations.configure("permit", mode="automatic", priority=5, threshold=0, untreated=0)
    quick, paused = (office.start("permit", {"kind": "building", "expedite": False}) for _ in "12")
    for case in (quick, paused):
        step(office, case, next_step="ask")
    office.cases.cancel(quick.id)
    step(office, paused)
    clock.advance(10 * DAY)
    assert office.erasure.erase_expired("permit", "P1D") == 1
    step(office, paused)
    clock.advance(200 * DAY)
    tallies = office.adaptations._replays.tallies("permit")
    assert (sum(each.cases for each in tallies), sum(each.late for each in tallies)) == (2, 1)


def test_a_waiting_alarm_expires_at_the_deadline_that_follows_a_pause(office, clock):
    office.adaptations.configure("permit", mode="ask", priority=5, threshold=0, untreated=0)
    case = office.start("permit", {"kind": "building", "expedite": False})
    step(office, case, next_step="ask")
    step(office, case)
    for _ in range(2):
        clock.advance(50 * DAY)
        office.run_due()
    step(office, case)
    for days, status in ((55, "waiting"), (3, "expired")):
        clock.advance(days * DAY)
        office.run_due()
        assert office.adaptations.alarm(case.id).status == status


def test_an_extension_puts_off_a_silent_cases_alarm(office, clock):
    office.adaptations.configure("permit", threshold=0.9, timer=False)
    extended, other = (office.start("permit", {"kind": "felling", "expedite": False}) for _ in "12")
    for case in (extended, other):
        step(office, case, next_step="admit")
    office.run_due()
    due = office.deadlines.extend(extended.id, "deadline").due
    clock.advance(55.9 * DAY)
    office.run_due()
    assert [alarm.case_id for alarm in office.adaptations.alarms()] == [other.id]
    clock.advance(5 * DAY)
    [found] = office.models.at_risk("permit", least=0)
    assert (found.case_id, found.risk.deadline) == (extended.id, due)
