"""What a form lets through to the case."""

import subprocess
import sys

import pytest

from engine_ext.core.forms.answers import Row
from tests.forms.support import (
    LINK,
    camunda,
    component,
    filled,
    form_file,
    one_task,
    options,
    refused,
    written,
)
from tests.spiff.support import diagram, extended, flow, node, paths

ADDRESS = camunda(
    component("textfield", "address.city", validate={"required": True}),
    component("group", path="address", components=[component("textfield", "street")]),
    component("number", "address.zone", readonly=True),
)
KNOWN = {"address": {"city": "Oslo", "street": "Main", "zone": 2, "plot": 7}, "deadline": 2030}


@pytest.mark.parametrize("sent", [{"address": {"city": "Bergen"}}, {"address.city": "Bergen"}])
def test_dotted_keys_nest_and_keep_the_objects_other_keys(sent):
    assert written(ADDRESS, sent, KNOWN) == {"address": KNOWN["address"] | {"city": "Bergen"}}


@pytest.mark.parametrize(
    ("sent", "name"),
    [
        ({"deadline": 2099}, "deadline"),
        ({"address": {"plot": 8}}, "address.plot"),
        ({"address.plot": 8}, "address.plot"),
        ({"address": {"zone": 0}}, "address.zone"),
        ({"address": {"zone": None}}, "address.zone"),
        ({"address": None}, "address"),
        ({"address": {"city": " "}}, "address.city"),
    ],
)
@pytest.mark.parametrize("partial", [False, True])
def test_a_worker_writes_only_the_open_fields(sent, name, partial):
    only_required = partial and name == "address.city"
    assert list(refused(ADDRESS, sent, KNOWN, partial=partial)) == [name] * (not only_required)


def test_values_may_be_sent_back_as_they_were_read():
    assert written(ADDRESS, KNOWN, KNOWN) == {"address": KNOWN["address"]}


def test_an_owner_adds_variables_but_is_held_to_the_fields():
    assert written(ADDRESS, {"deadline": 2099}, KNOWN, others_allowed=True)["deadline"] == 2099
    assert refused(ADDRESS, {"address": {"zone": 0}}, KNOWN, others_allowed=True)


def test_emptying_clears_and_leaving_out_keeps():
    files = camunda(
        component("textfield", "note"),
        component("number", "size", defaultValue=3),
        component("checklist", "tags", values=options("a")),
    )
    known = {"note": "old", "size": 5, "tags": ["a"]}
    assert written(files, {}, known) == {}
    cleared = {"note": None, "size": None, "tags": []}
    assert written(files, {"note": "", "size": None, "tags": None}, known) == cleared
    assert written(files, {}, cleared) == {}


def test_conditions_decide_what_is_required_and_what_is_taken():
    files = camunda(
        component("radio", "verdict", values=options("grant", "refuse")),
        component(
            "group",
            conditional={"hide": '=verdict != "refuse"'},
            components=[component("checkbox", "final")],
        ),
        component(
            "textarea", "why", validate={"required": True}, conditional={"hide": "=final != true"}
        ),
    )
    assert written(files, {"verdict": "grant"}) == {"verdict": "grant"}
    assert list(refused(files, {"verdict": "refuse", "final": True})) == ["why"]
    assert list(refused(files, {"verdict": "grant", "final": True, "why": "x"})) == ["final", "why"]


def test_a_sent_value_cannot_unlock_a_field():
    files = camunda(
        component("checkbox", "senior", readonly=True),
        component("number", "fee", readonly="=not(senior)"),
    )
    sent = {"senior": True, "fee": 0}
    assert list(refused(files, sent, {"senior": False, "fee": 120})) == ["senior", "fee"]
    assert written(files, sent, {"senior": True, "fee": 120}) == {"fee": 0}


def test_a_remark_is_hidden_while_the_case_has_none():
    files = camunda(
        component("textfield", "remark", disabled=True, conditional={"hide": '=remark = ""'})
    )
    for known, is_hidden in (({}, True), ({"remark": "Late"}, False)):
        form = filled(files, {}, known)
        assert (form.slots[0].hidden, form.problems) == (is_hidden, [])


def test_a_field_that_hides_itself_is_reported():
    files = camunda(component("number", "x", conditional={"hide": "=x > 1"}))
    assert "contradict" in refused(files, {"x": 2})[None]


def test_a_computed_field_is_the_servers_own():
    files = camunda(
        component("expression", "fee", expression="=area * 2"), component("number", "area")
    )
    assert written(files, {"area": 4}) == {"area": 4, "fee": 8}
    assert list(refused(files, {"area": 4, "fee": 0})) == ["fee"]


ROOMS = camunda(
    component(
        "dynamiclist",
        path="rooms",
        components=[
            component("textfield", "name", validate={"required": True}),
            component("number", "rate", readonly=True),
            component("number", "area", validate={"max": '=if this.name = "hall" then 9 else 99'}),
        ],
    )
)
HALL, DEN = {"name": "hall", "rate": 1, "id": 1}, {"name": "den", "rate": 2, "id": 2, "area": 5}


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ([{"name": "den"}], [DEN | {"area": None}]),
        ([{"name": "study", "id": 2, "area": 50}], [DEN | {"name": "study", "area": 50}]),
        (
            [{"name": "porch"}, DEN, {"name": "attic"}],
            [HALL | {"name": "porch"}, DEN, {"name": "attic"}],
        ),
        ([{"name": "attic"}], [{"name": "attic"}]),
        ([], []),
    ],
)
def test_a_row_keeps_what_the_form_cannot_write(sent, stored):
    assert written(ROOMS, {"rooms": sent}, {"rooms": [HALL, DEN]}) == {"rooms": stored}


@pytest.mark.parametrize(
    ("sent", "name"),
    [
        ([HALL | {"area": 10}], "rooms.0.area"),
        ([HALL, DEN | {"rate": 0}], "rooms.1.rate"),
        ([HALL, HALL | {"rate": None}, DEN], "rooms.1.id"),
        ([{}], "rooms.0.name"),
        ("hall", "rooms"),
        ([HALL] * 501, "rooms"),
    ],
)
def test_each_row_is_checked(sent, name):
    assert list(refused(ROOMS, {"rooms": sent}, {"rooms": [HALL, DEN]})) == [name]


def test_a_fixed_list_keeps_its_rows():
    parts = [component("checkbox", "seen"), component("number", "rate", readonly=True)]
    files = camunda(component("dynamiclist", path="r", allowAddRemove=False, components=parts))
    known = {"r": [{"rate": 1, "seen": True}]}
    assert written(files, {"r": [Row({}, 0)]}, known, typed=True) == known
    for rows in ([], [Row({})], [Row({}, 0), Row({}, 0)]):
        assert refused(files, {"r": rows}, known, typed=True) == {"r": "r must keep its 1 row."}


DECISIONS = form_file(
    component("checkbox", "approved"),
    component("select", "verdict", values=options("grant", "refuse")),
    component("select", "region", values=options("north", "south")),
)
EARLIER = {"approved": True, "verdict": "grant", "region": "north"}


def test_an_earlier_answer_never_steers_in_place_of_one_that_is_left_out():
    task = node("userTask", "a", extended(LINK))
    bpmn = diagram(task, paths("s a"), flow("a", "e", 'approved and verdict == "grant"'))
    files = {"p.bpmn": bpmn, "f.form": DECISIONS}
    assert written(files, {}, EARLIER) == {"approved": False, "verdict": None}


def test_an_earlier_yes_is_reset_though_only_another_system_reads_it():
    files = {"p.bpmn": one_task(LINK), "f.form": DECISIONS}
    assert (written(files, {}, EARLIER), written(files, {})) == ({"approved": False}, {})


def test_a_required_decision_is_asked_again_unless_the_task_maps_it_in():
    form = form_file(component("radio", "ok", values=options("yes"), validate={"required": True}))
    mapping = '<zeebe:ioMapping><zeebe:input source="=ok" target="ok"/></zeebe:ioMapping>'
    assert refused({"p.bpmn": one_task(LINK), "f.form": form}, {}, {"ok": "yes"})
    assert not refused({"p.bpmn": one_task(LINK, mapping), "f.form": form}, {}, {"ok": "yes"})


def test_the_engine_runs_a_form_task_without_loading_the_validator():
    program = """
import sys
from engine_ext import Engine
engine = Engine(":memory:")
engine.deploy("bpmn/helicopter/a.bpmn")
engine.complete(engine.start("helicopter").tasks[0].id, {"anything": 1})
assert not {"jsonschema", "markdown_it"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
