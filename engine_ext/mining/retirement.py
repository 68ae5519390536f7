"""When edges, tasks and participants were retired, and when they came back."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import accumulate

from msgspec import Struct

from engine_ext.mining.counts import DAY
from engine_ext.mining.gaps import Gap, Opportunities
from engine_ext.mining.heuristics import neighbours, obsolescence, reachable
from engine_ext.mining.model import END, START, Pair
from engine_ext.mining.observations import Observations, Relation, Workload

ABSENT_DAYS = 30  # a participant may be on leave
_LAG = 3  # times an edge's mean duration: cases at its source for less may yet take it


class Absence(Struct, frozen=True):
    retired: int
    returned: int | None
    evidence: str
    obsolescence: dict[str, float] = {}


def current(absences: list[Absence] | None) -> Absence | None:
    """The absence that has not ended, if any."""
    return absences[-1] if absences and absences[-1].returned is None else None


def absent_edges(seen: Observations) -> dict[Pair, list[Absence]]:
    """By the sound rule."""
    absences: dict[Pair, list[Absence]] = {}
    ends = seen.period_ends
    for source, edges in seen.outgoing.items():
        visits = Opportunities(seen.visits(source), ends, rivals=len(edges))
        for target, edge in edges.items():
            horizon = _horizon(seen, [edge])
            if gaps := visits.gaps(edge.periods, edge.counts, horizon):
                absences[source, target] = _edge_absences(source, gaps, ends)
    return absences


def absent_task(seen: Observations, task: str, sources: Collection[str]) -> Absence | None:
    """The same rule on all the ways to a task together, each of which may be too rare to tell."""
    taken: Counter[int] = Counter()
    for edge in seen.incoming[task].values():
        taken.update(dict(zip(edge.periods, edge.counts, strict=True)))
    periods, ends = sorted(taken), seen.period_ends
    visits = Opportunities(list(map(sum, zip(*map(seen.visits, sources), strict=True))), ends, 2)
    horizon = _horizon(seen, seen.incoming[task].values())
    gaps = visits.gaps(periods, [taken[period] for period in periods], horizon)
    return current(_edge_absences(f"the tasks before {task}", gaps, ends))


def _horizon(seen: Observations, edges: Iterable[Relation]) -> int:
    lag = _LAG * max((edge.waited + edge.worked) // edge.count for edge in edges)
    # Once no more cases begin, as near the end of an export, only the slow ones are left.
    last_start = max(edge.periods[-1] for edge in seen.outgoing[START].values())
    return min(bisect_right(seen.period_ends, seen.latest - lag), last_start + 1)


def absent_links(
    seen: Observations, links: Mapping[Pair, Counter[int]]
) -> dict[Pair, list[Absence]]:
    """The same rule on the recent cases, for edges that parallel work hides from the counts."""
    absences = {}
    ends = seen.recent_ends
    for source, targets in neighbours(links).items():
        runs = (source == START or case.count(source) for case in seen.recent)
        visits = Opportunities([0, *accumulate(runs)], ends, rivals=len(targets))
        for target in targets:
            cases = links[source, target]
            if gaps := visits.gaps(list(cases), list(cases.values()), len(ends)):
                absences[source, target] = _edge_absences(source, gaps, ends)
    return absences


def _edge_absences(source: str, gaps: list[Gap], times: list[int]) -> list[Absence]:
    return [
        Absence(
            times[gap.noticed],
            None if gap.returned is None else times[gap.returned],
            f"Taken {gap.seen:,} times in {gap.among:,} visits of {source}, then in none "
            f"of the next {gap.missed:,} (chance {gap.chance:.1g}).",
        )
        for gap in gaps
    ]


def obsolete_edges(
    seen: Observations, edges: Collection[Pair], threshold: float
) -> dict[Pair, list[Absence]]:
    """By the paper's rule: every sibling that is not obsolete itself passes heuristic 5."""
    absences = {}
    now = len(seen.period_ends) - 1
    for source, targets in neighbours(edges).items():
        outgoing = {target: seen.relations[source, target] for target in sorted(targets)}
        # Edges that were cut together would otherwise keep each other alive.
        obsolete = {
            target
            for target, edge in outgoing.items()
            if max(_obsolescence(edge, outgoing, now).values()) > threshold
        }
        while True:
            siblings = {t: edge for t, edge in outgoing.items() if t not in obsolete}
            verdicts = {t: _obsolete(outgoing[t], siblings, seen, threshold) for t in obsolete}
            if all(verdicts.values()):
                break
            obsolete = {target for target, verdict in verdicts.items() if verdict}
        absences.update({(source, t): [verdict] for t, verdict in verdicts.items() if verdict})
    return absences


def _obsolescence(
    edge: Relation, siblings: Mapping[str, Relation], period: int
) -> dict[str, float]:
    return {
        name: obsolescence(
            edge.count, sibling.between(0, period), sibling.between(edge.periods[-1] + 1, period)
        )
        for name, sibling in siblings.items()
    }


def _obsolete(
    edge: Relation, siblings: Mapping[str, Relation], seen: Observations, threshold: float
) -> Absence | None:
    periods = range(len(seen.period_ends))

    def passes(period: int) -> bool:
        return min(_obsolescence(edge, siblings, period).values()) > threshold

    if not passes(periods[-1]):
        return None
    values = _obsolescence(edge, siblings, periods[-1])
    against = ", ".join(f"{value:.4f} against {name}" for name, value in values.items())
    retired = seen.period_ends[bisect_left(periods, True, key=passes)]
    return Absence(retired, None, f"Obsolete with confidence {against}.", values)


def cut_off_tasks(
    seen: Observations, edges: Collection[Pair], absences: Mapping[Pair, list[Absence]]
) -> dict[str, Absence]:
    """The tasks that only retired edges lead to, and that no case has reached another way since."""
    gone = {pair: absence for pair in absences if (absence := current(absences[pair]))}
    onward = neighbours(pair for pair in edges if pair not in gone)
    alive = reachable([START, END], onward)
    cut: dict[str, Absence] = {}
    for _, pair in sorted(((gone[p].retired, p) for p in edges if p in gone), reverse=True):
        for task in reachable([pair[1]], onward) - alive - cut.keys():
            evidence = f"The last way to it, {pair[0]} → {pair[1]}, was retired. "
            cut[task] = Absence(gone[pair].retired, None, evidence + gone[pair].evidence)
    for task, absence in cut.items():
        for source, edge in seen.incoming[task].items():
            if edge.last > absence.retired and (source, task) not in gone:
                onward[source].add(task)
    alive = reachable([START], onward)
    return {task: absence for task, absence in cut.items() if task not in alive}


def absent_participants(work: Mapping[str | None, Workload]) -> dict[str, list[Absence]]:
    """Of one task, by the sound rule applied to the days on which it ran."""
    people = {name: done.days for name, done in work.items() if name is not None}
    days = sorted({day for done in work.values() for day in done.days})
    places = {day: place for place, day in enumerate(days)}
    workdays = Opportunities(range(len(days) + 1), days, len(people), ABSENT_DAYS)
    return {
        name: [
            Absence(
                days[gap.noticed] * DAY,
                None if gap.returned is None else days[gap.returned] * DAY,
                f"Did it on {gap.seen:,} of {gap.among:,} days on which it ran, then on "
                f"none of the next {gap.missed:,} (chance {gap.chance:.1g}).",
            )
            for gap in workdays.gaps([places[d] for d in own], [1] * len(own), len(days))
        ]
        for name, own in people.items()
    }
