"""Versions that are quick but bad, units, seasons and start variables."""

import math
import random
from datetime import timedelta

import pytest

from engine_ext import Engine
from engine_ext.adaptation.deciding import NOTES
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.diagrams import Diagram
from engine_ext.routing.endings import Endings, decisions_in, was_rescued
from tests.routing.permits import DAY, Office, deploy, share

RANGE = {"cycle_time": ("P0D", "P6D")}


def deciding(*ends, as_tasks=False):
    """A review, after which `outcome` picks one of the ends."""
    drawing = Diagram("permit", "Permit")
    which, last = drawing.add("exclusiveGateway"), as_tasks and drawing.add("endEvent")
    drawing.chain(drawing.add("startEvent"), drawing.add("userTask", "Review"), which)
    for number, name in enumerate(ends):
        end = drawing.add("manualTask" if as_tasks else "endEvent", name, id=f"end_{number}")
        drawing.connect(which, end, condition=f"outcome == {number}")
        if as_tasks:
            drawing.connect(end, last)
    return "permit.bpmn", drawing.to_xml(layout=False)


@pytest.fixture
def memory(clock):
    with Engine(":memory:", clock=clock) as opened:
        yield opened


def start(engine, **settings):
    settings = {"seed": 1, "ranges": RANGE, **settings}
    return engine.experiments.start("permit", ["A", "B"], "cycle_time", **settings)


def report(engine):
    return engine.experiments.report("permit")


def quick_b(case):
    return 1 if case.version == "B" else 5


def test_a_version_that_rejects_everyone_waits_for_the_owner(memory):
    memory.deploy(deciding("Granted", "Rejected"), label="A")
    memory.deploy(deciding("Permit granted", "Rejected"), label="B")
    memory.ppis.define("permit", "cycle_time")
    start(memory, auto_promote=True)
    office = Office(memory, lambda case: (quick_b(case), {"outcome": int(case.version == "B")}))
    last = office.run(120, look_every=30)[-1]

    held = report(memory)
    assert (held.winner, held.held_back, held.promoted) == (None, "B", None)
    assert "100% of the cases of B end with 'Rejected', against 0%" in held.conclusion
    assert memory.experiments.explain(last.id).shares["B"] == pytest.approx(0.05)
    for version in (None, "B"):
        with pytest.raises(Conflict, match="B is held back"):
            memory.experiments.promote("permit", version)
    with pytest.raises(InvalidInput, match="ending:Rejected"):
        memory.experiments.accept("permit", "B", ["slow"])
    with pytest.raises(Conflict, match="No difference holds A back"):
        memory.experiments.accept("permit", "A")

    assert memory.experiments.accept("permit", "B", ["ending:Rejected"], by="kim").winner == "B"
    memory.run_due()
    assert report(memory).promoted == "B"
    actions = {entry.action for entry in memory.audit.list()}
    assert {"hold back", "accept differences in experiment"} <= actions


@pytest.mark.parametrize(
    ("before", "after", "as_tasks", "expected"),
    [
        (["Granted", "No"], ["Issued", "No", "Left"], False, ["Granted", "No", "Left"]),
        (["Granted", "No"], ["Issued", "No", "Left"], True, ["Granted", "No", "Left"]),
        (["Granted", "No"], ["No"], False, ["No"]),
        (["Done"], ["Finished", "Left"], False, ["", "Left"]),
        (["Done"], ["Finished"], False, [""]),
    ],
)
def test_endings_are_named_in_the_incumbents_words(memory, before, after, as_tasks, expected):
    diagrams = {
        label: memory.versions.check(deciding(*ends, as_tasks=as_tasks))
        for label, ends in {"A": before, "B": after}.items()
    }
    paths = (("review", f"end_{number}") for number in range(len(after)))
    traces = (Trace("1", [Event("1", "", None, element=e) for e in p], version="B") for p in paths)
    assert list(map(Endings("A", diagrams).of, traces)) == expected


def test_an_outcome_in_a_variable_is_watched_too(memory):
    deploy(memory)
    start(memory)
    office = Office(memory, lambda case: (quick_b(case), {"approved": case.version == "A"}))
    office.run(60, look_every=30)
    assert [each.id for each in report(memory).differences] == ["variable:approved = false"]


def test_a_difference_no_longer_names_a_word_once_its_cases_are_erased(memory):
    deploy(memory)
    start(memory, router="split")
    office = Office(memory, lambda case: (0.5, {"sent_to": {"A": "Kim", "B": "Lee"}[case.version]}))
    office.run(20, look_every=20)
    assert "Lee" in memory.experiments.stop("permit").conclusion
    memory.clock.advance(2 * DAY)
    memory.erasure.erase_expired("permit", "P1D")
    memory.run_due()
    assert "Lee" not in memory.db.value("SELECT state FROM experiments")


def test_only_plain_words_are_kept_as_decisions():
    data = {
        "ok": True,
        "result": "refused",
        "by": "kim",
        "mail": "a@b.c",
        "ref": "K7",
        "paid": True,
    }
    trace = Trace("1", [Event("1", "Review", None, participant="kim", data=data)])
    assert decisions_in(trace, measured={"paid"}) == {"ok": "true", "result": "refused"}


def test_every_kind_of_rescue_is_noticed(memory):
    memory.deploy(deciding("Granted"), label="A")
    memory.deploy(deciding("Issued"), label="B")
    moved, sent, assigned = (memory.start("permit", {"outcome": 0}) for _ in range(3))
    memory.migrate("permit", "B", cases=[moved.id])
    memory.repairs.send_to(sent.id, "end_0")
    memory.tasks.assign(assigned.tasks[0].id, "kim")
    assert list(map(was_rescued, memory.log.traces("permit"))) == [True, True, False]
    rescues = [s for s in NOTES if was_rescued(Trace("1", [Event("1", NOTES[s], None, "note")]))]
    assert rescues == ["adapted"]


def test_harm_that_shows_later_puts_the_verdict_on_hold(memory):
    deploy(memory)
    start(memory)
    office = Office(memory, lambda case: (quick_b(case), {}))
    office.run(80, look_every=20)
    assert report(memory).winner == "B"
    office.work = lambda case: (None if case.version == "B" and case.id % 4 else quick_b(case), {})
    office.run(80, look_every=10)
    assert (report(memory).winner, report(memory).held_back) == (None, "B")
    assert "stuck" in [each.kind for each in report(memory).differences if each.clear]
    assert "verdict on hold" in [entry.action for entry in memory.audit.list()]


def test_an_automatic_promotion_waits_for_an_overdue_case(memory):
    deploy(memory)
    start(memory, auto_promote=True, router="split")
    lost = next(case for case in iter(lambda: memory.start("permit"), None) if case.version == "B")
    office = Office(memory, lambda case: (quick_b(case), {}))
    office.run(80, every=DAY / 4, look_every=80)
    assert (report(memory).winner, report(memory).promoted) == ("B", None)
    assert "waits for 1 overdue case" in report(memory).conclusion
    memory.complete(lost.tasks[0].id)
    office.wait(DAY)
    assert report(memory).promoted == "B"


def test_a_version_that_is_held_back_does_not_keep_another_from_winning(memory):
    deploy(memory, "ABC")
    memory.experiments.start("permit", list("ABC"), "cycle_time", ranges=RANGE, seed=1)
    work = {"A": (6, {"ok": True}), "B": (0.1, {"ok": False}), "C": (2, {"ok": True})}
    office = Office(memory, lambda case: work[case.version])
    assert share(office.run(180, look_every=30)[-20:], "C") == 1
    assert report(memory).winner == "C"


def test_equal_cancellations_do_not_hide_a_gain(memory):
    deploy(memory)
    start(memory, router="split")
    for number in range(150):
        case = memory.start("permit")
        if number % 3:
            memory.clock.advance(quick_b(case) * DAY)
            memory.complete(case.tasks[0].id)
        else:
            memory.cases.cancel(case.id)
    memory.run_due()
    assert (report(memory).winner, report(memory).differences) == ("B", [])
    assert report(memory).version("B").gain.relative == pytest.approx(0.8)


def test_a_version_that_makes_applicants_apply_again_loses(memory):
    deploy(memory)
    start(memory, unit="customer", router="split", ranges={"cycle_time": ("P0D", "P10D")})
    for customer in range(80):
        versions = []
        while not versions or (versions[0] == "B" and len(versions) < 3):
            case = memory.start("permit", {"customer": customer})
            versions.append(case.version)
            memory.clock.advance((3 if case.version == "A" else 2) * DAY)
            memory.complete(case.tasks[0].id)
            memory.clock.advance(DAY)
        assert len(set(versions)) == 1
    memory.run_due()
    assert report(memory).winner == "A"
    b = report(memory).version("B")
    assert (b.cases, b.ppis[0].estimate.mean) == (3 * b.units, pytest.approx(8 * 86400))


def test_regular_customers_are_measured_by_their_usual_case(memory):
    deploy(memory)
    start(memory, unit="customer", router="split")
    office = Office(memory, lambda case: (quick_b(case), {}))
    office.run(180, every=DAY / 2, look_every=90, variables=lambda n: {"customer": n % 60})
    assert report(memory).winner == "B"
    assert report(memory).version("A").ppis[0].estimate.mean == pytest.approx(5 * 86400)


def test_erasure_leaves_nothing_of_a_unit_or_a_decision(engine, clock):
    deploy(engine)
    start(engine, unit="customer")
    cases = [engine.start("permit", {"customer": name}) for name in ("Kim", " kim", "Lee", None)]
    assert "stayed on the version" in engine.experiments.explain(cases[1].id).reason
    for case in cases:
        engine.complete(case.tasks[0].id, {"signed": "Sam", "approved": True})
    engine.experiments.stop("permit")
    assert report(engine).without_unit == 1
    engine.erasure.erase(cases[2].id)
    clock.advance(10 * DAY)
    engine.erasure.set_retention("permit", "P1D")
    engine.run_due()
    assert engine.db.column("SELECT unit FROM experiment_decisions") == [None] * 3
    outcomes = engine.db.column("SELECT outcome FROM experiment_outcomes")
    assert all("Sam" not in text and "approved" in text for text in outcomes)


def test_a_season_is_no_difference_between_versions(memory):
    """B gets few cases in the calm season and half in the busy one."""
    deploy(memory)
    start(memory, router="split", cap=0.15)
    rng = random.Random(1)
    for days in (1, 3):
        office = Office(memory, lambda case, days=days: (days * rng.uniform(0.8, 1.2), {}))
        office.run(120, every=4 * DAY, look_every=120)
        memory.experiments.adjust("permit", cap=1)
    a, b = (version.ppis[0].estimate for version in report(memory).versions)
    assert max(a.low, b.low) < min(a.high, b.high)  # unweighted, the means are 1.7 and 2.5 days
    gain = report(memory).version("B").gain
    assert gain.low < 0 < gain.high


def test_a_busy_season_does_not_overturn_a_verdict(memory):
    deploy(memory)
    start(memory, ranges={"cycle_time": ("P0D", "P8D")})
    rng, days = random.Random(1), {"A": 3.0, "B": 0.5}
    office = Office(memory, lambda case: (days[case.version] + rng.random(), {}))
    office.run(130, every=8 * DAY, look_every=13)
    assert report(memory).winner == "B"
    days.update(A=7, B=4.5)
    for _ in range(10):
        cases = office.run(10, every=8 * DAY, look_every=10)
        assert (report(memory).overtaken_by, "Lately" in report(memory).conclusion) == (None, False)
    assert share(cases, "B") >= 0.5


def test_start_variables_take_out_known_variance(memory):
    """Costs vary by 2.6, so 300 cases alone would leave a gain of 0.7 in doubt by 0.9."""
    memory.processes.ensure("shop")
    memory.ppis.define("shop", "cost", measure="variable", better="lower")
    experiments, rng = memory.experiments, random.Random(1)
    experiments.start("shop", ["A", "B"], "cost", ranges={"cost": (0, 10)}, seed=1)
    for key in map(str, range(300)):
        size = rng.random()
        version = experiments.route("shop", key, {"amount": math.exp(size), "ref": f"r{key}"})
        memory.clock.advance(timedelta(minutes=1))
        experiments.finish("shop", key, {"cost": 9 * size + 0.7 * (version == "A")})
    memory.run_due()
    found = experiments.report("shop")
    assert found.winner == "B"
    assert 0.2 < found.version("B").gain.low < 0.7 < found.version("B").gain.high < 1.2
