"""Trains in a process of its own, so that a node never holds torch or stalls on it.

The child never sees the database. It reads its input and the cases from a pipe, so that no case's
data reaches the disk, and leaves its progress and its result in a folder.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from engine_ext.core.errors import EngineError
from engine_ext.core.events import Trace
from engine_ext.prediction import training
from engine_ext.prediction.live.comparison import Comparison, compare, hold_out
from engine_ext.prediction.live.registry import open_model
from engine_ext.prediction.live.targets import Target
from engine_ext.prediction.training.settings import Settings

_POLL_SECONDS = 0.25
_PROGRESS = "progress"
_RESULT = "result.json"
_LOG = "log.txt"


class TrainingInput(Struct):
    target: Target | None  # None lets training choose
    recipe: Settings
    weights: dict[str, float]  # by case, where not 1; 0 leaves a case out
    now: datetime
    rival: dict[str, bytes] | None = None  # the files of the model to compare with
    only_to_compare: bool = False  # do not train if there is nothing to compare on


class Result(Struct):
    files: dict[str, bytes] | None = None
    comparison: Comparison | None = None
    error: str | None = None


def train_in_subprocess(
    given: TrainingInput, traces: Iterable[Trace], tick: Callable[[float], None]
) -> Result:
    """Calls `tick` with the progress every moment. If that raises, the child is ended."""
    with tempfile.TemporaryDirectory(prefix="engine-ext-training-") as name:
        folder = Path(name)
        with (folder / _LOG).open("wb") as log:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, name],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # a Ctrl-C is for the node, which then ends it in order
            )
        assert child.stdin is not None
        try:
            with suppress(BrokenPipeError):  # its log says why
                _send(child.stdin, given, traces, tick)
            while child.poll() is None:
                tick(_read_progress(folder))
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_POLL_SECONDS)
        finally:
            child.kill()
            child.wait()
            with suppress(BrokenPipeError):
                child.stdin.close()
        if child.returncode == 0:
            return msgspec.json.decode((folder / _RESULT).read_bytes(), type=Result)
        last_words = (folder / _LOG).read_text(errors="replace").strip().splitlines()[-1:]
        ending = f"The training process ended with status {child.returncode}."
        return Result(error=" ".join([ending, *last_words]))


def _send(
    pipe: IO[bytes], given: TrainingInput, traces: Iterable[Trace], tick: Callable[[float], None]
) -> None:
    """Pickled, as `multiprocessing` would: only this process writes to the pipe."""
    for item in chain([given], traces, [None]):
        pickle.dump(item, pipe)
        tick(0)
    pipe.flush()


def _read_progress(folder: Path) -> float:
    """The child appends a byte per percent, which cannot be read half-written."""
    path = folder / _PROGRESS
    return path.stat().st_size / 100 if path.exists() else 0


def train_and_compare(
    given: TrainingInput, traces: list[Trace], progress: Callable[[float], None]
) -> Result:
    rival = open_model(given.rival, given.target) if given.rival and given.target else None
    recent: list[Trace] = []
    if rival:
        traces, recent = hold_out(traces, given.weights, rival.card, given.now)
    if given.only_to_compare and not recent:
        return Result()
    model = training.train(
        _weighted(traces, given.weights),
        given.target.violation() if given.target else None,
        given.recipe,
        exclude=[case for case, weight in given.weights.items() if not weight],
        now=given.now,
        progress=progress,
    )
    comparison = compare(rival, model, recent, given.weights) if rival and recent else None
    return Result(model.files, comparison)


def _weighted(traces: Iterable[Trace], weights: Mapping[str, float]) -> Iterator[Trace]:
    """Repeats each untreated case for the adapted ones that it stands in for.

    Without that, risky cases would be rare in what is learned, and early risk would seem low.
    """
    owed = 0.0
    for trace in traces:
        owed += max(weights.get(trace.case, 1), 1)
        yield from [trace] * int(owed)
        owed %= 1


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns only when the pipe closes
    os._exit(1)


def _main(folder: Path) -> None:
    given, *traces = iter(lambda: pickle.load(sys.stdin.buffer), None)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with (folder / _PROGRESS).open("ab", buffering=0) as bar:

        def progress(share: float) -> None:
            bar.write(b"." * (int(share * 99) - bar.tell()))

        try:
            result = train_and_compare(given, traces, progress)
        except EngineError as error:
            result = Result(error=str(error))
    (folder / _RESULT).write_bytes(msgspec.json.encode(result))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
