"""A small synthetic log. Parcels for abroad pass customs and are often late; damage delays any."""

import csv
import random
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from engine_ext.core.events import Event, Trace

START = datetime(2030, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
LATE = "ended_at > deadline"


def parcels(count, seed=0, start=START):
    chance = random.Random(seed)
    return [parcel(f"{seed}-{n}", start + n * DAY, chance) for n in range(count)]


def parcel(case, started, chance):
    abroad, damaged = chance.random() < 0.4, chance.random() < 0.25
    steps = [("Register", 0.1, {}), ("Inspect", 1, {"damaged": damaged})]
    steps += [("Repack", 4, {})] * damaged + [("Customs", 3, {})] * abroad
    steps += [("Ship", 2, {"fee": round(chance.uniform(5, 50), 2)}), ("Deliver", 1, {})]
    events, time = [], started
    for activity, days, data in steps:
        time += timedelta(seconds=round(86_400 * days * chance.lognormvariate(0, 0.3)))
        events.append(Event(case, activity, time, participant=chance.choice("ABC"), data=data))
    attributes = {
        "zone": "abroad" if abroad else "home",
        "weight": round(chance.uniform(1, 30), 1),
        "deadline": started + chance.choice((6, 7, 8)) * DAY,
    }
    return Trace(case, events, attributes, started, time)


def prefix(trace, length):
    """The case as it stood after some events."""
    return replace(trace, events=trace.events[:length], ended=None, status="running")


def is_late(trace):
    return trace.ended > trace.attributes["deadline"]


def write_csv(path, traces):
    rows = [
        {
            "case": trace.case,
            "activity": event.activity,
            "timestamp": event.time.isoformat(),
            "resource": event.participant,
            **{f"case:{name}": value for name, value in trace.attributes.items()},
            **event.data,
        }
        for trace in traces
        for event in trace.events
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path
