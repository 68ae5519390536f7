"""The analysis of a process with rules, messages, reminders and deadlines."""

from datetime import timedelta

import pytest

from engine_ext import Engine
from engine_ext.analysis import LogAnalysis
from engine_ext.analysis.overdue_steps import overdue_steps
from engine_ext.core.events import Event, Trace
from engine_ext.core.resources import data_folder
from engine_ext.diagrams import Diagram
from tests.analysis.histories import HOUR, PARALLEL, fill
from tests.staff.logs import at


def test_a_reminder_does_not_split_the_wait_for_a_payment_and_a_rule_is_nobodys_task():
    events = [
        Event("1", "Low fee", at(0), "rule"),
        Event("1", "Invoice", at(1), "task", "Kim", at(0), enabled=at(0)),
        Event("1", "A week left", at(50), "event", branch="watch", enabled=at(0)),
        Event("1", "Remind", at(52), "task", "Kim", at(51), branch="watch", enabled=at(50)),
        Event("1", "Fee paid", at(80), "event", enabled=at(1)),
        Event("1", "Check", at(83), "task", "Kim", at(81), enabled=at(80)),
    ]
    report = LogAnalysis([Trace("1", events, {}, at(0), at(83))]).report()
    wait = report.waits[0]
    assert (wait.source, wait.target, wait.total_seconds) == ("Invoice", "Check", 80 * 3600)
    assert sum(part.total_seconds for part in [*report.waits, *report.work]) == 83 * 3600
    assert not [note for note in report.notes if "of the tasks" in note]
    assert not report.overview.can_show_causes


def test_only_steps_behind_a_time_limit_are_overdue():
    office = (data_folder("bpmn") / "permit" / "office.bpmn").read_bytes()
    assert "Tell the applicant when to expect a decision" in (steps := overdue_steps(office))
    assert "Check the file" not in steps


def test_a_reminder_is_no_cause_of_the_slowness_that_brings_it_about(clock):
    diagram = Diagram("p")
    check, decide = (diagram.add("userTask", name) for name in ("Check", "Decide"))
    diagram.chain(diagram.add("startEvent"), check, decide, diagram.add("endEvent"))
    limit = diagram.add("boundaryEvent", timer="PT5H", attributes={"attachedToRef": check})
    diagram.chain(limit, diagram.add("userTask", "Escalate"), decide)
    assert {"Escalate", "Decide"} & overdue_steps(diagram.to_xml()) == {"Escalate"}
    with Engine(":memory:", clock=clock) as engine:
        engine.deploy(("p.bpmn", diagram.to_xml()))
        for number in range(40):
            case = engine.start("p")
            clock.advance(HOUR if number % 4 else timedelta(hours=9))
            engine.run_due()
            while tasks := engine.instance(case.id).tasks:
                engine.complete(tasks[0].id)
        assert "Escalate" in [c.name for c in LogAnalysis(engine.log.traces("p")).report().causes]
        assert "Escalate" not in [c.name for c in engine.analysis.report("p").causes]


@pytest.fixture
def office(clock):
    with Engine(":memory:", clock=clock) as engine:
        fill(engine)
        yield engine


def test_a_task_that_pauses_an_owners_deadline_runs_beside_no_other(office):
    office.deadlines.define("p", "due", length="8 weeks", paused_during=["Consult"])
    found = office.analysis.suggest("p")
    assert PARALLEL in [idea.change for idea in found.ruled_out]
    assert "--parallel" not in [proposal.change[0] for proposal in found.proposals]
    assert office.analysis.report("p", ppi="time").overview.target == "time over its target"
