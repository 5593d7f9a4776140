"""Exported graphs give the same results in ONNX Runtime."""

import itertools

import mpsnn
import numpy as np
import onnx
import pytest
from mpsnn import PaddingMethod
from mpsnn.onnx import UnsupportedModelError, from_onnx, to_onnx

SHAPE = (2, 9, 8, 6)


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def positive(x):
    return mpsnn.NeuronAbsoluteNode(x) + 0.5


def convolution(x, channels=4, **options):
    return mpsnn.ConvolutionNode(x, noise(channels, 3, 2, 6), noise(channels), **options)


@pytest.fixture
def check(agree, tmp_path):
    def export_and_run(results, *arrays, shapes=(), sources=None):
        graph, path = mpsnn.Graph(results, sources=sources, device="cpu"), tmp_path / "model.onnx"
        graph.to_onnx(path, *shapes)
        onnx.checker.check_model(path, full_check=True)
        agree(graph, path, *arrays)
        return path

    return export_and_run


NODES = {
    "relu": lambda x: [mpsnn.NeuronReLUNode(x), mpsnn.NeuronReLUNode(x, 0.1), mpsnn.NeuronPReLUNode(x, noise(6))],
    "bounded": lambda x: [mpsnn.NeuronReLUNNode(x, a, 1) for a in (0, 0.2)] + [mpsnn.NeuronClampNode(x, -0.5)],
    "two_constants": lambda x: [
        kind(x, 0.7, 0.3)
        for kind in (
            mpsnn.NeuronLinearNode,
            mpsnn.NeuronHardSigmoidNode,
            mpsnn.NeuronTanHNode,
            mpsnn.NeuronSoftPlusNode,
        )
    ],
    "three_constants": lambda x: [
        kind(positive(x), 0.7, 0.3, c)
        for kind in (mpsnn.NeuronPowerNode, mpsnn.NeuronExponentialNode, mpsnn.NeuronLogarithmNode)
        for c in (None, 2.5)
    ],
    "plain_neurons": lambda x: [
        getattr(mpsnn, f"Neuron{name}Node")(x)
        for name in ("ELU", "Sigmoid", "SoftSign", "GeLU", "SiLU", "HardSwish", "Erf", "Floor")
    ],
    "softmax": lambda x: [mpsnn.SoftMaxNode(x), mpsnn.LogSoftMaxNode(convolution(x)), mpsnn.DropoutNode(x)],
    "arithmetic": lambda x: [
        (noise(6) - x) / positive(x) * 2,
        mpsnn.AdditionNode(x, convolution(x, 6), primary_scale=2, secondary_scale=3, bias=1, maximum_value=4),
        mpsnn.MaximumNode(x, x, secondary_stride_in_pixels_x=0, primary_stride_in_feature_channels=0),
        mpsnn.MinimumNode(convolution(x), mpsnn.ConstantNode(noise(9, 1, 4))),
    ],
    "comparison": lambda x: [mpsnn.ComparisonNode(mpsnn.NeuronFloorNode(x), 0, kind) for kind in mpsnn.ComparisonType],
    "convolution": lambda x: [
        convolution(x, stride=(2, 1), dilation=(1, 2), padding=((1, 0), (2, 3))),
        convolution(x, 8, sub_pixel_scale_factor=2),
        mpsnn.ConvolutionNode(x, noise(4, 3, 3, 3), groups=2, stride=2),
        mpsnn.ConvolutionNode(x, noise(12, 3, 3, 1), depthwise=True, stride=2, padding="same"),
    ],
    "transposed": lambda x: [
        mpsnn.ConvolutionTransposeNode(x, noise(4, 3, 2, 3), noise(4), groups=2, stride=(2, 3), **options)
        for options in ({}, {"padding": "same"}, {"padding": "valid"}, {"padding": (1, 0), "output_padding": 1})
    ],
    "fully_connected": lambda x: [
        mpsnn.FullyConnectedNode(convolution(x), noise(5, 9, 8, 4), noise(5)),
        *(mpsnn.FullyConnectedNode(x, noise(5, 9 * 8 * 6), flatten=order) for order in ("HWC", "CHW")),
        mpsnn.FullyConnectedNode(mpsnn.ReshapeNode(x, shape=[-1, 6]), noise(5, 6)),
    ],
    "statistics": lambda x: [
        mpsnn.BatchNormalizationNode(x, noise(6), noise(6) + 1, noise(6) / 2, noise(6) ** 2),
        mpsnn.InstanceNormalizationNode(x, noise(6), noise(6) + 1),
        mpsnn.GroupNormalizationNode(x, noise(6), noise(6) + 1, groups=2),
        mpsnn.LayerNormalizationNode(x, noise(6), noise(6) + 1),
    ],
    "window_normalization": lambda x: [
        kind(x, kernel, alpha=0.5, delta=1)
        for kind in (
            mpsnn.SpatialNormalizationNode,
            mpsnn.CrossChannelNormalizationNode,
            mpsnn.LocalContrastNormalizationNode,
        )
        for kernel in (3, 4)
    ],
    "reduction": lambda x: [
        *(kind(x, clip_rect_source=(1, 2, 5, 30)) for kind in mpsnn.UnaryReductionNode.__subclasses__()),
        mpsnn.ReductionFeatureChannelsSumNode(convolution(x), 0.5),
        mpsnn.ReductionNode(convolution(x), "argument_max", [-2]),
        mpsnn.GramMatrixCalculationNode(x, 0.1),
    ],
    "concatenation": lambda x: [
        mpsnn.ConcatenationNode([x, convolution(x, 3), mpsnn.SliceNode(x, channels=(0, 1))]),
        mpsnn.ConcatenationNode([x, convolution(x, 6)], dense=True, axis=1),
    ],
    "layout": lambda x: [
        mpsnn.ReshapeNode(convolution(x), 1, -1, "x0[3] / 2"),
        mpsnn.TransposeNode(convolution(x), [0, 2, 3, 1]),
        mpsnn.SliceNode(convolution(x), height=slice(None, None, -2), width=("(0 - x0[1]) / 2", "min(x0[2], 7)")),
        *(mpsnn.PadNode(x, (2, -1, 0), (1, 3, 0), edge_mode=mode) for mode in ("zero", "clamp", "mirror")),
        mpsnn.PadNode(convolution(x), (1, 2), (0, "x0[1] % 4"), edge_mode="constant", fill_value=3),
    ],
    "blocks": lambda x: [
        kind(mpsnn.SliceNode(convolution(x, 8), height=(0, 8)), 2, mode=mode)
        for kind in (mpsnn.SpaceToDepthNode, mpsnn.DepthToSpaceNode)
        for mode in ("DCR", "CRD")
    ],
    "resize": lambda x: [
        mpsnn.UpsamplingNearestNode(x, (2, 3)),
        *(mpsnn.UpsamplingBilinearNode(x, (2, 3), align_corners=corners) for corners in (False, True)),
        mpsnn.BilinearScaleNode(x, (5, 13)),
        mpsnn.ResizeNode(x, size=("x0[1] + 3", 5), method="cubic"),
        mpsnn.ResizeNode(x, scale=(1.5, 0.75), method="nearest", coordinates="asymmetric", rounding="ceil"),
    ],
    "padded_neuron": lambda x: [mpsnn.NeuronSigmoidNode(x, padding=((1, 0), (2, 1)))],
}


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("name", NODES)
def test_each_kind_of_node(name, layout, check):
    x = noise(*SHAPE)
    check(NODES[name](mpsnn.ImageNode(layout=layout, channels=6)), x if layout == "NHWC" else x.transpose(0, 3, 1, 2))


STOCK = [
    mpsnn.DefaultPadding.with_method(PaddingMethod(align | remainder | size))
    for align, remainder, size in itertools.product((0, 1, 2), (0, 4, 12), (0, 0x10, 0x20))
    if not (align and remainder)
]
WINDOWED = {
    "convolution": lambda x, stride, policy: convolution(x, stride=stride, padding=policy),
    "dilated": lambda x, stride, policy: convolution(x, stride=stride, dilation=2, padding=policy),
    "transposed": lambda x, stride, policy: mpsnn.ConvolutionTransposeNode(
        x, noise(4, 3, 2, 6), noise(4), stride=stride, padding=policy
    ),
    "max": lambda x, stride, policy: mpsnn.PoolingMaxNode(x, (3, 2), stride, padding=policy),
    "dilated_max": lambda x, stride, policy: mpsnn.DilatedPoolingMaxNode(x, 2, stride, dilation=2, padding=policy),
    "average": lambda x, stride, policy: mpsnn.PoolingAverageNode(x, (3, 2), stride, padding=policy),
    "l2": lambda x, stride, policy: mpsnn.PoolingL2NormNode(x, (3, 2), stride, padding=policy),
}


@pytest.mark.parametrize("kind", WINDOWED)
def test_every_built_in_policy_is_exact_or_asks_for_shapes(kind, check, agree, tmp_path):
    policies = [*STOCK, "same", "same_lower", "valid", 1]
    if kind == "average":
        # Full size from a corner has windows with no pixel to average.
        policies = [policy for policy in policies if getattr(policy, "padding_method", 0) not in {0x21, 0x22}]
    if kind in {"max", "average"}:
        policies += [mpsnn.ExplicitPadding(1, ceil_mode=True, count_include_pad=counts) for counts in (False, True)]
        policies += [PaddingMethod.SIZE_SAME | PaddingMethod.EXCLUDE_EDGES]
        policies += [mpsnn.DefaultPadding.for_tensorflow_average_pooling()]
    x, open_sized, refusals = mpsnn.ImageNode(channels=6), [], []
    everything = [WINDOWED[kind](x, stride, policy) for stride in (1, 2, (3, 4)) for policy in policies]
    check(everything, noise(*SHAPE), shapes=[(-1, *SHAPE[1:])])

    for node in everything:
        try:
            to_onnx(mpsnn.Graph(node, device="cpu"), tmp_path / "one.onnx")
            open_sized.append(node)
        except UnsupportedModelError as error:
            refusals.append(str(error))
    assert all("given the sources' shapes" in refusal for refusal in refusals)
    assert open_sized[: len(policies)] == everything[: len(policies)], "a stride of 1 never depends on the size"
    path = check(open_sized, noise(*SHAPE))
    for size in range(7, 11):
        agree(mpsnn.Graph(open_sized, device="cpu"), path, noise(1, size, size + 3, 6))


class Moved(mpsnn.Padding):
    def __init__(self, **properties):
        self.properties = properties

    def destination_descriptor(self, sources, states, kernel, suggested):
        for name, value in self.properties.items():
            setattr(kernel, name, value)
        suggested.width -= 1
        return suggested


@pytest.mark.parametrize("edge_mode", ["zero", "clamp"])
def test_custom_policies_are_exact_at_a_given_size(edge_mode, check):
    x = mpsnn.ImageNode()
    results = [
        build(x, 2, Moved(offset=offset, **({} if kind == "transposed" else {"edge_mode": edge_mode})))
        for kind, build in WINDOWED.items()
        for offset in [(0, 0), (1, 2)]
    ]
    results.append(mpsnn.NeuronSigmoidNode(x, padding=Moved(offset=(-2, 3), edge_mode=edge_mode)))
    channels = Moved(source_feature_channel_offset=2, source_feature_channel_max_count=3, stride=(1, 2))
    results.append(mpsnn.ConvolutionNode(x, noise(4, 3, 3, 3), padding=channels))
    check(results, noise(*SHAPE), shapes=[SHAPE])


def test_a_transposed_convolution_restores_the_size_of_its_partner(check):
    down = convolution(mpsnn.ImageNode(height=9, width=8, channels=6), stride=2)
    up = mpsnn.ConvolutionTransposeNode(down, noise(6, 3, 2, 4), stride=2, convolution_gradient_state=down.result_state)
    check(up, noise(*SHAPE))


def test_sources_keep_their_order_names_and_types(check):
    grey, bytes_ = mpsnn.ImageNode("grey", layout="NHW"), mpsnn.ImageNode("bytes", format="unorm8", channels=1)
    arrays = noise(2, 4, 5), np.arange(40, dtype=np.uint8).reshape(2, 4, 5, 1)
    path = check(mpsnn.AdditionNode(bytes_, grey, label="sum"), *arrays, sources=[grey, bytes_])
    model = onnx.load(path).graph
    assert [info.name for info in [*model.input, *model.output]] == ["grey", "bytes", "sum"]


def test_trained_weights_are_exported_and_later_settings_are_not(agree, tmp_path):
    hidden = mpsnn.NeuronReLUNode(
        mpsnn.BatchNormalizationNode(mpsnn.ConvolutionNode(mpsnn.ImageNode(), channels=4, kernel=3))
    )
    logits = mpsnn.FullyConnectedNode(hidden, channels=3)
    graph = mpsnn.Graph(logits, device="cpu")
    mpsnn.Trainer(mpsnn.LossNode(logits, "softmax_cross_entropy"), mpsnn.SGD(0.1)).step(noise(*SHAPE), [0, 2])
    hidden.a = 0.5
    graph.to_onnx(tmp_path / "trained.onnx")
    agree(graph, tmp_path / "trained.onnx", noise(*SHAPE))
    agree(from_onnx(tmp_path / "trained.onnx", shapes={"input": SHAPE}), tmp_path / "trained.onnx", noise(*SHAPE))


def test_one_error_lists_every_refusal_and_keeps_the_old_file(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    x = mpsnn.LanczosScaleNode(mpsnn.ImageNode(), (4, 4), label="shrink")
    x = mpsnn.PadNode(
        convolution(x, padding=Moved(), label="moved"), (1, 1, 0), (1, 1, 0), edge_mode="mirror_with_edge"
    )
    with pytest.raises(UnsupportedModelError, match=r"(?s)Lanczos.*shrink.*custom padding.*moved.*mirror_with_edge"):
        to_onnx(mpsnn.Graph(x), path)
    with pytest.raises(UnsupportedModelError, match="inference"):
        to_onnx(mpsnn.Graph(mpsnn.DropoutNode(mpsnn.ImageNode()), training=True), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
