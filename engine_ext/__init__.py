"""Business processes that improve themselves, on the SpiffWorkflow BPMN engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from engine_ext.core.clock import Clock, ManualClock
from engine_ext.core.errors import (
    BusinessError,
    Conflict,
    EngineError,
    InvalidInput,
    InvalidModel,
    NotFound,
    Unavailable,
)

if TYPE_CHECKING:
    from engine_ext.engine import Engine
    from engine_ext.runtime.hooks import Choice, Enqueue, Note, SetVariables
    from engine_ext.runtime.records import Case, Task
    from engine_ext.work.leases import Retries

__all__ = [
    "BusinessError",
    "Case",
    "Choice",
    "Clock",
    "Conflict",
    "Engine",
    "EngineError",
    "Enqueue",
    "InvalidInput",
    "InvalidModel",
    "ManualClock",
    "NotFound",
    "Note",
    "Retries",
    "SetVariables",
    "Task",
    "Unavailable",
]

# Loaded on first use, so that commands which work on a file start without the engine.
_LAZY = {
    "Engine": "engine",
    "Case": "runtime.records",
    "Task": "runtime.records",
    "Retries": "work.leases",
    **dict.fromkeys(["Choice", "Enqueue", "Note", "SetVariables"], "runtime.hooks"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
