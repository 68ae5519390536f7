"""The pages and the REST API enforce a form alike."""

import io
from datetime import UTC, date, datetime

import pytest

from tests.forms.support import (
    LINK,
    SPIFF_LINK,
    camunda,
    component,
    field,
    form_data,
    form_file,
    one_task,
    options,
    seven,
    spiff,
    with_start_form,
)
from tests.spiff.support import boundary, diagram, event, extended, node, paths
from tests.web.clients import Api, mount
from tests.web.visitors import Visitor

COMPLETE = "Complete the task"
HEIGHT, FEE = field("height", "long", min=0, required=""), field("fee", "long", readonly="")
PERMITS = [
    seven(HEIGHT, FEE),
    camunda(
        component("number", "height", validate={"required": True, "min": 0}),
        component("number", "fee", readonly=True),
    ),
    spiff(
        {
            "required": ["height"],
            "properties": {
                "height": {"type": "integer", "title": "Height", "minimum": 0},
                "fee": {"type": "number", "title": "Fee", "readOnly": True},
            },
        }
    ),
]


@pytest.fixture
def clerk(host):
    return Visitor(host, "worker")


@pytest.fixture
def opened(scratch_engine, clerk):
    def open_task(files, **variables):
        scratch_engine.deploy(*files.items())
        return clerk.open(f"/tasks/{scratch_engine.start('p', variables).tasks[0].id}")

    return open_task


def typed(**texts):
    return {f"field:{name.replace('__', '.')}": text for name, text in texts.items()}


def message_at(page, name):
    [described] = set(page.root.xpath("//*[@name=$name]/@aria-describedby", name=f"field:{name}"))
    return page.root.get_element_by_id(described).text_content().strip()


@pytest.mark.parametrize("files", PERMITS)
def test_rest_refuses_a_negative_height_a_changed_fee_and_a_deadline(engine, files):
    engine.deploy(*files.items())
    clerk = Api(mount(engine), "worker")
    [task] = clerk.start(variables={"fee": 120})["tasks"]
    assert [(each["name"], each["read_only"]) for each in task["form"]] == [
        ("height", False),
        ("fee", True),
    ]
    address = f"POST /tasks/{task['id']}/complete"
    error = clerk(address, {"variables": {"height": -5, "fee": 0, "deadline": 2099}}, status=422)
    assert {each["element"]: each["message"] for each in error["problems"]} == {
        "height": "Height must be at least 0.",
        "fee": "Fee is read-only.",
        "deadline": "The form has no field 'deadline'. Choose from: height.",
    }
    assert clerk.refusal(address, {}) == "Height is required."
    assert clerk(address, {"variables": {"height": 0}})["variables"] == {"fee": 120, "height": 0}
    clerk.refusal(address, {"variables": {"height": -5}}, status=409)


@pytest.mark.parametrize("files", PERMITS)
def test_a_refused_page_keeps_what_was_typed_and_has_each_message_at_its_field(
    scratch_engine, opened, files
):
    page = opened(files, fee=120)
    assert "variables" not in page.typed(COMPLETE)
    page = page.submit(COMPLETE, typed(height="-5", fee="0"), variables="deadline = 2099")
    assert (page.status, page.typed(COMPLETE)["field:height"]) == (422, "-5")
    assert message_at(page, "height") == "Height must be at least 0."
    assert message_at(page, "fee") == "Fee is read-only."
    assert "no field 'deadline'" in page.text
    page.submit(COMPLETE, typed(height=" 12 "))
    assert scratch_engine.instance(1).variables == {"fee": 120, "height": 12}


def test_the_error_path_takes_only_the_fields_and_requires_none(scratch_engine, host):
    task = node("userTask", "a", extended(form_data(HEIGHT, FEE)))
    failure = boundary("b", "a", event("error", "E1"))
    scratch_engine.deploy(("p.bpmn", diagram(task, failure, paths("s a e", "b e"))))
    clerk = Api(host, "worker")
    address = f"POST /tasks/{clerk.start()['tasks'][0]['id']}/error"
    for variables in ({"fee": 0}, {"height": -1}, {"deadline": 2099}):
        clerk.refusal(address, {"code": "E1", "variables": variables})
    assert clerk(address, {"code": "E1"})["status"] == "completed"


def start_form(*fields):
    return "p.bpmn", with_start_form(one_task("<camunda:properties/>"), form_data(*fields))


def test_a_start_form_holds_on_the_page_and_over_rest(scratch_engine, host, clerk, api):
    scratch_engine.deploy(start_form(HEIGHT))
    page = clerk.open("/process/p/start").submit("Start the case", typed(height="-5"), key="A-1")
    assert message_at(page, "height") == "Height must be at least 0."
    page.submit("Start the case", typed(height="5"))
    assert scratch_engine.cases.by_key("p", "A-1").variables == {"height": 5}
    assert api.start(key="A-1")["variables"] == {"height": 5}
    more = {"variables": {"height": 5, "deadline": 2099}}
    token = host.extensions["engine_ext"].accounts.tokens.create("worker", "tests").secret
    as_clerk = {"Authorization": f"Bearer {token}"}
    assert "no field" in api.refusal("POST /processes/p/cases", more, headers=as_clerk)
    assert api.start(**more)["variables"] == more["variables"]
    assert api.refusal("POST /processes/p/cases", {}) == "Height is required."


def test_in_an_experiment_the_start_form_suits_both_versions(scratch_engine, clerk, api):
    scratch_engine.deploy(start_form(HEIGHT), label="A")
    wider = field("height", "long", max=9), field("width", "long", required="")
    scratch_engine.deploy(start_form(*wider), label="B")
    scratch_engine.ppis.define("p", "time", measure="duration")
    scratch_engine.experiments.start("p", ["A", "B"], ppi="time")
    page = clerk.open("/process/p/start")
    assert page.root.xpath("//input[starts-with(@name, 'field:')]/@name") == [
        *typed(height=0, width=0)
    ]
    refusal = api.refusal("POST /processes/p/cases", {"variables": {"height": 10}})
    assert refusal == "Height must be at most 9. Width is required."
    assert api.start(variables={"height": 10}, version="A")["version"] == "A"


def test_the_medical_exam_does_not_open_with_the_eligibility_tests_yes(scratch_engine, clerk, api):
    scratch_engine.deploy("bpmn/helicopter/a.bpmn")

    def medical_exam():
        case = scratch_engine.start("helicopter")
        while case.tasks[0].element != "medical":
            case = scratch_engine.complete(case.tasks[0].id, {"passed": True})
        return case.tasks[0].id

    page = clerk.open(f"/tasks/{medical_exam()}")
    assert page.root.xpath("//input[@name='field:passed']/@type") == ["checkbox"]
    assert "field:passed" not in page.typed(COMPLETE)
    page.submit(COMPLETE)
    assert scratch_engine.instance(1).variables["passed"] is False
    assert api(f"POST /tasks/{medical_exam()}/complete", {})["variables"]["passed"] is False


KINDS = camunda(
    component("textfield", "note"),
    component("textfield", "count"),
    component("number", "plot.area"),
    component("checklist", "tags", values=options("a", "b", 3)),
    component("select", "region", values=options("north", "south")),
    component("datetime", "due", subtype="date"),
    component("datetime", "seen", subtype="datetime"),
    component("checkbox", "locked", disabled=True),
)
HELD = {
    "note": "two\nlines",
    "count": 5,
    "plot": {"area": 2.5, "id": 7},
    "tags": ["b", 3],
    "region": "north",
    "due": date(2030, 1, 31),
    "seen": datetime(2030, 1, 1, 9, 30, 5, 17, tzinfo=UTC),
    "locked": True,
}


def test_a_page_that_is_sent_untouched_changes_nothing(scratch_engine, opened):
    opened(KINDS, **HELD).submit(COMPLETE)
    case = scratch_engine.instance(1)
    assert (case.status, case.variables) == ("completed", HELD)


def test_a_time_is_shown_and_read_in_the_calendars_zone(scratch_engine, opened):
    page = opened(KINDS, **HELD)
    scratch_engine.calendars.set("p", zone="Europe/Amsterdam")
    page = page.visitor.open(f"/tasks/{scratch_engine.instance(1).tasks[0].id}")
    assert page.typed(COMPLETE)["field:seen"] == "2030-01-01T10:30:05"
    page.submit(COMPLETE, typed(seen="2030-07-01T09:00"))
    assert scratch_engine.instance(1).variables["seen"] == datetime(2030, 7, 1, 7, tzinfo=UTC)


def test_emptying_the_fields_of_a_page_clears_them(scratch_engine, opened):
    texts = typed(note="", count="", plot__area="", tags=[], region="", due="", seen="")
    opened(KINDS, **HELD).submit(COMPLETE, texts)
    assert scratch_engine.instance(1).variables == dict.fromkeys(HELD) | {
        "plot": {"area": None, "id": 7},
        "tags": [],
        "locked": True,
    }


def test_rows_are_added_and_removed_without_a_script(scratch_engine, opened):
    rooms = component("dynamiclist", path="rooms", components=[component("textfield", "name")])
    page = opened(camunda(rooms), rooms=[{"name": "hall", "id": 1}, {"name": "den", "id": 2}])
    page = page.submit("Add a row", typed(rooms__1__name="study"))
    page = page.submit("Remove row 1", typed(rooms__2__name="attic"))
    assert (page.status, scratch_engine.instance(1).status) == (200, "running")
    page.submit(COMPLETE)
    stored = [{"name": "study", "id": 2}, {"name": "attic"}]
    assert scratch_engine.instance(1).variables == {"rooms": stored}


def test_a_list_that_is_too_long_to_show_is_not_lost(scratch_engine, opened):
    rooms = component("dynamiclist", path="rooms", components=[component("number", "area")])
    many = [{"area": area} for area in range(501)]
    opened(camunda(rooms), rooms=many).submit(COMPLETE)
    case = scratch_engine.instance(1)
    assert (case.status, case.variables) == ("completed", {"rooms": many})


def test_no_kind_of_yes_is_answered_in_advance(opened):
    files = camunda(
        component("radio", "fit", values=options("yes", "no")),
        component(
            "checklist", "checks", values=options("fire", "noise"), validate={"required": True}
        ),
        component("select", "region", values=options("north", "south")),
    )
    page = opened(files, fit="yes", checks=["fire", "noise"], region="north")
    assert [name for name in page.typed(COMPLETE) if "field:" in name] == ["field:region"]
    assert "“Fire, Noise” from an earlier step" in message_at(page, "checks")


def test_an_upload_reaches_the_next_task_as_a_download(scratch_engine, opened, clerk):
    files = camunda(component("filepicker", "plan", validate={"required": True}))
    tasks = (node("userTask", name, extended(LINK)) for name in "ab")
    page = opened(files | {"p.bpmn": diagram(*tasks, paths("s a b e"))})
    assert page.form(COMPLETE)[1].get("enctype") == "multipart/form-data"
    page.submit(COMPLETE, typed(plan=(io.BytesIO(b"<p>"), "my plan.html")))
    case = scratch_engine.instance(1)
    assert case.variables == {"plan": "data:text/html;name=my%20plan.html;base64,PHA+"}
    page = clerk.open(f"/tasks/{case.tasks[0].id}")
    [link] = page.root.xpath("//a[@download='my plan.html']/@href")
    assert link == "data:application/octet-stream;base64,PHA+"
    page.submit(COMPLETE)
    assert scratch_engine.instance(1).status == "completed"


def test_the_authors_and_the_applicants_text_stays_text(opened):
    markup = '"><i id="x">*[a](https://example.org)*</i>'
    page = opened(
        camunda(
            component("text", text="# Hello {{name}}\n[law](https://example.com) <i id='x'>"),
            component("text", text="[run](javascript:alert(1))"),
            component("text", text="=name"),
            component("textfield", "name", label=markup, description="{{name}}"),
            component("select", "pick", valuesExpression="=[name]"),
            component("table", dataSource="=[{n: name}]", columns=[{"key": "n", "label": markup}]),
            component("image", source="=name"),
        ),
        name=markup,
    )
    form = page.form(COMPLETE)[1]
    assert form.xpath(".//h2/text()") == [f"Hello {markup}"]
    assert form.xpath(".//a/@href") == ["https://example.com"]
    assert form.xpath(".//i | .//img") == []
    assert form.xpath(".//td/text()") == [markup] == [page.typed(COMPLETE)["field:name"]]


def test_a_variable_is_a_link_only_where_the_author_made_it_one(opened):
    text = "[plan]({{plan}}) [trap]({{trap}}) [plot](https://example.org/plots/{{trap}})"
    variables = {"plan": "https://example.org/?a=1&b", "trap": "javascript:a/b"}
    form = opened(camunda(component("text", text=text)), **variables).form(COMPLETE)[1]
    plot = "https://example.org/plots/javascript%3Aa%2Fb"
    assert form.xpath(".//a/@href") == [variables["plan"], "#", plot]


def test_each_item_of_a_loop_has_the_form_with_its_own_values(scratch_engine, clerk, api):
    loop = node(
        "multiInstanceLoopCharacteristics",
        "m",
        camunda__collection="plots",
        camunda__elementVariable="plot",
    )
    fields = form_data(field("plot", "long", readonly=""), field("area", "long", max="${plot}"))
    scratch_engine.deploy(
        ("p.bpmn", diagram(node("userTask", "a", extended(fields), loop), paths("s a e")))
    )
    small, large = scratch_engine.start("p", {"plots": [1, 9]}).tasks
    assert clerk.open(f"/tasks/{large.id}").root.xpath("//*[@name='field:plot']/@value") == ["9"]
    assert "at most 1" in api.refusal(
        f"POST /tasks/{small.id}/complete", {"variables": {"area": 5}}
    )
    api(f"POST /tasks/{large.id}/complete", {"variables": {"area": 5}})


def test_spiffs_variable_name_holds_the_answers_and_opens_the_form(scratch_engine, opened):
    files = spiff({"properties": {"name": {}, "city": {}}})
    named = "<spiffworkflow:variableName>who</spiffworkflow:variableName>"
    page = opened(files | {"p.bpmn": one_task(SPIFF_LINK, named)}, who={"name": "Kim"}, city="Oslo")
    assert page.typed(COMPLETE).items() >= typed(name="Kim", city="").items()
    page.submit(COMPLETE, typed(city="Bergen"))
    who = {"name": "Kim", "city": "Bergen"}
    assert scratch_engine.instance(1).variables == {"who": who, "city": "Oslo"}


def test_a_task_that_another_holds_is_refused_before_its_form_is_checked(scratch_engine, host):
    scratch_engine.deploy(*seven(HEIGHT).items())
    [task] = scratch_engine.start("p").tasks
    scratch_engine.tasks.claim(task.id, by="lee")
    response = Api(host, "worker").send(f"POST /tasks/{task.id}/complete", {})
    assert "held by lee" in response.json["message"]


def test_two_tasks_write_their_own_keys_of_one_object(engine):
    tasks = [node("userTask", n, extended(f'<zeebe:formDefinition formId="{n}"/>')) for n in "ab"]
    forms = [(f"{n}.form", form_file(component("number", f"plot.{n}"), ident=n)) for n in "ab"]
    engine.deploy(("p.bpmn", diagram(*tasks, paths("s a e", "s b e"))), *forms)
    api = Api(mount(engine), "worker")
    first, second = (task["id"] for task in api.start()["tasks"])
    api(f"POST /tasks/{first}/complete", {"variables": {"plot": {"a": 1}}})
    case = api(f"POST /tasks/{second}/complete", {"variables": {"plot": {"b": 2}}})
    assert case["variables"] == {"plot": {"a": 1, "b": 2}}
