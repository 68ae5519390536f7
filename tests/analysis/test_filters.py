from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from engine_ext.analysis import CaseFilter, LogAnalysis
from engine_ext.core.errors import InvalidInput
from tests.staff.logs import at, case

LOG = [
    case("a", ("Apply", None, 0), ("Decide", None, 2), region="North", amount=900),
    case("b", ("Apply", None, 23), ("Appeal [2]", None, 73), region="east", amount=5000.0),
    case("c", ("Apply", None, 48), ("Visit", None, 58, None, {"risk": "high"}), status="running"),
]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"min_duration": timedelta(hours=10)}, "bc"),
        ({"max_duration": timedelta(hours=10)}, "a"),
        ({"having": ("appeal*|VISIT",)}, "bc"),
        ({"having": ("Appeal [2]",)}, "b"),
        ({"having": ("Apply",), "not_having": ("Decide",)}, "bc"),
        ({"attribute": ("Region = north|west",)}, "a"),
        ({"attribute": ("region!=north",)}, "bc"),
        ({"attribute": ("case:amount>=1000",)}, "b"),
        ({"attribute": ("amount=5000",)}, "b"),
        ({"attribute": ("risk=high",)}, "c"),
        ({"since": at(23), "before": at(48)}, "b"),
    ],
)
def test_a_filter_keeps_whole_cases(settings, kept):
    assert CaseFilter(**settings).apply(LOG) == [trace for trace in LOG if trace.case in kept]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"having": ("Decid",)}, "Did you mean 'Decide'"),
        ({"attribute": ("regoin=north",)}, "Did you mean 'region'"),
        ({"attribute": ("region",)}, "is not like 'region=north'"),
        ({"attribute": ("amount>much",)}, "must come a number"),
        ({"attribute": ("amount>9000",)}, "No case passes the filter: amount>9000"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(settings, message):
    with pytest.raises(InvalidInput, match=message):
        CaseFilter(**settings).apply(LOG)


def test_a_filter_applies_to_the_report_and_to_its_map():
    analysis = LogAnalysis(LOG, CaseFilter(attribute=("region=east",)))
    report = analysis.report()
    assert [(wait.target, wait.share) for wait in report.waits] == [("Appeal [2]", 1)]
    assert (report.overview.filter, len(report.variants)) == ("region=east", 1)
    assert "Appeal" in analysis.time_map()
    assert "Decide" not in analysis.time_map()


def test_a_date_is_one_of_the_offices_zone():
    only = CaseFilter(since=datetime(2030, 1, 8))
    assert LogAnalysis(LOG, only).report().overview.cases == 1
    assert LogAnalysis(LOG, only, ZoneInfo("Europe/Amsterdam")).report().overview.cases == 2
