"""What the pages and the API say about risks and alarms is so."""

from datetime import timedelta

import pytest

from engine_ext.core.resources import data_folder
from engine_ext.prediction import training
from tests.web.visitors import Visitor

DAY = timedelta(days=1)
MODEL = data_folder("models") / "permit"
PREDICTIONS, ADAPTATION = "/process/permit/predictions", "/process/permit/adaptation"


@pytest.fixture
def office(scratch_engine):
    scratch_engine.deploy(data_folder("bpmn") / "permit" / "p1.bpmn")
    return scratch_engine


@pytest.fixture
def owner(host):
    return Visitor(host, "owner")


def silent_case(office, days=45):
    variables = {"kind": "felling", "deadline": office.clock.now() + 56 * DAY, "expedite": False}
    case = office.start("permit", variables)
    case = office.complete(case.tasks[0].id, {"next_step": "admit"})
    office.clock.advance(days * DAY)
    return case


def has_tick(page):
    return bool(page.root.xpath("//p[@class='quiet']/i[contains(@class, 'check')]"))


def test_unscored_and_missed_cases_get_no_tick_and_risky_ones_a_reason(office, host, api):
    case = silent_case(office)
    owner = Visitor(host, "owner")
    office.models.add("permit", MODEL)
    page = owner.open(PREDICTIONS)
    assert "has scored 0 of 1 open case" in page.text
    assert "Cases at riskUnknown" in page.text
    assert not has_tick(page)
    assert "1 open case has no score yet" in owner.open("/").text

    office.run_due()
    reason = api(f"GET /cases/{case.id}/risk")["reasons"][0]
    assert reason.startswith("No activity for 45 days")
    assert api("GET /processes/permit/at-risk?reasons=true")["items"][0]["reasons"][0] == reason
    assert all(reason in owner.open(path).text for path in (PREDICTIONS, f"/cases/{case.id}"))

    office.clock.advance(12 * DAY)
    counts = {"open": 1, "at_risk": 0, "missed": 1, "unscored": 0}
    assert api("GET /processes/permit/at-risk/counts") == counts
    page = Visitor(host, "viewer").open(PREDICTIONS)
    assert "1 open case has missed the target" in page.text
    assert not has_tick(page)


def test_a_waiting_alarm_shows_the_present_and_a_cancelled_case_has_met_nothing(office, host):
    office.models.add("permit", MODEL)
    office.adaptations.configure("permit", priority=5, threshold=0, untreated=0)
    case = silent_case(office, 3)
    office.complete(case.tasks[0].id)
    office.clock.advance(45 * DAY)
    owner = Visitor(host, "owner")
    for page in map(owner.open, (ADAPTATION, f"/cases/{case.id}")):
        assert f"Last step: {case.tasks[0].name}, 45 days ago" in page.text
        assert "No activity for 45 days" in page.text
        assert not page.root.xpath("//*[contains(@class, 'wide')][contains(., 'No activity')]")
    office.cases.cancel(case.id)
    office.run_due()
    badges = owner.open(ADAPTATION).root.xpath("//div[@class='actions']/span/text()")
    assert badges == ["Expired", "Cancelled"]


def test_the_plan_promises_a_deadline_alarm_only_if_there_will_be_one(office, owner):
    office.models.add("permit", MODEL)
    for cost, is_promised in ((0.1, True), (0.6, False)):
        office.adaptations.configure("permit", penalty=1, cost=cost, threshold=0.5)
        assert ("nears its deadline" in owner.open(ADAPTATION).text) == is_promised


def test_forms_refuse_when_what_they_showed_has_changed(office, owner):
    for _ in range(2):
        office.models.add("permit", MODEL)
    office.adaptations.configure("permit", priority=5)
    models, plan, form = map(owner.open, (PREDICTIONS, ADAPTATION, f"{ADAPTATION}/plan"))
    office.models.activate("permit", 2)
    office.adaptations.configure("permit", priority=9)
    answers = models.submit("Switch off"), plan.submit("Remove the plan"), form.submit("Save")
    assert [answer.status for answer in answers] == [409] * 3
    assert office.models.active("permit").number == 2
    assert office.adaptations.get("permit").plan.priority == 9
    assert owner.open(PREDICTIONS).submit("Switch off").status == 200
    assert owner.open(ADAPTATION).submit("Remove the plan").status == 200


def test_a_plan_without_an_action_is_refused_in_the_forms_words(office, owner):
    page = owner.open(f"{ADAPTATION}/plan").submit("Save")
    assert "Give one of: “Set variables”, “Move the case to version”" in page.text


def test_a_trainings_notice_follows_the_activation(office, owner):
    office.models.add("permit", MODEL, activate=False)
    number = office.models.train("permit", violation="duration > P1D").id
    office.models._training.store.end(number, "done", "Not active, as asked.", model=1)
    page = owner.open(PREDICTIONS)
    assert "Not active, as asked." in page.text
    for after in (page.submit("Activate"), owner.open("/")):
        assert "as asked" not in after.text
        assert "model 1, which has been activated since" in after.text


def test_without_the_extra_the_page_says_so_in_place_of_the_form(office, owner, monkeypatch):
    monkeypatch.setattr(training, "find_spec", lambda name: None)
    page = owner.open(PREDICTIONS)
    assert "pip install 'engine-ext[train]'" in page.text
    assert not page.root.xpath("//button[.='Train']")
