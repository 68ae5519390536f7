"""Turns an experiment's ledger into findings: reward scales, the router's belief, the verdict."""

import dataclasses
import math
from functools import cached_property
from itertools import permutations

from msgspec.structs import replace

from engine_ext.routing.calibration import Scale, calibrate
from engine_ext.routing.context import Segments, cells_of
from engine_ext.routing.evidence import Evidence, Rewards, outcomes_at, rewards_of, usual_patience
from engine_ext.routing.ledger import Ledger
from engine_ext.routing.plan import ExperimentPlan, Findings
from engine_ext.routing.statistics import Z95
from engine_ext.routing.survival import Survival, overall_rewards
from engine_ext.routing.verdict import SequentialTest

# On a guardrail, a winner must lose less reward than this: a tenth of the way from -1 to 1.
HARMLESS = 0.2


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
    """The experiment as it stands at one moment."""

    def __init__(self, plan: ExperimentPlan, ledger: Ledger, earlier: Findings, now: float) -> None:
        self.plan, self.ledger, self.now = plan, ledger, now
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

    def refit(self) -> Findings:
        # Only a belief that counts running cases may overrule a verdict, which counts them too.
        decided = self.plan.goal == "decide" and self.findings.winner is not None
        router = Survival() if decided else self.plan.router
        self.findings = replace(
            self.findings,
            segments=self.segments,
            belief=router.learn(self.evidence) if self.parts else None,
            fitted_changes=self.ledger.changes,
            fitted_at=self.now,
        )
        return self.findings

    def decide(self) -> Findings:
        self._check_guardrails()
        undecided = self.findings.winner is None
        if undecided and self.parts:
            self._seek_winner()
        if undecided or self.findings.doubt:
            self.findings = replace(self.findings, doubt=self._doubt_about(self.findings.winner))
        return self.findings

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

    def _needed(self, tries: int) -> float:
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
                test = SequentialTest(self.ledger, [rewards])
                needed = self._needed(len(guardrails) * len(challengers))
                for version in challengers:
                    if version not in removed and test.log_wealth(0, version) >= needed:
                        removed[version] = name
        winner = None if self.findings.winner in removed else self.findings.winner
        self.findings = replace(self.findings, removed=removed, winner=winner)

    def _seek_winner(self) -> None:
        # A wrong winner must beat the best version, and each version has one try at that.
        versions = range(len(self.plan.versions))
        needed = self._needed(len(versions))
        in_play = [version for version in versions if version not in self.findings.removed]
        test, beats = SequentialTest(self.ledger, self.parts), self.findings.beats
        lead = {
            pair: 1.0 if pair in beats else min(1.0, test.log_wealth(*pair) / needed)
            for pair in permutations(in_play, 2)
        }
        beats |= {pair for pair, share in lead.items() if share == 1}
        progress = tuple(
            min((share for (better, _), share in lead.items() if better == version), default=0.0)
            for version in versions
        )
        winner = progress.index(1) if progress.count(1) == 1 else None
        self.findings = replace(self.findings, beats=beats, progress=progress, winner=winner)
