"""CSV files and workbooks as columns of text, from the header down."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

from msgspec import Struct

from engine_ext.core.errors import InvalidInput
from engine_ext.logs import keys
from engine_ext.logs.columns import find_roles, unique
from engine_ext.logs.options import LogOptions

MAX_COLUMNS = 5000
MAX_CELL_CHARACTERS = 2**25
_HEADER_SEARCH_ROWS = 50
_CODE_PAGES = (874, *range(1250, 1259))
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030"),
    *(f"cp{number}" for number in _CODE_PAGES),
)
_SEPARATORS = ",;\t|"

Row = tuple[int, list[str]]  # its number in the file, and its cells


class Header(Struct, order=True):
    """A row that may be the header. The likelier compares greater."""

    suffices: bool
    roles: int
    width: int
    index: int


class Table(Struct):
    columns: dict[str, Sequence[str]]
    numbers: list[int]  # of each row, in the file
    separator: str  # "" in a workbook
    true_numbers: set[str] = set()  # the cells that a workbook holds as numbers, not as text

    def place(self, row: int) -> str:
        return _place(self.numbers[row], self.separator)


def read_csv(content: bytes, options: LogOptions, *, is_whole: bool = True) -> Table:
    """Unless `is_whole`, the content stops anywhere, and its last row is left out."""
    text = _decode(content, options.encoding, is_whole)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    top = text[: 2**18]
    headers = {each: find_header(_top_rows(top, each), options) for each in _SEPARATORS}
    separator = max(headers, key=headers.__getitem__)
    rows = _csv_rows(text, separator, strict=is_whole)
    if not is_whole:
        return make_table((row for row, _ in pairwise(rows)), headers[separator].index, separator)
    return make_table(rows, headers[separator].index, separator, text.endswith(("\n", "\r")))


def _decode(content: bytes, encoding: str | None, is_whole: bool) -> str:
    from chardet import detect

    found = (
        encoding
        or detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    try:
        text = content.decode(found or "utf-8", "strict" if is_whole else "replace")
    except (LookupError, ValueError):
        raise InvalidInput(
            f"It is not text in {encoding or 'a usual encoding'}, nor XES or xlsx. "
            "If it is CSV, name its encoding with --encoding."
        ) from None
    return text.removeprefix("\ufeff")


def _top_rows(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return list(islice(reader, _HEADER_SEARCH_ROWS))


def _csv_rows(text: str, separator: str, *, strict: bool) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(
            f"Line {line}: a quotation mark is misplaced or the file is cut off ({error})."
        ) from None


def find_header(rows: Iterable[list[str]], options: LogOptions) -> Header:
    """The first row that names a case and an activity, else the one most like a header."""
    best = Header(False, 0, 0, 0)
    for position, row in enumerate(islice(rows, _HEADER_SEARCH_ROWS)):
        names = [cell.strip() for cell in row[:MAX_COLUMNS] if cell.strip()]
        roles = find_roles(names, options)
        if "case" in roles and "activity" in roles:
            return Header(True, len(roles), len(names), position)
        # One known word may be a value, such as "complete", or a title.
        known = len(roles) if len(roles) > 1 else 0
        if (known, len(names)) > (best.roles, best.width):
            best = Header(False, known, len(names), position)
    return best


def make_table(
    rows: Iterator[Row], header_index: int, separator: str, ends_cleanly: bool = True
) -> Table:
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
                    f"{_place(number, separator)} has {len(row)} cells, but the header has "
                    f"{width}. A cell that holds the separator needs quotation marks."
                )
            row = (row + [""] * width)[:width]
        cells += map(shared.setdefault, row, row)
        numbers.append(number)
    if is_short and not ends_cleanly:
        raise InvalidInput(f"Line {numbers[-1]} stops short of its last cells: it is cut off.")
    is_ours = keys.CASE + keys.FORMAT in header
    uses: dict[str, int] = {}
    names = [unique(name if is_ours else name.strip(), uses) for name in header]
    columns: dict[str, Sequence[str]] = {
        name: cells[index::width] if is_ours else list(map(str.strip, cells[index::width]))
        for index, name in enumerate(names)
        if name
    }
    return Table(columns, numbers, separator)


def _place(number: int, separator: str) -> str:
    return f"{'Line' if separator else 'Row'} {number}"
