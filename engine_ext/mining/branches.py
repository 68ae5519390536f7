"""Sorts the tasks of a parallel block into its branches.

Each task goes with its trigger: the last task before it that does not overlap it. Chance makes
false triggers in other branches, and one of them would fuse two branches. So a trigger other than
the usual one must also fit the shape of nested blocks.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import combinations

from engine_ext.mining.concurrency import NOISE, Beside, alternating, reversals
from engine_ext.mining.heuristics import components, neighbours, reachable, undirected
from engine_ext.mining.model import START, Pair
from engine_ext.mining.observations import Variant

_SURE = 3  # times


def split_branches(members: set[str], runs: list[Variant]) -> list[set[str]]:
    beside = _overlaps(runs)
    triggers = _triggers(runs, beside)
    occurrences = Counter(task for run in runs for task in (START, *run))
    affinity = {(a, b): n / (occurrences[a] + occurrences[b]) for (a, b), n in triggers.items()}
    ranked = sorted(affinity, key=lambda pair: (affinity[pair], pair))
    usual = {task: trigger for trigger, task in ranked}
    links = [(a, b) for a, b in ranked if a != START and (usual[b] == a or triggers[a, b] >= _SURE)]
    alternatives = _alternatives([task for task in usual if usual[task] == START], runs)

    sound = _untangled(list(_uncontradicted(links, usual, beside)), beside)
    branches = components(members, undirected([*sound, *alternatives]))
    if len(branches) > 1:
        return branches
    return components(
        members, undirected([(a, b) for a, b in links if usual[b] == a] + alternatives)
    )


def _overlaps(runs: list[Variant]) -> Beside:
    """A few reversals count too, unless they are noise between a task and its trigger."""
    swapped = reversals(runs)
    clear = {pair for pair, (rarer, both) in swapped.items() if rarer >= max(_SURE, NOISE * both)}
    clear.update(alternating(runs, swapped))
    triggers = _triggers(runs, undirected(clear))
    return undirected(
        (a, b)
        for (a, b), (rarer, _) in swapped.items()
        if (a, b) in clear or rarer > 2 * NOISE * max(triggers[a, b], triggers[b, a])
    )


def _triggers(runs: list[Variant], beside: Beside) -> Counter[Pair]:
    triggers: Counter[Pair] = Counter()
    for run, count in Counter(runs).items():
        for place, task in enumerate(run):
            overlapping, trigger = beside[task], START
            for other in reversed(run[:place]):
                if other not in overlapping and other != task:
                    trigger = other
                    break
            triggers[trigger, task] += count
    return triggers


def _uncontradicted(links: list[Pair], usual: Mapping[str, str], beside: Beside) -> Iterator[Pair]:
    """What comes before a join cannot overlap anything that comes after it."""
    children, onward = neighbours((a, b) for b, a in usual.items()), neighbours(links)
    for trigger, task in links:
        parent = usual[task]
        if trigger != parent and parent != START:
            after = [
                t for t in children[parent] if t == task or parent not in reachable([t], onward)
            ]
            if beside[trigger] & reachable(after, children):
                continue
        yield trigger, task


def _untangled(links: list[Pair], beside: Beside) -> Iterator[Pair]:
    """Drops the weakest link of each N, a shape that nested blocks lack. The weakest come first."""
    onward, back = neighbours(links), neighbours((b, a) for a, b in links)
    for a, b in links:
        onward[a].remove(b)
        back[b].remove(a)
        siblings, rivals = onward[a] & beside[b], back[b] & beside[a]
        apart = beside[a] & beside[b]
        if not (
            any(beside[rival] & siblings or onward[rival] & apart for rival in rivals)
            or any(back[sibling] & apart for sibling in siblings)
        ):
            yield a, b


def _alternatives(firsts: list[str], runs: list[Variant]) -> list[Pair]:
    """First tasks that exclude each other begin the same branch."""
    present = {task: {n for n, run in enumerate(runs) if task in run} for task in firsts}

    def exclusive(a: str, b: str) -> bool:
        by_chance = len(present[a]) * len(present[b]) / len(runs)
        return by_chance >= 1 and len(present[a] & present[b]) <= max(by_chance / 4 - 1, 0)

    return [pair for pair in combinations(firsts, 2) if exclusive(*pair)]
