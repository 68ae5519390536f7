"""Which language a cell is in, and which engine's FEEL a file gets."""

import pytest

from engine_ext.core.expressions import ExpressionError
from tests.decisions.files import (
    CAMUNDA_8,
    EDITOR,
    STANDARD,
    cell,
    decide,
    decision,
    file,
    literal,
    read,
    refusal,
    table,
)
from tests.spiff.support import Case, define, extended, flow, node, paths, problems, users

FEEL = 'expressionLanguage="https://www.omg.org/spec/DMN/20191111/FEEL/"'
PYTHON = 'expressionLanguage="python"'
MIXED = table([('"a"', "xs[1]"), ("'b'", "0")])  # only Python has single quotes
CASE = {"x": "a", "xs": [10, 20]}


@pytest.mark.parametrize("header", [FEEL, f"{EDITOR} {FEEL}", f"{STANDARD} {FEEL}"])
def test_a_python_cell_in_a_feel_file_is_refused(header):
    assert "double quotes. If it is Python, declare" in refusal(MIXED, header)
    assert "cannot be read" in refusal(table([("${x == 1}", "1")]), header)
    assert decide(table([('"a"', "xs[1]")]), header, **CASE).result == 10


@pytest.mark.parametrize("header", ["", EDITOR, STANDARD, FEEL])
def test_a_cell_that_declares_python_leaves_its_neighbours_alone(header):
    logic = MIXED.replace("<inputEntry ><text>'b'", f"<inputEntry {PYTHON}><text>'b'")
    assert decide(logic, header, **CASE).result == 10
    assert decide(logic, header, x="b").result == 0


def test_a_file_that_declares_python_is_python():
    assert decide(MIXED, f"{STANDARD} {PYTHON}", **CASE).result == 20
    assert refusal(table([("[1..2]", "1")]), PYTHON)


@pytest.mark.parametrize("header", ["", EDITOR, CAMUNDA_8, STANDARD])
def test_an_index_never_depends_on_a_guess(header):
    assert "`xs[1]` is ambiguous" in refusal(MIXED, header)
    assert decide(MIXED.replace("xs[1]", "xs[-1]"), header, **CASE).result == 20


def test_undeclared_cells_follow_python_only_if_none_can_only_be_feel():
    rows = [("True", '"a" in s')]
    assert decide(table(rows), EDITOR, x=True, s="cat").result is True
    assert decide(table([*rows, ("null", "if s then 1 else 2")]), x=True, s="cat").result is False


def rule_task():
    called = '<zeebe:calledDecision decisionId="d" resultVariable="y"/>'
    return node("businessRuleTask", "r", extended(called)), paths("s r e")


def test_a_version_stored_by_an_earlier_release_keeps_its_meaning():
    limited = MIXED.replace("</input>", cell("inputValues", '"b"') + "</input>")
    files = {"d.dmn": file(decision(limited), f"{STANDARD} {FEEL}")}
    assert "double quotes" in problems(*rule_task(), files=files)["r2"]
    stored = define(*rule_task(), files=files, stored=True, edition=1)
    assert Case(stored, **CASE).variables["y"] == 20
    assert stored.outdated


def test_a_camunda_8_table_takes_a_missing_or_mistyped_input_for_null():
    logic = table([("> 5", '"large"'), ("-", '"other"')], 'hitPolicy="FIRST"')
    for variables in ({}, {"x": "many"}):
        assert decide(logic, CAMUNDA_8, **variables).result == "other"
        with pytest.raises(ExpressionError):
            decide(logic, EDITOR, **variables)


@pytest.mark.parametrize(
    ("source", "value"),
    [  # from "Error handling" in Camunda 8's guide to FEEL
        ("a.b > 10", None),
        ("[{a: 1}, {b: 2}].a", [1, None]),
        ('[{a: 1}, {b: 2}, {a: "x"}][a < 10]', [{"a": 1}]),
        ('get or else(a, "prio-99")', "prio-99"),
        ('"order-" + 123', None),
        ('1 = "1"', None),
        ('"a" > 1 or true', True),
        ("upper case(1)", None),
        ("abs(1, 2)", None),
        ("date(text)", None),
        ("today().hour", None),
        ("for x in a return x", None),
        ("some x in a satisfies x", None),
        ("assert(text, text != null)", "soon"),
    ],
)
def test_a_camunda_8_mapping_gives_null_where_something_goes_wrong(source, value):
    escaped = source.replace("<", "&lt;")
    mapping = f"<zeebe:ioMapping><zeebe:output source='={escaped}' target='y'/></zeebe:ioMapping>"
    definition = define(node("userTask", "u", extended(mapping)), paths("s u e"))
    assert Case(definition, text="soon").do("u").variables["y"] == value


@pytest.mark.parametrize(
    ("condition", "outcome"),
    [
        ("=n > 1 or true", "yes"),
        ("=n = 1", "no"),
        ("=n > 1", "cannot compare text with a number"),
        ('=assert(true, n = 1, "no n")', "no n"),
    ],
)
def test_a_camunda_8_condition_that_gives_null_names_the_cause(condition, outcome):
    gateway = node("exclusiveGateway", "g", default="g-no")
    flows = paths("s g no e", "yes e") + flow("g", "yes", condition)
    case = Case(define(gateway, users("yes no"), flows), n="one")
    assert case.open == [outcome] or outcome in case.incidents["g"]


def test_an_output_s_name_hides_no_variable_in_a_standard_file():
    body = decision(literal("y"), needs=["t"]) + decision(table([("-", "1")]), "t")
    assert read(body, header=STANDARD)[0]["d"].decide({"y": 2}).result == 2
    assert read(body, header=EDITOR)[0]["d"].decide({"y": 2}).result == 1
