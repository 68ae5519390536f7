"""Where time goes, what would happen if, what to try, and the report."""

from engine_ext.analysis.changes import OfficeChange
from engine_ext.analysis.filters import CaseFilter
from engine_ext.analysis.log_analysis import LogAnalysis
from engine_ext.analysis.proposals import Proposal, Suggestions
from engine_ext.analysis.report import TimeReport
from engine_ext.analysis.whatif import WhatIf

__all__ = [
    "CaseFilter",
    "LogAnalysis",
    "OfficeChange",
    "Proposal",
    "Suggestions",
    "TimeReport",
    "WhatIf",
]
