from math import factorial

import numpy as np
import pytest

from engine_ext.staff import QueueReplay, ReplayCase, ReplayTask, Seat, Timetable

ALWAYS = Timetable(np.array([0, 1e9]), np.ones(1))
NINE_TO_FIVE = Timetable(np.array([0, 9, 17, 24.0]), np.array([0, 1, 0.0]))


def seat(*activities, hours=ALWAYS, pace=1.0):
    return Seat("Kim", frozenset(activities), hours, pace)


def durations(seats, tasks, arrivals, work_factor=1.0):
    replay = QueueReplay(seats, [ReplayCase(tuple(tasks))])
    arrivals = np.asarray(arrivals, float)
    return replay.run(arrivals, np.zeros(len(arrivals), int), work_factor).durations


def test_one_person_follows_lindleys_recursion():
    gaps, work = np.random.default_rng(1).exponential([[1.0], [0.9]], (2, 500))
    waits = [0.0]
    for gap, earlier in zip(gaps[1:], work, strict=False):
        waits.append(max(waits[-1] + earlier - gap, 0))
    found = durations([seat("A")], [ReplayTask("A", work=1)], gaps.cumsum(), work)
    assert found == pytest.approx(waits + work)


@pytest.mark.parametrize(("servers", "load"), [(1, 0.6), (3, 0.7), (8, 0.8)])
def test_a_team_waits_as_erlangs_formula_says(servers, load):
    offered = servers * load
    full = offered**servers / factorial(servers) / (1 - load)
    must_wait = full / (full + sum(offered**n / factorial(n) for n in range(servers)))
    gaps, work = np.random.default_rng(2).exponential([[1 / offered], [1]], (2, 60_000))

    found = durations([seat("A")] * servers, [ReplayTask("A", work=1)], gaps.cumsum(), work)
    assert found.mean() == pytest.approx(1 + must_wait / (servers - offered), rel=0.05)
    assert np.mean(found > work + 1e-6) == pytest.approx(must_wait, abs=0.02)


def test_work_pauses_overnight_and_a_late_case_waits_for_the_morning():
    found = durations([seat("A", hours=NINE_TO_FIVE)], [ReplayTask("A", work=3)], [15, 20])
    assert found.tolist() == [(24 + 10) - 15, (24 + 13) - 20]


def test_a_join_waits_for_its_slowest_branch_and_one_person_does_them_in_turn():
    tasks = [
        ReplayTask("A", work=1),
        ReplayTask("B", (0,), work=5),
        ReplayTask("C", (0,), work=2),
        ReplayTask("D", (1, 2), work=1, delay=10),
    ]
    assert durations([seat(*"ABCD")] * 2, tasks, [0]).tolist() == [1 + 5 + 10 + 1]
    assert durations([seat(*"ABCD")], tasks, [0]).tolist() == [1 + 5 + 2 + 10 + 1]


def test_a_person_in_two_teams_takes_what_the_specialist_cannot_begin():
    seats = [seat("A"), seat("A", "B", pace=2)]
    assert durations(seats, [ReplayTask("A", work=10)], [0, 1, 2]).tolist() == [10, 20, 18]


def test_a_part_timer_is_passed_over_outside_the_shift():
    seats = [seat("A", hours=NINE_TO_FIVE), seat("A")]
    assert durations(seats, [ReplayTask("A", work=2)], [0, 0, 10, 10]).tolist() == [2, 4, 2, 2]


def test_a_delay_may_count_working_hours_and_a_task_may_need_no_seat():
    task = ReplayTask("A", work=1, delay=10, delay_hours=NINE_TO_FIVE, queues=False)
    assert durations([], [task], [9, 9]).tolist() == [24 + 3, 24 + 3]


def test_a_case_is_timed_from_the_first_moment_that_a_log_would_show():
    case = ReplayCase((ReplayTask("A", work=10),), shows_arrival=False)
    run = QueueReplay([seat("A")], [case]).run(np.zeros(2), np.zeros(2, int))
    assert (run.end.tolist(), run.durations.tolist()) == ([10, 20], [10, 10])
