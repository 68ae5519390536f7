"""The dependency graph: which observed relations make up the model now, and which once did."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from itertools import combinations

from engine_ext.mining import heuristics, retirement
from engine_ext.mining.blocks import find_blocks, parallel_pairs
from engine_ext.mining.concurrency import causal_links
from engine_ext.mining.heuristics import Candidate, neighbours
from engine_ext.mining.model import END, START, Gateway, GatewayKind, Pair, Side, Thresholds
from engine_ext.mining.observations import Observations
from engine_ext.mining.retirement import Absence, current
from engine_ext.mining.silence import STRAYS


class Graph:
    """Its edges include those from START and to END."""

    def __init__(self, seen: Observations, thresholds: Thresholds) -> None:
        self.seen = seen
        self.thresholds = thresholds
        rule = thresholds.retirement
        self.absences = retirement.silent_edges(seen) if rule == "sound" else {}
        self.blocks = find_blocks(seen.recent)
        self.concurrent = set(parallel_pairs(self.blocks))
        self._in_blocks = {task for task, _ in self.concurrent}
        self._runs = Counter(task for case in seen.recent for task in (START, *case, END))
        self._links = causal_links(seen.recent, neighbours(self.concurrent))
        self.concurrent |= {pair for pair in seen.relations if self._alternate(*pair)}

        # Around a parallel block, recent cases say more than the counts of direct succession.
        self.observed = {pair: self._weigh(pair) for pair in seen.relations}
        hidden = [
            pair
            for pair in sorted({*seen.relations, *self._links})
            if self._in_blocks.intersection(pair) and all(self._runs[task] for task in pair)
        ]
        self.candidates = self.observed | {pair: self._weigh_link(pair) for pair in hidden}
        if rule == "sound":
            self._retire_links({pair: self._links[pair] for pair in hidden if pair in self._links})

        ever = heuristics.select(self.candidates, thresholds)
        if rule == "paper":
            counted = ever & seen.relations.keys()
            self.absences = retirement.obsolete_edges(seen, counted, thresholds.obsolete)
        self.retired_tasks = retirement.cut_off_tasks(seen, ever, self.absences)
        self._retire_with_tasks()
        self.tasks = [task for task in seen.tasks if task not in self.retired_tasks]
        self.live = {pair: each for pair, each in self.candidates.items() if not self.gone(pair)}
        returned = {pair for pair in ever & self.absences.keys() if pair in self.live}
        self.edges = heuristics.select(self.live, thresholds) | returned
        self.retired_edges = ever - self.live.keys()

    def gone(self, pair: Pair) -> Absence | None:
        return current(self.absences.get(pair))

    def first_seen(self, pair: Pair) -> int:
        relation = self.seen.relations.get(pair)
        return relation.first if relation else self.seen.recent_ends[min(self._links[pair])]

    def gateway(self, task: str, side: Side, branches: Collection[str]) -> Gateway:
        pairs = list(combinations(sorted(branches), 2))
        together = sum(pair in self.concurrent for pair in pairs)
        kind: GatewayKind = "xor" if not together else "and" if together == len(pairs) else "mixed"
        strongest = max(self._parallelism(task, side, *pair) for pair in pairs)
        return Gateway(task, side, kind, sorted(branches), strongest)

    @cached_property
    def participant_absences(self) -> dict[str, dict[str, list[Absence]]]:
        """By task and participant. The paper's rule retires no participant."""
        if self.thresholds.retirement != "sound":
            return {task: {} for task in self.seen.tasks}
        return {task: retirement.absent_participants(by) for task, by in self.seen.work.items()}

    def _retire_with_tasks(self) -> None:
        for pair in self.candidates:
            tasks = [task for task in pair if task in self.retired_tasks]
            if tasks and not self.gone(pair):
                when = self.retired_tasks[tasks[0]].retired
                absence = Absence(when, None, f"The task {tasks[0]} was retired.")
                earlier = self.absences.get(pair, [])
                self.absences[pair] = [*(a for a in earlier if (a.returned or 0) <= when), absence]

    def _retire_links(self, links: dict[Pair, Counter[int]]) -> None:
        silent = retirement.silent_links(self.seen, links)
        for pair, cases in links.items():
            gone = self.gone(pair)
            if pair in silent:
                self.absences[pair] = silent[pair]
            elif gone and self.seen.recent_ends[max(cases)] > gone.retired:
                del self.absences[pair]

    def _linked(self, source: str, target: str) -> int:
        cases = self._links.get((source, target))
        return cases.total() if cases else 0

    def _share(self, source: str, target: str) -> float:
        count = self._linked(source, target)
        return count / min(self._runs[source], self._runs[target]) if count > 1 else 0

    def _weigh_link(self, pair: Pair) -> Candidate:
        count = self._linked(*pair)
        if not count and self.gone(pair):
            return self.observed[pair]
        return Candidate(count, heuristics.dependency(count, 0), 0, self._share(*pair), not count)

    def _weigh(self, pair: Pair) -> Candidate:
        source, target = pair
        share = self._share(source, target)
        edge, reverse = self.seen.relations[pair], self.seen.relations.get((target, source))
        if source == target:
            return Candidate(edge.count, 0, heuristics.short_loop(edge.count), share, False)
        if reverse is None:
            against = 0
        elif self.gone(pair):
            against = reverse.between(0, edge.periods[-1])
        else:
            against = self._support(target, source)
        rounds = edge.returns + reverse.returns if reverse and against else 0
        return Candidate(
            edge.count,
            heuristics.dependency(edge.count, against),
            heuristics.short_loop(rounds),
            share,
            pair in self.concurrent,
        )

    def _support(self, source: str, target: str) -> int:
        """How often the edge was taken since it was last retired."""
        absences = self.absences.get((source, target))
        if not absences:
            return self.seen.count(source, target)
        ends = self.seen.period_ends
        since = bisect_left(ends, absences[-1].retired) + 1
        return self.seen.relations[source, target].between(since, len(ends))

    def _alternate(self, a: str, b: str) -> bool:
        """Whether two tasks follow each other both ways, and heuristic 4 says in parallel."""
        relations, incoming = self.seen.relations, self.seen.incoming
        if a == b or (b, a) not in relations or (a, b) in self.concurrent:
            return False
        if any(task in self._in_blocks for task in (a, b)):
            return False
        rarer, commoner = sorted((self._support(a, b), self._support(b, a)))
        looping = relations[a, b].returns + relations[b, a].returns > rarer / 2
        if looping or rarer < max(STRAYS, commoner / 10):
            return False
        splits = incoming[a].keys() & incoming[b].keys() - {a, b}
        return any(self._splits_in_parallel(task, a, b) for task in splits)

    def _splits_in_parallel(self, task: str, a: str, b: str) -> bool:
        seen = self.seen
        usual = all(seen.count(task, t) >= max(STRAYS, seen.occurrences[t] / 5) for t in (a, b))
        return usual and self._parallelism(task, "split", a, b) >= self.thresholds.parallel

    def _parallelism(self, task: str, side: Side, a: str, b: str) -> float:
        count = self.seen.count
        taken = [count(task, end) if side == "split" else count(end, task) for end in (a, b)]
        return heuristics.parallelism(count(a, b) + count(b, a), sum(taken))
