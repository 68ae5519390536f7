"""Groups people by the activities that they do."""

import numpy as np

from engine_ext.staff.arrays import Flags, Floats, Ints

_TELLING = 6  # so many expected tasks that were not done show that someone does not do them
_STRAY = 0.1  # a rate under this share of the usual one is helping out, not a duty
_MISMATCH = 0.05  # the share of work in which a person and the team may differ


def find_teams(counts: Ints) -> list[list[int]]:
    """`counts` has a row for each person and a column for each activity.

    A rare activity that someone happens never to have done does not set that person apart.

    >>> find_teams(np.array([[90, 2, 0], [0, 0, 70], [80, 0, 0], [40, 0, 35]]))
    [[0, 2], [3], [1]]
    """
    teams: list[list[int]] = []
    totals = np.zeros(counts.shape)
    for person in (-counts.sum(axis=1)).argsort(kind="stable").tolist():
        own, known = counts[person].astype(np.float64), totals[: len(teams)]
        mismatch = np.maximum(_foreign(own, known), _foreign(known, own))
        likeness = known @ own / known.sum(axis=1)
        fitting = np.flatnonzero((mismatch < _MISMATCH) & (likeness > 0))
        team = fitting[likeness[fitting].argmax()] if len(fitting) else len(teams)
        if team == len(teams):
            teams.append([])
        teams[team].append(person)
        totals[team] += own
    return teams


def duties(counts: Ints, teams: list[list[int]]) -> Flags:
    """For each team, the activities that it does regularly."""
    per_head = np.array([counts[team].mean(axis=0) for team in teams])
    regular: Flags = (per_head > 0) & (per_head >= _STRAY * per_head.max(axis=0))
    return regular


def _foreign(doer: Floats, other: Floats) -> Floats:
    """The share of the doer's tasks that lie in activities which the other clearly does not do."""
    mix = doer / doer.sum(axis=-1, keepdims=True)
    expected = mix * other.sum(axis=-1, keepdims=True)
    shunned = other < _STRAY * expected
    telling = (expected * shunned).sum(axis=-1) >= _TELLING
    # Some rare activities are missed by chance, so only those count that should have been met.
    foreign: Floats = (mix * (shunned & (expected >= 3))).sum(axis=-1) * telling
    return foreign
