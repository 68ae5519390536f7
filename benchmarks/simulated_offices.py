"""Random offices whose true answers are known. The simulator shares nothing with the replay.

It is driven by events, walks a process tree, and gives a new task to any idle person at random.
"""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from heapq import heappop, heappush
from itertools import count
from statistics import fmean

from engine_ext.core.events import Event, Trace

MONDAY = datetime(2030, 1, 7, tzinfo=UTC)
HOUR, DAY = 3600, 86_400

# A process is a task's name, or one of: ("sequence", parts…), ("parallel", parts…),
# ("choice", chance, first, second), ("loop", chance, body, way back), ("delay", mean seconds).
Process = str | tuple


@dataclass(frozen=True)
class Shift:
    opens: float = 9
    closes: float = 17
    days: tuple[int, ...] = (0, 1, 2, 3, 4)

    @property
    def hours(self) -> float:
        return (self.closes - self.opens) * len(self.days)

    def next(self, now: float) -> tuple[float, float]:
        """The first working moment from now on, and the end of that day's work."""
        for day in count(int(now // DAY)):
            if day % 7 in self.days and now < day * DAY + self.closes * HOUR:
                return max(now, day * DAY + self.opens * HOUR), day * DAY + self.closes * HOUR
        raise AssertionError

    def finish(self, now: float, work: float) -> float:
        while True:
            now, closes = self.next(now)
            if now + work <= closes:
                return now + work
            now, work = closes, work - (closes - now)


@dataclass(frozen=True)
class Person:
    name: str
    tasks: frozenset[str]
    shift: Shift = Shift()
    pace: float = 1.0


@dataclass(frozen=True)
class Office:
    process: Process
    work: dict[str, float]  # each task's mean, in seconds; a task that is not here is left out
    people: tuple[Person, ...]
    gap: float  # the mean working time between arrivals
    shift: Shift = Shift()  # of the arrivals
    spread: float = 0.6  # of the logarithm of work
    in_order: bool = True  # else people take any waiting task
    shows_arrival: bool = False

    def hire(self, name: str) -> "Office":
        model = next(person for person in self.people if person.name == name)
        return replace(self, people=(*self.people, replace(model, name="new")))

    def without(self, name: str) -> "Office":
        return replace(self, people=tuple(p for p in self.people if p.name != name))

    def log(self, cases: int, seed: int) -> list[Trace]:
        def moment(seconds: float) -> datetime:
            return MONDAY + timedelta(seconds=seconds)

        traces = []
        for number, case in enumerate(_Simulation(self, seed).run(cases)):
            events = [
                Event(str(number), task, moment(end), participant=name, started=moment(start))
                for end, start, task, name in sorted(case.done)
            ]
            began = moment(case.began(self.shows_arrival))
            traces.append(Trace(str(number), events, started=began, ended=events[-1].time))
        return traces

    def mean_duration(self, cases: int, seed: int) -> float:
        ended = _Simulation(self, seed).run(cases)
        return fmean(max(case.done)[0] - case.began(self.shows_arrival) for case in ended)


@dataclass
class _Case:
    arrival: float
    chance: random.Random  # its own, so that a change leaves its path and work as they were
    done: list[tuple[float, float, str, str]] = field(default_factory=list)

    def began(self, shows_arrival: bool) -> float:
        return self.arrival if shows_arrival else min(start for _, start, _, _ in self.done)


class _Simulation:
    def __init__(self, office: Office, seed: int) -> None:
        self.office, self.now = office, 0.0
        self.arrivals, self.choices = random.Random(seed), random.Random(-seed - 1)
        self.agenda: list[tuple[float, int, Callable[[], None]]] = []
        self.order = count()
        self.waiting: dict[str, list] = {task: [] for task in office.work}
        self.idle: list[Person] = []
        self.open = 0

    def run(self, cases: int) -> list[_Case]:
        arrived, moment = [], 0.0
        for _ in range(cases):
            moment = self.office.shift.finish(
                moment, self.arrivals.expovariate(1 / self.office.gap)
            )
            case = _Case(moment, random.Random(self.arrivals.random()))
            arrived.append(case)
            self.at(moment, lambda case=case: self.walk(self.office.process, case, self.close))
        self.open = cases
        for person in self.office.people:
            self.look_for_work(person)
        while self.open:
            self.now, _, action = heappop(self.agenda)
            action()
        return arrived

    def close(self) -> None:
        self.open -= 1

    def at(self, moment: float, action: Callable[[], None]) -> None:
        heappush(self.agenda, (moment, next(self.order), action))

    def walk(self, process: Process, case: _Case, then: Callable[[], None]) -> None:
        match process:
            case str(task):
                self.offer(task, case, then)
            case ("sequence",):
                then()
            case ("sequence", first, *rest):
                self.walk(first, case, lambda: self.walk(("sequence", *rest), case, then))
            case ("parallel", *parts):
                ended = count(1)
                for part in parts:
                    self.walk(part, case, lambda: then() if next(ended) == len(parts) else None)
            case ("choice", chance, first, second):
                self.walk(first if case.chance.random() < chance else second, case, then)
            case ("loop", chance, body, back):
                again = ("choice", chance, ("sequence", back, process), ("sequence",))
                self.walk(("sequence", body, again), case, then)
            case ("delay", mean):
                self.at(self.now + case.chance.gammavariate(3, mean / 3), then)

    def offer(self, task: str, case: _Case, then: Callable[[], None]) -> None:
        spread = self.office.spread
        size = case.chance.lognormvariate(-(spread**2) / 2, spread)
        if task not in self.office.work:
            return then()
        self.waiting[task].append((self.now, case, size * self.office.work[task], then))
        if able := [person for person in self.idle if task in person.tasks]:
            person = self.choices.choice(able)
            self.idle.remove(person)
            self.look_for_work(person)
        return None

    def look_for_work(self, person: Person) -> None:
        opens, closes = person.shift.next(self.now)
        tasks = [task for task in sorted(person.tasks) if self.waiting.get(task)]
        if opens > self.now:
            self.at(opens, lambda: self.look_for_work(person))
        elif not tasks:
            self.idle.append(person)
            self.at(closes, lambda: self.go_home(person))
        elif self.office.in_order:
            self.begin(person, min(tasks, key=lambda task: self.waiting[task][0][0]), 0)
        else:
            [task] = self.choices.choices(tasks, [len(self.waiting[task]) for task in tasks])
            self.begin(person, task, self.choices.randrange(len(self.waiting[task])))

    def go_home(self, person: Person) -> None:
        if person in self.idle:
            self.idle.remove(person)
            self.look_for_work(person)

    def begin(self, person: Person, task: str, place: int) -> None:
        _, case, work, then = self.waiting[task].pop(place)
        end = person.shift.finish(self.now, work * person.pace)
        case.done.append((end, self.now, task, person.name))

        def finish() -> None:
            then()
            self.look_for_work(person)

        self.at(end, finish)


def random_office(seed: int) -> Office:
    """Three or four teams. Two share a person, some work part time, and one is 75% to 92% busy."""
    chance = random.Random(seed)
    names = (f"Task {number}" for number in count(1))
    usual = chance.choice([300, 900, 1800, 3600])
    # Two plain tasks in a row, in the middle, can be tried in parallel.
    blocks = [_block(chance, names, usual) for _ in range(chance.randint(3, 4))]
    process = ("sequence", next(names), *blocks[:2], "Check", "Review", *blocks[2:], next(names))
    visits = _visits(process)
    work = {task: usual * chance.lognormvariate(0, 0.6) for task in visits}
    tasks, teams = chance.sample(sorted(visits), len(visits)), chance.randint(3, 4)
    duties = [frozenset(tasks[team::teams]) for team in range(teams)]
    demand = [sum(visits[task] * work[task] for task in sorted(own)) for own in duties]

    day = Shift(*chance.choice([(9, 17), (8, 16), (8.5, 17.5), (7, 19)]))
    noon = (day.opens + day.closes) // 2
    short = [Shift(day.opens, noon), Shift(noon, day.closes), replace(day, days=(0, 1, 2))]
    gap = fmean(demand) / 2.8
    people: list[Person] = []
    for team, own in enumerate(duties):
        shifts = [day] * max(2, math.ceil(demand[team] / gap / 0.7) - 1 - 2 * (team == 0))
        shifts += chance.sample(short, chance.randint(team < 2, 2))
        paces = [chance.choice([1, 1, 1, 1, 0.8, 1.25]) for _ in shifts]
        people += map(Person, (f"P{team}{n}" for n in count()), [own] * 99, shifts, paces)
    people.append(Person("Shared", duties[0] | duties[1], day))

    def load(*numbers: int) -> float:
        own = frozenset().union(*(duties[team] for team in numbers))
        staff = sum(p.shift.hours / day.hours / p.pace for p in people if p.tasks & own)
        return sum(demand[team] for team in numbers) / gap / staff

    highest = max(load(0, 1), *map(load, range(teams)))
    return Office(
        process,
        work,
        tuple(people),
        gap * highest / chance.uniform(0.75, 0.92),
        day,
        spread=chance.choice([0.4, 0.6, 0.9]),
        in_order=chance.random() < 0.75,
        shows_arrival=chance.random() < 0.3,
    )


def _block(chance: random.Random, names: Iterator[str], usual: float) -> Process:
    kind = chance.choice(["parallel", "choice", "loop", "delay"])
    if kind == "parallel":
        return kind, next(names), ("sequence", next(names), next(names))
    if kind == "delay":
        return "sequence", (kind, usual * chance.choice([2, 10, 40])), next(names)
    return kind, chance.choice([0.1, 0.25, 0.4]), next(names), next(names)


def _visits(process: Process, often: float = 1.0) -> dict[str, float]:
    match process:
        case str(task):
            return {task: often}
        case ("choice", chance, first, second):
            return _visits(first, often * chance) | _visits(second, often * (1 - chance))
        case ("loop", chance, body, back):
            return _visits(body, often / (1 - chance)) | _visits(
                back, often * chance / (1 - chance)
            )
        case ("delay", _):
            return {}
    return {task: n for part in process[1:] for task, n in _visits(part, often).items()}
