"""What a model says about itself, and what an evaluation reports."""

from datetime import datetime

from msgspec import Struct

from engine_ext.prediction.metrics import CalibrationBin, Quality
from engine_ext.prediction.policies import Costs, Policy


class PolicyCost(Struct, frozen=True):
    name: str  # never, always, static, reliability, threshold or oracle
    rule: str
    cost: float  # per case


class CostRow(Struct, frozen=True):
    """One situation of the cost study."""

    costs: Costs
    policies: list[PolicyCost]
    by_reliability: dict[str, float]  # the cost of the paper's rule at each θ


class RemainingTime(Struct, frozen=True):
    error_seconds: float  # the mean absolute error
    coverage: float  # how often the interval held the truth; it aims at 0.8


class AgeQuality(Struct, frozen=True):
    """Open cases of some ages, scored at moments spread evenly over the time they were in doubt."""

    from_seconds: float
    to_seconds: float
    count: int  # of moments
    violation_rate: float
    brier: float
    plain_brier: float  # of the training cases' violation rate at each age


class Evaluation(Struct, frozen=True):
    """A model's quality on cases whose outcome is known. A case's last event is never counted
    as a prediction of its outcome."""

    cases: int
    violations: int
    open: Quality  # the checkpoints at which the outcome had not shown
    pooled: Quality  # those, and the ones after it had
    by_checkpoint: dict[int, Quality]  # of the open ones
    calibration: list[CalibrationBin]
    calibration_error: float
    next_activity_accuracy: float
    remaining_time: RemainingTime | None
    costs: CostRow  # at the owner's figures
    study: list[CostRow] = []
    skipped: int = 0  # cases without a known outcome
    from_training_period: int = 0  # cases that the model may have learned from
    by_age: list[AgeQuality] = []


class Cohort(Struct, frozen=True):
    cases: int
    events: int
    violations: int
    first_start: datetime | None
    last_start: datetime | None


class Card(Struct, frozen=True):
    violation: str
    violation_chosen: bool  # training chose it, because none was given
    members: int
    units: int
    seed: int
    updates: int
    fit: Cohort
    validation: Cohort  # the latest cases
    skipped_cases: dict[str, int]  # by reason
    variables: list[str]
    left_out: dict[str, str]  # variable: reason
    costs: Costs
    policy: Policy
    quality: Evaluation  # on the validation cases, before the model learned from them too
    ignored: tuple[str, ...] = ()  # those that were left out on request
    kept: tuple[str, ...] = ()  # the names and patterns that were exempt from the check for leaks
    falls_back: bool = False  # it did not beat the plain rate at each age, and gives that instead

    @property
    def verdict(self) -> str | None:
        """How the model compares with the plain rate. None if the card does not tell."""
        figures = ""
        if moments := sum(each.count for each in self.quality.by_age):
            ours = sum(each.brier * each.count for each in self.quality.by_age) / moments
            plain = sum(each.plain_brier * each.count for each in self.quality.by_age) / moments
            figures = (
                f" (Brier score on open cases {ours:.3f} against {plain:.3f}; lower is better)"
            )
        if self.falls_back:
            return (
                f"The networks did not clearly beat the plain rate at each age{figures}. So the "
                "risk of a case is that rate: the share of past cases of its age that violated."
            )
        return (
            f"The model does better than the plain rate for a case's age{figures}."
            if figures
            else None
        )
