"""Reads every public log, writes it again, and compares each step with pm4py."""

import tempfile
import warnings
from collections import Counter
from pathlib import Path

from benchmarks.common import SHARED, table
from engine_ext.core.errors import InvalidInput
from engine_ext.logs import LogOptions, read_log, write_log

STANDARD = ("case:concept:name", "concept:name", "time:timestamp", "org:resource")
DISCO = ("Case ID", "Activity", "Complete Timestamp", "Resource")
# pm4py must be told the columns of a CSV file: case, activity, time and participant.
COLUMNS = {
    "bpic2017_offers_sample.csv.gz": DISCO,
    "helpdesk_disco.csv.gz": DISCO,
    "cargo2000.csv.gz": ("case_id", "activity", "timestamp", ""),
    "PurchasingExample.csv.gz": ("case_id", "activity", "end_time", "resource"),
    "patients.csv": ("patient", "handling", "time", "employee"),
}


def their_rows(path: Path) -> Counter[tuple[object, ...]]:
    import pandas as pd
    import pm4py

    if ".xes" in path.name:
        frame = pm4py.read_xes(str(path), variant="iterparse", show_progress_bar=False)
    else:
        frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    frame = frame.reindex(columns=COLUMNS.get(path.name, STANDARD))
    frame.columns = STANDARD
    frame[STANDARD[2]] = pd.to_datetime(frame[STANDARD[2]], utc=True, format="mixed")
    return Counter(
        tuple(None if pd.isna(cell) or cell == "" else cell for cell in row)
        for row in frame.itertuples(index=False)
    )


def our_rows(traces) -> Counter[tuple[object, ...]]:
    return Counter((e.case, e.activity, e.time, e.participant) for t in traces for e in t.events)


def compare(path: Path, folder: Path) -> list[object]:
    try:
        rows = our_rows(read_log(path, LogOptions(lifecycle="")))
    except InvalidInput as error:
        return [path.name, f"refused: {error}", "", "", "", "", ""]
    traces = list(read_log(path))
    activities = our_rows(traces)
    same = theirs = True
    for written in (folder / "log.xes", folder / "log.csv"):
        write_log(written, traces)
        same &= list(read_log(written)) == traces
        theirs &= their_rows(written) == activities
    equal = their_rows(path) == rows
    return [path.name, len(traces), rows.total(), activities.total(), equal, same, theirs]


def main() -> None:
    files = sorted([*SHARED.glob("formats/*"), *SHARED.glob("logs/*")])
    if not files:
        print("Skipped: needs the logs in ../shared/data.")
        return
    warnings.simplefilter("ignore")
    print("Rows are compared by case, activity, time and participant.\n")
    headers = ["File", "Cases", "Rows", "Activities", "Rows equal pm4py's"]
    with tempfile.TemporaryDirectory() as folder:
        table(
            [*headers, "We read our XES and CSV back exactly", "pm4py reads them whole"],
            [compare(path, Path(folder)) for path in files],
        )


if __name__ == "__main__":
    main()
