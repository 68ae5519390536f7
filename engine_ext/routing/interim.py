"""Turns an experiment's ledger into findings: reward scales, the router's belief, the verdict."""

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property
from itertools import permutations

import numpy as np
from msgspec.structs import replace

from engine_ext.routing.adjustment import predicted
from engine_ext.routing.allocation import clearly_ahead_of
from engine_ext.routing.beliefs import Belief, Estimate
from engine_ext.routing.calibration import FEWEST_CASES, Scale, calibrate
from engine_ext.routing.context import Segments, cells_of
from engine_ext.routing.differences import (
    Difference,
    find_differences,
    overdue_cases,
    overloads,
    returning,
    watched_in,
)
from engine_ext.routing.evidence import Evidence, Rewards, outcomes_at, rewards_of, usual_patience
from engine_ext.routing.ledger import Flags, Ledger
from engine_ext.routing.office import Observation, OfficeExamination
from engine_ext.routing.plan import ExperimentPlan, Findings, Recheck
from engine_ext.routing.statistics import Z95
from engine_ext.routing.survival import Survival, on_usual_mix, overall_rewards
from engine_ext.routing.units import Units
from engine_ext.routing.verdict import SequentialTest, leads_since

# On a guardrail, a winner must lose less reward than this: a tenth of the way from -1 to 1.
HARMLESS = 0.2

# By how much the ledger grows before the office is examined again, which reads its events.
_WHILE_CLOSE, _WHILE_SHARED, _OTHERWISE = 1.06, 1.3, 2.0
_CLOSE, _STILL_LIKELY = 0.75, 0.5  # of a proof

Pair = tuple[int, int]  # better, worse


def new_ledger(plan: ExperimentPlan) -> Ledger:
    return Ledger(len(plan.versions), len(plan.criteria), len(plan.context))


def refit_is_due(ledger: Ledger, findings: Findings, now: float) -> bool:
    """Often at first. Later in step with the ledger's size, so the cost per case stays flat."""
    routed = ledger.size - ledger.past
    if not routed:
        return False
    enough = max(min(routed / 8, 40), routed / 100, 1)
    age = now - ledger.started[ledger.past]
    return bool(
        abs(ledger.changes - findings.fitted_changes) >= enough
        or now - findings.fitted_at > age / 8
    )


class InterimAnalysis:
    """The experiment as it stands at one moment.

    `ledger` has a row for each case or, if the plan names a unit, for each unit. `observe` gives
    the cases' events; without them, cases are taken to be independent.
    """

    def __init__(
        self,
        plan: ExperimentPlan,
        cases: Ledger,
        earlier: Findings,
        now: float,
        observe: Callable[[], Observation | None] = lambda: None,
    ) -> None:
        self.plan, self.cases, self.now, self._observe = plan, cases, now, observe
        self.units = Units(cases, now) if plan.unit and cases.size else None
        self.ledger = ledger = self.units.ledger(plan.criteria) if self.units else cases
        self.patience = plan.patience or usual_patience(ledger)
        self.outcomes = [
            outcomes_at(now, ledger, index, criterion, self.patience)
            for index, criterion in enumerate(plan.criteria)
        ]
        scales: tuple[Scale | None, ...] = earlier.scales or (None,) * len(plan.criteria)
        scales = tuple(
            calibrate(now, ledger, criterion, outcomes, scale)
            for criterion, outcomes, scale in zip(plan.criteria, self.outcomes, scales, strict=True)
        )
        self.rewards = [
            rewards_of(outcomes, criterion, scale.reward) if scale else None
            for criterion, outcomes, scale in zip(plan.criteria, self.outcomes, scales, strict=True)
        ]
        self.findings = replace(earlier, scales=scales)

    @cached_property
    def parts(self) -> list[Rewards]:
        """The reward's parts. Empty until each has its scale."""
        criteria = self.plan.criteria
        parts = [part for part, of in zip(self.rewards, criteria, strict=True) if of.weight]
        return [part for part in parts if part] if all(parts) else []

    @cached_property
    def segments(self) -> tuple[Segments, ...]:
        return tuple(Segments.fit(self.ledger, index) for index in range(len(self.plan.context)))

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.ledger, self.parts, *cells_of(self.segments, self.ledger))

    @cached_property
    def adjusted(self) -> dict[int, Rewards]:
        """The reward's parts by their criteria's places, with what the start variables predict."""
        scales = self.findings.scales
        return {
            index: replace(part, predicted=predicted(self.ledger, part, (index, scales[index])))
            for index, part in enumerate(self.parts)
        }

    @cached_property
    def in_periods(self) -> Flags:
        return ~np.isnan(self.ledger.cluster) & (self.units is None)

    @property
    def in_play(self) -> list[int]:
        return [v for v in range(len(self.plan.versions)) if v not in self.findings.removed]

    @property
    def _rivals(self) -> list[int]:
        return [version for version in self.in_play if not self.findings.holding_back(version)]

    @property
    def by_office(self) -> bool:
        """Whether a comparison side by side would mislead."""
        return self.plan.timed is not None and self.findings.office.comparison != "cases"

    def refit(self) -> Findings:
        # Only a belief that counts running cases may overrule a verdict, which counts them too.
        decided = self.plan.goal == "decide" and self.findings.standing is not None
        router = Survival() if decided else self.plan.router
        segments: tuple[Segments, ...]
        if self.by_office and isinstance(router, Survival):
            segments, belief = (), self._belief_in_office(decided=decided)
        else:
            segments, belief = self.segments, router.learn(self.evidence) if self.parts else None
        self.findings = replace(
            self.findings,
            segments=segments,
            belief=belief,
            fitted_changes=self.ledger.changes,
            fitted_at=self.now,
        )
        self.findings = replace(self.findings, recheck=self._recheck())
        return self.findings

    def decide(self) -> Findings:
        earlier = self.findings
        self._check_guardrails()
        self._examine_office(self._growth_until_examination())
        # A unit that comes back changes its result, so what units show is never final.
        if self.findings.standing is None or self.by_office or self.units:
            self._seek_winner()
        winner = self.findings.winner
        if winner != earlier.winner or self.findings.doubt:
            self.findings = replace(self.findings, doubt=self._doubt_about(winner))
        if winner != earlier.winner or earlier.decided_at is None:
            self.findings = replace(self.findings, decided_at=None if winner is None else self.now)
        found, overdue = self.findings, 0
        if winner and found.decided_at and self.plan.auto_promote:
            overdue = overdue_cases(self.cases, winner, found.decided_at, self.now, self.patience)
        self.findings = replace(found, differences=self._differences(), overdue=overdue)
        return self.findings

    def _belief_in_office(self, *, decided: bool) -> Belief | None:
        """None, which shares cases evenly, unless the replay has all that counts."""
        known = self.findings.office.estimates
        if decided or self.units or not (self.plan.is_all_time and known.keys() >= {*self.in_play}):
            return None
        estimates = [known.get(v, Estimate(0.0, 1.0)) for v in range(len(self.plan.versions))]
        return Belief([[mean] for mean, _ in estimates], [[[error**2]] for _, error in estimates])

    def _recheck(self) -> Recheck | None:
        winner, belief, was = self.findings.standing, self.findings.belief, self.findings.recheck
        if winner is None or belief is None or self.by_office:
            return None
        if self.plan.goal == "decide":
            model = np.array(belief.coefficients), np.array(belief.covariance)
            estimates = on_usual_mix(self.evidence, *model)
        else:
            estimates = overall_rewards(self.evidence)
        rival = clearly_ahead_of(winner, {each: estimates[each] for each in self._rivals})
        if rival is None:
            return None
        since = was.since if was and was.rival == rival else self.now
        is_ahead = leads_since(self.ledger, self.parts, rival, winner, since)
        return Recheck(rival, since, is_ahead or was == Recheck(rival, since, True))

    def _growth_until_examination(self) -> float:
        office = self.findings.office
        if office.comparison == "cases" or self.findings.winner is not None:
            return _WHILE_SHARED if office.suspected else _OTHERWISE
        is_close = any(lead > _CLOSE for *_, lead in office.leads)
        return _WHILE_CLOSE if is_close else _WHILE_SHARED

    def _examine_office(self, growth: float) -> None:
        cases, was, judged_by_office = self.cases, self.findings.office, self.by_office
        before = 2 * cases.past  # each of those was added, and ended
        is_due = cases.changes - before >= growth * max(was.examined_changes - before, FEWEST_CASES)
        if not is_due or len(self.in_play) < 2 or (observation := self._observe()) is None:
            return
        office = OfficeExamination(
            cases,
            observation,
            was,
            now=self.now,
            in_play=self.in_play,
            ppi=self.plan.timed.ppi if self.plan.timed else None,
            alpha=self.plan.alpha,
        ).office()
        self.findings = found = replace(self.findings, office=office)
        if self.by_office and not judged_by_office:
            self.findings = replace(found, beats=frozenset(), winner=None, withdrawn=found.winner)

    def _differences(self) -> tuple[Difference, ...]:
        earlier, cases = self.findings.differences, self.cases
        tail = self.plan.timed is not None and not self.by_office
        watched = list(watched_in(cases, self.now, self.patience, tail=tail))
        watched += [returning(cases, self.units)] if self.units else []
        found = find_differences(cases, watched, earlier, self.findings.decided_at)
        if not self.plan.is_all_time:
            found += overloads(self.findings.office, earlier)
        return tuple(found)

    @property
    def _guardrails(self) -> dict[str, Rewards | None]:
        pairs = zip(self.plan.criteria, self.rewards, strict=True)
        return {criterion.ppi.name: rewards for criterion, rewards in pairs if not criterion.weight}

    def _doubt_about(self, winner: int | None) -> str | None:
        """A win can come before its harm shows, and with all cases on the winner it never would."""
        if not winner:  # none yet, or the incumbent
            return None
        for name, rewards in self._guardrails.items():
            if rewards is None:
                return name
            estimates = overall_rewards(dataclasses.replace(self.evidence, parts=[rewards]))
            before, after = estimates[0], estimates[winner]
            if before.mean - after.mean + Z95 * math.hypot(before.error, after.error) > HARMLESS:
                return name
        return None

    def _needed(self, tries: float) -> float:
        """The log wealth that proves a claim, when this many claims could each be wrong."""
        # A scale that is redone as cases come in gives each claim further, similar tries.
        if any(scale and scale.own_cases is not None for scale in self.findings.scales):
            tries *= 2
        return math.log(tries / self.plan.alpha)

    def _check_guardrails(self) -> None:
        guardrails = self._guardrails
        challengers = range(1, len(self.plan.versions))
        removed = dict(self.findings.removed)
        for name, rewards in guardrails.items():
            if rewards:
                test = SequentialTest(self.ledger, [rewards], self.in_periods)
                needed = self._needed(len(guardrails) * len(challengers))
                for version in challengers:
                    if version not in removed and test.log_wealth(0, version) >= needed:
                        removed[version] = name
        winner = None if self.findings.winner in removed else self.findings.winner
        self.findings = replace(self.findings, removed=removed, winner=winner)

    def _seek_winner(self) -> None:
        lead = self._leads()
        new = {pair for pair, share in lead.items() if share == 1} - self.findings.beats
        if new and self.plan.timed and not self.by_office:
            self._examine_office(_WHILE_CLOSE)
            if self.by_office:
                lead = self._leads()
            elif self.findings.office.suspected:
                lead |= dict.fromkeys(new, 0.99)
        beats = frozenset(pair for pair, share in lead.items() if share == 1)
        # A version that is held back must not keep another from winning.
        rivals = self._rivals
        among = rivals if len(rivals) > 1 else self.in_play
        progress = tuple(
            min((lead.get((version, v), 0.0) for v in among if v != version), default=0.0)
            for version in range(len(self.plan.versions))
        )
        winners = [version for version, share in enumerate(progress) if share == 1]
        winners = [version for version in winners if version in rivals] or winners
        winner = winners[0] if len(winners) == 1 else None
        self.findings = replace(self.findings, beats=beats, progress=progress, winner=winner)

    def _leads(self) -> dict[Pair, float]:
        """For each two versions, how much of a proof there is that the first is better."""
        pairs, office = list(permutations(self.in_play, 2)), self.findings.office
        proved = self.findings.beats
        if not self.by_office:
            lead = self._side_by_side(list(self.adjusted.values()), pairs)
        else:
            criteria = self.plan.criteria
            untimed = [part for at, part in self.adjusted.items() if not criteria[at].is_waiting]
            others = self._side_by_side(untimed, pairs)
            lead = {pair: max(office.lead(*pair), others[pair]) for pair in pairs}
            # How busy the office is was known less well when they were proved.
            proved = frozenset(pair for pair in proved if lead.get(pair, 0) > _STILL_LIKELY)
            if self.units:  # the replay knows cases alone, and more of them may each be quick
                whole = self._side_by_side(list(self.adjusted.values()), pairs)
                returns = {d.version for d in self.findings.differences if d.kind == "returned"}
                lead = {
                    pair: whole[pair] if pair[1] in returns else min(lead[pair], whole[pair])
                    for pair in pairs
                }
        if self.units:
            proved = frozenset(pair for pair in proved if lead.get(pair, 0) > _CLOSE)
        return {pair: 1.0 if pair in proved else share for pair, share in lead.items()}

    def _side_by_side(self, parts: list[Rewards], pairs: list[Pair]) -> dict[Pair, float]:
        if not parts:
            return dict.fromkeys(pairs, 0.0)
        # A wrong winner must beat the best version, and each version has one try at that. The
        # incumbent stays without a verdict too, so it gets half of a challenger's part of alpha.
        needed = self._needed(len(self.plan.versions) - 0.5)
        test = SequentialTest(self.ledger, parts, self.in_periods)
        return {
            (better, worse): min(
                1.0, test.log_wealth(better, worse) / (needed + (better == 0) * math.log(2))
            )
            for better, worse in pairs
        }
