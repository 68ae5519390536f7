import numpy as np
import pytest
import torch

from engine_ext.prediction.encoding import Encoded
from engine_ext.prediction.ensemble import Ensemble
from engine_ext.prediction.timescale import TIME_INPUTS
from engine_ext.prediction.training.calibration import Calibration, fit_interval, fit_probability
from engine_ext.prediction.training.export import Exporter
from engine_ext.prediction.training.network import Network

UNITS = 8


def random_network(members, generator):
    network = Network(
        members=members,
        units=UNITS,
        vocabulary=9,
        width=5,
        classes=4,
        hiding=[0] * 3,
        generator=generator,
    )
    network.eval().requires_grad_(False)
    for name, bias in network.named_parameters():
        if name.endswith("bias"):
            bias.normal_(0, 0.3, generator=generator)
    return network


def random_inputs(length, generator):
    """For a case's start and its events."""
    tokens = torch.randint(9, (length + 1, 3), generator=generator, dtype=torch.int32)
    return tokens, *(torch.randn(length + 1, n, generator=generator) for n in (5, TIME_INPUTS))


def run(network, inputs):
    scores = network(*(each[:, None].expand(network.members, -1, -1, -1) for each in inputs))
    return [each[:, :, 0] for each in scores]


def random_case(members, length):
    generator = torch.Generator().manual_seed(length)
    network, inputs = random_network(members, generator), random_inputs(length, generator)
    return network, inputs[0][1:], inputs[1][1:], run(network, inputs)[0][:, 1:]


def test_each_member_is_an_ordinary_lstm():
    network, tokens, numbers, scores = random_case(3, 12)
    order = torch.arange(4 * UNITS).view(4, -1)[[0, 2, 3, 1]].flatten()  # ONNX's gates to torch's
    for member in range(3):
        lstm = torch.nn.LSTM(UNITS, UNITS).requires_grad_(False)
        lstm.weight_ih_l0.copy_(network.gates[member].T[order])
        lstm.weight_hh_l0.copy_(network.recurrent[member].T[order])
        lstm.bias_ih_l0.copy_(network.gate_bias[member, 0, order])
        lstm.bias_hh_l0.zero_()
        dense = numbers @ network.dense[member] + network.dense_bias[member]
        inputs = (network.embedding[member][tokens].sum(1) + dense).relu()
        features = torch.cat((inputs, lstm(inputs)[0]), 1)
        expected = features @ network.heads[member] + network.head_bias[member]
        np.testing.assert_allclose(scores[member], expected, atol=1e-5)


@pytest.mark.parametrize("members", [1, 5])
@pytest.mark.parametrize("length", [1, 2, 7, 60])
def test_onnx_agrees_with_torch(members, length):
    network, tokens, numbers, scores = random_case(members, length)
    logit, times, following = scores.split((1, 3, 4), 2)
    expected = torch.cat(
        (
            (1.2 * logit.mean(0) - 0.3).sigmoid(),
            (logit > 0).float().mean(0),
            2 * (times.mean(0) + torch.tensor([-0.1, 0, 0.2])).relu().sinh(),
            following.softmax(2).mean(0),
        ),
        1,
    )
    exporter = Exporter(
        network, 3, (Calibration(1.2, -0.3, -0.1, 0.2), Calibration()), time_unit=2.0
    )
    ensemble = Ensemble(exporter.step(), exporter.sequence())
    rows = Encoded(tokens.numpy(), numbers.numpy())
    np.testing.assert_allclose(ensemble.read_all(rows, np.array([length])), expected, atol=1e-5)
    hidden = ensemble.blank
    for at in range(length):
        row = Encoded(rows.tokens[at : at + 1], rows.numbers[at : at + 1])
        stepped, hidden = ensemble.advance(row, hidden)
        np.testing.assert_allclose(stepped, expected[at], atol=1e-5)


@pytest.mark.parametrize("length", [0, 1, 9])
def test_onnx_agrees_with_torch_at_later_moments_and_with_specialists(length):
    generator = torch.Generator().manual_seed(length)
    network, specialists = random_network(3, generator), random_network(2, generator)
    tokens, numbers, times = inputs = random_inputs(length, generator)
    at_step, at_moment = (scores[:, -1] for scores in run(network, inputs))
    calibrations = Calibration(), Calibration(0.8, 0.1, -0.2, 0.3)
    exporter = Exporter(network, 3, calibrations, 2.0, specialists)
    ensemble = Ensemble(exporter.step(), exporter.sequence(), exporter.silence())

    rows = Encoded(tokens.numpy(), numbers.numpy())
    [scores], outputs = ensemble.read_last(rows, np.array([length]))
    if length:
        following = run(specialists, inputs)[0][:, -1, 4:].softmax(1).mean(0)
        np.testing.assert_allclose(scores[5:], following, atol=1e-5)
        assert scores[0] == pytest.approx(float(at_step[:, 0].mean().sigmoid()), abs=1e-5)
    plain, logit = times[-1, 0], at_moment[:, 0]
    expected = [
        (plain + 0.8 * logit.mean() + 0.1).sigmoid(),
        (plain + logit > 0).float().mean(),
        *2 * (at_moment[:, 1:].mean(0) + torch.tensor([-0.2, 0, 0.3])).relu().sinh(),
    ]
    last = Encoded(rows.tokens[-1:], rows.numbers[-1:])
    later = ensemble.wait(last, outputs, times.numpy()[None])
    np.testing.assert_allclose(later[0, -1], expected, atol=1e-5)


def test_a_long_case_is_read_in_parts():
    network, tokens, numbers, scores = random_case(2, 1030)
    exporter = Exporter(network, 3, (Calibration(), Calibration()), time_unit=1.0)
    ensemble = Ensemble(exporter.step(), exporter.sequence())
    rows, expected = Encoded(tokens.numpy(), numbers.numpy()), scores[..., 0].mean(0).sigmoid()
    np.testing.assert_allclose(ensemble.read_all(rows, np.array([1030]))[:, 0], expected, atol=1e-5)
    assert ensemble.advance(rows, ensemble.blank)[0][0] == pytest.approx(
        float(expected[-1]), abs=1e-5
    )


def test_calibration_recovers_a_known_distortion_but_not_from_a_few_cases():
    random = np.random.default_rng(0)
    logit = random.normal(0, 2, 20_000)
    violated = random.random(20_000) < 1 / (1 + np.exp(-(0.5 * logit - 1)))
    assert fit_probability(logit, violated, np.ones(20_000)) == pytest.approx((0.5, -1), abs=0.05)
    assert fit_probability(logit, violated, np.full(20_000, 1e-4)) == pytest.approx((1, 0), abs=0.2)


@pytest.mark.parametrize("reach", [1e9, 3])
def test_intervals_hold_eight_in_ten_even_where_times_are_cut_short(reach):
    random = np.random.default_rng(0)
    actual, horizon = random.normal(size=20_000), random.uniform(-1, reach, 20_000)
    shifts = fit_interval(
        np.zeros((20_000, 3)), np.minimum(actual, horizon), horizon, np.ones(20_000)
    )
    assert shifts == pytest.approx((-1.28, 1.28), abs=0.05)
