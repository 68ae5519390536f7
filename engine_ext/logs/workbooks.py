"""The sheet of an xlsx workbook that holds the log."""

import io
import re
import zipfile
import zlib
from datetime import date, time
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from engine_ext.core.errors import InvalidInput
from engine_ext.logs.options import LogOptions
from engine_ext.logs.source import check_expansion, check_table_size
from engine_ext.logs.tables import Table, find_header, make_table

MAX_CELLS = 50_000_000

_FILLED_CELL = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{1,9})(\d{1,12})["'][^<>]*+(?<!/)>""")
_SHARED_TEXT_USE = re.compile(rb"""t=["']s["'][^<>]*+>\s*<[\w:]*v>(\d{1,12})""")
_SHARED_TEXT_END = re.compile(rb"</(?:\w+:)?si>")


def read_workbook(content: bytes, options: LogOptions) -> Table:
    numbers: set[str] = set()
    try:
        _check_size(content)
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            rows = _log_sheet(workbook, options, numbers)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidInput(f"The workbook is cut off or damaged ({error}).") from None
    table = make_table(enumerate(rows, 1), find_header(rows, options).index, separator="")
    table.true_numbers = numbers
    return table


def _check_size(content: bytes) -> None:
    """The library holds every cell up to the last, empty or not, each with a copy of its text."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InvalidInput("It is a zip file, but no xlsx. Unpack it, or save it as xlsx.")
        size = sum(member.file_size for member in archive.infolist())
        check_expansion(len(content), size)
        check_table_size(size)
        shared = [name for name in archive.namelist() if name.lower() == "xl/sharedstrings.xml"]
        texts = _SHARED_TEXT_END.split(archive.read(shared[0])) if shared else []
        lengths = {b"%d" % number: len(text) for number, text in enumerate(texts)}
        cells = 0
        for member in archive.infolist():
            xml = archive.read(member)
            cells += _area(xml)
            size += sum(lengths.get(number, 0) for number in _SHARED_TEXT_USE.findall(xml))
    check_table_size(size)
    if cells > MAX_CELLS:
        raise InvalidInput(
            f"Its sheets span {cells:,} cells; up to {MAX_CELLS:,} are read. "
            "Look for a stray value far below or beside the table."
        )


def _area(xml: bytes) -> int:
    columns, rows = set(), 0
    for cell in _FILLED_CELL.finditer(xml):
        columns.add(cell[1])
        rows = max(rows, int(cell[2]))
    return rows * max(map(_column_number, columns), default=0)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters.upper()[::-1]))


def _log_sheet(
    workbook: CalamineWorkbook, options: LogOptions, numbers: set[str]
) -> list[list[str]]:
    names = workbook.sheet_names
    if options.sheet is not None and options.sheet not in names:
        raise InvalidInput(f"There is no sheet {options.sheet!r}, only {', '.join(names)}.")
    sheets = {
        name: _rows(workbook.get_sheet_by_name(name, load_merged_cells=True), numbers)
        for name in names
        if options.sheet in (None, name)
    }
    headers = {name: find_header(rows, options) for name, rows in sheets.items()}
    logs = [name for name, header in headers.items() if header.suffices]
    if len(logs) > 1:
        raise InvalidInput(f"The sheets {', '.join(logs)} each hold a log. Choose with --sheet.")
    return sheets[max(headers, key=headers.__getitem__)] if sheets else []


def _rows(sheet: CalamineSheet, numbers: set[str]) -> list[list[str]]:
    """Adds the text of each fraction to `numbers`."""
    cells = sheet.to_python(skip_empty_area=False)
    numbers.update(repr(cell) for row in cells for cell in row if type(cell) is float and cell % 1)
    rows = [list(map(_text, row)) for row in cells]
    # A cell merged downwards, such as a case's id, stands for each of its rows.
    filled_to: dict[int, int] = {}
    for (top, column), (bottom, _) in sorted(sheet.merged_cell_ranges):
        if top < len(rows) and column < len(rows[top]) and top > filled_to.get(column, -1):
            filled_to[column] = bottom
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]
    return rows


def _text(value: Any) -> str:
    """Spelled so that it reads back without doubt."""
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 1e16:
            return str(int(value))
        return repr(value)
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value)
