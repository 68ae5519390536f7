"""What a change would do to the duration of cases."""

import numpy as np
from msgspec import Struct

from engine_ext.analysis.changes import OfficeChange, change_notes, tasks_without_work
from engine_ext.analysis.forecasts import Forecast, Forecaster, TeamLoad
from engine_ext.analysis.progress import Progress, between, silent
from engine_ext.analysis.wording import span_range
from engine_ext.core.text import counted, listed, span
from engine_ext.staff.summary import GOOD_FIT

_NEAR_LIMIT = 0.95


class Outlook(Struct, frozen=True):
    """How long cases would take. `low` and `high` bound the mean with 95% confidence."""

    mean_seconds: float
    low: float
    high: float
    median_seconds: float
    p90_seconds: float
    work_seconds: float  # for one case, as far as the log shows work
    keeps_up: bool  # whether every team gets less work than it has hours
    loads: list[TeamLoad]


class Shift(Struct, frozen=True):
    """Of the mean duration. Below zero, cases are quicker."""

    mean_seconds: float
    low: float
    high: float
    share: float  # of the baseline's mean

    @property
    def is_clear(self) -> bool:
        return self.high < 0 or self.low > 0


class WhatIf(Struct, frozen=True):
    change: list[str]  # as flags of `engine-ext whatif`
    summary: str
    baseline: Outlook
    changed: Outlook
    difference: Shift
    cases: int  # in each run
    runs: int
    conclusion: str
    notes: list[str]


def compare(forecaster: Forecaster, change: OfficeChange, progress: Progress = silent) -> WhatIf:
    after = forecaster.forecast(change, between(progress, 0, 0.5))
    before = forecaster.baseline(between(progress, 0.5, 1))
    baseline, changed = outlook(forecaster, before), outlook(forecaster, after)
    mean = after.mean - before.mean
    low, high = forecaster.interval(mean, after.resampled - before.resampled)
    difference = Shift(mean, low, high, mean / baseline.mean_seconds if mean else 0.0)
    return WhatIf(
        change=change.arguments,
        summary=change.described(tasks_without_work(forecaster.model, change)),
        baseline=baseline,
        changed=changed,
        difference=difference,
        cases=forecaster.length,
        runs=forecaster.runs,
        conclusion=_conclusion(baseline, changed, difference, forecaster.length)
        + _doubt(forecaster, baseline),
        notes=change_notes(forecaster.model, change),
    )


def outlook(forecaster: Forecaster, forecast: Forecast) -> Outlook:
    low, high = forecaster.interval(forecast.mean, forecast.resampled)
    median, p90 = np.quantile(forecast.durations, [0.5, 0.9]).tolist()
    keeps_up = all(team.load < 1 for team in forecast.loads)
    work, loads = forecast.work_seconds, forecast.loads
    return Outlook(forecast.mean, max(low, 0), high, median, p90, work, keeps_up, loads)


def _conclusion(baseline: Outlook, changed: Outlook, difference: Shift, cases: int) -> str:
    now, then = span(baseline.mean_seconds), span(changed.mean_seconds)
    if difference.is_clear:
        low, high = sorted([abs(difference.low), abs(difference.high)])
        direction = "less" if difference.mean_seconds < 0 else "more"
        instead = (
            f"about {now} on average" if then == now else f"{then} on average instead of {now}"
        )
        text = (
            f"Cases would take {instead}: "
            f"{span(abs(difference.mean_seconds))} {direction} (95%: {span_range(low, high)})."
        )
    elif max(-difference.low, difference.high) <= 0.001 * baseline.mean_seconds:
        text = f"Cases would still take {now} on average."
    else:
        text = (
            f"No clear change from the {now} that cases take on average "
            f"(95%: {span_range(difference.low, difference.high)})."
        )
    return " ".join(filter(None, [text, _strain(baseline, changed, cases)]))


def _doubt(forecaster: Forecaster, baseline: Outlook) -> str:
    """A run of another length may rightly differ from the log."""
    real = forecaster.logged_mean
    is_far = abs(baseline.mean_seconds - real) > GOOD_FIT * real
    if not is_far or forecaster.length != len(forecaster.model.table.traces):
        return ""
    return (
        f" In the log, cases took {span(real)}. The replay differs from that, so read its figures "
        "as a direction only."
    )


def _strain(baseline: Outlook, changed: Outlook, cases: int) -> str:
    if not changed.loads or changed.loads[0].load < _NEAR_LIMIT:
        return "" if baseline.keeps_up else "The office would keep up, which it now does not."
    team = changed.loads[0]
    load = f"{listed(team.members, 3)} would get work for {team.load:.0%} of their hours"
    if changed.keeps_up:
        return f"The office would be at its limit: {load}."
    return (
        f"The office could {'no longer' if baseline.keeps_up else 'still not'} keep up: {load}. "
        f"The backlog would keep growing, so the figure holds only for {counted(cases, 'case')}."
    )
