"""Execution and task listeners, in the order that the manuals of Camunda 7 and 8 give."""

from xml.sax.saxutils import quoteattr

import pytest

from engine_ext import BusinessError, Engine
from engine_ext.core.errors import Conflict
from tests.spiff import support
from tests.spiff.support import (
    Case,
    boundary,
    define,
    diagram,
    event,
    extended,
    flow,
    node,
    paths,
    problems,
    run,
    timer,
    users,
)
from tests.spiff.token_game import play


def listener(moment, kind="execution", vendor="camunda", **implementation):
    [(name, value)] = implementation.items()
    return f'<{vendor}:{kind}Listener event="{moment}" {name.rstrip("_")}={quoteattr(value)}/>'


def logs(owner, *moments, kind="execution", vendor="camunda"):
    """Listeners that each add a word to the variable `log`."""
    source = "${{execution.setVariable('log', log += ' {}:{}')}}"
    return "".join(listener(m, kind, vendor, expression=source.format(owner, m)) for m in moments)


def logged(tag, ident, *inner, **attributes):
    return node(tag, ident, extended(logs(ident, "start", "end")), *inner, **attributes)


def jobs(kind, *moments):
    entries = "".join(f'<zeebe:{kind}Listener eventType="{m}" type="{m}"/>' for m in moments)
    return f"<zeebe:{kind}Listeners>{entries}</zeebe:{kind}Listeners>"


def log_of(case):
    return case.variables["log"].split()


def topics(case):
    return [wait.subject for wait in case.execution.waits() if wait.kind == "service"]


def test_expressions_run_in_the_step_in_camunda_7s_order():
    own = logs("a", "end", "start") + logs("a", "delete", "complete", "create", kind="task")
    taken = node("sequenceFlow", "f", extended(logs("f", "take")), sourceRef="a", targetRef="g")
    parts = node("userTask", "a", extended(own)), taken, logged("exclusiveGateway", "g")
    case = run(extended(logs("p", "start", "end")), *parts, paths("s a", "g e"), log="")
    assert log_of(case) == ["p:start", "a:start", "a:create"]
    assert log_of(case.do("a"))[3:] == [
        "a:complete",
        "a:end",
        "f:take",
        "g:start",
        "g:end",
        "p:end",
    ]
    assert (case.ended, case.done) == (True, ["a"])


@pytest.mark.parametrize(
    ("implementation", "topic"),
    [
        ({"class_": "org.Audit"}, "org.Audit"),
        ({"delegateExpression": "${audit}"}, "audit"),
        ({"expression": "${audit.log(execution)}"}, "audit.log(execution)"),
    ],
)
def test_any_other_is_a_topic_that_the_element_waits_for(implementation, topic):
    both = listener("start", **implementation) + listener("end", **implementation)
    case = run(node("userTask", "a", extended(both)), paths("s a e"))
    kinds = []
    while not case.ended:
        [wait] = case.execution.waits()
        kinds.append((wait.kind, wait.subject, wait.inputs.get("listener", {}).get("event")))
        case.do("a", **{f"n{len(kinds)}": 1})
    assert kinds == [("service", topic, "start"), ("user", None, None), ("service", topic, "end")]
    assert (case.variables, case.done) == ({"n1": 1, "n2": 1, "n3": 1}, ["a"])


def test_camunda_8_keeps_a_start_listeners_variables_and_ends_after_the_outputs():
    mapping = '<zeebe:ioMapping><zeebe:output source="=wait" target="waited"/></zeebe:ioMapping>'
    task = node("userTask", "a", extended(jobs("execution", "start", "end"), mapping))
    case = run(task, boundary("t", "a", timer("=wait")), paths("s a e"))
    assert case.open == ["a"]
    assert (case.do("a", wait="P1D").open, case.variables) == (["a", "t"], {})
    assert (case.do("a").open, case.variables) == (["a"], {"waited": "P1D"})
    assert case.do("a", told=True).variables == {"waited": "P1D", "told": True}


def test_a_gateway_follows_what_its_listener_gives():
    gateway = node("exclusiveGateway", "g", extended(jobs("execution", "start")))
    case = run(gateway, users("a b"), paths("s g b"), flow("g", "a", "=large"))
    assert (case.do("g", large=True).open, case.variables) == (["a"], {})


@pytest.mark.parametrize(("vendor", "on_completion"), [("camunda", []), ("flowable", ["a:delete"])])
def test_an_interrupted_task_is_deleted_and_ends(vendor, on_completion):
    task = node("userTask", "a", extended(logs("a", "delete", kind="task", vendor=vendor)))
    late = node("boundaryEvent", "t", timer("P1D"), attachedToRef="sub")
    parts = logged("subProcess", "sub", task), late, users("b"), paths("s sub e", "t b")
    case = run(*parts, log="").advance(days=1)
    assert (log_of(case), case.open) == (["sub:start", "a:delete", "sub:end"], ["b"])
    assert log_of(run(*parts, log="").do("a")) == ["sub:start", *on_completion, "sub:end"]


def test_a_case_does_not_end_before_its_listeners_have_been_told():
    task = node("userTask", "a", extended(jobs("task", "canceling")))
    stop = node("endEvent", "stop", event("terminate"))
    case = run(task, users("b"), stop, paths("s a e", "s b stop")).do("b")
    assert topics(case) == ["canceling"]
    assert case.do("a").ended


def test_an_event_tells_nothing_until_it_fires():
    handler = logged("startEvent", "h", event("signal", "alarm"), isInterrupting="false")
    sub = logged("subProcess", "sub", handler, users("b"), paths("h b"), triggeredByEvent="true")
    late = logged("boundaryEvent", "t", timer("P1D"), attachedToRef="a")
    case = run(sub, users("a"), late, paths("s a e"), log="")
    assert log_of(case.do("h").advance(days=1)) == [
        *("sub:start", "h:start", "h:end", "t:start", "t:end")
    ]
    assert case.open == ["b", "h"]


def test_a_join_tells_once_and_a_throw_throws_once():
    throw = node("intermediateThrowEvent", "t", extended(jobs("execution", "end")), event("signal"))
    parts = users("a b"), logged("parallelGateway", "j"), throw, paths("s a j t e", "s b j")
    case = run(*parts, log="").do("a b t")
    assert (log_of(case), len(case.thrown), case.ended) == (["j:start", "j:end"], 1, True)


def test_each_item_tells_and_the_marker_tells_once():
    count = "<loopCardinality>2</loopCardinality>"
    marker = logged("multiInstanceLoopCharacteristics", "all", count, isSequential="true")
    case = run(logged("userTask", "a", marker), paths("s a e"), log="").do("a a")
    assert log_of(case) == ["all:start", *["a:start", "a:end"] * 2, "all:end"]


def test_a_calls_listeners_work_in_the_caller():
    call = logged("callActivity", "call", calledElement="q")
    child = node("process", "q", extended(listener("end", class_="done")), users("a"))
    case = run(call, paths("s call e"), beside=child, log="").do("a")
    assert log_of(case.do("a", log="the child's")) == ["call:start", "call:end"]


def test_a_listener_that_fails_is_retried_alone():
    divides = listener("end", expression="${execution.setVariable('share', 1 / n)}")
    case = run(node("userTask", "a", extended(logs("a", "end"), divides)), paths("s a e"), log="")
    assert "'n' is not set" in case.do("a").incidents["a"]
    assert case.retry("a", n=2).variables == {"log": " a:end", "n": 2, "share": 0.5}
    assert (case.ended, case.done) == (True, ["a"])


def test_a_listener_migrates_with_its_element():
    def version(ident, *settings):
        return define(node("userTask", ident, extended(*settings)), paths(f"s {ident} e"))

    case = Case(version("a", jobs("task", "completing"))).do("a")
    with pytest.raises(Conflict, match="in a listener"):
        case.migrate(version("a"))
    assert case.migrate(version("b", jobs("task", "completing")), a="b").do("b").ended


def test_scripts_fields_and_built_in_names():
    script = '<camunda:script scriptFormat="python">n = n + 1</camunda:script>'
    field = '<camunda:field name="text" expression="No. ${execution.processBusinessKey}: ${n}"/>'
    both = node("camunda:executionListener", "l", script, event="start")
    both += node("camunda:executionListener", "m", field, event="start", **{"class": "Mail"})
    case = run(node("userTask", "a", extended(both)), paths("s a e"), n=1)
    assert case.wait("a").inputs["listener"]["text"] == "No. key: 2"


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        (listener("timeout", "task", class_="x"), "non-interrupting timer"),
        (listener("create", "task", expression="${task.setPriority(5)}"), "setPriority"),
        (
            listener("end", expression="${execution.setVariable('t', execution.parentId)}"),
            "parentId",
        ),
        (
            node(
                "camunda:taskListener",
                "l",
                '<camunda:script scriptFormat="groovy">println 1</camunda:script>',
                event="create",
            ),
            "groovy",
        ),
    ],
)
def test_what_no_worker_could_do_is_refused(setting, cause):
    assert cause in problems(node("userTask", "a", extended(setting)), paths("s a e"))["a"]


def test_handlers_hear_of_each_assignment_and_may_refuse_a_completion():
    settings = (
        listener("create", "task", expression="${task.setAssignee(clerk)}"),
        listener("assignment", "task", delegateExpression="${mail}"),
        listener("complete", "task", expression="${execution.setVariable('by', task.assignee)}"),
        listener("complete", "task", delegateExpression="${check}"),
    )
    parts = node("userTask", "a", extended(*settings)), boundary("b", "a", event("error", "E1"))
    engine, mailed = Engine(":memory:"), []
    engine.deploy(("p.bpmn", diagram(*parts, users("mend"), paths("s a e", "b mend"))))
    engine.services.handler("mail")(lambda w: mailed.append(w.variables["listener"]["assignee"]))

    @engine.services.handler("check")
    def check(work):
        raise BusinessError("E1")

    case = engine.start("p", {"clerk": "kim"})
    [task] = engine.tasks.list()
    engine.tasks.claim(task.id, by="kim")
    engine.tasks.assign(task.id, "lee")
    engine.complete(task.id, by="lee")
    while engine.run_due():
        pass
    case = engine.cases.get(case.id)
    assert (mailed, case.variables["by"]) == (["kim", "lee"], "lee")
    assert [task.element for task in case.tasks] == ["mend"]
    assert [e.participant for e in engine.history(case.id) if e.kind == "task"] == ["lee"]


@pytest.mark.parametrize("seed", range(12))
def test_listeners_on_every_element_change_no_path_of_the_token_game(seed, monkeypatch):
    def listened(tag, ident, *inner, **attributes):
        moments = ["take"] if tag == "sequenceFlow" else ["start", "end"]
        if tag.endswith(("Task", "Event", "Gateway", "rocess", "Flow")):
            inner = extended(*(listener(each, expression="${true}") for each in moments)), *inner
        return node(tag, ident, *inner, **attributes)

    monkeypatch.setattr(support, "node", listened)
    play(seed)
