"""What each format's settings mean. The expectations come from its own manual or source."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from engine_ext.core.errors import InvalidModel
from engine_ext.core.forms import Field
from engine_ext.diagrams.builder import Diagram
from engine_ext.spiff import parse
from tests.forms.support import (
    LINK,
    camunda,
    component,
    field,
    form_file,
    notes,
    one_task,
    options,
    refused,
    seven,
    spiff,
    written,
)


def only(kind, **settings):
    return camunda(component(kind, "x", **settings))


def schema(ui=None, **keywords):
    return spiff({"properties": {"x": {"title": "X", **keywords}}}, {"x": ui or {}})


# fmt: off
RULES = [
    (seven(field("x", "long", min=0, max=50)), 50, -5, "be at least 0"),
    (seven(field("x", "long", max="${limit}")), 7, 8, "be at most 7"),
    (seven(field("x", "long")), 2, True, "be a whole number"),
    (seven(field("x", "string", minlength=2, maxlength=3)), "abc", "abcd", "at most 3 characters"),
    (seven(field("x", "enum", "new", "old")), "old", "Old", "no choice 'Old'"),
    (seven(field("x", "date")), date(2030, 2, 28), "2030-02-30", "be a date"),
    (seven(field("x", "boolean", required="")), False, "yes", "be true or false"),
    (only("checkbox", validate={"required": True}), True, False, "be ticked"),
    (only("number"), 2.5, float("nan"), "be a number"),
    (only("number", increment=2), Decimal(4), Decimal("sNaN"), "be a number"),
    (only("number", increment=2), 2, 2**20_000, "be a number"),
    (only("number"), 2, "2", "be a number"),
    (only("number", increment="0.1"), 0.3, 0.35, "multiple of 0.1"),
    (only("number", decimalDigits=2), 19.99, 19.999, "at most 2 decimals"),
    (only("number", serializeToString=True), "2.5", "x", "be a number"),
    (only("number", validate={"max": "=limit"}), 7, 7.5, "be at most 7"),
    (only("textfield"), "5", 5, "be text"),
    (only("textfield", validate={"pattern": "C-[0-9]+"}), "see C-1", "D-1", "match the pattern"),
    (only("textfield", validate={"pattern": "^\\u00e9$", "patternErrorMessage": "Only é."}),
     "é", "e", "Only é."),
    (only("textfield", validate={"validationType": "email"}), "a@b.no", "a@", "email"),
    (only("textfield", validate={"validationType": "phone"}), "+4930664040900", "0123", "+47"),
    (only("select", values=options(1, 2)), 1, True, "no choice True"),
    (only("radio", valuesKey="sizes"), "s", "m", "no choice 'm'"),
    (only("select", valuesExpression="=for n in 1..limit return n"), 7, 8, "no choice 8"),
    (only("checklist", values=options("a", "b")), ["b", "a"], ["a", "c"], "no choice 'c'"),
    (only("taglist", values=options("a", "b")), ["a"], "a", "be a list"),
    (only("datetime", subtype="date", disallowPassedDates=True),
     date(2030, 1, 1), "2029-12-31", "not be before 2030-01-01"),
    (only("datetime", subtype="datetime"), datetime(2030, 1, 1, tzinfo=UTC), 5, "date and time"),
    (only("datetime", subtype="time"), "09:30", "25:00", "be a time"),
    (schema(type="number", exclusiveMinimum=0), 0.1, 0, "more than 0"),
    (schema(type="number", maximum="12.5"), 12.5, 13, "at most 12.5"),
    (schema(type=["integer", "null"]), 3, 3.5, "whole number"),
    (schema(format="date", maximumDate="today"), "2030-01-01", "2030-01-02", "after"),
    (schema(type="string", anyOf=["options_from_task_data_var:sizes"]), "s", "Small", "no choice"),
    (schema(oneOf=[{"const": 1, "title": "One"}, {"const": 2}]), 2, 3, "It has 1, 2"),
    (schema(type="array", items={"enum": ["a", "b"]}, maxItems=1), ["a"], ["a", "b"], "1 entry"),
    (schema(type="array", items={"type": "string"}, minItems=2), ["a", "b"], ["a"], "2 entries"),
    (schema(type="boolean", const=True), True, False, "must be true"),
    (schema(type="string", **{"not": {"pattern": "^x"}}), "y", "x", "the rule not"),
    (schema(type="string", format="data-url"), "data:a/b;base64,AA==", "javascript:1", "a file"),
]
# fmt: on


@pytest.mark.parametrize(("files", "good", "bad", "message"), RULES, ids=range(len(RULES)))
def test_a_rule_takes_one_answer_and_refuses_another(files, good, bad, message):
    known = {"limit": 7, "sizes": [{"value": "s", "label": "Small"}]}
    assert written(files, {"x": good}, known) == {"x": good}
    assert message in refused(files, {"x": bad}, known)["x"]
    assert notes(files) == ""


@pytest.mark.parametrize(
    "link",
    [
        one_task(LINK),
        one_task(camunda__formRef="f", camunda__formRefBinding="latest"),
        one_task(camunda__formKey="camunda-forms:deployment:forms/Review.form"),
        one_task(camunda__formKey="camunda-forms:app:review.form"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_form_file_is_found_by_its_id_or_name(link, encoding):
    text = form_file(component("number", "fee", readonly=True, validate={"min": 1})).decode()
    definition = parse({"p.bpmn": link, "review.form": text.encode(encoding)})
    fee = Field("fee", "Fee", "number", read_only=True, rules={"minimum": 1})
    assert (definition.elements["a"].form, definition.notes) == ((fee,), [])


def test_a_built_diagram_reads_back_with_the_same_fields():
    form = (
        Field("height", "Height", "number", required=True, rules={"minimum": 0, "maximum": 12.5}),
        Field("plot", "Plot", read_only=True, rules={"maxLength": 8, "pattern": "^P"}),
    )
    built = Diagram("p", "P")
    built.chain(built.add("startEvent"), built.add("userTask", "A", id="a", form=form))
    assert parse({"p.bpmn": built.to_xml()}).elements["a"].form == form


def test_defaults_fill_only_what_the_case_lacks():
    files = seven(
        field("age", "long", default="0"),
        field("name", "string", default="${user}"),
        field("due", "date", default="31/01/2030"),
        field("fee", "long", default="120", readonly=""),
    )
    assert written(files, {}, {"user": "kim", "age": 40}) == {
        "name": "kim",
        "due": date(2030, 1, 31),
        "fee": 120,
    }


TRAVEL = {
    "definitions": {"day": {"type": "string", "format": "date"}},
    "properties": {
        "kind": {"enum": ["train", "car"]},
        "start": {"$ref": "#/definitions/day"},
        "end": {"$ref": "#/definitions/day", "minimumDate": "field:start"},
        "card": {"type": "string"},
        "reason": {"type": "string"},
    },
    "dependencies": {
        "card": ["start"],
        "kind": {
            "oneOf": [
                {"properties": {"kind": {"enum": ["train"]}, "size": {"enum": ["1st", "2nd"]}}},
                {"properties": {"kind": {"enum": ["car"]}, "size": {"enum": ["van"]}}},
            ]
        },
    },
    "if": {"properties": {"size": {"const": "1st"}}, "required": ["size"]},
    "then": {"required": ["reason"]},
}


@pytest.mark.parametrize(
    ("sent", "wrong"),
    [
        ({}, []),
        ({"kind": "car", "size": "van"}, []),
        ({"kind": "car", "size": "2nd"}, ["size"]),
        ({"kind": "train", "size": "2nd"}, []),
        ({"kind": "train", "size": "1st"}, ["reason"]),
        ({"kind": "train", "size": "1st", "reason": "Work"}, []),
        ({"card": "1234"}, ["start"]),
    ],
)
def test_a_schemas_conditions_agree_with_the_library_on_the_whole_schema(sent, wrong):
    from jsonschema import Draft7Validator

    assert list(refused(spiff(TRAVEL), sent)) == wrong
    assert Draft7Validator(TRAVEL).is_valid(sent) == (not wrong)


def test_spiffs_own_additions_hold():
    files = spiff(TRAVEL, {"ui:order": ["end", "*", "kind"], "card": {"ui:readonly": True}})
    names = [each.name for each in parse(files).elements["a"].form]
    assert names == ["end", "start", "card", "reason", "size", "kind"]
    sent = {"start": "2030-05-02", "end": "2030-05-01", "card": "1", "reason": "x"}
    assert refused(files, sent, {"form_ui_hidden_fields": ["reason"]}) == {
        "end": "end must not be before 2030-05-02.",
        "card": "card is read-only.",
        "reason": "reason is not asked for here.",
    }


NAMED = [
    ({"p.bpmn": one_task(LINK)}, "'f' is not among the files"),
    ({"p.bpmn": one_task(), "f.form": form_file()}, "f.form: No task or start event links"),
    ({"p.bpmn": one_task(camunda__formKey="embedded:app:a.html")}, "HTML with scripts"),
    ({"p.bpmn": one_task('<zeebe:formDefinition externalReference="x"/>')}, "not in these files"),
    (seven(field("x", "string", validator="org.Check")), "'validator' is not enforced"),
    (seven(field("x", "long", min="many")), "'many' is no number"),
    (camunda(component("html", content="<b>")), "HTML is not shown"),
    (camunda(component("image", source="https://example.org/a.png")), "another address"),
    (only("signature"), "'signature' is no known component"),
    (only("textfield", validate={"pattern": "(?=a)"}), "pattern is not enforced"),
    (only("textfield", conditional={"hide": "=a +"}), "cannot be read"),
    (schema(**{"$ref": "https://example.invalid/a.json"}), "is never fetched"),
    (schema(allOf=[{"$ref": "other.json"}]), "is never fetched"),
    (schema(**{"$ref": "#"}), "refers to itself"),
    (schema(**{"$ref": "#/definitions/none"}), "the schema has no"),
    (schema(type="object", patternProperties={"(a+)+$": {}}), "patternProperties is not enforced"),
    (schema(minimum="five"), "minimum is not enforced"),
    (schema({"ui:widget": "typeahead"}), "'typeahead' is not known"),
    (schema(description="{% for x in y %}"), "Loops and conditions"),
    (spiff({"required": ["x"]}), "required but is no property"),
]


@pytest.mark.parametrize(("files", "reason"), NAMED)
def test_what_cannot_be_shown_or_enforced_is_named(files, reason):
    assert reason in notes(files)


def test_no_pattern_reaches_a_backtracking_engine():
    """With `re`, each of these would outlast the universe."""
    slow = {"pattern": "^(a+)+$"}
    swapped = {"allOf": [{"$schema": "http://json-schema.org/draft-07/schema#", **slow}]}
    for files in (only("textfield", validate=slow), schema(**slow), schema(**swapped)):
        assert "must match" in refused(files, {"x": "a" * 200 + "!"})["x"]


def doubling(levels):
    definitions = {
        f"d{n}": {"properties": {side: {"$ref": f"#/definitions/d{n + 1}"} for side in "ab"}}
        for n in range(levels)
    }
    return spiff({"definitions": definitions | {f"d{levels}": {}}, "$ref": "#/definitions/d0"})


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (camunda() | {"f.form": b'{\n"components": [,'}, "line 2 column 16"),
        (only("number", validate={"max": float("inf")}), "Infinity is no finite number"),
        (only("text", text="\ud800"), "broken character"),
        (camunda() | {"f.form": b""}, "cannot be read"),
        (camunda() | {"f.form": '{"id": "é"}'.encode("cp1252")}, "UTF-8"),
        (camunda() | {"copy.form": form_file()}, "same id"),
        (only("select", values="a, b"), "at 'x'"),
        (camunda() | {"f.form": b'{"a":' * 100_000}, "cannot be read"),
        (spiff([]), "no JSON object"),
        (doubling(18), "at most 5,000 parts"),
    ],
)
def test_an_unreadable_form_is_refused_but_a_stored_version_runs_without_it(files, cause):
    with pytest.raises(InvalidModel, match=cause):
        parse(files)
    assert cause in " ".join(str(note) for note in parse(files, stored=True).notes)


def damaged(document):
    """The document, with each of its values in turn replaced by each kind of JSON value."""
    for key in range(len(document)) if isinstance(document, list) else document:
        inner = damaged(document[key]) if isinstance(document[key], list | dict) else ()
        for value in (None, -1, "=x", [[]], {"a": True}, *inner):
            copy = document.copy()
            copy[key] = value
            yield copy


def test_no_damage_to_a_form_causes_a_crash():
    number = component("number", "n", increment=1, defaultValue=1, validate={"min": 0})
    choice = component("select", "c", values=options("a"), conditional={"hide": "=n > 1"})
    rows = component("dynamiclist", path="rows", components=[number], readonly=False)
    lists = {"x": {"type": "array", "minItems": 1, "items": {"enum": ["a"]}, "default": []}}
    sent = {"rows": [{"n": 1}], "c": "a", "x": ["a"], "kind": "train", "end": "2030-01-01"}
    broken = [
        camunda() | {"f.form": json.dumps(each).encode()}
        for each in damaged({"id": "f", "components": [rows, choice]})
    ]
    broken += [spiff(each) for whole in (TRAVEL, {"properties": lists}) for each in damaged(whole)]
    outcomes = set()
    for files in broken:
        try:
            outcomes.add("a" in parse(files).forms and bool(refused(files, sent)))
        except InvalidModel:
            outcomes.add("unreadable")
    assert outcomes == {True, False, "unreadable"}
