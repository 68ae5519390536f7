"""Measures of a binary prediction."""

from math import sqrt

import numpy as np
from msgspec import Struct

from engine_ext.prediction.policies import Flags, Numbers


class CalibrationBin(Struct, frozen=True):
    predicted: float
    observed: float
    count: int


class Quality(Struct, frozen=True):
    """Over some checkpoints. `mcc` reads a probability above 0.5 as a predicted violation."""

    count: int
    violation_rate: float
    auc: float | None
    mcc: float
    vote_mcc: float  # of the paper's majority vote
    brier: float


def quality(truth: Flags, probability: Numbers, votes: Numbers) -> Quality:
    count = len(truth)
    return Quality(
        count=count,
        violation_rate=int(truth.sum()) / max(count, 1),
        auc=auc(truth, probability),
        mcc=mcc(truth, probability > 0.5),
        vote_mcc=mcc(truth, votes > 0.5),
        brier=float(np.square(probability - truth).sum()) / max(count, 1),
    )


def mcc(truth: Flags, predicted: Flags) -> float:
    """Matthews' correlation coefficient; 0 where either side has one class only."""
    total, actual, raised = len(truth), int(truth.sum()), int(predicted.sum())
    spread = actual * (total - actual) * raised * (total - raised)
    return (total * int((truth & predicted).sum()) - actual * raised) / sqrt(spread or 1)


def ranks(values: Numbers) -> Numbers:
    """From 1; ties share their mean rank."""
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    shared: Numbers = np.cumsum(counts) - (counts - 1) / 2
    return shared[group]


def auc(truth: Flags, scores: Numbers) -> float | None:
    """The area under the ROC curve; None with one class only."""
    positives, negatives = int(truth.sum()), int((~truth).sum())
    if not positives or not negatives:
        return None
    above = ranks(scores)[truth].sum() - positives * (positives + 1) / 2
    return float(above / (positives * negatives))


def calibration(truth: Flags, probability: Numbers) -> list[CalibrationBin]:
    """Predicted against observed rates, in bins of a tenth."""
    tenth = np.minimum(probability * 10, 9).astype(int)
    return [
        CalibrationBin(float(probability[rows].mean()), float(truth[rows].mean()), int(rows.sum()))
        for rows in (tenth == number for number in np.unique(tenth))
    ]


def calibration_error(bins: list[CalibrationBin]) -> float:
    gap = sum(abs(each.predicted - each.observed) * each.count for each in bins)
    return gap / max(sum(each.count for each in bins), 1)
