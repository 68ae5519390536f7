"""FEEL by the rules of the DMN standard, and `${…}` by those of the Java Expression Language."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import ExpressionError, compile_expression

NOW = datetime(2030, 1, 31, 12, tzinfo=UTC)
VARIABLES = {
    "n": 7,
    "name": "Ada",
    "xs": [3, 1, 2],
    "order": {"items": [{"price": 2}, {"price": 5}]},
    "fee": Decimal("0.10"),
    "nothing": None,
    "yes": True,
    "Loan Amount": 100,
    "a-b": 1,
}

FEEL = {
    'n = 7 and name != "Bo"': True,
    '"a = b and null" + ""': "a = b and null",
    r'"\"\u00e9\ud83d\ude00"': '"é😀',
    "0.1 + 0.2": 0.3,
    "fee + 0.2": Decimal("0.30"),
    "10 / 4": 2.5,
    "10 / 5": 2,
    "1 / 0": None,
    "2 + 3 * 4 ** 2 - -1": 51,
    "1 = true": False,
    "missing = null": True,
    "missing + 1": None,
    "missing > 1": None,
    "missing.a.b": None,
    "null and false": False,
    "null and true": None,
    "null or true": True,
    "null or false": None,
    "not(null)": None,
    "if missing > 1 then 1 else if n > 1 then 2 else 3": 2,
    "xs[1]": 3,
    "xs[-1]": 2,
    "xs[0]": None,
    "xs[4]": None,
    "xs[n - 5]": 1,
    "xs[item > 1]": [3, 2],
    "[][item > 1]": [],
    "[][1]": None,
    "order.items[price > 2].price": [5],
    "order.items[1].price": 2,
    "n in [1..7]": True,
    "n in [1..7)": False,
    "n in [1..n[": False,
    "n in ]7..9]": False,
    "n in (6..8)": True,
    "n in (1, 7)": True,
    "n in (< 3, > 10)": False,
    "n in <= 7": True,
    "2 in xs and n in xs": False,
    '"A" in name': False,
    "n between 7 and 8 and yes": True,
    "some x in xs satisfies x > 2": True,
    "every x in xs satisfies x > 2": False,
    "every x in [] satisfies false": True,
    "for a in 1..2, b in [10, 20] return a * b": [10, 20, 20, 40],
    "for i in 3..1 return i": [3, 2, 1],
    '{a: 1, "b c": a + 1}': {"a": 1, "b c": 2},
    "Loan Amount + `a-b` /* both */ // end": 101,
    "n instance of number and not(name instance of list)": True,
    "is defined(missing)": False,
    "get or else(nothing, 1)": 1,
    'substring("foobar", 3)': "obar",
    'substring("foobar", 3, 3)': "oba",
    'substring("foobar", -2, 1)': "a",
    'substring before("foobar", "bar")': "foo",
    'substring before("foobar", "xyz")': "",
    'substring after("foobar", "ob")': "ar",
    'string length("foo")': 3,
    "[before(1, 10), before(10, 1), after(10, 5), after(5, 5)]": [True, False, True, False],
    "upper case(nothing)": None,
    'contains("foobar", "of")': False,
    'starts with("foobar", "fo") and ends with("foobar", "r")': True,
    'matches("FOOBAR", "^fo*b", "i")': True,
    'replace("abcd", "(ab)|(a)", "[1=$1][2=$2]")': "[1=ab][2=]cd",
    'split("a;b;c;;", ";")': ["a", "b", "c", "", ""],
    r'split("John Doe", "\\s")': ["John", "Doe"],
    'string join(["a", null, "c"], "X")': "aXc",
    "string(1.10) + string(true)": "1.1true",
    'number("1 000,5", " ", ",")': 1000.5,
    "decimal(1 / 3, 2)": 0.33,
    "[decimal(1.5, 0), decimal(2.5, 0), floor(-1.5), ceiling(-1.5)]": [2, 2, -2, -1],
    "[round up(-5.5, 0), round down(-5.5, 0), round half down(5.5, 0)]": [-6, -5, 5],
    "round half up(1.125, 2)": 1.13,
    "[modulo(-12, 5), modulo(12, -5), modulo(10.1, 4.5)]": [3, -3, 1.1],
    "[sqrt(16), abs(-2), odd(5), even(5)]": [4, 2, True, False],
    "[count(xs), sum(xs), min(xs), max(1, 9), mean(xs), product(2, 3)]": [3, 6, 1, 9, 2, 6],
    "[median(6, 1, 2, 3), mode(6, 1, 9, 6, 1), sum([])]": [2.5, [1, 6], None],
    "[all([]), any([]), all([false, null]), any([false, null])]": [True, False, False, None],
    "list contains(xs, 2)": True,
    "sublist([4, 5, 6], 1, 2)": [4, 5],
    "concatenate(append([1], 2), [3])": [1, 2, 3],
    "insert before([1, 3], 1, 2)": [2, 1, 3],
    "reverse(remove([1, 2, 3], 2))": [3, 1],
    "index of([1, 2, 3, 2], 2)": [2, 4],
    "union([1, 2], [2, 3])": [1, 2, 3],
    "flatten([[1, 2], [[3]], 4])": [1, 2, 3, 4],
    "sort(xs, function(x, y) x > y)": [3, 2, 1],
    'context merge(context put({}, ["a", "b"], 1), {c: 2})': {"a": {"b": 1}, "c": 2},
    'get value({k: 1}, "k")': 1,
    "get entries({k: 1})": [{"key": "k", "value": 1}],
    "now()": NOW,
    'today() + duration("P1M")': date(2030, 2, 28),
    'today() - @"P1Y"': date(2029, 1, 31),
    'date("2012-12-25") - date(2012, 12, 24)': timedelta(days=1),
    'date and time("2030-01-31T13:00:00@Europe/Paris") = now()': True,
    'date and time(today(), time("12:00:00")) = now()': True,
    'now() - duration("PT36H") < @"2030-01-30T01:00:00Z"': True,
    'time("23:00:00") + duration("PT2H")': "01:00:00",
    'duration("P1D") / duration("PT6H")': 4.0,
    'duration("P1DT2H").hours': 2,
    'string(duration("PT26H") * -1)': "-P1DT2H",
    'years and months duration(date("2011-12-22"), date("2013-08-24"))': "P1Y8M",
    'years and months duration(date("2012-02-01"), today()).years': 17,
    'day of week(date("2019-09-17"))': "Tuesday",
    "[week of year(date(2005, 1, 1)), day of year(date(2019, 9, 17))]": [53, 260],
    "[today().weekday, now().hour]": [4, 12],
    'today() in [date("2030-01-01")..date("2030-01-31")]': True,
}

JUEL = {
    "${n gt 5 && name eq 'Ada' and !false}": True,
    "#{n < 5 || not yes}": False,
    "${'a && b}' == \"a && b}\"}": True,
    "${n > 9 ? 'a' : n > 5 ? 'b' : 'c'}": "b",
    "${empty nothing and empty '' and empty missing and not empty xs}": True,
    "${n == '7' and '10' > 9 and yes == 'true'}": True,
    "${'10' > '9'}": False,
    "${nothing > 0 or nothing < 0 or nothing == 0}": False,
    "${nothing + '2'}": 2,
    "${n div 2}": 3.5,
    "${-n mod 4}": -3,
    "${order.items[0].price + xs.size() * xs.get(1)}": 5,
    "${order.tax.rate}": None,
    "${xs[9]}": None,
    "${name.toLowerCase().startsWith('a') && name.equalsIgnoreCase('ADA')}": True,
    "${name.substring(1, 2) += name.length()}": "d3",
    "${name.matches('A') or xs.contains(9) or xs.isEmpty()}": False,
    "${execution.getVariable('missing') == null && execution.hasVariable('nothing')}": True,
    "${false && missing}": False,
    "${fee > 0.05}": True,
    "${dateTime().plusMonths(1).toDate()}": datetime(2030, 2, 28, 12, tzinfo=UTC),
    "${name}'s ${yes}${nothing}": "Ada's true",
    "PT${n}H": "PT7H",
    "PT#{n}H": "PT7H",
}


@pytest.mark.parametrize(
    ("text", "expected"), [*((f"={text}", v) for text, v in FEEL.items()), *JUEL.items()]
)
def test_values(text, expected):
    assert repr(compile_expression(text).evaluate(VARIABLES, NOW)) == repr(expected)


def test_feel_without_its_prefix_and_xpath():
    assert compile_expression("Loan Amount = 100", feel=True).test(VARIABLES)
    assert compile_expression("not(bpmn:getDataObject('name') = 'Bo')").test(VARIABLES)


def test_a_long_chain_of_else_if():
    text = "=" + "".join(f"if n = {i} then {-i} else " for i in range(80)) + "null"
    assert compile_expression(text).evaluate({"n": 79}) == -79


def test_names():
    text = "=some r in risks satisfies r in (a, {b: 1, c: b}.c) or xs[item > 1] = []"
    assert compile_expression(text).names == {"risks", "a", "xs"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("=amount > 5", "'amount' is not set"),
        ("${amount > 5}", "'amount' is not set"),
        ("=some r in risks satisfies r", "'risks', which is null or not set"),
        ("=n", "a number, not true or false"),
        ("${name}", "text, not true or false"),
        ("${nothing}", "an empty value, not true or false"),
        ("=name > 5", "cannot compare text with a number"),
        ('="ab" * 2 = 1', "cannot calculate with text and a number"),
        ("=upper case(n)", r"upper case\(\) does not take a number"),
    ],
)
def test_a_condition_without_an_answer_fails(text, cause):
    with pytest.raises(ExpressionError, match=cause):
        compile_expression(text).test(VARIABLES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("=if a then b", "expected 'else' but found the end"),
        ("=1 < n < 9", "expected the end"),
        ("=lookup rate(1)", "no function lookup rate"),
        ('=date("2030-02-30")', "not a date"),
        ("=substring(string: name)", r"takes \(string, start position, length\)"),
        ("=substring(name, length: 1)", "a name of its own"),
        ("${a = 1}", "compare with '=='"),
        ("${a > 1", "expected '}'"),
        ("${service.check(execution)}", "Java code cannot be called"),
    ],
)
def test_refused_when_read(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        compile_expression(text)
