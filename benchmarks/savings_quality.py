"""Do the savings' intervals cover the whole office's truth, where cases share their staff?

Each office runs twice on the real engine with the same luck: with its adaptations, and without.
"""

import logging
import random
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.common import table
from engine_ext.diagrams import Diagram
from engine_ext.prediction.training import Settings, train
from engine_ext.simulation import Play, Simulator, load_scenario

PROCESS = "claims"
CASES, FIRST_SEED, RUNS = 600, 1000, 40
PENALTY, COST = 100, 10
ACTIONS = {"priority": {"priority": 5}, "shortcut": {"variables": {"quick": True}}}


class Office(NamedTuple):
    """Times are working hours, unless they are said to go by the clock."""

    clerks: int = 3
    load: float = 0.93
    spread: float = 0.6  # of the logarithm of a task's work
    reply: float = 0  # by the clock: the applicant's, before the decision
    hours: str = ""
    records: str = "claims"

    @property
    def allowed(self):
        """By the clock."""
        return 96 if self.hours else 14


def drawn_office(seed):
    chance = random.Random(seed)
    return Office(
        clerks=chance.randint(2, 6),
        load=chance.uniform(0.8, 0.97),
        spread=chance.uniform(0.4, 0.9),
        reply=chance.choice([0, 2]),
        hours=chance.choice(["", "Mon-Fri 09:00-17:00"]),
        records=chance.choice(["claims", "claims", "names"]),
    )


def diagram():
    drawing = Diagram(PROCESS)
    intake, review, glance, decide = (
        drawing.add("userTask", name) for name in ("Intake", "Review", "Glance", "Decide")
    )
    which = drawing.add("exclusiveGateway", "")
    drawing.chain(drawing.add("startEvent", ""), intake, which)
    drawing.connect(which, review, default=True)
    drawing.connect(which, glance, condition="quick")
    drawing.chain(review, decide, drawing.add("endEvent", ""))
    drawing.connect(glance, decide)
    return drawing.to_xml(layout=False)


def play(simulator, office, seed, cases):
    def work(mean):
        median = mean / 2.718281828 ** (office.spread**2 / 2)
        return f"lognormal = {{ median = {median}, sigma = {office.spread} }}"

    mean_work = 0.5 + (0.7 * 1 + 0.3 * 3) + 0.5
    on_duty = 40 / 168 if office.hours else 1
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.bpmn").write_bytes(diagram())
        Path(folder, "scenario.toml").write_text(
            f"""unit = "PT1H"
            arrivals.exponential = {mean_work / (office.clerks * office.load * on_duty)}
            versions.A.files = "a.bpmn"
            context = {{ quick = false, size.choice = {{ small = 7, large = 3 }} }}
            tasks.Intake.duration.{work(0.5)}
            tasks.Review.duration.by = "size"
            tasks.Review.duration.cases.small.{work(1)}
            tasks.Review.duration.otherwise.{work(3)}
            tasks.Glance.duration.{work(0.6)}
            tasks.Decide.duration.{work(0.5)}
            {f"tasks.Decide.delay.exponential = {office.reply}" * bool(office.reply)}
            [teams.clerks]
            size = {office.clerks}
            tasks = "*"
            records = "{office.records}"
            {f'hours = "{office.hours}"' * bool(office.hours)}"""
        )
        Play(simulator, load_scenario(folder), seed=seed).schedule(range(1, cases + 1))


@cache
def model(office, cases=400):
    with Simulator() as simulator:
        play(simulator, office, 0, cases)
        simulator.run()
        traces = simulator.engine.log.traces(PROCESS)
        settings = Settings(members=1, units=8, max_updates=60)
        return train(traces, f"duration > PT{office.allowed}H", settings)


def adapt(simulator, action, seed, trained, **settings):
    plan = {"mode": "automatic", "threshold": 0.3, "checkpoints": ["Intake"], "timer": False}
    plan |= {"penalty": PENALTY, "cost": COST, "seed": seed}
    simulator.engine.models.add(PROCESS, trained.files)
    simulator.engine.adaptations.configure(PROCESS, **plan | ACTIONS[action] | settings)


def late_cases(engine, office):
    spans = (trace.ended - trace.started for trace in engine.log.traces(PROCESS))
    return sum(span.total_seconds() > office.allowed * 3600 for span in spans)


@cache
def late_without(office, seed, cases):
    with Simulator() as simulator:
        play(simulator, office, seed, cases)
        simulator.run()
        return late_cases(simulator.engine, office)


def true_saving(engine, office, seed, cases):
    prevented = late_without(office, seed, cases) - late_cases(engine, office)
    return prevented * PENALTY - engine.adaptations.counts(PROCESS)["adapted"] * COST


def run(office, action, seed, cases=CASES):
    with Simulator() as simulator:
        play(simulator, office, seed, cases)
        adapt(simulator, action, seed, model(Office(hours=office.hours)))
        simulator.run()
        engine = simulator.engine
        return engine.adaptations.savings(PROCESS), true_saving(engine, office, seed, cases)


def summary(runs):
    shown = [(savings.net_saving, truth) for savings, truth in runs if savings.net_saving]
    return [
        len(runs),
        dict(Counter(savings.basis for savings, _ in runs if not savings.net_saving)),
        f"{sum(net.low <= truth <= net.high for net, truth in shown)} of {len(shown)}",
        f"{fmean(truth for _, truth in shown):,.0f}",
        f"{fmean(net.value for net, _ in shown):,.0f}",
        f"{fmean(net.high - net.low for net, _ in shown):,.0f}",
        f"{sum(net.low > 0 for net, _ in shown)}, {sum(net.low > 0 >= t for net, t in shown)}",
    ]


def main(runs=RUNS, first_seed=FIRST_SEED):
    logging.disable(logging.ERROR)  # adapting makes the model drift, which opens incidents
    results = {action: [] for action in ACTIONS}
    for seed in range(first_seed, first_seed + runs):
        for action, own in results.items():
            savings, truth = run(office := drawn_office(seed), action, seed)
            own.append((savings, truth))
            found = savings.net_saving, savings.basis, savings.office
            print(seed, action, office, truth, *found, file=sys.stderr, flush=True)
    headers = ["Runs", "No figure", "Covered", "Mean truth", "Mean estimate", "Mean width"]
    table(
        ["Action", *headers, '"Pays", and wrongly'],
        ([action, *summary(own)] for action, own in results.items()),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
