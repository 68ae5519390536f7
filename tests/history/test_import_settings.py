"""A second import: what it inherits, what it may not change unasked, and what it says."""

import pytest

from engine_ext import Conflict, Engine, InvalidInput
from engine_ext.logs import LogOptions, read_log
from tests.history.logs import counts, everything, history
from tests.logs.files import utc
from tests.runtime.models import ENDS, PAID, chain, event, finish, model, snapshot, tasks

ROWS = "1 Open 1", "1 Close 2", "2 Open 3", "3 Open 3", "3 Reject 4"
AS_IMPORTED = {"1": ("OpenClose", 2), "2": ("Open", None), "3": ("OpenReject", 4)}


def test_the_settings_are_remembered_until_others_are_given(engine, log):
    options = LogOptions(end=("Close", "Reject"), timezone="Asia/Tokyo", where=("activity!=x",))
    engine.imports.add("p", log(*ROWS), options, key_prefix="T")
    again = engine.imports.add("p", log(*ROWS, "4 Open 9", "4 x 10"))
    assert counts(again) == {"cases": 1, "events": 1, "unchanged": 3, "open": 1}
    assert again.remembered.keys() == {"end", "timezone", "where", "key_prefix"}
    assert engine.cases.by_key("p", "T4").started_at == utc(2024, 3, 8, 15)
    engine.imports.add("p", log("5 Open 9"), LogOptions(timezone="UTC"))
    assert engine.cases.by_key("p", "T5").started_at == utc(2024, 3, 9)
    assert engine.imports.settings("p").end_activities == ("Close", "Reject")
    engine.imports.add("p", log("6 x 9"), fresh=True)
    assert history(engine)["6"] == ("x", 9)


def test_a_file_of_another_kind_is_told_why_it_cannot_be_read(engine, log, tmp_path):
    (tmp_path / "own.csv").write_text("ticket,activity,time\n9,a,2024-03-01\n")
    engine.imports.add("p", tmp_path / "own.csv", LogOptions(case="ticket"))
    with pytest.raises(InvalidInput, match=r"no column 'ticket'.*last import's settings.*--fresh"):
        engine.imports.add("p", log("1 a 1"))


def test_a_prefix_is_not_inherited_where_sources_differ(engine, log):
    engine.imports.add("p", log("1 a 1"))
    engine.imports.add("p", log("1 b 5"), key_prefix="B-")
    assert counts(engine.imports.add("p", log("1 a 1"))) == {"unchanged": 1}


@pytest.mark.parametrize("ends", [["Clsoe"], ["Close", "Rejcet"], ["nothing"]])
def test_a_mistyped_end_activity_is_refused(engine, log, ends):
    engine.imports.add("p", log(*ROWS), end_activities=["close", "Reject"])
    with pytest.raises(InvalidInput, match=f"reaches {ends[-1]}"):
        engine.imports.add("p", log(*ROWS), end_activities=ends)
    assert history(engine) == AS_IMPORTED


def test_other_end_activities_reopen_no_case_that_reached_an_earlier_one(engine, log):
    engine.posting.set_ending("p", ["Close", "Reject"])
    engine.imports.add("p", log(*ROWS))
    engine.posting.set_ending("p", ["Clsoe"])
    assert engine.imports.add("p", log(*ROWS)).unknown_ends == ["Clsoe"]
    engine.imports.add("p", log(*ROWS), end_activities=["Reject", "Withdraw"])
    assert history(engine) == AS_IMPORTED


def test_an_unknown_end_activity_reopens_nothing(engine, log):
    engine.imports.add("p", log(*ROWS))
    engine.posting.set_ending("p", ["Clsoe"])
    with pytest.raises(InvalidInput, match="would be reopened"):
        engine.imports.add("p", log(*ROWS))


def test_open_cases_whose_end_activities_were_never_noted_are_not_completed(engine, log):
    engine.imports.add("p", log(*ROWS), end_activities=["Close", "Reject"])
    engine.db.execute("DELETE FROM imports")  # as the first release left it
    with pytest.raises(Conflict, match="'2' of 'p' is open"):
        engine.imports.add("p", log(*ROWS))
    assert engine.imports.add("p", log(*ROWS), fresh=True).ended == 1


def test_a_dry_run_says_what_the_import_then_does(engine, log):
    engine.imports.add("p", log(*ROWS), end_activities=["Close", "Reject"])
    path, before = log(*ROWS, "2 close 5", "1 Open 6", "4 Open 7"), snapshot(engine)
    planned = engine.imports.add("p", path, dry_run=True)
    assert snapshot(engine) == before
    changed = {"cases": 1, "events": 3, "extended": 2, "unchanged": 1, "open": 1, "ended": 1}
    assert counts(planned) == counts(engine.imports.add("p", path)) == changed
    assert (planned.merged, planned.id) == ({"Close": ["close"]}, None)


@pytest.mark.parametrize(
    ("told", "corrected"),
    [
        (["1 a 2", "1 b 5", "1 c 6"], 1),
        (["1 a 1", "1 b 4", "1 c 6"], 1),
        (["1 a 3", "1 b 4", "1 c 6"], 1),
        (["1 a 2", "1 b 4", "1 c 5"], 1),
        (["1 a 12", "1 b 14", "1 c 16"], 3),
        (["1 b 12", "1 a 14", "1 c 16"], 3),
        (["1 a 2", "1 x 4", "1 c 6"], 1),
        (["1 x 2", "1 y 4", "1 z 6"], 3),
        (["1 a 2", "1 b 5", "1 c 6", "1 d 9"], 1),
    ],
    ids=str,
)
def test_a_log_that_tells_a_case_otherwise_never_doubles_it(engine, log, clock, told, corrected):
    with Engine(":memory:", clock=clock) as oracle:
        oracle.imports.add("p", log(*told))
        for each in (oracle, engine):
            each.processes.ensure("p")
            each.ppis.define("p", "days", measure="duration", better="lower")
        first = engine.imports.add("p", log("1 a 2", "1 b 4", "1 c 6"))
        stored = everything(engine)
        with pytest.raises(Conflict, match="--correct"):
            engine.imports.add("p", log(*told))
        result = engine.imports.add("p", log(*told), correct=True)
        assert result.corrected == corrected
        assert everything(engine) == everything(oracle)
    engine.imports.undo("p", result.id)
    assert everything(engine) == stored
    assert engine.imports.undo("p", first.id).removed == 1


def test_an_export_that_overlaps_the_last_continues_a_loop(engine, log):
    engine.imports.add("p", log("1 a 1", "1 b 2"))
    assert engine.imports.add("p", log("1 b 2", "1 a 3")).corrected == 0
    assert history(engine) == {"1": ("aba", 3)}


def test_activities_take_the_spelling_that_the_process_knows(engine, log, tmp_path):
    engine.deploy(chain("a"))
    engine.imports.add("p", log("1 Check 1"))
    merged = engine.imports.add("p", log("1 CHECK 1", "2 check 2", "2 taskA 3")).merged
    assert merged == {"Check": ["CHECK", "check"], "Task a": ["taskA"]}
    assert history(engine) == {"1": ("Check", 1), "2": ("CheckTask a", 3)}


def test_a_nul_is_not_stored_and_matches_again(engine, log):
    engine.imports.add("p", log("1 Che\0ck 1"))
    assert counts(engine.imports.add("p", log("1 Che\0ck 1"))) == {"unchanged": 1}
    assert history(engine) == {"1": ("Che\ufffdck", 1)}


@pytest.mark.parametrize("name", ["out.csv", "out.xes"])
def test_an_export_names_each_case_once_and_keeps_the_keys(engine, tmp_path, name):
    start = event("startEvent", "message", "paid")
    engine.deploy(model(ENDS, start, tasks("a"), "start > a > end", "paid > a", roots=PAID))
    cases = [finish(engine, engine.messages.send("paid", {"n": n}, key="K")) for n in range(2)]
    cases.append(finish(engine, engine.start("p")))
    cases.append(finish(engine, engine.start("p", key=f"#{cases[2].id}")))
    cases += [finish(engine, engine.start("p", key=key)) for key in (str(cases[2].id), None)]
    engine.exports.write("p", tmp_path / name)
    names = ["K", "K#2", "#3#", "#3", "3", "6"]
    assert [trace.case for trace in read_log(tmp_path / name)] == names
    assert counts(engine.imports.add("p", tmp_path / name)) == {"unchanged": 6}
    assert engine.imports.add("copy", tmp_path / name).cases == 6
    for case in cases:
        engine.erasure.erase(case.id)
    assert counts(engine.imports.add("p", tmp_path / name)) == {"erased": 6}


def test_damage_stops_no_export_import_or_erasure(engine, log, tmp_path):
    engine.imports.add("p", log("1 a 1", "2 a 1"))
    engine.db.execute("UPDATE cases SET variables = '{broken'")
    engine.db.execute("UPDATE events SET data = '[broken' WHERE kind = 'task'")
    assert engine.exports.write("p", tmp_path / "out.xes").cases == 2
    assert next(read_log(tmp_path / "out.xes")).events[0].data == {"unreadable data": "[broken"}
    assert engine.imports.add("p", log("1 a 1", "1 b 2")).extended == 1
    engine.erasure.erase(engine.cases.by_key("p", "2").id)
    assert (history(engine), engine.incidents.list()) == ({"1": ("ab", 2)}, [])
