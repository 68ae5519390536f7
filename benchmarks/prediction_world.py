"""A simulated permit process with known causes of lateness, for benchmarks and tests.

A case has ten days. Left alone it takes about five, and hardly any is late.
"""

import random
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from engine_ext.core.events import Event, Trace
from engine_ext.prediction.moments import as_of

START = datetime(2030, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
LIMIT = 10 * DAY
LATE = "duration > P10D"
# Each cause, with the kind and the subject of the reason that names it.
CAUSES = {
    "heritage": ("variable", "zone"),
    "large": ("variable", "area"),
    "rework": ("activity", "Ask for documents"),
    "slow checker": ("participant", "Checker 5"),
    "forgotten": ("silence", "Check"),
}


def permit(
    case: str, started: datetime, chance: random.Random, causes: Collection[str] = ()
) -> Trace:
    """The first four causes delay the decision, so each shows before it has cost any time."""
    attributes = {
        "channel": chance.choice(["web", "desk", "post"]),
        "zone": "heritage" if "heritage" in causes else chance.choice(["north", "south", "east"]),
        "area": round(chance.uniform(800, 1200) if "large" in causes else chance.uniform(20, 300)),
        "floors": chance.randint(1, 6),
    }
    checker = "Checker 5" if "slow checker" in causes else f"Checker {chance.randint(1, 4)}"
    steps = [("Register", 0, "Desk"), ("Check", 1, checker)]
    steps += [("Ask for documents", 0.3, "Desk")] * ("rework" in causes)
    steps += [("Assess", 12 if "forgotten" in causes else 1, "Assessor")]
    steps += [("Decide", 2 + 7 * len(set(causes) - {"forgotten"}), "Board"), ("Send", 1, "Desk")]
    events, time = [], started
    for activity, days, person in steps:
        time += timedelta(seconds=round(86_400 * days * chance.lognormvariate(0, 0.3)))
        events.append(Event(case, activity, time, participant=person))
    return Trace(case, events, attributes, started, time)


def permits(count: int, seed: int, start: datetime = START) -> list[tuple[Trace, str | None]]:
    """Five a day. Four in ten have one of the causes."""
    chance = random.Random(seed)
    causes = [chance.choice([*CAUSES]) if chance.random() < 0.4 else None for _ in range(count)]
    return [
        (permit(f"{seed}-{n}", start + n * DAY / 5, chance, [cause] * bool(cause)), cause)
        for n, cause in enumerate(causes)
    ]


def stalling(count: int, seed: int, start: datetime = START) -> list[Trace]:
    """Five a day. Half of the cases that come by post stop for good after their check."""
    chance, traces = random.Random(seed), []
    for n in range(count):
        causes = ["forgotten"] * (chance.random() < 0.1)
        trace = permit(f"{seed}-{n}", start + n * DAY / 5, chance, causes)
        if trace.attributes["channel"] == "post" and chance.random() < 0.5:
            trace.events, trace.ended, trace.status = trace.events[:2], None, "running"
        traces.append(trace)
    return traces


def is_late(trace: Trace) -> bool:
    return trace.ended is None or trace.ended - trace.started > LIMIT


def log_at(traces: list[Trace], moment: datetime) -> list[Trace]:
    """What an export at that moment would hold."""
    return [then for trace in traces if (then := as_of(trace, moment))]
