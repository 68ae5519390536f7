"""Verdicts in an office whose cases queue. benchmarks/verdict_quality.py has the many-seed runs."""

import random
from datetime import timedelta
from functools import partial

import numpy as np
import pytest

from engine_ext.diagrams import Diagram
from engine_ext.routing.ledger import Ledger
from engine_ext.routing.periods import compare_periods
from engine_ext.simulation import Simulator
from engine_ext.simulation.queues import Work
from engine_ext.simulation.simulator import EPOCH, Answer
from engine_ext.simulation.teams import Person, Staffing

HOUR = timedelta(hours=1)
CLERKS = {name: Person(None) for name in ("Kim", "Lee")}


class Desk:
    """Two clerks and one task, of about an hour under A. Cases come 1.6 an hour."""

    def __init__(self, simulator, records, work, priority=0, ppi=None, **settings):
        self.simulator, self.engine = simulator, simulator.engine
        self._b, self.records, self._chance = (work, priority), records, random.Random(1)
        for process, label in (("desk", "A"), ("desk", "B"), ("phone", "A")):
            drawing = Diagram(process, label)
            steps = ("startEvent", "In"), ("userTask", process), ("endEvent", "")
            drawing.chain(*(drawing.add(*step) for step in steps))
            self.engine.deploy((f"{process}.bpmn", drawing.to_xml(layout=False)), label=label)
        simulator.office.hire(Staffing({}, CLERKS).seats(EPOCH, {}))
        self.engine.ppis.define("desk", "ppi", **ppi or {"measure": "duration"})
        self.engine.experiments.start("desk", ["A", "B"], "ppi", seed=1, **settings)

    def run(self, cases, phone=0.0, looks=3):
        for _ in range(looks):
            moment = self.simulator.clock.now()
            for _ in range(cases // looks):
                moment += HOUR * self._chance.expovariate(1.6)
                process = "phone" if self._chance.random() < phone else "desk"
                self.simulator.at(moment, partial(self._arrive, process))
            self.simulator.run(until=moment)
        return self.engine.experiments.report("desk")

    def _arrive(self, process):
        case = self.last = self.engine.start(process)
        hours, priority = self._b if case.version == "B" else (1, 0)
        amount = HOUR * hours * self._chance.uniform(0.7, 1.3)
        work = Work(frozenset(CLERKS), amount, priority, self.records)
        answer = Answer(variables={"score": 9 if case.version == "B" else 1}, work=work)
        self.simulator.follow(case, lambda case, wait: answer)


@pytest.fixture
def desk():
    with Simulator() as simulator:
        yield partial(Desk, simulator)


@pytest.mark.parametrize(("records", "router"), [("claims", "ltavgr"), ("names", "survival")])
def test_a_queue_jumper_with_more_work_loses(desk, records, router):
    report = desk(records, work=1.15, priority=1, router=router).run(300)
    a, b = report.versions
    assert (report.comparison, report.winner) == ("replay", "A")
    assert b.gain.mean > 0 > b.rollout.gain.high
    assert a.rollout.load == pytest.approx(0.8, abs=0.08)
    assert b.rollout.load / a.rollout.load == pytest.approx(1.15, abs=0.12)
    assert "that holds only side by side" in report.conclusion


@pytest.mark.parametrize(
    "ppi", [{"measure": "duration"}, {"measure": "between", "start": "In", "end": "desk"}]
)
def test_less_work_wins_by_what_it_does_for_all(desk, ppi):
    report = desk("claims", work=0.8, ppi=ppi).run(240)
    gain = report.version("B").rollout.gain
    assert report.winner == "B"
    # Allen and Cunneen's formula for two servers gives 1.92 hours under A, and 1.09 under B.
    assert gain.relative_low < 1 - 1.09 / 1.92 < gain.relative_high


def test_work_for_another_process_is_no_outside_delay(desk):
    report = desk("claims", work=1, priority=1).run(400, phone=0.5, looks=2)
    assert (report.comparison, report.winner) == ("replay", None)
    assert report.version("A").rollout.load == pytest.approx(0.8, abs=0.08)


def test_a_win_on_something_else_must_not_swamp_the_office(desk):
    score = {"measure": "variable", "variable": "score", "better": "higher"}
    report = desk("claims", work=1.3, ppi=score, ranges={"ppi": (0, 10)}).run(150, looks=1)
    assert (report.comparison, report.winner, report.held_back) == ("cases", None, "B")
    assert [each.kind for each in report.differences] == ["load"]


def test_without_names_whole_periods_get_one_version(desk):
    office = desk("nothing", work=1, priority=1)
    report = office.run(400, looks=4)
    assert (report.comparison, report.winner) == ("periods", None)
    assert "Recording who does each task would be quicker" in report.conclusion
    assert len({t.version for t in office.engine.log.traces("desk", after=300)}) == 1
    assert "whole period" in office.engine.experiments.explain(office.last.id).reason

    capped = office.engine.experiments.adjust("desk", cap=0.2)
    assert "cannot be compared under this experiment's cap" in capped.conclusion


def test_periods_measure_the_open_cases():
    ledger, chance = Ledger(2, 0, 0), np.random.default_rng(1)
    for period, version in enumerate(chance.integers(2, size=16).tolist()):
        for started in (100 * period + np.sort(chance.uniform(0, 100, 100))).tolist():
            row = ledger.add(version, started, [0.5, 0.5], [], cluster=period)
            ledger.close(row, started + (10, 5)[version])
    effects = compare_periods(ledger, now=1700, alpha=0.05)
    assert np.exp(effects.log_seconds) == pytest.approx([10, 5], abs=1.2)


def test_an_office_that_begins_to_record_its_work_is_replayed_from_then_on(desk):
    office = desk("nothing", work=1, priority=1)
    assert office.run(150, looks=1).comparison == "periods"
    office.records = "claims"
    report = office.run(200, looks=1)
    assert (report.comparison, report.winner) == ("replay", None)
