"""Soundness, alignment fitness and precision of a Petri net, from its graph of markings.

pm4py searches anew for every case and every prefix, which takes hours on BPIC 2012. This gives the
same figures by sharing the work between prefixes; `mining_fscore_quality --verify` compares them.
"""

from collections import Counter, defaultdict
from functools import cache

import numpy as np
from pm4py.objects.petri_net.obj import Marking
from pm4py.objects.petri_net.utils.align_utils import (
    get_visible_transitions_eventually_enabled_by_marking as eventually_enabled,
)
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

MOST_MARKINGS = 6000
_FREE = 1e-6  # a silent step; the search takes a weight of 0 for no step at all


class TooManyMarkings(Exception):
    """The net is unbounded, or too large for this method."""


class Markings:
    def __init__(self, net, initial, final):
        self._net, self._places = net, list(net.places)
        self._markings, self._steps = self._explore(initial)
        self._labelled = defaultdict(list)
        for source, transition, target in self._steps:
            self._labelled[transition.label].append((source, target))
        final = self._packed(final)
        self._final = self._markings.index(final) if final in self._markings else None
        self._costs = self._distances(lambda t: _FREE if t.label is None else 1).round()
        self._silent_steps = self._distances(lambda t: 1 if t.label is None else None)

    @property
    def can_end(self):
        return self._final is not None

    @property
    def sound(self):
        """Every marking can reach the final one, and every transition can fire."""
        fired = {transition for _, transition, _ in self._steps}
        ends = self.can_end and np.isfinite(self._costs[:, self._final]).all()
        return bool(ends) and fired == set(self._net.transitions)

    def fitness(self, variants):
        """The mean over the cases of 1 − the optimal alignment's cost / the worst alignment's."""

        @cache
        def step(packed, task):
            costs = np.frombuffer(packed, np.float32)
            costs = np.minimum(costs + 1, self._after(costs, task, self._costs))
            return (costs - costs.min()).tobytes(), costs.min()

        total, shortest = 0, self._costs[0, self._final]
        for case, count in variants.items():
            packed, cost = self._costs[0].tobytes(), 0
            for task in case:
                packed, more = step(packed, task)
                cost += more
            cost += np.frombuffer(packed, np.float32)[self._final]
            total += count * (1 - float(cost / (len(case) + shortest)))
        return total / variants.total()

    def precision(self, variants):
        """Align-ETConformance: after each prefix that fits, the allowed tasks that cases took."""

        @cache
        def step(packed, task):
            before = np.frombuffer(packed, np.float32)
            arrived = np.full_like(before, np.inf)
            for source, target in self._labelled.get(task, ()):
                arrived[target] = min(arrived[target], before[source])
            if np.isinf(arrived.min()):
                return None, ()
            allowed = set().union(*map(enabled, np.flatnonzero(arrived == arrived.min())))
            after = self._after(before, task, self._silent_steps)
            return (after - after.min()).tobytes(), allowed

        @cache
        def enabled(number):
            marking = Marking({self._places[at]: n for at, n in self._markings[number]})
            return {transition.label for transition in eventually_enabled(self._net, marking)}

        passes, taken, allowed = Counter(), defaultdict(set), {}
        for case, count in variants.items():
            packed, options = self._silent_steps[0].tobytes(), enabled(0)
            for length, task in enumerate(case):
                prefix = case[:length]
                passes[prefix] += count
                taken[prefix].add(task)
                allowed[prefix] = options
                packed, options = step(packed, task)
                if packed is None:
                    break
        used = sum(n * len(allowed[prefix] & taken[prefix]) for prefix, n in passes.items())
        return used / sum(n * len(allowed[prefix]) for prefix, n in passes.items())

    def _after(self, costs, task, distances):
        """The cost of each marking after the task and any further steps of the net alone."""
        if task not in self._labelled:
            return np.full_like(costs, np.inf)
        sources, targets = np.array(self._labelled[task]).T
        return (costs[sources, None] + distances[targets]).min(axis=0)

    def _distances(self, weight):
        weights = {}
        for source, transition, target in self._steps:
            if own := weight(transition):
                weights[source, target] = min(own, weights.get((source, target), own))
        rows, columns = np.array(list(weights), np.int32).reshape(-1, 2).T
        shape = (len(self._markings),) * 2
        graph = csr_array((np.array(list(weights.values()), float), (rows, columns)), shape)
        return dijkstra(graph).astype(np.float32)

    def _packed(self, marking):
        return frozenset((self._places.index(place), n) for place, n in marking.items())

    def _explore(self, initial):
        number = {place: at for at, place in enumerate(self._places)}
        needs, gives = (
            {t: Counter({number[end(a)]: a.weight for a in arcs(t)}) for t in self._net.transitions}
            for arcs, end in [
                (lambda t: t.in_arcs, lambda arc: arc.source),
                (lambda t: t.out_arcs, lambda arc: arc.target),
            ]
        )
        markings, steps = [self._packed(initial)], []
        known = {markings[0]: 0}
        for source, marking in enumerate(markings):
            tokens = Counter(dict(marking))
            for transition in {arc.target for at in tokens for arc in self._places[at].out_arcs}:
                if needs[transition] <= tokens:
                    after = frozenset((tokens - needs[transition] + gives[transition]).items())
                    if known.setdefault(after, len(markings)) == len(markings):
                        markings.append(after)
                    steps.append((source, transition, known[after]))
            if len(markings) > MOST_MARKINGS:
                raise TooManyMarkings
        return markings, steps
