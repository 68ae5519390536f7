"""Writes a trained network as the ONNX graphs that `ensemble.py` runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from engine_ext.prediction.encoding import Floats
from engine_ext.prediction.timescale import TIME_INPUTS
from engine_ext.prediction.training.calibration import Calibration
from engine_ext.prediction.training.network import HEADS, Network

Shape = Sequence[int | str]


class OnnxGraph:
    """Builds a graph from calls such as `graph("MatMul", name, array)`."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        return self.many(1, operator, *inputs, **attributes)[0]

    def many(
        self, count: int, operator: str, *inputs: str | ArrayLike, **attributes: Any
    ) -> list[str]:
        outputs = [f"{operator}{len(self._nodes)}_{at}" for at in range(count)]
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def _constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        name = f"constant{len(self._constants)}"
        kind = np.float32 if array.dtype.kind == "f" else np.int64
        self._constants.append(numpy_helper.from_array(array.astype(kind), name))
        return name

    def serialize(
        self, inputs: Mapping[str, Shape], outputs: Mapping[str, tuple[str, Shape]]
    ) -> bytes:
        """`outputs` gives each output's name its node and its shape."""

        def port(name: str, shape: Shape) -> Any:
            kind = TensorProto.INT32 if name == "tokens" else TensorProto.FLOAT
            return helper.make_tensor_value_info(name, kind, shape)

        renamed = {node: name for name, (node, _) in outputs.items()}
        for node in self._nodes:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]
        graph = helper.make_graph(
            self._nodes,
            "ensemble",
            [port(name, shape) for name, shape in inputs.items()],
            [port(name, shape) for name, (_, shape) in outputs.items()],
            self._constants,
        )
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        serialized: bytes = model.SerializeToString()
        return serialized


class Exporter:
    """`specialists` run beside the network's members, and give the next activity in their place."""

    def __init__(
        self,
        network: Network,
        slots: int,
        calibrations: tuple[Calibration, Calibration],
        time_unit: float,
        specialists: Network | None = None,
    ) -> None:
        networks = [network, specialists] if specialists else [network]
        self.weights: dict[str, Floats] = {
            name: np.concatenate([each.get_parameter(name).detach().numpy() for each in networks])
            for name, _ in network.named_parameters()
        }
        self.members, self.units = sum(each.members for each in networks), network.units
        self.voters = network.members
        self.slots, self.width = slots, network.dense.shape[1]
        self.classes = network.heads.shape[2] - HEADS
        (self.at_steps, self.at_moments), self.time_unit = calibrations, time_unit

    def step(self) -> bytes:
        """One event of one case, from the state that the last step left."""
        graph, weights, units = OnnxGraph(), self.weights, self.units
        inputs = graph(
            "Reshape", self._inputs(graph, "tokens", "numbers"), [self.members, 1, units]
        )
        ones = np.ones((self.members, 1, 1))  # for the biases: here every node's overhead counts
        stacked = np.concatenate([weights[name] for name in ("gates", "recurrent", "gate_bias")], 1)
        driven = graph("MatMul", graph("Concat", inputs, "output", ones, axis=2), stacked)
        gates, candidate = graph.many(2, "Split", driven, [3 * units, units], axis=2)
        admit, emit, retain = graph.many(3, "Split", graph("Sigmoid", gates), axis=2)
        admitted = graph("Mul", admit, graph("Tanh", candidate))
        cell = graph("Add", graph("Mul", retain, "cell"), admitted)
        output = graph("Mul", emit, graph("Tanh", cell))
        heads = graph("MatMul", graph("Concat", inputs, output, ones, axis=2), self._heads())
        return self._serialize(graph, [1], 1, self._scores(graph, heads), output, cell, {})

    def sequence(self) -> bytes:
        """Steps × cases of events, from a state. The scores have one row for each."""
        graph, weights, members, units = OnnxGraph(), self.weights, self.members, self.units
        tokens = graph("Reshape", "tokens", [-1, self.slots])
        flat = self._inputs(graph, tokens, graph("Reshape", "numbers", [-1, self.width]))
        shape = graph("Concat", graph("Shape", "tokens", end=2), [members * units], axis=0)
        parts = graph.many(members, "Split", graph("Reshape", flat, shape), axis=2)
        outputs_before, cells_before = (graph.many(members, "Split", n) for n in ("output", "cell"))
        lstms = [
            graph.many(
                3,
                "LSTM",
                part,
                weights["gates"][member].T[None],
                weights["recurrent"][member].T[None],
                np.pad(weights["gate_bias"][member], ((0, 0), (0, 4 * units))),
                "",  # no sequence lengths
                outputs_before[member],
                cells_before[member],
                hidden_size=units,
            )
            for member, part in enumerate(parts)
        ]
        outputs, output, cell = (
            graph("Concat", *each, axis=0) for each in zip(*lstms, strict=True)
        )
        outputs = graph("Reshape", outputs, [members, -1, units])
        features = graph("Concat", self._by_member(graph, flat), outputs, axis=2)
        heads, bias = np.split(self._heads(), [-1], 1)
        scores = self._scores(graph, graph("Add", graph("MatMul", features, heads), bias))
        more: dict[str, tuple[str, Shape]] = {"outputs": (outputs, [members, "events", units])}
        return self._serialize(graph, ["steps", "cases"], "events", scores, output, cell, more)

    def silence(self) -> bytes:
        """Cases × moments, from each case's last event and state. Each has a row of scores."""
        graph, voters = OnnxGraph(), self.voters
        weights = {name: each[:voters] for name, each in self.weights.items()}
        inputs = self._by_member(graph, self._inputs(graph, "tokens", "numbers"))
        features = graph("Slice", graph("Concat", inputs, "output", axis=2), [0], [voters], [0])
        case = graph("Add", graph("MatMul", features, weights["waiting"]), weights["waiting_bias"])
        times = graph("Reshape", "times", [-1, TIME_INPUTS])
        shape = graph("Concat", [voters], graph("Shape", "times", end=2), [self.units], axis=0)
        time = graph("Reshape", graph("MatMul", times, weights["waiting_time"]), shape)
        waiting = graph("Relu", graph("Add", graph("Unsqueeze", case, [2]), time))
        last = _calibrated(weights["waiting_heads"], weights["waiting_head_bias"], self.at_moments)
        matrix, bias = np.split(last, [-1], 1)
        heads = graph("MatMul", graph("Reshape", waiting, [voters, -1, self.units]), matrix)
        plain = np.zeros((TIME_INPUTS, 1 + HEADS))
        plain[0, :2] = 1  # both logits correct that of the plain rate
        heads = graph("Add", graph("Add", heads, bias), graph("MatMul", times, plain))
        logit, raw, quantiles = graph.many(3, "Split", heads, [1, 1, HEADS - 1], axis=2)
        each = graph("Concat", logit, _vote(graph, raw), quantiles, axis=2)
        mean = graph("ReduceMean", each, axes=[0], keepdims=0)
        ports: dict[str, Shape] = {
            "tokens": ["cases", self.slots],
            "numbers": ["cases", self.width],
            "output": [self.members, "cases", self.units],
            "times": ["cases", "moments", TIME_INPUTS],
        }
        scores = self._finish(graph, mean, [1, 1, HEADS - 1])
        return graph.serialize(ports, {"scores": (scores, ["rows", 1 + HEADS])})

    def _serialize(
        self,
        graph: OnnxGraph,
        given: Shape,
        rows: int | str,
        scores: str,
        output: str,
        cell: str,
        more: Mapping[str, tuple[str, Shape]],
    ) -> bytes:
        """The ports that `step` and `sequence` share. The last axis of `given` is the cases."""
        state = [self.members, given[-1], self.units]
        events = {"tokens": [*given, self.slots], "numbers": [*given, self.width]}
        outputs = {
            "scores": (scores, [rows, 1 + HEADS + self.classes]),
            "next_output": (output, state),
            "next_cell": (cell, state),
        }
        return graph.serialize(events | {"output": state, "cell": state}, {**outputs, **more})

    def _by_member(self, graph: OnnxGraph, inputs: str) -> str:
        shape = [-1, self.members, self.units]
        return graph("Transpose", graph("Reshape", inputs, shape), perm=[1, 0, 2])

    def _inputs(self, graph: OnnxGraph, tokens: str, numbers: str) -> str:
        """Events × (members · units): all members' first layers side by side."""
        embedding, dense, bias = (
            np.concatenate(self.weights[name], 1) for name in ("embedding", "dense", "dense_bias")
        )
        embedding[:] += bias / self.slots  # every event has that many tokens
        embedded = graph("ReduceSum", graph("Gather", embedding, tokens), [1], keepdims=0)
        return graph("Relu", graph("Gemm", numbers, dense, embedded))

    def _heads(self) -> Floats:
        return _calibrated(self.weights["heads"], self.weights["head_bias"], self.at_steps)

    def _scores(self, graph: OnnxGraph, heads: str) -> str:
        """From members × events × heads to the columns that `ensemble.py` names."""
        sizes = [1, 1, HEADS - 1, self.classes]
        logit, raw, times, following = graph.many(4, "Split", heads, sizes, axis=2)
        each = graph("Concat", logit, _vote(graph, raw), times, graph("Softmax", following), axis=2)
        if specialists := self.members - self.voters:
            shares = np.zeros((self.members, 1, sum(sizes)))
            shares[: self.voters, :, : 1 + HEADS] = self.members / self.voters
            shares[self.voters :, :, 1 + HEADS :] = self.members / specialists
            each = graph("Mul", each, shares)
        return self._finish(graph, graph("ReduceMean", each, axes=[0], keepdims=0), sizes)

    def _finish(self, graph: OnnxGraph, mean: str, sizes: list[int]) -> str:
        logit, votes, times, *following = graph.many(len(sizes), "Split", mean, sizes, axis=1)
        seconds = graph("Mul", graph("Sinh", graph("Relu", times)), self.time_unit)
        return graph("Concat", graph("Sigmoid", logit), votes, seconds, *following, axis=1)


def _calibrated(heads: Floats, bias: Floats, calibration: Calibration) -> Floats:
    """A last layer with its bias as the last row. The logit stands twice: calibrated for the
    probability, and as it was for the vote."""
    heads = np.concatenate((heads, bias), 1)
    slope, intercept, soonest, latest = calibration
    heads = np.concatenate((slope * heads[..., :1], heads), 2)
    heads[:, -1, : 1 + HEADS] += (intercept, 0, soonest, 0, latest)
    return heads


def _vote(graph: OnnxGraph, logit: str) -> str:
    return graph("HardSigmoid", logit, alpha=1e20)  # 1 above zero, 0 below
