"""What an owner reads: an experiment's report, and why a case got its version."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict

from engine_ext.core.text import percent
from engine_ext.routing.calibration import FEWEST_CASES
from engine_ext.routing.context import OTHER
from engine_ext.routing.ledger import ContextValue
from engine_ext.routing.live.store import Experiment, RoutingDecision, Status
from engine_ext.routing.plan import Goal
from engine_ext.routing.results import Results, VersionResult

_TIE = 0.005  # rewards this close are the same


class Report(Results):
    id: int
    process: str
    status: Status
    conclusion: str  # in plain words
    winner: str | None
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


def report_of(experiment: Experiment, results: Results, edited: Sequence[str] = ()) -> Report:
    """`edited` names its PPIs that the process now defines otherwise, or no longer has."""
    plan, winner = experiment.plan, experiment.findings.winner
    rewards = {v.label: v.reward.mean for v in results.versions if v.reward and not v.removed_by}
    ahead = [label for label, reward in rewards.items() if reward > max(rewards.values()) - _TIE]
    leader = ahead[0] if len(ahead) == 1 < len(rewards) else None
    return Report(
        experiment.id,
        experiment.process,
        experiment.status,
        " ".join([*_conclusion(experiment, results, leader), *_about_ppis(experiment, edited)]),
        None if winner is None else plan.versions[winner],
        leader,
        experiment.promoted,
        experiment.verdict_at,
        experiment.cases_at_verdict,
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
        **asdict(results),
    )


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


def _conclusion(experiment: Experiment, results: Results, leader: str | None) -> list[str]:
    sentences = [_standing(experiment, results, leader)]
    winner = experiment.findings.winner
    if winner is not None and leader not in (None, experiment.plan.versions[winner]):
        sentences.append(f"Lately {leader} is ahead, though: the process may have changed.")
    sentences += _better_means(experiment, results)
    for version in results.versions:
        if version.removed_by:
            sentences.append(
                f"{version.label} was taken out, as it did clearly worse on {version.removed_by}."
            )
        failed = version.cancelled + version.stuck
        if failed >= max(version.cases / 20, 2):
            sentences.append(
                f"{failed:,} of the {version.cases:,} cases of {version.label} were cancelled or "
                "are stuck; each counts as the worst result."
            )
        unmeasured = version.ppis[0].without_value
        if unmeasured > max(version.ppis[0].measured, 4):
            sentences.append(
                f"{unmeasured:,} completed cases of {version.label} have no value "
                f"for {version.ppis[0].name} and are left out."
            )
    segmented = {each.variable for each in results.segments if each.segment != OTHER}
    if sum(version.cases for version in results.versions) >= FEWEST_CASES:
        sentences += [
            f"The context variable {name!r} is missing at the start, or never repeats a value."
            for name in experiment.plan.context
            if name not in segmented
        ]
    if experiment.findings.doubt:
        sentences.append(f"The winner may still prove worse on {experiment.findings.doubt}.")
    if experiment.promoted:
        sentences.append(f"{experiment.promoted} was promoted.")
    elif experiment.status != "running":
        because = f", because {experiment.stopped_because}" if experiment.stopped_because else ""
        sentences.append(f"The experiment is {experiment.status}{because}.")
    elif experiment.findings.winner is not None and experiment.plan.goal == "decide":
        sentences.append(_after_verdict(experiment))
    return sentences


def _about_ppis(experiment: Experiment, edited: Sequence[str]) -> Iterator[str]:
    for ppi in dict.fromkeys(criterion.ppi for criterion in experiment.plan.criteria):
        if ppi.name in edited:
            yield f"These figures use {ppi.name} as it was defined at the start, not as it is now."
        if ppi.doubt:
            yield f"{ppi.name}: {ppi.doubt}"
        for label in experiment.plan.versions:
            for step in ppi.lacking(label):
                yield f"{label} has no step {step!r}, so {ppi.name} never finds it there."


def _standing(experiment: Experiment, results: Results, leader: str | None) -> str:
    plan, findings = experiment.plan, experiment.findings
    names = " and ".join(criterion.ppi.name for criterion in plan.criteria if criterion.weight)
    in_play = [version for version in results.versions if not version.removed_by]
    if findings.winner is not None:
        winner = plan.versions[findings.winner]
        others = " and ".join(version.label for version in in_play if version.label != winner)
        return (
            f"{winner} is better{others and f' than {others}'} on {names}, as shown after "
            f"{experiment.cases_at_verdict:,} cases. A verdict like this is wrong in at most "
            f"{percent(plan.alpha)} of experiments."
        )
    if len(in_play) == 1:
        return f"Only {in_play[0].label} is left."
    if not any(version.cases for version in results.versions):
        return "No case has been routed yet."
    if not all(scale for scale, c in zip(findings.scales, plan.criteria, strict=True) if c.weight):
        return (
            f"Too early to say: {plan.versions[0]} needs about {FEWEST_CASES} finished cases "
            "with a value, to set the scale on which the versions are compared."
        )
    still_open = f" {results.open:,} of the cases are still open." if results.open > 1 else ""
    if leader is None:
        return f"No verdict: no version is ahead on {names}.{still_open}"
    progress = results.versions[plan.versions.index(leader)].progress
    return (
        f"No verdict: {leader} is ahead on {names}, but that could be chance. "
        f"It has {int(progress * 100)}% of the evidence that it needs.{still_open}"
    )


def _better_means(experiment: Experiment, results: Results) -> list[str]:
    """An owner who sees the winner beside a better mean takes the verdict for a mistake."""
    winner, first = experiment.findings.winner, experiment.plan.criteria[0]
    sign = 1 if first.ppi.better == "lower" else -1
    badness = {
        version.label: sign * estimate.mean
        for version in results.versions
        if (estimate := version.ppis[0].estimate) and not version.removed_by
    }
    if winner is None or (own := badness.get(experiment.plan.versions[winner])) is None:
        return []
    if first.weight < 1:
        reason = "the verdict weighs several PPIs"
    elif first.range:
        reason = "the verdict counts values only within their range, and failed cases as the worst"
    else:
        reason = "the verdict goes by each case's rank, and the worst cases weigh most"
    return [
        f"{label} has a better mean {first.ppi.name}, but {reason}."
        for label, other in badness.items()
        if other < own
    ]


def _after_verdict(experiment: Experiment) -> str:
    plan = experiment.plan
    if experiment.findings.doubt:
        return f"Until that is clear, {plan.versions[0]} keeps some of the cases."
    if plan.cap < 1 and experiment.findings.winner != 0:
        return f"Until promoted, the winner is capped at {percent(plan.cap)} of new cases."
    return "The winner gets each new case, unless another version is clearly better for it."
