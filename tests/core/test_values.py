import enum
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine_ext import InvalidInput
from engine_ext.core import values

keys = st.text() | st.sampled_from(["$", "v", "typename"])
anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | st.dates()
    | st.datetimes(timezones=st.none() | st.just(UTC)).map(lambda moment: moment.replace(fold=0))
    | st.timedeltas()
    | st.decimals(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
)


@given(st.dictionaries(keys, anything, max_size=4))
def test_values_read_back_with_their_types(variables):
    assert repr(values.loads(values.dumps(variables))) == repr(variables)


@pytest.mark.parametrize(
    "value",
    [
        datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Amsterdam")),
        datetime(2030, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=45))),
        Decimal("1.10"),
        {"$": "date", "v": "2030-01-01"},
        -(10**40),
    ],
)
def test_delicate_values_read_back(value):
    assert repr(values.loads(values.dumps({"x": value}))["x"]) == repr(value)


def cyclic():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({1, 2}, "set"),
        ([(1, 2)], "tuple"),
        ({1: "a"}, "key 1"),
        (enum.IntEnum("Level", "LOW").LOW, "Level"),
        ("\ud800", "surrogate"),
        (cyclic(), "nested"),
    ],
    ids=range(6),
)
def test_other_values_are_refused_by_name(value, cause):
    with pytest.raises(InvalidInput, match=f"'owner'.*{cause}"):
        values.dumps({"fine": 1, "owner": value})


def test_too_much_is_refused_with_the_largest_named():
    with pytest.raises(InvalidInput, match=r"16 MB.*'scan'"):
        values.dumps({"small": 1, "scan": b"x" * values.MAX_BYTES})
