"""Erasure beside teams, forms, deadlines, repair, analyses and correlated messages."""

from datetime import timedelta

import pytest

from engine_ext.analysis.live.questions import Question
from engine_ext.core.resources import data_folder
from tests.history.logs import holds
from tests.runtime.models import ENDS, at, catching, model
from tests.runtime.test_correlation import CONVERSATION, EACH_ITEM, spiff, waiting, zeebe

OFFICE = "permit_office"
DAY = timedelta(days=1)


def keys(engine):
    return sorted(message.key for message in engine.messages.list())


def test_a_permit_leaves_nothing_and_its_figures_stay(engine, clock):
    folder = data_folder("bpmn") / "permit"
    engine.deploy(folder / "office.bpmn", folder / "fee.dmn", *folder.glob("*.form"))
    site = {"street": "MARK-STREET", "postcode": "1234 AB"}
    case = engine.start(OFFICE, {"district": "north", "site": site, "height": 7}, key="MARK-KEY")
    engine.tasks.claim(case.tasks[0].id, by="kim")
    engine.complete(case.tasks[0].id, {"invoice": "INV-4711"}, by="kim")
    for iban in ("MARK-PAID", "MARK-TWICE"):
        engine.messages.send("Fee paid", {"iban": iban}, key="INV-4711")
    engine.deadlines.extend(case.id, "decide_by", reason="MARK-EXTENDED")
    engine.deadlines.move(case.id, "decide_by", "2030-09-17", reason="MARK-MOVED")
    [timer] = [wait for wait in engine.instance(case.id).waits if wait.kind == "timer"]
    engine.repairs.reschedule(case.id, timer.token, "2030-08-19T09:00", reason="MARK-TIMER")
    engine.repairs.send_to(case.id, "Assess the plan", reason="MARK-REPAIR")
    clock.advance(100 * DAY)
    answers = {"decision": "grant", "grounds": "MARK-GROUNDS"}
    case = engine.complete(engine.instance(case.id).tasks[0].id, answers, by="kim")
    engine.complete(case.tasks[0].id, {"agreed": True}, by="lee")
    engine.analysis.request(OFFICE, Question(ppi="decision_time"))
    engine.run_due()
    marks, figures = ["MARK-", "INV-4711", "2030-09-17", "2030-08-19"], engine.ppis.summary
    before = figures(OFFICE, "decision_time")
    assert (holds(engine, *marks), before.versions[0].measured) == (marks, 1)

    engine.erasure.erase(case.id)
    assert holds(engine, *marks) == []
    assert figures(OFFICE, "decision_time") == before


def test_a_cases_correlations_are_those_of_its_variables_and_of_what_it_took(engine):
    engine.deploy(zeebe("invoice"), label="A")
    engine.deploy(zeebe("item", EACH_ITEM), label="B")
    unpaid = [waiting(engine, {"invoice": key}) for key in ("own", "shared")]
    engine.activate("p", "B")
    items = waiting(engine, {"items": ["item"]})
    engine.messages.send("paid", key="item")
    for case in (*unpaid, items):
        engine.cases.cancel(case.id)
    later = engine.start("p", {"invoice": "shared"}, version="A")
    for key in ("own", "shared", "item", "stranger"):
        engine.messages.send("paid", key=key)

    for case in (*unpaid, items):
        engine.erasure.erase(case.id)
    assert keys(engine) == ["shared", "stranger"]
    assert at(engine.complete(later.tasks[0].id)) == ["b"]


def test_a_late_answer_in_a_conversation_goes_with_its_case(engine):
    expected = "<spiff:propertyId>number</spiff:propertyId><spiff:expression>n</spiff:expression>"
    receive = spiff("receiveTask", "receive", "answer", processVariableCorrelation=expected)
    engine.deploy(model(ENDS, receive, "start > receive > end", roots=CONVERSATION))
    case = engine.cases.cancel(engine.start("p", {"n": 1}).id)
    for number in (1, 2):
        engine.messages.send("answer", {"answered": number})
    engine.erasure.erase(case.id)
    assert [message.variables for message in engine.messages.list()] == [{"answered": 2}]


@pytest.mark.parametrize("how", ["request", "retention"])
def test_an_erased_key_takes_no_message_from_a_case_that_correlates_by_it(engine, clock, how):
    engine.deploy(zeebe("invoice"))
    old = engine.cases.cancel(engine.start("p", key="1001").id)
    clock.advance(30 * DAY)
    engine.messages.send("paid", key="1001")
    if how == "retention":  # even before that case has begun
        assert engine.erasure.erase_expired("p", "P7D") == 1
    case = engine.start("p", {"invoice": 1001})
    if how == "request":
        engine.erasure.erase(old.id)
    assert at(engine.complete(case.tasks[0].id)) == ["b"]


def test_the_last_process_that_could_take_a_message_takes_it_along(engine):
    engine.deploy(zeebe("invoice"))
    engine.deploy(catching("message", process="q"))
    engine.messages.send("paid", {"iban": "MARK"}, key="K")
    engine.erasure.remove_process("q")
    assert keys(engine) == ["K"]
    engine.erasure.remove_process("p")
    assert holds(engine, "MARK") == []


def test_an_undo_that_only_puts_cases_back_deletes_the_analyses_of_them(engine, log):
    engine.imports.add("p", log("1 a 1"))
    wrong = engine.imports.add("p", log("1 a 1", "1 MARK 2"))
    engine.analysis.request("p", Question())
    engine.run_due()
    assert engine.imports.undo("p", wrong.id).restored == 1
    assert engine.db.rows("SELECT answer FROM analyses") == []
