"""Follows and steers an application's own workflows, which run on SpiffWorkflow as it comes."""

from engine_ext.spiff.stock.listening import check_workflow, listeners_of
from engine_ext.spiff.stock.logbook import TOKEN_LENGTH, Completion, Logbook, Progress
from engine_ext.spiff.stock.outline import Outline, outline_of
from engine_ext.spiff.stock.roles import Workflow

__all__ = [
    "TOKEN_LENGTH",
    "Completion",
    "Logbook",
    "Outline",
    "Progress",
    "Workflow",
    "check_workflow",
    "listeners_of",
    "outline_of",
]
