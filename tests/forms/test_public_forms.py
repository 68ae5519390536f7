"""Every form in the public examples opens, can be completed and refuses a stray variable."""

import io
import re
from collections import Counter

from engine_ext.core.errors import InvalidModel
from engine_ext.spiff import parse
from tests.forms.support import SPIFF_LINK, one_task
from tests.web.visitors import Visitor

COMPLETE = "Complete the task"
TEXTS = [
    "Thirty characters or more of plain text",
    "kim@example.org",
    "C-1",
    "1",
    "true",
    "+4722000000",
]
SAMPLES = {"number": ["36", "1000", "25000"], "date": ["2030-06-01"], "file": [None]}
# The variables that a form's own diagram would have set by then.
KNOWN = {"category_enum_list": [{"value": "travel", "label": "Travel"}]}
LINKS = ("formId", "formKey", "formRef", "externalReference", "formJsonSchemaFilename")
REASONS = {
    "picture from another address": 2,
    "HTML is not shown": 2,
    "Files are kept in the variable": 4,
    "required but is no property": 1,
    "has no properties": 2,
}


def deployments(examples):
    """Each form under a task of its own, because many of their diagrams are missing."""
    for path in sorted(examples.rglob("*.form")):
        yield path, [("p.bpmn", one_task(camunda__formKey=f"camunda-forms:app:{path.name}")), path]
    for path in sorted(examples.rglob("*.json")):
        if "uischema" not in path.name:
            ui = path.with_name(path.name.replace("schema", "uischema"))
            link = SPIFF_LINK.replace("schema.json", path.name)
            link = link.replace("ui.json", ui.name if ui.exists() else "")
            yield path, [("p.bpmn", one_task(link)), path, *([ui] if ui.exists() else [])]


def answer(page, tries):
    """The next sample for each input that is refused, and the first for each empty required one."""
    answers = {}
    for each in page.form(COMPLETE)[1].xpath(".//*[@required or @aria-invalid]"):
        if each.name not in answers and (each.get("aria-invalid") or not tries[each.name]):
            samples = (
                each.xpath("option/@value")[1:]
                or (each.get("type") in ("radio", "checkbox") and [each.get("value")])
                or SAMPLES.get(each.get("type"), TEXTS)
            )
            answers[each.name] = samples[tries[each.name] % len(samples)] or (io.BytesIO(b"x"), "a")
            tries[each.name] += 1
    return answers


def test_every_form_can_be_completed_and_what_it_cannot_show_is_named(
    shared_data, scratch_engine, host, api
):
    clerk, named, count = Visitor(host, "worker"), {}, 0
    for count, (path, files) in enumerate(deployments(shared_data / "examples"), 1):
        version = scratch_engine.deploy(*files, label=str(count), activate=True)
        if version.notes:
            named[path] = " ".join(note.message for note in version.notes)
        [task] = scratch_engine.start("p", KNOWN).tasks
        page, tries = clerk.open(f"/tasks/{task.id}"), Counter()
        assert "no field 'stray'" in page.submit(COMPLETE, variables="stray = 1").text, path
        for field in task.form:
            wrong = {"variables": {field.name: {"no": "answer"}}}
            error = api(f"POST /tasks/{task.id}/complete", wrong, status=422)
            assert field.name in [each["element"] for each in error["problems"]], path
        for _ in range(len(TEXTS) + 1):
            page = page.submit(COMPLETE, answer(page, tries))
            if page.status == 200:
                break
        assert scratch_engine.instance(task.case_id).status == "completed", (path, page.text)
    assert {reason: sum(reason in text for text in named.values()) for reason in REASONS} == REASONS
    assert (count, len(named)) == (54, 11)


def test_a_real_diagram_has_each_of_its_forms_or_names_it(shared_data):
    linking = re.compile(rb'<zeebe:formDefinition|form(Key|Ref)=|SchemaFilename" value="[^"]')
    counts = Counter()
    for path in sorted((shared_data / "examples").rglob("*.bpmn")):
        if not linking.search(path.read_bytes()):
            continue
        beside = [
            each for each in path.parent.iterdir() if each.suffix in (".form", ".json", ".dmn")
        ]
        try:
            definition = parse(
                {each.name: each.read_bytes() for each in (path, *beside)}, trusted=True
            )
        except InvalidModel as error:
            assert not any("form" in each.message.split() for each in error.problems), path
            continue
        named = {note.element for note in definition.notes if note.message.startswith("The form")}
        for key, element in definition.elements.items():
            if any(element.properties.get(name) for name in LINKS):
                assert key in definition.forms or key in named, (path, key)
                counts[key in definition.forms] += 1
    assert counts == {True: 44, False: 37}
