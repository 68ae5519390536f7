import random
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks import prediction_world as world
from benchmarks.prediction_world import DAY, LIMIT, START
from engine_ext.core.events import Event, Trace
from engine_ext.logs import read_log
from engine_ext.prediction.evaluation import evaluate
from engine_ext.prediction.model import Model
from engine_ext.prediction.moments import as_of
from engine_ext.prediction.outlook import Outlook
from engine_ext.prediction.policies import Always, Never, Threshold
from engine_ext.prediction.reasons import explain
from engine_ext.prediction.scorer import Scorer
from engine_ext.prediction.training import Settings, train
from tests.prediction.parcels import parcels, prefix

LATER = START + 1000 * DAY


@pytest.fixture(scope="module")
def permits():
    """Has seen each cause of lateness, and cases by post that stalled for good."""
    cases = [trace for trace, _ in world.permits(600, 0)] + world.stalling(600, 1)
    now = START + 120 * DAY
    settings = Settings(members=2, units=16, max_updates=300)
    return train(world.log_at(cases, now), world.LATE, settings, now=now)


def permit(*causes, channel="web"):
    trace = world.permit("x", LATER, random.Random(1), causes)
    return replace(trace, attributes=trace.attributes | {"channel": channel})


def outlook_of(model, trace):
    return next(model.latest([trace]))[2]


def test_risk_rises_while_nothing_happens(permits):
    outlook = outlook_of(permits, prefix(permit(), 2))
    soon, later, late = (outlook.at(LATER + days * DAY) for days in (1.2, 5, 10.1))
    assert soon.probability < 0.35
    assert later.probability > 0.8  # no case that is in time waits that long for its assessment
    assert (late.probability, late.outcome, later.outcome) == (1, True, None)
    assert soon.expected_end < LATER + LIMIT < later.expected_end


def test_a_channel_whose_cases_stall_gets_its_true_risk(permits):
    cases = [trace for trace, _ in world.permits(600, 2, LATER)] + world.stalling(600, 3, LATER)
    # Half of these cases come from the office in which half of the post stalls.
    for by_post in (True, False):
        own = [t for t in cases if (t.attributes["channel"] == "post") == by_post]
        risks = [each[0].probability for _, each in permits.predict(own)]
        assert np.mean(risks) == pytest.approx(np.mean(list(map(world.is_late, own))), abs=0.1)


@pytest.mark.parametrize("release", [None, "0.1.0", "0.2.0"])
def test_an_outlook_starts_from_the_prediction_and_no_end_lies_in_the_past(model, release):
    trace = parcels(1)[0]
    if release:
        folder = Path(__file__).parents[1] / "stored" / release
        model, [trace] = Model.load(folder / "model"), read_log(folder / "case.xes")
    [(_, prediction, outlook)] = model.latest([prefix(trace, 1)])
    outlook = msgspec.json.decode(msgspec.json.encode(outlook), type=Outlook)
    at_once = outlook.at(outlook.since)
    assert at_once.probability == pytest.approx(prediction.probability, abs=1e-4)
    remaining = (at_once.expected_end - outlook.since).total_seconds()
    assert remaining == pytest.approx(prediction.remaining_seconds, abs=1)
    left = outlook.deadline - outlook.since
    assert at_once.probability < outlook.at(outlook.since + 0.995 * left).probability > 0.9
    for share in (0, 0.1, 0.5, 1, 1.01, 30, 1000):
        estimate = outlook.at(now := outlook.since + share * left)
        assert now <= estimate.end_interval[0] <= estimate.expected_end <= estimate.end_interval[1]
    assert explain(model, prefix(trace, 1), outlook.since + 0.9 * left)[0].kind == "silence"


def test_batches_and_steps_give_the_same_outlook(model):
    traces = [prefix(trace, n % 4) for n, trace in enumerate(parcels(12))]
    for trace, prediction, batched in model.latest(traces):
        if trace.events:
            expected, stepped, _ = Scorer(model).score_ahead(0, None, [], lambda t=trace: t)
            assert prediction.probability == pytest.approx(expected.probability, abs=1e-5)
        else:
            stepped = model.outlook(model.begin(trace.attributes, trace.started))
        assert stepped.probabilities == pytest.approx(batched.probabilities, abs=2e-4)
        assert stepped.remaining == pytest.approx(batched.remaining, abs=3)


def test_a_case_without_an_activity_is_scored_by_its_age(permits):
    outlook = outlook_of(permits, prefix(permit(), 0))
    assert outlook.at(LATER).probability < 0.5 < outlook.at(LATER + 9 * DAY).probability


@pytest.mark.parametrize("activities", [0, 1])
def test_waiting_adds_no_risk_while_the_deadline_is_paused(model, activities):
    trace = prefix(parcels(1)[0], activities)
    pause = Event(trace.case, "", trace.started + DAY, "edit", data={"deadline": None})
    outlook = outlook_of(model, replace(trace, events=[*trace.events, pause]))
    assert outlook.at(LATER).probability == outlook.at(outlook.since).probability < 1


def test_the_first_alarm_is_where_the_curve_crosses_the_threshold():
    silences = [days * 86_400 for days in (0, 2, 4, 10, 20)]
    outlook = Outlook(START, START + LIMIT, None, silences, [0.2, 0.6, 0.2, 1, 1], [0] * 5)
    assert outlook.points()[-1] == (START + LIMIT, 1)

    def day(policy, after):
        moment = outlook.first_alarm(policy, 1, START + after * DAY)
        return moment and round((moment - START) / DAY, 3)

    assert [day(Threshold(0.4), after) for after in (0, 2, 3.5, 11)] == [1, 2, 5.5, None]
    assert (day(Always(), 3), day(Never(), 0)) == (3, None)


@pytest.mark.parametrize(
    ("cause", "day", "words"),
    [
        ("heritage", 1.5, "zone is heritage"),
        ("large", 1.5, "area is "),
        ("rework", 2, "“Ask for documents” was done once; most cases do without it"),
        ("slow checker", 1.5, "“Check” was done by Checker 5"),
        ("forgotten", 7, "No activity for 6 days; "),
    ],
)
def test_a_planted_cause_is_the_first_reason(permits, cause, day, words):
    now = LATER + day * DAY
    first, *_ = explain(permits, as_of(permit(cause), now), now)
    assert (first.kind, first.subject) == world.CAUSES[cause]
    assert first.text.startswith(words)


def test_a_case_that_is_going_well_has_no_reasons(permits):
    trace = prefix(permit(), 3)
    assert explain(permits, trace, trace.events[-1].time) == []


def test_an_overdue_case_keeps_its_cause(permits):
    first, *_, last = explain(permits, prefix(permit(), 2), LATER + 13 * DAY)
    assert first.text.startswith("No activity for 12 days")
    assert last.text == "Its deadline passed 3 days ago"


def test_a_model_that_cannot_beat_the_plain_rate_gives_that_rate_and_says_so(permits):
    chance, traces = random.Random(0), []
    for n in range(600):  # nothing tells how long a case takes: from 0 to 20 days
        started, ended = START + n * DAY, START + (n + chance.uniform(0, 20)) * DAY
        events = [Event(str(n), "Open", started), Event(str(n), "Close", ended)]
        traces.append(Trace(str(n), events, {"noise": chance.random()}, started, ended))
    model = Model(train(traces, world.LATE, Settings(members=2, units=8, max_updates=40)).files)
    assert model.card.falls_back
    assert "did not clearly beat the plain rate" in model.card.verdict
    [(trace, prediction, outlook)] = model.latest([prefix(traces[0], 1)])
    assert prediction.probability == pytest.approx(1 / 2, abs=0.05)
    assert outlook.at(START + 5 * DAY).probability == pytest.approx(10 / 15, abs=0.05)
    assert {each.kind for each in explain(model, trace, START + 9 * DAY)} == {"age"}
    ages = evaluate(model, traces[:50]).by_age
    assert [age.brier for age in ages] == pytest.approx([age.plain_brier for age in ages], abs=0.01)

    assert not permits.card.falls_back
    assert all(age.brier <= age.plain_brier for age in permits.card.quality.by_age)
