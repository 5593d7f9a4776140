"""Each convolution algorithm, at sizes that cut its work into several blocks."""

import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import assert_close, check, normal, to_numpy, to_torch, weights


def algorithms(node, shape, **options):
    """Whether products are crossed depends on the CPU. test_crossed.py checks that."""
    steps = mpsnn.Graph(node, device="cpu", **options).steps(shape)
    return [step.algorithm.removesuffix(", crossed") for step in steps if step.algorithm]


@pytest.mark.parametrize(
    ("source", "channels", "kernel", "options", "algorithm"),
    [
        ((1, 47, 53, 35), 70, 3, {}, "winograd F(6x6, 3x3)"),
        ((2, 16, 15, 130), 100, 3, {}, "winograd F(4x4, 3x3)"),
        ((1, 8, 7, 300), 200, 3, {}, "winograd F(2x2, 3x3)"),
        ((2, 23, 20, 20), 33, 5, {}, "winograd F(4x4, 5x5)"),
        ((1, 93, 101, 3), 40, 7, {"stride": 2}, "winograd F(5x5, 4x4)"),
        ((1, 70, 69, 17), 48, 5, {"stride": 2}, "winograd F(6x6, 3x3)"),
        ((1, 70, 36, 24), 40, 3, {"dilation": (3, 2)}, "winograd F(6x6, 3x3)"),
        ((1, 35, 36, 60), 96, 3, {"groups": 2}, "winograd F(6x6, 3x3)"),
        ((1, 41, 37, 35), 11, 9, {}, "winograd F(4x4, 5x5)"),
        ((1, 33, 45, 40), 40, 7, {"dilation": (1, 2)}, "winograd F(5x5, 4x4)"),
        ((1, 90, 93, 3), 64, 11, {"stride": 4}, "winograd F(4x4, 3x3)"),
        ((1, 42, 41, 70), 70, 2, {}, "winograd F(7x7, 2x2)"),
        ((2, 14, 14, 70), 70, 2, {}, "winograd F(5x5, 2x2)"),
        ((1, 35, 36, 64), 64, 3, {"groups": 16}, "winograd F(6x6, 3x3), 4 groups as one"),
        ((2, 19, 17, 24), 32, 3, {"groups": 8, "stride": 2}, "direct, 4 groups as one"),
        ((1, 1, 1, 1300), 300, 1, {}, "sparse"),
        ((1, 9, 11, 1700), 70, 1, {}, "direct"),
        ((2, 19, 23, 150), 70, 3, {"stride": 2}, "direct"),
        ((3, 41, 37, 5), 19, 3, {"stride": (1, 2)}, "direct"),
        ((2, 21, 30, 14), 2, 9, {"dilation": (1, 2)}, "direct"),
        ((2, 33, 38, 50), 50, 7, {"groups": 50}, "depthwise"),
        ((2, 13, 18, 50), 50, 5, {"groups": 50}, "depthwise"),
        ((3, 21, 6, 19), 19, 5, {"groups": 19, "stride": 2}, "depthwise"),
        ((2, 15, 16, 40), 40, 3, {"groups": 40, "stride": 2}, "depthwise"),
    ],
)
def test_algorithm(source, channels, kernel, options, algorithm):
    options = {**options, "padding": kernel // 2}
    given = weights(channels, kernel, kernel, source[3] // options.get("groups", 1))
    assert algorithms(mpsnn.ConvolutionNode(mpsnn.ImageNode(), given.array, **options), source) == [algorithm]
    check(
        lambda x, w, b: mpsnn.ConvolutionNode(x, w, b, **options),
        lambda x, w, b: F.conv2d(x, w, b, **options),
        *(source, given, weights(channels)),
        threads=3,
    )


@pytest.mark.parametrize("channels", range(33, 49, 2))
def test_ragged_phases_stay_within_their_point(channels):
    options = {"stride": 2, "padding": 5}
    build, reference = lambda x, w: mpsnn.ConvolutionNode(x, w, **options), lambda x, w: F.conv2d(x, w, **options)
    for threads in (1, 2, 3, 5):
        check(build, reference, (3, 42, 41, channels), weights(38, 9, 9, channels), gradients=False, threads=threads)


@pytest.mark.parametrize("channels", [64, 1024])
@pytest.mark.parametrize("kernel", [2, 3, 5, 9])
def test_the_largest_tiles_keep_their_precision_on_positive_sources(channels, kernel):
    x, w = np.maximum(normal(2, 24, 27, channels), 0), weights(64, kernel, kernel, channels).array
    node = mpsnn.ConvolutionNode(mpsnn.ImageNode(), w, padding=kernel // 2)
    assert algorithms(node, x.shape)[0].startswith("winograd")
    expected = F.conv2d(to_torch(x), to_torch(w), padding=kernel // 2)
    assert_close(mpsnn.Graph(node, device="cpu")(x), to_numpy(expected))


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_strided_winograd_keeps_a_bad_value_to_its_windows(poison):
    x, w = normal(1, 93, 101, 3), weights(40, 7, 7, 3)
    x[0, 40, 42, 1] = poison
    build, reference = (
        lambda x, w: mpsnn.ConvolutionNode(x, w, stride=2, padding=3),
        lambda x, w: F.conv2d(x, w, stride=2, padding=3),
    )
    check(build, reference, x, w, gradients=False)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_merged_groups_keep_a_bad_value_to_its_group(poison, stride):
    x, w, options = normal(1, 35, 36, 64), weights(64, 3, 3, 4), {"groups": 16, "stride": stride, "padding": 1}
    x[0, 20, 21, 5] = poison
    assert "groups as one" in algorithms(mpsnn.ConvolutionNode(mpsnn.ImageNode(), w.array, **options), x.shape)[0]
    check(
        lambda x, w: mpsnn.ConvolutionNode(x, w, **options),
        lambda x, w: F.conv2d(x, w, **options),
        x,
        w,
        gradients=False,
    )


@pytest.mark.parametrize("poisoned", [None, "source", "weights"])
def test_a_fully_connected_layer_skips_only_true_zeros(poisoned):
    x, w = np.maximum(normal(1, 5, 4, 70), 0), weights(270, 5, 4, 70)
    x[0, 1, 2, 3] = np.nan if poisoned == "source" else 0
    if poisoned == "weights":
        w.array[7, 1, 2, 3] = np.inf
    assert algorithms(mpsnn.FullyConnectedNode(mpsnn.ImageNode(), w.array), x.shape) == [
        "direct" if poisoned == "weights" else "sparse"
    ]
    check(
        lambda x, w, b, other: mpsnn.NeuronTanHNode(mpsnn.FullyConnectedNode(x, w, b) + other),
        lambda x, w, b, other: torch.tanh(F.conv2d(x, w, b) + other),
        *(x, w, weights(270), (1, 1, 1, 270)),
        gradients=False,
        threads=2,
    )


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("MPSNN_ISA", "mmx")
    with pytest.raises(ValueError, match=r'MPSNN_ISA must be one that this CPU has \(.*\), got "mmx"'):
        mpsnn.Graph(mpsnn.ImageNode() + 1, device="cpu")


@pytest.mark.parametrize(("channels", "kernel", "stride"), [(70, 1, 1), (1600, 1, 1), (24, 3, 2)])
def test_bfloat16_convolution_rounds_its_operands_and_keeps_exact_sums(channels, kernel, stride):
    def rounded(array):
        return to_torch(array).to(torch.bfloat16).double()

    x, w = normal(2, 9, 11, channels), to_numpy(rounded(weights(90, kernel, kernel, channels).array))
    node = mpsnn.ConvolutionNode(mpsnn.NeuronAbsoluteNode(mpsnn.ImageNode()), w, stride=stride, padding=0)
    expected = F.conv2d(rounded(x).abs(), to_torch(w), stride=stride)
    result = mpsnn.Graph(node, device="cpu", format="bfloat16")(x)
    # The result is one rounding, of 8 bits, away from the exact sum.
    np.testing.assert_allclose(result, to_numpy(expected), rtol=2**-8, atol=1e-5)
