"""The extensions of Camunda 7, Camunda 8 and SpiffWorkflow's editor."""

import json
from decimal import Decimal

import pytest

from engine_ext.core.forms import Field
from engine_ext.spiff import parse
from tests.spiff.support import (
    Case,
    define,
    document,
    extended,
    flow,
    node,
    paths,
    problems,
    run,
    script,
    users,
)

TABLE = b"""<definitions xmlns="https://www.omg.org/spec/DMN/20191111/MODEL/" id="d">
<decision id="size"><decisionTable hitPolicy="FIRST">
<input id="i"><inputExpression><text>x</text></inputExpression></input><output id="o" name="band"/>
<rule id="list"><inputEntry><text>9,10</text></inputEntry>
<outputEntry><text>"top"</text></outputEntry></rule>
<rule id="range"><inputEntry><text>[1..2]</text></inputEntry>
<outputEntry><text>"low"</text></outputEntry></rule>
<rule id="not"><inputEntry><text>not(3)</text></inputEntry>
<outputEntry><text>"other"</text></outputEntry></rule>
</decisionTable></decision></definitions>"""


def one(tag, *settings, **attributes):
    return node(tag, "a", extended(*settings), **attributes), paths("s a e")


@pytest.mark.parametrize(
    ("task", "topic"),
    [
        (one("serviceTask"), "a"),
        (one("serviceTask", camunda__type="external", camunda__topic="mail"), "mail"),
        (one("serviceTask", camunda__delegateExpression="${mail}"), "mail"),
        (one("serviceTask", camunda__class="org.Mail"), "org.Mail"),
        (
            one("serviceTask", camunda__expression="${m.go()}", camunda__resultVariable="r"),
            "m.go()",
        ),
        (one("serviceTask", '<zeebe:taskDefinition type="=kind"/>'), "post"),
        (one("sendTask", '<zeebe:taskDefinition type="mail"/>'), "mail"),
        (one("scriptTask", '<zeebe:taskDefinition type="mail"/>'), "mail"),
        (one("businessRuleTask", camunda__topic="mail"), "mail"),
        (one("serviceTask", '<spiffworkflow:serviceTaskOperator id="smtp/Send"/>'), "smtp/Send"),
    ],
)
def test_outside_work_waits_under_its_topic(task, topic):
    wait = run(*task, kind="post").wait("a")
    assert (wait.kind, wait.subject) == ("service", topic)


@pytest.mark.parametrize(
    "task",
    [
        one("userTask", camunda__assignee="kim"),
        one("userTask", camunda__assignee="${owner}"),
        one("userTask", camunda__assignee="k${rest}"),
        one("userTask", '<zeebe:assignmentDefinition assignee="=owner"/>'),
    ],
)
def test_assignees(task):
    assert run(*task, owner="kim", rest="im").wait("a").assignee == "kim"


def test_camunda_8_lets_only_mapped_outputs_out():
    mapping = """<zeebe:ioMapping><zeebe:input source="=n + 1" target="order.size"/>
        <zeebe:input source="fixed" target="order.kind"/>
        <zeebe:output source="=price * order.size" target="bill.total"/></zeebe:ioMapping>"""
    case = run(*one("serviceTask", mapping), n=1, bill={"to": "kim"})
    assert case.wait("a").inputs == {"order": {"size": 2, "kind": "fixed"}}
    assert case.do("a", price=5).variables == {"n": 1, "bill": {"to": "kim", "total": 10}}


def test_camunda_7_parameters():
    mapping = """<camunda:inputOutput>
        <camunda:inputParameter name="text">Dear ${who}</camunda:inputParameter>
        <camunda:inputParameter name="all"><camunda:list><camunda:value>${n}</camunda:value>
        <camunda:map><camunda:entry key="k">v</camunda:entry></camunda:map></camunda:list>
        </camunda:inputParameter>
        <camunda:outputParameter name="half">${got / n}</camunda:outputParameter>
        </camunda:inputOutput>"""
    case = run(*one("userTask", mapping), who="Kim", n=2)
    assert case.wait("a").inputs == {"text": "Dear Kim", "all": [2, {"k": "v"}]}
    assert "failed" in case.do("a", got="many").incidents["a"]
    assert case.retry("a", got=3).variables == {"who": "Kim", "n": 2, "got": 3, "half": 1.5}
    assert [(kind, data) for kind, _, _, data, *_ in case.events] == [
        ("task", {"got": "many"}),
        ("edit", {"half": 1.5}),
    ]


def test_spiffworkflows_operator_and_scripts():
    settings = """<spiffworkflow:preScript>n += 1</spiffworkflow:preScript>
        <spiffworkflow:serviceTaskOperator id="rates/Get" resultVariable="reply">
        <spiffworkflow:parameters><spiffworkflow:parameter id="count" value="n * k"/>
        </spiffworkflow:parameters></spiffworkflow:serviceTaskOperator>
        <spiffworkflow:postScript>rate = reply['rate']</spiffworkflow:postScript>"""
    case = run(*one("serviceTask", settings), n=1).retry("a", k=10)
    assert case.wait("a").inputs == {"count": 20}
    assert case.do("a", rate=7).variables == {"n": 2, "k": 10, "reply": {"rate": 7}, "rate": 7}


@pytest.mark.parametrize(
    "task",
    [
        one("scriptTask", '<zeebe:script expression="=x * 2" resultVariable="y"/>'),
        one("serviceTask", camunda__expression="${x * 2}", camunda__resultVariable="y"),
        (script("a", "\n    y = x\n    y *= 2\n  "), paths("s a e")),
    ],
)
def test_computed_results(task):
    assert run(*task, x=2).variables == {"x": 2, "y": 4}


def shaped(shape):
    attributes = {"camunda__mapDecisionResult": shape} if shape else {}
    return one(
        "businessRuleTask", camunda__decisionRef="size", camunda__resultVariable="r", **attributes
    )


NAMED = one(
    "businessRuleTask", "<spiffworkflow:calledDecisionId>size</spiffworkflow:calledDecisionId>"
)


@pytest.mark.parametrize(
    ("task", "x", "rule", "written"),
    [
        (NAMED, 10, "list", {"band": "top"}),
        (NAMED, 2, "range", {"band": "low"}),
        (one("businessRuleTask", camunda__decisionRef="size"), 4, "not", {"band": "other"}),
        (
            one("businessRuleTask", '<zeebe:calledDecision decisionId="size" resultVariable="r"/>'),
            1,
            "range",
            {"r": "low"},
        ),
        (shaped("singleEntry"), 1, "range", {"r": "low"}),
        (shaped("singleResult"), 1, "range", {"r": {"band": "low"}}),
        (shaped("collectEntries"), 1, "range", {"r": ["low"]}),
        (shaped(None), 1, "range", {"r": [{"band": "low"}]}),
        (shaped("singleResult"), 3, None, {"r": None}),
    ],
)
def test_a_decision_records_its_rule_and_writes_its_result(task, x, rule, written):
    case = Case(define(*task, files={"size.dmn": TABLE}), x=x)
    assert [event[::2][:2] for event in case.events[:-1]] == ([("rule", rule)] if rule else [])
    assert case.events[-1][:4] == ("decision", "a", "a", written)


@pytest.mark.parametrize("prefix", ["camunda", "zeebe", "spiffworkflow"])
def test_properties(prefix):
    entry = f'<{prefix}:property name="ppi.cycle_time.target" value="P56D"/>'
    settings = f"<{prefix}:properties>{entry}</{prefix}:properties>"
    definition = define(extended(settings), *one("task", settings))
    expected = {"ppi.cycle_time.target": "P56D"}
    assert definition.properties == definition.elements["a"].properties == expected


def test_both_kinds_of_form_give_the_same_fields():
    seven = """<camunda:formData><camunda:formField id="ok" label="OK?" type="boolean">
        <camunda:validation><camunda:constraint name="required"/></camunda:validation>
        </camunda:formField><camunda:formField id="size" type="enum">
        <camunda:value id="s" name="Small"/></camunda:formField></camunda:formData>"""
    checkbox = {"type": "checkbox", "key": "ok", "label": "OK?", "validate": {"required": True}}
    select = {"type": "select", "key": "size", "values": [{"value": "s", "label": "Small"}]}
    form = json.dumps({"components": [checkbox, {"type": "group", "components": [select]}]})
    eight = extended(node("zeebe:userTaskForm", "f", form))
    key = '<zeebe:formDefinition formKey="camunda-forms:bpmn:f"/>'
    expected = (
        Field("ok", "OK?", "boolean", required=True),
        Field("size", "size", "choice", choices=(("s", "Small"),)),
    )
    assert define(*one("userTask", seven)).elements["a"].form == expected
    assert define(eight, *one("userTask", key)).elements["a"].form == expected


def test_spiffworkflows_own_call_with_scripts_and_declared_data(shared_data):
    folder = shared_data / "bpmn/spiffworkflow/spiff/data"
    names = "prescript_postscript_parent.bpmn", "prescript_postscript_call_activity.bpmn"
    case = Case(parse({name: (folder / name).read_bytes() for name in names}), old="text")
    assert (case.ended, case.variables["new"]) == (True, "TEXT")


def test_an_extension_without_effect_is_noted():
    (note,) = define(*one("userTask", "<spiffworkflow:allowGuest/>")).notes
    assert str(note) == "p.bpmn: a: The extension allowGuest has no effect."


def test_a_condition_in_another_file_is_refused():
    condition = '<conditionExpression language="groovy" camunda:resource="check.groovy"/>'
    found = problems(node("sequenceFlow", "f", condition, sourceRef="s", targetRef="e"))
    assert "another file" in found["f"]


@pytest.mark.parametrize("tag", ["serviceTask", "sendTask"])
def test_camunda_7s_placeholder_expression_waits_for_no_worker(tag):
    assert run(node(tag, "x", camunda__expression="${true}"), paths("s x e")).ended


def test_camunda_7_sets_a_variable_through_its_execution():
    case = run(
        node("serviceTask", "x", camunda__expression="${execution.setVariable('n', n + 1)}"),
        script("y", '${execution.setVariable("large", n > 1)}'),
        node("serviceTask", "bean", camunda__expression="${mailer}"),
        paths("s x y bean e"),
        n=1,
    )
    assert (case.variables, case.wait("bean").subject) == ({"n": 2, "large": True}, "mailer")


@pytest.mark.parametrize("count", [2, 2.0, "2", "2.0", Decimal("2.00")])
def test_a_count_of_items_in_any_spelling(count):
    marker = "<multiInstanceLoopCharacteristics><loopCardinality>${n}</loopCardinality>"
    task = node("userTask", "a", marker, "</multiInstanceLoopCharacteristics>")
    assert run(task, paths("s a e"), n=count).open == ["a", "a"]


def sketch(*flows, **variables):
    body = node("exclusiveGateway", "g"), users("a b"), *flows
    return Case(parse({"x": document(node("process", "p", *body))}), **variables)


@pytest.mark.parametrize(
    ("first", "second"),
    [("Yes", "No"), ("ja", "nein"), ("Approved", "Rejected"), ("Legal entity", "individual")],
)
def test_captions_without_labels_name_the_options(first, second):
    assert sketch(flow("g", "a", first), flow("g", "b", second)).do("g", second).open == ["b"]


def test_a_label_that_no_language_reads_is_a_caption():
    flows = flow("g", "a", "> 500 €", name="> 500 €"), flow("g", "b", "≤ 500 €", name="≤ 500 €")
    assert sketch(*flows).do("g", "≤ 500 €").open == ["b"]


@pytest.mark.parametrize(("first", "second"), [("low", "high"), ("Low", "not Low")])
def test_variables_in_a_sketch_stay_conditions(first, second):
    flows = flow("g", "a", first), flow("g", "b", second)
    assert sketch(*flows, low=False, Low=False, high=True).open == ["b"]


@pytest.mark.parametrize("tag", ["userTask", "inclusiveGateway"])
def test_captions_where_both_paths_would_run_are_refused(tag):
    body = node(tag, "g"), users("a b"), paths("s g"), flow("g", "a", "Yes"), flow("g", "b", "No")
    assert problems(*body).keys() == {"g-a", "g-b"}


def test_an_error_path_that_would_never_be_taken_is_refused():
    throws = '<camunda:errorEventDefinition errorRef="E1" expression="${declined}"/>'
    assert "Throw it in the handler" in problems(*one("serviceTask", throws))["a"]


def test_settings_without_effect_are_noted():
    field = '<camunda:formField id="ok" type="colour"/>'
    caught = '<errorEventDefinition flowable:errorVariableName="why" {}/>'.format(
        'flowable:errorVariableTransient="true"'
    )
    definition = define(
        node("userTask", "a", extended(f"<camunda:formData>{field}</camunda:formData>")),
        node("boundaryEvent", "b", caught, attachedToRef="a"),
        paths("s a e"),
    )
    assert sorted(note.element for note in definition.notes) == ["a", "b"]
