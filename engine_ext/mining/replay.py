"""Fitness and precision of a net against cases.

Fitness is token replay (Rozinat and van der Aalst): a step that the net does not allow is forced,
at the cost of one missing and one remaining token. Precision counts escaping edges (Muñoz-Gama and
Carmona): the tasks that the net allows after a prefix, and that no case took there.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from engine_ext.mining.heuristics import neighbours
from engine_ext.mining.model import END, START, Conformance
from engine_ext.mining.net import Net
from engine_ext.mining.observations import Variant


class _Marking(NamedTuple):
    node: str = START
    branches: tuple["_Marking", ...] = ()  # if the node is a block


class _Firing(NamedTuple):
    marking: _Marking
    tokens: int
    forced: int


class _TokenGame:
    def __init__(self, net: Net) -> None:
        self._net = net
        self._onward = neighbours(net.flows)
        self._blocks = {
            name: [_TokenGame(each) for each in nets] for name, nets in net.blocks.items()
        }
        self.move = cache(self._move)
        self.allowed = cache(self._allowed)

    def _move(self, marking: _Marking, task: str) -> _Firing:
        node = END if task == END else self._net.places.get(task)
        if node is None:
            return _Firing(marking, 1, 1)
        games = self._blocks.get(node, [])
        tokens = forced = 0
        if node != marking.node or not games:
            joins = self._join(marking)
            tokens = 1 + sum(join.tokens for join in joins)
            forced = (node not in self._onward[marking.node]) + sum(join.forced for join in joins)
            marking = _Marking(node, (_Marking(),) * len(games))
        branches = list(marking.branches)
        for number, game in enumerate(games):
            if task in game._net.places:
                inner = game.move(branches[number], task)
                branches[number] = inner.marking
                tokens, forced = tokens + inner.tokens, forced + inner.forced
        return _Firing(_Marking(node, tuple(branches)), tokens, forced)

    def _join(self, marking: _Marking) -> list[_Firing]:
        games = self._blocks.get(marking.node, [])
        return [game.move(at, END) for game, at in zip(games, marking.branches, strict=True)]

    def _allowed(self, marking: _Marking) -> frozenset[str]:
        games = self._blocks.get(marking.node, [])
        tasks = [game.allowed(at) for game, at in zip(games, marking.branches, strict=True)]
        if not any(join.forced for join in self._join(marking)):
            for node in self._onward[marking.node] - {END}:
                opening = [game.allowed(_Marking()) for game in self._blocks.get(node, [])]
                tasks += opening or [frozenset([node])]
        return frozenset().union(*tasks)


def replay(net: Net, cases: Mapping[Variant, int]) -> Conformance:
    game = _TokenGame(net)
    tokens = forced = fitting = 0
    # The prefixes that fit, as a tree.
    children: dict[int, dict[str, int]] = defaultdict(dict)
    markings = [_Marking()]
    passes: Counter[int] = Counter()
    for case, count in cases.items():
        marking, prefix, faults = _Marking(), 0, 0
        for task in (*case, END):
            move = game.move(marking, task)
            if not faults and task != END:
                passes[prefix] += count
                prefix = children[prefix].setdefault(task, len(markings))
                if prefix == len(markings):
                    markings.append(move.marking)
            marking = move.marking
            tokens += count * move.tokens
            faults += move.forced
        forced += count * faults
        fitting += 0 if faults else count

    allowed = used = 0
    for prefix, count in passes.items():
        tasks = game.allowed(markings[prefix])
        allowed += count * len(tasks)
        used += count * len(tasks.intersection(children[prefix]))
    fitness = 1 - forced / tokens if tokens else None
    return Conformance(sum(cases.values()), fitting, fitness, used / allowed if allowed else None)
