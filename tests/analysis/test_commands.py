import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from lxml import html

from benchmarks.challenger_quality import HELICOPTER, history
from engine_ext.cli import main
from engine_ext.logs import write_log
from tests.analysis.test_live import cases, permit
from tests.forms.support import component, form_file
from tests.staff.logs import case, edited, permit_office

LOG = permit_office().log(100, seed=1)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log("log.csv", LOG)


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def answer(line):
    result = run(f"{line} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_the_json_has_the_fixed_names():
    report = answer("report log.csv")
    assert report["waits"][0].items() >= {"source": "Register", "target": "Check"}.items()
    assert report["waits"][0].keys() >= {"count", "total_seconds", "median_seconds"}
    assert report["variants"][0]["activities"] == ["Register", "Check", "Decide"]
    assert report["variants"][0]["cases"] == 100
    assert (
        report["teams"][0].items() >= {"members": ["Ann", "Bob"], "activities": ["Check"]}.items()
    )
    assert 0.7 < report["teams"][0]["load"] < 1
    assert isinstance(report["causes"], list)

    best = answer("suggest log.csv")["proposals"][0]
    again = answer(f"whatif log.csv {' '.join(best['change'])}")
    assert again["difference"] == best["difference"]
    for part in ("baseline", "changed", "difference"):
        assert again[part]["low"] < again[part]["mean_seconds"] < again[part]["high"]


def test_each_command_answers_in_words():
    assert "Ann, Bob" in run("report log.csv --min-duration PT3H").output
    assert "Spend 50% less time on Check." in run("whatif log.csv --time Check=0.5").output
    assert "For whatif: --hire Ann" in run("suggest log.csv").output


def test_the_html_report_needs_no_other_file_and_keeps_names_as_text():
    name = '<img src="x"> & </svg>'
    write_log("odd.csv", edited(LOG, activity=lambda event: event.activity.replace("Check", name)))
    assert run("report odd.csv --html report.html").exit_code == 0
    page = html.parse("report.html").getroot()
    headings = {heading.text for heading in page.iter("h2")}
    assert headings >= {"Trend", "Map", "Bottlenecks", "What to try", "Teams"}
    assert page.xpath("//script | //img | //link | //*[@src]") == []
    assert name in page.xpath("string(//table)")
    assert "No target was given" in page.text_content()
    assert "Add one more person like Ann" in page.text_content()


def test_a_small_log_gets_a_report_that_says_why_it_has_no_proposals():
    write_log("small.csv", LOG[:3])
    assert run("report small.csv --html report.html").exit_code == 0
    assert "needs at least 20 finished cases" in Path("report.html").read_text("utf-8")


def test_the_mined_time_map_shows_total_time_and_takes_the_filters():
    usual = [case(n, ("A", None, 0), ("B", None, 12), kind="usual") for n in range(20)]
    write_log("two.csv", [*usual, case("x", ("A", None, 0), ("C", None, 60), kind="rare")])
    for flags, label in (("", "10 days (80%)"), ("--attribute kind=usual", "10 days (100%)")):
        assert run(f"mine two.csv --svg map.svg --view time {flags}").exit_code == 0
        assert label in Path("map.svg").read_text("utf-8")


def test_suggest_writes_a_diagram_that_deploys():
    write_log("a.xes", history(40, seed=1))
    Path("a.bpmn").write_bytes((HELICOPTER / "a.bpmn").read_bytes())
    best = answer("suggest a.xes --diagram a.bpmn --out new")["proposals"][0]
    assert Path(best["diagram"]) == Path("new", "1-parallel.bpmn")
    assert run(f"deploy {best['diagram']} --check").exit_code == 0


def test_suggest_keeps_the_order_where_a_form_file_beside_the_diagram_passes_data():
    name, bpmn = permit()
    Path(name).write_bytes(bpmn.replace(b'name="Consult"', b'name="Consult" camunda:formRef="f"'))
    Path("f.form").write_bytes(form_file(component("checkbox", "safe", readonly=True)))
    write_log("a.xes", cases(30))
    [ruled_out, *_] = answer(f"suggest a.xes --diagram {name}")["ruled_out"]
    assert ruled_out["reason"] == "Consult reads safe, which Inspect writes."


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report log.csv --html log.csv", "would be overwritten"),
        ("report log.csv --since yesterday", "Write 'yesterday' as 2030-01-31"),
        ("report log.csv --having Chek", "Did you mean 'Check'"),
        ("whatif log.csv --time Check", "is not like 'Check form=0.5'"),
        ("whatif log.csv --time Check=1 --time Check=2", "the same task twice"),
        ("whatif log.csv --cases 1000000", "about 2,000,000 tasks"),
        ("suggest log.csv --out new", "--out needs --diagram"),
        ("suggest log.csv --diagram log.csv", "log.csv: "),
    ],
)
def test_bad_input_gets_one_message(line, message):
    result = run(line)
    assert result.exit_code != 0
    assert message in result.output
