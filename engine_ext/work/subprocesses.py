"""Long computing in a process of its own, so that a node neither stalls on it nor keeps its memory.

The child never sees the database. All that it reads and returns goes through pipes, so that no
case's data reaches the disk. It is pickled, as by `multiprocessing`: only the two write there.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from queue import Empty, SimpleQueue
from typing import IO, Any, TypeVar

from engine_ext.core.errors import EngineError

Given = TypeVar("Given")
Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[float], None]

_POLL_SECONDS = 0.25
_BATCH = 100


def run_in_subprocess(
    work: Callable[[Given, list[Item], Progress], Iterable[Result]],
    given: Given,
    items: Iterable[Item],
    tick: Progress,
) -> Iterator[Result]:
    """Yields what the module-level function `work(given, items, progress)` yields, as it comes.

    Calls `tick` with the progress every moment. If that raises, or the iterator is closed, the
    child is ended. Raises EngineError if `work` does, or if the child dies.
    """
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # a Ctrl-C is for the node, which then ends it in order
        ) as child,
    ):
        assert child.stdin and child.stdout
        messages: SimpleQueue[tuple[str, Any] | None] = SimpleQueue()
        listener = threading.Thread(target=_listen, args=(child.stdout, messages), daemon=True)
        listener.start()
        try:
            with suppress(BrokenPipeError):  # its log says why
                _send(child.stdin, (work, given), iter(items), tick)
            yield from _results(messages, tick)
            child.wait()
        finally:
            child.kill()
            listener.join()
            with suppress(BrokenPipeError):
                child.stdin.close()
        if child.returncode:
            log.seek(0)
            last_words = log.read().decode(errors="replace").strip().splitlines()[-1:]
            ending = f"The process that did the work ended with status {child.returncode}."
            raise EngineError(" ".join([ending, *last_words]))


def _send(pipe: IO[bytes], order: object, items: Iterator[object], tick: Progress) -> None:
    for message in chain([order], iter(lambda: list(islice(items, _BATCH)), []), [None]):
        pickle.dump(message, pipe)
        tick(0)
    pipe.flush()


def _listen(pipe: IO[bytes], messages: SimpleQueue[tuple[str, Any] | None]) -> None:
    try:
        with suppress(EOFError, pickle.UnpicklingError):  # the child has ended
            while True:
                messages.put(pickle.load(pipe))
    finally:
        messages.put(None)


def _results(messages: SimpleQueue[tuple[str, Any] | None], tick: Progress) -> Iterator[Any]:
    progress = 0.0
    while True:
        tick(progress)
        try:
            message = messages.get(timeout=_POLL_SECONDS)
        except Empty:
            continue
        match message:
            case None:
                return
            case ("progress", share):
                progress = share
            case ("result", result):
                yield result
            case (_, error):
                raise EngineError(error)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns only when the pipe closes
    os._exit(1)


def _main() -> None:
    pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what libraries print goes to the log

    def tell(*message: object) -> None:
        pickle.dump(message, pipe)
        pipe.flush()

    (work, given), *batches = iter(lambda: pickle.load(sys.stdin.buffer), None)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        for result in work(given, list(chain(*batches)), lambda share: tell("progress", share)):
            tell("result", result)
    except EngineError as error:
        tell("error", str(error))
    os._exit(0)  # freeing a large log object by object takes seconds


if __name__ == "__main__":
    _main()
