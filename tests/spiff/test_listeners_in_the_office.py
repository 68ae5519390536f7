"""Listeners and workers' errors beside cancellation, suspension, migration, repair and erasure."""

from datetime import timedelta

import pytest

from engine_ext import BusinessError, Engine, ManualClock
from engine_ext.core.errors import Conflict
from tests.spiff.support import (
    START,
    Case,
    boundary,
    define,
    diagram,
    event,
    extended,
    node,
    paths,
    run,
    timer,
    users,
)
from tests.spiff.test_listeners import jobs, listener, log_of, logs, topics

MAIL = listener("delete", "task", delegateExpression="${mail}")


def started(engine, *parts, beside="", **variables):
    engine.deploy(("p.bpmn", diagram(*parts, beside=beside)))
    return engine.start("p", variables)


# Camunda 7 calls the listeners when a process instance is deleted, unless told to skip them.
def test_cancelling_a_case_tells_its_listeners_from_the_inside_out():
    task = node("userTask", "a", extended(logs("a", "end") + logs("a", "delete", kind="task")))
    sub = node("subProcess", "sub", extended(logs("sub", "end")), task)
    engine = Engine(":memory:")
    case = started(engine, extended(logs("p", "end")), sub, paths("s sub e"), log="")
    case = engine.cases.cancel(case.id)
    assert (case.status, case.waits) == ("cancelled", [])
    assert log_of(case) == ["a:delete", "a:end", "sub:end", "p:end"]
    assert engine.history(case.id)[-1].kind == "cancel"


@pytest.mark.parametrize("suspended", [False, True])
def test_a_cancelled_case_keeps_work_for_its_listeners_but_changes_no_more(engine, suspended):
    task = node("userTask", "a", extended(MAIL, MAIL), camunda__assignee="kim")
    case, told = started(engine, task, paths("s a e"), x=1), []
    engine.services.handler("mail")(lambda work: told.append(work.variables) or {"x": 2})
    if suspended:
        engine.cases.suspend(case.id)
    assert engine.cases.cancel(case.id).status == "cancelled"
    for refused in (engine.cases.cancel, engine.cases.suspend, engine.cases.resume):
        with pytest.raises(Conflict, match="cancelled"):
            refused(case.id)
    assert engine.tasks.list() == []
    engine.run_due()
    occasion = {"event": "delete", "assignee": "kim"}
    assert told == [{"x": 1, "listener": occasion}, {"x": 2, "listener": occasion}]
    case = engine.cases.get(case.id)
    assert (case.status, case.waits, case.variables) == ("cancelled", [], {"x": 1})
    assert engine.history(case.id)[-1].kind == "cancel"


def test_a_failing_listener_does_not_hold_up_a_cancellation_and_erasure_takes_all_along():
    broken = listener("end", expression="${execution.setVariable('x', 1 + missing)}")
    parts = node("userTask", "a", extended(MAIL)), node("userTask", "b", extended(broken))
    engine = Engine(":memory:")
    case = engine.cases.cancel(started(engine, *parts, paths("s a", "s b")).id)
    assert (case.status, sorted(w.kind for w in case.waits)) == (
        "cancelled",
        ["incident", "service"],
    )
    engine.incidents.retry(engine.incidents.list()[0].id, {"missing": 1})
    assert (engine.incidents.list(), engine.cases.get(case.id).variables) == ([], {})
    engine.erasure.erase(case.id)
    assert engine.services.fetch(["mail"]) == []


# Camunda 8 runs no end listener of what is terminated.
def test_camunda_8_tells_only_the_listeners_for_cancelling():
    task = node("userTask", "a", extended(jobs("task", "canceling"), jobs("execution", "end")))
    case = run(extended(jobs("execution", "end", "cancel")), task, paths("s a e"))
    case.execution.cancel()
    assert topics(case) == ["canceling", "cancel"]
    assert case.keep(case.execution).do("a e").ended


def test_a_called_process_tells_of_its_end_when_its_call_is_interrupted():
    ends = extended(listener("end", delegateExpression="${audit}"))
    call = node("callActivity", "call", calledElement="q"), boundary("late", "call", timer("P1D"))
    case = run(*call, paths("s call e", "late e"), beside=node("process", "q", ends, users("a")))
    assert topics(case.advance(days=1)) == ["audit"]
    assert (case.do("a", own=1).ended, case.variables) == (True, {})


@pytest.mark.parametrize("how", ["boundary", "terminate", "repair", "cancel"])
def test_the_news_of_an_assignment_outlasts_the_task(how):
    mails = extended(listener("assignment", "task", delegateExpression="${mail}"))
    sub = node("subProcess", "sub", node("userTask", "a", mails, camunda__assignee="kim"))
    others = boundary("late", "sub", timer("P1D")), node("endEvent", "kill", event("terminate"))
    case = run(sub, *others, users("b z"), paths("s sub z", "late z", "s b kill"))
    {
        "boundary": lambda: case.advance(days=1),
        "terminate": lambda: case.do("b"),
        "repair": lambda: case.execution.send_to("z"),
        "cancel": case.execution.cancel,
    }[how]()
    waits = case.keep(case.execution).execution.waits()
    assert [(w.subject, w.listener) for w in waits if w.element == "a"] == [("mail", "assignment")]


@pytest.mark.parametrize(
    ("how", "expected"), [("do", ["a:complete", "a:end"]), ("advance", ["a:delete", "a:end"])]
)
def test_a_migrated_task_runs_only_the_listeners_that_are_still_to_come(how, expected):
    def version(listeners=""):
        task = node("userTask", "a", extended(listeners))
        return define(task, boundary("late", "a", timer("P1D")), paths("s a e"))

    own = logs("a", "start", "end") + logs("a", "create", "complete", "delete", kind="task")
    case = Case(version(), log="").migrate(version(own))
    assert log_of(case.do("a") if how == "do" else case.advance(days=1)) == expected


def test_a_listener_sets_a_local_variable_and_knows_its_tasks_id():
    sets = listener("create", "task", expression="${task.setVariableLocal('link', task.id)}")
    engine = Engine(":memory:")
    case = started(engine, node("userTask", "a", extended(sets)), paths("s a e"))
    [task] = case.tasks
    assert (task.inputs, engine.complete(task.id).variables) == ({"link": task.id}, {})


def test_a_listener_that_sets_what_a_bean_gives_is_work_for_a_worker():
    source = "execution.setVariable('fee', fees.of(kind))"
    task = node("userTask", "a", extended(listener("start", expression=f"${{{source}}}")))
    assert topics(run(task, paths("s a e"))) == [source]


@pytest.mark.parametrize("suspended", [False, True])
@pytest.mark.parametrize("message", ["No funds", None])
def test_a_workers_error_brings_its_message(message, suspended):
    catches = node("errorEventDefinition", "d", camunda__errorMessageVariable="why")
    engine = Engine(":memory:", clock=ManualClock(START))
    case = started(engine, node("serviceTask", "a"), boundary("b", "a", catches), paths("s a e"))

    @engine.services.handler("a", lease=timedelta(hours=1))
    def fail(work):
        if suspended:
            engine.cases.suspend(case.id)
        raise BusinessError("E1", {"x": 1}, message=message)

    engine.run_due()
    case = engine.cases.resume(case.id) if suspended else engine.cases.get(case.id)
    assert (case.status, case.variables) == ("completed", {"x": 1, "why": message})


@pytest.mark.parametrize("moment", ["assignment", "complete"])
def test_a_deadline_does_not_stand_still_for_a_listener(moment):
    rules = {"deadline.due.length": "P9D", "deadline.due.paused_during": "ask"}
    listed = "".join(f'<camunda:property name="{k}" value="{v}"/>' for k, v in rules.items())
    mails = extended(listener(moment, "task", class_="mail"))
    parts = node("userTask", "ask", mails, camunda__assignee="kim"), users("b"), paths("s ask b")
    engine = Engine(":memory:", clock=(clock := ManualClock(START)))
    started(engine, extended(f"<camunda:properties>{listed}</camunda:properties>"), *parts)
    clock.advance(timedelta(days=1))
    engine.complete(engine.tasks.list()[0].id)
    clock.advance(timedelta(days=2))
    [work] = engine.services.fetch(["mail"])
    assert engine.complete(work.task.id).variables["due"].day == 1 + 9 + 1
