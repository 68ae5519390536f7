"""Savings where cases queue for the same people. The truth is the same office run unadapted."""

from contextlib import contextmanager
from datetime import timedelta

import numpy as np
import pytest

from benchmarks.savings_quality import PROCESS, Office, adapt, model, play, true_saving
from engine_ext.adaptation import replays
from engine_ext.adaptation.expediting import ExpeditedReplay
from engine_ext.simulation import Simulator
from engine_ext.staff import QueueReplay, ReplayCase, ReplayTask, Seat, Timetable
from tests.web.clients import mount
from tests.web.visitors import Visitor

BUSY = Office(clerks=2, load=1.25, spread=0.3)
CASES, SEED = 150, 3


@contextmanager
def adapted(action, office=BUSY, **settings):
    with Simulator() as simulator:
        play(simulator, office, SEED, CASES)
        adapt(simulator, action, SEED, model(BUSY, CASES), **settings)
        yield simulator


def test_expediting_is_not_credited_with_the_cases_that_it_pushes_back():
    with adapted("priority", untreated=0.4, threshold=0) as simulator:
        simulator.run()
        savings = simulator.engine.adaptations.savings(PROCESS)
        truth = true_saving(simulator.engine, BUSY, SEED, CASES)
        page = Visitor(mount(simulator.engine)).open(f"/process/{PROCESS}/adaptation")
    rates = [group.violations / group.cases for group in (savings.untreated, savings.adapted)]
    side_by_side = (rates[0] - rates[1]) * savings.adapted.cases * 100 - savings.adapted.cases * 10
    assert savings.net_saving.low <= truth <= savings.net_saving.high
    assert abs(savings.net_saving.value - truth) < (side_by_side - truth) / 2
    assert f"late with {savings.office.late} of {CASES} cases" in page.text


def test_a_shortcut_is_credited_with_the_cases_that_move_up(monkeypatch):
    monkeypatch.setattr(replays, "BLOCK", 60)
    with adapted("shortcut", untreated=0.4, threshold=0) as simulator:
        simulator.run()
        engine = simulator.engine
        savings, truth = engine.adaptations.savings(PROCESS), true_saving(engine, BUSY, SEED, CASES)
        assert engine.db.value("SELECT COUNT(*) FROM office_tallies") > 0
    assert savings.office.cases == CASES
    assert savings.net_saving.low <= truth <= savings.net_saving.high
    assert savings.prevented.value > savings.untreated.violations * 2


def test_retention_changes_no_saving_and_leaves_what_the_next_replay_needs():
    with adapted("priority", threshold=0) as simulator:
        engine = simulator.engine
        for until in (simulator.clock.now() + timedelta(hours=130), None):
            simulator.run(until)
            before = engine.adaptations.savings(PROCESS)
            assert engine.erasure.erase_expired(PROCESS, "PT1S") > 10
            assert engine.adaptations.savings(PROCESS) == before
    assert (before.office.cases, before.office.left_out) == (CASES, 0)


@pytest.mark.parametrize(
    ("action", "records", "basis"),
    [("priority", "nothing", "hidden_work"), ("shortcut", "claims", "few_untreated")],
)
def test_what_cannot_be_replayed_gets_no_figure(action, records, basis):
    office = BUSY._replace(records=records)
    with adapted(action, office, untreated=0, threshold=0) as simulator:
        simulator.run(simulator.clock.now() + timedelta(hours=80))
        savings = simulator.engine.adaptations.savings(PROCESS)
    assert (savings.basis, savings.net_saving) == (basis, None)
    assert "not known" in str(savings)


def test_with_nobody_expedited_the_replay_is_the_staff_models():
    chance, hours = np.random.default_rng(1), Timetable(np.array([0, 9, 17, 24.0]), np.eye(3)[1])
    seats = [Seat(name, frozenset("ab"), hours) for name in ("Kim", "Lee")]
    cases = [
        ReplayCase((ReplayTask("a", (), a), ReplayTask("b", (0,), b, delay=wait)))
        for a, b, wait in chance.exponential(1, (200, 3)).tolist()
    ]
    arrivals = chance.exponential(3.5, 200).cumsum()
    expected = arrivals + QueueReplay(seats, cases).run(arrivals, np.arange(200)).durations
    assert ExpeditedReplay(seats, cases, {}).ends(arrivals) == pytest.approx(expected)
