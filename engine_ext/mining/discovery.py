"""Everything that can be read off a miner at one moment. Each part is worked out when asked for."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from functools import cache, cached_property

from msgspec.structs import replace

from engine_ext.core.events import Trace
from engine_ext.mining.bpmn import write_bpmn
from engine_ext.mining.changes import changes
from engine_ext.mining.graph import Graph
from engine_ext.mining.heuristics import neighbours
from engine_ext.mining.model import (
    END,
    START,
    Activity,
    Change,
    Conformance,
    Edge,
    Gateway,
    Pair,
    ProcessModel,
    RetiredEdge,
    Side,
    Thresholds,
)
from engine_ext.mining.net import Net, build_net
from engine_ext.mining.observations import Observations, label
from engine_ext.mining.process_map import View, draw_map
from engine_ext.mining.replay import replay
from engine_ext.mining.retirement import current
from engine_ext.mining.untangling import untangled


class Discovery:
    def __init__(self, seen: Observations, thresholds: Thresholds) -> None:
        self._seen = seen
        self._thresholds = thresholds
        self._bpmn = cache(lambda process, name: write_bpmn(self.net, process, name))

    @property
    def empty(self) -> bool:
        return not self._seen.tasks

    @cached_property
    def graph(self) -> Graph:
        graph, given = Graph(self._seen, self._thresholds), self._thresholds
        if given.automatic:
            return untangled(graph.simplified(noise=0.0, blocks=True))
        return graph.simplified(given.noise, given.blocks)

    @property
    def thresholds(self) -> Thresholds:
        """Those in force, with what was chosen for this log."""
        return self.graph.thresholds

    @cached_property
    def follows(self) -> dict[Pair, int]:
        """How often each task directly followed another, whether in the model or not."""
        relations = self._seen.relations.items()
        return {pair: relation.count for pair, relation in relations if _between_tasks(pair)}

    @cached_property
    def model(self) -> ProcessModel:
        graph, runs = self.graph, self._seen.occurrences
        pairs = sorted(self.follows, key=lambda pair: -self.follows[pair])
        tasks = sorted(self._seen.tasks, key=lambda task: -runs[task])
        return ProcessModel(
            cases=runs[START],
            events=sum(runs[task] for task in tasks),
            activities=[self._activity(task) for task in tasks if task not in graph.retired_tasks],
            edges=[Edge(*self._edge(pair)) for pair in pairs if pair in graph.edges],
            implied=sorted(filter(_between_tasks, graph.edges - graph.observed.keys())),
            retired=[edge for pair in pairs if (edge := self._retired(pair))],
            retired_activities=[self._activity(t) for t in tasks if t in graph.retired_tasks],
            gateways=[*self._gateways("split"), *self._gateways("join")],
            starts=[task for task in tasks if (START, task) in graph.edges],
            ends=[task for task in tasks if (task, END) in graph.edges],
        )

    @cached_property
    def changes(self) -> list[Change]:
        """Newest first."""
        return changes(self.graph)

    @cached_property
    def net(self) -> Net:
        return build_net(self.graph)

    def svg(self, view: View = "frequency", detail: float = 0.5, *, retired: bool = True) -> str:
        """The process map. `detail` runs from the main paths at 0 to all that happens at 1.

        Without `retired`, it is the map of all history, on which nothing is marked as gone.
        """
        return draw_map(self.graph if retired else self._all_history, view, detail)

    @cached_property
    def _all_history(self) -> Graph:
        if not any(map(self.graph.gone, self.graph.absences)):
            return self.graph
        return Discovery(self._seen, replace(self._thresholds, retirement="never")).graph

    def bpmn(self, process: str = "mined", name: str = "") -> bytes:
        """An executable diagram in which every case can reach its end."""
        return self._bpmn(process, name)

    def conformance(self, traces: Iterable[Trace] | None = None) -> Conformance:
        """Of the BPMN against finished cases; by default, the latest that were mined."""
        if traces is None:
            return self._recent_conformance
        finished = (trace.activities for trace in traces if trace.status == "completed")
        return replay(self.net, Counter(tuple(label(e.activity) for e in c) for c in finished))

    @cached_property
    def _recent_conformance(self) -> Conformance:
        return replay(self.net, Counter(self._seen.recent))

    def _activity(self, task: str) -> Activity:
        seen, absences = self._seen, self.graph.participant_absences[task]
        work = {name: done.count for name, done in seen.work[task].items() if name is not None}
        people = sorted(work, key=lambda name: (-work[name], name))
        return Activity(
            name=task,
            count=seen.occurrences[task],
            participants=[name for name in people if not current(absences.get(name))],
            retired_participants=[name for name in people if current(absences.get(name))],
            starts=seen.count(START, task),
            ends=seen.count(task, END),
            work_seconds=seen.work_seconds(task),
            last_seen=seen.date(seen.last_seen(task)),
        )

    def _edge(self, pair: Pair) -> tuple[str, str, int, float, float, datetime | None]:
        relation, seen = self._seen.relations[pair], self._seen
        confidence, last = self.graph.observed[pair].confidence, seen.date(relation.last)
        return *pair, relation.count, confidence, seen.wait_seconds(pair), last

    def _retired(self, pair: Pair) -> RetiredEdge | None:
        """Frequent successions count too, such as an order that parallel tasks no longer take."""
        absence = self.graph.gone(pair)
        frequent = self.follows[pair] >= self._thresholds.observations
        if absence is None or not (frequent or pair in self.graph.retired_edges):
            return None
        retired_at = self._seen.date(absence.retired)
        return RetiredEdge(*self._edge(pair), retired_at, absence.evidence, absence.obsolescence)

    def _gateways(self, side: Side) -> list[Gateway]:
        edges = self.graph.edges
        ways = neighbours(edges if side == "split" else ((b, a) for a, b in edges))
        return [self.graph.gateway(t, side, ways[t]) for t in sorted(ways) if len(ways[t]) > 1]


def _between_tasks(pair: Pair) -> bool:
    return pair[0] != START and pair[1] != END
