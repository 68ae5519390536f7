"""Reads a log file of any supported format, which its content tells, not its name."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import Literal

from engine_ext.core.events import Trace
from engine_ext.core.text import located
from engine_ext.logs.names import ActivityNames, describe_merged
from engine_ext.logs.options import LogOptions
from engine_ext.logs.source import LogFile, log_file, read_blocks, read_whole
from engine_ext.logs.table_reader import TableReader
from engine_ext.logs.tables import Table, read_csv
from engine_ext.logs.xes_reader import read_xes

logger = logging.getLogger(__name__)

Format = Literal["xes", "csv", "xlsx"]

# After any byte order mark; the zeros are those of UTF-16.
_XML = re.compile(rb"[\xef\xbb\xbf\xfe\xff\0\s]*<")


def read_log(
    path: LogFile,
    options: LogOptions | None = None,
    *,
    progress: Callable[[float], None] | None = None,
    names: ActivityNames | None = None,
) -> Iterator[Trace]:
    """The cases of an XES, CSV or xlsx file, gzipped or not, in the order of the file.

    XES is streamed, so InvalidInput may come after some traces. Spellings of one activity are
    merged: `names.merged` tells which, or else a warning is logged at the end.
    """
    options, spellings = options or LogOptions(), ActivityNames() if names is None else names
    with open_log(path, progress) as (kind, blocks):
        if kind == "xes":
            yield from read_xes(blocks, options, spellings)
        else:
            yield from TableReader(read_table(kind, blocks, options), options, spellings).traces()
    if names is None and (merged := spellings.merged):
        logger.warning("%s: %s", log_file(path).name, describe_merged(merged))


@contextmanager
def open_log(
    path: LogFile, progress: Callable[[float], None] | None = None
) -> Iterator[tuple[Format, Iterator[bytes]]]:
    """The format and the content. Errors raised inside get the file's name."""
    with located(log_file(path).name), closing(read_blocks(path, progress)) as blocks:
        first = next(blocks, b"")
        kind: Format = "xlsx" if first[:4] == b"PK\3\4" else "xes" if _XML.match(first) else "csv"
        yield kind, chain([first], blocks)


def read_table(kind: Format, blocks: Iterator[bytes], options: LogOptions) -> Table:
    if kind == "csv":
        return read_csv(read_whole(blocks), options)
    from engine_ext.logs.workbooks import read_workbook

    return read_workbook(read_whole(blocks), options)
