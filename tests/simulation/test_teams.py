"""Scenarios whose cases queue for shared people."""

import json
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise
from statistics import fmean
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.queues_quality import erlang_wait, one_queue, waits_in_hours
from engine_ext.cli import main
from engine_ext.core.errors import InvalidInput
from engine_ext.diagrams import Diagram
from engine_ext.logs import read_log, write_log
from engine_ext.simulation import Play, Simulator, load_scenario
from engine_ext.simulation.rehearsal import run_once
from engine_ext.simulation.simulator import EPOCH
from engine_ext.staff import QueueReplay, ReplayCase, ReplayTask, StaffModel, summarise_teams
from tests.simulation.helpers import HEAD, one_task, traces_of, write_scenario

HOURS = HEAD + 'unit = "PT1H"\n'
KIM = 'teams.desk = { people = "Kim", tasks = "*" }\n'


def two_tasks():
    diagram = Diagram("claim")
    tasks = (diagram.add("userTask", name) for name in ("Check", "Decide"))
    diagram.chain(diagram.add("startEvent"), *tasks, diagram.add("endEvent"))
    return diagram


def hour(moment):
    return (moment - EPOCH) / timedelta(hours=1)


def worked(traces):
    """Who did each task, from when to when, in hours."""
    tasks = (task for trace in traces for task in trace.activities)
    return [(t.participant, t.started and hour(t.started), hour(t.time)) for t in tasks]


def play(folder, cases, *acts, version=None):
    """Each act is an hour, and what is then done to the engine."""
    with Simulator() as simulator:
        Play(simulator, load_scenario(folder)).schedule(range(1, cases + 1), version=version)
        for at, act in acts:
            simulator.at(EPOCH + timedelta(hours=at), partial(act, simulator.engine))
        simulator.run()
        return worked(simulator.engine.log.traces("claim"))


def test_erlangs_formula_gives_the_textbook_values():
    assert erlang_wait(1, 0.5) == pytest.approx(1)  # ρ / (1 − ρ)
    assert erlang_wait(2, 0.5) == pytest.approx(1 / 3)  # ρ² / (1 − ρ²)


def test_waits_are_those_of_an_m_m_c_queue(tmp_path):
    run = run_once(one_queue(tmp_path, people=2, load=0.5), cases=800, seed=1)
    # Three standard errors. Two separate queues would give 1, and three people 0.05.
    assert fmean(waits_in_hours(run)) == pytest.approx(1 / 3, abs=0.2)
    [team] = run.teams
    assert team.load == pytest.approx(0.5, abs=0.08)
    assert team.mean_wait_seconds == pytest.approx(3600 * fmean(waits_in_hours(run)))


OFFICE = """
arrivals.exponential = 2.2
calendar = { zone = "Europe/Amsterdam", hours = "Mon-Fri 09:00-17:00" }
tasks.Check.duration.uniform = [0.4, 1]
tasks.Decide.duration.uniform = [0.1, 0.5]
teams.desk = { people = ["Kim", "Lee"], tasks = "Check" }
teams.board = { size = 1, tasks = "Decide", hours = "Mon-Thu 08:00-16:00" }
"""


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    """Its cases run into summer time."""
    folder = write_scenario(tmp_path_factory.mktemp("office"), HOURS + OFFICE, two_tasks())
    with Simulator(start=datetime(2030, 3, 4, tzinfo=UTC)) as simulator:
        Play(simulator, load_scenario(folder)).schedule(range(1, 601))
        simulator.run()
        return list(simulator.office.seats.values()), list(simulator.engine.log.traces("claim"))


def test_the_staff_model_learns_the_teams_and_hours_back(office, tmp_path):
    write_log(tmp_path / "log.csv", office[1])
    for traces in (office[1], read_log(tmp_path / "log.csv")):
        model = StaffModel(traces, ZoneInfo("Europe/Amsterdam"))
        teams = sorted((team.members, team.activities) for team in summarise_teams(model))
        assert teams == [(["Kim", "Lee"], ["Check"]), (["board 1"], ["Decide"])]
        for team in model.roster.teams:
            days, opens, closes = (5, 9, 17) if len(team.members) == 2 else (4, 8, 16)
            week = team.week.reshape(7, 24, -1)
            inside = week[:days, opens:closes]
            # An hour in which no task ever came, as late on Thursdays, cannot be told from closed.
            assert inside.sum() == week.sum() >= inside.size - 4


def test_the_staff_models_replay_gives_the_same_durations(office):
    seats, traces = office
    hours = {seat.name: seat.hours for seat in seats}

    def work(task):
        start, end = np.array([[task.started.timestamp()], [task.time.timestamp()]])
        return hours[task.participant].between(start, end).item()

    cases = [
        ReplayCase((ReplayTask("Check", (), work(check)), ReplayTask("Decide", (0,), work(decide))))
        for check, decide in (trace.activities for trace in traces)
    ]
    arrivals = np.array([trace.started.timestamp() for trace in traces])
    replayed = QueueReplay(seats, cases).run(arrivals, np.arange(len(cases))).durations
    assert replayed == pytest.approx([(t.ended - t.started).total_seconds() for t in traces], abs=1)


def test_work_pauses_for_lunch_nights_and_holidays(tmp_path):
    calendar = '[calendar]\nhours = "Mon-Fri 9-12 13-17"\nholidays = "NL"\nclosed = [2030-01-03]'
    write_scenario(tmp_path, HOURS + KIM + "tasks.review.duration = 5\n" + calendar)
    # The cases come on New Year's Day, a Tuesday.
    assert play(tmp_path, 2) == [("Kim", 24 + 9, 24 + 15), ("Kim", 24 + 15, 72 + 12)]


def test_versions_share_the_people_and_one_may_jump_the_queue(tmp_path):
    jumper = 'versions.B = { files = "a.bpmn", tasks.review = { priority = 1, duration = 1 } }\n'
    write_scenario(tmp_path, HOURS + KIM + jumper + "tasks.review.duration = 5")
    done = play(tmp_path, 3, version=lambda number: "AAB"[number - 1])
    assert done == [("Kim", 1, 6), ("Kim", 7, 12), ("Kim", 6, 7)]


@pytest.mark.parametrize(
    ("act", "expected"),
    [
        (lambda engine: engine.cases.set_priority(3, 5), [(1, 6), (11, 16), (6, 11)]),
        (lambda engine: engine.cases.cancel(2), [(1, 6), (6, 11)]),
        (lambda engine: engine.cases.suspend(2), [(1, 6), (6, 11)]),
    ],
)
def test_the_queue_follows_what_is_done_to_a_waiting_case(tmp_path, act, expected):
    write_scenario(tmp_path, HOURS + KIM + "tasks.review.duration = 5")
    assert play(tmp_path, 3, (4, act)) == [("Kim", *times) for times in expected]


def test_a_reassigned_task_goes_to_that_person(tmp_path):
    spare = "teams.spare.people.Lee.pace = 2\n"
    write_scenario(tmp_path, HOURS + KIM + spare + "tasks.review.duration = 5")

    def reassign(engine):
        engine.tasks.assign(engine.instance(2).tasks[0].id, "Lee")

    assert play(tmp_path, 3, (3, reassign)) == [("Kim", 1, 6), ("Lee", 3, 13), ("Kim", 6, 11)]


def test_a_timer_takes_the_task_out_of_hand_or_queue(tmp_path):
    diagram = one_task()
    late = diagram.add("boundaryEvent", attributes={"attachedToRef": "review"}, timer="PT4H")
    diagram.connect(late, diagram.add("endEvent"))
    work = 'tasks.review.duration.expression = "9 if case_number < 3 else 0.5"'
    write_scenario(tmp_path, HOURS + KIM + work, diagram)
    assert play(tmp_path, 3) == [("Kim", 6, 6.5)]


def test_a_person_in_two_teams_does_one_thing_at_a_time(tmp_path):
    teams = """tasks."*".duration.exponential = 0.7
    teams.a = { people = ["Kim", "Lee"], tasks = "check" }
    teams.b = { people = "Kim", tasks = "decide" }"""
    done = worked(traces_of(write_scenario(tmp_path, HOURS + teams, two_tasks()), 40))
    kims = sorted(times for who, *times in done if who == "Kim")
    assert len(kims) > 40
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(kims))


def test_four_eyes_keep_two_tasks_apart(tmp_path):
    rule = (
        b'name="Decide"><bpmn:extensionElements><camunda:properties><camunda:property '
        b'name="fourEyes" value="check"/></camunda:properties></bpmn:extensionElements>'
    )

    def done_by(size):
        team = f'teams.desk = {{ size = {size}, tasks = "*" }}\ntasks."*".duration.exponential = 1'
        write_scenario(tmp_path, HOURS + team)
        xml = two_tasks().to_xml(layout=False).replace(b'name="Decide">', rule)
        (tmp_path / "a.bpmn").write_bytes(xml)
        return [{task.participant for task in t.activities} for t in traces_of(tmp_path, 20)]

    assert done_by(2) == [{"desk 1", "desk 2"}] * 20
    with pytest.raises(InvalidInput, match="leaves nobody to do 'Decide'"):
        done_by(1)


@pytest.mark.parametrize(
    ("more", "second"),
    [
        ('teams.desk.records = "claims"', ("Kim", 6, 11)),
        ('teams.desk.records = "names"', ("Kim", None, 11)),
        ('teams.desk.records = "nothing"', (None, None, 11)),
        ("tasks.review.delay = 2", ("Kim", 8, 13)),
        ('tasks.review.team = ""', (None, None, 7)),
        ('tasks.review.team = "other"\nteams.other.size = 2', ("other 2", 2, 7)),
        ('tasks.review.participant = "Lee"\nteams.other.people = ["Ada", "Lee"]', ("Lee", 6, 11)),
    ],
)
def test_settings_of_teams_and_tasks(tmp_path, more, second):
    desk = 'teams.desk.people = "Kim"\nteams.desk.tasks = "*"\ntasks.review.duration = 5\n'
    assert play(write_scenario(tmp_path, HOURS + desk + more), 2)[1] == second


def test_a_run_may_stop_while_cases_queue(tmp_path):
    write_scenario(tmp_path, HOURS + KIM + "tasks.review.duration = 5")
    with Simulator() as simulator:
        Play(simulator, load_scenario(tmp_path)).schedule(range(1, 4))
        simulator.run(EPOCH + timedelta(hours=4))
        assert [task.assignee for task in simulator.engine.tasks.list()] == ["Kim", None, None]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("teams.a.tasks = '*'", "teams.a: give either people"),
        ("teams.a.size = 0", "teams.a.size: must be at least 1"),
        ("teams.a.size = 600\nteams.b.size = 600", "up to 1,000 people"),
        ("teams.a.people = []", "teams.a.people: name at least one"),
        ("teams.a.people = ['Kim', 'kim']", "one person"),
        ("teams.a = { size = 1, tasks = 'reviw' }", "teams.a.tasks: no such element.*review"),
        ("teams.a = { size = 1, hours = 'all day' }", "teams.a.*no working hours"),
        ("teams.a = { size = 1, records = 'all' }", "teams.a.records"),
        ("teams.a.size = 1\ncalendar.zone = 'Mars'", "calendar: .*Mars"),
        ("teams.a.size = 1\ntasks.review.team = 'b'", "no team 'b'"),
        ("calendar.hours = 'Mon 9-17'", "only teams keep hours"),
        ("teams.a.people.Kim.pace = 2\nteams.b.people = 'Kim'", "Kim is in another team"),
    ],
)
def test_mistakes_name_their_place(tmp_path, text, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        traces_of(write_scenario(tmp_path, HEAD + text), 1)


def run(*line):
    return CliRunner().invoke(main, list(map(str, line)))


def test_simulate_reports_load_and_waits(tmp_path):
    write_scenario(tmp_path, HOURS + KIM + "cases = 5\ntasks.review.duration = 2")
    [outcome] = json.loads(run("simulate", tmp_path, "--json").stdout)["outcomes"]
    # Kim works from hour 1 on, and the last case comes at 5. They wait for 0 to 4 hours.
    assert outcome["teams"] == [
        {"team": "desk", "people": 1, "load": 0.8, "mean_wait_seconds": 7200}
    ]
    assert "may grow without end" in run("simulate", tmp_path, "--cases", 50).stdout


def test_a_tournaments_versions_share_the_teams(tmp_path):
    write_scenario(tmp_path, HOURS + KIM + "arrivals = 9\ntasks.review.duration = 3")
    traces = traces_of(tmp_path, 10)
    write_log(log := tmp_path / "log.csv", traces)
    line = ["tournament", log, log, "--every", "PT1H", "--router", "split", "--teams", tmp_path]
    [played] = json.loads(run(*line, "--json").stdout)["rounds"]
    sides = [played["incumbent"], played["challenger"]]
    # One person needs 3 hours for each of 20 hourly cases, so the nth takes 3 + 2 (n − 1).
    assert sum(side["requests"] * side["mean_seconds"] for side in sides) == pytest.approx(
        440 * 3600
    )

    for trace in traces:
        trace.events = trace.activities
        trace.events[0].started = trace.events[0].participant = None
    write_log(log, traces)
    assert "does not show how much work 'Review' is" in " ".join(run(*line).output.split())
