"""The DMN TCK and people's own files. `benchmarks/dmn_quality.py` runs all of the TCK."""

from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from lxml import etree

from benchmarks import dmn_quality as tck
from engine_ext.spiff.decisions import read_decisions

# Of level 3, the folders on whole models, types, times and patterns.
SAMPLE = ("0004", "0007", "0037", "0082", "0087", "0103", "1111", "1117", "1130")


def verdicts(shared_data, level, prefixes=("",)):
    folders = (shared_data / "dmn-tck" / "TestCases" / f"compliance-level-{level}").iterdir()
    chosen = (folder for folder in folders if folder.name.startswith(prefixes))
    return Counter(result.verdict for folder in chosen for result in tck.run(folder))


def test_level_2_is_right_throughout(shared_data):
    assert verdicts(shared_data, 2) == {tck.RIGHT: 126}


def test_level_3_has_no_wrong_value(shared_data):
    counts = verdicts(shared_data, 3, SAMPLE)
    assert counts[tck.WRONG] == counts[tck.ERROR_MISSED] == 0
    assert counts[tck.RIGHT] >= 161


@pytest.mark.parametrize(
    ("expected", "found"),
    [
        (Decimal(1), True),
        (Decimal(1), 1.000000001),
        (datetime(2030, 1, 1), datetime(2030, 1, 1, tzinfo=UTC)),
        (tck.TimeOfDay("10:00:00Z"), "11:00:00+01:00"),
        ("a", ["a"]),
        ({"a": None}, {}),
    ],
)
def test_the_comparison_is_strict(expected, found):
    assert not tck.same(expected, found)


def test_people_s_tables_are_read_unless_they_call_their_own_python(shared_data):
    files = [path for path in (shared_data / "examples").rglob("*.dmn") if path.stat().st_size]
    problems = [p for path in files for p in read_decisions(etree.parse(path).getroot(), "")[1]]
    assert len(files) > 30
    assert all("get_env()" in problem.message for problem in problems)
