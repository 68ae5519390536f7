"""The two ONNX graphs of an ensemble, which give the same results.

`step` advances all members by one event in a few batched matrix products. `sequence` reads whole
prefixes with LSTM nodes, which is faster for a batch or to rebuild a case's state.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from engine_ext.prediction.encoding import Encoded, Floats
from engine_ext.prediction.policies import Indices
from engine_ext.prediction.storage import CorruptModel

# The columns of the output. The probabilities of the next activities follow, the end's last.
PROBABILITY, VOTES, SOONEST, REMAINING, LATEST, NEXT = range(6)

_BATCH_EVENTS = 1024


class Hidden(NamedTuple):
    """The LSTM state of all members for one case: two arrays of members × 1 × units."""

    output: Floats
    cell: Floats


def open_session(graph: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a step is too short to share, and callers have threads
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base class
        raise CorruptModel(f"The model's network cannot be loaded: {error}") from None


class Ensemble:
    def __init__(self, step: bytes, sequence: bytes) -> None:
        self._step = open_session(step)
        self._sequence = open_session(sequence)

    @cached_property
    def blank(self) -> Hidden:
        """The state before a case's first event."""
        zeros = np.zeros(self._step.get_inputs()[-1].shape, np.float32)
        return Hidden(zeros, zeros)

    def step(self, row: Encoded, hidden: Hidden) -> tuple[Floats, Hidden]:
        """The output for one more event."""
        feed = {"tokens": row[0], "numbers": row[1], "output": hidden[0], "cell": hidden[1]}
        scores, output, cell = self._step.run(["scores", "next_output", "next_cell"], feed)
        return scores[0], Hidden(output, cell)

    def read(self, rows: Encoded) -> tuple[Floats, Hidden]:
        """The output for the last of one case's events."""
        feed = {"tokens": rows.tokens[:, None], "numbers": rows.numbers[:, None]}
        scores, output, cell = self._sequence.run(["scores", "next_output", "next_cell"], feed)
        return scores[-1], Hidden(output, cell)

    def read_all(self, rows: Encoded, lengths: Indices) -> Floats:
        """The output for every event of several cases."""
        width = self._step.get_outputs()[0].shape[-1]
        scores = np.empty((len(rows.tokens), width), np.float32)
        firsts = np.cumsum(lengths) - lengths
        for cases in _batches(lengths):
            # A short case is padded with its first event, which changes nothing before the padding.
            steps = np.arange(lengths[cases].max())[:, None]
            real = steps < lengths[cases]
            at = firsts[cases] + steps * real
            feed = {"tokens": rows.tokens[at], "numbers": rows.numbers[at]}
            scores[at[real]] = self._sequence.run(["scores"], feed)[0][real.ravel()]
        return scores


def _batches(lengths: Indices) -> Iterator[Indices]:
    """Cases of like length, longest first."""
    waiting = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(waiting):
        size = max(_BATCH_EVENTS // lengths[waiting[0]], 1)
        yield waiting[:size]
        waiting = waiting[size:]
