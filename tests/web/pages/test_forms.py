"""What typed text is read as, and how values are put into words."""

from datetime import UTC, date, datetime, timedelta

import pytest
from flask import Flask

from engine_ext.core.durations import parse_duration
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import percent, span
from engine_ext.web.pages import forms, wording


def sent(fields):
    return Flask("form").test_request_context(method="POST", data=fields)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("north east", "north east"),
        ("12", 12),
        ("1250.5", 1250.5),
        ("007", "007"),
        ('"12"', "12"),
        ("TRUE", True),
        ("a=b", "a=b"),
        ('[1, "two"]', [1, "two"]),
        ("2030-01-31", date(2030, 1, 31)),
        ("2030-01-31 09:30", datetime(2030, 1, 31, 9, 30, tzinfo=UTC)),
    ],
)
def test_a_typed_variable_gets_its_type(typed, value):
    with sent({"variables": f"\r\n my name = {typed} \r\n"}):
        found = forms.variables()
    assert (found, type(found["my name"])) == ({"my name": value}, type(value))


@pytest.mark.parametrize(
    "line", ["b", "= 1", "b == 1", "a = 2", "b = 1,5", "b = [1", "b = 2030-02-30"]
)
def test_a_doubtful_variable_is_refused_with_its_line(line):
    with sent({"variables": f"a = 1\n{line}"}), pytest.raises(InvalidInput, match="Line 2"):
        forms.variables()


def test_figures_read_as_words():
    spans = [span(seconds) for seconds in (1, 150, 86_400, 34.25 * 86_400 + 1)]
    assert spans == ["1 second", "2.5 minutes", "24 hours", "34.3 days"]
    shares = [percent(share) for share in (0, 0.0001, 0.5, 0.9999, 1)]
    assert shares == ["0%", "<0.1%", "50%", ">99.9%", "100%"]


@pytest.mark.parametrize("seconds", [1, 90, 90_001, 56 * 86_400, 7 * 365 * 86_400])
def test_a_duration_in_a_field_reads_back_the_same(seconds):
    length = timedelta(seconds=seconds)
    assert parse_duration(wording.exact_span(length)) == length
