"""Counts are those that the logs' publishers give; `benchmarks.logs_quality` compares all."""

import pytest

from engine_ext.core.errors import InvalidInput
from engine_ext.logs import LogOptions, read_log
from tests.logs.files import events


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("bpic2012.xes.gz", (13_087, 262_200, 24)),
        ("helpdesk.xes.gz", (4_580, 21_348, 14)),
        ("helpdesk_disco.csv.gz", (4_580, 21_348, 14)),
        ("bpic2017_offers_sample.csv.gz", (5_000, 22_409, 8)),
    ],
)
def test_cases_events_and_activities(shared_data, name, counts):
    traces = list(read_log(shared_data / "logs" / name, LogOptions(lifecycle="", attributes=False)))
    rows = events(traces)
    assert (len(traces), len(rows), len({event.activity for event in rows})) == counts


def test_cargo_has_1048_late_cases(shared_data):
    traces = list(read_log(shared_data / "logs" / "cargo2000.csv.gz"))
    assert sum(trace.ended > trace.attributes["deadline"] for trace in traces) == 1048
    assert traces[0].events[1].branch == "inbound 1"


def test_a_log_without_activities_is_refused_and_an_empty_one_is_not(shared_data):
    assert list(read_log(shared_data / "formats" / "empty.xes")) == []
    with pytest.raises(InvalidInput, match="Line 3: the event has no 'concept:name'"):
        list(read_log(shared_data / "formats" / "xes_20.xes"))
