import random
import tracemalloc
import zlib
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.logs import LogOptions, read_log
from engine_ext.mining import Miner
from tests.mining.logs import BEGIN, discover, pairs, traces

STEPS = st.sampled_from(["A:kim", "A:lee", "B", "C:kim", "D", "E"])
LOGS = st.lists(st.lists(STEPS, max_size=8).map(" ".join), max_size=25)


def report(miner):
    found = miner.discover()
    return found.model, found.changes, found.net


def whole(log):
    miner = Miner()
    miner.add(log)
    return miner


@given(LOGS)
@settings(max_examples=40)
def test_counts_are_those_of_a_plain_loop(cases):
    found = discover(cases, retirement="never")
    names = [[step[0] for step in case.split()] for case in cases]
    assert found.follows == Counter(pair for case in names for pair in pairwise(case))
    assert (found.model.cases, found.model.events) == (len(cases), sum(map(len, names)))


@given(LOGS, st.integers())
@settings(max_examples=40)
def test_interleaving_and_restarts_change_nothing(cases, seed):
    draw, log = random.Random(seed), traces(cases)
    waiting = [[*trace.events, Event(trace.case, "", trace.started, "end")] for trace in log]
    miner = Miner()
    while waiting := [events for events in waiting if events]:
        miner.update([draw.choice(waiting).pop(0)])
        if draw.random() < 0.1:
            miner = Miner.load(miner.dump())
    assert report(miner) == report(whole(log))
    assert miner.open_cases == 0


def test_a_real_log_in_ten_shuffled_pieces_equals_it_at_once(shared_data):
    log = list(read_log(shared_data / "logs/helpdesk.xes.gz", LogOptions(attributes=False)))
    expected = report(whole(log))
    random.Random(1).shuffle(log)
    miner = Miner()
    for piece in range(10):
        miner.add(log[piece::10])
        miner = Miner.load(miner.dump())
    assert report(miner) == expected
    assert expected[0].retired


def test_a_log_that_is_saved_newest_first_retires_the_old_branch():
    log = traces(["A B"] * 30 + ["A C"] * 30)
    assert pairs(whole(log[::-1]).discover().model.retired) == {"A B"}


def test_a_log_without_times_goes_by_its_order():
    cases = [*["AB"] * 30, *["AC"] * 30]
    model = (
        whole(Trace("1", [Event("1", name, None) for name in c]) for c in cases).discover().model
    )
    [retired] = model.retired
    assert (retired.target, retired.retired_at, retired.wait_seconds) == ("B", None, 0)
    assert model.cases == 60


def test_only_finished_cases_end_the_model():
    running, cancelled, done = traces(["A B", "A C", "A D"])
    running.status, cancelled.status = "running", "cancelled"
    miner = whole([running, cancelled, done])
    assert {task.name for task in miner.discover().model.activities if task.ends} == {"D"}
    assert miner.open_cases == 1


def test_idle_cases_can_be_closed():
    miner = Miner()
    miner.extend(traces(["A B"] * 10))
    miner.close(timedelta(days=7))
    assert miner.open_cases == 7


def test_waiting_and_working_time_are_told_apart():
    at = [BEGIN + timedelta(hours=hours) for hours in (0, 3, 4)]
    model = whole([Trace("1", [Event("1", "A", at[0]), Event("1", "B", at[2], started=at[1])])])
    model = model.discover().model
    assert model.edges[0].wait_seconds == 3 * 3600
    assert [task.work_seconds for task in model.activities] == [0, 3600]


def test_the_first_and_last_years_can_be_mined():
    times = [datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)]
    found = whole([Trace("1", [Event("1", "A", time, participant="kim") for time in times])])
    found = found.discover()
    assert {change.time for change in found.changes} == set(times)


def test_tasks_named_like_the_ends_of_a_case_stay_tasks():
    assert pairs(discover(["[end] [start]"]).model.edges) == {'"[end]" "[start]"'}


def test_memory_does_not_follow_the_events():
    def held(cases):
        tracemalloc.start()
        miner = whole(traces(["A:kim B C"], number % 600)[0] for number in range(cases))
        miner.discover()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size

    assert held(10_000) < 1.5 * held(1_000)


def test_too_many_activities_are_refused():
    with pytest.raises(InvalidInput, match=r"more than 2,000 different activities.*'order 2000'"):
        Miner().update(Event("1", f"order {number}", None) for number in range(10**9))


def test_a_state_of_the_first_format_goes_on():
    miner = Miner.load((Path(__file__).parent / "state_1.miner").read_bytes())
    miner.update([Event("open", "B", BEGIN + timedelta(3)), Event("open", "", None, "end")])
    model = miner.discover().model
    assert [(e.source, e.target, e.count) for e in model.edges] == [("A", "B", 3)]
    assert (model.cases, model.activities[0].participants, miner.open_cases) == (3, ["kim"], 0)


def test_a_newer_or_damaged_state_is_refused():
    with pytest.raises(InvalidInput, match="Upgrade"):
        Miner.load(zlib.compress(msgspec.msgpack.encode({"miner_format": 99})))
    for damaged in (b"", b"text", Miner().dump()[:-3], zlib.compress(b"\x01")):
        with pytest.raises(InvalidInput, match="damaged"):
            Miner.load(damaged)


@given(
    st.lists(st.tuples(LOGS, st.integers(1, 15)), max_size=3), st.sampled_from(["sound", "paper"])
)
@settings(max_examples=25)
def test_the_changes_of_any_log_add_up_to_its_model(eras, rule):
    found = discover([case for cases, n in eras for case in cases[:4] * n], retirement=rule)
    present = set()
    for change in reversed(found.changes):
        thing = (change.what, change.task, change.subject)
        present = present - {thing} if change.action == "retired" else present | {thing}
    model = found.model
    assert present == {
        *(("task", task.name, None) for task in model.activities),
        *(("edge", *pair) for pair in found.graph.edges),
        *(("gateway", gateway.task, gateway.side) for gateway in model.gateways),
        *(
            ("participant", task.name, name)
            for task in model.activities + model.retired_activities
            for name in task.participants
        ),
    }
