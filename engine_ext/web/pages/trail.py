"""The way that a case took through its diagram.

The history names tasks and events. The gateways and flows between them are worked out here.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping

from engine_ext.attaching.diagrams import Drawing
from engine_ext.core.events import Event
from engine_ext.core.model import Flow
from engine_ext.diagrams import Overlays
from engine_ext.runtime.records import Case
from engine_ext.spiff import Definition

_JOINS = ("parallelGateway", "inclusiveGateway")


def overlays_of(case: Case, history: Iterable[Event], definition: Definition | Drawing) -> Overlays:
    steps = [
        event.element
        for event in history
        if event.kind in ("task", "decision", "event") and event.element in definition.elements
    ]
    trail = _Trail(definition)
    for element in steps:
        trail.arrive(element)
        trail.leave(element)
    for wait in case.waits:
        trail.arrive(wait.element)
    if case.status == "completed":
        trail.end()
    waiting = Counter(wait.element for wait in case.waits)
    return Overlays(
        added=trail.passed - waiting.keys(),
        highlighted=waiting.keys(),
        tokens=waiting,
        notes={element: f"{times}×" for element, times in Counter(steps).items() if times > 1},
        problems={w.element: w.subject or "Failed" for w in case.waits if w.kind == "incident"},
    )


class _Trail:
    def __init__(self, definition: Definition | Drawing) -> None:
        self.passed: set[str] = set()
        self._elements = definition.elements
        self._incoming: dict[str, list[Flow]] = defaultdict(list)
        for flow in definition.flows:
            self._incoming[flow.target].append(flow)
        self._clock = 0
        self._left = {key: 0 for key, each in self._elements.items() if self._begins(key)}

    def leave(self, element: str) -> None:
        self._clock += 1
        self._left[element] = self._clock
        self.passed.add(element)

    def arrive(self, element: str) -> None:
        """By the way from what was left last, and through a join from all its branches."""
        ways = self._ways_to(element)
        latest = max(ways, key=self._left.__getitem__, default=None)
        since = self._left.get(element, 0)
        for source, way in ways.items():
            if source == latest or (self._left[source] > since and self._joins(way)):
                self.passed.update(way, [source])

    def end(self) -> None:
        """An end without a name leaves no event, so it is marked only where there is no doubt."""
        ends = [
            key
            for key, element in self._elements.items()
            if element.type == "endEvent"
            and self._is_silent(key)
            and any(self._left[source] == self._clock for source in self._ways_to(key))
        ]
        if len(ends) == 1:
            self.arrive(ends[0])
            self.passed.add(ends[0])

    def _ways_to(self, element: str) -> Mapping[str, list[str]]:
        """From each element that was left, the ids on the shortest way that leaves no event."""
        ways: dict[str, list[str]] = {}
        seen, queue = set(), deque([(element, list[str]())])
        while queue:
            node, way = queue.popleft()
            for flow in self._incoming[node]:
                if flow.source in self._left:
                    ways.setdefault(flow.source, [*way, flow.id])
                elif flow.source not in seen and self._is_silent(flow.source):
                    seen.add(flow.source)
                    queue.append((flow.source, [*way, flow.id, flow.source]))
        return ways

    def _joins(self, way: list[str]) -> bool:
        gateways = (self._elements[key] for key in way if key in self._elements)
        return any(each.type in _JOINS and len(self._incoming[each.id]) > 1 for each in gateways)

    def _begins(self, key: str) -> bool:
        return self._elements[key].type == "startEvent" and self._is_silent(key)

    def _is_silent(self, key: str) -> bool:
        return key in self._elements and not self._elements[key].leaves_event
