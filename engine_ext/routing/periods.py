"""Compares whole periods, for an office that queues but does not show its work.

All cases of a period get one version, drawn by chance. The measure is the number of open cases in
the period's second half, of whichever version. By Little's law that is in proportion to the mean
duration, and no version can lower it by pushing others back. What a period inherited from the one
before, and how quickly its cases came, are taken out by regression.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from engine_ext.routing.ledger import Ledger
from engine_ext.routing.statistics import standard_errors
from engine_ext.staff.arrays import Floats
from engine_ext.staff.queueing import backlog_at

_SHORTEST = 100  # cases
_TURNOVERS = 5  # how often the open cases should change within a period
_FEWEST_EACH = 3
_USUAL_PERIODS = 40


class PeriodEffects(NamedTuple):
    versions: list[int]
    log_seconds: Floats  # of the mean duration in each one's periods
    covariance: Floats
    errors: float  # how many standard errors prove a difference


def period_length(ledger: Ledger, now: float) -> int:
    """In cases."""
    return max(_SHORTEST, round(_TURNOVERS * float(np.median(_open_at_starts(ledger, now)))))


def compare_periods(ledger: Ledger, now: float, alpha: float) -> PeriodEffects | None:
    """None until two versions have each had a few whole periods."""
    routed = slice(ledger.past, None)
    cluster, started = np.nan_to_num(ledger.cluster[routed], nan=-1), ledger.started[routed]
    version, waiting = ledger.version[routed], _open_at_starts(ledger, now) + 1
    rows = [
        (
            version[first],
            waiting[(first + end) // 2 : end].mean(),
            waiting[first],
            max(started[end] - started[first], 1e-6) / (end - first),
        )
        for first, end in pairwise(np.flatnonzero(np.diff(cluster, prepend=-2)).tolist())
        if cluster[first] >= 0 and end - first >= _SHORTEST / 2 and not np.ptp(version[first:end])
    ]
    table = np.array(rows).reshape(-1, 4)
    versions = np.flatnonzero(np.bincount(table[:, 0].astype(np.intp)) >= _FEWEST_EACH)
    if len(versions) < 2:
        return None
    table = table[np.isin(table[:, 0], versions)]
    open_cases, conditions = np.log(table[:, 1]), np.log(table[:, 2:])
    design = np.hstack([table[:, :1] == versions, conditions - conditions.mean(axis=0)])
    inverse, freedom = np.linalg.pinv(design.T @ design), len(design) - design.shape[1]
    effects = inverse @ design.T @ open_cases
    variance = max(((open_cases - design @ effects) ** 2).sum() / freedom, 1e-6)
    # Few periods leave the variance in doubt too, so the normal bound becomes Student's.
    normal = standard_errors(len(design), alpha, _USUAL_PERIODS)
    errors = math.sqrt(freedom * math.expm1(normal**2 / (freedom - 0.5)))
    own = slice(len(versions))
    log_seconds = effects[own] + conditions[:, 1].mean()
    return PeriodEffects(versions.tolist(), log_seconds, variance * inverse[own, own], errors)


def _open_at_starts(ledger: Ledger, now: float) -> Floats:
    started = ledger.started[ledger.past :]
    return backlog_at(started, started, np.fmin(ledger.ended[ledger.past :], now + 1))
