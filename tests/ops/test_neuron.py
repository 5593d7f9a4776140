import math
from functools import partial

import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import check, normal, run, uniform, weights

SHAPE = (2, 7, 5, 13)
NEURONS = [
    ("ReLU", {}, F.relu),
    ("ReLU", {"a": 0.1}, lambda x: F.leaky_relu(x, 0.1)),
    ("ReLU", {"a": 1.5}, lambda x: F.leaky_relu(x, 1.5)),
    ("ReLUN", {}, F.relu6),
    ("ReLUN", {"a": 0.2, "b": 1}, lambda x: F.leaky_relu(x, 0.2).clamp(max=1)),
    ("Linear", {"a": -2, "b": 0.5}, lambda x: 0.5 - 2 * x),
    ("Sigmoid", {}, torch.sigmoid),
    ("HardSigmoid", {}, lambda x: (0.2 * x + 0.5).clamp(0, 1)),
    ("HardSigmoid", {"a": 1 / 6}, F.hardsigmoid),
    ("TanH", {}, torch.tanh),
    ("TanH", {"a": 1.7, "b": 0.6}, lambda x: 1.7 * torch.tanh(0.6 * x)),
    ("Absolute", {}, torch.abs),
    ("SoftPlus", {}, F.softplus),
    ("SoftPlus", {"a": 0.5, "b": -2}, lambda x: 0.5 * F.softplus(-2 * x)),
    ("SoftSign", {}, F.softsign),
    ("ELU", {"a": 0.7}, lambda x: F.elu(x, 0.7)),
    ("Power", {"a": 2, "b": 1, "c": 3}, lambda x: (2 * x + 1) ** 3),
    ("Power", {"c": 2}, torch.square),
    ("GeLU", {}, F.gelu),
    ("SiLU", {}, F.silu),
    ("HardSwish", {}, F.hardswish),
    ("Clamp", {"a": -1, "b": 2}, lambda x: x.clamp(-1, 2)),
    ("Erf", {}, torch.erf),
    ("Floor", {}, torch.floor),
]
POSITIVE_NEURONS = [
    ("Power", {"a": 2, "b": 1, "c": -0.75}, lambda x: (2 * x + 1) ** -0.75),
    ("Power", {"c": 0.5}, torch.sqrt),
    ("Exponential", {}, torch.exp),
    ("Exponential", {"a": -0.5, "b": 1, "c": 3}, lambda x: 3 ** (1 - 0.5 * x)),
    ("Logarithm", {}, torch.log),
    ("Logarithm", {"a": 2, "b": 1, "c": 10}, lambda x: torch.log10(2 * x + 1)),
]


def neuron(name, constants):
    return partial(getattr(mpsnn, f"Neuron{name}Node"), **constants)


@pytest.mark.parametrize(("name", "constants", "reference"), NEURONS)
@pytest.mark.parametrize("scale", [1e-4, 3, 100])
def test_neuron(name, constants, reference, scale):
    check(neuron(name, constants), reference, normal(*SHAPE) * scale)


@pytest.mark.parametrize(("name", "constants", "reference"), POSITIVE_NEURONS)
def test_neuron_of_positive_values(name, constants, reference):
    check(neuron(name, constants), reference, uniform(0.01, 9, *SHAPE))


@pytest.mark.parametrize(("name", "constants", "reference"), NEURONS + POSITIVE_NEURONS)
def test_neurons_pass_nan_on(name, constants, reference):
    x = uniform(1, 2, 1, 3, 2, 7)
    x[0, 1, 1, 3] = np.nan
    check(neuron(name, constants), reference, x, gradients=False)


@pytest.mark.parametrize(
    ("name", "reference"),
    [("ReLU", F.relu), ("ReLUN", F.relu6), ("Sigmoid", torch.sigmoid), ("TanH", torch.tanh), ("ELU", F.elu)],
)
def test_neurons_at_infinity(name, reference):
    x = np.float32([-np.inf, -3e38, 0, np.inf]).reshape(1, 1, 1, 4)
    check(neuron(name, {}), reference, x, gradients=False)


def test_parametric_relu():
    check(mpsnn.NeuronPReLUNode, F.prelu, SHAPE, weights(13))


@pytest.mark.parametrize("shape", [(2, 3, 5, 2), SHAPE, (3, 1, 1, 1000)])
@pytest.mark.parametrize("shift", [0, 200])
def test_softmax(shape, shift):
    check(mpsnn.SoftMaxNode, partial(F.softmax, dim=1), normal(*shape) * 3 + shift)
    check(mpsnn.LogSoftMaxNode, partial(F.log_softmax, dim=1), normal(*shape) * 3 + shift)


def test_softmax_with_classes_ruled_out():
    x = normal(1, 2, 2, 21)
    x[..., ::4] = -np.inf
    check(mpsnn.SoftMaxNode, partial(F.softmax, dim=1), x)
    check(mpsnn.LogSoftMaxNode, partial(F.log_softmax, dim=1), x, gradients=False)


def test_dropout_passes_its_source_on_outside_training():
    check(mpsnn.DropoutNode, torch.clone, SHAPE)


def test_dropout_keeps_its_share_and_the_gradient_has_the_same_mask(device):
    x = mpsnn.ImageNode()
    dropped = mpsnn.DropoutNode(x, 0.8)
    graph = mpsnn.Graph([dropped, *mpsnn.gradients(dropped, x)], training=True, device=device)
    ones = np.ones((4, 30, 30, 10))
    result, gradient = graph(ones)
    assert set(np.unique(result)) == {0, 1.25}
    assert abs((result != 0).mean() - 0.8) < 4 * math.sqrt(0.8 * 0.2 / ones.size)
    np.testing.assert_array_equal(gradient, result)
    assert not np.array_equal(graph(ones)[0], result)


def test_dropout_shares_its_mask_along_strides_of_zero(device):
    build = partial(mpsnn.DropoutNode, mask_stride=(0, 0, 1))
    result = run(build, np.ones((2, 3, 4, 50)), training=True, device=device)
    assert (result == result[:, :1, :1]).all()
    assert not np.array_equal(result[0], result[1])
