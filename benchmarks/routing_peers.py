"""The same experiments by other means: through MABWiser, and through the whole engine."""

import heapq
from datetime import UTC, datetime, timedelta

import numpy as np
from mabwiser.mab import MAB, LearningPolicy

from benchmarks.routing_trial import World
from engine_ext import Engine, ManualClock
from engine_ext.core.events import Trace
from engine_ext.diagrams import Diagram

START = datetime(2030, 1, 1, tzinfo=UTC)


def mabwiser_choices(world: World, batch: int = 20) -> list[int]:
    """Its LinUCB on standardised rewards, refitted about as often as our routers are."""
    versions = len(world.outcomes)
    seconds, values = np.array(world.outcomes).transpose(1, 0, 2)
    past = world.reward(world.past[1])
    rewards = (world.reward(values) - past.mean()) / past.std()
    features = np.ones((world.cases, 1))
    if world.scenario.has_context:
        features = np.hstack([features, np.eye(len(world.scenario.kinds))[world.kinds]])
    bandit = MAB(list(range(versions)), LearningPolicy.LinUCB(alpha=1.0))
    chosen, ends = np.zeros(world.cases, int), np.full(world.cases, np.inf)
    first, fitted = 0, False
    while first < world.cases:
        ended = np.flatnonzero(ends <= world.arrivals[first])
        if len(ended):
            bandit.partial_fit(chosen[ended], rewards[chosen[ended], ended], features[ended])
            ends[ended], fitted = np.inf, True
        new = np.arange(first, min(first + 1 + min(first // 16, batch - 1), world.cases))
        # It cannot predict before its first reward.
        chosen[new] = bandit.predict(features[new]) if fitted else new % versions
        ends[new] = world.arrivals[new] + seconds[chosen[new], new]
        first = new[-1] + 1
    return chosen.tolist()


def permit_engine(database: str = ":memory:") -> Engine:
    """Versions A and B of a process with one task, and its PPI."""
    engine = Engine(database, clock=ManualClock(START), durability="normal")
    for label in "AB":
        diagram = Diagram("permit", "Permit")
        steps = [("startEvent", ""), ("userTask", f"Review {label}"), ("endEvent", "")]
        diagram.chain(*(diagram.add(kind, name) for kind, name in steps))
        engine.deploy(("permit.bpmn", diagram.to_xml(layout=False)), label=label)
    engine.ppis.define("permit", "cycle_time", measure="duration")
    return engine


def engine_choices(world: World, router: str, seed: int) -> list[int]:
    """Real cases on a scratch database, with `run_due` once a day."""
    history = [Trace("", [], {}, START - timedelta(seconds=s), START) for s in world.past[0]]
    chosen, running = [], []
    with permit_engine() as engine:
        engine.experiments.start(
            "permit",
            ["A", "B"],
            "cycle_time",
            router=router,
            goal="earn",
            history=history,
            seed=seed,
        )
        clock = engine.clock
        for number, arrival in enumerate(world.arrivals.tolist()):
            now = START + timedelta(seconds=arrival)
            while running and running[0][0] <= now:
                due, task = heapq.heappop(running)
                clock.advance(due - clock.now())
                engine.complete(task)
            clock.advance(now - clock.now())
            if number % world.scenario.per_day == 0:
                engine.run_due()
            case = engine.start("permit")
            chosen.append("AB".index(case.version))
            takes = timedelta(seconds=world.outcomes[chosen[-1]][0][number])
            heapq.heappush(running, (now + takes, case.tasks[0].id))
    return chosen
