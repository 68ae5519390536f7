"""Brings the replayed office towards the durations that the log really had.

A log shows its load only to within a few per cent, and near full load that is a third of the
waiting. So the flow of cases is moved, within that doubt, so that the replay comes nearer to the
log. That also makes up for what the log hides, such as evenly spaced arrivals behind a queue.
"""

import math
from collections.abc import Sequence

import numpy as np

from engine_ext.staff import QueueReplay, ReplayCase, StaffModel
from engine_ext.staff.arrays import Floats

_RUNS = 6
_MOST_TASKS = 50_000  # a larger log leaves too little doubt to matter


def arrival_correction(model: StaffModel, cases: Sequence[ReplayCase], work: Floats) -> float:
    """A factor near 1. `work` is what each of the cases asks of the busiest team."""
    gaps, table, size = model.arrivals.gaps, model.table, len(cases)
    if len(table) > _MOST_TASKS or not (gaps.any() and work.any()):
        return 1.0
    doubt = math.hypot(gaps.std() / gaps.mean(), work.std() / work.mean()) / math.sqrt(size)
    places = [case.trace for case in cases]
    finished, replay = table.finished[places], QueueReplay(model.past_seats, cases)
    draws = model.arrivals.draws(_RUNS, size, size, seed=2)

    def means(factor: float) -> Floats:
        runs = ((draw.cases(size), model.arrivals.times(draw, factor)) for draw in draws)
        return np.array(
            [replay.run(times, own).durations[finished[own]].mean() for own, times in runs]
        )

    replayed = means(1)
    miss = table.durations[places][finished].mean() - replayed.mean()
    step = math.copysign(doubt, miss)
    effect = abs(means(math.exp(step)).mean() - replayed.mean())
    # A Kalman gain: the more one log's mean varies by luck, the less it says about the load. A
    # miss beyond what load and luck explain has another cause.
    spread = max(effect**2 + replayed.var(ddof=1), miss**2)
    return math.exp(step * abs(miss) * effect / spread) if spread else 1.0
