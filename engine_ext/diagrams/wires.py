"""Finds right-angled paths for flows, around the nodes and clear of each other."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import pairwise
from math import inf
from typing import NamedTuple

from engine_ext.diagrams.geometry import Point

Spot = tuple[int, int]  # a crossing of the grid's lines, by their numbers
_State = tuple[Spot, int]

RIGHT, DOWN, LEFT, UP = range(4)
STEPS = ((1, 0), (0, 1), (-1, 0), (0, -1))

# Costs, in pixels of detour.
_BEND = 60
_CROSSING = 50
_OVERLAP = 400
_SHARED_START = 90  # branches read best when they leave a node up or down
# The states that all searches together may try. Past its share, one heads straight for its goal.
_PATIENCE = 150_000


class Port(NamedTuple):
    node: str
    spot: Spot
    costs: tuple[float, float, float, float]  # of passing it heading right, down, left and up


class Wiring:
    def __init__(
        self, xs: Sequence[float], ys: Sequence[float], nodes: Iterable[Spot], flows: int
    ) -> None:
        self._patience = _PATIENCE / max(flows, 50)
        self._xs, self._ys = xs, ys
        self._blocked = set(nodes)
        self._segments: dict[tuple[Spot, Spot], set[tuple[str, str]]] = defaultdict(set)
        self._passing: dict[Spot, set[tuple[str, str]]] = defaultdict(set)

    def connect(self, source: Port, target: Port) -> list[Point]:
        """The corners of the cheapest path, from one node's centre to the other's."""
        path = self._search(source, target, 1.2, self._patience) or self._search(
            source, target, 40, inf
        )
        for here, there in pairwise(path):
            self._segments[min(here, there), max(here, there)].add((source.node, target.node))
            self._passing[there].add((source.node, target.node))
        turns = [
            here
            for before, here, after in zip(path, path[1:], path[2:], strict=False)
            if before[0] != after[0] and before[1] != after[1]
        ]
        return [(self._xs[x], self._ys[y]) for x, y in (path[0], *turns, path[-1])]

    def _search(self, source: Port, target: Port, haste: float, patience: float) -> list[Spot]:
        start = (source.spot, -1)
        came_from: dict[_State, _State] = {}
        queue = [(0.0, 0.0, start, start)]
        while True:
            _, cost, state, previous = heappop(queue)
            if state in came_from:
                continue
            if len(came_from) > patience:
                return []
            came_from[state] = previous
            if state[0] == target.spot and state != start:
                break
            for following, price in self._moves(state, source, target):
                if following not in came_from:
                    rest = haste * self._distance(following[0], target.spot)
                    heappush(queue, (cost + price + rest, cost + price, following, state))
        path = [state[0]]
        while state != start:
            state = came_from[state]
            path.append(state[0])
        return path[::-1]

    def _moves(self, state: _State, source: Port, target: Port) -> Iterator[tuple[_State, float]]:
        here, heading = state
        for direction, (dx, dy) in enumerate(STEPS):
            there = x, y = here[0] + dx, here[1] + dy
            if not (0 <= x < len(self._xs) and 0 <= y < len(self._ys)):
                continue
            if heading == (direction + 2) % 4 or (there in self._blocked and there != target.spot):
                continue
            price = self._distance(here, there)
            price += source.costs[direction] if heading < 0 else _BEND * (direction != heading)
            # Flows may run together only where they fan out of one node or into one.
            for start, end in self._segments.get((min(here, there), max(here, there)), ()):
                if (start == source.node) == (end == target.node):
                    price += _OVERLAP
                    break
                price += _SHARED_START * (heading < 0 and direction == RIGHT)
            if there == target.spot:
                price += target.costs[direction]
            elif any(
                a != source.node and b != target.node for a, b in self._passing.get(there, ())
            ):
                price += _CROSSING
            yield (there, direction), price

    def _distance(self, a: Spot, b: Spot) -> float:
        return abs(self._xs[a[0]] - self._xs[b[0]]) + abs(self._ys[a[1]] - self._ys[b[1]])
