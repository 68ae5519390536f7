"""What an owner reads: an experiment's report, and why a case got its version."""

import math
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict

from engine_ext.core.text import percent
from engine_ext.routing.differences import Kind
from engine_ext.routing.ledger import ContextValue
from engine_ext.routing.live.store import Experiment, RoutingDecision, Status
from engine_ext.routing.live.wording import conclusion, described
from engine_ext.routing.office import Comparison
from engine_ext.routing.plan import Goal
from engine_ext.routing.results import Results, VersionResult

_TIE = 0.005  # rewards this close are the same


class VersionDifference(Struct):
    """Something that happens to more of a challenger's cases than of the incumbent's."""

    id: str
    version: str
    kind: Kind
    subject: str  # the ending, or the variable with its value
    share: float
    incumbent_share: float
    clear: bool  # or only a sign so far
    accepted: bool
    description: str

    @property
    def holds_back(self) -> bool:
        return self.clear and not self.accepted


class Report(Results):
    id: int
    process: str
    status: Status
    conclusion: str  # in plain words
    winner: str | None  # None too while a win is held back
    leader: str | None  # ahead for now, which proves nothing
    promoted: str | None
    verdict_at: datetime | None
    cases_at_verdict: int | None
    router: str
    goal: Goal
    cap: float
    auto_promote: bool
    ppis: dict[str, float]  # with their weights
    guardrails: list[str]
    context: list[str]
    started_at: datetime
    stopped_at: datetime | None
    cases: int
    open: int
    held_back: str | None  # has won on the PPI, but differs in a way that the owner must accept
    differences: list[VersionDifference]
    comparison: Comparison
    overtaken_by: str | None  # has been clearly better than the winner lately
    unit: str | None
    active: str | None  # the process's active version now

    def version(self, label: str) -> VersionResult:
        return {version.label: version for version in self.versions}[label]


class Explanation(Struct):
    experiment: int
    version: str  # the one it was routed to, even if it has migrated since
    reason: str
    propensity: float
    shares: dict[str, float]
    context: dict[str, ContextValue]
    at: datetime


def report_of(
    experiment: Experiment, results: Results, edited: Sequence[str] = (), active: str | None = None
) -> Report:
    """`edited` names its PPIs that the process now defines otherwise, or no longer has."""
    plan, findings = experiment.plan, experiment.findings
    leader, stands, recheck = _leader(experiment, results), findings.standing, findings.recheck
    return Report(
        experiment.id,
        experiment.process,
        experiment.status,
        conclusion(experiment, results, leader, edited, active),
        None if stands is None else plan.versions[stands],
        leader,
        experiment.promoted,
        None if stands is None else experiment.verdict_at,
        None if stands is None else experiment.cases_at_verdict,
        plan.router_name,
        plan.goal,
        plan.cap,
        plan.auto_promote,
        {criterion.ppi.name: criterion.weight for criterion in plan.criteria if criterion.weight},
        [criterion.ppi.name for criterion in plan.criteria if not criterion.weight],
        list(plan.context),
        experiment.started_at,
        experiment.stopped_at,
        sum(version.cases for version in results.versions),
        results.open,
        None if findings.winner in (None, stands) else plan.versions[findings.winner or 0],
        [
            VersionDifference(
                each.id,
                plan.versions[each.version],
                each.kind,
                each.subject,
                each.share,
                each.incumbent_share,
                each.clear,
                each.accepted is not None,
                described(each, plan),
            )
            for each in findings.differences
        ],
        experiment.comparison,
        plan.versions[recheck.rival] if recheck and recheck.confirmed else None,
        plan.unit,
        active,
        **asdict(results),
    )


def _leader(experiment: Experiment, results: Results) -> str | None:
    in_play = [version for version in results.versions if not version.removed_by]
    if experiment.comparison == "cases":
        scores = {v.label: v.reward.mean for v in in_play if v.reward}
    else:
        scores = {v.label: -math.log(v.rollout.mean_seconds) for v in in_play if v.rollout}
    ahead = [label for label, score in scores.items() if score > max(scores.values()) - _TIE]
    return ahead[0] if len(ahead) == 1 < len(scores) else None


def explanation_of(experiment: Experiment, decision: RoutingDecision) -> Explanation:
    plan = experiment.plan
    label, chance = plan.versions[decision.version], decision.shares[decision.version]
    basis = {
        "weights": "The experiment splits cases by fixed weights",
        "early": "The experiment had too few finished cases to prefer a version",
        "router": f"The router {plan.router_name!r} weighed what the cases so far had shown",
        "verdict": "The experiment had reached its verdict",
        "guardrail": "Guardrails had taken the other versions out",
        "cap": "The cap limited the challengers' share",
        "held": "A difference between the versions, or a sign of one, limited a challenger's share",
        "recheck": "Another version seemed better than the winner, so they were compared again",
        "period": "Cases share staff whose work is not recorded, so a whole period got one version",
        "unit": f"This {plan.unit} stayed on the version that was drawn for an earlier case",
    }[decision.basis]
    return Explanation(
        experiment.id,
        label,
        f"{basis}, which gave {label} a chance of {percent(chance)} for this case.",
        chance,
        dict(zip(plan.versions, decision.shares, strict=True)),
        dict(zip(plan.context, decision.context, strict=True)),
        decision.started_at,
    )
