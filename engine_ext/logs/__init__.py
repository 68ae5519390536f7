"""Event logs as files: XES, CSV and xlsx in; XES and CSV out."""

from engine_ext.logs.names import ActivityNames
from engine_ext.logs.options import LogOptions
from engine_ext.logs.preview import LogPreview, preview_log
from engine_ext.logs.reading import read_log
from engine_ext.logs.source import LogFile, Upload
from engine_ext.logs.writing import Written, log_text, write_log

__all__ = [
    "ActivityNames",
    "LogFile",
    "LogOptions",
    "LogPreview",
    "Upload",
    "Written",
    "log_text",
    "preview_log",
    "read_log",
    "write_log",
]
