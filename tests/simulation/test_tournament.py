import json
from datetime import timedelta
from random import Random

import pytest
from click.testing import CliRunner

from engine_ext.cli import main
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.logs import LogOptions, write_log
from engine_ext.routing.plan import ROUTERS
from engine_ext.simulation import Simulator
from engine_ext.simulation.replay import NEXT, PHASES, PROCESS, TimedLog, options_for
from engine_ext.simulation.simulator import EPOCH
from engine_ext.simulation.tournament import run_tournament

DAY = 86400


def trace(name, activities, days):
    events = [
        Event(str(name), activity, EPOCH + timedelta(days=day))
        for activity, day in zip(activities, days, strict=True)
    ]
    return Trace(str(name), events)


def cases(pace, paths=("abc", "ac"), count=40):
    """They take between `pace` and twice as many days."""
    random = Random(pace)
    for number in range(count):
        path, took = paths[number % len(paths)], pace * random.uniform(1, 2)
        yield trace(number, path, [took * step / (len(path) - 1) for step in range(len(path))])


def test_times_come_from_the_same_past_and_else_from_the_same_transition():
    log = TimedLog("l", [trace(1, "abcd", [0, 1, 3, 6]), trace(2, "acdcd", [0, 10, 30, 35, 42])])

    def samples(path):
        draws = [[s / DAY for s in log.sample(tuple(path), Random(seed))] for seed in range(40)]
        return [set(column) for column in zip(*draws, strict=True)]

    assert samples("abcd") == [{0}, {1}, {2}, {3}]
    assert samples("abcdcd") == [{0}, {1}, {2}, {3}, {5}, {3, 20, 7}]
    assert [log.allows(tuple(path)) for path in ("ab", "abcdc", "ad", "bc")] == [1, 1, 0, 0]


def test_a_version_runs_its_log_s_transitions_and_no_others():
    odd = 'it\'s "é" <b>\n'
    log = TimedLog("l", [trace(1, ["a", odd, odd, "c"], range(4))])
    with Simulator() as simulator:
        engine = simulator.engine
        engine.deploy(("l.bpmn", log.to_bpmn()))
        case = engine.start(PROCESS, {NEXT: "a"})
        for following in (odd, odd, "c"):
            case = engine.complete(case.tasks[0].id, {NEXT: following})
        assert case.tasks[0].name == "c"
        assert engine.complete(case.tasks[0].id, {NEXT: "a"}).status == "completed"


@pytest.mark.parametrize("router", ROUTERS)
def test_the_fastest_wins_under_any_router(router):
    logs = [TimedLog(str(pace), cases(pace)) for pace in (6, 2, 5)]
    result = run_tournament(logs, router=router)
    assert [(r.incumbent.version, r.challenger.version, r.winner) for r in result.rounds] == [
        ("P1", "P2", "P2"),
        ("P2", "P3", "P2"),
    ]
    assert 2 * DAY <= result.rounds[0].challenger.median_seconds <= 4 * DAY


def test_traces_that_do_not_conform_are_counted_and_do_not_harm_the_version():
    logs = [cases(2, ["abc"]), cases(3), cases(9, ["abc", "ac", "ac", "xc"], 120)]
    result = run_tournament([TimedLog("l", log) for log in logs], router="split")
    assert result.entrants[0].conforming == [1, 0.5, 0.25]
    first = result.rounds[0]
    assert sum(s.all_requests + s.left_out for s in (first.incumbent, first.challenger)) == 120
    assert first.incumbent.left_out > first.incumbent.all_requests
    assert first.winner == "P1"


@pytest.mark.parametrize(
    ("logs", "complaint"),
    [
        ([cases(1)], "at least two logs"),
        ([cases(1), []], "has no cases"),
        ([cases(1), [Trace("1", [Event("1", "a", None)])]], "lacks timestamps"),
        ([cases(1), cases(2), cases(3, ["xy"])], "No replayed case conforms to P1"),
    ],
)
def test_unusable_logs_are_refused(logs, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        run_tournament([TimedLog("l", log) for log in logs])


def test_the_command_prints_the_three_tables(tmp_path):
    files = [str(tmp_path / f"{pace}.csv") for pace in (5, 1)]
    for file, pace in zip(files, (5, 1), strict=True):
        write_log(file, cases(pace))
    text = CliRunner().invoke(main, ["tournament", *files]).output
    assert all(words in text for words in ("Table 5", "Table 6", "Table 7", "P2 wins"))
    result = CliRunner().invoke(main, ["tournament", *files, "--cases", "30", "--json"])
    [played] = json.loads(result.output)["rounds"]
    assert played["incumbent"]["requests"] + played["challenger"]["requests"] == 30


def test_the_permit_logs_give_the_paper_s_table_5(shared_data):
    files = [shared_data / "logs" / f"bpic2015_{number}.xes.gz" for number in range(1, 6)]
    assert options_for(files[:2], LogOptions()) == PHASES
    assert options_for(files, LogOptions(activity="action_code")).where == ()
    counts = [len(TimedLog.read(file, PHASES).paths) for file in files]
    assert counts == [1199, 830, 1409, 1051, 1155]
