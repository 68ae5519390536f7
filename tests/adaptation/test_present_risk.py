"""Risks and alarms as of now, for every open case."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import astuple

from benchmarks.adaptation_world import DAY, PROCESS, diagram
from engine_ext import InvalidInput, NotFound
from engine_ext.core.events import Event, Trace
from engine_ext.prediction.live import backlog
from tests.adaptation.parcels import automatic, delivered, inspected, registered, step, wait


@pytest.fixture
def office(scratch, model):
    scratch.deploy(diagram())
    scratch.models.add(PROCESS, model.files)
    return scratch


def parcel(key, began, damaged=None, *more):
    """As another system's log has it."""
    events = [Event(key, "Register", began + 0.3 * DAY)]
    if damaged is not None:
        events.append(Event(key, "Inspect", began + 0.6 * DAY, data={"damaged": damaged}))
    events += [Event(key, name, began + (3 + n) * DAY) for n, name in enumerate(more)]
    ended = events[-1].time if "Deliver" in more else None
    return Trace(key, events, {"express": False}, began, ended, "completed" if ended else "running")


def counts(engine):
    """Open, at risk, missed, unscored."""
    return astuple(engine.models.risk_counts(PROCESS))


def test_the_database_ranks_as_the_model_scores_at_every_moment(scored, model, clock):
    cases = [inspected(scored), registered(scored), inspected(scored, damaged=False)]
    cases.append(step(scored, inspected(scored, damaged=False), days=2))
    traces = list(scored.log.traces_of([case.id for case in cases]))
    outlooks = {int(trace.case): outlook for trace, _, outlook in model.latest(traces)}
    for _ in range(30):  # no worker runs
        clock.advance(0.37 * DAY)
        estimates = {case: outlook.at(clock.now()) for case, outlook in outlooks.items()}
        risks = {case: each.probability for case, each in estimates.items() if not each.outcome}
        listed = scored.models.at_risk(PROCESS, least=0)
        assert {e.case_id: e.risk.probability for e in listed} == pytest.approx(risks, abs=1e-4)
        shown = [each.risk.probability for each in listed]
        assert shown == sorted(shown, reverse=True)
        assert all(each.risk.expected_end >= each.risk.at == clock.now() for each in listed)
        for risk in shown:
            above, below = (min(max(risk + gap, 0), 1) for gap in (1e-9, -1e-9))
            for least in (above, below):
                count = scored.models.count_at_risk(PROCESS, least=least)
                assert count == sum(each >= least for each in shown)
    assert counts(scored) == (4, 0, 4, 0)


def test_a_case_that_goes_late_in_silence_is_alarmed_when_its_risk_has_risen(scored, clock):
    automatic(scored, mode="ask", timer=False)
    silent, moving = inspected(scored, damaged=False), inspected(scored, damaged=False)
    scored.run_due()
    delivered(scored, moving)
    while not scored.models.at_risk(PROCESS, least=0.6):
        assert scored.adaptations.alarms() == []
        wait(scored, 0.25)
    [alarm] = scored.adaptations.alarms()
    assert (alarm.case_id, alarm.cause, alarm.risk.at) == (silent.id, "clock", clock.now())
    assert alarm.reasons[0].startswith(("No activity for", "Open for"))
    assert alarm.reasons[0] in alarm.reason
    assert scored.models.at_risk(PROCESS, reasons=True)[0].reasons == alarm.reasons

    step(scored, silent, days=0.1)
    alarm = scored.adaptations.alarm(silent.id)
    assert (alarm.risk.activity, alarm.risk_now.activity) == ("Inspect", "Ship")


def test_a_clock_alarm_that_cannot_steer_its_case_stays_out_of_the_draw(office):
    automatic(office, timer=False, untreated=0.9, seed=1)
    cases = [inspected(office, damaged=False) for _ in range(2)]  # past the gateway
    wait(office, 8.5)
    assert [alarm.status for alarm in office.adaptations.alarms()] == ["too_late"] * 2
    for case in cases:
        delivered(office, case)
    office.run_due()
    savings, quality = office.adaptations.savings(PROCESS), office.models.quality(PROCESS)
    assert (savings.pending, savings.passed_over.cases, quality.cases) == (0, 0, 2)


def test_activation_scores_every_open_case_and_until_then_says_so(engine, model, clock):
    engine.deploy(diagram())
    now = clock.now()
    log = [parcel("late", now - 20 * DAY, False), parcel("silent", now - 9 * DAY, False)]
    engine.imports.add(PROCESS, [*log, parcel("safe", now - DAY, False)])
    risky, _ = inspected(engine, key="risky"), engine.start(PROCESS)
    engine.run_due()
    engine.models.add(PROCESS, model.files)
    automatic(engine, timer=False)
    assert (counts(engine), engine.models.is_scoring(PROCESS)) == ((5, 0, 0, 5), True)
    assert engine.models.risk(risky.id).risk.probability > 0.5  # one case waits for no worker
    engine.run_due()
    assert (counts(engine), engine.models.is_scoring(PROCESS)) == ((5, 2, 1, 0), False)
    assert {alarm.key for alarm in engine.adaptations.alarms()} == {"silent", "risky"}

    engine.models.add(PROCESS, model.files, activate=True)
    assert counts(engine) == (5, 0, 0, 5)
    engine.run_due()
    assert [each.risk.model for each in engine.models.at_risk(PROCESS)] == [2, 2]
    engine.models.deactivate(PROCESS)
    assert (counts(engine), engine.models.risk(risky.id)) == ((5, 0, 0, 5), None)


def test_imports_and_their_undoing_move_the_risk(scored, clock):
    began = clock.now() - 5 * DAY

    def add(*traces):
        done = scored.imports.add(PROCESS, traces)
        scored.run_due()
        return done.id

    def undo(number):
        scored.imports.undo(PROCESS, number)
        scored.run_due()

    def standing():
        listed = scored.models.at_risk(PROCESS, least=0)
        return [(each.risk.activity, round(each.risk.probability, 4)) for each in listed]

    first = add(parcel("K", began, True))
    before = standing()
    second = add(parcel("K", began, True, "Ship"))
    assert [each[0] for each in before + standing()] == ["Inspect", "Ship"]
    third = add(parcel("K", began, True, "Ship", "Deliver"))
    assert standing() == []
    undo(third)
    undo(second)
    assert standing() == before
    case_id = scored.cases.by_key(PROCESS, "K").id
    assert [risk.checkpoint for risk in scored.models.risks(case_id)] == [2]

    automatic(scored)
    scored.run_due()
    assert scored.adaptations.alarm(case_id).status == "adapted"
    undo(first)
    assert (counts(scored), scored.adaptations.alarms()) == ((0, 0, 0, 0), [])
    assert scored.incidents.list() == []


def test_a_step_during_the_scoring_is_not_overwritten(scored, monkeypatch):
    case = registered(scored)
    forecasts_of, steps = backlog.forecasts_of, [lambda: step(scored, case, damaged=True)]

    def slowly(loaded, traces):
        while steps:
            steps.pop()()
        return forecasts_of(loaded, traces)

    monkeypatch.setattr(backlog, "forecasts_of", slowly)
    scored.jobs.run_leased(lambda: False)
    assert steps == []
    assert [each.risk.activity for each in scored.models.at_risk(PROCESS)] == ["Inspect"]
    assert len(scored.models.risks(case.id)) == 2


def test_suspension_and_migration_keep_a_case_listed_and_withdrawal_does_not(office):
    office.deploy(diagram(), label="B")
    suspended, moved, withdrawn = (inspected(office) for _ in range(3))
    office.cases.suspend(suspended.id)
    office.migrate(PROCESS, "B", cases=[moved.id])
    office.cases.cancel(withdrawn.id)
    listed = {e.case_id: (e.suspended, e.version) for e in office.models.at_risk(PROCESS)}
    assert listed == {suspended.id: (True, "v1"), moved.id: (False, "B")}
    assert office.models.risk(withdrawn.id) is None
    automatic(office, mode="ask")
    office.run_due()
    assert {alarm.case_id for alarm in office.adaptations.alarms()} == listed.keys()
    office.cases.cancel(moved.id)
    office.run_due()
    alarm = office.adaptations.alarm(moved.id)
    assert (alarm.status, alarm.cancelled, alarm.risk_now) == ("expired", True, None)
    assert office.db.column("SELECT case_id FROM forecasts") == [suspended.id]


def test_a_wrong_question_is_refused(office):
    with pytest.raises(InvalidInput, match="at most 100"):
        office.models.at_risk(PROCESS, reasons=True, limit=101)
    with pytest.raises(InvalidInput, match="from 0 to 1"):
        office.models.risk_counts(PROCESS, least=2)
    with pytest.raises(NotFound):
        office.models.risk(7)


def test_wild_dates_stop_no_scoring(scratch):
    scratch.deploy("bpmn/permit/p1.bpmn")
    scratch.models.add("permit", "models/permit")
    scratch.adaptations.configure("permit", threshold=0.99)
    for deadline in (datetime.max.replace(tzinfo=UTC), datetime(1, 1, 2, tzinfo=UTC), "soon", None):
        case = scratch.start("permit", {"deadline": deadline, "expedite": False})
        scratch.run_due()
        step(scratch, case, next_step="admit")
        wait(scratch, 1)
        assert scratch.models.risk(case.id)
    assert scratch.models.risk_counts("permit").unscored == 0
    assert scratch.incidents.list() == []


def test_cases_that_stall_and_never_end_open_a_drift_incident(office):
    for _ in range(60):
        inspected(office, damaged=False)
    for _ in range(6):
        wait(office, 2)
    [incident] = office.incidents.list()
    assert incident.source == "drift"
    assert office.models.quality(PROCESS).observed.violation_rate == 1


def test_an_imported_case_is_late_for_live_quality_only_by_a_later_import(office, clock):
    log = [parcel("K", clock.now() - DAY, False)]
    office.imports.add(PROCESS, log)
    office.run_due()
    wait(office, 20)
    assert office.models.quality(PROCESS).cases == 0
    office.imports.add(PROCESS, [*log, parcel("L", clock.now() - DAY)])
    assert office.models.quality(PROCESS).cases == 1
