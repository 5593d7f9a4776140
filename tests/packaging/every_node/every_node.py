"""Saves a graph with every class of node and every option. every_node.cpp builds the same one."""

import math
import sys

import mpsnn as nn
import numpy as np

x = nn.ImageNode("x", channels=4, height=6, width=6)
g = nn.ImageNode("g", layout="NCHW", format="unorm8")
nodes = []


def ramp(*shape):
    return np.arange(math.prod(shape)).reshape(shape)


def add(*made):
    nodes.extend(made)


def add_each(pattern, names, *arguments):
    add(*(getattr(nn, pattern.format(name))(x, *arguments) for name in names.split()))


def add_with(gradient, forward):
    add(gradient(g, x, forward.result_state, label="gradient"))


nn.seed(0)

add(x + 1, 2 + x, x - ramp(4), 3 - x, x * nn.Parameter(ramp(4)), 0.5 * x, x / g, 4 / x, -x)
add(nn.ConstantNode(ramp(2, 1), label="constant"), nn.ComparisonNode(x, 1, "less_or_equal"))
formula = {"primary_scale": 2, "secondary_scale": 3, "bias": 4, "minimum_value": 5, "maximum_value": 6}
forward = nn.AdditionNode(g, x, **formula, primary_stride_in_pixels_x=0, secondary_stride_in_pixels_y=0)
add_with(nn.AdditionGradientNode, forward)
forward = nn.SubtractionNode(x, g, primary_stride_in_pixels_y=0, secondary_stride_in_feature_channels=0)
add_with(nn.SubtractionGradientNode, forward)
forward = nn.MultiplicationNode(x, g, primary_stride_in_feature_channels=0, secondary_stride_in_pixels_x=0)
add_with(nn.MultiplicationGradientNode, forward)
add_with(nn.MinimumGradientNode, nn.MinimumNode(x, g))
add_with(nn.MaximumGradientNode, nn.MaximumNode(x, g))
add(nn.DivisionGradientNode([g], nn.DivisionNode(x, g), True, bias=7))

window = {"stride": (2, 1), "dilation": 2, "groups": 2, "padding": (1, 2), "sub_pixel_scale_factor": 2}
stem = nn.ConvolutionNode(x, ramp(8, 2, 3, 1), ramp(8), **window, weights_layout="OIHW", label="stem")
add_with(nn.ConvolutionGradientNode, stem)
add(
    nn.ConvolutionNode(x, bias=False, channels=8, kernel=3, depthwise=True, padding="same"),
    nn.ConvolutionNode(x, ramp(1, 1, 1, 4), padding=0, weights_ranges=ramp(1, 2)),
    nn.FullyConnectedNode(x, channels=3),
    nn.ConvolutionTransposeNode(x, channels=2, kernel=(2, 3), convolution_gradient_state=stem.result_state),
)
forward = nn.FullyConnectedNode(x, ramp(144, 1), flatten="CHW", weights_layout="IO", weights_table=ramp(256))
add_with(nn.FullyConnectedGradientNode, forward)
window = {"stride": 3, "dilation": 2, "groups": 2, "padding": 1, "output_padding": 1}
forward = nn.ConvolutionTransposeNode(x, ramp(4, 1, 2, 2), **window, weights_layout="IOHW")
add_with(nn.ConvolutionTransposeGradientNode, forward)
terms = {"scale_value": 2, "output_scale": ramp(2), "input_bias": ramp(4), "input_scale": ramp(4)}
window = {"stride": 2, "dilation": 3}
add(nn.BinaryConvolutionNode(x, ramp(2, 1, 1, 4), ramp(2), type="xnor", use_beta_scaling=True, **terms, **window))
add(nn.BinaryFullyConnectedNode(x, ramp(1, 6, 6, 4)))

add_with(nn.PoolingMaxGradientNode, nn.PoolingMaxNode(x, (3, 2), 1, padding=nn.PaddingMethod.SIZE_FULL))
forward = nn.PoolingAverageNode(x, 3, padding=((1, 1), (0, 1)), ceil_mode=True, count_include_pad=False)
add_with(nn.PoolingAverageGradientNode, forward)
forward = nn.PoolingL2NormNode(x, 2, padding=nn.DefaultPadding.for_tensorflow_average_pooling())
add_with(nn.PoolingL2NormGradientNode, forward)
add_with(nn.DilatedPoolingMaxGradientNode, nn.DilatedPoolingMaxNode(x, 2, dilation=3, label="dilated"))

add_each("Neuron{}Node", "Sigmoid Absolute SoftSign GeLU SiLU HardSwish Erf Floor ReLUN Logarithm")
add_each("Neuron{}Node", "ReLU ELU Clamp", 0.5)
add_each("Neuron{}Node", "Linear HardSigmoid TanH SoftPlus", 2, 3)
add_each("Neuron{}Node", "Power Exponential", 2, 3, 4)
add_with(nn.NeuronGradientNode, nn.NeuronPReLUNode(x, ramp(4), padding="valid", label="prelu"))
add_with(nn.SoftMaxGradientNode, nn.SoftMaxNode(x))
add_with(nn.LogSoftMaxGradientNode, nn.LogSoftMaxNode(x, label="log"))
add_with(nn.DropoutGradientNode, nn.DropoutNode(x, 0.25, seed=3, mask_stride=(0, 0, 1)))
add(nn.DropoutNode(x))

forward = nn.BatchNormalizationNode(x, ramp(4), mean=[2] * 4, epsilon=0.5, momentum=0.25, calculate_statistics="never")
add_with(nn.BatchNormalizationGradientNode, forward)
add_with(nn.InstanceNormalizationGradientNode, nn.InstanceNormalizationNode(x, beta=ramp(4), epsilon=0.5))
add_with(nn.GroupNormalizationGradientNode, nn.GroupNormalizationNode(x, groups=2))
add_each("{}NormalizationNode", "Batch Layer LocalContrast")
add_with(nn.SpatialNormalizationGradientNode, nn.SpatialNormalizationNode(x))
add_with(nn.CrossChannelNormalizationGradientNode, nn.CrossChannelNormalizationNode(x, 3, alpha=2, beta=3, delta=4))
add_with(nn.LocalContrastNormalizationGradientNode, nn.LocalContrastNormalizationNode(x, 3, p0=2, pm=3, ps=4))

add_each("ReductionRow{}Node", "Min Max Mean Sum")
add_each("ReductionColumn{}Node", "Min Max Mean Sum")
add_each("ReductionFeatureChannels{}Node", "Min Max Mean ArgumentMin ArgumentMax")
add(nn.ReductionFeatureChannelsSumNode(x, 2, clip_rect_source=(1, 2, 3, 4)), nn.ReductionNode(x, "sum", (0, -1)))
add_with(nn.ReductionSpatialMeanGradientNode, nn.ReductionSpatialMeanNode(x))
add_with(nn.GramMatrixCalculationGradientNode, nn.GramMatrixCalculationNode(x, 2))

add_with(nn.UpsamplingNearestGradientNode, nn.UpsamplingNearestNode(x, (2, 3)))
add_with(nn.UpsamplingBilinearGradientNode, nn.UpsamplingBilinearNode(x, 2, align_corners=True))
add(
    nn.BilinearScaleNode(x, 5),
    nn.LanczosScaleNode(x, (5, 7), scale=(2.0, 3.0), translate=(4.0, 5.0)),
    nn.ResizeNode(x, size=("x1[1]", 9), method="nearest", rounding="ceil", sized_by=[g]),
    nn.ResizeNode(x, scale=(2.0, 3.0), method="cubic", coordinates="asymmetric", cubic_coefficient=-0.5),
)
add_with(nn.ConcatenationGradientNode, nn.ConcatenationNode([g, x], dense=True, axis=1))
add_with(nn.ReshapeGradientNode, nn.ReshapeNode(x, 1, -1, 2))
add_with(nn.PadGradientNode, nn.PadNode(x, (1, 2, 0), (0, "x0[1]", 3), edge_mode="constant", fill_value=2))
add(
    nn.ConcatenationNode([x, g]),
    nn.ReshapeNode(x, shape=("x1[0]", -1), sized_by=[g]),
    nn.TransposeNode(x, (0, 3, 1, 2)),
    nn.SliceNode(x, height=(1, 3), channels=slice(None, None, -1), axes={0: (1, None)}),
    nn.SpaceToDepthNode(x, 2),
    nn.DepthToSpaceNode(x, 2, mode="CRD"),
)

weighing = {"weights": g, "class_weights": ramp(4), "weight": 2, "reduction": "sum", "reduce_across_batch": False}
classes = {"ignore_label": -1, "label_smoothing": 0.5, "number_of_classes": 3}
loss = nn.LossNode(x, "softmax_cross_entropy", **weighing, **classes, label="loss")
add(loss.loss_image, nn.LossNode(x, "log", labels=g, epsilon=0.5), nn.InitialGradientNode(x))
add_with(nn.LossGradientNode, nn.ForwardLossNode(x, g, "huber", delta=2))
parts = {"xy_loss": "huber", "wh_loss": "mean_absolute_error", "confidence_loss": "mean_squared_error"}
scales = {"scale_xy": 1, "scale_wh": 2, "scale_no_object": 3, "scale_object": 4, "scale_class": 5}
matching = {"min_iou_for_object_presence": 0.5, "max_iou_for_object_absence": 0.25, "rescore": False}
add(nn.YOLOLossNode(g, [(1.0, 2), (3, 4)], **parts, classes_loss="sigmoid_cross_entropy", **scales, **matching))

nn.Graph(nodes).save(sys.argv[1])
