"""One experiment on a scenario, with the product's own routing classes and no database."""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from benchmarks.routing_scenarios import DAY, Scenario
from engine_ext.ppis.rewards import QuantileReward
from engine_ext.routing.allocation import Allocator, pick
from engine_ext.routing.interim import InterimAnalysis, new_ledger, refit_is_due
from engine_ext.routing.plan import ExperimentPlan, Findings

CASES = 3000


class World:
    """The cases of one seed, with what each would do on each version."""

    def __init__(self, scenario: Scenario, seed: int, cases: int = CASES) -> None:
        rng = np.random.default_rng(seed)
        self.scenario, self.cases = scenario, cases
        self.arrivals = np.arange(cases) * DAY / scenario.per_day
        self.kinds = rng.integers(len(scenario.kinds), size=cases)
        self.past_kinds = rng.integers(len(scenario.kinds), size=1000)
        if scenario.drifts:
            self.kinds, self.past_kinds = np.arange(cases) * 2 // cases, np.zeros(1000, int)
        versions = range(len(scenario.kinds[0]))
        self.outcomes = [self._draw(rng, version, self.kinds) for version in versions]
        self.past = self._draw(rng, 0, self.past_kinds)
        self.draws = rng.random(cases).tolist()
        # Regret is measured on this scale even where the router is given no history.
        self.reward = QuantileReward.from_history(self.past[1], scenario.criterion.ppi.better)
        expected = np.array(
            [
                [self.reward(np.sort(draw(rng, 20_000)[1])).mean() for draw in kind]
                for kind in scenario.kinds
            ]
        )
        self.gaps = (expected.max(axis=1, keepdims=True) - expected)[self.kinds]

    def _draw(self, rng, version, kinds) -> tuple[list[float], list[float]]:
        drawn = np.array([kind[version](rng, len(kinds)) for kind in self.scenario.kinds])
        days, values = drawn[kinds, :, np.arange(len(kinds))].T
        return (days * DAY).tolist(), values.tolist()

    def context(self, kind: int) -> list[str]:
        return [f"kind {kind}"] if self.scenario.has_context else []

    def plan(self, **settings) -> ExperimentPlan:
        labels = tuple("ABC"[: len(self.outcomes)])
        context = ("kind",) if self.scenario.has_context else ()
        return ExperimentPlan(labels, (self.scenario.criterion,), context=context, **settings)

    def regret(self, chosen) -> float:
        return float(self.gaps[np.arange(len(chosen)), chosen].sum())

    @property
    def even_split_regret(self) -> float:
        return float(self.gaps.mean(axis=1).sum())


@dataclass
class Result:
    chosen: list[int]
    winner: int | None = None
    cases_to_verdict: float = math.inf


class Trial:
    def __init__(self, world: World, plan: ExperimentPlan) -> None:
        self.world, self.plan = world, plan
        self.ledger, self.findings = new_ledger(plan), Findings()
        self.result = Result([])
        # Under "earn", a named router's choices depend on neither verdicts nor differences.
        self._is_judged = plan.goal == "decide" or plan.router_name == "survival"
        self._running: list[tuple[float, int, float]] = []
        for seconds, value, kind in list(zip(*world.past, world.past_kinds, strict=True))[
            : world.scenario.history
        ]:
            self._end(0.0, self.ledger.add_past(-seconds, world.context(kind)), value)

    def run(self, look_every: float | None = None, *, until_verdict: bool = False) -> Result:
        """Seeks the verdict every so many days, or else at each refit. Then lets the cases end."""
        world, ledger, chosen = self.world, self.ledger, self.result.chosen
        allocator, next_look = Allocator(self.plan, self.findings), 0.0
        for number, (now, kind) in enumerate(
            zip(world.arrivals.tolist(), world.kinds, strict=True)
        ):
            self.end_due(now)
            refit = refit_is_due(ledger, self.findings, now)
            judge = now >= next_look if look_every else refit and self._is_judged
            if judge and look_every:
                next_look += look_every * DAY
            if refit or judge:
                self._look(now, refit=refit, judge=judge)
                allocator = Allocator(self.plan, self.findings)
            if until_verdict and self.result.winner is not None:
                return self.result
            context = world.context(kind)
            shares, _ = allocator.shares(context, number)
            version = pick(shares, world.draws[number])
            seconds, values = world.outcomes[version]
            row = ledger.add(version, now, shares, context)
            heapq.heappush(self._running, (now + seconds[number], row, values[number]))
            chosen.append(version)
        while until_verdict and self._running and self.result.winner is None:
            self.end_due(next_look)
            self._look(next_look, refit=False, judge=True)
            next_look += look_every * DAY
        if not until_verdict:
            self._look(now, refit=False, judge=True)
        return self.result

    def _look(self, now: float, *, refit: bool, judge: bool) -> None:
        look = InterimAnalysis(self.plan, self.ledger, self.findings, now)
        standing = self.findings.standing
        if judge:
            self.findings = look.decide()
        if refit or self.findings.standing != standing:
            self.findings = look.refit()
        if self.result.winner is None and self.findings.standing is not None:
            self.result.winner = self.findings.standing
            self.result.cases_to_verdict = len(self.result.chosen)

    def end_due(self, now: float) -> None:
        while self._running and self._running[0][0] <= now:
            self._end(*heapq.heappop(self._running))

    def _end(self, ended: float, row: int, value: float) -> None:
        self.ledger.close(row, ended)
        self.ledger.record(row, 0, value, ended)
