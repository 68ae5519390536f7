from math import log, sqrt

import pytest
from msgspec.structs import replace

from benchmarks.adaptation_quality import ever_misses, on_counts, on_the_engine
from benchmarks.adaptation_world import PROCESS
from engine_ext.adaptation.plan import Actions
from engine_ext.adaptation.savings import AlarmCount, Group, estimate
from engine_ext.adaptation.steering import is_too_late
from engine_ext.diagrams import Diagram
from engine_ext.prediction.policies import Costs
from tests.adaptation.parcels import automatic, delivered, inspected, registered, step, wait

COSTS = Costs(adaptation=100, penalty=1000)


def group(status, violations, cases, period=0, share=0.2):
    counts = ((1, violations), (0, cases - violations))
    return [AlarmCount(period, share, status, violated, count) for violated, count in counts]


def test_large_groups_give_the_textbook_difference_of_two_rates():
    savings = estimate(group("untreated", 1200, 2000) + group("adapted", 1200, 8000), COSTS)
    # Robbins' boundary, at 2,000 cases with a weight of 10.
    errors = sqrt((2000 + 10) * log((2000 + 10) / (10 * 0.05**2)) / 2000)
    margin = errors * sqrt(0.6 * 0.4 / 2000 + 0.15 * 0.85 / 8000)
    assert savings.effectiveness.value == pytest.approx(0.75)
    assert savings.net_saving.value == pytest.approx(8000 * (0.45 * 1000 - 100))
    assert savings.saving_per_adaptation.low == pytest.approx((0.45 - margin) * 1000 - 100, abs=2)
    assert savings.saving_per_adaptation.high == pytest.approx((0.45 + margin) * 1000 - 100, abs=2)
    assert str(savings).startswith("Adapting pays: it prevented 75%")


def test_declining_the_hopeless_cases_does_not_flatter_a_useless_action():
    tallies = group("untreated", 50, 100) + group("adapted", 0, 200) + group("declined", 200, 200)
    assert estimate(tallies, COSTS).prevented.value == pytest.approx(0)


def test_a_change_of_share_is_not_mistaken_for_an_effect():
    bad_year = group("untreated", 400, 500, 0, 0.5) + group("adapted", 400, 500, 0, 0.5)
    good_year = group("untreated", 10, 100, 1, 0.1) + group("adapted", 90, 900, 1, 0.1)
    assert estimate(bad_year + good_year, COSTS).prevented.value == pytest.approx(0)


def test_young_alarms_wait_and_open_ones_widen_the_interval():
    old = group("untreated", 60, 100) + group("adapted", 80, 400)
    quick_ones = [*group("adapted", 0, 100, period=1), AlarmCount(1, 0.2, "adapted", None, 100)]
    alone, with_young = estimate(old, COSTS), estimate(old + quick_ones, COSTS)
    assert (with_young.prevented, with_young.pending) == (alone.prevented, 200)
    stuck = estimate([*old, AlarmCount(0, 0.2, "adapted", None, 40)], COSTS)
    assert stuck.prevented.low < alone.prevented.low - 20


@pytest.mark.parametrize(
    "tallies", [[], group("adapted", 5, 50), group("untreated", 1, 2) + group("adapted", 5, 50)]
)
def test_too_few_cases_give_no_estimate(tallies):
    savings = estimate(tallies, COSTS)
    assert savings.net_saving is None
    assert "too early" in str(savings)


def test_intervals_cover_the_truth_at_one_look_and_at_all_of_many():
    runs = [on_counts(seed, 0.6, [(400, 0.1, 0.6)])[0].effectiveness for seed in range(20)]
    assert all(0 < run.low <= 0.6 <= run.high for run in runs)
    assert sum(ever_misses(seed, 0, looks=10, alarms=100) for seed in range(10)) == 0


def test_each_alarm_keeps_the_costs_of_its_time():
    alarms = group("untreated", 60, 100) + group("adapted", 80, 400)
    dear = [replace(each, costs=COSTS) for each in alarms]
    cheap = [replace(each, costs=Costs(adaptation=1, penalty=10)) for each in alarms]
    saving = estimate(dear + cheap, Costs()).net_saving.value
    assert saving == pytest.approx(160 * 1000 - 400 * 100 + 160 * 10 - 400 * 1)


def test_changing_or_removing_the_plan_changes_no_saving(scored):
    automatic(scored, untreated=0.5, penalty=1000, cost=100, seed=1)
    for _ in range(16):
        case = inspected(scored)
        delivered(scored, case, days=1 if case.variables["express"] else 11)
    scored.run_due()
    before = scored.adaptations.savings(PROCESS)
    assert before.net_saving.value == pytest.approx(before.adapted.cases * 900)
    automatic(scored, penalty=5, cost=1)
    scored.erasure.erase_expired(PROCESS, "P50D")
    scored.adaptations.remove(PROCESS)
    assert scored.adaptations.savings(PROCESS).net_saving == before.net_saving


def test_what_comes_too_late_to_change_the_path_is_not_adapted(scored):
    automatic(scored, mode="ask", threshold=0, untreated=1e-9)
    in_time, shipping = registered(scored), inspected(scored)
    answers = [scored.adaptations.approve(case.id).status for case in (in_time, shipping)]
    assert answers == ["adapted", "too_late"]
    delivered(scored, step(scored, in_time), days=1)
    delivered(scored, shipping, days=1)
    scored.run_due()
    savings = scored.adaptations.savings(PROCESS)
    assert (savings.adapted.cases, savings.passed_over.cases) == (1, 1)

    automatic(scored, threshold=0, checkpoints=["Ship"])
    shipped, idle = step(scored, inspected(scored)), inspected(scored)
    wait(scored, 9)
    alarms = [scored.adaptations.alarm(case.id) for case in (shipped, idle)]
    assert [(a.cause, a.status) for a in alarms] == [
        ("checkpoint", "too_late"),
        ("timer", "too_late"),
    ]


def test_a_gateway_lies_ahead_if_a_loop_leads_back_to_it(engine):
    drawing = Diagram("p")
    first, fast, slow, last = (drawing.add("userTask", name) for name in ("a", "b", "c", "d"))
    which, again = (drawing.add("exclusiveGateway", "") for _ in range(2))
    drawing.chain(drawing.add("startEvent", ""), first, which)
    drawing.connect(which, fast, condition="rush")
    drawing.connect(which, slow, default=True)
    drawing.chain(fast, again)
    drawing.chain(slow, again)
    drawing.connect(again, first, condition="redo")
    drawing.connect(again, last, default=True)
    drawing.chain(last, drawing.add("endEvent", ""))
    definition = engine.versions.check(("p.bpmn", drawing.to_xml(layout=False)))

    def too_late(place, **actions):
        return is_too_late(Actions(**actions), definition, [place])

    assert [too_late(at, variables={"rush": 1}) for at in (first, slow, last)] == [0, 0, 1]
    assert not too_late(last, variables={"for_the_clerk": 1})
    assert not too_late(last, variables={"rush": 1}, priority=5)


def test_the_interval_covers_a_known_effectiveness_on_the_engine(model):
    savings, true_saving = on_the_engine(model, 0.6, seed=1)
    assert 0 < savings.effectiveness.low < 0.6 < savings.effectiveness.high < 0.9
    assert savings.saving_per_adaptation.low < true_saving < savings.saving_per_adaptation.high


def test_an_overdue_case_counts_as_a_violation_before_it_ends(scored, clock):
    automatic(scored, untreated=1e-9)
    inspected(scored)
    delivered(scored, inspected(scored))
    scored.cases.cancel(inspected(scored).id)
    wait(scored, 10)
    assert scored.adaptations.savings(PROCESS).adapted == Group(cases=3, violations=1)
    assert scored.adaptations.savings(PROCESS, since=clock.now()).adapted == Group()
