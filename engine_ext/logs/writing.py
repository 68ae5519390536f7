"""Writes the activities of cases as XES or CSV, which other tools read and we read back exactly."""

import csv
import gzip
import io
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from html import escape
from pathlib import Path
from typing import Any, BinaryIO, Literal
from uuid import uuid4

import msgspec

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.core.text import printable
from engine_ext.logs import keys
from engine_ext.logs.spelling import guard, reads_back, spell, spell_exactly

Format = Literal["xes", "csv"]

_ROLE_KEYS = frozenset({*keys.STANDARD.values(), keys.STATE})
_FIRST_COLUMNS = (keys.CASE + keys.NAME, keys.NAME, keys.STANDARD["timestamp"])
_XML_SPECIAL = re.compile('[&<>"\t\n\r]')
_XES_HEAD = """\
<?xml version="1.0" encoding="UTF-8"?>
<log xes.version="1849.2016" xmlns="http://www.xes-standard.org/">
\t<extension name="Concept" prefix="concept" uri="http://www.xes-standard.org/concept.xesext"/>
\t<extension name="Time" prefix="time" uri="http://www.xes-standard.org/time.xesext"/>
\t<extension name="Organizational" prefix="org" uri="http://www.xes-standard.org/org.xesext"/>
\t<extension name="Lifecycle" prefix="lifecycle" uri="http://www.xes-standard.org/lifecycle.xesext"/>
"""


class Written(msgspec.Struct):
    cases: int = 0
    events: int = 0
    left_out: int = 0  # cases without any activity, for which a table has no row


def write_log(path: str | os.PathLike[str], traces: Iterable[Trace]) -> Written:
    """The name gives the format: .xes or .csv, then perhaps .gz. Writes all of it or nothing."""
    target = Path(path)
    name = target.name.lower()
    if not name.removesuffix(".gz").endswith((".xes", ".csv")):
        raise InvalidInput(f"The name {target.name!r} must end in .xes, .csv, .xes.gz or .csv.gz.")
    check_folder(target)
    kind: Format = "xes" if name.removesuffix(".gz").endswith(".xes") else "csv"
    written = Written()
    with replacing(target) as file, ExitStack() as stack:
        out: BinaryIO | gzip.GzipFile = file
        if name.endswith(".gz"):
            out = stack.enter_context(gzip.GzipFile(target.name, "wb", 6, file, mtime=0))
        out.writelines(piece.encode() for piece in log_text(_count(traces, written), kind))
    return written


def check_folder(target: Path) -> None:
    if not target.parent.is_dir():
        raise InvalidInput(f"Cannot write {target}: there is no folder {target.parent}.")


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A file that takes the target's place once it is whole, so a crash leaves the earlier one."""
    draft = target.with_name(f".{uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def log_text(traces: Iterable[Trace], kind: Format) -> Iterator[str]:
    """The file piece by piece, for a download. Encode it as UTF-8."""
    cases = (
        (_case_values(trace), [_event_values(event, trace) for event in activities])
        for trace in traces
        if (activities := trace.activities)
    )
    return _xes(cases) if kind == "xes" else _csv(cases)


def _count(traces: Iterable[Trace], written: Written) -> Iterator[Trace]:
    for trace in traces:
        events = len(trace.activities)
        written.events += events
        written.cases += events > 0
        written.left_out += events == 0
        yield trace


_Values = dict[str, Any]
_Case = tuple[_Values, list[_Values]]


def _case_values(trace: Trace) -> _Values:
    own = {
        keys.NAME: trace.case,
        keys.FORMAT: keys.FORMAT_VERSION,
        keys.VERSION: trace.version,
        keys.KEY: trace.key,
        keys.STATUS: trace.status,
        keys.STARTED: trace.started,
        keys.ENDED: trace.ended,
    }
    return _with_data(own, trace.attributes, frozenset({keys.NAME}))


def _event_values(event: Event, trace: Trace) -> _Values:
    own = {
        keys.NAME: event.activity,
        keys.STANDARD["timestamp"]: event.time,
        keys.STANDARD["start"]: event.started,
        keys.LIFECYCLE: "complete",
        keys.STANDARD["participant"]: event.participant,
        keys.STANDARD["branch"]: event.branch,
        keys.KIND: None if event.kind == "task" else event.kind,
        keys.ELEMENT: event.element,
        keys.ENABLED: event.enabled,
        keys.VERSION: None if event.version == trace.version else event.version,
    }
    return _with_data(own, event.data, _ROLE_KEYS)


def _with_data(own: _Values, data: _Values, taken: frozenset[str]) -> _Values:
    shown = {name: value for name, value in own.items() if value is not None}
    exact = {}
    for name, value in data.items():
        column = printable(name)
        if column != name or not name or name in taken or name.startswith((keys.OURS, keys.CASE)):
            column = keys.RENAMED + column
        if column != name or not reads_back(value):
            exact[name] = value
        if value is not None:
            shown[column] = value
    if exact:
        shown[keys.EXACT] = spell_exactly(exact)
    return shown


def _xes(cases: Iterable[_Case]) -> Iterator[str]:
    yield _XES_HEAD
    for case, events in cases:
        body = "".join(f"\t\t<event>\n{_xes_values(event, 3)}\t\t</event>\n" for event in events)
        yield f"\t<trace>\n{_xes_values(case, 2)}{body}\t</trace>\n"
    yield "</log>\n"


def _xes_values(values: _Values, depth: int) -> str:
    indent, lines = "\t" * depth, []
    for name, value in values.items():
        tag, text = spell(value)
        lines.append(f'{indent}<{tag} key="{_escape(name)}" value="{_escape(text)}"/>\n')
    return "".join(lines)


def _escape(text: str) -> str:
    if not _XML_SPECIAL.search(text):
        return text
    return escape(text).replace("\t", "&#9;").replace("\n", "&#10;").replace("\r", "&#13;")


def _csv(cases: Iterable[_Case]) -> Iterator[str]:
    """The header needs every column, so the rows wait in a temporary file."""
    columns = dict.fromkeys(_FIRST_COLUMNS)
    with tempfile.TemporaryFile() as waiting:
        for case, events in cases:
            of_case = _cells(case, keys.CASE)
            rows = [_cells(event, "") | of_case for event in events]
            for row in rows:
                columns.update(dict.fromkeys(row))
            waiting.write(msgspec.json.encode(rows) + b"\n")
        header = sorted(columns, key=lambda c: c.startswith(keys.CASE) and c not in _FIRST_COLUMNS)
        yield _csv_lines([map(guard, header)])
        waiting.seek(0)
        for line in waiting:
            yield _csv_lines(map(row.get, header) for row in msgspec.json.decode(line))


def _cells(values: _Values, prefix: str) -> dict[str, str]:
    cells = {}
    for name, value in values.items():
        tag, text = spell(value)
        cells[prefix + name] = guard(text) if tag == "string" else text
    return cells


def _csv_lines(rows: Iterable[Iterable[str | None]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
