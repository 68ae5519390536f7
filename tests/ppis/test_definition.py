from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import msgspec
import pytest

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.ppis.checking import make_ppi, ppis_in
from engine_ext.ppis.definition import Measurement, Ppi

START = datetime(2030, 1, 1, tzinfo=UTC)
DAY = 86400


def on(day):
    return START + timedelta(days=day)


def case(status="completed", **attributes):
    events = [
        Event("1", "Decide", on(1), element="decide"),
        Event("1", "Check", on(2), element="check", data={"cost": 5}),
        Event("1", "Too high", on(3), "rule", element="rate"),
        Event("1", "Rate", on(3), "decision", element="rate"),
        Event("1", "Check", on(4), element="check", data={"cost": Decimal("7.5")}),
        Event("1", "Assigned", on(5), "note", element="check", data={"cost": 99}),
        Event("1", "Decide", on(9), element="decide", data={"approved": True}),
    ]
    return Trace("1", events, attributes, START, None if status == "running" else on(10), status)


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ({}, 10 * DAY),
        ({"start": "check", "end": "Decide"}, 7 * DAY),
        ({"start": "Check", "end": "Check"}, 2 * DAY),
        ({"start": "Appeal", "end": "Decide"}, None),
        ({"start": "Appeal", "end": "Decide", "default": "P0D"}, 0),
        ({"element": "check"}, 2),
        ({"element": "rate"}, 1),
        ({"element": "Too high"}, 1),
        ({"element": "Appeal"}, 0),
        ({"variable": "cost", "better": "lower"}, 7.5),
        ({"variable": "approved", "better": "higher"}, 1),
        ({"variable": "amount", "better": "higher"}, 2000),
        ({"variable": "absent", "better": "higher"}, None),
        ({"expression": "5 if approved and duration_days <= 10 else 1", "better": "higher"}, 5),
        ({"expression": "ended_at - started_at", "better": "lower"}, 10 * DAY),
    ],
)
def test_measures(settings, value):
    ppi = make_ppi("p", **settings)
    assert ppi.value(case(amount="2000")) == value
    assert msgspec.json.decode(msgspec.json.encode(ppi), type=Ppi) == ppi


@pytest.mark.parametrize("status", ["running", "cancelled"])
def test_only_a_completed_case_has_a_value(status):
    assert make_ppi("p", target="P1D").read(case(status)) == Measurement()


@pytest.mark.parametrize("bad", ["soon", float("nan"), float("inf"), 10**400, [1]])
def test_bad_case_data_is_a_problem_and_no_error(bad):
    reading = make_ppi("p", variable="x", better="lower").read(case(x=bad))
    assert reading.value is None
    assert "not a usable number" in reading.problem


@pytest.mark.parametrize(
    ("target", "limit", "deadline", "missed"),
    [
        ("P10D", None, on(10), False),
        ("9 days", None, on(9), True),
        (timedelta(hours=36), None, on(1.5), True),
        ("limit", on(12), on(12), False),
        ("limit", "2030-01-05T00:00:00Z", on(4), True),
        ("limit", "p3d", on(3), True),
        ("limit", timedelta(days=11), on(11), False),
        ("limit", date(2030, 1, 11), on(11) - timedelta(microseconds=1), False),
        ("limit", 56, None, None),
        ("absent", None, None, None),
    ],
)
def test_targets(target, limit, deadline, missed):
    ppi = make_ppi("p", target=target)
    assert ppi.deadline(case("running", limit=limit)) == deadline
    assert ppi.missed(case(limit=limit)) is missed
    assert ppi.value(case(limit=limit)) == 10 * DAY


def test_the_clock_between_two_elements_starts_at_the_first():
    ppi = make_ppi("p", start="check", end="decide", target="P3D")
    assert ppi.deadline(case("running")) == on(5)
    assert ppi.deadline(Trace("1", [], {}, START, None, "running")) is None


def test_a_target_follows_the_direction():
    assert make_ppi("cost", measure="variable", better="higher", target="8").missed(case())
    assert not make_ppi("cost", measure="variable", better="lower", target=8).missed(case())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"measure": "duraton"}, "Did you mean 'duration'"),
        ({"better": "faster"}, "lower, higher"),
        ({"targt": "P1D"}, "Did you mean 'target'"),
        ({"target": 56}, "no duration"),
        ({"target": "56"}, "no duration"),
        ({"target": "P56"}, "not a duration"),
        ({"target": "in a while"}, "neither a duration"),
        ({"measure": "between", "start": "a"}, "needs the setting 'end'"),
        ({"measure": "duration", "element": "a"}, "no setting"),
        ({"variable": "score"}, "which way is better"),
        ({"expression": "1 +", "better": "lower"}, "1 \\+"),
        ({"measure": "reported", "better": "higher"}, "needs the setting 'wait'"),
        ({"wait": "P0D", "better": "higher"}, "above zero"),
        ({"element": "a", "target": float("nan")}, "not a usable number"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(InvalidInput, match=f"PPI 'p': .*{message}"):
        make_ppi("p", **settings)


def test_a_diagrams_properties():
    properties = {"ppi.time.target": "P56D", "ppi.rework.element": " Check ", "other": "x"}
    assert ppis_in(properties) == [
        Ppi("time", "duration", "lower", "P56D"),
        Ppi("rework", "count", "lower", element="Check"),
    ]
    with pytest.raises(InvalidInput, match="needs a setting"):
        ppis_in({"ppi.time": "P56D"})


def test_a_ppi_that_names_no_measure_does_not_reward_slow_cases():
    with pytest.raises(InvalidInput, match="Say what it measures"):
        make_ppi("rating", better="higher")
    assert make_ppi("time").measure == "duration"
    assert make_ppi("tenure", measure="duration", better="higher").better == "higher"
