from functools import partial

import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import Policy, assert_close, check, normal, targets, to_numpy, to_torch, uniform, weights, windows
from hypothesis import given
from hypothesis import strategies as st


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def check_convolution(source, channels, kernel, groups=1, **geometry):
    check(
        partial(mpsnn.ConvolutionNode, groups=groups, **{"padding": 0, **geometry}),
        partial(F.conv2d, groups=groups, **geometry),
        source,
        weights(channels, *kernel, source[3] // groups),
        weights(channels),
    )


@pytest.mark.parametrize(
    ("source", "channels", "kernel", "geometry"),
    [
        ((2, 7, 5, 3), 5, (3, 3), {"padding": 1}),
        ((1, 9, 13, 17), 33, (1, 1), {}),
        ((3, 9, 6, 70), 130, (1, 1), {"stride": 2}),
        ((2, 23, 19, 3), 64, (7, 7), {"stride": 2, "padding": 3}),
        ((2, 12, 11, 1), 32, (5, 5), {"padding": 2}),
        ((2, 11, 14, 19), 21, (3, 3), {"stride": 2, "padding": 1}),
        ((1, 10, 12, 6), 7, (2, 4), {"stride": (3, 2), "padding": (0, 3)}),
        ((2, 13, 11, 5), 9, (3, 2), {"dilation": (2, 3), "padding": (2, 1)}),
        ((1, 13, 16, 4), 1, (1, 7), {"padding": (0, 3)}),
        ((2, 2, 3, 8), 8, (5, 5), {"padding": 6}),
        ((2, 9, 8, 3), 18, (2, 2), {"stride": 4}),
        ((1, 4, 3, 515), 67, (3, 3), {"padding": 1}),
        ((2, 8, 9, 6), 9, (3, 3), {"groups": 3, "padding": 1}),
        ((2, 8, 9, 64), 96, (3, 3), {"groups": 2, "stride": 2, "padding": 1}),
        ((1, 6, 7, 32), 32, (1, 1), {"groups": 8}),
    ],
)
def test_convolution(source, channels, kernel, geometry):
    check_convolution(source, channels, kernel, **geometry)


@pytest.mark.parametrize(
    ("source", "multiplier", "kernel", "geometry"),
    [
        ((2, 9, 14, 32), 1, (3, 3), {"padding": 1}),
        ((2, 11, 9, 37), 1, (3, 3), {"stride": 2, "padding": 1}),
        ((1, 12, 10, 3), 1, (5, 5), {"padding": 2}),
        ((1, 9, 13, 20), 1, (7, 7), {"padding": 3}),
        ((2, 9, 8, 18), 1, (3, 2), {"dilation": (2, 3), "stride": (1, 2), "padding": 2}),
        ((2, 7, 6, 5), 3, (3, 3), {"padding": 1}),
    ],
)
def test_depthwise(source, multiplier, kernel, geometry):
    check(
        partial(mpsnn.ConvolutionNode, depthwise=True, **geometry),
        partial(F.conv2d, groups=source[3], **geometry),
        source,
        weights(source[3] * multiplier, *kernel, 1),
        weights(source[3] * multiplier),
    )


@given(pairs(1, 4), pairs(1, 3), pairs(1, 2), pairs(0, 3), pairs(0, 9), pairs(2, 20), st.integers(1, 3))
def test_any_convolution(kernel, stride, dilation, padding, spare, channels, groups):
    height, width = ((kernel[axis] - 1) * dilation[axis] + 2 + spare[axis] for axis in range(2))
    source = (2, height, width, channels[0] * groups)
    check_convolution(source, channels[1] * groups, kernel, groups, stride=stride, dilation=dilation, padding=padding)


WINOGRAD_CASES = [((1, 30, 27, 64), 64, 1), ((2, 17, 22, 67), 83, 1), ((3, 16, 15, 128), 96, 0)]


@pytest.mark.parametrize(("source", "channels", "padding"), WINOGRAD_CASES)
def test_large_3x3_convolution(source, channels, padding):
    check_convolution(source, channels, (3, 3), padding=padding)


@pytest.mark.parametrize(("source", "channels", "padding"), WINOGRAD_CASES)
def test_large_3x3_convolutions_take_winograd_on_the_cpu(source, channels, padding):
    node = mpsnn.ConvolutionNode(mpsnn.ImageNode(), channels=channels, kernel=3, padding=padding)
    (step,) = mpsnn.Graph(node, device="cpu").steps(source)
    assert "winograd" in step.algorithm.lower()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("shape", "groups"), [((1, 30, 27, 64), 1), ((2, 9, 11, 3), 1), ((1, 9, 11, 20), 20)])
def test_a_non_finite_pixel_reaches_only_the_windows_that_cover_it(shape, groups, value):
    x, w = normal(*shape), weights(shape[3], 3, 3, shape[3] // groups).array
    x[0, 5, 7, 1] = x[-1, 0, -1, 2] = value
    expected = to_numpy(F.conv2d(to_torch(x), to_torch(w), padding=1, groups=groups))
    node = mpsnn.ConvolutionNode(mpsnn.ImageNode(), w, padding=1, groups=groups)
    for target in targets():
        with target.chosen() as device:
            result = mpsnn.Graph(node, device=device)(x)
            # A fast algorithm may subtract infinity from itself, so either kind of non-finite value will do.
            assert_close(*(np.where(np.isfinite(y), y, np.nan) for y in (result, expected)))


@pytest.mark.parametrize("edge_mode", ["zero", "clamp"])
@pytest.mark.parametrize(
    ("offset", "stride", "dilation", "size"),
    [((0, 0), (1, 1), (1, 1), (7, 6)), ((-3, 2), (2, 1), (1, 2), (6, 9)), ((3, 2), (1, 3), (2, 1), (2, 1))],
)
def test_custom_policy(edge_mode, offset, stride, dilation, size):
    def reference(x, w):
        before = [((taps - 1) * dilation[axis] + 1) // 2 - offset[axis] for axis, taps in enumerate((3, 2))]
        taps = windows(x, size, (3, 2), before, stride, dilation, 0.0 if edge_mode == "zero" else None)
        return torch.einsum("nchwij,ocij->nohw", taps, w)

    policy = Policy(size, offset=offset, stride=stride, dilation=dilation, edge_mode=edge_mode)
    check(partial(mpsnn.ConvolutionNode, padding=policy), reference, (2, 7, 6, 5), weights(6, 3, 2, 5))


def test_policy_that_chooses_channels():
    check(
        partial(mpsnn.ConvolutionNode, padding=Policy(source_feature_channel_offset=4)),
        lambda x, w: F.conv2d(x[:, 4:7], w, padding=1),
        (2, 5, 6, 9),
        weights(4, 3, 3, 3),
    )


def transposed(x, w, b=None, groups=1, **geometry):
    """PyTorch's transposed convolution, given MPS's unflipped weights."""
    own = w.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
    return F.conv_transpose2d(x, own, b, groups=groups, **geometry)


@pytest.mark.parametrize(
    ("source", "channels", "kernel", "geometry"),
    [
        ((2, 5, 4, 3), 5, (3, 3), {"padding": 0}),
        ((2, 6, 5, 40), 20, (2, 2), {"stride": 2, "padding": 0}),
        ((1, 5, 7, 17), 9, (4, 4), {"stride": 2, "padding": 1}),
        ((2, 4, 5, 6), 4, (3, 2), {"stride": (2, 3), "padding": (1, 0), "output_padding": (1, 2)}),
        ((2, 4, 5, 6), 9, (3, 3), {"stride": 2, "dilation": 2, "padding": 1, "groups": 3}),
        ((1, 4, 5, 19), 19, (3, 3), {"stride": 2, "padding": 1, "groups": 19}),
        ((1, 3, 4, 5), 3, (1, 1), {"stride": 3, "padding": 0}),
    ],
)
def test_transposed_convolution(source, channels, kernel, geometry):
    w = weights(channels, *kernel, source[3] // geometry.get("groups", 1))
    build, reference = partial(mpsnn.ConvolutionTransposeNode, **geometry), partial(transposed, **geometry)
    check(build, reference, source, w, weights(channels))


@pytest.mark.parametrize(("method", "padding"), [("size_full", 0), ("size_same", 1), ("size_valid_only", 2)])
def test_transposed_convolution_with_stock_policies(method, padding):
    build = partial(mpsnn.ConvolutionTransposeNode, stride=2, padding=mpsnn.DefaultPadding.with_method(method))
    check(build, partial(transposed, stride=2, padding=padding), (2, 4, 5, 3), weights(4, 3, 3, 3))


def test_transposed_convolution_restores_the_size_before_a_convolution():
    def build(x, down, up):
        smaller = mpsnn.ConvolutionNode(x, down, stride=2, padding=1)
        return mpsnn.ConvolutionTransposeNode(smaller, up, stride=2, convolution_gradient_state=smaller.result_state)

    def reference(x, down, up):
        return transposed(F.conv2d(x, down, stride=2, padding=1), up, stride=2, padding=1, output_padding=(1, 0))

    check(build, reference, (2, 8, 7, 3), weights(5, 3, 3, 3), weights(2, 3, 3, 5))


@pytest.mark.parametrize(("source", "channels"), [((1, 1, 1, 513), 100), ((5, 3, 2, 7), 10), ((67, 4, 4, 20), 129)])
def test_fully_connected(source, channels):
    check(mpsnn.FullyConnectedNode, F.conv2d, source, weights(channels, *source[1:]), weights(channels))


@pytest.mark.parametrize(("flatten", "order"), [("CHW", (0, 1, 2, 3)), ("HWC", (0, 2, 3, 1))])
def test_fully_connected_with_a_matrix(flatten, order):
    check(
        partial(mpsnn.FullyConnectedNode, flatten=flatten),
        lambda x, w, b: F.linear(x.permute(order).flatten(1), w, b)[..., None, None],
        (3, 4, 2, 5),
        weights(7, 40),
        weights(7),
    )


def test_sub_pixel_convolution():
    def reference(x, w):
        return F.pixel_shuffle(F.conv2d(x, w, padding=1).unflatten(1, (4, 3)).transpose(1, 2).flatten(1, 2), 2)

    check(partial(mpsnn.ConvolutionNode, sub_pixel_scale_factor=2), reference, (2, 5, 4, 3), weights(12, 3, 3, 3))


def check_given(node, arranged, reference, **arguments):
    """For weights that are rearranged on the way in."""
    check(lambda x: node(x, arranged, **arguments), reference, (2, 6, 5, 4))


def test_weight_orders_of_other_frameworks():
    ordinary, depthwise, adjoint = normal(6, 2, 3, 2), normal(8, 1, 3, 2), normal(4, 3, 3, 2)
    grouped = partial(F.conv2d, weight=torch.tensor(ordinary).double(), groups=2)
    for layout, arranged in (("OIHW", ordinary), ("HWIO", ordinary.transpose(2, 3, 1, 0))):
        check_given(mpsnn.ConvolutionNode, arranged, grouped, weights_layout=layout, groups=2, padding=0)

    separate = partial(F.conv2d, weight=torch.tensor(depthwise).double(), groups=4)
    for layout, arranged in (("OIHW", depthwise), ("HWIM", depthwise.reshape(4, 2, 3, 2).transpose(2, 3, 0, 1))):
        check_given(mpsnn.ConvolutionNode, arranged, separate, weights_layout=layout, depthwise=True, padding=0)

    enlarged = partial(F.conv_transpose2d, weight=torch.tensor(adjoint).double(), stride=2)
    for layout, arranged in (("IOHW", adjoint), ("HWOI", adjoint.transpose(2, 3, 1, 0))):
        check_given(mpsnn.ConvolutionTransposeNode, arranged, enlarged, weights_layout=layout, stride=2, padding=0)


def test_uint8_weights():
    codes, table, ranges = uniform(0, 256, 3, 2, 2, 4).astype(np.uint8), normal(256), np.sort(normal(3, 2))
    low, high = ranges.T.reshape(2, 3, 1, 1, 1)
    for values, arguments in (
        (table[codes], {"weights_table": table}),
        (low + (high - low) * codes / 255, {"weights_ranges": ranges}),
    ):
        check_given(mpsnn.ConvolutionNode, codes, partial(F.conv2d, weight=to_torch(values)), padding=0, **arguments)


@pytest.mark.parametrize("use_beta_scaling", [False, True])
@pytest.mark.parametrize("kind", ["binary_weights", "xnor", "and"])
def test_binary_convolution(kind, use_beta_scaling):
    bits = normal(5, 3, 2, 35) > 0
    words = np.packbits(np.pad(bits, [(0, 0)] * 3 + [(0, 29)]), axis=3, bitorder="little").view("<u4")
    terms = {"bias": normal(5), "output_scale": normal(5, seed=1), "input_bias": normal(35)}
    terms["input_scale"] = normal(35, seed=1)
    bias, output_scale, input_bias, input_scale = (to_torch(term)[:, None, None] for term in terms.values())

    def reference(x):
        x, w = (x + input_bias) * input_scale, to_torch(bits).double()
        operand = {"binary_weights": x, "xnor": (x >= 0) * 2.0 - 1, "and": x > 0}[kind].double()
        beta = F.avg_pool2d(x.abs().mean(1, keepdim=True), (3, 2), 1) if use_beta_scaling else 1
        return F.conv2d(operand, w if kind == "and" else 2 * w - 1) * beta * output_scale + bias

    arguments = {"type": kind, "use_beta_scaling": use_beta_scaling, "source_channels": 35, **terms}
    for node, source in ((mpsnn.BinaryConvolutionNode, (2, 6, 5, 35)), (mpsnn.BinaryFullyConnectedNode, (4, 3, 2, 35))):
        check(partial(node, weights=words, padding=0, **arguments), reference, source, gradients=False)
