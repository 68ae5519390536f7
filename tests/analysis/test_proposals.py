import pytest

from benchmarks.challenger_quality import (
    HELICOPTER,
    differing_outcomes,
    history,
    is_licensed,
    mean_days,
)
from benchmarks.simulated_offices import HOUR
from engine_ext.analysis import LogAnalysis, OfficeChange
from engine_ext.analysis.html_report import report_html
from engine_ext.core.errors import InvalidInput
from tests.staff.logs import case, edited, permit_office

TESTS = ["Eligibility Test", "Medical Exam", "Theory Test", "Practical Test"]


@pytest.fixture(scope="module")
def applicants():
    return history(120, seed=1)


@pytest.fixture(scope="module")
def best(applicants):
    return LogAnalysis(applicants).suggest((HELICOPTER / "a.bpmn").read_bytes()).proposals[0]


def test_the_helicopter_tests_are_proposed_in_parallel(best):
    assert best.change == OfficeChange(parallel=tuple(TESTS)).arguments
    assert "without the result of the others?" in best.questions[0]
    assert best.extra_work_share > 0.2  # more applicants begin the long tests
    assert 50 < best.experiment.cases < 500


def test_the_challenger_gives_each_applicant_the_same_outcome_as_much_sooner_as_forecast(
    applicants, best
):
    again = history(120, seed=1, challenger=best.bpmn)
    assert list(map(is_licensed, again)) == list(map(is_licensed, applicants))
    assert differing_outcomes(best.bpmn) == 0
    gain = mean_days(again) - mean_days(applicants)
    assert best.difference.mean_seconds / 86_400 == pytest.approx(gain, rel=0.1)


def test_the_best_hire_is_in_the_bottleneck_and_costs_a_person():
    found = LogAnalysis(permit_office().log(300, seed=1)).suggest()
    hires = [proposal for proposal in found.proposals if proposal.change[0] == "--hire"]
    assert (hires[0].change[1], hires[0].extra_people) == ("Ann", 1)
    assert ["--time", "Check=0.75"] in [proposal.change for proposal in found.proposals]
    gains = [proposal.difference.mean_seconds for proposal in found.proposals]
    assert gains == sorted(gains)
    assert all(proposal.difference.high < 0 for proposal in found.proposals)


def checks(data=lambda number, check: None):
    """A check of ten hours rejects a tenth of the cases. Then one of an hour rejects half."""
    log = []
    for n in range(400):
        tasks, now = [("Apply", n, n)], n
        for check, hours, is_rejected in (("Slow", 10, n % 10 == 0), ("Quick", 1, n % 20 < 10)):
            tasks.append((check, now, now := now + hours, None, data(n, check)))
            if is_rejected:
                break
        log.append(case(n, *tasks, ("Reject" if is_rejected else "Grant", now, now)))
    return log


def test_the_check_that_rejects_most_for_its_time_goes_first():
    found = {p.change[0]: p for p in LogAnalysis(checks()).suggest().proposals}
    order, parallel = found["--order"], found["--parallel"]
    assert order.change == ["--order", "Quick", "--order", "Slow"]
    assert order.changed.mean_seconds / HOUR == pytest.approx(1 + 0.5 * 10, rel=0.03)
    assert order.extra_work_share == pytest.approx(6 / 10.9 - 1, abs=0.05)
    assert parallel.changed.mean_seconds / HOUR == pytest.approx(0.5 * 1 + 0.5 * 10, rel=0.03)
    assert parallel.extra_work_share == pytest.approx(11 / 10.9 - 1, abs=0.005)


def test_tasks_that_hand_data_on_keep_their_order():
    found = LogAnalysis(checks(lambda number, check: {"file": f"F-{number}"})).suggest()
    assert {proposal.change[0] for proposal in found.proposals} == {"--time"}
    assert found.ruled_out[0].reason == "Quick reads file, which Slow writes."


def test_what_a_check_allows_is_not_proposed_beside_the_check():
    check, pay = ("Check", 0, 5), ("Pay", 5, 9)
    log = [case(n, check, *[pay] * (n % 2), ("File", 9, 9)) for n in range(60)]
    assert {proposal.change[0] for proposal in LogAnalysis(log).suggest().proposals} == {"--time"}


def test_without_results_in_the_log_the_diagram_shows_that_the_last_test_is_one(applicants):
    analysis = LogAnalysis(edited(applicants, data={}))
    for diagram, tests in ((None, TESTS[:3]), ((HELICOPTER / "a.bpmn").read_bytes(), TESTS)):
        changes = [proposal.change for proposal in analysis.suggest(diagram).proposals]
        assert OfficeChange(parallel=tuple(tests)).arguments in changes


def test_time_that_no_staff_could_save_is_pointed_out():
    process = ("sequence", "Register", "Check", ("delay", 100 * HOUR), "Decide")
    found = LogAnalysis(permit_office(process=process).log(100, seed=1)).suggest()
    assert "although somebody is free, most of all before Decide" in found.out_of_reach


def test_a_diagram_of_another_process_is_refused():
    with pytest.raises(InvalidInput, match="No task of the diagram is named like"):
        LogAnalysis(checks()).suggest((HELICOPTER / "a.bpmn").read_bytes())


def test_time_in_which_the_log_shows_no_work_is_not_called_work():
    log = [case(n, ("Release", None, n), ("Return", None, n + 900)) for n in range(20)]
    analysis = LogAnalysis(log)
    found = analysis.suggest()
    [proposal] = found.proposals
    assert proposal.summary == "Make the time that leads up to Return 25% shorter"
    assert proposal.cost == "an unknown cost"
    assert "best change" not in report_html(analysis.report(), "", found, "Ward")
