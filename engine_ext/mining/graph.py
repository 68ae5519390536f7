"""The dependency graph: which observed relations make up the model now, and which once did."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping
from copy import copy
from functools import cached_property
from itertools import combinations

from msgspec.structs import replace

from engine_ext.mining import heuristics, retirement
from engine_ext.mining.blocks import find_blocks, parallel_pairs
from engine_ext.mining.concurrency import causal_links
from engine_ext.mining.gaps import STRAYS
from engine_ext.mining.heuristics import Candidate, connect, neighbours, without_noise
from engine_ext.mining.model import END, START, Gateway, GatewayKind, Pair, Side, Thresholds
from engine_ext.mining.observations import Observations, Variant, steps_of
from engine_ext.mining.retirement import Absence, current


class Graph:
    """Its edges include those from START and to END."""

    def __init__(self, seen: Observations, thresholds: Thresholds) -> None:
        self.seen = seen
        self.thresholds = thresholds
        self.absences = retirement.absent_edges(seen) if thresholds.retirement == "sound" else {}

        self.blocks = find_blocks(seen.recent)
        self.concurrent = set(parallel_pairs(self.blocks))
        self._in_blocks = {task for task, _ in self.concurrent}
        self._runs = Counter(task for case in seen.recent for task in (START, *case, END))
        self._links = causal_links(seen.recent, neighbours(self.concurrent))
        self.concurrent |= {pair for pair in seen.relations if self._alternate(*pair)}

        # In and around a parallel block, the links of recent cases say more than the counts.
        blurred = [pair for pair in sorted(self._links) if self._in_blocks.intersection(pair)]
        self.observed = {pair: self._weigh(pair) for pair in seen.relations}
        self.candidates = self.observed | {pair: self._weigh_link(pair) for pair in blurred}

        ever = heuristics.select(self.candidates, thresholds)
        self.retired_tasks = self._retire_all(ever, blurred)
        self.tasks = [task for task in seen.tasks if task not in self.retired_tasks]
        self.live = {pair: each for pair, each in self.candidates.items() if not self.gone(pair)}
        returned = ever & self.absences.keys() & self.live.keys()
        self.edges = heuristics.select(self.live, thresholds) | returned
        self.retired_edges = ever - self.live.keys()

    def simplified(self, noise: float, blocks: bool) -> "Graph":
        """Without the ways on that count as noise, and maybe without parallel blocks.

        Every task stays on a path from start to end, and nothing is retired or brought back.
        """
        simpler = copy(self)
        simpler.thresholds = replace(self.thresholds, noise=noise, blocks=blocks)
        if not blocks:
            simpler.blocks, simpler.concurrent = [], set()
            counts = {pair: self.observed[pair].count for pair in self.live.keys() & self.observed}
            weights = dict.fromkeys(self.live, 0) | counts
            simpler.edges = connect(without_noise(counts, noise), weights)
        elif noise:
            weights = {pair: self._frequency(pair) for pair in self.edges}
            simpler.edges = connect(without_noise(weights, noise), weights)
            simpler.edges |= self._other_branches(simpler.edges, weights)
        return simpler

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
    def current_cases(self) -> list[Variant]:
        """The recent cases that took no retired edge."""
        gone = set(filter(self.gone, self.absences))
        return [case for case in self.seen.recent if gone.isdisjoint(steps_of(case))]

    @cached_property
    def participant_absences(self) -> dict[str, dict[str, list[Absence]]]:
        """By task and participant. The paper's rule retires no participant."""
        if self.thresholds.retirement != "sound":
            return {task: {} for task in self.seen.tasks}
        return {task: retirement.absent_participants(by) for task, by in self.seen.work.items()}

    def _retire_all(self, edges: set[Pair], blurred: list[Pair]) -> dict[str, Absence]:
        """Completes the edges' absences, and returns those of the tasks."""
        if self.thresholds.retirement == "sound":
            self._retire_links({pair: self._links[pair] for pair in blurred})
            self._retire_together(edges)
        elif self.thresholds.retirement == "paper":
            counted, threshold = edges & self.seen.relations.keys(), self.thresholds.obsolete
            self.absences = retirement.obsolete_edges(self.seen, counted, threshold)
        # A rare link may be an accident of timing, which should keep no task alive.
        rare = {(a, b) for a, b in blurred if self._linked(a, b) < self._runs[b] / 5}
        ways = {pair for pair in edges if pair not in rare or self.gone(pair)}
        tasks = retirement.cut_off_tasks(self.seen, ways, self.absences)
        for pair in self.candidates:
            for task in pair:
                if task in tasks and not self.gone(pair):
                    evidence = f"The task {task} was retired."
                    self._retire(pair, Absence(tasks[task].retired, None, evidence))
        return tasks

    def _retire_links(self, links: dict[Pair, Counter[int]]) -> None:
        absent = retirement.absent_links(self.seen, links)
        for pair, cases in links.items():
            gone = self.gone(pair)
            if pair in absent:
                self.absences[pair] = absent[pair]
            elif gone and self.seen.recent_ends[max(cases)] > gone.retired:
                del self.absences[pair]

    def _retire_together(self, edges: set[Pair]) -> None:
        seen = self.seen
        for task, sources in neighbours((b, a) for a, b in edges if a != b and b != END).items():
            usual = [
                source
                for source in sources
                if seen.count(source, task) >= seen.occurrences[source] / 10
                or self._linked(source, task) > self._runs[source] / 10
            ]
            if len(usual) > 1 and (absence := retirement.absent_task(seen, task, usual)):
                for source in sources:
                    if not self.gone((source, task)):
                        self._retire((source, task), absence)

    def _retire(self, pair: Pair, absence: Absence) -> None:
        earlier = (a for a in self.absences.get(pair, []) if (a.returned or 0) <= absence.retired)
        self.absences[pair] = [*earlier, absence]

    def _linked(self, source: str, target: str) -> int:
        cases = self._links.get((source, target))
        return cases.total() if cases else 0

    def _other_branches(self, kept: set[Pair], weights: Mapping[Pair, int]) -> set[Pair]:
        """A split or join that keeps one parallel branch keeps the commonest edge of each other."""
        added = set()
        commonest = sorted(weights.keys() - kept, key=lambda pair: (-weights[pair], pair))
        for side in ("split", "join"):
            ends = neighbours((a, b) if side == "split" else (b, a) for a, b in kept)
            for pair in commonest:
                task, other = pair if side == "split" else pair[::-1]
                if ends[task] and all((other, end) in self.concurrent for end in ends[task]):
                    ends[task].add(other)
                    added.add(pair)
        return added

    def _frequency(self, pair: Pair) -> int:
        """How often the edge was taken, also where parallel work came between its tasks."""
        if not self._in_blocks.intersection(pair) or pair not in self._links:
            return self.seen.count(*pair)
        return self._linked(*pair) * self.seen.occurrences[pair[0]] // self._runs[pair[0]]

    def _share(self, source: str, target: str) -> float:
        count = self._linked(source, target)
        return count / min(self._runs[source], self._runs[target]) if count > 1 else 0

    def _weigh_link(self, pair: Pair) -> Candidate:
        count = max(self._linked(*pair), self.seen.count(*pair))
        return Candidate(count, heuristics.dependency(count, 0), 0, self._share(*pair), False)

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
