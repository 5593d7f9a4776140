"""Times each kind of node alone beside PyTorch, forward and with its source's gradient, with odd channel counts."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import mpsnn as m
import numpy as np
import torch
import torch.nn.functional as F
from timing import Table, check_agreement, time_side_by_side

SIZES = {"tiny": (1, 8, 10, 5), "large": (4, 120, 136, 35)}


def cases(channels: int) -> dict[str, tuple[Callable[..., m.ImageNode], Callable[..., torch.Tensor]]]:
    torch.manual_seed(0)

    def convolution(shape: tuple[int, ...], **options: Any) -> tuple[Any, Any]:
        w = torch.randn(shape).contiguous(memory_format=torch.channels_last)
        ours = partial(m.ConvolutionNode, weights=w, weights_layout="OIHW", **options)
        return ours, partial(F.conv2d, weight=w, **options)

    up, ones = torch.randn(channels, 19, 4, 4), torch.ones(channels)
    return {
        "convolution 1x1": convolution((43, channels, 1, 1), padding=0),
        "convolution 3x3": convolution((43, channels, 3, 3), padding=1),
        "convolution 3x3, stride 2": convolution((43, channels, 3, 3), padding=1, stride=2),
        "convolution 9x9": convolution((11, channels, 9, 9), padding=4),
        "grouped convolution": convolution((30, channels // 5, 3, 3), padding=1, groups=5),
        "depthwise convolution": convolution((channels, 1, 3, 3), padding=1, groups=channels),
        "depthwise, multiplier 2": convolution((2 * channels, 1, 3, 3), padding=1, groups=channels),
        "transposed convolution": (
            partial(m.ConvolutionTransposeNode, weights=up, weights_layout="IOHW", stride=2, padding=1),
            partial(F.conv_transpose2d, weight=up, stride=2, padding=1),
        ),
        "max pooling": (lambda x: m.PoolingMaxNode(x, 3, 2, padding=1), lambda x: F.max_pool2d(x, 3, 2, 1)),
        "average pooling": (lambda x: m.PoolingAverageNode(x, 3, 1, padding=1), lambda x: F.avg_pool2d(x, 3, 1, 1)),
        "L2 pooling": (lambda x: m.PoolingL2NormNode(x, 2), lambda x: F.lp_pool2d(x, 2, 2)),
        "ReLU": (m.NeuronReLUNode, F.relu),
        "sigmoid": (m.NeuronSigmoidNode, torch.sigmoid),
        "tanh": (m.NeuronTanHNode, torch.tanh),
        "GeLU": (m.NeuronGeLUNode, F.gelu),
        "SiLU": (m.NeuronSiLUNode, F.silu),
        "ELU": (m.NeuronELUNode, F.elu),
        "softplus": (m.NeuronSoftPlusNode, F.softplus),
        "multiplication": (lambda x: x * x, lambda x: x * x),
        "softmax": (m.SoftMaxNode, lambda x: x.permute(0, 2, 3, 1).softmax(3).permute(0, 3, 1, 2)),
        "batch normalization": (
            partial(m.BatchNormalizationNode, calculate_statistics="always"),
            lambda x: F.batch_norm(x, None, None, ones, training=True),
        ),
        # PyTorch 2.13's instance_norm gives a wrong gradient for one channels-last image.
        "instance normalization": (m.InstanceNormalizationNode, lambda x: F.group_norm(x, channels)),
        "group normalization": (partial(m.GroupNormalizationNode, groups=5), lambda x: F.group_norm(x, 5)),
        "layer normalization": (
            m.LayerNormalizationNode,
            lambda x: F.layer_norm(x.permute(0, 2, 3, 1), [channels]).permute(0, 3, 1, 2),
        ),
        "cross-channel normalization": (m.CrossChannelNormalizationNode, lambda x: F.local_response_norm(x, 5)),
        "nearest upsampling": (lambda x: m.UpsamplingNearestNode(x, 2), partial(F.interpolate, scale_factor=2)),
        "bilinear upsampling": (
            lambda x: m.UpsamplingBilinearNode(x, 2),
            partial(F.interpolate, scale_factor=2, mode="bilinear"),
        ),
        "spatial mean": (m.ReductionSpatialMeanNode, lambda x: x.mean((2, 3), True)),
        "channel maximum": (m.ReductionFeatureChannelsMaxNode, lambda x: x.amax(1, True)),
        "concatenation": (lambda x: m.ConcatenationNode([x, x], dense=True), lambda x: torch.cat([x, x], 1)),
        "mirror padding": (
            lambda x: m.PadNode(x, (2, 2, 0), (2, 2, 0), edge_mode="mirror"),
            lambda x: F.pad(x, [2] * 4, "reflect"),
        ),
        "space to depth": (partial(m.SpaceToDepthNode, block=2, mode="CRD"), lambda x: F.pixel_unshuffle(x, 2)),
    }


def compare(name: str, ours: Any, theirs: Any, shape: tuple[int, ...], threads: int) -> dict[str, dict[str, float]]:
    random = np.random.default_rng(0)
    source, incoming = m.ImageNode("x"), m.ImageNode("g")
    result = ours(source)
    forward = m.Graph(result, device="cpu", threads=threads)
    both = [result, *m.gradients(result, [source], incoming)]
    backward = m.Graph(both, sources=[source, incoming], device="cpu", threads=threads)
    x = random.standard_normal(shape, np.float32)
    g = random.standard_normal(forward.result_shapes(shape)[0], np.float32)
    tensor, gradient = (torch.from_numpy(array).permute(0, 3, 1, 2) for array in (x, g))
    variable = tensor.detach().requires_grad_()

    def their_gradient() -> torch.Tensor:
        return torch.autograd.grad(theirs(variable), variable, gradient)[0]

    rows = {
        "forward": {"mpsnn": lambda: forward(x), "PyTorch": lambda: theirs(tensor)},
        "gradient": {"mpsnn": lambda: backward(x, g)[1], "PyTorch": their_gradient},
    }
    for calls in rows.values():
        check_agreement(name, calls["mpsnn"](), calls["PyTorch"]().permute(0, 2, 3, 1), 1e-4)
    return {row: time_side_by_side(calls, 3, 0.02, settle_seconds=0.01) for row, calls in rows.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", help="the nodes whose name holds this")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    table = Table("Node", ["PyTorch"], "µs")
    for size, shape in SIZES.items():
        for name, (ours, theirs) in cases(shape[3]).items():
            if options.only in name:
                for row, seconds in compare(name, ours, theirs, shape, options.threads).items():
                    table.add(f"{name}, {size}, {row}", seconds)
    table.finish()


if __name__ == "__main__":
    main()
