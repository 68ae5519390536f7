"""What a page says is true, and what it holds can be found."""

from datetime import timedelta

import pytest

from engine_ext.core.resources import data_folder
from engine_ext.runtime.posting import PostedEvent
from engine_ext.web.pages.comparison import compare
from engine_ext.web.pages.wording import worded
from tests.runtime.models import ENDS, chain, flow, model, tasks
from tests.web.clients import PREFIX, upload
from tests.web.visitors import Visitor

CAMUNDA = 'xmlns:c="http://camunda.org/schema/1.0/bpmn"'


@pytest.fixture
def kim(host):
    return Visitor(host)


@pytest.fixture
def engine(scratch_engine):
    return scratch_engine


def office(message="fee", code="E1", target="P2D", field="amount", wait="PT1H", ref="m"):
    ppi = f'<c:property name="ppi.time.target" value="{target}"/>'
    form = f'<c:formData><c:formField id="{field}" type="long"/></c:formData>'
    return model(
        f"<extensionElements {CAMUNDA}><c:properties>{ppi}</c:properties></extensionElements>",
        ENDS,
        f'<userTask id="a" name="Check"><extensionElements {CAMUNDA}>{form}</extensionElements>'
        "</userTask>",
        f'<receiveTask id="paid" name="Paid" messageRef="{ref}"/>',
        f'<intermediateCatchEvent id="t"><timerEventDefinition><timeDuration>{wait}</timeDuration>'
        "</timerEventDefinition></intermediateCatchEvent>",
        '<boundaryEvent id="x" attachedToRef="a"><errorEventDefinition errorRef="e"/>'
        "</boundaryEvent>",
        "start > a > paid > t > end",
        "x > end",
        roots=f'<message id="{ref}" name="{message}"/><error id="e" errorCode="{code}"/>',
    )


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"message": "deposit"}, "Paid message › name: from fee to deposit"),
        ({"code": "E2"}, "boundary event on Check error › error code: from E1 to E2"),
        ({"target": "P3D"}, "The process ppi.time.target: from P2D to P3D"),
        ({"wait": "PT2H"}, "event after Paid timer › time duration: from PT1H to PT2H"),
        ({"field": "sum"}, "form field sum › type: from nothing to long"),
        ({"ref": "other"}, "are the same"),
    ],
)
def test_a_comparison_says_what_changed_from_and_to(engine, change, said, kim):
    engine.deploy(office(), label="A")
    engine.deploy(office(**change), label="B")
    assert said in kim.open("/process/p/versions?version=A&other=B").text
    old, new = (engine.versions.definition("p", label) for label in "AB")
    assert compare(old, new).is_empty == ("ref" in change)


def test_a_version_of_one_process_makes_no_other_and_an_old_tab_stops_no_experiment(kim, engine):
    engine.deploy(chain("a"), label="A")
    [link] = kim.open("/process/p/versions").root.xpath("//a[.='Deploy a version']/@href")
    name, content = chain("b")
    twin = name, content.replace(b'id="p"', b'id="twin"')
    page = kim.open(link.removeprefix(PREFIX)).submit("Deploy", files=upload(twin))
    assert page.text.count("is no version of 'p'") == 1
    assert [process.id for process in engine.processes.list()] == ["p"]
    assert "nothing new was stored" in page.submit("Deploy", files=upload(chain("a"))).text

    old = page.submit("Deploy", files=upload(chain("b")), label="B")
    engine.ppis.define("p", "time")
    engine.experiments.start("p", ["A", "B"], "time")
    assert old.submit("Activate").status == 409
    assert engine.experiments.report("p").status == "running"


def test_differences_are_counted_and_none_is_claimed_without_cases(kim, engine):
    engine.deploy(chain("a", "b"), label="A")
    engine.deploy(chain("b", "a"), label="B")
    assert "Nothing was compared" in kim.open("/process/p/mining/differences").text
    for name in ("lee", "max", "noa"):
        case = engine.start("p")
        while case.tasks:
            case = engine.complete(case.tasks[0].id, by=name)
    engine.run_due()
    assert "0 differences in 3 cases" in kim.open("/process/p/mining/differences").text
    other = kim.open("/process/p/mining/differences?diagram=B&cases=all").text
    assert (
        "Task b follows Task a in the events, but the diagram has no such path.Seen 3 times"
        in other
    )
    assert "Participant" not in kim.open("/process/p/mining").text
    assert "Participant lee" in kim.open("/process/p/mining?changes=people").text


def test_a_retry_says_where_the_case_stands_and_a_refused_one_stays_in_view(kim, engine):
    scripts = "".join(
        f'<scriptTask id="{key}" name="Work out {key}">'
        f"<script>{key} = {reads} + 1</script></scriptTask>"
        for key, reads in {"x": "amount", "y": "rate"}.items()
    )
    engine.deploy(model(ENDS, scripts, tasks("a"), "start > x > y > a > end"))
    engine.start("p", key="APP-7")
    page = kim.open("/incidents")
    for number in range(56):
        engine.incidents.open("hook", str(number), "Another's")
    page = page.submit("Set and retry", variables="amount = 1,250")
    form = page.form("Set and retry")[1]
    assert "without commas" in form.text_content() and "APP-7" in page.text
    assert page.typed("Set and retry")["variables"] == "amount = 1,250"
    page = page.submit("Set and retry", variables="amount = 1250")
    assert "has stopped at a later one" in page.text and "Work out y" in page.text
    page = page.submit("Set and retry", variables="rate = 1")
    assert "went through, and the case is running" in page.text and "Another's" not in page.text


def test_every_count_is_that_of_the_list_that_it_leads_to(kim, engine):
    engine.deploy(chain("a"))
    cases = [engine.start("p") for _ in range(5)]
    engine.cases.suspend(cases[0].id)
    engine.cases.cancel(cases[1].id)
    engine.complete(cases[2].tasks[0].id)
    pages = [kim.open(f"/process/p/{name}") for name in ("versions", "data")]
    links = [link for page in pages for link in page.root.xpath("//a[contains(@href, 'status=')]")]
    assert [link.text for link in links] == list("3112111")
    for link in links:
        rows = kim.open(link.get("href").removeprefix(PREFIX)).root.xpath("//tbody/tr")
        assert len(rows) == int(link.text)


def test_processes_of_one_name_are_told_apart_where_rights_are_given(kim, engine):
    for process in ("north", "south"):
        name, content = chain("a", process=process)
        engine.deploy((name, content.replace(b"isExecutable", b'name="Permit" isExecutable')))
    assert "north: Permit south: Permit" in kim.open("/users").text
    assert kim.open("/process/south/data").root.findtext(".//h1") == "south: Permit"


def test_no_page_claims_to_place_move_or_stop_another_systems_case(kim, engine):
    engine.deploy(chain("a"), label="A")
    engine.deploy(chain("b"), label="B")
    engine.posting.post_many("p", [PostedEvent("APP-1", "Task a", version="A")])
    assert "without the 1 that another system runs" in kim.open("/process/p/versions").text
    assert "Another system runs 1 open case of A" in kim.open("/process/p/migration?source=A").text
    case = kim.open("/cases/1")
    assert "is not told" in case.form("Cancel the case")[1].get("data-confirm")
    assert "priority" not in case.text


def test_an_approval_that_comes_too_late_does_not_say_adapted(kim, engine):
    which = '<exclusiveGateway id="or" default="or_slow"/>', flow("or", "end", "urgent")
    engine.deploy(model(ENDS, tasks("a", "b", "slow"), *which, "start > a > b > or > slow > end"))
    engine.models.add("p", data_folder("models") / "permit")
    engine.adaptations.configure(
        "p", variables={"urgent": True}, policy="always", untreated=0, checkpoints=["a"]
    )
    case = engine.start("p", {"urgent": False, "deadline": engine.clock.now() + timedelta(days=9)})
    case = engine.complete(case.tasks[0].id)
    page = kim.open(f"/cases/{case.id}")
    engine.complete(case.tasks[0].id)
    page = page.submit("Approve")
    assert ("past the point" in page.text, "is adapted" in page.text) == (True, False)


def test_a_search_finds_text_that_looks_like_another_value(kim, engine):
    engine.deploy(chain("a"))
    for key, value in {"text": "12345", "number": 12345, "other": "123456"}.items():
        engine.start("p", {"postcode": value}, key=key)

    def found(typed):
        return kim.open(f"/cases?variable=postcode = {typed}").root.xpath("//td[1]/a/text()")

    assert (found("12345"), found('"12345"')) == (["number", "text"], ["text"])


def test_the_audit_trail_says_to_whom_and_to_what_until_the_case_is_erased(kim, engine):
    engine.deploy(chain("a"))
    case = engine.start("p", key="APP-7")
    engine.tasks.assign(case.tasks[0].id, "lee", by="max")
    for amount in (1250, 1300):
        engine.cases.set_variables(case.id, {"amount": amount}, by="max")
    text = kim.open("/audit").text
    assert "Assigned · task Task a · to lee" in text and "APP-7" in text
    assert text.index("amount = 1300") < text.index("amount = 1250")
    engine.erasure.erase(engine.cases.cancel(case.id).id)
    text = kim.open("/audit").text
    assert ("APP-7" in text, "1250" in text, "Case 1, which is erased" in text) == (
        False,
        False,
        True,
    )


def test_an_old_tab_writes_back_no_value_that_was_corrected_meanwhile(kim, engine):
    engine.deploy(office())
    case = engine.start("p", {"amount": 100})
    task, own = kim.open(f"/tasks/{case.tasks[0].id}"), kim.open(f"/cases/{case.id}")
    engine.cases.set_variables(case.id, {"amount": 200})
    engine.cases.set_priority(case.id, 5)
    assert task.submit("Complete the task").status == 409
    assert "Saved at present: 5" in own.submit("Set priority", priority="1").text
    case = engine.instance(case.id)
    assert (case.variables, case.priority, len(case.tasks)) == ({"amount": 200}, 5, 1)


def test_a_refusal_calls_fields_and_tasks_as_the_page_does(kim, engine):
    engine.deploy(chain("a"))
    page = kim.open("/process/p/ppis/define").submit("Save", ppi="wait", measure="between")
    assert "Fill in “From the completion of”." in page.text
    task = engine.start("p").tasks[0].id
    page = kim.open(f"/tasks/{task}")
    engine.tasks.claim(task, by="lee")
    page = page.submit("Take this task")
    assert ("“Task a” is held by lee" in page.text, task in page.text) == (True, False)
    labels = {"max_updates": "Learning steps", "start": "Time of start"}
    said = worded("max_updates is wrong; 'max_updates 2' is text. Choose --start ''.", labels)
    assert said.startswith("“Learning steps” is wrong; 'max_updates ")
    assert said.endswith("Choose “Time of start: (none)”.")
