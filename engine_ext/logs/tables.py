"""CSV files and workbooks as columns of text, from the header down."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time
from itertools import islice
from typing import Any

from msgspec import Struct

from engine_ext.core.errors import InvalidInput
from engine_ext.logs import keys
from engine_ext.logs.columns import find_roles, unique
from engine_ext.logs.options import LogOptions

MAX_COLUMNS = 5000
MAX_CELL_CHARACTERS = 2**25
_HEADER_SEARCH_ROWS = 50
_SEPARATORS = ",;\t|"

Row = tuple[int, list[str]]  # its number in the file, and its cells


class Table(Struct):
    columns: dict[str, Sequence[str]]
    numbers: list[int]  # of each row, in the file
    unit: str  # "Line" or "Row"
    decimal: str | None = None  # where the format fixes it

    def place(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"


def read_csv(content: bytes, options: LogOptions) -> Table:
    text = _decode(content, options.encoding)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    top = text[: 2**18]
    separator = max(_SEPARATORS, key=lambda each: find_header(_top_rows(top, each), options)[0])
    _, header = find_header(_top_rows(top, separator), options)
    return make_table(_csv_rows(text, separator), header, "Line", text.endswith(("\n", "\r")))


def _decode(content: bytes, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    encodings = [encoding] if encoding else ["utf_8", "utf_16", "utf_32", "cp1252"]
    text = from_bytes(content, cp_isolation=encodings, preemptive_behaviour=False).best()
    if text is None:
        raise InvalidInput(
            f"It is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}, nor XES or xlsx. "
            "If it is CSV, name its encoding with --encoding."
        )
    return str(text)


def _top_rows(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return list(islice(reader, _HEADER_SEARCH_ROWS))


def _csv_rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(
            f"Line {line}: a quotation mark is misplaced or the file is cut off ({error})."
        ) from None


def find_header(rows: Iterable[list[str]], options: LogOptions) -> tuple[tuple[int, int], int]:
    """How much the likeliest of the first rows looks like a header, and its index."""
    best, best_index = (0, 0), 0
    for index, row in enumerate(islice(rows, _HEADER_SEARCH_ROWS)):
        names = [cell.strip() for cell in row[:MAX_COLUMNS] if cell.strip()]
        roles = find_roles(names, options)
        if "case" in roles and "activity" in roles:
            return (len(roles) + 10, len(names)), index
        # One known word may be a value, such as "complete", or a title.
        likeness = (len(roles) if len(roles) > 1 else 0, len(names))
        if likeness > best:
            best, best_index = likeness, index
    return best, best_index


def make_table(rows: Iterator[Row], header_index: int, unit: str, ends_cleanly: bool) -> Table:
    _, header = next(islice(rows, header_index, None), (0, []))
    if not any(header):
        raise InvalidInput("It is empty: there is not even a header.")
    width = len(header)
    if width > MAX_COLUMNS:
        raise InvalidInput(f"It has {width:,} columns; up to {MAX_COLUMNS:,} are read.")
    # Equal cells share one string, which saves most of the memory.
    shared: dict[str, str] = {}
    cells: list[str] = []
    numbers = []
    is_short = False
    for number, row in rows:
        if row == header or not "".join(row).strip():
            continue
        is_short = len(row) < width
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise InvalidInput(
                    f"{unit} {number} has {len(row)} cells, but the header has {width}. "
                    "A cell that holds the separator needs quotation marks."
                )
            row = (row + [""] * width)[:width]
        cells += map(shared.setdefault, row, row)
        numbers.append(number)
    if is_short and not ends_cleanly:
        raise InvalidInput(f"{unit} {numbers[-1]} stops short of its last cells: it is cut off.")
    is_ours = keys.CASE + keys.FORMAT in header
    names = unique(header if is_ours else [name.strip() for name in header])
    columns: dict[str, Sequence[str]] = {
        name: cells[index::width] if is_ours else list(map(str.strip, cells[index::width]))
        for index, name in enumerate(names)
        if name
    }
    return Table(columns, numbers, unit)


def cell_text(value: Any) -> str:
    """A workbook's cell, spelled so that it reads back without doubt."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value)
