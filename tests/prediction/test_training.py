import random
from datetime import timedelta
from itertools import islice

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.prediction_world import log_at
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.logs import read_log
from engine_ext.prediction.evaluation import evaluate
from engine_ext.prediction.model import Model
from engine_ext.prediction.training import Settings, train
from engine_ext.prediction.training.dataset import prepare
from engine_ext.prediction.training.periods import measure_swings
from engine_ext.prediction.violation import Violation
from tests.prediction.parcels import DAY, LATE, START, is_late, parcels, prefix

TINY = Settings(members=2, units=4, max_updates=5)
PARCELS = parcels(200)


def dataset(traces, violation=LATE, settings=TINY, **more):
    return prepare(traces, violation and Violation.parse(violation), settings, **more)


def having(traces, **attributes):
    """The cases, with more attributes computed from each."""
    return [
        replace(t, attributes=t.attributes | {name: of(t) for name, of in attributes.items()})
        for t in traces
    ]


def test_a_seed_gives_the_same_files_whatever_the_order_of_the_cases():
    shares = []
    files = train(PARCELS, LATE, TINY, progress=shares.append).files
    assert train(PARCELS[::-1], LATE, TINY).files == files
    assert train(PARCELS, LATE, replace(TINY, seed=1)).files["step.onnx"] != files["step.onnx"]
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_the_card_tells_the_split_by_time(model):
    fit, validation = model.card.fit, model.card.validation
    assert fit.last_start < validation.first_start
    assert validation.cases == pytest.approx(fit.cases / 4, abs=1)
    assert fit.cases + validation.cases + sum(model.card.skipped_cases.values()) == 500
    assert model.card.quality.cases == validation.cases


def test_young_cases_do_not_make_the_process_look_quick():
    # A third of the cases take 100 days, and the log was cut on day 300.
    traces = []
    for n in range(300):
        started, days = START + n * DAY, 100 if n % 3 == 0 else 1
        events = [Event(str(n), "Open", started), Event(str(n), "Close", started + days * DAY)]
        if n + days <= 300:
            traces.append(Trace(str(n), events, {}, started, events[-1].time))
    examples = dataset(traces, "duration > P10D").examples
    assert sum(example.violated for example in examples) / len(examples) == pytest.approx(
        1 / 3, abs=0.01
    )


def test_an_open_case_is_judged_as_of_the_present():
    stuck = prefix(next(t for t in PARCELS if not is_late(t)), 1)
    now = PARCELS[-1].started + 2 * DAY
    learned = dataset([stuck, *log_at(PARCELS[1:], now)], now=now)
    outcomes = {trace.case: violated for trace, violated in learned.examples}
    assert outcomes[stuck.case] is True
    # Of those whose deadline lies ahead, only the quick ones have an outcome, so none counts.
    assert outcomes.keys() == {t.case for t in PARCELS if t.attributes["deadline"] < now}


def test_a_cancelled_case_is_late_only_if_its_deadline_had_passed():
    early, late = (
        replace(prefix(trace, 1), status="cancelled", ended=trace.started + days * DAY)
        for trace, days in zip(PARCELS, (2, 20), strict=False)
    )
    outcomes = {t.case: violated for t, violated in dataset([early, late, *PARCELS[2:]]).examples}
    assert (outcomes.get(early.case), outcomes[late.case]) == (None, True)


def test_it_trains_when_every_late_case_has_stalled_even_before_its_first_activity():
    traces = [prefix(t, n % 2) if is_late(t) else t for n, t in enumerate(PARCELS)]
    learned = dataset(traces, now=START + 300 * DAY)
    assert learned.inputs.timescale.rates[0] == sum(map(is_late, PARCELS)) / len(PARCELS)


@pytest.mark.parametrize("with_open_cases", [False, True])
def test_a_log_whose_cases_nearly_all_start_in_its_last_weeks_trains(with_open_cases):
    chance, traces = random.Random(0), []
    for n in range(1000):
        straggler = n < 60
        started = START + (chance.uniform(0, 300) if straggler else chance.uniform(380, 400)) * DAY
        ended = START + 395 * DAY if straggler else started + chance.expovariate(1 / 6) * DAY
        events = [Event(str(n), "Open", started), Event(str(n), "Close", ended)]
        traces.append(Trace(str(n), events, {}, started, ended))
    log = [t for t in log_at(traces, START + 400 * DAY) if with_open_cases or t.ended]
    assert train(log, "duration > P30D", TINY).card.fit.cases > 400


def test_open_cases_count_as_kaplan_and_meier_count_them():
    # Ended on days 1 and 3, open on day 2, late. Survival to the limit: 3/4 · 1/2.
    def case(started, days):
        events = [Event("x", "Open", START + started * DAY)]
        ended = events[0].time + days * DAY if days else None
        return Trace("x", events, {}, events[0].time, ended, "completed" if days else "running")

    traces = [case(96, 1), case(98, None), case(96, 3), case(0, 20)] * 20
    learned = dataset([replace(t) for t in traces], "duration > P10D", now=START + 100 * DAY)
    assert learned.inputs.timescale.rates[0] == pytest.approx(3 / 8)


def test_swings_between_periods_are_told_from_chance_and_from_a_lasting_change():
    draws = np.random.default_rng(0).random(4000)
    steady, changed, swinging = [0.3] * 20, [0.2] * 12 + [0.7] * 8, [0.2, 0.5] * 10
    queues = ([0.0] * 5 + [0.4, 0.3] + [0.0] * 3) * 2
    found = [measure_swings(draws < np.repeat(r, 200)) for r in (steady, changed, swinging, queues)]
    assert [each.are_large for each in found] == [False, False, True, True]


def test_adapted_cases_are_left_out():
    adapted = {trace.case for trace in PARCELS[:40]}
    learned = dataset(PARCELS, exclude=adapted)
    assert not adapted & {example.trace.case for example in learned.examples}
    assert learned.skipped["adapted or excluded"] == 40


def test_variables_that_give_the_outcome_away_are_left_out():
    chance = random.Random(0)
    traces = having(
        PARCELS,
        status=lambda t: "late" if is_late(t) else "fine",
        fine=lambda t: chance.uniform(5, 9) if is_late(t) else None,
        slack=lambda t: (t.attributes["deadline"] - t.ended).total_seconds(),
        closed=lambda t: t.ended + timedelta(minutes=5),
        days=lambda t: (t.ended - t.started).total_seconds() / 86_400,
        finalStatus=lambda t: is_late(t) != (chance.random() < 0.1),
        forecast=lambda t: is_late(t) != (chance.random() < 0.1),
        excuse=lambda t: chance.choice([None, *"abc"]) if is_late(t) else None,
        serial=lambda t: int(t.case[2:]),
        reference=lambda t: f"ref {t.case}",
        tenant=lambda t: "us",
    )
    learned = dataset(traces)
    assert learned.left_out == {
        "status": "it tells the outcome by itself, from the start",
        "fine": "it tells the outcome by itself, from the start",
        "slack": "it tells the outcome by itself, from the start",
        "finalStatus": "it tells the outcome by itself, from the start",
        "excuse": "it is filled in for one outcome only",
        "closed": "it tells when the case ends",
        "days": "it tells how long the case runs",
        "serial": "it only numbers the cases",
        "reference": "it is an identifier, a list or free text",
        "tenant": "it is the same in every case",
    }
    assert learned.inputs.schema.variables == [
        "damaged",
        "deadline",
        "fee",
        "forecast",
        "weight",
        "zone",
    ]
    overruled = dataset(traces, settings=replace(TINY, keep=("status",), ignore=("wei*",)))
    assert overruled.left_out.keys() ^ learned.left_out.keys() == {"status", "weight"}


def test_a_date_that_is_known_only_later_is_left_out():
    chance = random.Random(0)

    def some_time_after(moment):
        return moment + chance.uniform(0, 30) * DAY

    traces = having(
        PARCELS,
        enddate=lambda t: some_time_after(t.ended),
        actualenddate=lambda t: some_time_after(t.ended),
        DATECLOSED=lambda t: some_time_after(t.ended),
        d7=lambda t: t.events[1].time,
        d8=lambda t: some_time_after(t.ended) if t.case[-1] not in "12" else None,
        enddate_planned=lambda t: some_time_after(t.started),
        pickup=lambda t: some_time_after(t.started),
        lastorder=lambda t: some_time_after(t.started - 40 * DAY),
    )
    traces = [prefix(t, 2) if t.case[-1] in "12" else t for t in traces]
    assert dataset(traces).left_out == dict.fromkeys(
        ("enddate", "actualenddate", "DATECLOSED", "d7", "d8"),
        "it is a date that is known only later",
    )
    assert "enddate" not in dataset(traces, settings=replace(TINY, keep=("enddate",))).left_out


@pytest.mark.parametrize("setting", ["ignore", "keep"])
def test_a_misspelt_variable_is_refused(setting):
    settings = replace(TINY, **{setting: ("zone", "wieght")})
    with pytest.raises(InvalidInput, match=r"No case has a variable 'wieght'.*mean 'weight'"):
        train(PARCELS, LATE, settings)
    assert train(PARCELS, LATE, settings, check_names=False).card.kept == settings.keep


@pytest.mark.parametrize("violation", ["status == 'late'", "spent > budget"])
def test_an_outcome_that_the_log_wrote_on_the_case_is_predicted_not_read(violation):
    traces = having(
        PARCELS,
        status=lambda t: "late" if is_late(t) else "fine",
        budget=lambda t: 10 * t.attributes["weight"],
        spent=lambda t: 10 * t.attributes["weight"] + (1 if is_late(t) else -1),
    )
    model = train(traces, violation, TINY)
    assert not {"status", *model.violation.expression.names} & set(model.card.variables)
    assert all(p.open for _, each in model.predict(traces[:20]) for p in each)


def test_the_leaks_of_a_real_log_are_found(shared_data):
    offers = islice(read_log(shared_data / "logs" / "bpic2017_offers_sample.csv.gz"), 1500)
    learned = dataset(offers, "O_Cancelled occurs")
    assert {"Selected", "CreditScore"} <= learned.left_out.keys()
    assert {"OfferedAmount", "MonthlyCost"} <= set(learned.inputs.schema.variables)


def test_repeating_cases_makes_no_variable_look_like_a_leak():
    assert dataset(PARCELS + [trace for trace in PARCELS if is_late(trace)] * 9).left_out == {}


def test_nested_variables_are_used():
    traces = having(PARCELS, order=lambda t: {"total": 3 * t.attributes["weight"]})
    assert "order.total" in dataset(traces).inputs.schema.numbers


def test_without_a_violation_one_is_chosen():
    assert dataset(PARCELS, None).violation.description == LATE
    plain = dataset([replace(trace, attributes={}) for trace in PARCELS], None)
    assert plain.violation.description.startswith("duration > P")
    assert 0.15 < sum(violated for _, violated in plain.examples) / len(plain.examples) < 0.35


def test_a_log_without_times_still_trains():
    traces = [Trace(t.case, [Event(t.case, e.activity, None) for e in t.events]) for t in PARCELS]
    model = train(traces, None, TINY)
    assert (model.card.violation, model.card.violation_chosen) == ("len(activities) > 5", True)
    assert model.rebuild(traces[0])[0].remaining_seconds is None


def test_alarms_stop_once_the_activity_has_occurred():
    model = Model(train(PARCELS, "Customs occurs", replace(TINY, keep=("zone",))).files)
    trace = next(t for t in PARCELS if len(t.events) == 6)
    _, predictions = next(model.predict([trace]))
    assert [p.outcome for p in predictions] == [None] * 3 + [True] * 3
    assert [p.open for p in predictions] == [True] * 3 + [False] * 3


def test_alarms_may_be_kept_to_marked_checkpoints():
    model = train(PARCELS, LATE, replace(TINY, checkpoints=("Inspect",)))
    assert {p.checkpoint for _, each in model.predict(PARCELS) for p in each if p.open} == {2}
    assert list(model.card.quality.by_checkpoint) == [2]


def test_a_callable_violation_is_given_again_on_loading():
    violation = Violation("late", is_late, lambda variables, started: variables["deadline"])
    files = train(PARCELS, violation, TINY).files
    late = next(filter(is_late, PARCELS))
    assert Model(files, violation).rebuild(late)[0].outcome is True
    assert Model(files).rebuild(late)[0].outcome is None
    with pytest.raises(InvalidInput, match="Give the violation again"):
        evaluate(Model(files), PARCELS)


@pytest.mark.parametrize(
    ("traces", "violation", "message"),
    [
        ([], LATE, "at least 30 finished ones and has 0"),
        (PARCELS[:12], None, "Too few cases"),
        ([prefix(trace, 2) for trace in PARCELS], LATE, "has 0; left out 200: unfinished"),
        (PARCELS, "duration > P99D", "holds for 0 of .* needs both outcomes"),
        (PARCELS, "Deliver occurs", "needs both outcomes"),
        (PARCELS, "Custom occurs", "The activities are .*Customs"),
    ],
)
def test_too_little_to_learn_from_is_said_clearly(traces, violation, message):
    with pytest.raises(InvalidInput, match=message):
        train(traces, violation, TINY)


@pytest.mark.parametrize("given", [{"members": 0}, {"members": 10**6}, {"units": 0}, {"seed": -1}])
def test_settings_have_limits(given):
    with pytest.raises(InvalidInput, match="must be"):
        Settings(**given)
