"""Random process models, changes to them and their logs, after section 4.1 of the mining paper.

The models also say what a miner should find. That is worked out from their structure alone.
"""

import copy
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import combinations, count, pairwise, product

from engine_ext.core.events import Event, Trace
from engine_ext.mining.model import END, START

PEOPLE = [f"person {number}" for number in range(10)]
BEGIN = datetime(2030, 1, 1, 8, tzinfo=UTC)


@dataclass(eq=False)
class Part:
    kind: str  # task, sequence, parallel, alternative, or loop: a body and the way back
    parts: list["Part"] = field(default_factory=list)
    name: str = ""
    performer: str = ""
    minutes: tuple[float, float] = (0, 0)  # the mean waiting and working time

    def all(self, kind):
        found = [self] if self.kind == kind else []
        return found + [inner for part in self.parts for inner in part.all(kind)]

    @property
    def names(self):
        return {task.name for task in self.all("task")}


class Models:
    def __init__(self, seed, long_tailed=False):
        """Times are exponential, or else log-normal with σ = 1.5."""
        self._long_tailed = long_tailed
        self.random = random.Random(seed)
        self._numbers = count(1)

    def model(self):
        """At least one loop, and at most three structures of each kind."""
        while True:
            model, left = Part("sequence"), {"parallel": 3, "alternative": 3, "loop": 3}
            unfilled = [(model, 4)]
            for sequence, length in unfilled:  # level by level
                sequence.parts = [self._part(left, unfilled) for _ in range(length)]
            if model.all("loop"):
                return model

    def changed(self, model):
        """Four edits of the flow, and new performers for a tenth of the tasks."""
        model = copy.deepcopy(model)
        edits = [self._insert, self._remove, self._replace, self._swap, self._cut, self._branch]
        done = 0
        while done < 4:
            done += bool(self.random.choice(edits)(model))
        tasks = model.all("task")
        for task in self.random.sample(tasks, max(1, len(tasks) // 10)):
            task.performer = self.random.choice([p for p in PEOPLE if p != task.performer])
        return model

    def log(self, model, days, noise=0.05):
        """A case a day. A noisy one has an event dropped, or swapped with the next."""
        traces = []
        for day in days:
            done = []
            self._run(model, 0, done)
            done.sort(key=lambda step: step[0])
            times, tasks = [time for time, _ in done], [task for _, task in done]
            if self.random.random() < noise:
                place = self.random.randrange(len(tasks))
                if self.random.random() < 0.5 or place + 1 == len(tasks):
                    del times[place], tasks[place]
                else:
                    tasks[place : place + 2] = tasks[place + 1], tasks[place]
            events = [
                Event(str(day), task.name, BEGIN + timedelta(day, 60 * at), "task", task.performer)
                for at, task in zip(times, tasks, strict=True)
            ]
            traces.append(Trace(str(day), events))
        return traces

    def _run(self, part, now, done):
        """Adds the tasks with their times of completion, and returns the time at the end."""
        if part.kind == "task":
            now += sum(mean * self._spread() for mean in part.minutes)
            done.append((now, part))
        elif part.kind == "parallel":
            now = max(self._run(branch, now, done) for branch in part.parts)
        elif part.kind == "alternative":
            now = self._run(self.random.choice(part.parts), now, done)
        elif part.kind == "loop":
            body, back = part.parts
            now = self._run(body, now, done)
            while self.random.random() < 0.5:
                now = self._run(body, self._run(back, now, done), done)
        else:
            for inner in part.parts:
                now = self._run(inner, now, done)
        return now

    def _spread(self):
        """A factor whose mean is 1."""
        if self._long_tailed:
            return self.random.lognormvariate(-(1.5**2) / 2, 1.5)
        return self.random.expovariate(1)

    def _task(self):
        minutes = (self.random.uniform(5, 60), self.random.uniform(5, 60))
        return Part("task", [], f"T{next(self._numbers)}", self.random.choice(PEOPLE), minutes)

    def _part(self, left, unfilled):
        [kind] = self.random.choices(["task", "parallel", "alternative", "loop"], [5, 2, 2, 1])
        if not left.get(kind):
            return self._task()
        left[kind] -= 1
        width = 1 if kind == "loop" else self.random.randint(2, 4)
        branches = [Part("sequence") for _ in range(width)]
        unfilled += [(branch, self.random.randint(1, 4)) for branch in branches]
        if kind == "loop":
            branches.append(Part("sequence", [self._task()] * self.random.randint(0, 1)))
        return Part(kind, branches)

    def _spot(self, model):
        spots = [
            (sequence.parts, place)
            for sequence in model.all("sequence")
            for place, part in enumerate(sequence.parts)
            if part.kind == "task"
        ]
        return self.random.choice(spots)

    def _insert(self, model):
        parts, place = self._spot(model)
        parts.insert(place, self._task())
        return True

    def _remove(self, model):
        parts, place = self._spot(model)
        return len(parts) > 1 and parts.pop(place)

    def _replace(self, model):
        parts, place = self._spot(model)
        parts[place] = self._task()
        return True

    def _swap(self, model):
        parts, place = self._spot(model)
        if place == 0 or parts[place - 1].kind != "task":
            return False
        parts.insert(place - 1, parts.pop(place))
        return True

    def _cut(self, model):
        wide = [p for p in model.all("alternative") + model.all("parallel") if len(p.parts) > 1]
        parts = self.random.choice(wide).parts if wide else []
        return parts and parts.pop(self.random.randrange(len(parts)))

    def _branch(self, model):
        parts, place = self._spot(model)
        branches = [Part("sequence", [task]) for task in (parts[place], self._task())]
        parts[place] = Part(self.random.choice(["alternative", "parallel"]), branches)
        return True


def true_edges(model):
    edges = set()

    def ends(part):
        """Its first and last tasks."""
        if part.kind == "task":
            return {part.name}, {part.name}
        inner = [ends(each) for each in part.parts if each.parts or each.name]
        if part.kind in ("parallel", "alternative"):
            return tuple(set().union(*side) for side in zip(*inner, strict=True))
        for (_, last), (first, _) in pairwise(inner + inner[:1] * (part.kind == "loop")):
            edges.update(product(last, first))
        return inner[0][0], inner[0 if part.kind == "loop" else -1][1]

    first, last = ends(model)
    return edges | set(product([START], first)) | set(product(last, [END]))


def true_gateway(model, branches):
    """None, "xor", "and" or "mixed", for the tasks that lead to one task or follow it."""
    sides = [
        (one.names, other.names)
        for part in model.all("parallel")
        for one, other in product(part.parts, repeat=2)
        if one is not other
    ]
    together = [
        any(a in one and b in other for one, other in sides) for a, b in combinations(branches, 2)
    ]
    if not together:
        return None
    return "and" if all(together) else "mixed" if any(together) else "xor"
