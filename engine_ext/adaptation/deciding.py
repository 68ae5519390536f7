"""Raises a case's one alarm, and decides what follows from it."""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.adaptation.actions import commands_for
from engine_ext.adaptation.alarms import GROUNDS, Cause, Grounds, Status
from engine_ext.adaptation.plan import FormatWithActions, Plan
from engine_ext.core.clock import to_micros
from engine_ext.core.durations import format_duration
from engine_ext.core.text import percent
from engine_ext.prediction.live.risks import Risk
from engine_ext.prediction.policies import Costs, Never, Policy, Threshold
from engine_ext.runtime.hooks import Command, Enqueue, Note, Record
from engine_ext.work.leases import new_nonce

EXPIRE = "expire_alarm"

NOTES: dict[Status, str] = {
    "observed": "Alarm raised",
    "untreated": "Alarm raised and left untreated",
    "waiting": "Alarm raised for approval",
    "declined": "Adaptation declined",
    "too_late": "Too late to adapt",
    "adapted": "Adapted",
}


class TunedPlan(Struct, frozen=True):
    """A process's plan, with what it comes to for the active model."""

    plan: Plan
    costs: Costs
    policy: Policy | None  # None while no model is active

    @property
    def uses_timer(self) -> bool:
        """Not where a late adaptation would cost more than it saves even on a certain violation."""
        costs = self.costs
        can_pay = costs.adaptation < costs.penalty * costs.effectiveness[1]
        return self.plan.timer and can_pay and not isinstance(self.policy, Never)

    @property
    def clock_policy(self) -> Policy | None:
        """The policy between steps.

        A threshold is tuned on checkpoints. In silence every case's risk rises towards its
        deadline, so there it must also be high enough for a late adaptation to pay.
        """
        policy, costs = self.policy, self.costs
        if not isinstance(policy, Threshold) or self.plan.threshold is not None:
            return policy
        if costs.adaptation >= (saved := costs.penalty * costs.effectiveness[1]):
            return None
        return Threshold(max(policy.probability, costs.adaptation / saved))

    def fires(self, risk: Risk) -> bool:
        if self.policy is None or risk.outcome is not None:
            return False
        return bool(self.policy.fires(risk.checkpoint, risk.probability, risk.votes))


ADAPTATION = FormatWithActions("adaptation", TunedPlan)


def grounds_for(
    adaptation: TunedPlan,
    cause: Cause,
    risk: Risk | None,
    reasons: list[str],
    time_left: timedelta | None = None,
) -> Grounds:
    if risk is None or cause == "timer":
        left = format_duration(time_left or timedelta(0))
        opening = f"The case sits still, with {left} to its deadline."
    else:
        policy = adaptation.policy if cause == "checkpoint" else adaptation.clock_policy
        opening = (
            f"The risk is {percent(risk.probability)} after {risk.activity}. "
            f"The policy is: {policy}."
        )
    reason = " ".join([opening, *(f"{each}." for each in reasons)])
    actions = adaptation.plan.actions
    return Grounds(cause=cause, reason=reason, risk=risk, actions=actions, reasons=reasons)


def raise_alarm(
    adaptation: TunedPlan,
    grounds: Grounds,
    *,
    case_id: int,
    process: str,
    model: int,
    deadline: datetime | None,
    now: datetime,
    too_late: bool,
) -> list[Command]:
    """For a case that is locked and has no alarm. The commands commit with its step."""
    plan = adaptation.plan
    status: Status = "waiting" if plan.mode == "ask" else "too_late" if too_late else "adapted"
    # Where acting is known to change nothing, a draw would only add noise to savings and learning.
    is_drawn = plan.mode != "observe" and (status, grounds.cause) != ("too_late", "clock")
    if plan.mode == "observe":
        status = "observed"
    elif is_drawn and plan.leaves_untreated(case_id):
        status = "untreated"
    row = {
        "process": process,
        "status": status,
        "raised_at": to_micros(now),
        "untreated_share": plan.untreated if is_drawn else 0.0,
        "penalty": adaptation.costs.penalty,
        "cost": adaptation.costs.adaptation,
        "deadline": to_micros(deadline),
        "model": model,
        "grounds": GROUNDS.dumps(replace(grounds, nonce=new_nonce())),
        "decided_at": None if status == "waiting" else to_micros(now),
    }
    # The name is one that no case's variable will have: violations read all of a history's data.
    note = Note(NOTES[status], {"alarm.reason": grounds.reason})
    commands: list[Command] = [Record("alarms", row), note]
    if status in ("adapted", "too_late"):
        commands += commands_for(grounds.actions, now)
    elif status == "waiting" and deadline:
        commands.append(Enqueue(EXPIRE, due=deadline, key=f"{EXPIRE}:{case_id}"))
    return commands
