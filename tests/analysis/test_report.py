from datetime import date, timedelta

import pytest

from benchmarks.simulated_offices import HOUR, random_office
from engine_ext.analysis import LogAnalysis
from engine_ext.ppis.definition import Ppi
from engine_ext.prediction.violation import Violation
from tests.staff.logs import at, case, cut_off, edited, permit_office


def hours(rows, *fields):
    return [[getattr(row, field) / HOUR for field in fields] for row in rows]


def test_a_frequent_wait_ranks_above_a_rare_long_one():
    usual = [case(n, ("A", None, 0), ("B", None, 10), ("C", None, 11)) for n in range(50)]
    report = LogAnalysis([*usual, case("rare", ("A", None, 0), ("C", None, 300))]).report()
    assert [(wait.source, wait.target, wait.count) for wait in report.waits] == [
        ("A", "B", 50),
        ("A", "C", 1),
        ("B", "C", 50),
    ]
    assert hours(report.waits, "total_seconds", "median_seconds", "unknown_seconds") == [
        [500, 10, 500],
        [300, 300, 300],
        [50, 1, 50],
    ]
    assert report.waits[0].share == pytest.approx(500 / 850)


@pytest.mark.parametrize("lacking", [{}, {"started": None}, {"participant": None}])
@pytest.mark.parametrize("seed", [3, 4])
def test_waits_and_work_add_up_to_the_cycle_time(seed, lacking):
    log = edited(random_office(seed).log(150, seed), **lacking)
    report = LogAnalysis(log).report()
    total = sum((trace.ended - trace.started).total_seconds() for trace in log)
    assert sum(part.total_seconds for part in [*report.waits, *report.work]) == pytest.approx(total)
    for wait in report.waits:
        parts = [wait.queue_seconds, wait.off_hours_seconds, wait.outside_seconds]
        assert min(parts) >= 0
        assert sum(parts) + wait.unknown_seconds == pytest.approx(wait.total_seconds, abs=0.01)


def test_a_wait_is_split_into_queue_off_hours_and_outside_delay():
    """Ann checks from nine to five. Of each day's cases, one queues, and one comes in the night."""
    log = []
    for day in (24 * day for day in range(70) if day % 7 < 5):
        rounds = [("Night", 3, 9)] + [("Direct", hour, hour) for hour in range(10, 15)]
        for source, ready, start in [*rounds, ("Rush", 14.5, 15), ("Post", 12.6, 16.1)]:
            check = ("Check", day + start, day + min(start + 1, 17), "Ann")
            log.append(case(len(log), (source, None, day + ready), check))
    waits = {wait.source: wait for wait in LogAnalysis(log).report().waits}
    found = [waits[source] for source in ("Rush", "Night", "Post")]
    assert hours(found, "queue_seconds", "off_hours_seconds", "outside_seconds") == [
        pytest.approx([50 * 0.5, 0, 0]),
        pytest.approx([0, 50 * 6, 0]),
        pytest.approx([0, 0, 50 * 3.5]),
    ]


def test_days_before_a_claim_count_as_waiting():
    log = [case(n, ("Check", 24 * n + 10, 24 * n + 11, "Ann")) for n in range(60)]
    report = LogAnalysis(edited(log, enabled=lambda event: event.started - timedelta(9))).report()
    assert hours([*report.waits, *report.work], "median_seconds") == [[9 * 24], [1]]


def test_of_parallel_tasks_only_the_one_that_held_the_case_up_counts():
    tasks = ("A", 0, 1), ("Quick", 2, 4), ("Slow", 3, 9), ("Z", 11, 12)
    report = LogAnalysis([case(n, *tasks) for n in range(5)]).report()
    assert {(w.source, w.target): w.total_seconds / HOUR for w in report.waits} == {
        ("A", "Slow"): 10,
        ("Slow", "Z"): 10,
    }
    assert [work.activity for work in report.work] == ["Slow", "A", "Z"]


def steps(name, activities, gap=1, begin=0, **more):
    return case(name, *((a, None, begin + gap * n) for n, a in enumerate(activities)), **more)


def test_rework_and_variants():
    log = [steps(n, "ACZ") for n in range(6)] + [steps(6, "ACFCZ"), steps(7, "ACFCFCZ", gap=2)]
    report = LogAnalysis(log).report(Violation.parse("duration > PT5H"))
    [loop] = report.loops
    assert (loop.source, loop.target, loop.cases, loop.rounds) == ("F", "C", 2, 3)
    assert loop.total_seconds == (2 + 4 + 4) * HOUR
    assert [
        ("".join(v.activities), v.cases, v.share, v.median_seconds / HOUR, v.missed_share)
        for v in report.variants
    ] == [("ACZ", 6, 0.75, 2, 0), ("ACFCZ", 1, 0.125, 4, 0), ("ACFCFCZ", 1, 0.125, 12, 1)]


@pytest.mark.parametrize(
    "target", [Violation.parse("duration > PT10H"), Ppi("time", "duration", "lower", "PT10H")]
)
def test_an_open_case_misses_once_its_deadline_has_passed(target):
    log = [
        steps("quick", "AZ"),
        steps("slow", "AZ", gap=20),
        steps("stuck", "A", status="running"),
        steps("withdrawn", "A", status="cancelled"),
        steps("young", "A", begin=99, status="running"),
        steps("young and quick", "AZ", begin=99),
    ]
    overview = LogAnalysis(log).report(target).overview
    assert (overview.cases, overview.finished, overview.open) == (6, 3, 2)
    assert (overview.judged, overview.missed) == (3, 2)


def test_the_trend_has_no_median_where_most_cases_are_still_open():
    log = [steps(n, "AZ", gap=n + 1) for n in range(3)] + [steps(3, "AZ", begin=24)]
    log += [steps(n, "A", begin=25, status="running") for n in (4, 5)]
    trend = LogAnalysis(log).report().trend
    assert [(p.began, p.cases, p.open, p.median_seconds) for p in trend.points] == [
        (date(2030, 1, 7), 3, 0, 2 * HOUR),
        (date(2030, 1, 8), 3, 2, None),
    ]


def test_cases_that_an_export_cut_off_are_pointed_out():
    log = permit_office(gap=0.6 * HOUR).log(400, 1)
    assert not any("end activities" in note for note in LogAnalysis(log).notes)
    export = [case(t.case, *map(_task, t.events)) for t in cut_off(log, at(30 * 24))]
    assert any("end activities" in note for note in LogAnalysis(export).notes)


def _task(event):
    start, end = ((moment - at(0)).total_seconds() / HOUR for moment in (event.started, event.time))
    return event.activity, start, end, event.participant


def test_a_log_of_one_open_case_has_a_report_without_durations():
    report = LogAnalysis([steps(1, "A", status="running")]).report()
    assert (report.overview.mean_seconds, report.waits, report.causes) == (None, [], [])
