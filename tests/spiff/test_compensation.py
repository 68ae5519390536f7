"""Expected values are those of BPMN 2.0 (10.6, 13.4.5), and of Camunda 7's and 8's manuals."""

import pytest

from engine_ext.core.errors import Conflict
from tests.spiff.support import (
    Case,
    boundary,
    define,
    each,
    event,
    extended,
    flow,
    node,
    paths,
    problems,
    run,
    script,
    timer,
    users,
)

# Each makes the file that engine's.
CAMUNDA_7 = node("userTask", "unused", camunda__assignee="kim")
CAMUNDA_8 = node("userTask", "unused", extended("<zeebe:userTask/>"))
ENGINES = pytest.mark.parametrize("engine", [CAMUNDA_7, CAMUNDA_8])


def undone_by(activity, handler=None):
    """By default, the person's task `un<activity>`."""
    name = f"un{activity}"
    return (
        node("boundaryEvent", f"on_{activity}", event("compensate"), attachedToRef=activity)
        + node("association", f"to_{name}", sourceRef=f"on_{activity}", targetRef=name)
        + (handler or node("userTask", name)).replace(" id=", ' isForCompensation="true" id=', 1)
    )


def undoable(names):
    return users(names) + "".join(map(undone_by, names.split()))


def undo(ident="undo", tag="intermediateThrowEvent", **settings):
    return node(tag, ident, node("compensateEventDefinition", f"{ident}_how", **settings))


def items(collection, sequential=False):
    inner = f'<loopDataInputRef>{collection}</loopDataInputRef><inputDataItem name="item"/>'
    return node("multiInstanceLoopCharacteristics", "each", inner, isSequential=sequential)


def noting(name, value):
    return script(name, f"undone = undone + [{value}]")


TRIP = (undoable("a b"), undo(), users("z"), paths("s a b undo z e"))


def test_what_completed_last_is_undone_first_and_the_throw_waits():
    case = run(*TRIP).do("a b")
    assert [case.open, case.do("unb").open, case.do("una").open] == [["unb"], ["una"], ["z"]]
    assert case.done == ["a", "b", "undo", "on_b", "unb", "on_a", "una"]


@ENGINES
def test_camunda_starts_all_handlers_at_once(engine):
    case = run(*TRIP, engine).do("a b")
    assert case.wait("unb").token < case.wait("una").token
    assert [case.do("una").open, case.do("unb").open] == [["unb"], ["z"]]


@pytest.mark.parametrize(
    ("setting", "expected"), [("camunda__class", ["unb"]), ("camunda__topic", ["una", "unb"])]
)
def test_a_java_delegate_returns_before_the_next_handler_starts(setting, expected):
    handlers = [undone_by(n, node("serviceTask", f"un{n}", **{setting: "x"})) for n in "ab"]
    assert run(users("a b"), *handlers, undo(), paths("s a b undo")).do("a b").open == expected


@pytest.mark.parametrize("engine", ["", CAMUNDA_7])
def test_a_completed_subprocess_is_undone_from_within_in_its_turn(engine):
    a, b, c, d = (users(n) + undone_by(n, noting(f"un{n}", repr(n))) for n in "abcd")
    inner = node("subProcess", "sub", b, c, paths("b c"))
    case = run(a, inner, d, undo(), engine, paths("s a sub d undo e"), undone=[])
    assert case.do("a b c d").variables["undone"] == ["d", "c", "b", "a"]
    assert case.ended


def test_a_running_subprocess_is_not_undone_and_a_throw_stays_in_its_own():
    inner = node("subProcess", "sub", undoable("b"), users("c d"), undo("own"), paths("b c own d"))
    parts = undoable("a"), inner, users("x z"), undo(), paths("s a sub", "a x undo z")
    assert run(*parts).do("a b x").open == ["c", "una"]
    assert run(*parts).do("a b c unb").open == ["d", "x"]


def test_one_activity_is_undone_by_reference_and_nothing_twice():
    throws = undo("first", activityRef="a"), undo("rest"), undo("again", "endEvent")
    case = run(undoable("a b"), *throws, paths("s a b first rest again")).do("a b")
    assert [case.open, case.do("una").open, case.do("unb").ended] == [["una"], ["unb"], True]


def test_an_interrupted_activity_is_not_undone():
    parts = undoable("a b"), boundary("late", "b", timer("P1D")), undo()
    assert run(*parts, paths("s a b e", "late undo")).do("a").advance(days=1).open == ["una"]


@pytest.mark.parametrize(("engine", "expected"), [("", ["una", "z"]), (CAMUNDA_7, ["una"])])
def test_a_throw_may_go_on_at_once_except_in_camunda(engine, expected):
    throw = undo(waitForCompletion="false")
    case = run(undoable("a"), throw, users("z"), engine, paths("s a undo z e")).do("a")
    assert case.migrate(case.execution.definition).open == expected
    assert not case.do(expected[-1]).ended


def test_each_round_of_a_loop_is_undone():
    loop = node("standardLoopCharacteristics", "thrice", loopMaximum=3)
    parts = node("userTask", "a", loop), undone_by("a", noting("una", "loopCounter")), undo()
    assert run(*parts, paths("s a undo"), undone=[]).do("a a a").variables["undone"] == [3, 2, 1]


def test_each_item_is_undone_with_its_own_variables():
    parts = node("userTask", "a", items("rooms")), undone_by("a", noting("una", "item")), undo()
    case = run(*parts, paths("s a undo"), rooms=[7, 8, 9], undone=[])
    assert case.do("a", index=1).do("a a").variables == {"rooms": [7, 8, 9], "undone": [9, 7, 8]}


def test_camunda_8_runs_one_handler_for_all_items():
    parts = node("userTask", "a", items("rooms")), undone_by("a"), undo(), CAMUNDA_8
    assert run(*parts, paths("s a undo"), rooms=[7, 8]).do("a a").open == ["una"]


def test_a_handler_sees_its_subprocess_as_it_ended_and_the_case_as_it_is():
    own = '<camunda:inputParameter name="room">${7}</camunda:inputParameter>'
    handler = script("una", "seen = [room, guest]\nroom = 0")
    mapping = extended(f"<camunda:inputOutput>{own}</camunda:inputOutput>")
    inner = node("subProcess", "sub", mapping, users("a b"), undone_by("a", handler), paths("a b"))
    case = run(inner, users("c"), undo(), paths("s sub c undo"), guest="Ada")
    case.do("a").do("b", room=8).do("c", guest="Kim", room=1)
    assert case.variables == {"guest": "Kim", "room": 1, "seen": [8, "Kim"]}


def event_subprocess(trigger, *inner):
    start = node("startEvent", "on", trigger)
    return node("subProcess", "handling", start, *inner, triggeredByEvent="true")


def test_a_compensation_event_subprocess_takes_over_and_chooses_the_order():
    steps = users("sorry"), undo("first", activityRef="a"), paths("on sorry first")
    own = event_subprocess(event("compensate"), *steps)
    inner = node("subProcess", "sub", undoable("a b"), paths("a b"), own)
    case = run(inner, undo(), paths("s sub undo e"))
    assert [case.open, case.do("a b").open, case.do("sorry").open] == [["a"], ["sorry"], ["una"]]
    assert case.migrate(case.execution.definition).do("una").ended


@pytest.mark.parametrize(("engine", "expected"), [("", ["unsub"]), (CAMUNDA_7, ["una", "unsub"])])
def test_a_handler_on_a_subprocess_replaces_those_inside_except_in_camunda(engine, expected):
    parts = node("subProcess", "sub", undoable("a")), undone_by("sub"), undo(), engine
    assert run(*parts, paths("s sub undo")).do("a").open == expected


def test_an_error_event_subprocess_undoes_the_scope_around_it():
    handling = event_subprocess(event("error"), undo(), paths("on undo"))
    case = run(undoable("a b"), handling, paths("s a b e")).do("a")
    case.fail("b", "E1")
    assert case.open == ["una"]
    assert case.do("una").ended


def test_compensation_stops_at_a_call():
    called = node("process", "child", undoable("a"))
    parts = node("callActivity", "call", calledElement="child"), undone_by("call"), undo()
    case = run(*parts, CAMUNDA_7, paths("s call undo"), beside=called)
    assert case.do("a").open == ["uncall"]


def test_a_failing_handler_holds_the_rest_until_it_is_retried():
    failing = undone_by("b", script("unb", "refund = 1 / x"))
    case = run(undoable("a"), users("b"), failing, undo(), paths("s a b undo"), x=0).do("a b")
    assert (case.open, list(case.incidents)) == (["unb"], ["unb"])
    assert case.retry("unb", x=1).open == ["una"]


def transaction(*marker):
    ends = node("endEvent", "abort", event("cancel")), boundary("no", "ask", event("error"))
    inner = undoable("a b"), users("ask other"), *ends, paths("a b ask", "b other", "no abort")
    return (
        node("transaction", "tx", *marker, *inner),
        boundary("cancelled", "tx", event("cancel")),
        boundary("hazard", "tx", event("error")),
        users("y z"),
        undo(),
        paths("s tx undo e", "cancelled y", "hazard z"),
    )


def test_a_cancelled_transaction_is_stopped_then_undone_then_left():
    case = run(*transaction()).do("a b")
    case.fail("ask", "E1")
    assert [case.open, case.do("unb").open, case.do("una").open] == [["unb"], ["una"], ["y"]]


def test_an_error_leaves_a_transaction_without_undoing_and_a_success_can_be_undone():
    case = run(*transaction()).do("a b")
    case.fail("other", "E1")
    assert case.open == ["z"]
    assert run(*transaction()).do("a b ask other").open == ["unb"]


def test_one_item_cancels_and_undoes_all_items_of_a_transaction():
    case = run(*transaction(items("trips")), trips=["Oslo", "Rome", "Bern"])
    case.do("a b ask other a a b").fail("ask", "E1")
    undone = []
    while case.open != ["y"]:
        undone.append((case.open[0], case.wait(case.open[0]).inputs["item"]))
        case.do(case.open[0])
    assert undone == [
        ("unb", "Rome"),
        ("una", "Bern"),
        ("una", "Rome"),
        ("unb", "Oslo"),
        ("una", "Oslo"),
    ]


def test_what_can_be_undone_migrates_before_and_while_it_is_undone():
    renamed = define(undoable("x b"), undo(), users("z"), paths("s x b undo z e"))
    assert run(*TRIP).do("a").migrate(renamed, a="x").do("b unb").open == ["unx"]
    assert run(*TRIP).do("a b").migrate(renamed, a="x").do("unb").open == ["unx"]
    assert run(*TRIP).do("a b unb").migrate(renamed, a="x", una="unx").do("unx").open == ["z"]
    with pytest.raises(Conflict, match="may have to undo 'a'"):
        run(*TRIP).do("a").migrate(renamed)


def test_a_target_without_the_handler_drops_it_unless_it_is_running():
    plainer = define(users("a z"), undoable("b"), undo(), paths("s a b undo z e"))
    assert run(*TRIP).do("a").migrate(plainer).do("b unb").open == ["z"]
    with pytest.raises(Conflict, match="undoing its work at 'una'"):
        run(*TRIP).do("a b unb").migrate(plainer)


def test_a_repair_loses_nothing_that_is_still_to_be_undone():
    case = run(*TRIP).do("a b unb")
    case.execution.send_to("b")
    assert case.keep(case.execution).do("b unb").open == ["una"]
    assert "una" not in [step.id for step in case.execution.destinations()]


def test_only_what_has_a_handler_is_remembered():
    sizes = [
        len(Case(define(a, users("z"), paths("s a z"))).do("a").state)
        for a in (users("a"), undoable("a"))
    ]
    assert sizes[0] == len(run(users("z"), paths("s z")).state) < sizes[1]


def test_what_cannot_be_compensated_as_drawn_is_refused():
    found = problems(
        undoable("a b"),
        node("association", "second", sourceRef="on_a", targetRef="unb"),
        paths("s a b unb"),
        undo(activityRef="inner"),
        node("subProcess", "sub", users("inner"), node("endEvent", "abort", event("cancel"))),
        boundary("cancelled", "sub", event("cancel")),
        node("transaction", "tx", node("endEvent", "stop", event("cancel"))),
        event_subprocess(event("compensate"), each("task", "t"), paths("on t")),
    )
    expected = {
        "on_a": "one handler",
        "unb": "no flows",
        "undo": "no activity of its scope",
        "abort": "inside a transaction",
        "sub": "Only a transaction",
        "tx": "no cancel boundary",
        "handling": "Only a subprocess",
    }
    assert found.keys() == expected.keys()
    assert all(words in found[element] for element, words in expected.items())


@pytest.mark.parametrize("nested", [False, True])
def test_a_case_remembers_no_more_than_the_limit(monkeypatch, nested):
    monkeypatch.setattr("engine_ext.spiff.specs.compensation.MAX_REMEMBERED", 4)
    work = node("subProcess", "w", undoable("a")) if nested else undoable("w")
    case = run(work, paths("s w w")).do("a a" if nested else "w w w w")
    assert not case.incidents
    assert "limit" in "".join(case.do("a" if nested else "w").incidents.values())


def test_what_has_been_undone_makes_room(monkeypatch):
    monkeypatch.setattr("engine_ext.spiff.specs.compensation.MAX_REMEMBERED", 2)
    work = script("a", "n += 1"), undone_by("a", script("una", "m += 1")), undo()
    again = node("exclusiveGateway", "g"), flow("g", "a", "n < 9")
    case = run(*work, *again, paths("s a undo g e"), n=0, m=0)
    assert (case.ended, case.variables) == (True, {"n": 9, "m": 9})
