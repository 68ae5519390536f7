"""An experiment's conclusion, in plain words."""

from collections.abc import Iterator, Sequence

from engine_ext.core.text import counted, percent, span
from engine_ext.routing.calibration import FEWEST_CASES
from engine_ext.routing.context import OTHER
from engine_ext.routing.differences import Difference
from engine_ext.routing.live.store import Experiment
from engine_ext.routing.plan import ExperimentPlan
from engine_ext.routing.results import Results, VersionResult
from engine_ext.routing.routers import Split
from engine_ext.routing.statistics import Gain

_MOST_DIFFERENCES = 2  # of one version, in the conclusion


def conclusion(
    experiment: Experiment,
    results: Results,
    leader: str | None,
    edited: Sequence[str],
    active: str | None,
) -> str:
    return " ".join(
        [
            _standing(experiment, results, leader),
            *_about_differences(experiment),
            *_about_gain(experiment, results),
            *_about_office(experiment, results),
            *_better_means(experiment, results),
            *_about_cases(experiment, results),
            *_about_state(experiment, active),
            *_about_ppis(experiment, edited),
        ]
    )


def described(difference: Difference, plan: ExperimentPlan) -> str:
    label, incumbent = plan.versions[difference.version], plan.versions[0]
    own, usual = percent(difference.share), percent(difference.incumbent_share)
    if difference.kind == "load":
        loads = f", with the busiest team at {own} of its hours instead of {usual}"
        known = loads if difference.share else ""
        return f"With all cases on {label}, they would take clearly longer{known}."
    if difference.kind == "returned":
        return (
            f"On {label}, the same {plan.unit} comes back with a further case {own} of the time, "
            f"against {usual} on {incumbent}."
        )
    age = span(difference.seconds or 0)
    what = {
        "ending": f"end with {difference.subject!r}",
        "variable": f"end with {difference.subject}",
        "cancelled": "are cancelled",
        "stuck": f"are still open after {age}",
        "slow": f"take over {age}",
        "rescued": "are migrated, sent to another step or adapted",
    }[difference.kind]
    return f"{own} of the cases of {label} {what}, against {usual} of those of {incumbent}."


def _about_differences(experiment: Experiment) -> Iterator[str]:
    plan, findings = experiment.plan, experiment.findings
    for version, label in enumerate(plan.versions):
        if version in findings.removed or findings.winner not in (None, version):
            continue
        if held := findings.holding_back(version):
            yield from (described(each, plan) for each in held[:_MOST_DIFFERENCES])
            yield f"{label} cannot win or be promoted until an owner accepts that."
        elif version == findings.winner and (signs := findings.unsettled(version)):
            yield described(signs[0], plan)
            yield "That may be chance."


def _about_gain(experiment: Experiment, results: Results) -> Iterator[str]:
    findings, labels = experiment.findings, experiment.plan.versions
    if findings.standing and experiment.comparison == "cases":
        winner = results.versions[findings.standing]
        if (gain := winner.gain) and gain.relative is not None and gain.mean > 0:
            yield f"Its mean {winner.ppis[0].name} is {_change(gain, 'better', 'worse')}."
    if findings.recheck and findings.recheck.confirmed:
        rival = labels[findings.recheck.rival]
        yield f"Lately {rival} is ahead, though: the process may have changed."


def size_of(change: float) -> str:
    """A relative change, without its sign.

    >>> size_of(-0.025), size_of(-1.502)
    ('2.5%', '150%')
    """
    return percent(abs(change)) if abs(change) < 0.9 else f"{abs(change):,.0%}"


def _change(gain: Gain, better: str, worse: str) -> str:
    """
    >>> _change(Gain.of_shares(0.2, -0.05, 0.4, of=10), "shorter", "longer")
    '20% shorter (between 5% longer and 40% shorter)'
    """
    mean, low, high = (
        f"{size_of(share or 0)} {better if (share or 0) >= 0 else worse}"
        for share in (gain.relative, gain.relative_low, gain.relative_high)
    )
    if gain.low >= 0:
        return f"{mean} ({low.split()[0]} to {high.split()[0]})"
    if gain.high < 0:
        return f"{mean} ({high.split()[0]} to {low.split()[0]})"
    return f"{mean} (between {low} and {high})"


def _about_office(experiment: Experiment, results: Results) -> Iterator[str]:
    plan, findings = experiment.plan, experiment.findings
    if findings.withdrawn is not None and findings.winner is None:
        yield f"The earlier verdict for {plan.versions[findings.withdrawn]} no longer stands."
    if experiment.comparison == "replay":
        yield (
            "Cases queue for the same people, so each version is judged by how the office would "
            "run with all cases on it."
        )
    elif experiment.comparison == "periods":
        yield from _about_periods(experiment)
    elif findings.office.suspected and plan.timed and findings.winner is None:
        yield "Cases may be queueing for the same people, and a verdict waits until that is clear."
    for version in results.versions if experiment.comparison == "replay" else ():
        yield from _about_rollout(version, plan.versions[0])


def _about_periods(experiment: Experiment) -> Iterator[str]:
    plan = experiment.plan
    yield "Cases queue for the same people, so comparing them side by side would mislead."
    if plan.can_use_periods:
        length = counted(experiment.findings.office.period or 0, "case")
        yield f"Whole periods of {length} are compared instead, which is slow."
        yield "Recording who does each task would be quicker."
    else:
        obstacle = "unit" if plan.unit else "cap" if plan.cap < 1 else "router"
        obstacle = "fixed split" if isinstance(plan.router, Split) else obstacle
        yield f"Whole periods cannot be compared under this experiment's {obstacle}."
        yield "For a verdict, record who does each task."


def _about_rollout(version: VersionResult, incumbent: str) -> Iterator[str]:
    if (rollout := version.rollout) and rollout.gain and not version.removed_by:
        change = _change(rollout.gain, "shorter", "longer")
        yield f"On {version.label} alone, cases would be {change} than on {incumbent} alone."
        if (rollout.load or 0) >= 1:
            yield f"The office could not keep up with {version.label}."


def _about_cases(experiment: Experiment, results: Results) -> Iterator[str]:
    for version in results.versions:
        if version.removed_by:
            yield f"{version.label} was taken out, as it did clearly worse on {version.removed_by}."
        if version.stuck >= max(version.cases / 20, 2):
            yield (
                f"{version.stuck:,} of the {version.cases:,} cases of {version.label} are stuck; "
                "each counts as the worst result."
            )
        unmeasured = version.ppis[0].without_value
        if unmeasured > max(version.ppis[0].measured, 4):
            yield (
                f"{unmeasured:,} completed cases of {version.label} have no value "
                f"for {version.ppis[0].name} and are left out."
            )
    if sum(version.cases for version in results.versions) < FEWEST_CASES:
        return
    segmented = {each.variable for each in results.segments if each.segment != OTHER}
    for name in experiment.plan.context if results.segments else ():
        if name not in segmented:
            yield f"The context variable {name!r} is missing at the start, or repeats no value."
    if results.without_unit:
        yield (
            f"{counted(results.without_unit, 'case')} started without {experiment.plan.unit!r}, "
            "so each counts as a unit of its own."
        )


def _about_state(experiment: Experiment, active: str | None) -> Iterator[str]:
    if experiment.findings.doubt:
        yield f"The winner may still prove worse on {experiment.findings.doubt}."
    if experiment.promoted and active not in (None, experiment.promoted):
        yield f"{active} has since replaced {experiment.promoted} as the active version."
    elif experiment.promoted:
        yield f"{experiment.promoted} was promoted."
    elif experiment.status != "running":
        because = f", because {experiment.stopped_because}" if experiment.stopped_because else ""
        yield f"The experiment is {experiment.status}{because}."
    elif experiment.findings.standing is not None and experiment.plan.goal == "decide":
        yield _after_verdict(experiment)
    if experiment.status == "running" and (overdue := experiment.findings.overdue):
        yield f"The promotion waits for {counted(overdue, 'overdue case')} of the winner."
    if experiment.status == "running" and active not in (None, *experiment.plan.versions):
        yield f"The active version, {active}, takes no part and gets no new cases."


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
        if findings.standing is None:
            return f"The verdict is on hold: {winner} is better on {names}, but differs otherwise."
        trust = "If the office goes on as it did, a" if experiment.comparison != "cases" else "A"
        return (
            f"{winner} is better{others and f' than {others}'} on {names}, as shown after "
            f"{experiment.cases_at_verdict:,} cases. {trust} verdict like this is wrong in at most "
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
        if experiment.comparison != "cases" and not findings.office.rollouts:
            return f"No verdict: the versions cannot be compared yet.{still_open}"
        return f"No verdict: no version is ahead on {names}.{still_open}"
    progress = results.versions[plan.versions.index(leader)].progress
    return (
        f"No verdict: {leader} is ahead on {names}, but that could be chance. "
        f"It has {int(progress * 100)}% of the evidence that it needs.{still_open}"
    )


def _better_means(experiment: Experiment, results: Results) -> list[str]:
    """An owner who sees the winner beside a better mean takes the verdict for a mistake."""
    winner, first = experiment.findings.standing, experiment.plan.criteria[0]
    sign = 1 if first.ppi.better == "lower" else -1
    badness = {
        version.label: sign * estimate.mean
        for version in results.versions
        if (estimate := version.ppis[0].estimate) and not version.removed_by
    }
    if winner is None or (own := badness.get(experiment.plan.versions[winner])) is None:
        return []
    if experiment.comparison != "cases":
        reason = "that holds only side by side, where the versions share one queue"
    elif first.weight < 1:
        reason = "the verdict weighs several PPIs"
    elif first.range:
        reason = "the verdict counts values only within their range, and stuck cases as the worst"
    else:
        reason = "the verdict goes by each case's rank, and the worst cases weigh most"
    return [
        f"{label} has a better mean {first.ppi.name}, but {reason}."
        for label, other in badness.items()
        if other < own
    ]


def _after_verdict(experiment: Experiment) -> str:
    plan = experiment.plan
    if experiment.findings.doubt or experiment.findings.unsettled(experiment.findings.winner):
        return f"Until that is clear, {plan.versions[0]} keeps some of the cases."
    if (recheck := experiment.findings.recheck) and not recheck.confirmed:
        return (
            f"Its latest cases did worse, perhaps for a season, so {plan.versions[recheck.rival]} "
            "gets half of the cases for a fresh comparison."
        )
    if plan.cap < 1 and experiment.findings.winner != 0:
        return f"Until promoted, the winner is capped at {percent(plan.cap)} of new cases."
    if experiment.comparison != "cases":
        return "The winner gets each new case."
    return "The winner gets each new case, unless another version is clearly better for it."
