import csv
import html
import io
import re
from datetime import UTC, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine_ext.core import values
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.logs import LogOptions, Written, log_text, read_log, write_log
from tests.logs.files import read, utc

NOON = utc(2024, 3, 1, 12)
AWKWARD = ["007", "12", "NA", "true", "=1+1", "-x", "'a", " a ", "a;=b", "a\r\nb", '<"&>', "é审"]
NAMES = st.sampled_from(AWKWARD)
KEYS = NAMES | st.sampled_from(
    ["", "\0", "branch", "concept:name", "case:x", "engine:kind", "start", "Resource", "status"]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | NAMES
    | st.text(max_size=5)
    | st.dates()
    | st.datetimes(timezones=st.none() | st.just(UTC) | st.timezones())
    | st.decimals(allow_nan=False),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=3,
)
DATA = st.dictionaries(KEYS, VALUES, max_size=3)


@st.composite
def traces(draw):
    case, version, optional = draw(NAMES), draw(NAMES), st.none() | NAMES
    events = [
        Event(
            case,
            draw(NAMES),
            NOON + timedelta(microseconds=number // 2),
            kind=draw(st.sampled_from(["task", "rule"])),
            participant=draw(optional),
            started=draw(st.none() | st.just(NOON)),
            enabled=draw(st.none() | st.just(NOON)),
            data=draw(DATA),
            element=draw(optional),
            branch=draw(optional),
            version=draw(st.just(version) | NAMES),
        )
        for number in range(draw(st.integers(1, 3)))
    ]
    status, ended = draw(st.sampled_from([("running", None), ("cancelled", utc(2025, 1, 1))]))
    return Trace(case, events, draw(DATA), utc(2024, 1, 1), ended, status, version, draw(optional))


def exactly(log):
    """Comparable in a way that tells 1 from 1.0 and True, and finds NaN equal to itself."""
    for holder, field in [(t, "attributes") for t in log] + [
        (event, "data") for trace in log for event in trace.events
    ]:
        setattr(holder, field, values.dumps(dict(sorted(getattr(holder, field).items()))))
    return log


@pytest.mark.parametrize("kind", ["xes", "csv"])
@settings(max_examples=60)
@given(log=st.lists(traces(), max_size=3, unique_by=lambda trace: trace.case))
def test_what_we_write_we_read_back_exactly(tmp_path_factory, kind, log):
    again = read(tmp_path_factory.getbasetemp(), "".join(log_text(log, kind)))
    assert exactly(again) == exactly(log)


@settings(max_examples=50)
@given(traces())
def test_no_cell_can_become_a_formula_with_any_separator(trace):
    text = "".join(log_text([trace], "csv"))
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator):
            for cell in row:
                is_number = re.fullmatch(r"-[\d.]*(e[-+]\d+)?", cell)
                assert is_number or not cell.lstrip().startswith(("=", "+", "-", "@"))


def sample():
    work = [
        Event("P-1", 'Check <"R&D">', NOON, participant="Zoë", data={"n": 1, "xs": [1]}),
        Event("P-1", "assigned", NOON, kind="note"),
        Event("P-1", "BR1", NOON + timedelta(seconds=1.5), kind="rule", started=NOON),
    ]
    return [Trace("P-1", work, {"region": "north"}, NOON, version="B"), Trace("new", [])]


@pytest.mark.parametrize("name", ["a.xes", "a.csv", "a.XES.gz", "a.csv.gz"])
def test_only_activities_are_written_and_ours_survive_skipping_attributes(tmp_path, name):
    assert write_log(tmp_path / name, sample()) == Written(cases=1, events=2, left_out=1)
    (trace,) = read_log(tmp_path / name, LogOptions(attributes=False))
    assert (trace.version, trace.attributes) == ("B", {})
    assert [(event.kind, event.data) for event in trace.events] == [("task", {}), ("rule", {})]


@pytest.mark.parametrize("kind", ["xes", "csv"])
def test_a_log_without_times_reads_back(tmp_path, kind):
    log = [Trace("1", [Event("1", "b", None), Event("1", "a", None)])]
    assert read(tmp_path, "".join(log_text(log, kind))) == log


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("reader", ["chunk_regex", "iterparse", "csv"])
def test_pm4py_reads_it_whole(tmp_path, reader):
    import pandas as pd
    import pm4py

    path = tmp_path / ("log.csv" if reader == "csv" else "log.xes")
    write_log(path, sample())
    if reader == "csv":
        frame = pm4py.format_dataframe(pd.read_csv(path))
    else:
        frame = pm4py.read_xes(str(path), variant=reader)
    if reader == "chunk_regex":  # it leaves XML's escapes in place, whoever wrote the file
        frame["concept:name"] = frame["concept:name"].map(html.unescape)
    assert list(frame["concept:name"]) == ['Check <"R&D">', "BR1"]
    assert list(frame["time:timestamp"]) == [NOON, NOON + timedelta(seconds=1.5)]
    first = frame.iloc[0]
    assert (first["case:concept:name"], first["case:region"]) == ("P-1", "north")
    assert (first["org:resource"], first["n"], first["case:engine:version"]) == ("Zoë", 1, "B")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def failing():
        yield from sample()
        raise OSError("disk full")

    path = tmp_path / "log.xes"
    path.write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_log(path, failing())
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_wrong_name_or_a_newer_format_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="must end in"):
        write_log(tmp_path / "log.txt", [])
    text = "".join(log_text(sample(), "xes"))
    with pytest.raises(InvalidInput, match="newer"):
        read(tmp_path, text.replace('format" value="2"', 'format" value="3"'))
