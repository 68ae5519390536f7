"""The sheet of a workbook that holds the log."""

import io
import zipfile

from python_calamine import CalamineError, CalamineWorkbook

from engine_ext.core.errors import InvalidInput
from engine_ext.logs.options import LogOptions
from engine_ext.logs.source import check_expansion, check_table_size
from engine_ext.logs.tables import Table, cell_text, find_header, make_table


def read_workbook(content: bytes, options: LogOptions) -> Table:
    try:
        _check_size(content)
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            rows = _log_sheet(workbook, options)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InvalidInput(
            f"It is a zip file, but no workbook that can be read ({error}). "
            "If it is an archive, unpack it first."
        ) from None
    _, header = find_header(rows, options)
    return make_table(enumerate(rows, 1), header, "Row", ends_cleanly=True)


def _check_size(content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_expansion(len(content), size)
    check_table_size(size)


def _log_sheet(workbook: CalamineWorkbook, options: LogOptions) -> list[list[str]]:
    names = workbook.sheet_names
    if options.sheet is not None and options.sheet not in names:
        raise InvalidInput(f"There is no sheet {options.sheet!r}, only {', '.join(names)}.")
    sheets = {
        name: [
            list(map(cell_text, row))
            for row in workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
        ]
        for name in names
        if options.sheet in (None, name)
    }
    logs = [name for name, rows in sheets.items() if find_header(rows, options)[0][0] > 10]
    if len(logs) > 1:
        raise InvalidInput(f"The sheets {', '.join(logs)} each hold a log. Choose with --sheet.")
    return max(sheets.values(), key=lambda rows: find_header(rows, options)[0], default=[])
