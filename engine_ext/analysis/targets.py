"""Which cases missed their target."""

from collections.abc import Callable
from datetime import datetime
from typing import Self

import numpy as np
from msgspec import Struct

from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.events import Trace
from engine_ext.core.text import span
from engine_ext.ppis.definition import Ppi, final_variables
from engine_ext.prediction.violation import Violation
from engine_ext.staff import StaffModel
from engine_ext.staff.arrays import Flags, Ints

Target = Ppi | Violation

_SLOWEST = 0.25  # without a target, this share of cases counts as missing it


class Misses(Struct, frozen=True):
    """One flag for each case of the log."""

    description: str
    judged: Flags
    missed: Flags  # never without `judged`
    named: frozenset[str] = frozenset()  # the variables and activities that the target itself reads

    @classmethod
    def find(cls, model: StaffModel, selected: Flags, target: Target | None) -> Self:
        """Among recent cases, only the quick ones have ended. So while cases are open, one is
        judged only once its deadline has passed, whether it is open or not.
        """
        table = model.table
        now, counts = table.ended.max(), selected & (table.finished | table.open)
        if target is None:
            durations = table.durations[selected & table.finished & model.typical]
            limit = np.quantile(durations, 1 - _SLOWEST) if len(durations) else np.inf
            description = f"longer than {span(limit)}" if len(durations) else "the slowest quarter"
            deadlines, named = table.began + limit, frozenset[str]()
            verdicts = np.where(table.finished, table.durations > limit + 1e-3, np.nan)
        else:
            description, named, deadline = _read(target)
            verdicts = np.full(len(counts), np.nan)
            deadlines = verdicts.copy()
            for place in np.flatnonzero(counts).tolist():
                trace = table.traces[place]
                try:
                    verdicts[place] = target.missed(trace) if table.finished[place] else None
                    deadlines[place] = deadline(trace) if table.open.any() else None
                except EngineError as error:
                    raise InvalidInput(
                        f"The target fails on the case {trace.case!r}: {error}"
                    ) from None
        if table.open.any():
            verdicts[table.open & (deadlines < now)] = 1
            counts &= ~(deadlines >= now)
        judged = counts & ~np.isnan(verdicts)
        return cls(description, judged, judged & (verdicts == 1), named)

    def share(self, cases: Ints | slice = slice(None)) -> float | None:
        judged = self.judged[cases].sum()
        return float(self.missed[cases].sum() / judged) if judged else None


def _read(target: Target) -> tuple[str, frozenset[str], Callable[[Trace], float | None]]:
    if isinstance(target, Ppi):
        named = frozenset([*target.elements, target.variable or target.name])
        side = "over" if target.better == "lower" else "under"
        return f"{target.name} {side} its target", named, _timestamp(target.deadline)
    due = target.deadline
    deadline = _timestamp(lambda trace: due and due(final_variables(trace), trace.started))
    quoted = target.expression.text.split("'")[1::2] if target.expression else []
    return target.description, frozenset([*target.named, *quoted]), deadline


def _timestamp(moment_of: Callable[[Trace], datetime | None]) -> Callable[[Trace], float | None]:
    return lambda trace: moment.timestamp() if (moment := moment_of(trace)) else None
