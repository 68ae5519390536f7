import json

import pytest
from click.testing import CliRunner

from engine_ext.cli import main
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.resources import data_folder
from engine_ext.logs import LogOptions, read_log
from tests.history.logs import counts, history
from tests.logs.files import paths, utc, xes_event, xes_log, xes_trace


def test_a_log_becomes_history_oldest_case_first(engine, log):
    result = engine.imports.add("p", log("NA a 5", "007 a 1", "007 b 2"), version="old", by="kim")
    assert counts(result) == {"cases": 2, "events": 3}
    assert list(history(engine).items()) == [("007", ("ab", 2)), ("NA", ("a", 5))]
    case = engine.cases.by_key("p", "007")
    assert (case.origin, case.status, case.version) == ("import", "completed", "old")
    assert (case.started_at, case.variables) == (utc(2024, 3, 1), {"region": "north", "day": 2})
    assert [(e.kind, e.participant, e.data) for e in engine.history(case.id)] == [
        ("start", None, {"region": "north"}),
        ("task", "kim", {"day": 1}),
        ("task", "kim", {"day": 2}),
        ("end", None, {}),
    ]
    assert (engine.audit.list()[0].action, engine.audit.list()[0].by) == ("log imported", "kim")


def test_followers_see_an_import_but_hooks_do_not(engine, log):
    followed, hooked = [], []
    engine.hooks.follow("test")(followed.extend)
    engine.hooks.checkpoint(lambda case, event: hooked.append(event))
    engine.hooks.end(hooked.append)
    engine.imports.add("p", log("1 a 1"))
    engine.run_due()
    assert ([event.kind for event in followed], hooked) == (["start", "task", "end"], [])


def test_imported_extended_and_posted_cases_are_measured_and_mined(engine, log):
    engine.imports.add("p", log("1 a 1", "1 b 2"))
    engine.ppis.define("p", "days", measure="duration", better="lower", target="P9D")
    engine.run_due()
    engine.imports.add("p", log("1 a 1", "1 b 2", "1 c 4"))
    engine.posting.post("p", "2", "a", time=utc(2024, 3, 1))
    engine.posting.post("p", "2", "b", time=utc(2024, 3, 6), end=True)
    engine.run_due()
    counts = {(edge.source, edge.target): edge.count for edge in engine.mining.model("p").edges}
    assert counts == {("a", "b"): 2, ("b", "c"): 1}
    (figures,) = engine.ppis.summary("p", "days").versions
    assert (figures.measured, figures.mean) == (2, (3 + 5) / 2 * 86_400)


def test_importing_twice_adds_nothing(engine, log):
    path = log(*(f"{case} {name} 1" for case in range(600) for name in "aa"))
    assert counts(engine.imports.add("p", path)) == {"cases": 600, "events": 1200}
    before = list(engine.log.traces("p"))
    assert counts(engine.imports.add("p", path)) == {"unchanged": 600}
    assert list(engine.log.traces("p")) == before


def test_a_longer_export_adds_only_what_is_new(engine, log):
    first = "1 a 1", "1 b 2", "2 a 1"
    engine.imports.add("p", log(*first))
    result = engine.imports.add("p", log(*first, "1 b 2", "1 c 4", "3 a 5"))
    assert counts(result) == {"cases": 1, "events": 3, "extended": 1, "unchanged": 1}
    assert history(engine) == {"1": ("abbc", 4), "2": ("a", 1), "3": ("a", 5)}
    case = engine.cases.by_key("p", "1")
    assert case.variables["day"] == 4
    assert [event.kind for event in engine.history(case.id)].count("end") == 1
    assert counts(engine.imports.add("p", log(*first))) == {"unchanged": 2}


def test_the_next_periods_export_continues_a_case(engine, log):
    engine.imports.add("p", log("1 a 1"))
    engine.imports.add("p", log("1 b 9"))
    assert history(engine) == {"1": ("ab", 9)}


def test_a_backdated_event_takes_its_place(engine, log):
    engine.imports.add("p", log("1 b 2", "1 d 4"))
    engine.imports.add("p", log("1 a 1", "1 b 2", "1 c 3", "1 d 4"))
    assert history(engine) == {"1": ("abcd", 4)}
    assert engine.cases.by_key("p", "1").started_at == utc(2024, 3, 1)


@pytest.mark.parametrize("other", ["2 a 20", "2 x 2"])
def test_another_log_with_the_same_ids_needs_a_prefix(engine, log, other):
    engine.imports.add("p", log("2 a 3"))
    many = [f"n{case} a 1" for case in range(600)]  # written before the clash is found
    with pytest.raises(Conflict, match="another case '2'"):
        engine.imports.add("p", log(*many, other))
    assert history(engine) == {"2": ("a", 3)}
    engine.imports.add("p", log(other), key_prefix="B-")
    assert list(history(engine)) == ["2", "B-2"]


def test_a_case_that_reaches_no_end_stays_open_until_it_does(engine, log):
    rows = "1 a 1", "1 z 2", "2 a 1", "3 a 1"
    with pytest.raises(InvalidInput, match="No case in the log reaches y"):
        engine.imports.add("p", log(*rows), end_activities=["y"])
    engine.posting.set_ending("p", ["z"])
    engine.imports.add("p", log(*rows))
    assert history(engine) == {"1": ("az", 2), "2": ("a", None), "3": ("a", None)}
    engine.imports.add("p", log(*rows, "2 z 7"))
    engine.posting.post("p", "3", "z", time=utc(2024, 3, 8))
    assert history(engine) == {"1": ("az", 2), "2": ("az", 7), "3": ("az", 8)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (xes_log(xes_trace("1", xes_event("a")) * 3000)[:-20], "cut off"),
        (xes_log(xes_trace("1", xes_event("a", time=""))), "needs times"),
        (xes_log(xes_trace("1" * 300, xes_event("a"))), "1 to 200 characters"),
    ],
    ids=["cut", "untimed", "long"],
)
def test_a_bad_file_leaves_nothing_behind(engine, tmp_path, content, message):
    (tmp_path / "log.xes").write_text(content)
    with pytest.raises(InvalidInput, match=message):
        engine.imports.add("p", tmp_path / "log.xes")
    assert engine.processes.list() == []


@pytest.mark.parametrize("name", ["out.xes", "out.csv"])
def test_live_cases_read_back_from_an_export_as_they_are_in_the_engine(engine, tmp_path, name):
    engine.deploy(data_folder("bpmn") / "helicopter" / "a.bpmn", label="A")
    for key in (None, "7"):
        case = engine.start("helicopter", {"zip": "007", "tags": ["x"], "n": 1.0}, key=key)
        for _ in range(2):
            case = engine.complete(case.tasks[0].id, {"passed": True, "branch": "=x"}, by="kim")
    engine.exports.write("helicopter", tmp_path / name)

    live = list(engine.log.traces("helicopter"))
    for trace in live:
        trace.events, trace.case = trace.activities, trace.key or trace.case
        for event in trace.events:
            event.case, event.process, event.position = trace.case, None, 0
    assert list(read_log(tmp_path / name)) == live
    assert counts(engine.imports.add("helicopter", tmp_path / name)) == {"unchanged": 2}
    engine.imports.add("copy", tmp_path / name)
    copies = [(trace.key, trace.version, trace.status) for trace in engine.log.traces("copy")]
    assert copies == [(f"#{live[0].case}", "A", "running"), ("7", "A", "running")]


def test_an_export_of_nothing_known_is_refused(engine, log, tmp_path):
    engine.imports.add("p", log("1 a 1"))
    with pytest.raises(NotFound, match="no process 'q'"):
        engine.exports.write("q", tmp_path / "out.csv")
    with pytest.raises(NotFound, match="version 'B'"):
        engine.exports.write("p", tmp_path / "out.csv", version="B")


def test_the_commands(log, tmp_path):
    def run(*arguments):
        common = ["--process", "p", "--db", str(tmp_path / "cli.db")]
        return CliRunner().invoke(main, [*map(str, arguments), *common])

    path = log("007 a 1", "007 b 2", "007 x 3")
    imported = run("import", path, "--where", "activity!=x", "--timezone", "Asia/Tokyo", "--json")
    assert json.loads(imported.stdout)["events"] == 2
    assert "Cases: 1. Events: 2." in run("export", tmp_path / "out.xes.gz").stdout
    (trace,) = read_log(tmp_path / "out.xes.gz")
    assert (paths([trace]), trace.started) == ({"007": "ab"}, utc(2024, 2, 29, 15))
    refused = run("import", path, "--case", "ticket")
    assert (refused.exit_code, "no column 'ticket'" in refused.stderr) == (1, True)


def test_end_activities_that_were_forgotten_can_be_named_in_a_second_import(engine, log):
    path = log("1 a 1", "1 z 2", "2 a 3")
    engine.imports.add("p", path)
    assert counts(engine.imports.add("p", path, LogOptions(end=("z",)))) == {
        "extended": 1,
        "unchanged": 1,
        "reopened": 1,
    }
    assert history(engine) == {"1": ("az", 2), "2": ("a", None)}
    assert counts(engine.imports.add("p", path, LogOptions(end=("z",)))) == {"unchanged": 2}
    engine.run_due()
    assert [(a.name, a.count, a.ends) for a in engine.mining.model("p").activities] == [
        ("a", 2, 0),
        ("z", 1, 1),
    ]
