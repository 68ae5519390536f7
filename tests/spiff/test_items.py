"""What the items of a multi-instance activity share, count and throw."""

import pytest

from tests.spiff.support import (
    Case,
    boundary,
    define,
    event,
    extended,
    flow,
    node,
    paths,
    problems,
    run,
    users,
)

THREE = "<loopCardinality>3</loopCardinality>"


def items(*inner, **attributes):
    return node("multiInstanceLoopCharacteristics", "mi", *inner, **attributes)


def python(ident, source):
    return node("scriptTask", ident, f"<script>{source}</script>", scriptFormat="python")


ZEEBE = '<zeebe:loopCharacteristics inputCollection="=xs" inputElement="x" {}/>'
CAMUNDA_7 = items(camunda__collection="${xs}", camunda__elementVariable="x")
CAMUNDA_8 = items(extended(ZEEBE.format("")))
COLLECTING = items(extended(ZEEBE.format('outputCollection="ys" outputElement="=x"')))
FLOWABLE = items(flowable__collection="xs", flowable__elementVariable="x")
PLAIN = items("<loopDataInputRef>xs</loopDataInputRef>", '<inputDataItem id="x"/>')
VENDORS = [CAMUNDA_7, CAMUNDA_8, COLLECTING, FLOWABLE]
ASKING = users("ask wait yes no"), node("exclusiveGateway", "g"), paths("ask wait g no")


def over(marker, *inner, edition=2, **variables):
    parts = node("subProcess", "sub", marker, *inner), paths("s sub e")
    return Case(define(*parts, edition=edition), xs=[1, 2, 3], **variables)


@pytest.mark.parametrize(
    ("marker", "edition", "total"), [(each, 2, 6) for each in [*VENDORS, PLAIN]] + [(PLAIN, 1, 4)]
)
def test_items_that_add_wait_and_add_again(marker, edition, total):
    inner = python("one", "n += 1"), users("wait"), python("two", "n += 1"), paths("one wait two")
    case = over(marker, *inner, edition=edition, n=0).do("wait wait wait")
    assert (case.ended, case.variables["n"]) == (True, total)


@pytest.mark.parametrize(
    ("marker", "variables"), [(each, {}) for each in VENDORS] + [(PLAIN, {"stop": False})]
)
def test_an_item_sees_the_stop_that_another_has_set(marker, variables):
    case = over(marker, *ASKING, flow("g", "yes", "stop"), **variables)
    assert case.do("ask", stop=False).do("ask", stop=True).do("wait").wait("yes").inputs["x"] == 1


@pytest.mark.parametrize(
    "marker",
    [
        PLAIN,
        extended('<camunda:inputOutput><camunda:inputParameter name="ok"/></camunda:inputOutput>')
        + CAMUNDA_7,
    ],
)
def test_each_item_follows_its_own_answer_in_every_round(marker):
    sub = node("subProcess", "sub", marker, *ASKING, flow("g", "yes", "ok"))
    case = run(sub, users("again"), paths("s sub again sub"), xs=["kim", "lee"])
    for _ in range(2):
        case.do("ask", ok=True).do("ask", ok=False).do("wait wait")
        assert [case.wait(each).inputs["x"] for each in ("yes", "no")] == ["kim", "lee"]
        case.do("yes no again")


def test_no_item_sees_half_of_anothers_work():
    inner = python("one", "half = x * 10"), python("two", "n += half"), paths("one two")
    assert over(CAMUNDA_7, *inner, n=0).variables["n"] == 60


@pytest.mark.parametrize(("edition", "first"), [(2, 0), (1, 1)])
def test_flowable_counts_from_0(edition, first):
    case = over(items(THREE), node("userTask", "a", flowable__async="true"), edition=edition)
    assert case.wait("a").inputs == {"loopCounter": first}


def test_flowable_gives_the_counter_a_name():
    case = over(items(THREE, flowable__elementIndexVariable="i"), users("a"))
    assert case.wait("a", 2).inputs["i"] == 2


def test_camunda_7s_items_read_the_counts():
    case = over(CAMUNDA_7, users("a"), python("b", "left = nrOfActiveInstances"), paths("a b"))
    assert [case.do("a").variables["left"] for _ in range(3)] == [3, 2, 1]


ALARM = node("signalEventDefinition", "thrown", signalRef="alarm")
COMPLEX = node(
    "complexBehaviorDefinition",
    "complex",
    "<condition>numberOfCompletedInstances >= 2</condition>",
    node("event", "implicit", event("signal", "alarm")),
)


def announcing(marker, interrupting=False):
    caught = boundary("b", "a", event("signal", "alarm"), interrupting)
    parts = node("userTask", "a", marker), caught, users("told"), paths("s a e", "b told")
    return run(*parts, beside=ALARM)


# BPMN 2.0, table 10.29.
@pytest.mark.parametrize(
    ("marker", "told"),
    [
        (items(THREE, behavior="All"), [0, 0, 0]),
        (items(THREE, behavior="One", oneBehaviorEventRef="thrown"), [1, 1, 1]),
        (items(THREE, behavior="None", noneBehaviorEventRef="thrown"), [1, 2, 3]),
        (items(THREE, COMPLEX, behavior="Complex"), [0, 1, 2]),
    ],
)
def test_a_behavior_throws_as_items_complete(marker, told):
    case = announcing(marker)
    assert [case.do("a").open.count("told") for _ in range(3)] == told


def test_a_behavior_can_interrupt_the_other_items():
    marker = items(THREE, behavior="One", oneBehaviorEventRef="thrown")
    assert announcing(marker, interrupting=True).do("a").open == ["told"]


@pytest.mark.parametrize("attributes", [{}, {"oneBehaviorEventRef": "nothing"}])
def test_a_behavior_without_an_event_is_refused(attributes):
    task = node("userTask", "a", items(THREE, behavior="One", **attributes))
    assert "behavior" in problems(task, paths("s a e"))["a"]


# BPMN 2.0, 10.4.1: a data object is seen by all that its parent contains.
def test_items_share_a_data_object_that_was_not_set_before():
    sub = node("subProcess", "sub", PLAIN, *ASKING, flow("g", "yes", "stop"))
    case = run(node("dataObject", "d", name="stop"), sub, paths("s sub e"), xs=[1, 2])
    assert case.do("ask", stop=False).do("ask", stop=True).do("wait").wait("yes").inputs["x"] == 1
