"""Python expressions and scripts. Python itself is the oracle."""

import copy
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import ExpressionError, compile_expression, compile_script

NOW = datetime(2030, 1, 31, 12, tzinfo=UTC)
VARIABLES = {
    "n": 7,
    "name": " Ada Lovelace ",
    "xs": [3, 1, 2],
    "order": {"items": [{"price": 2}, {"price": 5}], "total": 7},
    "fee": Decimal("0.10"),
    "ended": NOW,
    "nothing": None,
}


def value(text, **more):
    return compile_expression(text).evaluate(VARIABLES | more, NOW)


@pytest.mark.parametrize(
    "text",
    [
        "1 < n <= 7 != 8",
        "nothing or n and xs",
        "n // 2 + n % 4 - n ** 2 / 3",
        "xs[::-1] + [*xs, xs[-1]] * 2",
        "[x * y for x in xs if x > 1 for y in range(x)]",
        "[[n for n in xs], n]",
        "{k: v for k, v in zip('abc', xs)} | {**order, 'a': 0}",
        "sum(i['price'] for i in order['items'])",
        "max(order['items'], key=lambda i: i['price'])",
        "sorted(name.split(), key=len, reverse=True)",
        "next((x for x in xs if x > 5), None)",
        "name.strip().replace('a', 'o').upper().zfill(20)",
        "f'{name!r:>20} {n / 3:.{n}f} {ended:%Y-%m}'",
        "'%s is %05.1f%%' % (name, n)",
        "'{} {x:,}'.format(n, x=10 ** 6)",
        "order.get('tax', 0) + len(order.items())",
        "{1, 2} <= set(xs) and nothing is None",
        "round(fee * 3, 1)",
        "(ended + timedelta(days=1)).date().isoformat()",
        "'yes' if 4 not in xs else 'no'",
    ],
)
def test_same_as_python(text):
    assert value(text) == eval(text, VARIABLES | {"timedelta": timedelta})


ARITHMETIC = st.recursive(
    st.sampled_from(["n", "0", "2", "-3", "0.5", "True", "len(xs)", "xs[1]"]),
    lambda inner: st.builds(
        "({} {} {})".format,
        inner,
        st.sampled_from(["+", "-", "*", "/", "//", "%", "<", "==", ">=", "and", "or"]),
        inner,
    ),
)


@given(ARITHMETIC)
def test_random_arithmetic_is_pythons(text):
    try:
        expected = eval(text, dict(VARIABLES))
    except ZeroDivisionError:
        with pytest.raises(ExpressionError, match="division by zero"):
            value(text)
    else:
        assert repr(value(text)) == repr(expected)


@pytest.mark.parametrize(
    "text",
    [
        "order.items[1].price == 5",
        "fee == 0.1 and fee + 0.2 == Decimal('0.3') and 0.1 in [fee]",
        "sum([fee, 0.2]) == 0.3",
        "now() == ended == datetime.now() == datetime.datetime.utcnow()",
        "today() == date(2030, 1, 31) == datetime.date.today()",
        "now(ZoneInfo('Asia/Tokyo')).hour == 21",
        "ended == datetime(2030, 1, 31, 12) and ended > datetime(2030, 1, 31, 11)",
        "ended - datetime(2030, 1, 31) == timedelta(hours=12) == ended - today()",
        "ended <= date(2030, 1, 31) and not ended > date(2030, 1, 31)",
        "ended < '2030-01-31T14:00+01:00' and '2030-01-31' >= ended",
        "'2030-02-01T12:00Z' - ended == duration('P1D') == 'PT24H'",
        "max(ended, datetime(2020, 1, 1)) == ended",
        "sum([timedelta(days=1)] * 2) > timedelta(days=1)",
        "true and not false and nothing == null",
        "'n' in locals() and 'other' not in locals()",
        "n > 1 and\n  n < 10",
        "'${a} && b' == '$' + '{a} && b'",
    ],
)
def test_mixed_values_and_conveniences(text):
    assert value(text) is True


def test_names_leave_out_functions_and_loop_variables():
    expression = compile_expression("any(x > limit for x in order.items) and date(2030, 1, 1) < d")
    assert expression.names == {"limit", "order", "d"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("amount > 5", "the variable 'amount' is not set"),
        ("order.tax", "there is no key 'tax'"),
        ("xs[3]", "there is no item 3: the length is 3"),
        ("name > 5", "cannot compare text with a number"),
        ("nothing + 1", "cannot calculate an empty value + a number"),
        ("nothing.lower()", "an empty value has no method lower()"),
        ("name.upper", "text has no 'upper'"),
        ("fee / 0", "division by zero"),
        ("Decimal('ten')", "'ten' is not a number"),
    ],
)
def test_a_failure_names_the_expression_and_the_cause(text, cause):
    with pytest.raises(ExpressionError) as raised:
        value(text)
    assert str(raised.value) == f"`{text}` failed: {cause}."


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("x=1", "compare with '=='"),
        ("a > 1 and b = 2", "compare with '=='"),
        ("a && !b", "write and, or, not"),
        ("status is 'open'", "compare with '=='"),
        ("xs.append(1)", "xs = xs \\+"),
        ("lookup(1)", "no function lookup"),
        (" ", "empty"),
        ("a +", "invalid syntax"),
    ],
)
def test_mistakes_are_refused_with_a_hint(text, hint):
    with pytest.raises(InvalidInput, match=hint):
        compile_expression(text)


def test_one_expression_serves_many_threads():
    expression = compile_expression("sum([x * n for x in range(2000)])")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: expression.evaluate({"n": n}), range(16)))
    assert results == [1999000 * n for n in range(16)]


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize(
    ("script", "written"),
    [
        ("a = b = n + 1; n *= 2", {"a": 8, "b": 8, "n": 14}),
        ("a, (b, c) = 1, (2, 3)", {"a": 1, "b": 2, "c": 3}),
        ("xs += [4]\nxs[0] -= 3", {"xs": [0, 1, 2, 4]}),
        ("ys = xs\nys[0] = 9", {"ys": [9, 1, 2]}),
        (
            "order.items[0]['price'] += 1\ndel order['total']",
            {"order": {"items": [{"price": 3}, {"price": 5}]}},
        ),
        ("\n  if n > 9:\n    a = 1\n  elif n > 5:\n    a = 2\n  else:\n    pass\n", {"a": 2}),
        ("t = 1\na = t\ndel t, n", {"a": 1, "n": None}),
        ("a = [x for x in xs]", {"a": [3, 1, 2]}),
        ("a = (1, {3, 2})", {"a": [1, [2, 3]]}),
        ("due: date = today() + timedelta(days=1)", {"due": date(2030, 2, 1)}),
        ("# nothing\nprint(n)", {}),
    ],
)
def test_scripts_return_what_they_write_and_change_nothing(script, written, trusted):
    variables = copy.deepcopy(VARIABLES)
    assert compile_script(script, trusted=trusted).run(variables, NOW) == written
    assert variables == VARIABLES


@pytest.mark.parametrize("first", ["a = 1", "import math"])
def test_a_failing_script_names_its_line(first):
    with pytest.raises(ExpressionError) as raised:
        compile_script(f"{first}\nb = c", trusted=True).run({})
    assert (
        str(raised.value) == "Line 2 of the script, `b = c`, failed: the variable 'c' is not set."
    )


def test_trust_allows_all_of_python_on_copies():
    script = """
import json
def double(x): return 2 * x
for item in order.items:
    item.price = double(item.price)
xs.sort()
text = json.dumps(xs)
year = now().year
del item
"""
    variables = copy.deepcopy(VARIABLES)
    assert compile_script(script, trusted=True).run(variables, NOW) == {
        "order": {"items": [{"price": 4}, {"price": 10}], "total": 7},
        "xs": [1, 2, 3],
        "text": "[1, 2, 3]",
        "year": 2030,
    }
    assert variables == VARIABLES
    assert compile_expression("isinstance(n, int)", trusted=True).test(variables)
    assert compile_expression("len('a' * n * 10**6)", trusted=True).evaluate(variables) == 7 * 10**6


def test_a_trusted_script_cannot_end_the_program():
    with pytest.raises(ExpressionError):
        compile_script("raise SystemExit", trusted=True).run({})
