"""How a case's trace becomes an entry in an experiment's ledger."""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from engine_ext.core.clock import to_micros
from engine_ext.core.events import Trace
from engine_ext.routing.calibration import time_to_settle
from engine_ext.routing.context import context_of
from engine_ext.routing.interim import new_ledger
from engine_ext.routing.ledger import ContextValue, Ledger
from engine_ext.routing.plan import ExperimentPlan

SECOND = 1e6  # stored times are microseconds


class CaseResult(Struct):
    ended_at: int
    cancelled: bool
    # Per criterion, the value and when it became known. None while it may still be reported.
    values: list[tuple[float | None, int] | None]

    def enter(self, ledger: Ledger, row: int) -> None:
        ledger.close(row, self.ended_at / SECOND, cancelled=self.cancelled)
        for index, found in enumerate(self.values):
            if found:
                ledger.record(row, index, found[0], found[1] / SECOND)


class PastCase(NamedTuple):
    case_id: int | None
    started_at: int
    context: list[ContextValue]
    outcome: CaseResult


def outcome_of(plan: ExperimentPlan, trace: Trace) -> CaseResult | None:
    """None for a case that is still running."""
    if trace.ended is None:
        return None
    values: list[tuple[float | None, int] | None] = []
    for criterion in plan.criteria:
        known = criterion.ppi.known_at(trace)
        value = criterion.value_of(criterion.ppi.read(trace))
        values.append((value, to_micros(known)) if known else None)
    return CaseResult(to_micros(trace.ended), trace.status == "cancelled", values)


def past_cases(plan: ExperimentPlan, traces: Iterable[Trace], *, stored: bool) -> list[PastCase]:
    """The ended ones, in the order of their start. `stored` says that they are the engine's."""
    cases = []
    for trace in traces:
        if trace.started and (outcome := outcome_of(plan, trace)):
            # Nothing reported later is added to the history, so nothing is waited for.
            outcome.values = [found or (None, outcome.ended_at) for found in outcome.values]
            case_id = int(trace.case) if stored else None
            context = context_of(plan.context, trace.attributes)
            cases.append(PastCase(case_id, to_micros(trace.started), context, outcome))
    return sorted(cases, key=lambda case: case.started_at)


def representative(
    cases: list[PastCase], now: int, first_start: int, oldest_open: int | None
) -> list[PastCase]:
    """In a young process only the quick cases have ended. Keeps those whose peers had time to."""
    if oldest_open is None or not cases:
        return cases
    settling = time_to_settle([case.outcome.ended_at - case.started_at for case in cases])
    if min(case.outcome.ended_at for case in cases) - first_start >= settling:
        return cases
    return [case for case in cases if case.started_at < max(now - settling, oldest_open)]


def ledger_with(plan: ExperimentPlan, history: Sequence[PastCase]) -> Ledger:
    ledger = new_ledger(plan)
    # Shuffled: among ended cases the first to start are the slowest, which would pass for a change.
    for case in random.Random(0).sample(history, len(history)):
        case.outcome.enter(ledger, ledger.add_past(case.started_at / SECOND, case.context))
    return ledger
