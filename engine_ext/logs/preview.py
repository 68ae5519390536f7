"""A look at a file's columns, for choosing their roles before it is read."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from msgspec import Struct

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event
from engine_ext.core.text import located
from engine_ext.logs import keys
from engine_ext.logs.names import ActivityNames
from engine_ext.logs.options import LogOptions
from engine_ext.logs.reading import Format, open_log, read_log, read_table
from engine_ext.logs.source import BLOCK_BYTES, LogFile, log_file
from engine_ext.logs.table_reader import TableReader, table_roles
from engine_ext.logs.tables import Table, read_csv
from engine_ext.logs.xes_events import Attribute, XesDecoder
from engine_ext.logs.xes_reader import parse_traces

_EXAMPLES = 5
_TRACES = 200
_ROWS = 2000


class Column(Struct):
    name: str
    role: str | None  # a field of LogOptions, such as "activity"; None for an attribute
    examples: list[str]


class LogPreview(Struct):
    format: Format
    columns: list[Column]
    problem: str | None  # why these options do not read the file's first case
    merged: dict[str, list[str]] = {}  # activities' other spellings; of XES, in its first cases
    is_partial: bool = False  # it goes by a CSV file's first rows; later ones may end a problem


def preview_log(
    path: LogFile, options: LogOptions | None = None, *, first_bytes: int | None = None
) -> LogPreview:
    """Raises InvalidInput only if the file has no columns to show.

    With `first_bytes`, about that much of a CSV file is read, and not all of it.
    """
    options, table, is_partial = options or LogOptions(), None, False
    cells: Mapping[str, Iterable[Any]]
    with open_log(path) as (kind, blocks):
        if kind == "xes":
            decoder = XesDecoder(options)
            cells = _xes_cells(blocks)
            roles = decoder.roles | {"case": keys.CASE + decoder.case_key}
            if roles["lifecycle"] not in cells and keys.STATE in decoder.role_keys:
                roles["lifecycle"] = keys.STATE
        else:
            table, is_partial = _table(kind, blocks, options, first_bytes)
            cells, roles = table.columns, table_roles(table, options)
    role_of = {column: role for role, column in roles.items()}
    columns = [Column(name, role_of.get(name), _examples(cells[name])) for name in cells]
    names = ActivityNames()
    try:
        if table is None:
            next(read_log(path, options, names=names), None)
        else:
            with located(log_file(path).name):
                next(TableReader(table, options, names).traces(), None)
    except InvalidInput as error:
        return LogPreview(kind, columns, str(error), is_partial=is_partial)
    if keys.CASE + keys.FORMAT not in cells and kind == "xes":
        names.prefer_commonest(dict.fromkeys(cells.get(roles["activity"], ())).keys())
    return LogPreview(kind, columns, None, names.merged, is_partial)


def _table(
    kind: Format, blocks: Iterator[bytes], options: LogOptions, first_bytes: int | None
) -> tuple[Table, bool]:
    """With whether the file goes on."""
    if kind == "csv" and first_bytes:
        first = b"".join(islice(blocks, math.ceil(first_bytes / BLOCK_BYTES)))
        goes_on = next(blocks, None) is not None
        return read_csv(first, options, is_whole=not goes_on), goes_on
    return read_table(kind, blocks, options), False


class _TextDecoder(XesDecoder):
    """Takes every attribute as text, so that a log without the usual ones can be shown."""

    def __init__(self) -> None:
        super().__init__(LogOptions())
        self.role_keys = ("",) * len(self.role_keys)
        self.case_key = ""

    def event(self, *roles_and_data: Any) -> Event:
        return Event("", "", None, data=roles_and_data[-1])

    def data(self, attributes: list[Attribute], *filters: Any) -> dict[str, Any]:
        return {key: text for _, key, text in attributes}


def _xes_cells(blocks: Iterator[bytes]) -> dict[str, list[str]]:
    cells: dict[str, list[str]] = {}
    for _, events, attributes in islice(parse_traces(blocks, _TextDecoder(), True), _TRACES):
        for data in ({keys.CASE + k: v for k, v in attributes.items()}, *(e.data for e in events)):
            for name, text in data.items():
                cells.setdefault(name, []).append(text)
    return cells


def _examples(cells: Iterable[str]) -> list[str]:
    distinct = dict.fromkeys(filter(None, islice(cells, _ROWS)))
    return [text[:200] for text in islice(distinct, _EXAMPLES)]
