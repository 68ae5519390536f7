"""Expected values follow chapter 10 of DMN 1.5, and the zones' published rules."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from engine_ext import Engine
from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import ExpressionError, compile_expression
from tests.decisions.files import (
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
from tests.spiff.support import diagram, extended, node, paths, users

OSLO = ZoneInfo("Europe/Oslo")  # in 2030, summer time is from 31 March to 27 October
EVERYWHERE = {
    'string(@"2030-03-30T12:00:00@Europe/Oslo" + @"PT24H")': "2030-03-31T13:00:00@Europe/Oslo",
    'string(@"P1D" + @"2030-10-26T12:00:00@Europe/Oslo")': "2030-10-27T11:00:00@Europe/Oslo",
    'string(@"2030-03-31T03:30:00@Europe/Oslo" - @"PT1H")': "2030-03-31T01:30:00@Europe/Oslo",
    'string(@"2030-01-31T02:30:00@Europe/Oslo" + @"P2M")': "2030-03-31T03:30:00@Europe/Oslo",
    '@"2030-03-31T12:00:00@Europe/Oslo" - @"2030-03-30T12:00:00@Europe/Oslo"': timedelta(hours=23),
    # The hour that comes twice
    '@"2030-10-27T02:30:00@Europe/Oslo" + @"PT45M" > @"2030-10-27T02:30:00@Europe/Oslo"': True,
    '@"2030-10-27T02:30:00@Europe/Oslo" = @"2030-10-27T00:30:00Z"': True,
    '@"2030-01-02T10:00:00+01:00" - @"2030-01-01"': timedelta(hours=33),
    '@"2030-01-02" - @"PT1H"': date(2030, 1, 1),
    '@"2030-01-01T10:00:00" + @"P1M"': datetime(2030, 2, 1, 10),
    'string(time(@"2030-01-01T10:00:00.5-01:30"))': "10:00:00.5-01:30",
    'string(time(9, 0, 1.25, @"-PT2H"))': "09:00:01.25-02:00",
    '@"PT2H" + @"23:00:00@Europe/Oslo"': "01:00:00@Europe/Oslo",
    '@"10:00:00+02:00" - @"07:00:00Z"': timedelta(hours=1),
    '@"2030-07-01T10:00:00@Europe/Oslo".time offset': timedelta(hours=2),
    '[@"10:00:00@Europe/Oslo".timezone, @"10:00:00".time offset]': ["Europe/Oslo", None],
    'is(@"2030-01-01T10:00:00@Europe/Oslo", @"2030-01-01T10:00:00+01:00")': False,
    '[@"2030-01-31" + "P1M", "09:00:00" + @"PT1H"]': [date(2030, 2, 28), "10:00:00"],
    'for d in @"2030-01-02"..@"2030-01-01" return d.day': [2, 1],
    "for i in 1..4 return if i = 1 then 1 else i * partial[-1]": [1, 2, 6, 24],
    "[[1] = [true], {a: [0.10]} = {a: [0.1]}]": [False, True],
    'substring(start position: 2, string: "abc")': "bc",
    'upper case(["a"])': "A",
    "[round up(1.5, 40), floor(1e30), decimal(1250, -2)]": [1.5, 10**30, 1200],
    '@"9999-12-31T23:00:00@America/New_York".hour': 23,
    'string length("\\U01F40E")': 1,
    "[list replace([1, 2], -1, 3), list replace([1, 5], function(a, b) a < b, 4)]": [
        [1, 3],
        [4, 5],
    ],
    '[matches("a\\rb", "a.b"), matches("a b", "a [ ] b", "x"), matches("a", ".", "q")]': [
        False,
        True,
        False,
    ],
    "[before(1, (1..9]), meets([1..5], [5..9]), overlaps([1..5), [5..9])]": [True, True, False],
    "[during(9, [1..9)), includes([1..9], (1..9)), finishes(9, [1..9])]": [False, True, True],
    "[null instance of Any, (1..9].start included]": [False, False],
}


@pytest.mark.parametrize(("text", "expected"), EVERYWHERE.items())
def test_values(text, expected):
    assert repr(decide(literal(text), STANDARD).result) == repr(expected)
    assert repr(compile_expression(f"={text}").evaluate({})) == repr(expected)


@pytest.mark.parametrize(
    "text",
    [
        '1 = "1"', "true != 1", '@"P1Y" = @"P365D"', "[1, 2][0]", "abs(true)", "-true",
        "true < false", '@"P1D" * true', "sum([true])", "remove([1], 2)", "number(1)",
        '@"2030-01-02T00:00:00Z" - @"2030-01-01T00:00:00"', 'number("1,0", ",", ",")',
        "{a: 1, a: 2}", 'context([{key: "a", value: 1}, {key: "a", value: 2}])',
        'context put({a: 0}, ["a", "b"], 1)', 'string join(["a"], ",", "[")', 'duration("2 days")',
        'time("10:00")', 'time("10:00:00+15:00")', '@"2030-01-01T10:00:00+01:00@Europe/Oslo"',
        'date and time(@"2030-01-01", null)', "for i in [2..1] return i",
    ],
)  # fmt: skip
def test_no_value_where_the_standard_has_an_error(text):
    decisions, _ = read(decision(literal(text)), header=STANDARD)
    try:
        assert not decisions or decisions["d"].decide({}).result is None
    except ExpressionError:
        assert decisions


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("abs(1, 2)", "abs() takes (n)"),
        ('matches(x, "(a)\\1")', "back-references"),
        ('matches(x, "[a-z-[c]]")', "subtracts a class"),
        ('time("10:00:00.123456789")', "six decimals"),
        ("len(x)", "no function len"),
    ],
)
def test_what_cannot_run_is_refused_at_deployment(text, cause):
    assert cause in refusal(literal(text), STANDARD)


def test_camunda_s_spellings_still_work_outside_standard_files():
    text = '[duration("2 days").days, string join(["a"], ",", "[", "]"), 1 = "1"]'
    assert decide(literal(text), EDITOR).result == [2, "[a]", False]
    with pytest.raises(InvalidInput):
        compile_expression("=abs()")


def test_hours_elapse_after_a_time_was_stored_with_its_case(tmp_path):
    def rule(key):
        called = f'<zeebe:calledDecision decisionId="{key}" resultVariable="{key}"/>'
        return node("businessRuleTask", f"make_{key}", extended(called))

    # The second 02:30 of that night, which only its offset tells from the first.
    first = decision(literal('@"2030-10-26T03:30:00@Europe/Oslo" + @"PT24H"'), "first")
    second = decision(literal('[first - @"PT24H", first - given, given + @"PT24H"]'), "second")
    process = diagram(
        rule("first"), rule("second"), users("u"), paths("s make_first u make_second e")
    )
    with Engine(str(tmp_path / "app.db")) as engine:
        engine.deploy(("p.bpmn", process), ("d.dmn", file(first + second, STANDARD)))
        case = engine.start("p", {"given": datetime(2030, 10, 26, 12, tzinfo=OSLO)})
    with Engine(str(tmp_path / "app.db")) as engine:
        back, span, later = engine.complete(case.tasks[0].id).variables["second"]
    assert (back.isoformat(), back.tzinfo) == ("2030-10-26T03:30:00+02:00", OSLO)
    assert (span, later.isoformat()) == (timedelta(hours=15.5), "2030-10-27T11:00:00+01:00")


def test_a_required_decision_s_time_is_still_a_time():
    body = decision(literal("t.hour"), needs=["t"]) + decision(literal('@"09:00:00"'), "t")
    decisions, _ = read(body, header=STANDARD)
    assert [each.decide({}).result for each in decisions.values()] == [9, "09:00:00"]


@pytest.mark.parametrize("header", [STANDARD, EDITOR])
@pytest.mark.parametrize(("values", "good", "bad"), [('"a","b"', "b", "c"), ("[0..9]", 9, 10)])
def test_a_column_s_allowed_values_are_enforced(header, values, good, bad):
    logic = table([("-", "1")]).replace("</input>", cell("inputValues", values) + "</input>")
    assert decide(logic, header, x=good).result == 1
    with pytest.raises(ExpressionError, match="`x` is not among its allowed values"):
        decide(logic, header, x=bad)
    logic = table([("-", "x")], outputs=f'<output name="y">{cell("outputValues", values)}</output>')
    assert decide(logic, header, x=good).result == good
    with pytest.raises(ExpressionError, match=r"row 1.*'y' is not among"):
        decide(logic, header, x=bad)


TYPES = f"""<itemDefinition name="Age"><typeRef>number</typeRef>{cell("allowedValues", ">= 0")}
    </itemDefinition><itemDefinition name="Ages" isCollection="true"><typeRef>Age</typeRef>
    </itemDefinition><itemDefinition name="Person">
    <itemComponent name="age"><typeRef>Age</typeRef></itemComponent>
    <itemComponent name="born"><typeRef>date</typeRef></itemComponent>
    <itemComponent name="child"><typeRef>Person</typeRef></itemComponent></itemDefinition>
    <inputData id="p"><variable name="p" typeRef="Person"/></inputData>"""


def typed(kind, text):
    return f'<variable name="d" typeRef="{kind}"/>{literal(text)}'


def test_a_result_is_held_to_its_declared_type():
    assert decide(typed("Ages", "3"), STANDARD, TYPES).variables == {"d": [3]}
    assert decide(typed("string", '["a"]'), STANDARD).result == "a"
    restated = '<itemDefinition name="number"><typeRef>feel:number</typeRef></itemDefinition>'
    assert decide(typed("number", "[1]"), STANDARD, restated).result == 1
    for kind, text in [("string", "1"), ("Ages", "[1, -1]"), ("Person", "{age: 1}")]:
        with pytest.raises(ExpressionError, match=kind[:3]):
            decide(typed(kind, text), STANDARD, TYPES)


def test_input_data_is_read_as_its_declared_type():
    logic = '<informationRequirement><requiredInput href="#p"/></informationRequirement>'
    logic += literal("p.child.born.year + p.age")
    person = {"age": "30", "child": {"born": "2000-01-31"}}
    assert decide(logic, STANDARD, TYPES, p=person).result == 2030
    with pytest.raises(ExpressionError, match="Age is not among its allowed values, `>= 0`"):
        decide(logic, STANDARD, TYPES, p={"child": {"age": -1}})
