"""What the pages tell an owner about an experiment that takes an odd turn."""

import pytest

from tests.routing.permits import DAY, Office, deploy, diagram
from tests.web.clients import Api, mount
from tests.web.visitors import Visitor


@pytest.fixture
def kim(engine):
    deploy(engine)
    return Visitor(mount(engine))


def start(engine, **settings):
    usual = {"ppi": "cycle_time", "ranges": {"cycle_time": ("P0D", "P1D")}, "router": "split"}
    engine.experiments.start("permit", ["A", "B"], seed=1, **usual | settings)


def test_a_constant_ppi_is_charted_and_cancelled_cases_are_shown(engine, kim):
    engine.ppis.define("permit", "fee", measure="variable", better="lower")
    start(engine, ppi="fee", ranges=None)
    office = Office(engine, lambda case: (0.5, {"fee": 0.1}))
    office.run(20)
    engine.cases.cancel(engine.start("permit").id)
    office.wait(DAY)
    assert "0 open, 1 cancelled" in kim.open("/process/permit/experiment").text
    table = kim.open("/process/permit/ppis").root.xpath("//table")[0]
    assert table.xpath("normalize-space(.//th[4])") == "Cancelled"
    assert sorted(table.xpath(".//td[4]/text()")) == ["0", "1"]


def test_the_overview_says_that_a_guardrail_took_a_version_out(engine, kim):
    engine.ppis.define("permit", "cost", measure="variable", better="lower", target=10)
    start(engine, guardrails=["cost"])
    office = Office(engine, lambda case: (0.5, {"cost": {"A": 5, "B": 20}[case.version]}))
    office.run(30, look_every=30)
    assert "A guardrail took B out of the experiment in Permit" in kim.open("/").text
    assert "No verdict yet" not in kim.open("/process/permit/experiment").text  # none can come
    engine.experiments.stop("permit")
    assert "guardrail" not in kim.open("/").text


def test_the_overview_announces_an_automatic_promotion_for_two_weeks(engine, kim):
    start(engine, auto_promote=True)
    Office(engine, lambda case: ({"A": 0.95, "B": 0.05}[case.version], {})).run(30, look_every=30)
    assert "B was promoted" in kim.open("/").text
    engine.clock.advance(15 * DAY)
    kim.log_in("administrator")
    assert "B was promoted" not in kim.open("/").text


def test_the_form_does_not_guess_which_way_a_rating_is_better(engine, kim):
    form = kim.open("/process/permit/ppis/define")
    page = form.submit("Save", ppi="rating", measure="reported", wait="14 days")
    assert (page.status, "Choose whether a lower or a higher" in page.text) == (422, True)
    page.submit("Save", better="higher")
    form.submit("Save", ppi="time")
    assert [ppi.better for ppi in engine.ppis.list("permit")[1:]] == ["higher", "lower"]


def test_the_ppi_page_names_a_slip_that_only_cases_show(engine, kim):
    engine.ppis.define("permit", "in_time", target="due_dat")
    engine.ppis.define("permit", "rating", measure="variable", better="higher")
    Office(engine, lambda case: (0.5, {"due_date": "2030-02-01", "rating": "good"})).run(1)
    for name, cause in {"in_time": "due_dat", "rating": "'good' is not a usable number"}.items():
        [warning] = kim.open(f"/process/permit/ppis?name={name}").root.find_class("alert-warning")
        assert cause in warning.text_content()
    assert not kim.open("/process/permit/ppis?name=cycle_time").root.find_class("alert-warning")


def test_the_pages_ask_before_a_ppi_changes_under_an_experiment_or_its_owner(engine, kim):
    start(engine)
    page = kim.open("/process/permit/ppis/define?name=cycle_time").submit("Save", target="9 days")
    assert (page.status, "What becomes of it?" in page.text) == (409, True)
    page.submit("Save", experiment="keep")
    assert "not as it is now" in kim.open("/process/permit/experiment").text

    drawn = diagram("Review", properties={"ppi.cycle_time.target": "P28D"})
    assert "stays as its owner set it" in engine.deploy(drawn, label="C", activate=True).outlook
    page = kim.open("/process/permit/ppis")
    assert "version C defines this PPI otherwise" in page.text
    assert "otherwise" not in page.submit("Use the diagram's").text
    assert engine.ppis.get("permit", "cycle_time").target == "P28D"


def test_a_form_in_an_old_tab_is_refused(engine, kim):
    start(engine, cap=0.5)
    Office(engine, lambda case: ({"A": 0.95, "B": 0.05}[case.version], {})).run(30, look_every=30)
    old = kim.open("/process/permit/experiment")
    engine.experiments.adjust("permit", cap=0.025)
    page = old.submit("Adjust", goal="earn")
    assert (page.status, engine.experiments.report("permit").cap) == (409, 0.025)
    assert "at most 2.5% of new cases" in page.text

    engine.experiments.promote("permit")
    engine.activate("permit", "A")
    assert "was promoted" not in kim.open("/process/permit/experiment").text
    start(engine)
    for button in ("Promote B", "Stop", "Pause"):
        assert old.submit(button).status == 409
    assert engine.experiments.report("permit").status == "running"


def test_the_owner_accepts_a_difference_and_can_then_promote(engine, kim):
    start(engine)
    work = {"A": (0.95, {"approved": True}), "B": (0.05, {"approved": False})}
    Office(engine, lambda case: work[case.version]).run(40, look_every=40)
    page = kim.open("/process/permit/experiment")
    assert ("B is held back" in page.text, "Promote B" in page.text) == (True, False)
    assert "The experiment in Permit holds B back" in kim.open("/").text
    page = page.submit("Accept for B")
    assert ("B wins" in page.text, "95% better" in page.text) == (True, True)
    page.submit("Promote B")
    assert engine.processes.get("permit").active == "B"


def test_the_form_takes_what_is_typed_and_refuses_in_its_own_words(engine, kim):
    engine.ppis.define("permit", "fee", measure="variable", better="lower")
    engine.deploy(diagram("Review C"), label="C")
    form = kim.open("/process/permit/experiment/new")
    for typed, refusal in [
        ({"alpha": "60"}, "from 0.01 to 50%, not 60%"),
        ({"cap": "0"}, "from 0.01 to 100%, not 0%"),
        ({"versions": ["B", "C"], "cap": "10"}, "so A must take part"),
        ({"ppi": "cycle_time", "mix:cycle_time": "0", "mix:fee": "1"}, "weight of 'cycle_time'"),
        ({"router": "split", "weight:C": "0"}, "weight of 'C'"),
        ({"high": "9 days"}, "Give both “The PPI's lowest value” and"),
        ({"patience": "soon"}, "“A case counts as stuck after”: 'soon'"),
    ]:
        assert refusal in form.submit("Start the experiment", **typed).text
    weights = {"mix:cycle_time": "3", "mix:fee": "1"}
    form.submit("Start the experiment", ppi="cycle_time", unit="customer", **weights)
    report = engine.experiments.report("permit")
    assert (report.ppis, report.unit) == ({"cycle_time": 0.75, "fee": 0.25}, "customer")


def test_the_active_version_is_left_out_only_knowingly_and_the_overview_says_so(engine, kim):
    engine.deploy(diagram("Review C"), label="C")
    form = kim.open("/process/permit/experiment/new")
    engine.activate("permit", "B")
    form = form.submit("Start the experiment")
    assert "The active version has changed" in form.text
    form.submit("Start the experiment")
    overview = kim.open("/").text
    assert ("New cases go to A or C" in overview, "is active" in overview) == (True, False)


def test_a_program_reads_and_accepts_a_difference(scratch_engine):
    deploy(scratch_engine)
    start(scratch_engine)
    work = {"A": (0.95, {"approved": True}), "B": (0.05, {"approved": False})}
    Office(scratch_engine, lambda case: work[case.version]).run(40, look_every=40)
    api, at = Api(mount(scratch_engine)), "/processes/permit/experiment"
    report = api(f"GET {at}")
    assert (report["winner"], report["held_back"]) == (None, "B")
    api(f"POST {at}/promote", status=409)
    ids = [each["id"] for each in report["differences"]]
    assert api(f"POST {at}/accept", {"version": "B", "differences": ids})["winner"] == "B"
