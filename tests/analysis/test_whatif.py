"""Answers from a log, against the simulator that made the log when it is run with the change."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from statistics import fmean

import pytest

from benchmarks.simulated_offices import HOUR, Office
from engine_ext.analysis import CaseFilter, LogAnalysis, OfficeChange, forecasts
from engine_ext.analysis.changes import change_notes
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from tests.staff.logs import ALWAYS, case, edited, people, permit_office

CASES = 400
OFFICE = permit_office(gap=1.25 * HOUR)
LOG = OFFICE.log(CASES, seed=1)
ABREAST = ("sequence", "Register", ("parallel", "Check", "Decide"))
CHANGES = {
    "hire": (OfficeChange(hire=("Ann",)), OFFICE.hire("Ann")),
    "without": (OfficeChange(without=("Cas", "Dee")), OFFICE.without("Cas").without("Dee")),
    "arrivals": (OfficeChange(arrivals=0.5), replace(OFFICE, gap=2 * OFFICE.gap)),
    "time": (
        OfficeChange(time={"Check": 0.5}),
        replace(OFFICE, work=OFFICE.work | {"Check": 0.85 * HOUR}),
    ),
    "skip": (
        OfficeChange(skip=("Check",)),
        replace(OFFICE, work={"Register": 360, "Decide": HOUR}),
    ),
    "parallel": (OfficeChange(parallel=("Check", "Decide")), replace(OFFICE, process=ABREAST)),
}


def true_mean(office):
    return fmean(office.mean_duration(CASES, seed) for seed in range(100, 112))


@cache
def today():
    return true_mean(OFFICE)


@pytest.fixture(scope="module")
def analysis():
    return LogAnalysis(LOG)


@pytest.mark.parametrize("name", CHANGES)
def test_the_intervals_hold_the_truth_and_the_sign_is_right(analysis, name):
    change, changed = CHANGES[name]
    answer, truth = analysis.what_if(change), true_mean(changed)
    assert answer.changed.low < truth < answer.changed.high
    assert answer.difference.low < truth - today() < answer.difference.high
    assert answer.difference.mean_seconds * (truth - today()) > 0
    assert answer.changed.mean_seconds == pytest.approx(truth, rel=0.3)


def test_one_clerk_waits_as_pollaczek_and_khinchine_say():
    clerk = people("Ann", "Check", shift=ALWAYS)
    office = Office("Check", {"Check": 0.5 * HOUR}, clerk, HOUR, ALWAYS, shows_arrival=True)
    answer = LogAnalysis(office.log(2000, 1)).what_if(OfficeChange(arrivals=1.4))
    second_moment = 0.5**2 * 2.718 ** (office.spread**2)
    for outlook, rate in ((answer.baseline, 1), (answer.changed, 1.4)):
        expected = 0.5 + rate * second_moment / (2 * (1 - rate * 0.5))
        assert outlook.low < expected * HOUR < outlook.high
        assert outlook.loads[0].load == pytest.approx(rate * 0.5, rel=0.05)


def test_near_full_load_the_baseline_is_moved_towards_what_the_log_took(monkeypatch):
    clerk = people("Ann", "Check", shift=ALWAYS)
    office = Office("Check", {"Check": 0.98 * HOUR}, clerk, HOUR, ALWAYS, shows_arrival=True)
    logs = [office.log(200, seed) for seed in range(5)]

    def misses():
        for analysis in map(LogAnalysis, logs):
            baseline = analysis.what_if(OfficeChange()).baseline
            yield abs(baseline.mean_seconds / analysis.fit.mean_seconds - 1)

    calibrated = fmean(misses())
    monkeypatch.setattr(forecasts, "arrival_correction", lambda *_: 1.0)
    assert calibrated < fmean(misses())


def test_it_says_when_the_office_could_no_longer_keep_up(analysis):
    answer = analysis.what_if(OfficeChange(without=("Ann",)))
    assert (answer.baseline.keeps_up, answer.changed.keeps_up) == (True, False)
    assert answer.changed.loads[0].load == pytest.approx(1.7 / 1.25, rel=0.1)
    assert "could no longer keep up: Bob would get work" in answer.conclusion


def test_an_overloaded_office_gets_worse_the_longer_it_runs(analysis):
    short, long = (analysis.what_if(OfficeChange(arrivals=2), cases) for cases in (100, 400))
    assert (short.cases, long.cases) == (100, 400)
    assert long.difference.mean_seconds / short.difference.mean_seconds == pytest.approx(4, rel=0.2)


def test_no_change_makes_no_difference_and_the_same_question_gets_the_same_answer(analysis):
    shares = []
    answer = analysis.what_if(OfficeChange(), progress=shares.append)
    assert (answer.difference.low, answer.difference.high) == (0, 0)
    assert answer == LogAnalysis(LOG).what_if(OfficeChange())
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_filtered_cases_still_queue_behind_the_others(analysis):
    late = LogAnalysis(LOG, CaseFilter(since=LOG[300].started)).what_if(OfficeChange())
    assert late.baseline.loads == analysis.what_if(OfficeChange()).baseline.loads


def test_without_queues_a_change_is_plain_arithmetic():
    log = [case(n, ("A", None, n), ("B", None, n + 10), ("C", None, n + 14)) for n in range(30)]
    for change, hours in (
        (OfficeChange(time={"B": 0.5}), 9),
        (OfficeChange(skip=("B",)), 4),
        (OfficeChange(parallel=("B", "C")), 10),
    ):
        answer = LogAnalysis(log).what_if(change)
        assert (answer.baseline.mean_seconds, answer.changed.mean_seconds) == (
            14 * HOUR,
            hours * HOUR,
        )


def test_each_parallel_branch_runs_its_own_two_tasks_side_by_side():
    def parcel(n):
        quick, slow = "xy" if n % 2 else "yx"
        legs = [("Pack", 2, quick), ("Pack", 3, slow), ("Label", 6, quick), ("Label", 10, slow)]
        if n % 4 > 1:
            legs[1:3] = ("Label", 2.5, quick), ("Pack", 3, slow)
        trace = case(n, ("Book", None, 0), *((task, None, end) for task, end, _ in legs))
        for event, (_, _, branch) in zip(trace.events[1:], legs, strict=True):
            event.branch = branch
        return trace

    answer = LogAnalysis(map(parcel, range(20))).what_if(OfficeChange(parallel=("Pack", "Label")))
    assert (answer.baseline.mean_seconds, answer.changed.mean_seconds) == (10 * HOUR, 7 * HOUR)


@pytest.mark.parametrize(
    ("log", "change", "message"),
    [
        (LOG, {"hire": ("Anne",)}, "Did you mean 'Ann'"),
        (LOG, {"skip": ("check",)}, "Did you mean 'Check'"),
        (LOG, {"without": ("Ann", "Bob")}, "Without Bob, nobody would do Check"),
        (LOG, {"arrivals": float("nan")}, "factor on arrivals"),
        (LOG, {"time": {"Check": -1}}, "factor on 'Check'"),
        (LOG, {"parallel": ("Check",)}, "two or more different tasks"),
        (LOG[:5], {}, "at least 20 finished cases"),
        (edited(LOG, participant=None), {"hire": ("Ann",)}, "names no people"),
        (edited(LOG, participant=None), {"arrivals": 2}, "lacks the start times or the names"),
    ],
)
def test_a_question_that_the_log_cannot_answer_is_refused_with_the_cause(log, change, message):
    with pytest.raises(InvalidInput, match=message):
        LogAnalysis(log).what_if(OfficeChange(**change))


def test_a_change_of_staff_at_a_queue_that_the_log_hides_says_so():
    log = [
        case(n, ("A", 3 * n, 3 * n + 1, "Ann"), ("B", 3 * n + 1, 3 * n + 2, "Bob"))
        for n in range(20)
    ]
    model = LogAnalysis(log).model
    [note] = change_notes(model, OfficeChange(hire=("Ann",)))
    assert "The queue before it is not in these figures" in note
    assert change_notes(model, OfficeChange(hire=("Bob",))) == []


def one_a_day(wait):
    """Each task takes an hour, and nobody ever has a second one to do."""
    hour, traces = timedelta(hours=1), []
    for number in range(100):
        began = datetime(2030, 1, 7, 9, tzinfo=UTC) + timedelta(days=number)
        decided = began + hour * (1 + wait())
        check = Event(str(number), "Check", began + hour, participant="Kim", started=began)
        decide = Event(str(number), "Decide", decided + hour, participant="Lee", started=decided)
        traces.append(Trace(str(number), [check, decide], {}, began, decide.time))
    return LogAnalysis(traces)


def test_a_log_like_clockwork_shows_no_full_load():
    answer = one_a_day(lambda: 3).what_if(OfficeChange(time={"Check": 0.5}))
    assert (answer.baseline.mean_seconds, answer.changed.mean_seconds) == (5 * HOUR, 4.5 * HOUR)
    assert answer.baseline.keeps_up


def test_one_task_each_morning_is_no_queue():
    chance = random.Random(1)
    analysis = one_a_day(lambda: chance.uniform(0, 4))
    answer = analysis.what_if(OfficeChange(time={"Decide": 0.5}))
    assert answer.difference.mean_seconds == pytest.approx(-0.5 * HOUR)
    assert "as a direction only" not in answer.conclusion


def test_an_answer_says_so_if_the_replay_is_far_from_the_log():
    """The quick cases are served first, which the replay does not know."""
    hour, traces = timedelta(hours=1), []
    for day in range(30):
        began = free = datetime(2030, 1, 7, tzinfo=UTC) + timedelta(days=day, minutes=day)
        for place, work in enumerate([0.05] * 9 + [20]):
            name, start, free = f"{day}-{place}", free, free + work * hour
            check = Event(name, "Check", free, participant="Kim", started=start)
            traces.append(Trace(name, [Event(name, "Apply", began), check], {}, began, free))
    conclusion = LogAnalysis(traces).what_if(OfficeChange(hire=("Kim",))).conclusion
    assert "In the log, cases took 2.27 hours" in conclusion
