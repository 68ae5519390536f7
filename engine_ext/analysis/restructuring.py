"""Observed cases as they would run with some of their tasks in parallel, or in another order.

Each named task ends a stage, which also holds the steps that led to it from the named task before.
A case that stops after a stage was rejected there. It never shows the later stages, so it borrows
them, with their outcomes, from cases that did reach them.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.analysis.wording import joined
from engine_ext.core.errors import InvalidInput
from engine_ext.staff import ReplayCase, ReplayTask
from engine_ext.staff.table import TaskTable

_MOST_BRANCHES = 20  # passes that may be under way at once


class _Stage(Struct):
    case: ReplayCase
    places: list[int]  # of its tasks in the case; the named one is last
    rejects: bool = False

    @property
    def seconds(self) -> float:
        return sum(self.case.tasks[at].delay + self.case.tasks[at].work for at in self.places)

    @property
    def sequel(self) -> str | None:
        """The activity that came next."""
        return next((t.activity for t in self.case.tasks if self.places[-1] in t.after), None)


class Stages:
    """Finds the named tasks in each case. In a loop, every pass through them counts."""

    def __init__(self, table: TaskTable, cases: Sequence[ReplayCase], names: Sequence[str]) -> None:
        self._table, self._cases = table, cases
        self.names = _usual_order(cases, names)
        self._passes = [self._find_passes(case) for case in cases]
        self._seen: list[list[_Stage]] = [[] for _ in names]
        for stages in (stages for passes in self._passes for stages in passes):
            stages[-1].rejects = len(stages) < len(names)
            for seen, stage in zip(self._seen, stages, strict=False):
                seen.append(stage)
        if not self._seen[-1]:
            raise InvalidInput(
                f"No case does {joined(self.names)} one after the other. They may already run "
                "side by side, or lie on different paths."
            )
        self._judge_last_stage()

    @property
    def last_rejects(self) -> bool:
        """Whether the last task is seen to reject cases."""
        return any(stage.rejects for stage in self._seen[-1])

    def best_order(self) -> tuple[str, ...]:
        """By time spent for each rejection, which is optimal if outcomes are independent."""
        rejections = {
            name: sum(stage.rejects for stage in seen) / (sum(stage.seconds for stage in seen) + 1)
            for name, seen in zip(self.names, self._seen, strict=True)
        }
        return tuple(sorted(self.names, key=lambda name: -rejections[name]))

    def in_parallel(self) -> list[ReplayCase]:
        """The first rejection ends the wait for the others, whose work is still counted in full."""

        def arrange(edit: _Edit, stages: list[_Stage]) -> list[int]:
            rejecting = (stage for stage in stages if stage.rejects)
            first = min(rejecting, key=lambda stage: stage.seconds, default=None)
            awaited = [stage for stage in stages if first is None or stage is first]
            for stage in stages:
                if first is not None and stage is not first:
                    edit.add(stage, edit.fork, awaited=False)
            return [edit.add(stage, edit.fork) for stage in awaited]

        return self._rearranged(arrange)

    def in_order(self, names: Sequence[str]) -> list[ReplayCase]:
        def arrange(edit: _Edit, stages: list[_Stage]) -> list[int]:
            last = edit.fork
            for stage in (stages[self.names.index(name)] for name in names):
                last = edit.add(stage, last)
                if stage.rejects:
                    break
            return [last]

        return self._rearranged(arrange)

    def _rearranged(
        self, arrange: Callable[["_Edit", list[_Stage]], list[int]]
    ) -> list[ReplayCase]:
        """`arrange` adds the stages of one pass, and returns the tasks that end it."""
        chance, cases = random.Random(0), []
        for case, passes in zip(self._cases, self._passes, strict=True):
            tasks = list(case.tasks)
            for own in passes:
                edit = _Edit(tasks, own)
                borrowed = [chance.choice(seen) for seen in self._seen[len(own) :]]
                edit.close(arrange(edit, own + borrowed))
            cases.append(replace(case, tasks=tuple(tasks)))
        return cases

    def _find_passes(self, case: ReplayCase) -> list[list[_Stage]]:
        """Parallel branches may each make a pass, so a task continues the one that leads to it."""
        passes: list[list[_Stage]] = []
        taken: set[int] = set()
        for place, task in enumerate(case.tasks):
            if task.activity == self.names[0]:
                passes.append([_Stage(case, [place])])
                taken.add(place)
            elif task.activity in self.names:
                step = self.names.index(task.activity)
                waiting = [stages for stages in passes[-_MOST_BRANCHES:] if len(stages) == step]
                paths = [(own, _between(case, own[-1].places[-1], place)) for own in waiting]
                for stages, path in reversed(paths):
                    if path and taken.isdisjoint(path):
                        stages.append(_Stage(case, path))
                        taken.update(path)
                        break
                else:
                    if paths and not paths[-1][1]:
                        waiting[-1].clear()  # these already run side by side
        return list(filter(None, passes))

    def _judge_last_stage(self) -> None:
        """No later stage shows its outcome, but the path that follows may, or else its data."""
        *earlier, last = self._seen
        others = [stage for seen in earlier for stage in seen]
        ways_out = {stage.sequel for stage in others if stage.rejects}
        if any(stage.sequel not in ways_out for stage in last):
            for stage in last:
                stage.rejects = stage.sequel in ways_out
            return
        outcomes = defaultdict(set)
        for stage in others:
            for entry in self._entries(stage):
                outcomes[entry].add(stage.rejects)
        rejections = [self._entries(stage) for stage in others if stage.rejects]
        signs = set.intersection(*rejections) if rejections else set()
        signs = {entry for entry in signs if outcomes[entry] == {True}}
        for stage in last:
            stage.rejects = bool(signs) and signs <= self._entries(stage)

    def _entries(self, stage: _Stage) -> set[tuple[str, Any]]:
        """What the stage's named task wrote, as far as it can be a verdict."""
        event = self._table.events[self._table.bounds[stage.case.trace] + stage.places[-1]]
        return {entry for entry in event.data.items() if isinstance(entry[1], str | int)}


class _Edit:
    """Takes one pass out of a case's tasks. Its old places stay, empty, so that none moves."""

    def __init__(self, tasks: list[ReplayTask], own: list[_Stage]) -> None:
        self._tasks, self._own = tasks, own
        self._emptied = {place for stage in own for place in stage.places}
        self._heirs: dict[int, list[int]] = {}  # of an emptied place: who now stands for it
        self.fork = own[0].places[0]
        for place in self._emptied:
            # An outside delay before the first task holds up all of them.
            shared = place == self.fork and tasks[place].shows_work
            tasks[place] = dropped(tasks[place], keep_delay=shared)

    def add(self, stage: _Stage, after: int, *, awaited: bool = True) -> int:
        """Returns the place of the stage's named task."""
        moved = {old: len(self._tasks) + step for step, old in enumerate(stage.places)}
        is_own = any(stage is own for own in self._own)
        for place in stage.places:
            task = stage.case.tasks[place]
            inner = [moved[at] for at in task.after if at in moved] or [after]
            outer = [at for at in task.after if is_own and at not in self._emptied]
            delay = 0 if stage is self._own[0] and task.shows_work else task.delay
            self._tasks.append(
                replace(task, after=(*inner, *outer), delay=delay, shows_end=awaited)
            )
            if is_own:
                self._heirs[place] = [moved[place]]
        return len(self._tasks) - 1

    def close(self, ends: list[int]) -> None:
        """What followed the pass now follows these tasks."""
        self._heirs[self._own[-1].places[-1]] = ends
        for place in set(range(len(self._own[0].case.tasks))) - self._emptied:
            task = self._tasks[place]
            after = (heir for at in task.after for heir in self._heirs.get(at, [at]))
            self._tasks[place] = replace(task, after=tuple(dict.fromkeys(after)))


def dropped(task: ReplayTask, *, keep_delay: bool = False) -> ReplayTask:
    """Takes no work and leaves no trace, but still passes on its place in the order."""
    return ReplayTask(
        activity="",
        after=task.after,
        delay=task.delay if keep_delay else 0,
        delay_hours=task.delay_hours,
        queues=False,
        shows_start=False,
        shows_end=False,
    )


def _usual_order(cases: Sequence[ReplayCase], names: Sequence[str]) -> list[str]:
    """By how many of the others have come before each, on average."""
    ranks = defaultdict(list)
    for case in cases:
        named = dict.fromkeys(task.activity for task in case.tasks if task.activity in names)
        for rank, name in enumerate(named if len(named) > 1 else ()):
            ranks[name].append(rank)
    return sorted(names, key=lambda name: fmean(ranks[name] or [len(names)]))


def _between(case: ReplayCase, earlier: int, later: int) -> list[int]:
    """The tasks on the paths from one task to a later one, with it. Empty if there is no path."""
    onward = {earlier}
    for place in range(earlier + 1, later + 1):
        if not onward.isdisjoint(case.tasks[place].after):
            onward.add(place)
    leading = {later}
    for place in range(later, earlier, -1):
        if place in leading:
            leading.update(case.tasks[place].after)
    return sorted(onward & leading - {earlier})
