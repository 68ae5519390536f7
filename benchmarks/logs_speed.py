"""Times reading, writing, importing and posting logs."""

import itertools
import tempfile
import warnings
from pathlib import Path

from benchmarks.common import SHARED, table, timed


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
    if not SHARED.exists():
        print("Skipped: needs the logs in ../shared/data.")
        return
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for part in (files, database):
            part(Path(folder))


if __name__ == "__main__":
    main()
