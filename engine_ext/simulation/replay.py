"""An event log as a version that can run: its transitions as a diagram, its times as samples."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, timedelta, tzinfo
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.diagrams import Diagram
from engine_ext.logs import LogOptions, preview_log, read_log
from engine_ext.simulation.simulator import Progress
from engine_ext.staff import StaffModel

Variant = tuple[str, ...]

PROCESS = "replay"
NEXT = "next"  # the variable that names the activity to come
MAX_TRANSITIONS = 5000
PHASES = LogOptions(activity="activityNameEN", where=("activity=phase*",))


def options_for(files: Sequence[Path], given: LogOptions) -> LogOptions:
    """The paper's reading of the BPI Challenge 2015 logs, unless the user chose another."""
    if given.activity is None and not given.where:
        columns = ({column.name for column in preview_log(file, given).columns} for file in files)
        if all({"activityNameEN", "action_code"} <= names for names in columns):
            return replace(given, activity=PHASES.activity, where=PHASES.where)
    return given


class Effort(NamedTuple):
    """What one task took, apart from its queueing."""

    delay: timedelta  # before anyone could begin it
    work: timedelta


def _efforts(model: StaffModel) -> dict[str, list[Effort]]:
    """Of the activities whose work the log shows."""
    table, efforts = model.table, defaultdict(list)
    shown = table.has_start | model.work.queues
    columns = table.activity, (model.available - table.ready).clip(0), model.work.seconds
    for activity, delay, work in zip(*(column[shown].tolist() for column in columns), strict=True):
        efforts[table.activities[activity]].append(Effort(timedelta(0, delay), timedelta(0, work)))
    return dict(efforts)


class _Prefix(Struct):
    """A node of the prefix tree: the times that its last activity took, and what came next."""

    seconds: list[float] = []
    following: dict[str, "_Prefix"] = {}


class TimedLog:
    """As in Satyal et al. (2017), an activity lasts from the event before it to its own."""

    def __init__(
        self, name: str, traces: Iterable[Trace], *, with_work: bool = False, zone: tzinfo = UTC
    ) -> None:
        """`with_work` lets the staff model tell each task's work from its waiting."""
        self.name = name
        traces = list(traces) if with_work else traces
        self.paths: list[Variant] = []
        self.durations: list[float] = []  # of each case, in seconds
        self._tree = _Prefix()
        # None stands for the start.
        self._table: dict[tuple[str | None, str], list[float]] = defaultdict(list)
        for trace in traces:
            self._add(trace)
        if not self.paths:
            raise InvalidInput(f"{name} has no cases. If there is a filter, does it keep any?")
        if len(self._table) > MAX_TRANSITIONS:
            raise InvalidInput(
                f"{name} has {len(self._table):,} different transitions, and a version can have "
                f"{MAX_TRANSITIONS:,}. Keep only the main activities, with a filter."
            )
        self.efforts = _efforts(StaffModel(traces, zone)) if with_work else {}

    @classmethod
    def read(
        cls,
        file: Path,
        options: LogOptions,
        progress: Progress | None = None,
        *,
        with_work: bool = False,
    ) -> Self:
        traces = read_log(file, replace(options, attributes=False), progress=progress)
        return cls(file.name, traces, with_work=with_work, zone=options.zone())

    @property
    def activities(self) -> set[str]:
        return {activity for _, activity in self._table}

    def allows(self, path: Variant) -> bool:
        """Whether each of its transitions was seen in this log."""
        return all(step in self._table for step in pairwise((None, *path)))

    def sample(self, path: Variant, random: Random) -> Iterator[float]:
        """Seconds for each activity: from cases with the same past, else the same transition."""
        prefix: _Prefix | None = self._tree
        for before, activity in pairwise((None, *path)):
            assert activity is not None
            prefix = prefix and prefix.following.get(activity)
            yield random.choice(prefix.seconds if prefix else self._table[before, activity])

    def to_bpmn(self) -> bytes:
        """A task for each activity, then a gateway to each that ever followed it, or to the end."""
        diagram = Diagram(PROCESS, f"Replay of {self.name}")
        start, end = diagram.add("startEvent"), diagram.add("endEvent")
        steps = Counter({step: len(seconds) for step, seconds in self._table.items()})
        tasks = {name: diagram.add("userTask", name) for name in dict.fromkeys(b for _, b in steps)}
        gateways: dict[str | None, str] = {}
        for name, node in ((None, start), *tasks.items()):
            gateways[name] = diagram.add("exclusiveGateway", id=f"after_{node}")
            diagram.connect(node, gateways[name])
        for (before, name), _ in steps.most_common():
            diagram.connect(gateways[before], tasks[name], condition=f"{NEXT} == {name!a}")
        for gateway in gateways.values():
            diagram.connect(gateway, end, default=True)
        return diagram.to_xml(layout=False)

    def _add(self, trace: Trace) -> None:
        events = trace.activities
        times = [event.time for event in events if event.time]
        if len(times) < len(events):
            raise InvalidInput(f"{self.name} lacks timestamps, in case {trace.case!r} for one.")
        if not events:
            return
        prefix, before, since = self._tree, None, times[0]
        for event, time in zip(events, times, strict=True):
            seconds = (time - since).total_seconds()
            prefix = prefix.following.setdefault(event.activity, _Prefix())
            prefix.seconds.append(seconds)
            self._table[before, event.activity].append(seconds)
            before, since = event.activity, time
        self.paths.append(tuple(event.activity for event in events))
        self.durations.append((times[-1] - times[0]).total_seconds())
