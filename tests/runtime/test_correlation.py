"""The correlation that Camunda 8 and SpiffWorkflow diagrams declare."""

from datetime import timedelta

import pytest

from tests.history.logs import holds
from tests.runtime.models import ENDS, at, model, tasks

SPIFF = 'xmlns:spiff="http://spiffworkflow.org/bpmn/schema/1.0/core"'
EACH_ITEM = """<multiInstanceLoopCharacteristics><extensionElements>
    <zeebe:loopCharacteristics inputCollection="=items" inputElement="item"/>
    </extensionElements></multiInstanceLoopCharacteristics>"""


def zeebe(key, loop=""):
    message = f"""<message id="m" name="paid"><extensionElements>
        <zeebe:subscription correlationKey="={key}"/></extensionElements></message>"""
    receive = f'<receiveTask id="pay" messageRef="m">{loop}</receiveTask>'
    return model(ENDS, tasks("a", "b"), receive, "start > a > pay > b > end", roots=message)


def waiting(engine, variables, key=None):
    return engine.complete(engine.start("p", variables, key=key).tasks[0].id)


def correlations(engine, case):
    return [wait.correlation for wait in engine.instance(case.id).waits]


def test_a_key_finds_the_case_whose_variable_has_it(engine):
    engine.deploy(zeebe("invoice"))
    first, second = waiting(engine, {"invoice": 1}, "2"), waiting(engine, {"invoice": 2.0}, "1")
    assert engine.messages.send("paid", key="2").id == second.id
    assert correlations(engine, first) == ["1"]


def test_the_cases_own_key_still_finds_it(engine):
    engine.deploy(zeebe("invoice"))
    for key, variables in {"K": {"invoice": 1}, "L": {}}.items():
        waiting(engine, variables, key)
        assert at(engine.messages.send("paid", key=key)) == ["b"]


@pytest.mark.parametrize("variables", [{}, {"invoice": [1]}])
def test_a_case_that_nothing_could_find_stops_with_an_incident(engine, variables):
    engine.deploy(zeebe("invoice"))
    waiting(engine, variables)
    assert "correlation key" in engine.incidents.list()[0].message


def test_an_early_message_is_kept_while_a_case_may_come_to_want_it(engine, clock):
    engine.deploy(zeebe("invoice"))
    case = engine.start("p", {"invoice": "R-1"})
    for key in ("R-1", "R-2"):
        engine.messages.send("paid", key=key)
    clock.advance(timedelta(days=30))
    engine.run_due()
    engine.complete(engine.complete(case.tasks[0].id).tasks[0].id)
    clock.advance(timedelta(days=1))
    engine.run_due()
    assert [(each.key, each.status) for each in engine.messages.list()] == [("R-2", "expired")]


def test_each_item_takes_its_own_message(engine):
    engine.deploy(zeebe("item", EACH_ITEM))
    engine.messages.send("paid", key="c")
    case = waiting(engine, {"items": ["a", "b", "c"]})
    engine.messages.send("paid", key="b", case_id=case.id)
    engine.messages.send("paid", key="x", case_id=case.id)
    assert correlations(engine, case) == ["a"]
    assert at(engine.messages.send("paid", key="a")) == ["b"]


CONVERSATION = """<message id="ask" name="ask"/><message id="answer" name="answer"/>
    <correlationProperty id="number">
      <correlationPropertyRetrievalExpression messageRef="ask">
        <messagePath>asked</messagePath></correlationPropertyRetrievalExpression>
      <correlationPropertyRetrievalExpression messageRef="answer">
        <messagePath>answered</messagePath></correlationPropertyRetrievalExpression>
    </correlationProperty>"""


def spiff(tag, element, message, **settings):
    inner = "".join(f"<spiff:{name}>{text}</spiff:{name}>" for name, text in settings.items())
    extensions = f"<extensionElements>{inner}</extensionElements>"
    if tag == "startEvent":
        definition = (
            f'<messageEventDefinition messageRef="{message}">{extensions}</messageEventDefinition>'
        )
        return f'<{tag} {SPIFF} id="{element}">{definition}</{tag}>'
    return f'<{tag} {SPIFF} id="{element}" messageRef="{message}">{extensions}</{tag}>'


def test_a_conversation_returns_to_the_item_that_began_it(engine):
    item = (
        spiff("sendTask", "send", "ask", messagePayload="{'asked': item}")
        + spiff("receiveTask", "receive", "answer")
        + '<sequenceFlow id="f" sourceRef="send" targetRef="receive"/>'
    )
    loop = f'<subProcess id="each">{EACH_ITEM}{item}</subProcess>'
    engine.deploy(model(ENDS, loop, "start > each > end", roots=CONVERSATION))
    start = spiff("startEvent", "start", "ask", messageVariable="question")
    send = spiff("sendTask", "send", "answer", messagePayload="{'answered': question['asked']}")
    engine.deploy(
        model(start, tasks("a"), send, "start > a > send", roots=CONVERSATION, process="q")
    )
    case = engine.start("p", {"items": [7, 8, 9]}, key="K")
    engine.run_due()
    [middle] = engine.cases.search(process="q", variables={"asked": 8})
    engine.complete(middle.tasks[0].id)
    engine.run_due()
    assert correlations(engine, case) == ["7", "9"]
    assert engine.messages.send("answer", {"answered": 5}, key="K") is None
    engine.messages.send("answer", {"answered": 9})
    assert correlations(engine, case) == ["7"]


def test_a_wait_can_take_its_property_from_a_variable(engine):
    expected = "<spiff:propertyId>number</spiff:propertyId><spiff:expression>n</spiff:expression>"
    receive = spiff("receiveTask", "receive", "answer", processVariableCorrelation=expected)
    engine.deploy(model(ENDS, receive, "start > receive > end", roots=CONVERSATION))
    assert engine.messages.send("answer", {"answered": 2}) is None
    assert [engine.start("p", {"n": n}).status for n in (1, 2)] == ["running", "completed"]


def test_what_is_kept_for_a_suspended_cases_items_shows_on_it_and_goes_with_it(engine, clock):
    for label in "AB":
        engine.deploy(zeebe("item", EACH_ITEM), label=label)
    cases = [waiting(engine, {"items": [f"{name}1", f"{name}2"]}) for name in ("stays", "MARK")]
    for case in cases:
        engine.cases.suspend(case.id)
        for item in case.variables["items"]:
            engine.messages.send("paid", key=item)
        assert len(engine.messages.list(case_id=case.id)) == 2
    engine.erasure.erase(engine.cases.cancel(cases[1].id).id)
    assert holds(engine, "MARK") == []
    engine.migrate("p", "B")
    clock.advance(timedelta(days=40))
    engine.run_due()
    assert at(engine.cases.resume(cases[0].id)) == ["b"]


def test_a_copy_does_not_answer_the_next_wait_with_the_same_correlation(engine):
    engine.deploy(zeebe("invoice", EACH_ITEM.replace("istics>", 'istics isSequential="true">', 1)))
    case = engine.start("p", {"invoice": "R-1", "items": [1, 2]})
    for _ in range(2):
        engine.messages.send("paid", {"amount": 25}, key="R-1")
    assert correlations(engine, engine.complete(case.tasks[0].id)) == ["R-1"]
    assert [message.status for message in engine.messages.list(case_id=case.id)] == ["held"]
