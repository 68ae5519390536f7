from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from engine_ext.core.events import Event, Trace
from engine_ext.prediction.evaluation import evaluate
from engine_ext.prediction.policies import Always, Costs, Never
from engine_ext.prediction.reasons import explain
from engine_ext.prediction.scorer import Scorer
from tests.prediction.parcels import DAY, START, is_late, parcels, prefix

LATER = parcels(300, seed=1, start=START + 1000 * DAY)


def predictions(model, trace):
    return next(model.predict([trace]))[1]


def same(one, other):
    def figures(p):
        return [p.probability, p.votes, *(chance for _, chance in p.next_activities)]

    return (
        figures(one) == pytest.approx(figures(other), abs=1e-5)
        and one.remaining_interval == pytest.approx(other.remaining_interval, rel=1e-4, abs=1)
        and one.next_activities[0][0] == other.next_activities[0][0]
        and (one.checkpoint, one.outcome, one.open) == (other.checkpoint, other.outcome, other.open)
    )


def test_a_prefix_gets_the_same_prediction_whatever_follows(model):
    for trace, whole in model.predict(LATER[:30]):
        for length, expected in enumerate(whole, 1):
            assert same(predictions(model, prefix(trace, length))[-1], expected)


def test_stepping_rebuilding_and_batches_agree(model):
    trace = replace(LATER[0], events=LATER[0].events * 4)
    state = model.begin(trace.attributes, trace.started)
    for length, expected in enumerate(predictions(model, trace), 1):
        stepped, state = model.advance(state, [trace.events[length - 1]])
        rebuilt, rebuilt_state = model.rebuild(prefix(trace, length))
        assert same(stepped, expected)
        assert same(rebuilt, expected)
        np.testing.assert_allclose(rebuilt_state.hidden, state.hidden, atol=1e-5)


def test_no_trend_is_carried_into_the_future(model):
    soon, far = (parcels(1, start=START + 700 * weeks * DAY)[0] for weeks in (1, 10))
    assert all(map(same, predictions(model, soon), predictions(model, far)))


def test_only_activities_are_read(model):
    trace = LATER[0]
    edit = Event(trace.case, "edit", trace.started, kind="edit", data={"zone": "abroad"})
    edited = replace(trace, events=[edit, *trace.events])
    assert predictions(model, edited) == predictions(model, trace)


def test_it_learns_all_three_predictions(model):
    report = evaluate(model, LATER)
    assert report.violations == sum(map(is_late, LATER))
    assert report.open.auc > 0.9
    many = parcels(3000, seed=1, start=START + 1000 * DAY)  # on 300, chance moves this by 0.02
    assert evaluate(model, many).calibration_error < 0.07
    assert report.next_activity_accuracy > 0.97  # the data decides every step
    assert report.remaining_time.error_seconds < DAY.total_seconds()
    assert 0.7 < report.remaining_time.coverage < 0.9
    cost = {policy.name: policy.cost for policy in report.costs.policies}
    assert cost["oracle"] < cost["threshold"] < min(cost["never"], cost["always"])
    assert report.from_training_period == 0


def test_no_alarm_once_the_deadline_has_passed(model):
    past = [
        prediction
        for trace, each in model.predict(LATER)
        for event, prediction in zip(trace.events, each, strict=True)
        if event.time > trace.attributes["deadline"]
    ]
    assert len(past) > 100
    assert {(p.probability, p.reliability, p.alarms(Always())) for p in past} == {(1, 1, False)}


def test_a_model_tunes_its_policy_for_other_costs(model):
    assert model.tune(model.card.costs) == model.policy
    assert model.tune(Costs(adaptation=0)) == Always()
    assert model.tune(Costs(adaptation=0.95)) == Never()
    assert model.tune(Costs(0.1)).probability < model.tune(Costs(60, penalty=100)).probability


def test_a_value_counts_the_same_however_it_is_typed(model):
    trace = replace(LATER[0], attributes={**LATER[0].attributes, "weight": 7})
    typed = {
        "zone": trace.attributes["zone"].upper(),
        "deadline": trace.attributes["deadline"].isoformat(),
    }
    for weight in ("7", 7.0, Decimal(7)):
        other = replace(trace, attributes={**typed, "weight": weight})
        assert predictions(model, other) == predictions(model, trace)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
    | st.datetimes() | st.dates() | st.timedeltas() | st.decimals() | st.binary(max_size=3)
    | st.sampled_from([10**400, "2030-13-45", "nan", "1e999"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner),
    max_leaves=3,
)  # fmt: skip
variables = st.dictionaries(st.sampled_from(["zone", "weight", "deadline", "fee", "new"]), values)


@settings(max_examples=150)
@given(variables, variables, st.text(max_size=4), st.sampled_from([None, START - timedelta(9e4)]))
def test_unknown_and_missing_values_never_break_scoring(model, attributes, data, activity, time):
    events = [Event("x", activity, time, data=data), Event("x", "Ship", START, participant="Z")]
    for prediction in predictions(model, Trace("x", events, attributes)):
        assert 0 <= prediction.probability <= 1
        soonest, latest = prediction.remaining_interval
        assert 0 <= soonest <= prediction.remaining_seconds <= latest < np.inf


@settings(max_examples=40)
@given(variables, variables, st.sampled_from([None, START]), st.sampled_from([None, START + DAY]))
def test_unknown_and_missing_values_never_break_outlooks_or_reasons(
    model, attributes, data, started, time
):
    events = [Event("x", "Repack", time, data=data), Event("x", "New", START + 2 * DAY)]
    trace, now = Trace("x", events, attributes, started, None, "running"), START + 5 * DAY
    [(_, _, outlook)] = model.latest([trace])
    estimate = outlook.at(now)
    assert 0 <= estimate.probability <= 1
    assert estimate.expected_end >= now
    assert len(explain(model, trace, now)) <= 3


def test_a_case_without_activities_has_no_predictions(model):
    empty = Trace("empty", [])
    assert predictions(model, empty) == []
    assert [len(each) for _, each in model.predict([empty, prefix(LATER[0], 2), empty])] == [
        0,
        2,
        0,
    ]


def score(scorer, trace, length, mark):
    events = trace.events[length - 1 : length]
    return scorer.score(trace.case, mark, events, lambda: prefix(trace, length))


def test_the_cache_is_bounded_and_a_miss_changes_nothing(model):
    roomy, tight = Scorer(model), Scorer(model, max_bytes=20_000)
    for scorer in (roomy, tight):
        marks = {}
        for length in (1, 2, 3):
            for trace in LATER[:20]:
                prediction, marks[trace.case] = score(scorer, trace, length, marks.get(trace.case))
                assert same(prediction, predictions(model, trace)[length - 1])
    assert (len(roomy), roomy.rebuilds) == (20, 20)
    assert (len(tight), tight.rebuilds) == (tight.capacity, 60)
    roomy.forget(LATER[0].case)
    assert len(roomy) == 19


def test_a_step_that_was_rolled_back_leaves_no_trace(model):
    here, elsewhere, trace = Scorer(model), Scorer(model), LATER[0]
    first, second, *rest = trace.events
    undone = replace(second, data={"damaged": not second.data["damaged"]})
    _, mark = score(here, trace, 1, None)
    score(here, replace(trace, events=[first, undone, *rest]), 2, mark)
    _, mark = score(elsewhere, trace, 2, mark)
    assert same(score(here, trace, 3, mark)[0], predictions(model, trace)[2])


def test_threads_may_share_a_scorer(model):
    scorer = Scorer(model, max_bytes=20_000)

    def follow(trace):
        mark = None
        for length in range(1, len(trace.events) + 1):
            prediction, mark = score(scorer, trace, length, mark)
        return same(prediction, predictions(model, trace)[-1])

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(follow, LATER[:60]))
