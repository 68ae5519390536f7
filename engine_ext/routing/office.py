"""Notices when cases queue for the same people, and then judges versions by the whole office.

Side by side, a version that jumps the queue looks quick, and one that adds work slows both alike.
"""

import math
from collections.abc import Sequence
from datetime import tzinfo
from functools import cached_property
from itertools import permutations
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.ppis.definition import Ppi
from engine_ext.routing.beliefs import Estimate
from engine_ext.routing.calibration import FEWEST_CASES, time_to_settle
from engine_ext.routing.ledger import Ints, Ledger
from engine_ext.routing.periods import compare_periods, period_length
from engine_ext.routing.rollout import Replayed, RolloutReplay, Sample
from engine_ext.routing.statistics import Gain, effective_count, standard_errors
from engine_ext.staff import StaffModel
from engine_ext.staff.crowding import hidden_crowding

Comparison = Literal[
    "cases",  # they do not queue, so they are compared side by side
    "replay",  # they queue, and the office is replayed with all cases on each version
    "periods",  # they queue, but no work can be seen
]

NOT_ROUTED, FOREIGN = -1, -2

_LEAST_QUEUEING = 0.08  # of the cases' time
_LEAST_GAIN = 0.003  # a replay is no more exact than this
_REPLAYED_TASKS = 2000
_FEWEST_REPLAYED = 500  # cases
_CONFIRMATION = 5  # times as many cases, in the replay that has to confirm a win
_NEARLY = 0.9  # of a proof, at which that replay decides
_USUAL_CASES = 1000
_FOR_CHANCE = 2 / 3  # of alpha; the rest allows for errors of the replay itself


class Observation(NamedTuple):
    """The latest cases of the process, and those of others that share its people."""

    traces: Sequence[Trace]
    rows: dict[str, int]  # by case: its row in the ledger, or FOREIGN
    zone: tzinfo


class Rollout(Struct, frozen=True):
    """The office with all cases on one version."""

    mean_seconds: float
    load: float | None  # the busiest team's work, as a share of its hours; None if unseen
    gain: Gain | None  # over the incumbent


class Office(Struct, frozen=True):
    comparison: Comparison = "cases"
    suspected: bool = False  # cases may queue, so a comparison side by side has to wait
    period: int | None = None  # how many cases get a version together
    rollouts: dict[int, Rollout] = {}
    estimates: dict[int, Estimate] = {}  # as a router takes them
    leads: tuple[tuple[int, int, float], ...] = ()  # better, worse, and the share of a proof
    examined_changes: int = 0  # the ledger's count at that time

    def lead(self, better: int, worse: int) -> float:
        return next((lead for *pair, lead in self.leads if pair == [better, worse]), 0.0)


class OfficeExamination:
    """`ppi` is the time by which the experiment judges, if it has one."""

    def __init__(
        self,
        ledger: Ledger,
        observation: Observation,
        earlier: Office,
        *,
        now: float,
        in_play: list[int],
        ppi: Ppi | None,
        alpha: float,
    ) -> None:
        self._ledger, self._observation, self._earlier = ledger, observation, earlier
        self._now, self._in_play, self._ppi = now, in_play, ppi
        self._alpha = alpha / (ledger.versions - 1)

    def office(self) -> Office:
        return replace(self._examined(), examined_changes=self._ledger.changes)

    def _examined(self) -> Office:
        model, was = self._model, self._earlier.comparison
        rows = self._observation.rows
        own = [trace for trace in self._observation.traces if rows.get(trace.case) != FOREIGN]
        crowding = hidden_crowding(own, model)
        is_seen = model is not None and model.has_queues
        if crowding == "clear" or (was == "periods" and crowding != "none"):
            return self._by_periods()
        if model and is_seen and (office := self._by_replay(model)):
            return office
        if was == "replay" and crowding != "none":
            return self._earlier
        return Office(suspected=crowding == "suspected")

    @cached_property
    def _model(self) -> StaffModel | None:
        try:
            return StaffModel(self._observation.traces, self._observation.zone)
        except InvalidInput:  # as when no task has been done
            return None

    def _by_replay(self, model: StaffModel) -> Office | None:
        """None if cases hardly wait for people, and would not do so after a roll-out either."""
        table, was = model.table, self._earlier
        least = _LEAST_QUEUEING / (2 if was.comparison == "replay" else 1)
        rows = np.array([self._observation.rows.get(t.case, NOT_ROUTED) for t in table.traces])
        arrived = self._settled(model, rows)
        samples = self._samples(model, rows, arrived)
        if len(samples) < 2:
            in_line = (model.work.start - model.available)[model.work.queues].sum()
            if was.comparison == "replay":
                return was
            return Office("replay") if in_line > least * table.durations.sum() else None

        replay = RolloutReplay(model, samples, arrived, rows == FOREIGN, self._ppi)
        cases = sum(effective_count(sample.weights) for sample in samples.values())
        errors = standard_errors(cases, _FOR_CHANCE * self._alpha, _USUAL_CASES)
        length = max(_FEWEST_REPLAYED, _REPLAYED_TASKS * len(rows) // len(table))
        replayed = replay.replay(errors, length, seed=0)
        if any(lead > _NEARLY and was.lead(*pair) < 1 for *pair, lead in _leads(replayed)):
            replayed = replay.replay(errors, _CONFIRMATION * length, seed=1)
        if max(each.queueing for each in replayed.values()) < least:
            return None
        return Office(
            "replay",
            rollouts={
                version: Rollout(
                    own.seconds,
                    own.load,
                    _gain(own, replayed[0]) if version and 0 in replayed else None,
                )
                for version, own in replayed.items()
            },
            estimates=_estimates(replayed),
            leads=_leads(replayed),
        )

    def _settled(self, model: StaffModel, rows: Ints) -> Ints:
        """The cases since the experiment began, but for the last, of which only quick ones show."""
        table, ledger = model.table, self._ledger
        ages = (ledger.ended - ledger.started)[ledger.past :]
        version, is_open = ledger.version[ledger.past :], np.isnan(ages)
        ended = (ages[~is_open & (version == each)] for each in self._in_play)
        until = self._now - max((time_to_settle(own) for own in ended if len(own)), default=0.0)
        until = max(until, ledger.started[ledger.past :][is_open].min(initial=self._now))
        since = max(table.began[rows >= 0].min(initial=self._now), model.work_shown_since)
        return np.flatnonzero((table.began >= since) & (table.began <= until))

    def _samples(self, model: StaffModel, rows: Ints, arrived: Ints) -> dict[int, Sample]:
        places = arrived[(rows[arrived] >= 0) & ~model.table.open[arrived]]
        weights = self._ledger.concurrent_weights(self._in_play)[rows[places]]
        version, samples = self._ledger.version[rows[places]], {}
        for each in self._in_play:
            own = (version == each) & (weights > 0)
            if effective_count(weights[own] * model.table.finished[places[own]]) >= FEWEST_CASES:
                samples[each] = Sample(places[own], weights[own])
        return samples

    def _by_periods(self) -> Office:
        length = self._earlier.period or period_length(self._ledger, self._now)
        if (effects := compare_periods(self._ledger, self._now, self._alpha)) is None:
            return Office("periods", period=length)
        versions, seconds = effects.versions, np.exp(effects.log_seconds).tolist()
        rollouts = {v: Rollout(own, None, None) for v, own in zip(versions, seconds, strict=True)}
        leads = []
        for own, rival in permutations(range(len(versions)), 2):
            contrast = np.eye(len(versions))[rival] - np.eye(len(versions))[own]
            lead = float(contrast @ effects.log_seconds)
            reach = effects.errors * math.sqrt(contrast @ effects.covariance @ contrast)
            leads.append((versions[own], versions[rival], float(np.clip(lead / reach, 0, 1))))
            if versions[rival] == 0:
                ends = (-math.expm1(side * min(reach, 20) - lead) for side in (0, 1, -1))
                gain = Gain.of_shares(*ends, of=seconds[rival]) if reach < 2 else None
                rollouts[versions[own]] = Rollout(seconds[own], None, gain)
        return Office("periods", period=length, rollouts=rollouts, leads=tuple(leads))


def _gain(own: Replayed, rival: Replayed) -> Gain:
    mean = 1 - own.seconds / rival.seconds
    low, high = 1 - float((own.most / rival.least).max()), 1 - float((own.least / rival.most).min())
    return Gain.of_shares(mean, min(low, mean), max(high, mean), of=rival.seconds)


def _leads(replayed: dict[int, Replayed]) -> tuple[tuple[int, int, float], ...]:
    leads = []
    for better, worse in permutations(replayed, 2):
        gain = _gain(replayed[better], replayed[worse])
        lead = (gain.mean / replayed[worse].seconds) - _LEAST_GAIN
        doubt = (gain.mean - gain.low) / replayed[worse].seconds
        leads.append((better, worse, 1.0 if lead > doubt else max(lead, 0) / max(doubt, 1e-9)))
    return tuple(leads)


def _estimates(replayed: dict[int, Replayed]) -> dict[int, Estimate]:
    """In standard deviations of one case, which is the scale that routers work on."""
    errors = {
        version: max(float(np.log(own.most / own.least).mean()) / (2 * own.errors), _LEAST_GAIN)
        for version, own in replayed.items()
    }
    spread = max(errors[version] * math.sqrt(own.cases) for version, own in replayed.items())
    return {
        version: Estimate(-math.log(own.seconds) / spread, errors[version] / spread)
        for version, own in replayed.items()
    }
