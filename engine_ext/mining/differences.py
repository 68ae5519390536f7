"""Where the observed behaviour and a diagram disagree."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import permutations, product

from engine_ext.core.model import Element, Flow
from engine_ext.diagrams import markup
from engine_ext.mining.graph import Graph
from engine_ext.mining.heuristics import neighbours, reachable
from engine_ext.mining.model import END, START, Difference, Pair

_LOOPS = ("{*}multiInstanceLoopCharacteristics", "{*}standardLoopCharacteristics")
_CHOICES = ("exclusiveGateway", "eventBasedGateway")


class Paths:
    """In which orders a diagram lets its tasks complete. In doubt, it allows an order."""

    def __init__(
        self, process: str, elements: Mapping[str, Element], flows: Iterable[Flow], bpmn: bytes
    ) -> None:
        root = markup.parse(bpmn)
        self._process = process
        self.names = {START: START, END: END} | {key: e.name for key, e in elements.items()}
        self.tasks = {key for key, e in elements.items() if e.type.lower().endswith("task")}
        self._elements = elements
        self._flows = neighbours((self._exit(flow.source), flow.target) for flow in flows)
        self._onward = neighbours(
            [*((a, b) for a in self._flows for b in self._flows[a]), *self._hidden_flows(root)]
        )
        self._boundaries = neighbours(
            (element.attached_to, key) for key, element in elements.items() if element.attached_to
        )
        self._reach = neighbours(
            (a, b) for ways in (self._onward, self._boundaries) for a in ways for b in ways[a]
        )
        # No flow leads to the tasks of event subprocesses, compensation and called processes.
        self._anytime = self.tasks - reachable([START], self._reach)
        self._beside = neighbours(self._parallel_pairs())
        self._skippable = {k for k, e in elements.items() if e.type == "businessRuleTask"}

    def allows(self, source: str, target: str) -> bool:
        return (
            target in self._beside[source]
            or (target == END and bool(self._beside[source]))
            or not self._anytime.isdisjoint((source, target))
            or (source == target and source in self._skippable)  # several rules may fire, or none
            or target in self.next_tasks(source, self._skippable)
        )

    def next_tasks(self, source: str, skippable: Collection[str] = ()) -> set[str]:
        passing = defaultdict(set, self._reach)
        for task in self.tasks.difference(skippable):
            passing[task] = self._boundaries[task]
        enclosing = self._ancestors(source)
        ways = self._onward[source].union(*(self._boundaries[key] for key in enclosing))
        return reachable(ways, passing) & (self.tasks | {END})

    def _exit(self, key: str) -> str:
        return f"{key} exit" if self._elements[key].type in markup.SUBPROCESSES else key

    def _ancestors(self, key: str) -> Iterator[str]:
        while key in self._elements and (key := self._elements[key].parent) in self._elements:
            yield key

    def _hidden_flows(self, root: markup.Xml) -> Iterator[Pair]:
        """Into and out of subprocesses, along links, and around loop markers."""
        catches: list[tuple[str | None, str]] = []
        throws: list[tuple[str | None, str]] = []
        for marker in root.iter("{*}linkEventDefinition", *_LOOPS):
            parent = marker.getparent()
            if parent is None or (key := parent.get("id", "")) not in self._elements:
                continue
            if markup.local_name(marker) != "linkEventDefinition":
                yield self._exit(key), key
            else:
                ends = catches if "Catch" in self._elements[key].type else throws
                ends.append((marker.get("name"), key))
        yield from ((a, b) for (name, a), (same, b) in product(throws, catches) if name == same)
        for key, element in self._elements.items():
            inner = element.parent in self._elements
            if element.type == "startEvent" and (inner or element.parent == self._process):
                yield element.parent if inner else START, key
            elif not self._flows.get(self._exit(key)) and all(key != a for _, a in throws):
                yield self._exit(key), self._exit(element.parent) if inner else END

    def _parallel_pairs(self) -> Iterator[Pair]:
        for key, element in self._elements.items():
            forks = element.type not in _CHOICES and len(self._flows[self._exit(key)]) > 1
            ways = self._flows[self._exit(key)] if forks else set()
            if self._boundaries[key]:  # it may not interrupt
                ways = ways | self._boundaries[key] | self._onward[key]
            once = {a: targets for a, targets in self._reach.items() if a != key}
            branches = [reachable([way], once) & self.tasks for way in ways]
            after = self.tasks.intersection(*branches)
            for one, other in permutations(branches, 2):
                yield from product(one - after, other - after)
            for boundary in self._boundaries[key] if key in self.tasks else ():
                for task in reachable([boundary], once) & self.tasks - after:
                    yield from permutations((key, task))


def differences(graph: Graph, paths: Paths, rules: Mapping[str, set[str]]) -> list[Difference]:
    """Activities are matched with tasks by name, and rules with the task in which they fired."""
    named = neighbours(
        (_plain(name), key) for key in paths.tasks for name in (paths.names[key], key)
    )
    places = {
        task: named[_plain(task)] | rules.get(task, set()) & paths.tasks for task in graph.tasks
    }
    runs = graph.seen.occurrences
    found = [
        Difference("unknown_task", task, None, [], runs[task], f"{task} is not in the diagram.")
        for task in sorted(graph.tasks, key=lambda task: -runs[task])
        if not places[task]
    ]
    places |= {START: {START}, END: {END}}
    taken: set[Pair] = set()
    for source, target in sorted(graph.live, key=lambda pair: -graph.seen.count(*pair)):
        ways = list(product(sorted(places[source]), sorted(places[target])))
        count = graph.seen.count(source, target)
        taken.update(ways)
        if count and ways and not any(paths.allows(*way) for way in ways):
            text = f"{_step(source, target)} in the events, but the diagram has no such path."
            found.append(Difference("unexpected_edge", source, target, _ids(ways[0]), count, text))
    used = {key for keys in places.values() for key in keys}
    return found + list(_unused(paths, used, taken)) if graph.tasks else []


def _unused(paths: Paths, used: set[str], taken: Collection[Pair]) -> Iterator[Difference]:
    for key in sorted(paths.tasks - used):
        name = paths.names[key]
        yield Difference("unused_task", name, None, [key], 0, f"No case reaches {name} now.")
    for source in sorted(used - {END}):
        for target in sorted(paths.next_tasks(source) & used):
            if (source, target) not in taken and source != target:
                a, b = paths.names[source], paths.names[target]
                text = f"{_step(a, b)} in the diagram, but no case goes that way now."
                yield Difference("unused_edge", a, b, _ids((source, target)), 0, text)


def _step(source: str, target: str) -> str:
    if source == START:
        return "A case ends without a task" if target == END else f"{target} comes first"
    return f"{source} comes last" if target == END else f"{target} follows {source}"


def _ids(way: Pair) -> list[str]:
    return [key for key in way if key not in (START, END)]


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()
