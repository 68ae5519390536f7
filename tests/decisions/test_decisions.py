"""Expected values follow the DMN standard's chapter on decision tables."""

from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from engine_ext.core.expressions import ExpressionError
from engine_ext.spiff.decisions import read_decisions
from tests.decisions.files import NAMESPACES, cell, decide, decision, read, table


@pytest.mark.parametrize(
    ("test", "matching", "others"),
    [
        ("9,10", [9, 10, 10.0], [910, 8, "9"]),
        ("not(3)", [4, 0, "a"], [3]),
        ("[1..10]", [1, 10, 5.5], [0, 11, None]),
        ("(1..10)", [2], [1, 10]),
        ("]1..10[", [2], [1, 10]),
        ("[-5..limit[", [-5, 19], [20]),
        ("< 0, >= 100, [4..5]", [-1, 100, 4], [0, 99]),
        ("not(< 0, [4..5])", [0, 6], [-1, 4, None]),
        ("<= limit * 2", [40], [41]),
        ("!= 3", [4], [3]),
        ('"a", "b,c"', ["a", "b,c"], ["b", "", None, 1]),
        ('not("a", "b")', ["c"], ["a"]),
        ('"why?"', ["why?"], ["why"]),
        ("-", [1, None, "-"], []),
        ("-1", [-1], [1]),
        ("true", [True], [False, 1]),
        ("null", [None], [0, ""]),
        ("not(null)", [0], [None]),
        ("0.1", [0.1, Decimal("0.10")], [0.11]),
        ("allowed", [2], [3]),
        ("? > 1 and odd(?)", [3], [1, 4]),
        ("? in (1, 2), ? > 9", [2, 10], [3]),
        ('starts with(?, "a")', ["ab"], ["ba"]),
        ("limit > 10", [1, "a"], []),
        ("cellInput > 1", [2], [1]),
        ("${cellInput > 1 && limit == 20}", [2], [1]),
        ('< date("2030-01-01")', [date(2029, 1, 1), "2029-12-31"], [date(2030, 1, 1)]),
        # Python, as SpiffWorkflow's editor saves it
        ("1 < ? <= 3", [2, 3], [1, 4]),
        ("'a', 'b?'", ["a", "b?"], ["b"]),
        ("not('a')", ["b"], ["a"]),
        ('"nut" in ?', [["nut"], "peanuts", {"nut": 1}], [[]]),
        ("not in [1, 2]", [3], [1]),
        ("== 1", [1], [2]),
        ("None", [None], [0]),
        ("allowed[0]", [1], [2]),
        ("> datetime.datetime(2030, 1, 1)", [datetime(2030, 1, 2)], [datetime(2030, 1, 1)]),
    ],
)
def test_cells(test, matching, others):
    logic = table([(test, "1")])
    found = [v for v in matching + others if decide(logic, x=v, limit=20, allowed=[1, 2]).rules]
    assert repr(found) == repr(matching)


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_every_version(namespace):
    decisions, _ = read(decision(table([("1", '"one"')])), namespace)
    assert decisions["d"].decide({"x": 1}).variables == {"y": "one"}


OVERLAPPING = [("> 0", "5"), ("> 1", "20"), ("> 2", "10"), ("> 9", "99")]
RANKED = f'<output name="y">{cell("outputValues", "99, 10, 20, 5")}</output>'


@pytest.mark.parametrize(
    ("attributes", "result", "fired", "without_hit"),
    [
        ('hitPolicy="FIRST"', 5, "r1", None),
        ('hitPolicy="PRIORITY"', 10, "r3", None),
        ('hitPolicy="RULE ORDER"', [5, 20, 10], "r1 r2 r3", []),
        ('hitPolicy="OUTPUT ORDER"', [10, 20, 5], "r3 r2 r1", []),
        ('hitPolicy="COLLECT"', [5, 20, 10], "r1 r2 r3", []),
        ('hitPolicy="COLLECT" aggregation="SUM"', 35, "r1 r2 r3", None),
        ('hitPolicy="COLLECT" aggregation="MIN"', 5, "r1 r2 r3", None),
        ('hitPolicy="COLLECT" aggregation="MAX"', 20, "r1 r2 r3", None),
        ('hitPolicy="COLLECT" aggregation="COUNT"', 3, "r1 r2 r3", 0),
    ],
)
def test_hit_policies(attributes, result, fired, without_hit):
    logic = table(OVERLAPPING, attributes, outputs=RANKED)
    outcome = decide(logic, x=3)
    assert (outcome.result, outcome.variables) == (result, {"y": result})
    assert [rule.id for rule in outcome.rules] == fired.split()
    assert decide(logic, x=0).result == without_hit


@pytest.mark.parametrize("attributes", ["", 'hitPolicy="UNIQUE"', 'hitPolicy="ANY"'])
def test_a_violated_policy_names_the_rules(attributes):
    assert decide(table(OVERLAPPING, attributes), x=1).result == 5
    with pytest.raises(ExpressionError, match=r"'d'.* r1 \(row 1\) and r2 \(row 2\)"):
        decide(table(OVERLAPPING, attributes), x=2)


def test_any_allows_rules_that_agree():
    assert decide(table([("> 0", "1"), ("> 1", "1")], 'hitPolicy="ANY"'), x=2).result == 1


def test_a_last_row_of_dashes_means_otherwise_only_without_a_stated_policy():
    rows = [("1", '"one"'), ("-", '"other"')]
    assert [decide(table(rows), x=x).result for x in (1, 2)] == ["one", "other"]
    with pytest.raises(ExpressionError, match="UNIQUE"):
        decide(table(rows, 'hitPolicy="UNIQUE"'), x=1)


def test_output_order_goes_column_by_column():
    outputs = "".join(
        f'<output name="{name}">{cell("outputValues", values)}</output>'
        for name, values in (("route", '"DECLINE","REFER","ACCEPT"'), ("level", "2, 1, 0"))
    )
    rows = [("-", '"ACCEPT"', "0"), ("-", '"DECLINE"', "0"), ("-", '"REFER"', "1")]
    rows.append(("-", '"REFER"', "2"))
    outcome = decide(table(rows, 'hitPolicy="OUTPUT ORDER"', outputs=outputs))
    assert [rule.id for rule in outcome.rules] == ["r2", "r4", "r3", "r1"]
    assert outcome.result[0] == {"route": "DECLINE", "level": 0}
    assert outcome.variables["level"] == [0, 2, 1, 0]


def test_defaults_and_empty_outputs():
    outputs = f'<output name="y">{cell("defaultOutputEntry", "x * 2")}</output><output name="z"/>'
    logic = table([("1", "", "3")], outputs=outputs)
    assert decide(logic, x=1).result == {"y": None, "z": 3}
    assert (decide(logic, x=4).result, decide(logic, x=4).rules) == ({"y": 8, "z": None}, [])


def test_a_dotted_output_changes_a_copy():
    order = {"total": 5}
    outcome = decide(table([("-", "1")], outputs='<output name="order.tax.rate"/>'), order=order)
    assert outcome.variables == {"order": {"total": 5, "tax": {"rate": 1}}}
    assert order == {"total": 5}


def test_a_missing_input_fails_only_where_it_would_decide():
    logic = table([("> 5", '"a"', "1"), ("-", '"b"', "2")], inputs=("x", "kind"))
    assert decide(logic, kind="b").result == 2
    with pytest.raises(ExpressionError, match=r"r1 \(row 1\).*'x' is not set"):
        decide(logic, kind="a")
    assert decide(table([("> 5", "1"), ("null", "2")])).result == 2


def test_text_is_read_as_the_inputs_declared_type():
    assert decide(table([("5", "1")], kind="integer"), x="5").result == 1
    assert decide(table([("false", "1")], kind="boolean"), x="False").result == 1


@pytest.mark.parametrize(
    ("note", "label"),
    [
        ("<description> BR3 </description>", "BR3"),
        (cell("annotationEntry", "BR4"), "BR4"),
        (f"<description>{'long ' * 20}</description>", "r1"),
    ],
)
def test_labels(note, label):
    logic = table([("1", "2")]).replace("</rule>", f"{note}</rule>")
    (rule,) = decide(logic, x=1).rules
    assert (rule.id, rule.label, rule.outputs) == ("r1", label, {"y": 2})


def test_required_decisions_are_found_by_id_name_and_output():
    total = '<variable name="total"/>' + cell("literalExpression", "base + Base Fee + y + twice")
    decisions, problems = read(
        decision(total, "top", needs=["base", "twice"])
        + decision(cell("literalExpression", "2 * base"), "twice", needs=["base"])
        + decision(table([("> 1", "Years in business")]), "base", name="Base Fee")
        + '<inputData><variable name="Years in business"/></inputData>'
    )
    assert problems == []
    assert decisions["top"].decide({"x": 2, "Years in business": 10}).variables == {"total": 50}


def test_all_problems_are_listed_by_element():
    decisions, problems = read(
        decision(table([("[1..", "1"), ("1", "open('f')"), ("1",)], 'id="t" hitPolicy="BEST"'))
        + decision(table([("1", "1")], 'hitPolicy="PRIORITY"'), "unranked")
        + decision(cell("literalExpression", "1", 'expressionLanguage="groovy"'), "groovy")
        + decision("<invocation/>", "boxed")
        + decision("", "empty")
        + decision(table([]), "orphan", needs=["absent"])
        + decision(table([]), "sound")
    )
    assert list(decisions) == ["sound"]
    expected = {
        "r1": "Row 1, input 1",
        "r2": "Row 2, output 1",
        "r3": "0 output cells",
        "t": "hit policy",
        "unranked": "highest priority",
        "groovy": "not supported",
        "boxed": "knowledge model",
        "empty": "neither",
        "orphan": "absent",
    }
    assert [problem.element for problem in problems] == list(expected)
    assert all(expected[p.element] in p.message and p.file == "rules.dmn" for p in problems)


def test_a_cycle_is_a_problem():
    _, (problem,) = read(decision(table([]), "a", ["b"]) + decision(table([]), "b", ["a"]))
    assert "a → b → a" in problem.message


def test_trust_allows_python_cells_all_of_python():
    body = decision(table([("isinstance(?, int)", "divmod(x, 4)")]))
    assert len(read(body)[1]) == 2
    assert read(body, trusted=True)[0]["d"].decide({"x": 9}).result == [2, 1]


SPANS = st.tuples(
    st.sampled_from("[(]"), st.integers(-4, 4), st.integers(-4, 4), st.sampled_from("])[")
)


@given(st.lists(st.tuples(st.booleans(), st.lists(SPANS, min_size=1, max_size=3)), max_size=5))
def test_ranges_match_the_integers_that_they_span(rules):
    rows, members = [], []
    for negated, spans in rules:
        text = ", ".join(f"{a}{low}..{high}{z}" for a, low, high, z in spans)
        rows.append((f"not({text})" if negated else text, str(len(rows))))
        inside = {i for a, lo, hi, z in spans for i in range(lo + (a != "["), hi + (z == "]"))}
        members.append(set(range(-5, 6)) - inside if negated else inside)
    collect = read(decision(table(rows, 'hitPolicy="COLLECT"')))[0]["d"]
    for x in range(-5, 6):
        assert collect.decide({"x": x}).result == [i for i, m in enumerate(members) if x in m]


@pytest.mark.parametrize(
    ("file", "variables", "written"),
    [
        ("bool_decision.dmn", {"input": False}, {"Result": "Noooo"}),
        ("dict_decision.dmn", {"allergies": {"PEANUTS": 1}}, {"Result": "isPeanuts"}),
        ("integer_decision_range_inclusive.dmn", {"Age": 110}, {"Result": "100-110 Inclusive"}),
        ("long_or_double_decision_range_exclusive.dmn", {"Age": 100.05}, {"Result": "ELSE"}),
        ("test_integer_decision_multi.dmn", {"item": {"x": 4}}, {"item": {"x": 4, "y": "B"}}),
        (
            "diagram-interchange-dish-example.dmn",
            {"temperature": 5, "dayType": "Holiday"},
            {"desiredDish": "Pasta"},
        ),
    ],
)
def test_public_tables(shared_data, file, variables, written):
    path = min((shared_data / "bpmn").rglob(file))
    decisions, _ = read_decisions(etree.parse(path).getroot(), file)
    assert next(iter(decisions.values())).decide(variables).variables == written


@pytest.mark.parametrize("row", [("gold", "1"), ("< gold", "1"), ("-", "gold")])
def test_text_without_its_quotes_is_not_silently_null(row):
    with pytest.raises(ExpressionError, match="'gold' is not set"):
        decide(table([row]), x="gold")


@pytest.mark.parametrize("text", ["> 1,500", "10,000"])
def test_a_number_with_commas_is_not_read_as_a_list(text):
    _, (problem,) = read(decision(table([(text, "1")])))
    assert "ambiguous" in problem.message
