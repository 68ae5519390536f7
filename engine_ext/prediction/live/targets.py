"""What a stored model predicts: an expression, or the missed target of a PPI."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.ppis.definition import Ppi, final_variables
from engine_ext.prediction.violation import OutcomeWatcher, Violation

_DAY = 86_400
_SHOW_MIDWAY = ("between", "count")  # the measures that may be settled before a case ends


class Target(Struct, frozen=True, omit_defaults=True):
    """A model keeps its own copy of a PPI, so redefining the PPI does not change the model."""

    expression: str | None = None
    ppi: Ppi | None = None

    @classmethod
    def of_ppi(cls, ppi: Ppi) -> "Target":
        if ppi.target is None:
            raise InvalidInput(f"The PPI {ppi.name!r} has no target that a case could miss.")
        seconds = ppi.fixed_target
        is_age = ppi.measure == "duration" and ppi.better == "lower" and not ppi.working_time
        if not is_age or seconds is None or seconds % 1:
            return cls(ppi=ppi)
        # As an expression, it stays with the model when that is saved to a folder.
        span = f"PT{seconds:.0f}S" if seconds % _DAY else f"P{seconds // _DAY:.0f}D"
        return cls(f"duration > {span}", ppi)

    def same_as(self, other: "Target") -> bool:
        return (self.expression or self.ppi) == (other.expression or other.ppi)

    def violation(self) -> Violation:
        if (ppi := self.ppi) is None or self.expression:
            return Violation.parse(self.expression or "")

        def deadline(variables: Mapping[str, Any], started: datetime | None) -> datetime | None:
            return ppi.deadline(Trace("", [], dict(variables), started))

        has_deadline = ppi.measure == "duration" and ppi.better == "lower"
        description = f"{ppi.name} misses its target of {ppi.target}"
        if not has_deadline:
            return Violation(description, ppi.missed, missed_by=partial(_missed_by, ppi))
        return Violation(description, ppi.missed, deadline, deadline_reads=ppi.target_reads)


class OutcomeTracker:
    """Tells from a case's history when it is due, and how it has turned out."""

    def __init__(
        self,
        target: Target,
        violation: Violation,
        watcher: OutcomeWatcher,
        checkpoints: Sequence[str] | None,
    ) -> None:
        self.checkpoints = checkpoints  # the model's; None for every task
        self._ppi = None if target.expression else target.ppi
        self._violation = violation
        self._watcher = watcher

    @property
    def needs_history(self) -> bool:
        """Whether an outcome can show that the model, event by event, would not notice."""
        return self._ppi is not None and self._ppi.measure in _SHOW_MIDWAY

    @property
    def has_deadlines(self) -> bool:
        if self._ppi:
            return self._ppi.is_time and self._ppi.better == "lower"
        return self._violation.deadline is not None

    def may_move_deadline(self, event: Event) -> bool:
        if event.kind == "start":
            return True
        if ppi := self._ppi:
            starts_clock = ppi.completes(event, ppi.start)
            return starts_clock or (bool(event.data) and ppi.fixed_target is None)
        names = self._violation.expression.names if self._violation.expression else ()
        return any(name in names or "variables" in names for name in event.data)

    def deadline(self, trace: Trace) -> datetime | None:
        if self._ppi:
            return self._ppi.deadline(trace)
        if self._violation.deadline:
            with suppress(EngineError, LookupError, OverflowError):
                return self._violation.deadline(final_variables(trace), trace.started)
        return None

    def outcome(self, trace: Trace, now: datetime) -> bool | None:
        """Whether the case has violated. None while that is in doubt, or if it cannot be told."""
        if trace.status == "completed":
            with suppress(EngineError, OverflowError):
                return self._violation.missed(trace)
            return None
        now = trace.ended or now
        if self._ppi and self.needs_history:
            return _missed_by(self._ppi, trace, now)
        if self.has_deadlines:
            deadline = self.deadline(trace)
            return (deadline is not None and now > deadline) or None
        return self._watcher.latest(trace).outcome if trace.activities else None


def _missed_by(ppi: Ppi, trace: Trace, now: datetime) -> bool | None:
    """The outcome of an unfinished case, where its history shows it."""
    if ppi.measure not in _SHOW_MIDWAY:
        return None
    so_far = replace(ppi, default=None).missed(replace(trace, status="completed", ended=now))
    # A count can only grow, so only one of its two answers is final.
    if so_far is not None and (ppi.is_time or so_far == (ppi.better == "lower")):
        return so_far
    deadline = ppi.deadline(trace) if ppi.is_time and ppi.better == "lower" else None
    return (deadline is not None and now > deadline) or None
