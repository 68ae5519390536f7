"""A parcel service on the real engine, in which the effect of adapting is known."""

import heapq
import random
from datetime import UTC, datetime, timedelta
from functools import cache

from engine_ext import Engine, ManualClock
from engine_ext.diagrams import Diagram
from engine_ext.prediction.training import Settings, train

PROCESS = "parcels"
LATE = "duration > P10D"
START = datetime(2030, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)


def diagram():
    """Inspection may find damage, which delays shipping. `express` takes another path."""
    drawing = Diagram(PROCESS, "Parcels")
    start, end = drawing.add("startEvent", ""), drawing.add("endEvent", "")
    register, inspect, ship, express, deliver = (
        drawing.add("userTask", name)
        for name in ("Register", "Inspect", "Ship", "Express", "Deliver")
    )
    which = drawing.add("exclusiveGateway", "")
    drawing.chain(start, register, inspect, which)
    drawing.connect(which, ship, default=True)
    drawing.connect(which, express, condition="express")
    drawing.chain(ship, deliver, end)
    drawing.connect(express, deliver)
    return "parcels.bpmn", drawing.to_xml(layout=False)


class World:
    """Five parcels arrive a day. Express saves a late one with the chance `effectiveness`."""

    def __init__(self, engine, seed=0, effectiveness=0.6):
        self.engine = engine
        self.effectiveness = effectiveness
        self.risk = {True: 0.8, False: 0.1}  # of being late, by whether it is damaged
        self.risks = {}  # by case
        self._chance = random.Random(seed)
        self._agenda = []
        self._tidied = engine.clock.now()
        engine.deploy(diagram())

    def run(self, parcels, *, finish=True):
        """With `finish`, until all are delivered; without, until the last one arrives."""
        for _ in range(parcels):
            self._work_until(self.engine.clock.now() + DAY * self._chance.expovariate(5))
            self._plan(self.engine.start(PROCESS, {"express": False}))
        while finish and self._agenda:
            self._work_until(self._agenda[0][0])
        self.engine.run_due()

    def _work_until(self, moment):
        clock = self.engine.clock
        while self._agenda and self._agenda[0][0] <= moment:
            due, task, variables = heapq.heappop(self._agenda)
            clock.advance(due - clock.now())
            self._plan(self.engine.complete(task, variables))
        clock.advance(moment - clock.now())
        if moment - self._tidied > 5 * DAY:
            self._tidied = moment
            self.engine.run_due()

    def _plan(self, case):
        chance = self._chance
        for task in case.tasks:
            days, variables = chance.uniform(0.1, 0.5), {}
            if task.name == "Inspect":
                variables = {"damaged": chance.random() < 0.4}
            elif task.name in ("Ship", "Express"):
                self.risks[case.id] = risk = self.risk[case.variables["damaged"]]
                saved = task.name == "Express" and chance.random() < self.effectiveness
                late = chance.random() < risk and not saved
                days = chance.uniform(10, 25) if late else chance.uniform(2, 7)
            heapq.heappush(self._agenda, (self.engine.clock.now() + days * DAY, task.id, variables))


@cache
def trained_model():
    """From parcels of an earlier year, none of them adapted."""
    with Engine(":memory:", clock=ManualClock(START - 365 * DAY)) as engine:
        World(engine, seed=-1).run(600)
        settings = Settings(members=3, units=8, max_updates=200)
        return train(engine.log.traces(PROCESS), LATE, settings)
