import pytest

from engine_ext.logs import write_log
from tests.mining.logs import traces
from tests.mining.test_untangling import TANGLED
from tests.web.visitors import Visitor

PAGE = "/process/desk/mining"


@pytest.fixture
def engine(scratch_engine):
    return scratch_engine


@pytest.fixture
def kim(host):
    return Visitor(host)


def mine(engine, folder, cases):
    write_log(folder / "log.xes", traces(cases))
    engine.imports.add("desk", folder / "log.xes")
    engine.run_due()


def test_the_owner_sees_the_choice_fixes_it_and_hands_it_back(kim, engine, tmp_path):
    mine(engine, tmp_path, TANGLED)
    chosen = engine.mining.thresholds("desk")
    page = kim.open(PAGE).submit("Save the rule", retirement="never")
    assert "To keep the model readable" in page.text
    page = page.submit("Save thresholds")
    assert engine.mining.thresholds("desk") == chosen.changed(retirement="never", automatic=False)
    page = page.submit("Save thresholds", noise="0", blocks="no")
    assert "To keep the model readable" not in page.text
    page.submit("Choose thresholds automatically")
    assert engine.mining.thresholds("desk") == chosen.changed(retirement="never")


def test_the_map_of_all_history_marks_nothing_as_retired(kim, engine, tmp_path):
    mine(engine, tmp_path, ["A B D", "A C D"] * 30 + ["A C D"] * 60)
    assert "no longer happens" in kim.open(PAGE).text.partition("Changes")[0]
    assert "no longer happens" not in kim.open(f"{PAGE}?period=all").text.partition("Changes")[0]


def test_an_owner_sees_the_map_of_only_some_cases(kim, engine, tmp_path, host, monkeypatch):
    mine(engine, tmp_path, ["Apply Visit Decide", "Apply Phone Decide", "Apply Phone Decide"] * 5)

    def shown(query, visitor=kim):
        return visitor.open(f"{PAGE}?{query}").text.partition("Changes")[0]

    assert "Phone" in shown("having=")
    assert "5 of 15 cases: with Visit" in (text := shown("having=Visit&view=time"))
    assert "Phone" not in text
    assert "Did you mean 'Visit'" in kim.open(f"{PAGE}?having=Visid").text
    assert "Phone" in shown("having=Visit", Visitor(host, "viewer"))
    monkeypatch.setattr("engine_ext.analysis.live.reading.MAX_SELECTED_EVENTS", 18)
    assert "2 of the latest 6 cases" in shown("having=Visit")


def test_a_process_whose_id_has_a_space_runs_its_mined_diagram(host, scratch_engine, tmp_path):
    engine, process = scratch_engine, "Bouw & zo"
    steps = [(case, step) for case in range(20) for step in ("Take in", "AB"[case % 2])]
    rows = "".join(f"{case},{step},2029-01-0{1 + n % 2}\n" for n, (case, step) in enumerate(steps))
    (tmp_path / "log.csv").write_text(f"case,activity,timestamp\n{rows}")
    engine.imports.add(process, tmp_path / "log.csv")
    engine.run_due()
    page = Visitor(host).open(f"/process/{process}/mining").submit("Deploy")
    assert "New cases of Bouw & zo start on it" in page.text
    assert b'<bpmn:process id="Bouw_zo"' in (download := engine.mining.bpmn(process))
    assert engine.deploy(("edited.bpmn", download), label="B", expect=process).process == process
    case = engine.complete(engine.start(process).tasks[0].id)
    assert case.tasks[0].name == "What follows Take in?"
    assert engine.mining.differences(process, diagram="B") == []
