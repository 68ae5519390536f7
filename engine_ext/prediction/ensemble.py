"""The ONNX graphs of an ensemble.

`step` advances all members by one event in a few batched matrix products. `sequence` gives the same
results for whole prefixes with LSTM nodes, which is faster for a batch or to rebuild a state.
`silence` goes on from either, to moments at which nothing more has happened.
"""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from engine_ext.prediction.encoding import Encoded, Floats, Tokens
from engine_ext.prediction.policies import Flags, Indices
from engine_ext.prediction.storage import CorruptModel

# The columns of the output. The probabilities of the next activities follow, the end's last.
PROBABILITY, VOTES, SOONEST, REMAINING, LATEST, NEXT = range(6)

_RESULTS = ["scores", "next_output", "next_cell"]
_BATCH_EVENTS = 1024
_FEW_EVENTS = 8  # up to here, single steps beat the LSTM nodes' fixed cost


class LstmState(NamedTuple):
    """The LSTM state of all members: two arrays of members × cases × units."""

    output: Floats
    cell: Floats


def open_session(graph: bytes) -> Any:
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        onnxruntime.disable_telemetry_events()  # it may have been loaded before that was set
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a step is too short to share, and callers have threads
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base class
        raise CorruptModel(f"The model's network cannot be loaded: {error}") from None


class Ensemble:
    def __init__(self, step: bytes, sequence: bytes, silence: bytes | None = None) -> None:
        self._step = open_session(step)
        self._sequence = open_session(sequence)
        self._silence = open_session(silence) if silence is not None else None
        state = [*Encoded._fields, *LstmState._fields]
        ports = (self._step, state), (self._sequence, state), (self._silence, [*state[:3], "times"])
        for session, names in ports:
            if session and [port.name for port in session.get_inputs()] != names:
                raise CorruptModel("The model's network takes other inputs than an ensemble does.")
        tokens, numbers, _, cell = (port.shape for port in self._step.get_inputs())
        self.sizes = tokens[-1], numbers[-1], self._step.get_outputs()[0].shape[-1]
        zeros = np.zeros(cell, np.float32)
        self.blank = LstmState(zeros, zeros)  # the state before a case's first event

    def advance(self, rows: Encoded, hidden: LstmState) -> tuple[Floats, LstmState]:
        """The output for the last of one case's next events."""
        tokens, numbers = rows
        if len(tokens) == 1:
            scores, hidden = _run(self._step, tokens, numbers, hidden)
        elif len(tokens) <= _FEW_EVENTS:
            for at in range(len(tokens)):
                scores, hidden = _run(self._step, tokens[at, None], numbers[at, None], hidden)
        else:
            for at in range(0, len(tokens), _BATCH_EVENTS):
                part = slice(at, at + _BATCH_EVENTS), None
                scores, hidden = _run(self._sequence, tokens[part], numbers[part], hidden)
        return scores[-1], hidden

    def read_all(self, rows: Encoded, lengths: Indices) -> Floats:
        """The output for every event of several cases."""
        scores = np.empty((len(rows.tokens), self.sizes[-1]), np.float32)
        for at, real, part, _ in self._read(rows, lengths, np.cumsum(lengths) - lengths, False):
            scores[at[real]] = part[real.ravel()]
        return scores

    def read_last(self, rows: Encoded, lengths: Indices) -> tuple[Floats, Floats]:
        """For each case the output after its last event, and `LstmState.output` then.

        Each case's rows begin with that of its start. Both are zero for a case that has no other.
        """
        scores = np.zeros((len(lengths), self.sizes[-1]), np.float32)
        outputs = self.blank.output.repeat(len(lengths), 1)
        lasts = np.cumsum(lengths + 1) - 1
        waits = self._silence is not None
        for at, real, part, states in self._read(rows, lengths, lasts - lengths + 1, waits):
            cases = lasts.searchsorted(at.ravel())
            last = real.ravel() & (lasts[cases] == at.ravel())
            scores[cases[last]] = part[last]
            if waits:
                outputs[:, cases[last]] = states[0][:, last]
        return scores, outputs

    def wait(self, rows: Encoded, outputs: Floats, times: Floats) -> Floats:
        """Cases × moments × the columns before NEXT, from each case's last row and LSTM output."""
        assert self._silence is not None
        feed = rows._asdict() | {"output": outputs, "times": times}
        scores: Floats = self._silence.run(None, feed)[0]
        return scores.reshape(*times.shape[:2], NEXT)

    def _read(
        self, rows: Encoded, lengths: Indices, firsts: Indices, with_outputs: bool
    ) -> Iterator[tuple[Indices, Flags, Floats, list[Floats]]]:
        """For each batch: its rows as steps × cases, which are no padding, and their results."""
        ports = [*_RESULTS, "outputs"] if with_outputs else _RESULTS
        for cases in _batches(lengths):
            output, cell = (zeros.repeat(len(cases), 1) for zeros in self.blank)
            longest = lengths[cases].max()
            for first in range(0, longest, _BATCH_EVENTS):
                # A short case is padded with its first event, which changes nothing before that.
                steps = np.arange(first, min(first + _BATCH_EVENTS, longest))[:, None]
                real = steps < lengths[cases]
                at = firsts[cases] + steps * real
                feed = {"tokens": rows.tokens[at], "numbers": rows.numbers[at]}
                feed |= {"output": output, "cell": cell}
                scores, output, cell, *outputs = self._sequence.run(ports, feed)
                yield at, real, scores, outputs


def _run(
    session: Any, tokens: Tokens, numbers: Floats, hidden: LstmState
) -> tuple[Floats, LstmState]:
    feed = {"tokens": tokens, "numbers": numbers, "output": hidden.output, "cell": hidden.cell}
    scores, output, cell = session.run(_RESULTS, feed)
    return scores, LstmState(output, cell)


def _batches(lengths: Indices) -> Iterator[Indices]:
    """Cases of like length, longest first."""
    waiting = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(waiting):
        size = max(_BATCH_EVENTS // lengths[waiting[0]], 1)
        yield waiting[:size]
        waiting = waiting[size:]
