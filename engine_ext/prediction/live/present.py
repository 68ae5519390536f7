"""Open cases' risks as of now."""

from collections.abc import Collection
from dataclasses import dataclass

from engine_ext.core.clock import Clock
from engine_ext.history.log import History
from engine_ext.prediction.live.forecasts import Forecasts
from engine_ext.prediction.live.registry import Registry
from engine_ext.prediction.live.risks import CaseAtRisk, Risk, RiskCounts, forecasts_of, reasons_for
from engine_ext.runtime.records import no_such_case


@dataclass
class PresentRisks:
    _clock: Clock
    _log: History
    _registry: Registry
    _forecasts: Forecasts

    def of(self, process: str, case_ids: Collection[int]) -> dict[int, Risk]:
        """Of those that the active model has scored, from their stored forecasts."""
        number, now = self._registry.serving(process).active, self._clock.now()
        forecasts = {} if number is None else self._forecasts.of(case_ids, number)
        return {case_id: forecast.at(now) for case_id, forecast in forecasts.items()}

    def explained(self, case_id: int) -> CaseAtRisk | None:
        """Made afresh from the case's history, so that it waits for no backlog."""
        if not (case := self._log.summaries([case_id]).get(case_id)):
            raise no_such_case(case_id)
        number, now = self._registry.serving(case.process).active, self._clock.now()
        if number is None or case.ended_at is not None:
            return None
        loaded = self._registry.load(case.process, number)
        for trace in self._log.traces_of([case_id]):
            for forecast in forecasts_of(loaded, [trace]):
                risk, reasons = forecast.at(now), reasons_for(loaded, trace, now)
                suspended = trace.status == "suspended"
                return CaseAtRisk(case_id, trace.key, trace.version, risk, suspended, reasons)
        return None

    def riskiest(
        self, process: str, least: float, limit: int, offset: int, with_reasons: bool
    ) -> list[CaseAtRisk]:
        number, now = self._registry.serving(process).active, self._clock.now()
        if number is None:
            return []
        ranked = self._forecasts.riskiest(process, number, now, least, limit, offset)
        forecasts, cases = self._forecasts.of(ranked, number), self._log.summaries(ranked)
        reasons = {
            int(trace.case): reasons_for(self._registry.load(process, number), trace, now)
            for trace in self._log.traces_of(ranked if with_reasons else [])
        }
        return [
            CaseAtRisk(
                case_id,
                case.key,
                case.version,
                forecasts[case_id].at(now),
                case.status == "suspended",
                reasons.get(case_id),
            )
            for case_id in ranked
            if case_id in forecasts and (case := cases.get(case_id))
        ]

    def counts(self, process: str, least: float) -> RiskCounts:
        """Without an active model, every open case is unscored."""
        number = self._registry.serving(process).active or 0
        return self._forecasts.counts(process, number, self._clock.now(), least)
