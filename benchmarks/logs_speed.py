"""Times mining a file as a whole process, and reading, writing, importing and posting.

pm4py's Rust reader is timed if `rustxes` and `pyarrow` are installed.
"""

import gzip
import itertools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

from benchmarks.common import SHARED, table, timed

FINES = SHARED / "logs" / "traffic_fines.xes.gz"
MINE = "from engine_ext.cli import main; main()"
THEIRS = """import sys, pm4py
pm4py.discover_heuristics_net(pm4py.read_xes(sys.argv[1], variant=sys.argv[2]))"""


def whole_process(code: str, *arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    began = time.perf_counter()
    command = [sys.executable, "-c", code, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def ten_times(source: Path, target: Path) -> None:
    """A gzip file may have several members, so the traces are compressed only once."""
    content = gzip.decompress(source.read_bytes())
    first, last = content.index(b"<trace>"), content.rindex(b"</log>")
    head, traces, tail = (
        gzip.compress(part, 1) for part in (content[:first], content[first:last], content[last:])
    )
    target.write_bytes(head + traces * 10 + tail)


def mining(folder: Path) -> None:
    # First, while this process is small: a child's peak memory starts from its parent's.
    runs = {"engine-ext mine": whole_process(MINE, "mine", FINES, "--json")}
    runs["pm4py, lxml reader"] = whole_process(THEIRS, FINES, "iterparse")
    if find_spec("rustxes"):
        runs["pm4py, Rust reader"] = whole_process(THEIRS, FINES, "rustxes")
    else:
        print("Skipped pm4py's Rust reader: pip install rustxes pyarrow\n")
    larger = folder / "larger.xes.gz"
    enlarge = "import sys, pathlib, benchmarks.logs_speed as b\n"
    whole_process(enlarge + "b.ten_times(*map(pathlib.Path, sys.argv[1:]))", FINES, larger)
    runs["engine-ext mine, ten times the log"] = whole_process(MINE, "mine", larger, "--json")
    seconds, memory = runs["engine-ext mine"]
    table(
        [f"Whole process on {FINES.name}", "Seconds", "Times ours", "Peak MB", "Times ours"],
        [
            [name, f"{took:.1f}", f"{took / seconds:.1f}", f"{peak:.0f}", f"{peak / memory:.1f}"]
            for name, (took, peak) in runs.items()
        ],
    )


def files(folder: Path) -> None:
    import pandas as pd
    import pm4py

    from engine_ext.logs import read_log, write_log

    xes, csv = SHARED / "logs" / "helpdesk.xes.gz", SHARED / "logs" / "cargo2000.csv.gz"
    quietly = {"show_progress_bar": False}

    def their_xes():
        return pm4py.read_xes(str(xes), variant="chunk_regex", **quietly)

    def their_csv():
        return pm4py.format_dataframe(pd.read_csv(csv), "case_id", "activity", "timestamp")

    traces, frame = list(read_log(xes)), their_xes()
    work = {
        f"Read {xes.name}": (lambda: list(read_log(xes)), their_xes),
        f"Read {csv.name}, pm4py to a data frame": (lambda: list(read_log(csv)), their_csv),
        f"Read {csv.name}, pm4py to traces": (
            lambda: list(read_log(csv)),
            lambda: pm4py.convert_to_event_log(their_csv()),
        ),
        f"Write {xes.name} as XES": (
            lambda: write_log(folder / "ours.xes", traces),
            lambda: pm4py.write_xes(
                frame, str(folder / "theirs.xes"), variant_str="line_by_line", **quietly
            ),
        ),
    }
    times = {name: (timed(ours), timed(theirs)) for name, (ours, theirs) in work.items()}
    table(
        ["With all attributes", "Ours, seconds", "pm4py, seconds", "Times ours"],
        [[name, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}"] for name, (a, b) in times.items()],
    )


def database(folder: Path) -> None:
    from engine_ext.engine import Engine
    from engine_ext.runtime.posting import PostedEvent

    log, events, numbers = SHARED / "logs" / "cargo2000.csv.gz", 60_024, itertools.count()

    def batch(size: int) -> list[PostedEvent]:
        return [PostedEvent(str(n // 10), "a", id=str(n)) for n in itertools.islice(numbers, size)]

    with Engine(folder / "logs.db", durability="normal") as engine:
        post = engine.posting.post_many
        work = {
            f"Import {log.name}": (events, lambda: engine.imports.add("cargo", log)),
            "Import it again": (events, lambda: engine.imports.add("cargo", log)),
            "Export it as CSV": (events, lambda: engine.exports.write("cargo", folder / "o.csv")),
            "Post one by one": (2000, lambda: [post("p", batch(1)) for _ in range(2000)]),
            "Post in batches of 500": (10_000, lambda: [post("p", batch(500)) for _ in range(20)]),
        }
        table(
            ['SQLite, durability="normal"', "Events a second"],
            [[name, f"{count / timed(run):,.0f}"] for name, (count, run) in work.items()],
        )


def main() -> None:
    if not FINES.exists():
        print("Skipped: needs the logs in ../shared/data.")
        return
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for part in (mining, files, database):
            part(Path(folder))


if __name__ == "__main__":
    main()
