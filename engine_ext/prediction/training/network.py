"""All members of the ensemble as one network: every weight has a leading member axis."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine_ext.prediction.encoding import UNKNOWN
from engine_ext.prediction.timescale import TIME_INPUTS

QUANTILES = (0.1, 0.5, 0.9)
# The columns of the output: the violation's logit, the quantiles, the next activities' logits.
HEADS = 1 + len(QUANTILES)

DROPOUT = 0.15


class Scores(NamedTuple):
    """Each is members × steps × cases × outputs."""

    at_step: Tensor
    at_moment: Tensor  # the first HEADS only; its logit is to be added to the plain rate's


class Network(nn.Module):
    """Embeddings and numbers → one dense layer → LSTM → three linear heads.

    For a later moment, one more dense layer reads the same features together with the time.

    The gates are in ONNX's order: input, output, forget, cell. `hiding` is, for each token of an
    event, the chance that training hides it from a case. `unread` are numbers that it does without.
    """

    def __init__(
        self,
        *,
        members: int,
        units: int,
        vocabulary: int,
        width: int,
        classes: int,
        hiding: Sequence[float],
        generator: torch.Generator,
        unread: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.members, self.units, self.generator = members, units, generator
        self.hiding, self.dropout = torch.tensor(hiding), DROPOUT

        def weights(rows: int, columns: int, deviation: float) -> nn.Parameter:
            return nn.Parameter(
                torch.randn(members, rows, columns, generator=generator) * deviation
            )

        self.embedding = weights(vocabulary, units, 0.2)
        self.dense = weights(width, units, 0.7 * width**-0.5)
        self.dense_bias = weights(1, units, 0)
        self.gates = weights(units, 4 * units, units**-0.5)
        self.recurrent = weights(units, 4 * units, 0.5 * units**-0.5)
        self.gate_bias = weights(1, 4 * units, 0)
        self.heads = weights(2 * units, HEADS + classes, 0.3 * units**-0.5)
        self.head_bias = weights(1, HEADS + classes, 0)
        self.waiting = weights(2 * units, units, (2 * units) ** -0.5)
        self.waiting_time = weights(TIME_INPUTS, units, 0.4)
        self.waiting_bias = weights(1, units, 0.3)
        self.waiting_heads = weights(units, HEADS, 0.1 * units**-0.5)
        self.waiting_head_bias = weights(1, HEADS, 0)
        self.reads = torch.ones(width)
        self.reads[list(unread)] = 0
        with torch.no_grad():
            self.dense.mul_(self.reads[:, None])  # and no gradient reaches them
            self.embedding[:, UNKNOWN] = 0
            self.gate_bias[..., 2 * units : 3 * units] = 1  # remember, until taught otherwise

    def first(self, members: int, dropout: float) -> Self:
        """A copy of so many members, which may learn to read every number."""
        copy = deepcopy(self)
        copy.members, copy.dropout, copy.reads = members, dropout, torch.ones_like(self.reads)
        for name, weights in self.named_parameters():
            setattr(copy, name, nn.Parameter(weights.detach()[:members].clone()))
        return copy

    def forward(self, tokens: Tensor, numbers: Tensor, times: Tensor) -> Scores:
        """Each is members × steps × cases × inputs. The LSTM skips step 0, the case's start."""
        members, steps, cases, _ = numbers.shape
        units = self.units
        inputs = self._embed(tokens) + torch.baddbmm(
            self.dense_bias, numbers.flatten(1, 2), self.dense * self.reads[:, None]
        )
        inputs = self._drop(inputs.relu().view(members, steps, cases, units))
        # tanh(x) = 2·sigmoid(2x) − 1, so one sigmoid serves all four gates.
        doubling = torch.tensor([1.0, 1.0, 1.0, 2.0]).repeat_interleave(units)
        bias, gates, recurrent = (
            doubling * w for w in (self.gate_bias, self.gates, self.recurrent)
        )
        driven = torch.baddbmm(bias, inputs.flatten(1, 2), gates)
        output = cell = numbers.new_zeros(members, cases, units)
        outputs = [output]
        for drive in driven.view(members, steps, cases, -1).unbind(1)[1:]:
            admit, emit, retain, new = torch.baddbmm(drive, output, recurrent).sigmoid().chunk(4, 2)
            cell = torch.addcmul(retain * cell, admit, 2 * new - 1)
            outputs.append(output := emit * cell.tanh())
        features = torch.cat((inputs, self._drop(torch.stack(outputs, 1))), 3).flatten(1, 2)
        at_step = torch.baddbmm(self.head_bias, features, self.heads)
        waiting = torch.baddbmm(self.waiting_bias, features, self.waiting)
        waiting = torch.baddbmm(waiting, times.flatten(1, 2), self.waiting_time).relu()
        at_moment = torch.baddbmm(self.waiting_head_bias, waiting, self.waiting_heads)
        return Scores(*(each.view(members, steps, cases, -1) for each in (at_step, at_moment)))

    def _embed(self, tokens: Tensor) -> Tensor:
        members, _, cases, slots = tokens.shape
        present = tokens != UNKNOWN
        if self.training:
            # Hiding a variable from a whole case teaches the network to do without it.
            hidden = torch.rand(members, 1, cases, slots, generator=self.generator) < self.hiding
            present = present & ~hidden
        offsets = torch.arange(members).view(-1, 1, 1, 1) * self.embedding.shape[1]
        sums = functional.embedding_bag(
            (tokens + offsets).view(-1, slots),
            self.embedding.flatten(0, 1),
            per_sample_weights=present.view(-1, slots).float(),
            mode="sum",
        )
        return sums.view(members, -1, self.units)

    def _drop(self, values: Tensor) -> Tensor:
        """Dropout with one mask for all steps of a case."""
        if not self.training:
            return values
        members, _, cases, units = values.shape
        kept = torch.rand(members, 1, cases, units, generator=self.generator) >= self.dropout
        return values * (kept / (1 - self.dropout))
