"""Files as modelers save them, and files that must be refused."""

import random
import re

import pytest
from SpiffWorkflow.bpmn.parser.BpmnParser import BpmnParser
from SpiffWorkflow.bpmn.workflow import BpmnWorkflow

from engine_ext.core.errors import InvalidModel
from engine_ext.spiff import parse
from tests.spiff.support import (
    Case,
    boundary,
    define,
    diagram,
    document,
    event,
    extended,
    flow,
    node,
    paths,
    problems,
    run,
    script,
    timer,
    users,
)

REQUIRED = [
    *("A.1.0", "A.2.0", "A.2.1", "A.3.0", "A.4.0", "A.4.1"),
    *("C.2.0", "C.4.0", "C.5.0", "C.9.1"),
]
NO_ANSWER = ("incident", "condition")
SIMPLE = diagram(node("task", "a", name="Prüfen"), paths("s a e"))


def wander(definition, seed):
    """Ends waits at random until only incidents are left."""
    case, rng = Case(definition), random.Random(seed)
    for _ in range(200):
        waits = [wait for wait in case.execution.waits() if wait.kind not in NO_ANSWER]
        if not waits:
            break
        wait = rng.choice(waits)
        if wait.kind == "timer":
            case.advance(days=1)
        else:
            choice = rng.choice(wait.options).id if wait.options else None
            case.execution.complete(wait.token, {}, choice)
            case.keep(case.execution)
    return case


@pytest.mark.parametrize("model", REQUIRED)
@pytest.mark.parametrize("file", ["miwg-reference/{}.bpmn", "miwg-camunda-modeler/{}-export.bpmn"])
def test_miwg_models_deploy_and_run_to_their_end(shared_data, file, model):
    content = (shared_data / "bpmn" / file.format(model)).read_bytes()
    definition = parse({"model.bpmn": content})
    assert all(wander(definition, seed).ended for seed in range(5))


def test_every_public_diagram_runs_or_gets_a_list_of_problems(shared_data):
    refusals, deployed = [], 0
    for path in sorted((shared_data / "bpmn").rglob("*.*mn")):
        try:
            wander(parse({path.name: path.read_bytes()}), 0)
            deployed += 1
        except InvalidModel as refusal:
            refusals.append(refusal.problems)
    assert deployed >= 100
    assert all(found and all(problem.file for problem in found) for found in refusals)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1", "windows-1252"])
def test_encodings_and_prefixes(encoding):
    prefixed = re.sub(r"<(/?)", r"<\1b:", SIMPLE.decode()).replace("xmlns=", "xmlns:b=")
    content = f'<?xml version="1.0" encoding="{encoding}"?>{prefixed}'.encode(encoding)
    assert parse({"x": content}).elements["a"].name == "Prüfen"


def test_qualified_references_shared_definitions_and_lanes():
    lanes = """<laneSet><lane name="Office"><flowNodeRef>sub</flowNodeRef><childLaneSet>
        <lane name="Clerk"><flowNodeRef> sub </flowNodeRef></lane>
        </childLaneSet></lane></laneSet>"""
    shared = '<messageEventDefinition id="shared" messageRef="t:paid"/>'
    catch = boundary("m", "t:sub", "<eventDefinitionRef>t:shared</eventDefinitionRef>")
    content = diagram(
        lanes, node("subProcess", "sub", users("a")), catch, paths("s sub"), beside=shared
    )
    definition = parse({"x": content.replace(b"<definitions", b'<definitions xmlns:t="urn:t"')})
    assert Case(definition).wait("m").subject == "paid"
    assert definition.elements["a"].lane == "Clerk"


def test_ids_that_spiffworkflow_uses_itself():
    assert run(users("Start End"), paths("s Start End e")).do("Start End").ended


def test_a_process_without_start_and_end_events():
    case = Case(parse({"x": document(node("process", "p", users("a b c"), paths("a c")))}))
    assert case.open == ["a", "b"]
    assert case.do("a b c").ended


def test_the_main_pool_is_the_executable_one_or_else_the_largest():
    def pools(**small):
        pool = node("participant", "pool", name="Applicant", processRef="small")
        processes = (
            node("process", "small", users("a"), **small),
            node("process", "big", users("b c")),
        )
        return {"x": document(node("collaboration", "all", pool), *processes)}

    assert parse(pools()).process == "big"
    assert [note.element for note in parse(pools()).notes] == ["small"]
    assert parse(pools(isExecutable="true")).name == "Applicant"
    assert parse(pools(), process="Applicant").process == "small"
    with pytest.raises(InvalidModel, match="The files hold: small, big"):
        parse(pools(), process="other")


@pytest.mark.parametrize(
    ("condition", "is_choice"),
    [("Yes", True), ("Claim is not covered", True), ("paid and not late", False), ("paid", False)],
)
def test_captions_in_a_sketch_are_not_conditions(condition, is_choice):
    body = node("exclusiveGateway", "g"), users("a b"), flow("g", "a", condition), flow("g", "b")
    case = Case(parse({"x": document(node("process", "p", *body))}), paid=True, late=False)
    assert case.open == (["g"] if is_choice else ["a"])


def test_what_is_only_sketched_runs_with_a_note():
    definition = define(
        node("intermediateCatchEvent", "t", event("timer"), name="2 Days"),
        node("subProcess", "empty"),
        node("callActivity", "call"),
        node("callActivity", "shared", calledElement="global"),
        node("task", "loop", "<standardLoopCharacteristics/>"),
        users("island"),
        paths("s t empty call shared loop e"),
        beside=node("globalUserTask", "global"),
    )
    assert [note.element for note in definition.notes] == ["t", "empty", "call", "loop", "island"]
    assert Case(definition).advance(days=2).do("empty call shared loop").ended


def test_every_problem_is_listed_under_its_element():
    found = problems(
        node("complexGateway", "complex"),
        node("intermediateCatchEvent", "both", timer("P1D"), event("signal")),
        node("intermediateCatchEvent", "typo", timer("P14X")),
        node("intermediateCatchEvent", "blank", event("timer")),
        node("intermediateThrowEvent", "link", '<linkEventDefinition name="x"/>'),
        node("scriptTask", "groovy", "<script>x = 1</script>", scriptFormat="groovy"),
        script("import", "import os"),
        script("dunder", "x = ().__class__"),
        node("businessRuleTask", "rule", camunda__decisionRef="nothing"),
        node("callActivity", "call", calledElement="nothing"),
        node("userTask", "listens", extended('<camunda:taskListener class="x"/>')),
        boundary("adrift", "nothing", timer("P1D")),
        node("eventBasedGateway", "race"),
        node("exclusiveGateway", "mixed"),
        users("a b c twice twice"),
        flow("mixed", "a", "x >"),
        paths("mixed b", "mixed c", "race a", "a nowhere", "e b", "a s"),
    )
    expected = {
        "complex": "not supported",
        "both": "several triggers",
        "typo": "P14X",
        "blank": "no date",
        "link": "0 targets",
        "groovy": "groovy",
        "import": "refused",
        "dunder": "refused",
        "rule": "decision 'nothing' is missing",
        "call": "process 'nothing' is missing",
        "listens": "listener for the event",
        "adrift": "not attached",
        "race": "waits for no event",
        "mixed": "mixed-b, mixed-c",
        "twice": "same id",
        "mixed-a": "cannot be read",
        "a-nowhere": "'nowhere'",
        "e-b": "end event",
        "a-s": "start event",
    }
    assert found.keys() == expected.keys()
    assert {name: text for name, text in found.items() if expected[name] not in text} == {}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not well-formed"),
        (SIMPLE[:-20], "line 1"),
        (b"<html/>", "neither BPMN"),
        (document(), "no process"),
        (b" " * (20 * 2**20 + 1), "larger than 20 MB"),
        (b"<a>" * 5000 + b"</a>" * 5000, "depth"),
        (b'<!DOCTYPE d [<!ENTITY x "text">]>' + SIMPLE.replace(b"fen", b"&x;"), "entities"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files(content, message):
    with pytest.raises(InvalidModel, match=message):
        parse({"x.bpmn": content})


def test_an_external_entity_is_not_read(tmp_path):
    (tmp_path / "private").write_text("<unbalanced")
    doctype = f'<!DOCTYPE d [<!ENTITY x SYSTEM "{(tmp_path / "private").as_uri()}">]>'
    with pytest.raises(InvalidModel, match="declares XML entities"):
        parse({"x": doctype.encode() + diagram("<documentation>&x;</documentation>")})


def test_subprocesses_nest_up_to_a_limit():
    def nested(depth):
        inner = users("a")
        for level in range(depth):
            inner = node("subProcess", f"level{level}", inner)
        return inner, paths(f"s level{depth - 1}")

    assert run(*nested(25)).do("a").ended
    assert "more than 25 deep" in problems(*nested(26))["level0"]


def test_stock_spiffworkflow_still_works_beside_ours():
    parse({"x": SIMPLE})
    parser = BpmnParser()
    parser.add_bpmn_str(SIMPLE)
    stock = BpmnWorkflow(parser.get_spec("p"))
    stock.run_all(halt_on_manual=False)
    assert stock.is_completed()
