"""What the model learns from the log of an office whose truth is known."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.simulated_offices import HOUR, Shift, random_office
from engine_ext.core.errors import InvalidInput
from engine_ext.staff import StaffModel, check_fit, model_notes, summarise_teams
from tests.staff.logs import at, case, cut_off, edited, people, permit_office

LOG = permit_office().log(800, seed=1)


def teams_of(traces, **options):
    teams = summarise_teams(StaffModel(traces, **options))
    return {" ".join(team.members): team for team in teams}


def notes_of(traces):
    model = StaffModel(traces)
    return " ".join(model_notes(model, check_fit(model)))


def test_teams_come_with_their_tasks_hours_and_load():
    teams = teams_of(LOG)
    assert list(teams) == ["Ann Bob", "Cas Dee Eve", "Desk"]
    assert [team.activities for team in teams.values()] == [["Check"], ["Decide"], ["Register"]]
    assert [team.load for team in teams.values()] == pytest.approx([0.85, 0.33, 0.1], rel=0.08)
    assert {(team.hours, team.capacity) for team in teams.values()} == {
        ("Mon–Fri 09:00–17:00", "recorded")
    }


@pytest.mark.parametrize("seed", range(3))
def test_an_office_with_overlapping_teams_and_part_timers_is_reproduced(seed):
    office = random_office(seed)
    model = StaffModel(office.log(500, seed))
    true_teams = {
        frozenset(other.name for other in office.people if other.tasks == person.tasks)
        for person in office.people
    }
    assert {frozenset(team.members) for team in summarise_teams(model)} == true_teams
    assert abs(check_fit(model).error) < 0.1


def test_a_part_timer_keeps_other_hours_and_a_slow_colleague_another_pace():
    office = permit_office()
    staff = people("Mia", "Check", shift=Shift(9, 13)) + people("Ned", "Decide", pace=1.5)
    model = StaffModel(permit_office(people=office.people + staff, gap=0.8 * HOUR).log(800, 2))
    assert summarise_teams(model)[0].other_hours == {"Mia": "Mon–Fri 09:00–13:00"}
    paces = {seat.name: seat.pace for seat in model.seats}
    assert paces["Ned"] / paces["Cas"] == pytest.approx(1.5, rel=0.15)


def test_hours_are_those_of_the_offices_zone():
    teams = teams_of(LOG, zone=ZoneInfo("Asia/Kolkata"))
    assert teams["Ann Bob"].hours == "Mon–Fri 14:30–22:30"


def test_a_night_inside_a_task_is_no_work():
    model = StaffModel(LOG)
    checks = model.table.activity == model.table.activities.index("Check")
    assert (model.table.end - model.table.start)[checks].mean() > 5 * HOUR
    assert model.work.seconds[checks].mean() == pytest.approx(1.7 * HOUR, rel=0.05)


def test_an_outside_delay_is_told_from_the_queue_behind_it():
    process = ("sequence", "Register", ("delay", 30 * HOUR), "Check", "Decide")
    model = StaffModel(permit_office(process=process, gap=1.2 * HOUR).log(800, 3))
    table = model.table
    delays = np.bincount(table.activity, model.available - table.ready) / 800 / HOUR
    assert dict(zip(table.activities, delays, strict=True)) == {
        "Register": pytest.approx(0, abs=0.5),
        "Check": pytest.approx(30, rel=0.1),
        "Decide": pytest.approx(0, abs=0.1),
    }


def test_parallel_tasks_wait_for_what_came_before_both():
    process = ("sequence", "Register", ("parallel", "Check", "Decide"), "File")
    office = permit_office(process=process, work=permit_office().work | {"File": 60})
    log = permit_office(**vars(office) | {"people": office.people + people("Fay", "File")})
    table = StaffModel(log.log(200, 4)).table
    assert set(table.orders) == {((), (0,), (0,), (2, 1))}


def test_someone_who_has_left_is_no_longer_on_the_staff():
    def successor(event):
        return "Zoe" if event.participant == "Bob" and event.time > at(70 * 24) else None

    log = edited(LOG, participant=lambda event: successor(event) or event.participant)
    model = StaffModel(log)
    assert {seat.name for seat in model.seats if "Check" in seat.activities} == {"Ann", "Zoe"}
    assert teams_of(log)["Ann Bob Zoe"].load == pytest.approx(0.85, rel=0.08)
    assert "not on the staff: Bob." in notes_of(log)


def test_a_name_that_stands_for_a_role_has_as_many_seats_as_the_role_has_people():
    log = edited(LOG, participant=lambda event: f"{event.activity} role")
    seats = [seat.name for seat in StaffModel(log).seats]
    assert (seats.count("Check role"), seats.count("Register role")) == (2, 1)


def test_a_name_whose_tasks_never_wait_has_no_limit():
    work = np.random.default_rng(5).uniform(20, 60, 300)
    log = [case(n, ("Exam", 7 * n, 7 * n + hours, "examiner")) for n, hours in enumerate(work)]
    assert not StaffModel(log).has_queues
    assert (teams_of(log)["examiner"].capacity, teams_of(log)["examiner"].load) == (
        "unlimited",
        None,
    )


def test_without_start_times_the_work_of_a_busy_team_is_estimated_and_that_is_said():
    log = edited(LOG, started=None)
    clerks = teams_of(log)["Ann Bob"]
    assert (clerks.capacity, clerks.load) == ("estimated", pytest.approx(0.85, rel=0.08))
    assert "The work of (Ann, Bob), (Cas, Dee, Eve) is estimated" in notes_of(log)


def test_without_start_times_people_who_work_in_turn_are_told_from_a_role_without_a_limit():
    process = ("sequence", "Register", "Check", ("delay", 5 * HOUR), "Decide")
    staff = people("Ann Bob Cas Dee", "Register", "Check", "Decide")
    log = permit_office(process=process, people=staff).log(800, 6)
    [team] = teams_of([replace(t, started=None) for t in edited(log, started=None)]).values()
    assert (team.capacity, team.load) == ("estimated", pytest.approx(2.8 / 4, rel=0.1))

    # Daily arrivals keep completions apart too, although nobody waits for anybody.
    ends = 24 * np.arange(300) + np.random.default_rng(6).uniform(12, 36, 300)
    log = [case(n, ("In", None, 24 * n), ("Exam", None, end, "X")) for n, end in enumerate(ends)]
    assert teams_of(log)["X"].capacity == "unknown"


def test_one_person_who_does_two_tasks_in_either_order_does_not_do_them_side_by_side():
    def log(first_hands, second_hands):
        tasks = [("A", first_hands), ("B", second_hands)]
        turns = ((tasks if n % 2 else tasks[::-1]) for n in range(20))
        return [
            case(n, *((task, None, at, who) for at, (task, who) in enumerate(own)))
            for n, own in enumerate(turns)
        ]

    assert set(StaffModel(log("Ann", "Ann")).table.orders) == {((), (0,))}
    assert set(StaffModel(log("Ann", "Bob")).table.orders) == {((), ())}


def test_without_names_there_are_no_teams_and_the_log_is_still_reproduced():
    log = edited(LOG, participant=None)
    assert (teams_of(log), StaffModel(log).has_queues) == ({}, False)
    assert abs(check_fit(StaffModel(log)).error) < 0.02
    assert "names no people" in notes_of(log)


def test_dates_alone_show_no_hours():
    def midnight(event):
        return event.time.replace(hour=0, minute=0, second=0, microsecond=0)

    log = [replace(trace, started=None) for trace in edited(LOG, started=None, time=midnight)]
    assert {team.hours for team in teams_of(log).values()} == {None}
    assert "working hours are unknown" in notes_of(log)


def test_times_on_the_hour_leave_no_holes_in_the_day():
    days = (24 * day for day in range(28) if day % 7 < 5)
    starts = [day + hour for day in days for hour in (9, 13)]
    log = [case(start, ("Check", start, start + 4, "Ann")) for start in starts]
    assert teams_of(log)["Ann"].hours == "Mon–Fri 09:00–17:00"


def test_open_cases_count_towards_the_load_but_not_towards_the_fit():
    log = cut_off(LOG, at(100 * 24 + 12))
    finished = sum(trace.ended is not None for trace in log)
    assert check_fit(StaffModel(log)).cases == finished < len(log)
    assert teams_of(log)["Ann Bob"].load == pytest.approx(0.85, rel=0.08)


def test_days_before_a_claim_are_no_work():
    log = [case(n, ("Check", 24 * n + 10, 24 * n + 11, "Ann")) for n in range(60)]
    model = StaffModel(edited(log, enabled=lambda event: event.started - timedelta(9)))
    assert model.work.seconds == pytest.approx([HOUR] * 60)
    assert model.table.durations == pytest.approx([(9 * 24 + 1) * HOUR] * 60)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ([], "no events"),
        (edited(LOG[:2], time=None), "no timestamps"),
        (LOG[:1] + edited(LOG[1:2], time=None), "'1' has an event without a time"),
        ([case(1, ("A", 0, 1)), case(2, ("A", 2e6, 2e6))], "placeholder for a date"),
        ([case(n, (f"Task {n}", 0, 1)) for n in range(2001)], "limit is 2,000"),
    ],
)
def test_a_log_that_cannot_be_used_is_refused_with_the_cause(log, message):
    with pytest.raises(InvalidInput, match=message):
        StaffModel(log)
