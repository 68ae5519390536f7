"""What a case's start variables say about its reward, whichever version it gets.

The verdict subtracts it, which leaves less noise to see through. Each case's figure comes from a
model of the cases that were known before it began, so a poor model costs time but never validity.
"""

from collections.abc import Callable, Hashable
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.evidence import Rewards
from engine_ext.routing.ledger import Ints, Ledger

_REFITS = (0, 40, 80, 160, 320, 640, 1280, 2560, 5120)  # after so many routed cases
_FEWEST_EXAMPLES = 30
_SHRINKAGE = 3  # cases
_RANKS = (np.arange(41) + 0.5) / 41
_NORMAL_SCORES = np.array([NormalDist().inv_cdf(rank) for rank in _RANKS])

_Features = Callable[[Floats], Floats]  # of one variable's values: a row for each
_Model = dict[str, tuple[_Features, Floats]]  # by variable, with the features' coefficients


def predicted(ledger: Ledger, part: Rewards, key: Hashable) -> Floats:
    """How far above the mean each routed case's reward should lie. `key` names the reward."""
    columns = {name: (values, len(texts)) for name, values, texts in ledger.known_at_start()}
    offsets = np.zeros(ledger.size)
    firsts = [ledger.past + cases for cases in _REFITS if ledger.past + cases < ledger.size]
    for first, end in pairwise([*firsts, ledger.size] if columns else []):
        if (key, first) not in ledger.models:
            is_known = (ledger.started + part.age)[:first] < ledger.started[first] + 1e-3
            rows = np.flatnonzero(is_known & ~np.isnan(part.reward[:first]))
            ledger.models[key, first] = _fit(columns, rows, part.reward[rows], ledger.version[rows])
        model: _Model = ledger.models[key, first]
        for name, (features, coefficients) in model.items():
            offsets[first:end] += features(columns[name][0][first:end]) @ coefficients
    return offsets


def _fit(
    columns: dict[str, tuple[Floats, int]], rows: Ints, rewards: Floats, version: Ints
) -> _Model:
    """A ridge regression on those variables that each explain more than chance would."""
    if len(rows) < _FEWEST_EXAMPLES:
        return {}
    means = np.bincount(version, rewards) / np.maximum(np.bincount(version), 1)
    surprise, useful = rewards - means[version], {}
    for name, (values, levels) in columns.items():
        if not np.isnan(values[rows]).all():
            features = _features_of(values[rows], levels)
            design = features(values[rows])
            explained = surprise @ design @ _ridge(design, surprise)
            if explained > (2 * design.shape[1] + 4) * surprise.var():
                useful[name] = features, design
    if not useful:
        return {}
    designs = [design for _, design in useful.values()]
    ends = np.cumsum([design.shape[1] for design in designs])
    coefficients = np.split(_ridge(np.hstack(designs), surprise), ends[:-1])
    return {name: (useful[name][0], own) for name, own in zip(useful, coefficients, strict=True)}


def _features_of(examples: Floats, levels: int) -> _Features:
    """Centred. A number counts by its rank, so that its unit and its outliers do not matter."""
    quantiles = np.nanquantile(examples, _RANKS)

    def raw(values: Floats) -> Floats:
        if levels:
            return np.asarray(values[:, None] == np.arange(levels), np.float64)
        score = np.nan_to_num(np.interp(values, quantiles, _NORMAL_SCORES))
        return np.column_stack([score, score**2 / 2, score**3 / 6, np.isnan(values)])

    centre = raw(examples).mean(axis=0)
    return lambda values: raw(values) - centre


def _ridge(design: Floats, target: Floats) -> Floats:
    gram = design.T @ design + _SHRINKAGE * np.eye(design.shape[1])
    return np.asarray(np.linalg.solve(gram, design.T @ target), np.float64)
