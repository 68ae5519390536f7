"""What the tests of imports and erasure look at."""

import subprocess
import sys
import zlib
from contextlib import suppress

from msgspec.structs import asdict


def counts(imported):
    fields = asdict(imported).items()
    return {name: n for name, n in fields if type(n) is int and n and name != "id"}


def history(engine):
    return {
        trace.key: ("".join(e.activity for e in trace.activities), trace.ended and trace.ended.day)
        for trace in engine.log.traces("p")
    }


def everything(engine):
    """All that users see of the process p's cases and of what was learned, without ids."""
    engine.run_due()
    cases = {
        case.key: (
            (case.status, case.started_at, case.ended_at, case.variables),
            sorted((e.time, e.activity, e.participant) for e in trace.activities),
            sorted((e.kind, e.time) for e in engine.history(case.id) if e.kind in ("start", "end")),
            engine.log.summaries([case.id])[case.id].activity_count,
        )
        for trace in engine.log.traces("p")
        for case in [engine.instance(int(trace.case))]
    }
    found = engine.mining.discover("p")
    ppis = [engine.ppis.summary("p", ppi.name).periods for ppi in engine.ppis.list("p")]
    return cases, found.follows, found.model.cases, found.model.events, ppis


def holds(engine, *marks):
    """Those of the marks that any row holds, packed or not, or any of SQLite's files."""
    db, stored = engine.db, bytearray()
    for cell in (c for t in db.table_names() for row in db.rows(f"SELECT * FROM {t}") for c in row):
        stored += cell if isinstance(cell, bytes) else str(cell).encode()
        with suppress(TypeError, zlib.error):
            stored += zlib.decompress(cell)
    if path := getattr(db, "path", None):
        stored += read_elsewhere(path.parent.glob(f"{path.name}*"))
    return [mark for mark in marks if mark.encode() in stored]


def read_elsewhere(files):
    """Closing a file in this process would drop the locks that SQLite has on it."""
    program = "import sys; [sys.stdout.buffer.write(open(f, 'rb').read()) for f in sys.argv[1:]]"
    return subprocess.check_output([sys.executable, "-S", "-c", program, *files])
