"""Scoring and training speed on Cargo 2000, on one thread, beside the usual ways to do both.

`--per-prefix` adds the comparison with one training sample per prefix, which takes three minutes.
"""

import sys
import time
from collections.abc import Callable, Iterator
from copy import copy
from itertools import islice, takewhile

import numpy as np
import torch
from msgspec.structs import replace

from benchmarks.common import SHARED, table, timed
from engine_ext.core.events import Trace
from engine_ext.logs import read_log
from engine_ext.prediction.encoding import Encoded
from engine_ext.prediction.ensemble import open_session
from engine_ext.prediction.model import Model
from engine_ext.prediction.scorer import Scorer
from engine_ext.prediction.training import Settings, train
from engine_ext.prediction.training.batches import Batch, EncodedCases
from engine_ext.prediction.training.building import new_fitter
from engine_ext.prediction.training.dataset import Dataset, prepare
from engine_ext.prediction.training.export import OnnxGraph
from engine_ext.prediction.training.fitting import Fitter, whole_loss
from engine_ext.prediction.violation import Violation

LATE = "ended_at > deadline"
ROUNDS, CALLS = 9, 60
PREFIXES_PER_BATCH = 64  # the faster of 64 and 256


def microseconds(*works: Callable[[], object]) -> list[float]:
    """The median of some rounds for each, taken in turns so that all meet the same machine."""
    rounds = [
        [timed(lambda w=w: [w() for _ in range(CALLS)]) / CALLS for w in works]
        for _ in range(ROUNDS)
    ]
    return (np.median(rounds, 0) * 1e6).tolist()


def member_graph(model: Model) -> bytes:
    """One member by itself, as lean as it can be: it reads a prefix and scores its last event."""
    units, encoder, graph = model.card.units, model.encoder, OnnxGraph()
    outputs = 5 + len(encoder.schema.activities)

    def weights(*shape: int) -> np.ndarray:
        return np.random.default_rng(0).normal(0, 0.1, shape)

    embedded = graph("Gather", weights(encoder.vocabulary, units), "tokens")
    embedded = graph("ReduceSum", embedded, [1], keepdims=0)
    inputs = graph("Relu", graph("Gemm", "numbers", weights(encoder.width, units), embedded))
    lstm = (weights(1, 4 * units, units), weights(1, 4 * units, units), weights(1, 8 * units))
    _, last = graph.many(2, "LSTM", graph("Unsqueeze", inputs, [1]), *lstm, hidden_size=units)
    scores = graph("Add", graph("MatMul", last, weights(units, outputs)), weights(outputs))
    return graph.serialize(
        {"tokens": ["steps", encoder.slots], "numbers": ["steps", encoder.width]},
        {"scores": (graph("Softmax", scores), [1, 1, outputs])},
    )


def scoring(model: Model, trace: Trace, length: int) -> list[list[object]]:
    events = (trace.events * length)[:length]
    whole, before = replace(trace, events=events), replace(trace, events=events[:-1])
    sessions = [open_session(member_graph(model)) for _ in range(model.card.members)]
    rows = model.encoder.encode([whole])
    last = Encoded(rows.tokens[-1:], rows.numbers[-1:])
    state = model.rebuild(before)[1]
    warm, cold = Scorer(model), Scorer(model, max_bytes=0)
    marks = [warm.score(case, None, [], lambda: before)[1] for case in range(ROUNDS * CALLS)]
    waiting = enumerate(marks)

    def per_member(encoded: Encoded) -> object:
        feed = encoded._asdict()
        return np.mean([session.run(None, feed)[0] for session in sessions], 0)

    usual_network, step, usual, cached, rebuilt = microseconds(
        lambda: per_member(rows),
        lambda: model.ensemble.advance(last, state.hidden),
        lambda: per_member(model.encoder.encode([whole])),
        lambda: warm.score(*next(waiting), events[-1:], lambda: whole)[0].alarms(model.policy),
        lambda: cold.score(0, None, events[-1:], lambda: whole)[0].alarms(model.policy),
    )
    if warm.rebuilds != len(marks):
        raise RuntimeError("The warm cache missed.")
    timings = {
        "networks only, warm": (step, usual_network),
        "event to alarm, warm": (cached, usual),
        "event to alarm, cold": (rebuilt, usual),
    }
    return [
        [model.card.members, length, name, f"{ours:,.0f}", f"{peer:,.0f}", f"{peer / ours:.1f}×"]
        for name, (ours, peer) in timings.items()
    ]


def prefix_batches(fitter: Fitter, random: np.random.Generator):
    """The same bootstrap samples as one sample per prefix, with a loss at its last event only."""
    cases: EncodedCases = fitter.cases
    prefixes = copy(cases)
    prefixes.firsts = np.repeat(cases.firsts, cases.lengths)
    prefixes.lengths = np.concatenate([np.arange(length) + 1 for length in cases.lengths])
    starts = np.cumsum(cases.lengths) - cases.lengths
    own = [
        np.concatenate([starts[case] + np.arange(cases.lengths[case]) for case in sample])
        for sample in fitter.samples
    ]
    samples = np.array([each[: min(map(len, own))] for each in own])
    for chosen in prefixes.draws(samples, random, PREFIXES_PER_BATCH):
        batch = prefixes.batch(chosen, random)
        steps = torch.arange(1, batch.tokens.shape[1] + 1)[:, None]
        last = steps == torch.from_numpy(prefixes.lengths[chosen])[:, None]
        at_last = (
            each._replace(risk_weight=each.risk_weight * last, time_weight=each.time_weight * last)
            for each in (batch.at_step, batch.at_moment)
        )
        yield Batch(*batch[:3], batch.next_activity.where(last, -1), *at_last)


def learning_curve(fitter: Fitter, batches) -> Iterator[tuple[float, float]]:
    """The processor time spent on learning so far, and the validation loss that it bought."""
    spent = 0.0
    while True:
        began = time.process_time()
        fitter.learn(islice(batches, 40))
        spent += time.process_time() - began
        yield spent, fitter.validation_loss(whole_loss)


def per_prefix(dataset: Dataset) -> None:
    """How soon twenty members come near the best validation loss, trained each way."""
    ours, usual = (new_fitter(dataset, Settings(seed=1)) for _ in range(2))
    quick = list(islice(learning_curve(ours, ours.batches(ours.samples)), 30))
    limit = 4 * quick[-1][0]
    curve = learning_curve(usual, prefix_batches(usual, np.random.default_rng(1)))
    slow = list(takewhile(lambda point: point[0] <= limit, curve))
    rows = []
    for gap in (0.03, 0.02, 0.01):
        target = (1 + gap) * min(loss for _, loss in quick)
        first, second = (
            next((spent for spent, loss in points if loss <= target), limit)
            for points in (quick, slow)
        )
        over = "over " * (second == limit)
        rows.append(
            [f"{gap:.0%}", f"{first:.0f}", f"{over}{second:.0f}", f"{over}{second / first:.1f}×"]
        )
    table(["Within", "A loss at every step, s", "One sample per prefix, s", "Ratio"], rows)


def main(with_per_prefix: bool = False) -> None:
    if not SHARED.is_dir():
        print(f"Skipped: prediction speed needs Cargo 2000 in {SHARED}.")
        return
    torch.set_num_threads(1)
    traces = list(read_log(SHARED / "logs" / "cargo2000.csv.gz"))
    past = traces[: len(traces) * 2 // 3]
    began = time.perf_counter()
    model = train(past, LATE, Settings(seed=1))
    training = time.perf_counter() - began
    large = train(past[:400], LATE, Settings(members=100, max_updates=1))
    trace = next(trace for trace in traces if len(trace.events) >= 20)
    table(
        ["Members", "Event", "What", "Ours, µs", "One model per member, µs", "Ratio"],
        [*scoring(model, trace, 20), *scoring(large, trace, 20), *scoring(model, trace, 200)],
    )
    events = sum(len(trace.events) for trace in traces)
    batch = timed(lambda: sum(1 for _ in model.predict(traces)))
    table(
        ["Training 20 members on two thirds of Cargo, s", "Batch scoring, events/s"],
        [[f"{training:.0f}", f"{events / batch:,.0f}"]],
    )
    if with_per_prefix:
        per_prefix(prepare(past, Violation.parse(LATE), Settings()))


if __name__ == "__main__":
    main("--per-prefix" in sys.argv)
