"""How well a model does on live cases, and whether that is clearly worse than it should be."""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.text import percent
from engine_ext.prediction import metrics
from engine_ext.prediction.card import Evaluation
from engine_ext.prediction.metrics import CalibrationBin, Quality
from engine_ext.prediction.policies import Flags, Numbers

MIN_CASES = 50
MIN_STAND_INS = 10
_ERRORS = 3.5  # standard errors; the test is repeated as cases end
_RATE_SLACK = 0.05
_BRIER_SLACK = 0.03


class Observed(Struct):
    """A case with a known outcome, and what was predicted while that was in doubt."""

    violated: bool
    # 0 if it was adapted, above 1 if it was left untreated and stands in for those that were.
    weight: float
    probabilities: list[float]
    votes: list[float]


class LiveQuality(Struct):
    model: int
    cases: int  # that the figures rest on
    adapted: int  # left out; the alarms that stayed untreated count for them
    expected: Quality  # from the model's card
    observed: Quality | None = None  # None until a case has a known outcome
    predicted_rate: float | None = None  # to set beside observed.violation_rate
    calibration: list[CalibrationBin] = []
    drift: str | None = None  # what is wrong, in a sentence


def settled_prefix(known: Sequence[int], unknown: Sequence[int]) -> int:
    """How many of these groups of cases, oldest first, to draw conclusions from.

    Among young cases only the quick ones have ended. More groups mean less noise, but more cases
    that could still turn out either way; this weighs the one against the other.
    """
    if not sum(known):
        return 0
    settled, pending = np.cumsum(known), np.cumsum(unknown)
    doubt = pending / np.maximum(settled + pending, 1) + 2 / np.sqrt(np.maximum(settled, 1e-9))
    return int(doubt.argmin()) + 1


def measure(model: int, card: Evaluation, cases: Sequence[Observed], pending: int) -> LiveQuality:
    """`pending` counts the cases of the same age whose outcome is not known yet."""
    cases = [case for case in cases if case.probabilities]
    used = [case for case in cases if case.weight]
    adapted = len(cases) - len(used)
    if not used:
        return LiveQuality(model, 0, adapted, card.open)
    weights = np.array([case.weight for case in used], float)
    stand_ins = weights > 1
    if stand_ins.any():  # scaled to the number of alarms that there really were
        weights[stand_ins] *= (adapted + stand_ins.sum()) / weights[stand_ins].sum()
    lengths = np.array([len(case.probabilities) for case in used])
    violated = np.repeat([case.violated for case in used], lengths)
    probability = np.concatenate([case.probabilities for case in used])
    votes = np.concatenate([case.votes for case in used])

    drift = None
    represented = adapted <= len(cases) / 20 or stand_ins.sum() >= MIN_STAND_INS
    if len(used) >= MIN_CASES and represented:
        unknown = pending / (pending + len(cases))
        drift = _drift(card, violated, probability, lengths, weights, unknown)
    copies = np.repeat(np.arange(len(violated)), np.repeat(weights.round().astype(int), lengths))
    violated, probability, votes = violated[copies], probability[copies], votes[copies]
    observed = replace(metrics.quality(violated, probability, votes), count=int(lengths.sum()))
    bins = metrics.calibration(violated, probability)
    rate = float(probability.mean())
    return LiveQuality(model, len(used), adapted, card.open, observed, rate, bins, drift)


def pooled(totals: Numbers, lengths: Numbers, weights: Numbers) -> tuple[float, float]:
    """The mean per checkpoint of each case's total, and its standard error.

    The checkpoints of one case share an outcome, so cases are what varies.
    """
    size = float(weights @ lengths)
    mean = float(weights @ totals) / size
    return mean, float(np.linalg.norm(weights * (totals - mean * lengths))) / size


def _drift(
    card: Evaluation,
    violated: Flags,
    probability: Numbers,
    lengths: Numbers,
    weights: Numbers,
    unknown: float,
) -> str | None:
    def mean(values: Numbers) -> tuple[float, float]:
        firsts = (np.cumsum(lengths) - lengths).astype(int)
        return pooled(np.add.reduceat(values, firsts), lengths, weights)

    gap, error = mean(violated - probability)
    if abs(gap) > _RATE_SLACK + _ERRORS * error + unknown:
        predicted, _ = mean(probability)
        return f"It predicted {percent(predicted)} violations, and {percent(predicted + gap)} came."
    brier, error = mean(np.square(violated - probability))
    error *= sqrt(1 + len(lengths) / max(card.cases, 1))  # the card's figure is noisy too
    if brier * (1 - unknown) > card.open.brier + _BRIER_SLACK + _ERRORS * error:
        return f"Its Brier score has risen from {card.open.brier:.3f} to {brier:.3f}."
    return None
