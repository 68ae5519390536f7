"""Event logs as files: XES, CSV and xlsx in; XES and CSV out."""

from engine_ext.logs.options import LogOptions
from engine_ext.logs.reading import read_log

__all__ = ["LogOptions", "read_log"]
