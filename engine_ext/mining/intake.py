"""Turns events into rows of numbers. This is the only work that Python does for each event."""

import struct
from collections.abc import Iterator
from math import nan
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import ACTIVITY_KINDS, Event

MAX_ACTIVITIES = 2_000

START, END, CANCEL = range(3)  # activities are numbered after these
_CLOSINGS = {"end": END, "cancel": CANCEL}
# Times are in seconds, and NaN where unknown.
ROW = np.dtype([("case", "i8"), ("task", "i8"), ("person", "i8"), ("time", "f8"), ("start", "f8")])
_PACK = struct.Struct("=3q2d").pack


class People(dict[str | None, int]):
    def __missing__(self, name: str | None) -> int:
        number = self[name] = len(self)
        return number


class TaskNumbers(dict[str, int]):
    def __missing__(self, name: str) -> int:
        if len(self) >= MAX_ACTIVITIES:
            raise InvalidInput(
                f"There are more than {MAX_ACTIVITIES:,} different activities, such as {name!r}. "
                "An activity should name a kind of step, without ids or values."
            )
        number = self[name] = CANCEL + 1 + len(self)
        return number


class Intake:
    def __init__(self, tasks: TaskNumbers, people: People, cases: dict[str, int]) -> None:
        self.tasks = tasks
        self.people = people
        self.cases = cases  # the open ones; an id that is used again gets a new number
        self._unused = max(cases.values(), default=-1) + 1
        self._rows = bytearray()

    def take(self, events: Iterator[Event], most: int) -> bool:
        """Takes events until at most so many rows wait. False once there are no more events."""
        tasks, people, cases, rows = self.tasks, self.people, self.cases, self._rows
        room, unused = max(most - len(rows) // ROW.itemsize, 1), -1
        numbers = range(self._unused, self._unused + room)
        self._unused += room
        for unused, event in zip(numbers, events, strict=False):
            if event.kind in ACTIVITY_KINDS:
                task, time, started = tasks[event.activity], event.time, event.started
                rows += _PACK(
                    cases.setdefault(event.case, unused),
                    task,
                    people[event.participant],
                    nan if time is None else time.timestamp(),
                    nan if started is None else started.timestamp(),
                )
            elif closing := _CLOSINGS.get(event.kind):
                case = cases.pop(event.case, unused)
                time = event.time if case == unused else None  # a case ends with its last task
                # In the participant's place goes what orders cases that end at the same time.
                checksum = crc32(event.case.encode())
                rows += _PACK(case, closing, checksum, time.timestamp() if time else nan, nan)
        return unused == numbers[-1]

    def drain(self) -> NDArray[np.void]:
        rows, self._rows = self._rows, bytearray()
        return np.frombuffer(rows, ROW)
