"""Who takes which task next. People do one task at a time, whatever its process or version.

The staff model's replay knows all tasks in advance. Here the engine opens and withdraws them as it
goes, so the choice is made only when someone is free. Times are seconds since 1970.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Generic, NamedTuple, TypeVar

from engine_ext.staff import Seat

Key = TypeVar("Key", bound=Hashable)
Rank = tuple[float, ...]  # the lowest is taken first, and of equals the oldest


class Stint(NamedTuple):
    """One person's time on one task."""

    person: str
    ready: float  # when it joined the queue
    start: float
    end: float


class _Offer(NamedTuple):
    rank: Rank
    number: int
    ready: float
    people: frozenset[str]


class Office(Generic[Key]):
    def __init__(self) -> None:
        self.seats: dict[str, Seat] = {}
        self.stints: list[Stint] = []
        self._idle_since: dict[str, float] = {}
        self._offers: dict[Key, _Offer] = {}
        # A heap for each set of people. An entry counts only while it is still in `_offers`.
        self._queues: dict[frozenset[str], list[tuple[_Offer, Key]]] = defaultdict(list)
        self._in_hand: dict[Key, Stint] = {}
        self._numbers = count()

    def hire(self, seats: Iterable[Seat]) -> None:
        """Someone who is here already keeps their hours, and takes on the further activities."""
        for seat in seats:
            if known := self.seats.get(seat.name):
                activities = known.activities | seat.activities
                self.seats[seat.name] = Seat(seat.name, activities, known.hours, known.pace)
            else:
                self.seats[seat.name], self._idle_since[seat.name] = seat, -inf

    def offer(self, task: Key, people: frozenset[str], rank: Rank, now: float) -> bool:
        """Queues the task. Offered again, it keeps its age. False if that changes nothing."""
        old = self._offers.get(task)
        if task in self._in_hand or (old and (old.people, old.rank) == (people, rank)):
            return False
        number, ready = (old.number, old.ready) if old else (next(self._numbers), now)
        self._offers[task] = offer = _Offer(rank, number, ready, people)
        heappush(self._queues[people], (offer, task))
        return True

    def release(self, task: Key, now: float) -> None:
        """It is done, or no longer wanted: it leaves the queue, or frees its person."""
        self._offers.pop(task, None)
        if stint := self._in_hand.pop(task, None):
            self._idle_since[stint.person] = now
            self.stints.append(stint._replace(end=now))

    def take(self, now: float) -> tuple[Key, Seat] | None:
        """Gives the first task that someone can begin to the one who has been idle longest."""
        for offer, task in sorted(self._first_in_each_queue()):
            idle = (name for name in self._idle_since if name in offer.people)
            if on_duty := [name for name in idle if self._next_on_duty(name, now) <= now]:
                name = min(on_duty, key=self._idle_since.__getitem__)
                del self._offers[task], self._idle_since[name]
                self._in_hand[task] = Stint(name, offer.ready, now, inf)
                return task, self.seats[name]
        return None

    def next_shift(self, now: float) -> float | None:
        """When the first idle person for whom there is work comes on duty."""
        wanted = {name for offer, _ in self._first_in_each_queue() for name in offer.people}
        idle = wanted & self._idle_since.keys()
        return min((self._next_on_duty(name, now) for name in idle), default=None)

    def _next_on_duty(self, name: str, now: float) -> float:
        return self.seats[name].hours.shift(now)[0]

    def _first_in_each_queue(self) -> list[tuple[_Offer, Key]]:
        for people, queue in list(self._queues.items()):
            while queue and self._offers.get(queue[0][1]) is not queue[0][0]:
                heappop(queue)
            if not queue:
                del self._queues[people]
        return [queue[0] for queue in self._queues.values()]
