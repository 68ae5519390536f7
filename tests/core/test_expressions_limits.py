"""What an untrusted diagram may not do, and the large but honest work that it may."""

import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import ExpressionError, compile_expression, compile_script


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "open('notes.txt')",
        "eval('1')",
        "getattr(x, 'real')",
        "x.__class__",
        "f'{x.__class__}'",
        "(lambda: 1)()",
        "sorted(xs, key=open)",
        "(y := 1)",
        "xs.pop()",
        "9 ** 9 ** 9",
        "1 << 10 ** 9",
        "'a' * 10 ** 9",
        "[0] * 10 ** 8",
        "range(10 ** 12)",
        "'a'.ljust(10 ** 9)",
        "'%999999999d' % 1",
        "f'{1:999999999}'",
        "'{0.real}'.format(1)",
        "Decimal('1e999999999')",
        "round(1, -10 ** 9)",
        "${x.getClass()}",
        "${x.__class__}",
        "=1e9999",
        pytest.param("(" * 500 + "1" + ")" * 500, id="brackets"),
        pytest.param("-" * 50_000 + "1", id="signs"),
        pytest.param("x" + " + x" * 5000, id="chain"),
        pytest.param("=" + "[" * 40 + "]" * 40, id="feel brackets"),
        pytest.param("=x" + ".a" * 5000, id="feel chain"),
        pytest.param("${" + "!" * 5000 + "x}", id="juel signs"),
        pytest.param("x" * 100_001, id="length"),
    ],
)
def test_refused_when_read(text):
    with pytest.raises(InvalidInput, match=r"refused|nested|longer"):
        compile_expression(text)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("import os", "imports"),
        ("from os import path", "imports"),
        ("while True: pass", "loops"),
        ("def f(): pass", "functions"),
        ("x.__class__ = 1", "__class__"),
        ("xs.append(1)", "in place"),
        ("x == 1", "assigns nothing"),
        ("with x: pass", "With"),
    ],
)
def test_refused_scripts_name_the_line(script, reason):
    with pytest.raises(InvalidInput, match=f"line 2: .*{reason}"):
        compile_script(f"a = 1\n{script}")


@pytest.mark.parametrize(
    "text",
    [
        "n ** n",
        "pow(n, n)",
        "text * n",
        "f'{1:{n}}'",
        "'{:{}}'.format(1, n)",
        "('{0}' * 1000).format(text)",
        "('%(a)s' * 1000) % {'a': text}",
        "text.replace('a', text)",
        "text.join(text)",
        "text.strip(text)",
        "str([[text] * 1000] * 1000)",
        "[text + 'b' for _ in xs]",
        "[1 for a in xs for b in xs for c in xs if a < 0]",
        "[a for a in xs for b in xs if -1 in xs]",
        "=for i in 1..n return i",
        "[('{0}' * 9000).format(1) for i in xs]",
        "=xs[count(xs[count(xs[item < 0]) > 0]) > 0]",
        '=replace(text, "a", text)',
        '=string join(for x in xs return "b", text)',
    ],
)
def test_stopped_when_run(text):
    variables = {"n": 10**9, "text": "a" * 500_000, "xs": list(range(1000))}
    with pytest.raises(ExpressionError, match=r"would|too many steps"):
        compile_expression(text).evaluate(variables)


@pytest.mark.parametrize(
    ("start", "step"),
    [("ab", "x += x"), (3, "x *= x"), ([1], "x += x"), ([1], "x = [x, x]"), ({}, "x[len(x)] = x")],
)
def test_doubling_is_stopped(start, step):
    with pytest.raises(ExpressionError, match=r"would|too many steps"):
        compile_script(f"{step}\n" * 60).run({"x": start})


def test_a_pattern_cannot_backtrack_for_ever():
    assert not compile_expression('=matches(text, "^(a+)+$")').test({"text": "a" * 5000 + "b"})


@pytest.mark.parametrize(
    "text",
    [
        "sum(i.price * order.rate for i in order.items if len(order.items) and order != None)",
        "=sum(for i in order.items return if order != null then i.price * order.rate else 0)",
        "=sum(order.items[price <= count(order.items)].price) * order.rate",
    ],
)
def test_ten_thousand_order_lines_are_within_the_limits(text):
    items = [{"price": 3, "note": "x" * 50} for _ in range(10_000)]
    assert compile_expression(text).evaluate({"order": {"items": items, "rate": 2}}) == 60_000


PIECES = st.sampled_from(
    [
        *"()[]{},.:?+-*/<>=!@'\"`\\",
        *["x", "xs", "1", "2.5", '"a"', "..", "null", "if", "then", "else", "in", "and", "not"],
        *["for", "return", "date", "sum", "sort", "function", "empty", "&&", "between", "\0"],
    ]
)


@settings(max_examples=400)
@given(st.sampled_from(["{}", "={}", "${{{}}}"]), st.lists(PIECES, max_size=8))
def test_any_text_gives_a_value_or_one_of_our_errors(frame, pieces):
    variables = {"x": 1, "xs": [1, 2]}
    with suppress(InvalidInput, ExpressionError):
        compile_expression(frame.format(" ".join(pieces))).evaluate(variables)
    assert variables == {"x": 1, "xs": [1, 2]}


@pytest.mark.parametrize(
    "text",
    [
        "set(alike)",
        "{*alike}",
        "{x for x in alike}",
        "{x: 1 for x in alike}",
        "dict(zip(alike, alike))",
        "set().union(alike)",
        "set(alike[:10]) | set(alike[10:20])",
        "{(a, b, c, d, e) for a in m for b in m for c in m for d in m for e in m}",
        "=distinct values(alike)",
        "=mode(alike)",
    ],
)
def test_keys_that_share_a_hash_are_stopped(text):
    variables = {"alike": [i * sys.hash_info.modulus for i in range(100)], "m": [-1, -2]}
    with pytest.raises(ExpressionError, match="same hash"):
        compile_expression(text).evaluate(variables)


def test_equal_items_are_no_collisions():
    assert compile_expression("set([1, 2] * 1000)").evaluate({}) == [1, 2]
