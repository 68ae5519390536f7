"""Worlds in which it is known whether version B deserves to win. They run on the real engine.

A case has an intake and a review, and ends as granted, rejected or withdrawn. Times are hours.
"""

import math
import random
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from itertools import count

from engine_ext.core.calendars import make_calendar
from engine_ext.diagrams import Diagram
from engine_ext.prediction.training import Settings, train
from engine_ext.simulation import Simulator
from engine_ext.simulation.queues import Work
from engine_ext.simulation.simulator import EPOCH, Answer
from engine_ext.simulation.teams import Person, Staffing

PROCESS = "permits"
HOUR = timedelta(hours=1)
MEDIAN = 120  # of a case of A that does not queue
OUTCOMES = ("Granted", "Rejected", "Withdrawn")


@dataclass(frozen=True)
class Version:
    time: float = 1  # its work, or its duration, beside A's
    priority: int = 0
    side_by_side: bool = False  # the intake and the review
    rejects: float = 0.3
    withdrawn: float = 0  # the share that leaves by that end event, right after the intake
    cancelled: float = 0  # the share that is cancelled, at a random point
    lost: float = 0  # the share that never ends
    slow: float = 0  # the share that takes twenty times as long
    bounced: float = 0  # the share that is turned away at the intake, and applies again


@dataclass(frozen=True)
class World:
    b: Version = Version()
    a: Version = Version()
    records: str = ""  # with these, the cases queue for clerks: "claims", "names" or "nothing"
    rescue: str = ""  # of a slow case: "operator" or "adaptation"
    season: float = 1  # how many times as long a case takes at the season's height
    sized: bool = False  # whether a start variable explains half of the variance
    router: str = "survival"
    unit: str = ""


@dataclass(frozen=True)
class Office:
    clerks: int
    load: float
    spread: float  # of the logarithm of a task's time
    hours: str
    history: int  # cases before the experiment
    open_cases: int  # at a time, where they do not queue

    @classmethod
    def drawn(cls, seed):
        chance = random.Random(f"office {seed}")
        return cls(
            clerks=chance.randint(3, 8),
            load=chance.uniform(0.8, 0.88),
            spread=chance.uniform(0.4, 0.8),
            hours=chance.choice(["", "", "Mon-Fri 09:00-17:00"]),
            history=chance.choice([0, 200]),
            open_cases=chance.randint(10, 40),
        )


@cache
def diagram(label, side_by_side):
    drawing = Diagram(PROCESS, f"Permits {label}")
    start, which = drawing.add("startEvent"), drawing.add("exclusiveGateway")
    intake, review = drawing.add("userTask", "Intake"), drawing.add("userTask", "Review")
    if side_by_side:
        split, join = drawing.add("parallelGateway"), drawing.add("parallelGateway")
        drawing.chain(start, split, intake, join, which)
        drawing.chain(split, review, join)
    else:
        drawing.chain(start, intake, review, which)
    for outcome in OUTCOMES:
        drawing.connect(which, drawing.add("endEvent", outcome), condition=f"ends == '{outcome}'")
    return "permits.bpmn", drawing.to_xml(layout=False)


class Run:
    """One world with one seed. An applicant has the same luck under both versions."""

    def __init__(self, world, seed):
        self.world, self.seed, self.office = world, seed, Office.drawn(seed)
        self.simulator = Simulator()
        self.engine, self._now = self.simulator.engine, self.simulator.clock.now
        self._numbers, self._arrivals = count(1), random.Random(f"arrivals {seed}")
        for label, version in (("A", world.a), ("B", world.b)):
            self.engine.deploy(diagram(label, version.side_by_side), label=label)
        self.engine.ppis.define(PROCESS, "cycle_time", measure="duration", better="lower")
        self._clerks = self._hire()

    def _hire(self):
        hours = self.office.hours
        person = Person(make_calendar(hours=hours) if hours else None)
        people = {f"clerk {number}": person for number in range(self.office.clerks)}
        self.simulator.office.hire(Staffing({}, people).seats(EPOCH, {}))
        return frozenset(people)

    def begin(self):
        """Plays the history, and starts the experiment with its default settings."""
        self.play(self.office.history)
        if self.world.rescue == "adaptation":
            self.engine.models.add(PROCESS, _model_of_slowness(self.world.b).files)
            plan = {"mode": "automatic", "threshold": 0.5, "checkpoints": ["Intake"]}
            self.engine.adaptations.configure(
                PROCESS, variables={"rescued": True}, timer=False, untreated=0, **plan
            )
        named = {"unit": self.world.unit} if self.world.unit else {}
        self.engine.experiments.start(
            PROCESS, ["A", "B"], "cycle_time", router=self.world.router, seed=self.seed, **named
        )

    def play(self, applicants, version=None):
        office, moment = self.office, self._now()
        gap = MEDIAN / office.open_cases
        if self.world.records:  # a case of A is two hours of work
            gap = 2 / (office.clerks * office.load * (40 / 168 if office.hours else 1))
        for _ in range(applicants):
            moment += HOUR * self._arrivals.expovariate(1 / gap)
            self.simulator.at(moment, partial(self._apply, next(self._numbers), 1, version))
        self.simulator.run(until=moment)

    def _apply(self, number, attempt, version=None):
        if number % 5 == 0:
            self.engine.run_due()
        luck = random.Random(f"case {self.seed} {number} {attempt}")
        size, region = luck.gauss(), luck.choice(["north", "south", "east"])
        known = {"customer": f"c{number}", "amount": round(1000 * math.exp(size)), "region": region}
        case = self.engine.start(PROCESS, known, version=version)
        version = self.world.b if case.version == "B" else self.world.a
        hours = self._hours(luck, size, number, version)
        fate = {name: luck.random() < getattr(version, name) for name in _FATES}
        if fate["cancelled"]:
            moment = self._now() + HOUR * sum(hours.values()) * luck.random()
            self.simulator.at(moment, partial(self._cancel, case.id))
        if fate["bounced"]:
            again = self._now() + HOUR * (hours["intake"] + 24)
            self.simulator.at(again, partial(self._apply, number, attempt + 1))
        self.simulator.follow(case, partial(self._respond, version, hours, fate))

    def _hours(self, luck, size, number, version):
        spread = self.office.spread
        if self.world.records:
            draw = partial(luck.lognormvariate, -(spread**2) / 2, spread)
            return {"intake": version.time * draw(), "review": version.time * draw()}
        noise = luck.gauss()
        deviation = 0.8 * (size + noise) / math.sqrt(2) if self.world.sized else spread * noise
        season = self.world.season ** (math.sin(math.pi * number / 1200) ** 2)
        total = MEDIAN * version.time * season * math.exp(deviation)
        return {"intake": 0.2 * total, "review": 0.8 * total}

    def _respond(self, version, hours, fate, case, wait):
        time = HOUR * hours[wait.element]
        if wait.element == "intake":
            written = {"backlog": fate["slow"]} if self.world.rescue == "adaptation" else {}
        else:
            ends = "Withdrawn" if fate["withdrawn"] else OUTCOMES[fate["rejects"]]
            written = {"ends": ends}
            if fate["withdrawn"] or fate["bounced"]:
                time = HOUR
            elif fate["lost"]:
                return None
            elif fate["slow"] and self.world.rescue == "operator":
                self.simulator.at(self._now() + time / 2, partial(self._move, case.id))
            elif fate["slow"] and not case.variables.get("rescued"):
                time += 19 * HOUR * sum(hours.values())
        if self.world.records:
            work = Work(self._clerks, time, version.priority, self.world.records)
            return Answer(variables=written, work=work)
        return Answer(time, written)

    def _cancel(self, case_id):
        if self.engine.instance(case_id).ended_at is None:
            self.engine.cases.cancel(case_id, reason="Withdrawn")

    def _move(self, case_id):
        self.engine.migrate(PROCESS, "A", cases=[case_id], by="operator")


_FATES = ("rejects", "withdrawn", "cancelled", "lost", "slow", "bounced")


@cache
def _model_of_slowness(version):
    run = Run(World(version, rescue="adaptation"), seed=0)
    with run.simulator:
        run.play(500, "B")
        run.simulator.run()
        traces = list(run.engine.log.traces(PROCESS))
    settings = Settings(members=1, units=8, max_updates=300, keep=("backlog",))
    return train(traces, f"duration > PT{4 * MEDIAN}H", settings)
