import os
import time

import pytest

from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.work.subprocesses import run_in_subprocess


def add_up(ending, numbers, progress):
    print("Noise, as libraries make it")
    progress(0.5)
    yield sum(numbers), os.getpid()
    if ending == "refuse":
        raise InvalidInput("That will not do.")
    if ending == "crash":
        raise MemoryError("none left")
    time.sleep(ending)


def run(ending, tick=lambda share: None):
    return run_in_subprocess(add_up, ending, range(1001), tick)


def test_results_and_progress_come_from_another_process():
    shares = []
    [(total, pid)] = run(0, shares.append)
    assert (total, shares[-1]) == (500500, 0.5)
    assert pid != os.getpid()


@pytest.mark.parametrize(
    ("ending", "message"),
    [("refuse", "^That will not do"), ("crash", "status 1. MemoryError: none left")],
)
def test_a_failure_is_told(ending, message):
    with pytest.raises(EngineError, match=message):
        list(run(ending))


def test_a_result_comes_early_and_the_child_ends_with_its_caller():
    results = run(3600)
    _, pid = next(results)
    results.close()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
