"""The reading that `report`, `whatif` and `suggest` share."""

from pathlib import Path

from engine_ext.analysis import CaseFilter, LogAnalysis
from engine_ext.cli.options import progress
from engine_ext.core.text import located
from engine_ext.logs import LogOptions, read_log


def analyse(log: Path, options: LogOptions, only: CaseFilter) -> LogAnalysis:
    with progress("Reading") as report:
        traces = list(read_log(log, options, progress=report))
        with located(log.name):
            return LogAnalysis(traces, only, options.zone())
