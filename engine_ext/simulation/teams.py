"""A scenario's [teams] and [calendar]: who does which tasks, and at what hours."""

from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal, cast, get_args

import numpy as np
from msgspec import Struct

from engine_ext.core.calendars import YEARS, Calendar, make_calendar
from engine_ext.core.text import check_name, one_of
from engine_ext.core.users import fold
from engine_ext.simulation.office import Office
from engine_ext.simulation.toml_entries import Entry
from engine_ext.staff import Seat, Timetable

Records = Literal["claims", "names", "nothing"]  # what the history shows of a team's work

MAX_PEOPLE = 1000
_YEARS = 40  # of working hours; after them, the first year comes round again
_CALENDAR = ("zone", "hours", "holidays", "closed")
_ALL_WEEK = "Mon-Sun 00:00-24:00"


class Person(Struct, frozen=True):
    calendar: Calendar | None = None  # None for round the clock
    pace: float = 1.0


class Team(Struct, frozen=True):
    entry: Entry
    people: frozenset[str]
    tasks: tuple[str, ...]  # ids, names or patterns
    records: Records


class TeamLoad(Struct):
    team: str
    people: int
    load: float  # the share of their hours that its people worked, on any task
    mean_wait_seconds: float  # of the tasks that they took, off hours included


class Staffing(Struct, frozen=True):
    teams: Mapping[str, Team] = {}
    people: Mapping[str, Person] = {}

    def doing(self, covers: Callable[[str], bool]) -> list[Team]:
        """The teams that list a task. `covers` says whether a name or pattern means it."""
        return [team for team in self.teams.values() if any(map(covers, team.tasks))]

    def seats(self, start: datetime, activities: Mapping[str, Collection[str]]) -> list[Seat]:
        """The people as the staff model has them. `activities` has those of each team."""
        done: dict[str, set[str]] = {name: set() for name in self.people}
        for label, team in self.teams.items():
            for name in team.people:
                done[name].update(activities.get(label, ()))
        return [
            Seat(name, frozenset(done[name]), _timetable(each.calendar, start.year), each.pace)
            for name, each in self.people.items()
        ]

    def loads(self, office: Office[Any], begin: datetime, end: datetime) -> list[TeamLoad]:
        """Loads are those between the two moments, and waits those since the first."""
        period = np.array([[begin.timestamp()], [end.timestamp()]])
        times: dict[str, list[tuple[float, ...]]] = {name: [] for name in self.people}
        for stint in office.stints:
            if stint.ready >= period[0, 0] and stint.person in times:
                times[stint.person].append(stint[1:])
        loads = []
        for label, team in self.teams.items():
            worked = on_duty = waited = tasks = 0.0
            for name in sorted(team.people):
                hours, own = office.seats[name].hours, np.array(times[name]).reshape(-1, 3).T
                worked += hours.between(*own[1:].clip(*period)).sum()
                on_duty += hours.between(*period).sum()
                waited, tasks = waited + (own[1] - own[0]).sum(), tasks + own.shape[1]
            load, wait = worked / (on_duty or 1), waited / (tasks or 1)
            loads.append(TeamLoad(label, len(team.people), float(load), float(wait)))
        return loads


def read_staffing(root: Entry) -> Staffing:
    office = root.get("calendar", {})
    office.table(_CALENDAR)
    _read_calendar(office)
    teams: dict[str, Team] = {}
    people: dict[str, Person] = {}
    spellings: dict[str, str] = {}
    for label, entry in root.get("teams", {}).table().items():
        entry.table(("people", "size", "tasks", "records", *_CALENDAR))
        members = _read_members(label, entry)
        for name, own in members.items():
            own.table(("pace", *_CALENDAR))
            with own.blamed():
                check_name("A person's name", name)
            person = Person(
                _read_calendar(office, entry, own), own.get("pace", 1).number(0.01, 100)
            )
            if (spelled := spellings.setdefault(fold(name), name)) != name:
                raise own.error(f"{name!r} and {spelled!r} are one person. Spell them alike.")
            if people.setdefault(name, person) != person:
                raise own.error(f"{name} is in another team too, with other hours or another pace.")
        if len(people) > MAX_PEOPLE:
            raise entry.error(f"a scenario can have up to {MAX_PEOPLE:,} people.")
        records = entry.get("records", "claims")
        with records.blamed():
            shown = cast(Records, one_of("kind of record", records.value, get_args(Records)))
        tasks = tuple(task.text() for task in entry.get("tasks", []).one_or_more())
        teams[label] = Team(entry, frozenset(members), tasks, shown)
    if office.value and not teams:
        raise office.error("only teams keep hours, and there is none. Add [teams.NAME].")
    return Staffing(teams, people)


def _read_members(label: str, team: Entry) -> dict[str, Entry]:
    """Each name, with the table of what sets that person apart."""
    table = team.table()
    if ("people" in table) == ("size" in table):
        raise team.error('give either people, as in ["Kim", "Lee"], or a size.')
    if size := table.get("size"):
        numbers = range(1, size.whole_number(1, MAX_PEOPLE) + 1)
        return {f"{label} {number}": size.holding({}) for number in numbers}
    listed = table["people"]
    if isinstance(listed.value, dict):
        members = listed.table()
    else:
        members = {name.text(): name.holding({}) for name in listed.one_or_more()}
    if not members:
        raise listed.error("name at least one person.")
    return members


def _read_calendar(*tables: Entry) -> Calendar | None:
    """Each table's settings replace those of the tables before it."""
    given = {key: e for table in tables for key, e in table.table().items() if key in _CALENDAR}
    if not given:
        return None
    settings = {key: entry.text() for key, entry in given.items() if key != "closed"}
    closed = [str(day.value) for day in given["closed"].one_or_more()] if "closed" in given else []
    with tables[-1].blamed():
        return make_calendar(**{"hours": _ALL_WEEK, **settings}, closed=closed)


@lru_cache(64)
def _timetable(calendar: Calendar | None, year: int) -> Timetable:
    if calendar is None:
        return Timetable(np.array([0, datetime.max.replace(tzinfo=UTC).timestamp()]), np.ones(1))
    years = range(year - 1, max(min(year + _YEARS, YEARS.stop), year + 1))
    edges = [at.timestamp() for each in years for shift in calendar.shifts(each) for at in shift]
    edges.append(max(edges[-1], edges[0] + round(len(years) * 365.25 / 7) * 7 * 86_400))
    return Timetable(np.array(edges), np.resize([1.0, 0.0], len(edges) - 1))
