"""Checks a network's value and gradients on every device and instruction set, against PyTorch in float64.

    check(mpsnn.NeuronSigmoidNode, torch.sigmoid, (2, 7, 5, 13))

Operands are given as mpsnn takes them, NHWC or OHWI. The reference gets and returns PyTorch's NCHW or OIHW.
"""

import math
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import mpsnn
import numpy as np
import pytest
import torch

VALUE_TOLERANCE = 1e-5
GRADIENT_TOLERANCE = 1e-4

torch.set_num_threads(1)

devices = mpsnn.available_devices()
"""The devices under test. `--device` narrows them."""


@dataclass(frozen=True)
class Target:
    device: str
    instruction_set: str | None = None

    def __str__(self):
        return "-".join(filter(None, [self.device, self.instruction_set]))

    @contextmanager
    def chosen(self):
        """Forces the instruction set on the graphs and trainers made inside, and names the target in any failure."""
        with mock.patch.dict(os.environ, {"MPSNN_ISA": self.instruction_set} if self.instruction_set else {}):
            try:
                yield self.device
            except Exception as error:
                error.add_note(f"on {self}")
                raise


def targets():
    assert mpsnn.instruction_sets(), "the CPU device has no instruction set to test"
    return [
        Target(device, instruction_set)
        for device in devices
        for instruction_set in (mpsnn.instruction_sets() if device == "cpu" else [None])
    ]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def uniform(low, high, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


@dataclass(frozen=True)
class Weights:
    """An operand that the network gets as a Parameter."""

    array: np.ndarray


@dataclass(frozen=True)
class Labels:
    """An operand that the network gets as a source of labels, and that has no gradient."""

    array: np.ndarray


def weights(*shape, seed=0):
    """Random weights that keep a result about as large as its source."""
    return Weights(normal(*shape, seed=seed + 100) / math.sqrt(math.prod(shape[1:])))


def to_torch(array):
    tensor = torch.tensor(array, dtype=torch.float64 if array.dtype.kind == "f" else None)
    return tensor.permute(0, 3, 1, 2).contiguous() if tensor.ndim == 4 else tensor


def to_numpy(tensor):
    return (tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor).detach().numpy()


def assert_close(actual, expected, tolerance=VALUE_TOLERANCE, name="the value"):
    """The shapes are equal, NaN and infinity are in the same places, and the rest is close in relative L2."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape, f"{name} has the shape {actual.shape}, expected {expected.shape}"
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(actual), finite, f"{name} is finite in the wrong places")
    np.testing.assert_array_equal(actual[~finite], expected[~finite], f"{name} confuses NaN and the infinities")
    error, size = np.linalg.norm(actual[finite] - expected[finite]), np.linalg.norm(expected[finite])
    assert error <= tolerance * size, f"{name} is off by {error:.2e} in {size:.2e}, more than {tolerance:.0e} of it"


def check(build, reference, *operands, gradients=True, tolerance=VALUE_TOLERANCE, **options):
    """Compares `build(*nodes)` with `reference(*tensors)`, and the gradient of each operand with autograd's.

    An operand is a shape or an array for a source image, or else `Weights` or `Labels`. The gradients of weights are
    taken twice: by a Graph, to which weights are constants, and by a Trainer, to which they are variables.
    `options` go to both.
    """
    operands = [normal(*one, seed=index) if isinstance(one, tuple) else one for index, one in enumerate(operands)]
    arrays = [getattr(operand, "array", operand) for operand in operands]
    nodes = [_as_node(operand, f"operand {index}") for index, operand in enumerate(operands)]
    feed = {node: array for node, array in zip(nodes, arrays, strict=True) if isinstance(node, mpsnn.ImageNode)}
    tensors = [to_torch(array) for array in arrays]
    variables = {
        node: tensor.requires_grad_()
        for node, tensor, operand in zip(nodes, tensors, operands, strict=True)
        if gradients and not isinstance(operand, Labels)
    }
    result, expected = build(*nodes), reference(*tensors)

    for target in targets():
        with target.chosen() as device:
            graph = mpsnn.Graph(result, sources=feed, device=device, **options)
            assert_close(graph(feed), to_numpy(expected), tolerance)
    if variables:
        _check_gradients(result, expected, feed, variables, max(tolerance, GRADIENT_TOLERANCE), options)


def _as_node(operand, label):
    if isinstance(operand, Weights):
        return mpsnn.Parameter(operand.array)
    if isinstance(operand, Labels):
        return mpsnn.ImageNode(label, layout="labels")
    return mpsnn.ImageNode(label, layout="NHWC" if operand.ndim == 4 else "plain")


def _check_gradients(result, expected, feed, variables, tolerance, options):
    incoming = normal(*to_numpy(expected).shape, seed=1000)
    incoming_node = _as_node(incoming, "incoming gradient")
    feed = {**feed, incoming_node: incoming}
    derivatives = torch.autograd.grad(expected, list(variables.values()), to_torch(incoming))
    wanted = {node: to_numpy(derivative) for node, derivative in zip(variables, derivatives, strict=True)}
    backward = mpsnn.gradients(result, list(variables), incoming_node)
    is_trained = any(isinstance(node, mpsnn.Parameter) for node in variables) and _has_trained_weights(result)

    for target in targets():
        with target.chosen() as device:
            graph = mpsnn.Graph(backward, sources=feed, device=device, **options)
            for node, gradient in zip(variables, graph(feed), strict=True):
                assert_close(gradient, wanted[node], tolerance, f"the gradient of {node!r}")
            if is_trained:
                trainer = mpsnn.Trainer(result * incoming_node, mpsnn.SGD(), sources=feed, device=device, **options)
                for node, gradient in zip(trainer.parameters, trainer.gradients(feed)[1], strict=True):
                    if node in wanted:
                        assert_close(gradient, wanted[node], tolerance, f"a trainer's gradient of {node!r}")


def _has_trained_weights(node):
    owns = bool(node.parameters) and node.trainable and not isinstance(node, mpsnn.NeuronPReLUNode)
    return owns or any(_has_trained_weights(source) for source in node.sources if isinstance(source, mpsnn.FilterNode))


def run(build, *arrays, **options):
    """The result of `build(*nodes)` for these sources."""
    nodes = [mpsnn.ImageNode(f"source {index}") for index in range(len(arrays))]
    return mpsnn.Graph(build(*nodes), sources=nodes, **options)(*arrays)


class Policy(mpsnn.Padding):
    """A custom policy that sets the result's (height, width) and any of the kernel's properties."""

    def __init__(self, size=None, **properties):
        self.size, self.properties = size, properties

    def destination_descriptor(self, sources, states, kernel, suggested):
        for name, value in self.properties.items():
            setattr(kernel, name, value)
        if self.size:
            suggested.height, suggested.width = self.size
        return suggested


def windows(x, size, kernel, before, stride=(1, 1), dilation=(1, 1), fill=0.0):
    """Every window of an NCHW tensor, as (N, C, *size, *kernel): tap j of result o reads pixel o*s - before + j*d.

    Outside the image lies `fill`, or with None the nearest pixel.
    """
    rows, columns = (
        torch.arange(size[axis])[:, None] * stride[axis] - before[axis] + torch.arange(kernel[axis]) * dilation[axis]
        for axis in range(2)
    )
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    inner_rows, inner_columns = rows.clamp(0, x.shape[2] - 1), columns.clamp(0, x.shape[3] - 1)
    taps = x[:, :, inner_rows, inner_columns]
    return taps if fill is None else torch.where((rows == inner_rows) & (columns == inner_columns), taps, fill)


def resident_bytes():
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) * 1024


def check_fork_is_refused(device):
    """`device` is the GPU that "auto" picks."""
    graph, x = mpsnn.Graph(mpsnn.ImageNode() * 2), normal(1, 2, 3, 4)
    graph(x)
    if (child := os.fork()) == 0:
        status = 1
        try:
            for use in (lambda: graph(x), lambda: graph(x[:, :1]), lambda: graph.copy(device=device)):
                with pytest.raises(ValueError, match="spawn"):
                    use()
            status = graph.copy().device != "cpu"
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_close(graph(x), 2 * x)
