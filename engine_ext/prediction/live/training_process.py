"""Trains in a process of its own, so that a node never holds torch or stalls on it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime

from msgspec import Struct

from engine_ext.core.events import Trace
from engine_ext.prediction import training
from engine_ext.prediction.live.comparison import Comparison, compare, hold_out
from engine_ext.prediction.live.registry import open_model
from engine_ext.prediction.live.targets import Target
from engine_ext.prediction.training.settings import Settings
from engine_ext.work.subprocesses import run_in_subprocess


class TrainingInput(Struct):
    target: Target | None  # None lets training choose
    recipe: Settings
    weights: dict[str, float]  # by case, where not 1; 0 leaves a case out
    now: datetime
    rival: dict[str, bytes] | None = None  # the files of the model to compare with
    scheduled: bool = False  # then it trains only if there is something to compare on
    check_names: bool = True  # not those of an earlier training, as a variable may have gone


class Result(Struct):
    files: dict[str, bytes] | None = None
    comparison: Comparison | None = None


def train_in_subprocess(
    given: TrainingInput, traces: Iterable[Trace], tick: Callable[[float], None]
) -> Result:
    """Calls `tick` with the progress every moment. If that raises, the child is ended."""
    [result] = run_in_subprocess(_train, given, traces, tick)
    return result


def _train(
    given: TrainingInput, traces: list[Trace], progress: Callable[[float], None]
) -> list[Result]:
    return [train_and_compare(given, traces, lambda share: progress(0.99 * share))]


def train_and_compare(
    given: TrainingInput, traces: list[Trace], progress: Callable[[float], None]
) -> Result:
    rival = open_model(given.rival, given.target) if given.rival and given.target else None
    recent: list[Trace] = []
    if rival:
        traces, recent = hold_out(traces, given.weights, rival.card, given.now)
    if given.scheduled and not recent:
        return Result()
    model = training.train(
        _weighted(traces, given.weights),
        given.target.violation() if given.target else None,
        given.recipe,
        exclude=[case for case, weight in given.weights.items() if not weight],
        now=given.now,
        progress=progress,
        check_names=given.check_names,
    )
    if rival is None or not recent:
        return Result(model.files)
    return Result(model.files, compare(rival, model, recent, given.weights, given.now))


def _weighted(traces: Iterable[Trace], weights: Mapping[str, float]) -> Iterator[Trace]:
    """Repeats each untreated case for the adapted ones that it stands in for.

    Without that, risky cases would be rare in what is learned, and early risk would seem low.
    """
    owed = 0.0
    for trace in traces:
        owed += max(weights.get(trace.case, 1), 1)
        yield from [trace] * int(owed)
        owed %= 1
