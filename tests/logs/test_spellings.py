import re
from decimal import Decimal

import pytest

from engine_ext.core.events import Event, Trace
from engine_ext.logs import ActivityNames, preview_log, read_log, write_log
from tests.logs.files import events, read, utc, xes_event, xes_log, xes_trace

SPELLINGS = ["Prüfen Akte", "prüfen akte", "Pru\u0308fen Akte", "PRÜFEN  AKTE", "PrüfenAkte"]


def as_csv(names):
    return "case,activity\n" + "".join(f"{case},{name}\n" for case, name in enumerate(names))


def as_xes(names):
    return xes_log(*(xes_trace(case, xes_event(name)) for case, name in enumerate(names)))


@pytest.mark.parametrize("write", [as_csv, as_xes])
def test_spellings_of_one_activity_are_merged_and_named(tmp_path, caplog, write):
    others = ["Prufen Akte", "Step 1 1", "Step 11"]
    traces = read(tmp_path, write(SPELLINGS + others), end=("prüfen AKTE",))
    assert [event.activity for event in events(traces)] == 5 * ["Prüfen Akte"] + others
    assert [trace.status for trace in traces] == 5 * ["completed"] + 3 * ["running"]
    assert "'PrüfenAkte' as 'Prüfen Akte'" in caplog.text
    assert preview_log(tmp_path / "log").merged == {"Prüfen Akte": SPELLINGS[1:]}


def test_a_name_that_is_padded_with_nuls_is_the_same_name(tmp_path):
    assert [e.activity for e in events(read(tmp_path, as_csv(9 * ["Go"] + ["Go\0"])))] == 10 * [
        "Go"
    ]


def test_a_table_keeps_its_commonest_spelling_unless_another_is_known(tmp_path, caplog):
    assert events(read(tmp_path, as_csv(["CHECK", "Check", "Check"])))[0].activity == "Check"
    caplog.clear()
    names = ActivityNames(["check"])
    assert {event.activity for event in events(read_log(tmp_path / "log", names=names))} == {
        "check"
    }
    assert (names.merged, caplog.text) == ({"check": ["Check", "CHECK"]}, "")


@pytest.mark.parametrize("name", ["own.csv", "own.xes"])
def test_our_own_export_keeps_tasks_apart_that_its_diagram_kept_apart(tmp_path, name):
    own = [Event("1", each, utc(2024, 3, 1), data={"lifecycle:state": 1}) for each in ("a", "A")]
    write_log(tmp_path / name, [Trace("1", own)])
    assert events(read_log(tmp_path / name)) == own


def test_the_xes_version_is_a_decimal(tmp_path):
    write_log(tmp_path / "log.xes", [])
    assert Decimal(re.search(r'xes\.version="(.*?)"', (tmp_path / "log.xes").read_text())[1]) > 0


STATES = [
    ("a", "Open.NotRunning.Assigned", "kim"),
    ("a", "Open.Running.InProgress", "kim"),
    ("a", "Open.Running.Suspended", "kim"),
    ("a", "Open.Running.InProgress", "lee"),
    ("a", "Completed.Success", "lee"),
    ("a", "Open.Running", "kim"),
    ("a", "Closed.Cancelled.Aborted", "kim"),
    ("a", "Open.Running", "kim"),
    ("a", "Open.Running.InProgress", "kim"),
    ("a", "Closed", "kim"),
    ("a", "Completed", "kim"),
]


def states_as_csv():
    rows = (f"1,{','.join(row)},2024-03-{day:02}\n" for day, row in enumerate(STATES, 1))
    return "case,activity,lifecycle:state,resource,time\n" + "".join(rows)


def states_as_xes():
    more = '<string key="lifecycle:state" value="{}"/><string key="org:resource" value="{}"/>'
    rows = (
        xes_event(name, f"2024-03-{day:02}T00:00:00Z", more.format(*rest))
        for day, (name, *rest) in enumerate(STATES, 1)
    )
    return xes_log(xes_trace("1", *rows))


@pytest.mark.parametrize(
    "options", [{}, {"attributes": False}, {"lifecycle": "lifecycle:state"}], ids=str
)
@pytest.mark.parametrize("write", [states_as_csv, states_as_xes])
def test_states_pair_like_transitions(tmp_path, write, options):
    found = events(read(tmp_path, write(), **options))
    days = [(event.started and event.started.day, event.time.day, event.data) for event in found]
    assert days == [(2, 5, {}), (8, 10, {}), (None, 11, {})]
    assert len(events(read(tmp_path, write(), lifecycle=""))) == len(STATES)
