"""Each vendor setting is honoured or refused, and a stored version runs on as it was."""

import json
import uuid
from datetime import timedelta

import msgspec
import pytest

from engine_ext import Engine, ManualClock
from engine_ext.core.errors import InvalidModel
from engine_ext.spiff.parser.dialects import dialect_of
from engine_ext.spiff.parser.xml import normalise, read_xml
from tests.spiff.support import (
    NAMESPACES,
    START,
    Case,
    define,
    diagram,
    extended,
    node,
    paths,
    problems,
    run,
    script,
)


def one(tag, *settings, **attributes):
    return node(tag, "a", extended(*settings), **attributes), paths("s a e")


@pytest.mark.parametrize(
    ("task", "named"),
    [
        (one("userTask", camunda__brandNew="true"), "brandNew"),
        (one("userTask", "<zeebe:brandNew/>"), "brandNew"),
        (one("userTask", '<zeebe:taskSchedule brandNew="1"/>'), "brandNew of taskSchedule"),
        (one("userTask", "<zeebe:ioMapping><zeebe:brandNew/></zeebe:ioMapping>"), "brandNew"),
        (one("userTask", spiffworkflow__brandNew="1"), "brandNew"),
        (one("serviceTask", flowable__triggerable="true"), "triggerable"),
        (one("userTask", flowable__taskIdVariableName="id"), "taskIdVariableName"),
        (one("userTask", "<flowable:variableAggregation/>"), "variableAggregation"),
        (one("serviceTask", "<flowable:mapException/>"), "BusinessError"),
        (one("callActivity", camunda__caseRef="claim"), "CMMN"),
        (one("callActivity", camunda__variableMappingClass="org.Map"), "in and out"),
        (one("callActivity", flowable__calledElementType="id"), "calledElementType='id'"),
        (one("subProcess", flowable__skipExpression="${true}"), "skipExpression"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused_unless_stored(task, named):
    assert named in problems(*task)["a"]
    assert Case(define(*task, stored=True, edition=1)).do("a").ended


def test_harmless_settings_deploy_without_a_word():
    hints = {"camunda__asyncBefore": "true", "camunda__jobPriority": 5, "flowable__async": "true"}
    task = one("serviceTask", flowable__triggerable="false", zeebe__modelerTemplate="x", **hints)
    assert define(*task).notes == []


@pytest.mark.parametrize("tag", ["userTask", "serviceTask"])
@pytest.mark.parametrize(
    ("variables", "skipped"),
    [
        ({"small": True, "_FLOWABLE_SKIP_EXPRESSION_ENABLED": True}, True),
        ({"small": True, "_ACTIVITI_SKIP_EXPRESSION_ENABLED": True}, True),
        ({"small": False, "_FLOWABLE_SKIP_EXPRESSION_ENABLED": True}, False),
        ({"small": True}, False),
        ({}, False),
    ],
)
def test_flowable_skips_where_that_is_switched_on(tag, variables, skipped):
    case = run(*one(tag, flowable__skipExpression="${small}"), **variables)
    assert (case.ended, [kind for kind, *_ in case.events]) == (skipped, ["note"] * skipped)


def test_a_signal_takes_all_variables_along_if_it_is_told_to():
    signal = node("signalEventDefinition", "d", extended('<camunda:in variables="all"/>'))
    case = run(node("intermediateThrowEvent", "t", signal), paths("s t e"), x=1)
    assert case.thrown == [("signal", "t", {"x": 1})]


def test_a_worker_gets_the_fields_that_are_expressions():
    fields = '<camunda:field name="to" expression="Dear ${who}"/>'
    fields += node(
        "camunda:field", "f", "<camunda:expression>${bean}</camunda:expression>", name="via"
    )
    case = run(*one("serviceTask", fields, camunda__class="Mail"), who="Kim")
    assert case.wait("a").inputs == {"to": "Dear Kim", "via": None}


# As in the BPMN MIWG's reference model C.1.0. Camunda evaluates a field only when its class asks.
def test_a_field_that_needs_java_or_lacks_a_variable_stops_nothing():
    fields = '<camunda:field name="title" expression="${genders.titleOf(gender)}"/>'
    fields += '<camunda:field name="to" expression="Dear ${who}"/>'
    definition = define(*one("serviceTask", fields, camunda__class="Mail"))
    assert "titleOf" in definition.notes[0].message
    assert Case(definition).wait("a").inputs == {"to": None}


def test_a_send_task_that_only_sets_a_variable_waits_for_no_worker():
    sets = "${execution.setVariable('key', execution.businessKey)}"
    case = run(*one("sendTask", camunda__expression=sets))
    assert (case.ended, case.variables) == (True, {"key": "key"})


def test_flowables_data_objects_give_first_values():
    def data(name, kind, value):
        given = extended(f"<flowable:value>{value}</flowable:value>")
        return node("dataObject", name, given, name=name, itemSubjectRef=f"xsd:{kind}")

    parts = data("n", "int", 3), data("ok", "boolean", "false"), data("who", "string", "kim")
    assert run(*parts, paths("s e"), who="lee").variables == {"n": 3, "ok": False, "who": "lee"}
    parts = data("at", "datetime", "2030-01-01T00:00:00"), data("xs", "json", "[1]")
    assert run(*parts, paths("s e")).variables == {"at": START, "xs": [1]}


@pytest.mark.parametrize(
    ("setting", "tries"),
    [
        ('<zeebe:taskDefinition type="a" retries="1"/>', 1),
        ("<camunda:failedJobRetryTimeCycle>R2/PT1M</camunda:failedJobRetryTimeCycle>", 2),
        ("<camunda:failedJobRetryTimeCycle>PT1M,PT2M</camunda:failedJobRetryTimeCycle>", 3),
        ('<spiffworkflow:retry retries="1"/>', 2),
        ("", 4),
    ],
)
def test_a_diagram_says_how_often_work_is_tried(setting, tries):
    engine, calls = Engine(":memory:", clock=(clock := ManualClock(START))), []
    engine.deploy(("p.bpmn", diagram(*one("serviceTask", setting))))
    engine.services.handler("a")(lambda work: calls.append(1) or 1 / 0)
    engine.start("p")
    for _ in range(5):
        engine.run_due()
        clock.advance(timedelta(hours=1))
    assert (len(calls), len(engine.incidents.list())) == (tries, 1)


@pytest.mark.parametrize("needs_trust", [False, True])
def test_spiff_arenas_modules_go_by_the_engines_clock(needs_trust):
    source = """t = time.time()
year = datetime.datetime.now().year
day = datetime.date(2030, 1, 2)
text = json.dumps({'a': [1]})\nback = json.loads(text)\nident = str(uuid.uuid4())"""
    source += "\nfor _ in [1]: n = random.randint(2, 2) + len(re.findall('a', 'a'))" * needs_trust
    found = Case(define(script("a", source), paths("s a e"), trusted=needs_trust)).variables
    assert (found["t"], found["year"], found["day"].day) == (START.timestamp(), 2030, 2)
    assert found["back"] == json.loads(found["text"]) == {"a": [1]}
    assert (uuid.UUID(found["ident"]).version, found.get("n", 3)) == (4, 3)


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("call", ["get_current_user()", "os.getcwd()", "time.tiem()"])
def test_a_name_that_cannot_work_is_caught_at_deployment(call, trusted):
    found = problems(script("a", f"x = {call}"), paths("s a e"), trusted=trusted)
    assert call.rpartition(".")[2] in found["a"]


def test_what_a_trusted_script_defines_or_imports_is_known():
    source = (
        "import os.path\ndef twice(f): return f() * 2\nx = twice(lambda: os.sep) + time.upper()"
    )
    case = Case(define(script("a", source), paths("s a e"), trusted=True), time="pm")
    assert case.variables["x"] == "//PM"


def test_a_version_of_an_earlier_release_finishes_and_can_be_deployed_anew(engine):
    def file(**attributes):
        call = node("callActivity", "call", calledElement="q", camunda__async="true", **attributes)
        task = node("userTask", "a", camunda__formRef="review")
        return "p.bpmn", diagram(call, paths("s call e"), beside=node("process", "q", task))

    def result(label):
        task = engine.start("p", version=label).tasks[0]
        return engine.complete(task.id, {"x": 1}).variables

    engine.deploy(file(), label="old")
    engine.deploy(file(camunda__exclusive="true"), label="odd")
    refused = dict([file(camunda__brandNew="true")])
    engine.db.execute("UPDATE versions SET edition = 1")
    engine.db.execute(
        "UPDATE versions SET files = ? WHERE label = 'odd'", (msgspec.msgpack.encode(refused),)
    )
    engine.versions._definitions.clear()
    assert result("old") == result("odd") == {"x": 1}
    assert "earlier release" in engine.deploy(file(), label="old").outlook
    form = "review.form", b'{"id": "review", "type": "default", "components": []}'
    assert result(engine.deploy(form, base="odd").label) == {"x": 1}
    assert engine.deploy(file()).label == "old"
    for label in ("odd", None):
        assert engine.deploy(*refused.items(), label=label).label == "odd"
    anew = engine.deploy(file(), label="new")
    assert (result(anew.label), "changelog" in anew.outlook) == ({}, True)
    with pytest.raises(InvalidModel, match="brandNew"):
        engine.deploy(*refused.items(), label="newer")


@pytest.mark.parametrize(
    ("task", "noted"),
    [
        (one("userTask", "<flowable:task-candidates-type>all</flowable:task-candidates-type>"), ""),
        (one("userTask", "<flowable:buttons><flowable:button/></flowable:buttons>"), "buttons"),
        (one("userTask", flowable__dataType="USERS"), "dataType"),
        (one("serviceTask", "<zeebe:linkedResources/>"), "linkedResources"),
    ],
)
def test_what_modelers_keep_for_themselves_does_not_refuse_a_file(task, noted):
    assert [noted in note.message for note in define(*task).notes] == [True] * bool(noted)


def test_flowable_names_an_error_by_its_code_alone():
    def coded(code):
        return node("errorEventDefinition", f"d{code}", flowable__errorCode=code)

    catchers = [node("boundaryEvent", code, coded(code), attachedToRef="a") for code in "XY"]
    sub = node("subProcess", "a", node("endEvent", "fail", coded("Y")))
    assert run(sub, *catchers, paths("s a e")).done == ["fail", "Y"]


@pytest.mark.parametrize(
    ("setting", "dialect"),
    [
        ({"camunda__async": "true"}, "spiff"),
        ({"camunda__calledElementBinding": "latest"}, "camunda7"),
        ({"flowable__async": "true"}, "flowable"),
        ({"zeebe__modelerTemplate": "x", "camunda__async": "true"}, "camunda8"),
    ],
)
def test_a_file_that_declares_every_namespace_goes_by_the_settings_that_it_uses(setting, dialect):
    mention = f"<!-- {': '.join(NAMESPACES)}: -->"
    normalise(root := read_xml(diagram(mention, node("userTask", "a", **setting))))
    assert dialect_of(root) == dialect


@pytest.mark.parametrize(
    ("binding", "x"), [({}, 2), ({"camunda__calledElementBinding": "latest"}, 1)]
)
def test_python_without_a_format_means_spiffworkflow_unless_only_camunda_could_run_it(binding, x):
    call = node("callActivity", "a", calledElement="q", camunda__async="true", **binding)
    child = node("process", "q", script("b", "x = 2"))
    assert run(call, paths("s a e"), beside=child, x=1).variables == {"x": x}


@pytest.mark.parametrize("trusted", [False, True])
def test_what_spiff_arenas_scripts_write_does_not_fail_after_it_has_deployed(trusted):
    source = "y = time.strftime('%Y')\nn = len(uuid.uuid4().hex)\nh = datetime.now(pytz.utc).hour"
    definition = define(script("a", source), paths("s a e"), trusted=trusted)
    assert Case(definition).variables == {"y": "2030", "n": 32, "h": 0}
    assert Case(definition, time=START.replace(year=2031)).variables["y"] == "2031"
