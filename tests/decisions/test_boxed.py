"""Knowledge models and boxed expressions, as chapters 7 and 10 of DMN 1.5 define them."""

import pytest

from engine_ext.core.expressions import ExpressionError, evaluator
from tests.decisions.files import STANDARD, cell, decide, literal, refusal, table


def needs(*models):
    link = '<knowledgeRequirement><requiredKnowledge href="#{}"/></knowledgeRequirement>'
    return "".join(map(link.format, models))


def model(name, parameters, body, *required):
    listed = "".join(f'<formalParameter name="{each}"/>' for each in parameters)
    logic = f"<encapsulatedLogic>{listed}{body}</encapsulatedLogic>{needs(*required)}"
    return f'<businessKnowledgeModel id="{name}" name="{name}">{logic}</businessKnowledgeModel>'


def context(result="", **entries):
    named = [f'<variable name="{name}"/>{box}' for name, box in entries.items()]
    parts = "".join(f"<contextEntry>{each}</contextEntry>" for each in (*named, result) if each)
    return f"<context>{parts}</context>"


def box(tag, attributes="", **parts):
    inner = "".join(f"<{k.strip('_')}>{literal(v)}</{k.strip('_')}>" for k, v in parts.items())
    return f"<{tag} {attributes}>{inner}</{tag}>"


FEE = model("fee", ["x"], table([("< 10", "1"), (">= 10", "x * 2")]))
MODELS = FEE + model("less", "ab", literal("fee(a) < fee(b)"), "fee")
BINDING = f'<binding><parameter name="x"/>{literal("n + 5")}</binding>'


@pytest.mark.parametrize(
    ("logic", "expected"),
    [
        (literal("for x in [1, 20] return fee(x) + fee(x: n)"), [2, 41]),
        (literal("sort([20, 1, 10], less)"), [1, 10, 20]),
        (f"<invocation>{literal('fee')}{BINDING}</invocation>", 20),
        (context(x=literal("n"), y=table([("5", "x + 1")])), {"x": 5, "y": 6}),
        (context(literal("a * 2"), a=literal("n")), 10),
        (f"<list>{literal('n')}{context(a=literal('1'))}</list>", [5, {"a": 1}]),
        (f'<relation><column name="a"/><row>{literal("n")}</row></relation>', [{"a": 5}]),
        (box("conditional", if_="n > 9", then="1", else_="2"), 2),
        (box("filter", in_="[1, 9]", match="item > n"), [9]),
        (box("for", 'iteratorVariable="i"', in_="[1, 2]", return_="i * n"), [5, 10]),
        (box("every", 'iteratorVariable="i"', in_="[1, 9]", satisfies="i < n"), False),
    ],
)
def test_values(logic, expected):
    assert decide(needs("fee", "less") + logic, STANDARD, MODELS, n=5).result == expected


def test_a_knowledge_model_sees_only_its_parameters():
    peeks = model("f", "a", literal("[a, n]"))
    assert decide(needs("f") + literal("f(1)"), STANDARD, peeks, n=5).result == [1, None]


@pytest.mark.parametrize(
    ("logic", "beside", "cause"),
    [
        (literal("fee(1)"), FEE, "no function fee"),
        (needs("fee") + literal("fee(1, 2)"), FEE, "fee() takes (x)"),
        (needs("fee") + literal("fee(y: 1)"), FEE, "no parameter 'y'"),
        (needs("f") + literal("f(1)"), model("f", "a", literal("f(a)"), "f"), "requires itself"),
        (needs("s") + literal("1"), '<decisionService id="s"/>', "decision services"),
        ("<functionDefinition/>", "", "not supported"),
        (context(a=literal("1", 'expressionLanguage="python"')), "", "only FEEL"),
    ],
)
def test_refused(logic, beside, cause):
    assert cause in refusal(logic, STANDARD, beside)


DOUBLING = model("f0", "x", literal("x")) + "".join(
    model(f"f{i + 1}", "x", literal(f"f{i}(x) + f{i}(x)"), f"f{i}") for i in range(40)
)
BUSY_TABLE = model("f", "x", table([("-", "count(for i in 1..500 return i)")]))
BUSY_TYPE = f"""<itemDefinition name="T" isCollection="true"><typeRef>number</typeRef>
    {cell("allowedValues", "count(for i in 1..500 return i) > ?")}</itemDefinition>"""


@pytest.mark.parametrize(
    ("logic", "beside"),
    [
        (needs("f40") + literal("f40(1)"), DOUBLING),
        (needs("f") + literal("for i in 1..400 return f(i)"), BUSY_TABLE),
        ('<variable name="d" typeRef="T"/>' + literal("for i in 1..400 return i"), BUSY_TYPE),
        (literal("for i in 1..900 return count(partial)"), ""),
    ],
    ids=["models", "table", "type", "partial"],
)
def test_one_limit_of_work_holds_for_all_that_a_decision_calls(monkeypatch, logic, beside):
    monkeypatch.setattr(evaluator, "MAX_WORK", 1_000_000)
    with pytest.raises(ExpressionError, match="too many steps"):
        decide(logic, STANDARD, beside)


def test_a_value_that_boxes_build_is_limited_in_size_and_depth():
    entries = {f"a{i + 1}": f"<list>{literal(f'a{i}') * 2}</list>" for i in range(40)}
    with pytest.raises(ExpressionError, match="larger than 16 MB"):
        decide(context(**entries), STANDARD, a0=1)
    with pytest.raises(ExpressionError, match="nested too deeply"):
        decide(literal("for i in 1..700 return [partial[-1]]"), STANDARD)
