"""How a case's trace becomes an entry in an experiment's ledger."""

import hashlib
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from engine_ext.core.clock import to_micros
from engine_ext.core.events import Trace
from engine_ext.routing.calibration import time_to_settle
from engine_ext.routing.context import context_of
from engine_ext.routing.endings import Endings, decisions_in, was_rescued
from engine_ext.routing.interim import new_ledger
from engine_ext.routing.ledger import ContextValue, Ledger
from engine_ext.routing.plan import ExperimentPlan

SECOND = 1e6  # stored times are microseconds


class CaseResult(Struct, omit_defaults=True):
    ended_at: int
    cancelled: bool
    # Per criterion, the value and when it became known. None while it may still be reported.
    values: list[tuple[float | None, int] | None]
    ending: str | None = None  # None if it is not known
    decisions: dict[str, str] = {}
    rescued: bool = False

    def enter(self, ledger: Ledger, row: int) -> None:
        ledger.close(row, self.ended_at / SECOND, cancelled=self.cancelled, rescued=self.rescued)
        ledger.endings.put(row, {} if self.ending is None else {"ending": self.ending})
        ledger.decisions.put(row, self.decisions)
        for index, found in enumerate(self.values):
            if found:
                ledger.record(row, index, found[0], found[1] / SECOND)


class PastCase(NamedTuple):
    case_id: int | None
    started_at: int
    context: list[ContextValue]
    outcome: CaseResult
    cluster_id: int | None = None


def unit_of(plan: ExperimentPlan, variables: Mapping[str, Any]) -> str | None:
    """A digest of the case's unit. 17 and "17" are the same, and so are "Kim " and "kim"."""
    value = variables.get(plan.unit) if plan.unit else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or not (text := str(value).strip().casefold()):
        return None
    return hashlib.blake2b(f"{plan.seed} {text}".encode(), digest_size=12).hexdigest()


def outcome_of(plan: ExperimentPlan, trace: Trace, endings: Endings) -> CaseResult | None:
    """None for a case that is still running."""
    if trace.ended is None:
        return None
    values: list[tuple[float | None, int] | None] = []
    for criterion in plan.criteria:
        known = criterion.ppi.known_at(trace)
        value = criterion.value_of(criterion.ppi.read(trace))
        values.append((value, to_micros(known)) if known else None)
    measured = {name for criterion in plan.criteria for name in criterion.ppi.reads}
    return CaseResult(
        to_micros(trace.ended),
        trace.status == "cancelled",
        values,
        endings.of(trace),
        decisions_in(trace, measured),
        was_rescued(trace),
    )


def past_cases(
    plan: ExperimentPlan, traces: Iterable[Trace], endings: Endings, *, stored: bool
) -> list[PastCase]:
    """The ended ones, in the order of their start. `stored` says that they are the engine's."""
    cases, units = [], dict[str, int]()
    for trace in traces:
        if trace.started and (outcome := outcome_of(plan, trace, endings)):
            # Nothing reported later is added to the history, so nothing is waited for.
            outcome.values = [found or (None, outcome.ended_at) for found in outcome.values]
            case_id = int(trace.case) if stored else None
            context = context_of(plan.context, trace.attributes)
            unit = unit_of(plan, trace.attributes)
            cluster = units.setdefault(unit, len(units)) if unit else None
            if not stored:  # no erasure would ever find them
                outcome.decisions = {}
            cases.append(PastCase(case_id, to_micros(trace.started), context, outcome, cluster))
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


def shuffled(history: Sequence[PastCase]) -> list[PastCase]:
    """Among ended cases the first to start are the slowest, which would pass for a change."""
    return random.Random(0).sample(history, len(history))


def ledger_with(plan: ExperimentPlan, history: Sequence[PastCase]) -> Ledger:
    ledger = new_ledger(plan)
    for case in history:
        row = ledger.add_past(case.started_at / SECOND, case.context, case.cluster_id)
        case.outcome.enter(ledger, row)
    return ledger
