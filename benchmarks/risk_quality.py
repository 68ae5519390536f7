"""A planted stall through the real engine: half of the claims that come by post are never decided.

One engine trains on its own history and scores new claims. Another has a model from before the
stall began, and must notice that it no longer fits.
"""

import heapq
import random
import statistics
import sys
from datetime import timedelta

from benchmarks.adaptation_world import DAY, LATE, START
from benchmarks.common import table
from engine_ext import Engine, ManualClock
from engine_ext.diagrams import Diagram

PROCESS = "claims"
SEEDS = (11, 12, 13)
SLOW = 0.1  # the share of the claims that do not stall and are late all the same


def diagram() -> tuple[str, bytes]:
    drawing = Diagram(PROCESS, "Claims")
    tasks = [drawing.add("userTask", name) for name in ("Register", "Check", "Decide")]
    drawing.chain(drawing.add("startEvent", ""), *tasks, drawing.add("endEvent", ""))
    return "claims.bpmn", drawing.to_xml(layout=False)


class Office:
    """Five claims come a day, a third of them by post. Ten days are allowed."""

    def __init__(self, engine: Engine, seed: int, stall: float = 0.5) -> None:
        self.engine, self.stall = engine, stall
        self.channels: dict[int, str] = {}
        self.stalled: set[int] = set()
        self._chance = random.Random(seed)
        self._agenda: list[tuple[object, str]] = []
        engine.deploy(diagram())

    def run(self, claims: int) -> range:
        first = len(self.channels) + 1
        for number in range(claims):
            self.wait(DAY * self._chance.expovariate(5), is_due=number % 5 == 0)
            channel = self._chance.choice(["post", "web", "desk"])
            case = self.engine.start(PROCESS, {"channel": channel})
            self.channels[case.id] = channel
            if channel == "post" and self._chance.random() < self.stall:
                self.stalled.add(case.id)
            self._plan(case)
        return range(first, first + claims)

    def wait(self, length: timedelta, *, is_due: bool = True) -> None:
        clock = self.engine.clock
        until = clock.now() + length
        while self._agenda and self._agenda[0][0] <= until:
            due, task = heapq.heappop(self._agenda)
            clock.advance(due - clock.now())
            self._plan(self.engine.complete(task))
        clock.advance(until - clock.now())
        if is_due:
            self.engine.run_due()

    def _plan(self, case) -> None:
        chance = self._chance
        for task in case.tasks:
            days = chance.uniform(0.2, 1)
            if task.name == "Decide":
                if case.id in self.stalled:
                    return
                days = chance.uniform(10, 15) if chance.random() < SLOW else chance.uniform(1, 5)
            heapq.heappush(self._agenda, (self.engine.clock.now() + days * DAY, task.id))


def trained(engine: Engine, seed: int, stall: float) -> Office:
    office = Office(engine, seed, stall)
    office.run(1200)
    training = engine.models.train(PROCESS, violation=LATE, members=5, seed=seed)
    engine.run_due()
    assert engine.models.active(PROCESS), engine.models.training(training.id).message
    return office


def learned(seed: int) -> list[str]:
    with Engine(":memory:", clock=ManualClock(START)) as engine:
        office = trained(engine, seed, 0.5)
        engine.adaptations.configure(PROCESS, threshold=0.8, timer=False)
        new = office.run(300)
        for _ in range(12):
            office.wait(DAY)
        by_post = [case for case in new if office.channels[case] == "post"]
        others = [case for case in new if case not in by_post]
        first = {case: engine.models.risks(case)[0].probability for case in new}
        alarms = {case: alarm for case in new if (alarm := engine.adaptations.alarm(case))}
        stalled = office.stalled.intersection(new)
        warned = [alarms[case] for case in stalled if case in alarms]
        on_time = [alarm for alarm in alarms.values() if alarm.violated is False]
        return [
            *(f"{statistics.mean(map(first.get, cases)):.2f}" for cases in (by_post, others)),
            f"{len(warned)} of {len(stalled)}",
            f"{statistics.median((each.deadline - each.raised_at) / DAY for each in warned):.1f}",
            str(len(on_time)),
            str(len(engine.incidents.list())),
        ]


def claims_until_drift(seed: int) -> str:
    with Engine(":memory:", clock=ManualClock(START)) as engine:
        office = trained(engine, seed, 0)
        office.stall = 0.5
        for claims in range(25, 1001, 25):
            office.run(25)
            if any(incident.source == "drift" for incident in engine.incidents.list()):
                return str(claims)
    return "none in 1,000"


def main() -> None:
    headers = [
        "Seed",
        f"First risk, by post (truth {0.5 + SLOW / 2:.2f})",
        f"Others (truth {SLOW:.2f})",
        "Stalled and alarmed",
        "Median days of warning",
        "Alarmed, but on time",
        "Incidents",
        "Claims until an older model's drift incident",
    ]
    seeds = [int(seed) for seed in sys.argv[1:]] or SEEDS
    table(headers, ([seed, *learned(seed), claims_until_drift(seed)] for seed in seeds))


if __name__ == "__main__":
    main()
