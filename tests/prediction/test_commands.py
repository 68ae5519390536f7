import csv
import io
import json
from collections import Counter
from datetime import datetime

import pytest
from click.testing import CliRunner
from lxml import etree
from msgspec.structs import replace

from benchmarks.prediction_world import log_at
from engine_ext.cli import main
from tests.prediction.parcels import DAY, START, is_late, parcels, prefix, write_csv

LATER = parcels(60, seed=2, start=START + 1000 * DAY)


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def rows(*arguments):
    return list(csv.DictReader(io.StringIO(run("predict", *arguments).stdout)))


@pytest.fixture
def log(tmp_path):
    return write_csv(tmp_path / "log.csv", LATER)


def test_train_says_what_it_chose_and_writes_a_model(log, tmp_path):
    quick = ("train", log, "--out", tmp_path / "model", "--members", 2, "--max-updates", 5)
    assert "Violation: ended_at > deadline (chosen for you" in run(*quick).stdout
    flags = ("--violation", "Repack occurs", "--adaptation-cost", 0.1, "--effectiveness", "0.8:0.4")
    card = json.loads(run(*quick, *flags, "--json").stdout)
    assert card == json.loads((tmp_path / "model" / "card.json").read_text())
    assert card["costs"] == {"adaptation": 0.1, "effectiveness": [0.8, 0.4], "penalty": 1}


def test_predict_writes_one_row_per_event_and_one_alarm_per_case(folder, log):
    table = rows(folder, log)
    assert ",".join(table[0]) == (
        "case,checkpoint,probability,reliability,alarm,next_activity,remaining_seconds"
    )
    assert [(row["case"], int(row["checkpoint"])) for row in table] == [
        (trace.case, at + 1) for trace in LATER for at in range(len(trace.events))
    ]
    assert table[-1]["next_activity"] == "[end]"
    assert set(Counter(row["case"] for row in table if row["alarm"] == "1").values()) == {1}
    assert {row["alarm"] for row in rows(folder, log, "--adaptation-cost", 2)} == {"0"}
    as_json = json.loads(run("predict", folder, log, "--json").stdout)
    assert [row["probability"] for row in as_json] == [float(row["probability"]) for row in table]


def test_later_events_in_the_file_change_no_earlier_row(folder, log, tmp_path):
    cut = write_csv(tmp_path / "cut.csv", [prefix(trace, 2) for trace in LATER])
    whole = [row for row in rows(folder, log) if int(row["checkpoint"]) <= 2]
    for early, late in zip(rows(folder, cut), whole, strict=True):
        for column, tolerance in (("probability", 1e-5), ("remaining_seconds", 2)):
            assert float(early.pop(column)) == pytest.approx(float(late.pop(column)), abs=tolerance)
        assert early == late


def test_another_letter_case_gives_the_same_rows(folder, log, tmp_path):
    shouted = tmp_path / "shouted.csv"
    shouted.write_text(log.read_text().upper())
    assert rows(folder, shouted) == rows(folder, log)


def test_what_the_model_misses_in_a_log_is_noted(folder, log):
    assert run("predict", folder, log).stderr == ""
    log.write_text(log.read_text().replace("deadline", "limit").replace("Ship", "Fly"))
    notes = run("predict", folder, log).stderr
    assert "the log lacks: deadline" in notes
    assert "does not know: Fly" in notes


NOW = LATER[30].started + DAY / 2


def test_as_of_writes_the_cases_that_are_open_then_whatever_follows(folder, log, tmp_path):
    table = rows(folder, log, "--as-of", NOW.isoformat())
    assert ",".join(table[0]) == "case,probability,expected_end,reasons"
    assert [row["case"] for row in table] == [t.case for t in LATER if t.started <= NOW < t.ended]
    assert all(datetime.fromisoformat(row["expected_end"]) >= NOW for row in table)
    assert any("zone is abroad" in row["reasons"] for row in table)
    cut = write_csv(tmp_path / "cut.csv", log_at(LATER, NOW))
    assert rows(folder, cut, "--as-of", f"{NOW:%d %b %Y %H:%M}", "--end", "Deliver") == table
    assert rows(folder, cut, "--as-of", NOW.isoformat()) == table  # it knows how cases end
    as_json = json.loads(run("predict", folder, log, "--as-of", NOW, "--json").stdout)
    assert [" | ".join(row["reasons"]) for row in as_json] == [row["reasons"] for row in table]


def test_as_of_says_when_no_case_is_open_or_the_time_is_none(folder, log):
    result = run("predict", folder, log, "--as-of", "2099-01-01")
    assert result.stdout == "case,probability,expected_end,reasons\n"
    assert "--end" in result.stderr
    for text in ("soon", "01/02/2033", "", "2033-13-01"):
        assert "is no time" in run("predict", folder, log, "--as-of", text, code=1).stderr


def test_a_case_id_stays_text_in_a_spreadsheet(folder, tmp_path):
    log = write_csv(tmp_path / "log.csv", [replace(LATER[0], case="=1+1")])
    assert rows(folder, log)[0]["case"] == "'=1+1"


def test_evaluate_prints_and_plots_the_cost_study(folder, log, tmp_path):
    text = run("evaluate", folder, log, "--plots", tmp_path / "plots").stdout
    assert all(word in text for word in ("by checkpoint", "θ", "λ", "static", "oracle"))
    assert "flatter" not in text
    assert len([etree.parse(path) for path in (tmp_path / "plots").iterdir()]) == 6
    report = json.loads(run("evaluate", folder, log, "--json").stdout)
    late = sum(map(is_late, LATER)) / len(LATER)
    assert len(report["study"]) == 18
    for row in report["study"]:
        never, always = (policy["cost"] for policy in row["policies"][:2])
        costs = row["costs"]
        assert never == pytest.approx(late)
        assert always == pytest.approx(costs["adaptation"] + late * (1 - costs["effectiveness"][0]))


def test_evaluate_tells_when_the_cases_are_those_of_the_training(folder, tmp_path):
    seen = write_csv(tmp_path / "seen.csv", parcels(40))
    assert "40 cases are from the period" in run("evaluate", folder, seen).stdout


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (("--violation", "ended_at >"), 1, "ended_at >"),
        (("--violation", "ended_at > nothing"), 1, "'nothing' is not set"),
        (("--checkpoint", "Nowhere"), 1, "No case passes"),
        (("--ignore", "Zone"), 1, "Did you mean 'zone'?"),
        (("--as-of", "2030-01-01"), 1, "Too few cases"),
        (("--members", "0"), 1, "members must be from 1"),
        (("--effectiveness", "high"), 2, "like 0.9:0.5"),
    ],
)
def test_bad_input_gets_one_message_and_no_folder(log, tmp_path, flags, code, message):
    assert message in run("train", log, "--out", tmp_path / "model", *flags, code=code).stderr
    assert not (tmp_path / "model").exists()


def test_a_missing_log_or_model_leaves_no_output(folder, log, tmp_path):
    for arguments in ((folder, tmp_path / "none.csv"), (tmp_path, log)):
        assert run("predict", *arguments, code=1).stdout == ""
