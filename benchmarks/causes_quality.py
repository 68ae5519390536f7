"""Whether `report` ranks a planted cause first, and names none in a log that has none.

python -m benchmarks.causes_quality [FIRST_SEED [LOGS]]
"""

import random
import sys
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from benchmarks.common import table
from benchmarks.simulated_offices import HOUR, MONDAY, Office, Person
from engine_ext.analysis import LogAnalysis
from engine_ext.core.events import Event, Trace

# Each makes a case 40% slower, where cases differ by about 35% anyway.
PLANTED = {
    "A region": ("region", "east"),
    "A large amount": ("amount", "over"),
    "A step": ("Consult", "occurs"),
    "A person": ("Check", "Dee"),
}


def permits(cases: int, seed: int, planted: str = "", *, seasons: bool = False) -> Iterator[Trace]:
    """With 22 attributes, an optional step and ten people that have no bearing on the duration.

    With `seasons`, the second half is slower, and has other people and more cases from the east.
    """
    chance = random.Random(seed)
    for number in range(cases):
        late = seasons and number >= cases / 2
        attributes = {
            "region": chance.choice(["north", "south", "west", *["east"] * (4 if late else 1)]),
            "amount": round(chance.lognormvariate(8, 1)),
            **{f"code {n}": f"c{chance.randrange(2 + n)}" for n in range(12)},
            **{f"figure {n}": chance.gauss(50, 10) for n in range(8)},
        }
        clerk = chance.choice(["Ann", "Bob", "Cas", "Dee", "Zoe" if late else "Eve"])
        steps = [("Register", "Desk"), ("Check", clerk), ("Decide", f"O{chance.randrange(4)}")]
        steps[2:2] = [("Consult", "Lawyer")] * (chance.random() < 0.2)
        slow = {
            "A region": attributes["region"] == "east",
            "A large amount": attributes["amount"] > 6000,
            "A step": len(steps) == 4,
            "A person": clerk == "Dee",
        }.get(planted)
        days = 10 * chance.lognormvariate(0, 0.35) * (1.4 if slow else 1) * (1.5 if late else 1)
        began = MONDAY + timedelta(hours=5 * number + chance.random())
        events = [
            Event(str(number), task, began + timedelta(days * n / (len(steps) - 1)), "task", person)
            for n, (task, person) in enumerate(steps)
        ]
        yield Trace(str(number), events, attributes, began, events[-1].time)


def queueing(cases: int, seed: int) -> list[Trace]:
    """The same attributes, where only luck and five equal clerks' queue make a case slow."""
    clerks = tuple(Person(f"Clerk {n}", frozenset({"Check", "Decide"})) for n in range(5))
    work = {"Check": 2.25 * HOUR, "Decide": 2 * HOUR}
    log = Office(("sequence", *work), work, clerks, HOUR, shows_arrival=True).log(cases, seed)
    return [
        replace(trace, attributes=other.attributes)
        for trace, other in zip(log, permits(cases, seed + 1), strict=True)
    ]


WITHOUT_CAUSE = {
    "independent cases": permits,
    "a slow season": partial(permits, seasons=True),
    "a queue at 85% load": queueing,
}


def is_first(planted: str, cases: int, seed: int) -> bool:
    name, value = PLANTED[planted]
    causes = LogAnalysis(permits(cases, seed, planted)).report().causes
    return bool(causes) and causes[0].name == name and causes[0].value.startswith(value)


def names_a_cause(kind: str, cases: int, seed: int) -> bool:
    return bool(LogAnalysis(WITHOUT_CAUSE[kind](cases, seed)).report().causes)


def rows(seeds: range) -> Iterator[list[str]]:
    for planted in PLANTED:
        found = (sum(is_first(planted, n, seed) for seed in seeds[::4]) for n in (300, 1000))
        yield [f"{planted} is ranked first", *(f"{n} of {len(seeds[::4])}" for n in found)]
    for kind in WITHOUT_CAUSE:
        found = (sum(names_a_cause(kind, n, seed) for seed in seeds) for n in (300, 1000))
        yield [f"A false cause is named: {kind}", *(f"{n} of {len(seeds)}" for n in found)]


if __name__ == "__main__":
    first, logs = (*map(int, sys.argv[1:]), *(1000, 100)[len(sys.argv) - 1 :])
    table(["In so many logs", "300 cases", "1,000 cases"], rows(range(first, first + logs)))
