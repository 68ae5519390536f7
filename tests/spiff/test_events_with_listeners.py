"""Listeners make an element wait at its start or its end, which events have to allow for."""

from tests.spiff.support import boundary, event, extended, node, paths, run, users
from tests.spiff.test_compensation import undoable, undone_by
from tests.spiff.test_conditions import edit, when
from tests.spiff.test_events import catch


def listener(moment):
    return extended(f'<camunda:executionListener event="{moment}" class="audit"/>')


def test_a_write_fires_a_condition_while_its_task_waits_for_an_end_listener():
    parts = node("userTask", "a", listener("end")), catch("c", when("${x}")), users("z")
    assert run(*parts, paths("s a e", "s c z")).do("a", x=True).open == ["a", "z"]


def test_a_condition_interrupts_a_task_that_waits_for_its_start_listener():
    parts = node("userTask", "a", listener("start")), boundary("c", "a", when("${x}")), users("z")
    assert edit(run(*parts, paths("s a e", "c z")), x=True).open == ["z"]


def test_a_throw_and_its_handler_run_their_listeners():
    handler = undone_by("a", node("userTask", "una", listener("end")))
    throw = node("intermediateThrowEvent", "undo", listener("start"), event("compensate"))
    case = run(users("a z"), handler, throw, paths("s a undo z")).do("a")
    kinds = []
    for element in ("undo", "una", "una"):
        assert case.migrate(case.execution.definition).open == [element]
        kinds.append(case.wait(element).kind)
        case.do(element)
    assert (kinds, case.open) == (["service", "user", "service"], ["z"])


def test_a_cancelled_transaction_keeps_the_end_listeners_of_what_it_stopped():
    inner = undoable("a"), node("userTask", "b", listener("end")), users("ask")
    abort = node("endEvent", "abort", event("cancel")), paths("a b", "a ask abort")
    parts = node("transaction", "tx", *inner, *abort), boundary("no", "tx", event("cancel"))
    case = run(*parts, users("z"), paths("s tx", "no z")).do("a ask")
    assert [case.open, case.do("una").open] == [["b", "una"], ["b", "z"]]


def test_terminating_the_whole_case_runs_the_processs_end_listener():
    end = node("terminateEventDefinition", "how", flowable__terminateAll="true")
    inner = node("subProcess", "sub", node("endEvent", "stop", end))
    case = run(listener("end"), inner, users("a"), paths("s sub", "s a"))
    [wait] = case.execution.waits()
    assert wait.subject == "audit"
    assert case.do(wait.element).ended
