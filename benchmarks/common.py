"""What the benchmarks share."""

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def timed(work: Callable[[], object]) -> float:
    """Seconds by the wall clock."""
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table."""
    for row in chain([headers, ["---"] * len(headers)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print(flush=True)
