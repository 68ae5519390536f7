"""Order, start and complete rows, and filters: the same for every format."""

import pytest

from engine_ext.core.errors import InvalidInput
from tests.logs.files import events, paths, read, utc


def rows(*lines, header="activity,lifecycle,resource"):
    """Each line begins with its hour."""
    body = "".join(f"1,2024-03-01T{line[:2]}:00Z,{line[3:]}\n" for line in lines)
    return f"case,timestamp,{header}\n{body}"


def spans(traces):
    return [(e.activity, e.started and e.started.hour, e.time.hour) for e in events(traces)]


def test_events_sort_by_time_and_equal_times_keep_file_order(tmp_path):
    text = "case,activity,time\n1,d,2024-03-02\n2,x,2024-03-01\n1,c,2024-03-01\n1,b,2024-03-01\n"
    traces = read(tmp_path, text)
    assert paths(traces) == {"1": "cbd", "2": "x"}
    assert (traces[0].started, traces[0].ended) == (utc(2024, 3, 1), utc(2024, 3, 2))
    assert paths(read(tmp_path, text, timestamp=""))["1"] == "dcb"


def test_start_and_complete_rows_make_one_activity(tmp_path):
    text = rows(
        "08 a,SCHEDULE,", "09 a,START,kim", "10 b,complete,", "11 a,COMPLETE,", "12 c,start,"
    )
    traces = read(tmp_path, text)
    assert spans(traces) == [("b", None, 10), ("a", 9, 11)]
    assert (traces[0].events[1].participant, traces[0].events[1].data) == ("kim", {})
    assert traces[0].started.hour == 8
    assert paths(read(tmp_path, text, lifecycle="")) == {"1": "aabac"}


def test_overlapping_work_pairs_by_instance_or_participant(tmp_path):
    lines = "08 a,start,x", "09 a,start,y", "10 a,complete,y", "11 a,complete,x"
    for third in ("resource", "activity_instance_id"):
        traces = read(tmp_path, rows(*lines, header=f"activity,lifecycle,{third}"))
        assert spans(traces) == [("a", 9, 10), ("a", 8, 11)]


def test_aborted_and_instant_work_does_not_lend_its_start_to_the_next(tmp_path):
    text = rows("07 a,start,", "08 a,ate_abort,", "09 a,complete,", "09 a,start,", "11 a,complete,")
    assert spans(read(tmp_path, text)) == [("a", 9, 9), ("a", None, 11)]


def test_a_lifecycle_column_is_known_by_its_words(tmp_path):
    text = rows("08 a,start", "09 a,complete", header="activity,status")
    assert spans(read(tmp_path, text)) == [("a", 8, 9)]


def test_rows_with_a_lifecycle_of_their_own_are_activities(tmp_path):
    found = events(read(tmp_path, rows("08 a,In Progress,", "09 a,Closed,")))
    assert [event.data["lifecycle:transition"] for event in found] == ["In Progress", "Closed"]


def test_start_and_end_columns_make_one_activity(tmp_path):
    text = "case,activity,start,end\n1,a,2024-03-01 08:00,2024-03-01 09:00\n1,b,2024-03-01 10:00,\n"
    traces = read(tmp_path, text)
    assert spans(traces) == [("a", 8, 9)]
    assert traces[0].started.hour == 8


LOG = "Case,Task,cost,case:region\n1,pa,5,north\n1,q,7,north\n2,pb,5,south\n"


@pytest.mark.parametrize("attributes", [True, False])
@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (("activity=p*",), {"1": "pa", "2": "pb"}),
        (("Task != PA|q",), {"2": "pb"}),
        (("case:region=north", "cost=5"), {"1": "pa"}),
    ],
)
def test_filters(tmp_path, where, expected, attributes):
    traces = read(tmp_path, LOG, where=where, attributes=attributes)
    assert paths(traces) == expected
    assert bool(traces[0].attributes) is bool(traces[0].events[0].data) is attributes


@pytest.mark.parametrize(
    ("where", "message"),
    [("costs!=5", "names 'costs'"), ("cost=6", "No event passes"), ("cost", "COLUMN=PATTERN")],
)
def test_a_mistaken_filter_is_refused(tmp_path, where, message):
    with pytest.raises(InvalidInput, match=message):
        read(tmp_path, LOG, where=(where,))


def test_a_log_in_which_nothing_completes_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="--lifecycle ''"):
        read(tmp_path, rows("08 a,start,"))
