"""What a replay is made of: seats, and cases as partial orders of tasks. Times are seconds."""

from msgspec import Struct

from engine_ext.staff.timetables import Timetable


class Seat(Struct, frozen=True):
    """A person, who does one task at a time. A role that handles three at once has three seats."""

    name: str
    activities: frozenset[str]
    hours: Timetable
    pace: float = 1.0  # 1.2 takes a fifth longer than the task's `work`


class ReplayTask(Struct, frozen=True, gc=False):
    """Once its predecessors have ended, it waits out its delay, queues, and is worked on."""

    activity: str
    after: tuple[int, ...] = ()  # places of earlier tasks in the same case
    work: float = 0.0
    delay: float = 0.0
    delay_hours: Timetable | None = None  # those in which the delay runs; None for all
    queues: bool = True  # for a seat that does the activity; else it begins at once…
    hours: Timetable | None = None  # …in these hours
    shows_start: bool = True  # whether a log would record it, so that it may time the case
    shows_end: bool = True

    @property
    def shows_work(self) -> bool:
        """If not, the log does not tell its work from its delay, and `delay` holds both."""
        return self.shows_start or self.queues


class ReplayCase(Struct, frozen=True, gc=False):
    tasks: tuple[ReplayTask, ...]
    trace: int = -1  # its place in `TaskTable.traces`, if it was observed
    shows_arrival: bool = True
    tail: float = 0.0  # from the last task to the case's end
