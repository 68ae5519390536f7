import json

import pytest
from click.testing import CliRunner

from engine_ext.cli import main
from engine_ext.logs import write_log
from tests.mining.logs import traces
from tests.mining.test_paper import INITIAL, NEW, UPDATED

LOG = traces(INITIAL + NEW + UPDATED)
ROWS = [
    f"{event.case},{event.activity},{event.time.isoformat()},{event.participant}\n"
    for trace in LOG
    for event in trace.events
]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log("all.xes", LOG)


def run(line):
    return CliRunner().invoke(main, ["mine", *line.split()], catch_exceptions=False)


def mine(line):
    result = run(f"{line} --json --changes")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def table(folder, rows):
    (folder / "piece.csv").write_text("case,activity,timestamp,resource\n" + "".join(rows))
    return "piece.csv"


def test_the_json_has_the_fixed_shape(tmp_path):
    found = mine("all.xes --bpmn out.bpmn --svg out.svg --check all.xes --retirement paper")
    assert (found["cases"], found["events"]) == (57, 229)
    assert found["activities"][1].items() >= {"name": "BR2", "participants": ["finApp"]}.items()
    first = {"source": "BR1", "target": "BR2", "count": 57, "confidence": 57 / 58}
    assert found["edges"][0].items() >= first.items()
    assert [(e["source"], e["target"]) for e in found["retired"]] == [
        ("BR2", "BR3"),
        ("BR3", "BR6"),
    ]
    assert found["conformance"]["fitting"] == 57 - 6
    assert "userTask" in (tmp_path / "out.bpmn").read_text()
    assert (tmp_path / "out.svg").read_text().startswith("<svg")


def test_the_report_tells_what_was_retired():
    output = run("all.xes --changes --check all.xes").output
    for words in ("57 cases", "BR2 → BR3", "Task BR3 retired", "51 of 57 cases fit"):
        assert words in output


def test_xes_pieces_add_up():
    for piece in range(10):
        write_log("piece.xes", LOG[piece::10])
        found = mine("piece.xes --state state")
    assert found == mine("all.xes")


@pytest.mark.parametrize("repeated", [0, 9, len(ROWS)])
def test_tables_may_cut_cases_in_two_and_overlap(tmp_path, repeated):
    for end in range(23, 231, 23):
        found = mine(f"{table(tmp_path, ROWS[max(end - 23 - repeated, 0) : end])} --state state")
    assert found == mine("all.xes")


def test_a_file_mined_twice_counts_once():
    assert mine("all.xes --state state") == mine("all.xes --state state")
    assert "mined before" in run("all.xes --state state").stderr


def test_idle_cases_leave_the_state(tmp_path):
    log = table(tmp_path, ROWS)
    assert mine(f"{log} --state all") == mine(f"{log} --state few --idle P2D")
    assert (tmp_path / "few").stat().st_size < (tmp_path / "all").stat().st_size


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cut.xes --state state", "cut.xes"),
        ("piece.csv --state state", "from before those already mined"),
        ("all.xes --state state --svg nowhere/map.svg", "no folder"),
        ("all.xes --state cut.xes", "not a miner's saved state"),
        ("all.xes --bpmn all.xes", "overwritten"),
        ("all.xes --state state --dependency 7", "from 0 to 1"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(tmp_path, line, message):
    mine(f"{table(tmp_path, ROWS[2:])} --state state")
    table(tmp_path, ROWS[:2])
    (tmp_path / "cut.xes").write_bytes((tmp_path / "all.xes").read_bytes()[:-500])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(line)
    assert result.exit_code == 1
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("state", ["", "--state state"])
def test_unfinished_cases_make_no_end_once_the_ends_are_named(tmp_path, state):
    paths = enumerate(["abc", "ab"] * 10)
    rows = [f"{n},{a},2030-01-0{day},kim\n" for n, path in paths for day, a in enumerate(path, 1)]
    log = table(tmp_path, rows)
    assert mine(log)["ends"] == ["b", "c"]
    found = mine(f"{log} --end c {state}")
    assert (found["cases"], found["ends"]) == (20, ["c"])


@pytest.mark.parametrize(
    ("flags", "marked"),
    [("", False), ("--changes", True), ("--state state", True), ("--retirement sound", True)],
)
def test_only_a_map_that_follows_change_marks_what_was_retired(tmp_path, flags, marked):
    run(f"all.xes --svg out.svg {flags}")
    drawn = (tmp_path / "out.svg").read_text()
    assert ">BR3<" in drawn
    assert ("retired" in drawn, "stroke-dasharray" in drawn) == (marked, marked)
