"""Builds the benchmark's PyTorch modules from mpsnn's nodes, layer by layer, as a user would by hand."""

import operator
from typing import Any

import mpsnn
import torch
from torch import fx, nn


def to_nodes(module: nn.Module, source: mpsnn.ImageNode) -> mpsnn.ImageNode:
    traced = fx.symbolic_trace(module)
    images: dict[fx.Node, mpsnn.ImageNode] = {}
    for node in traced.graph.nodes:
        operands = [images[operand] for operand in node.all_input_nodes]
        if node.op == "placeholder":
            images[node] = source
        elif node.op == "call_module":
            images[node] = _layer(traced.get_submodule(node.target), operands[0])
            images[node].label = images[node].label or node.name
        elif node.target is operator.add:
            images[node] = operands[0] + operands[1]
        elif node.target is torch.cat:
            images[node] = mpsnn.ConcatenationNode(operands, dense=True)
        elif node.op != "output":
            raise NotImplementedError(node.format_node())
    return operands[0]


def _layer(layer: Any, x: mpsnn.ImageNode) -> mpsnn.ImageNode:
    state = {name: tensor.cpu().numpy() for name, tensor in layer.state_dict().items()}
    learned = state.get("weight"), state.get("bias")
    window = {name: getattr(layer, name, None) for name in ("stride", "dilation", "groups", "padding")}
    match layer:
        case nn.Conv2d():
            return mpsnn.ConvolutionNode(x, *learned, weights_layout="OIHW", **window)
        case nn.ConvTranspose2d():
            extra = layer.output_padding
            return mpsnn.ConvolutionTransposeNode(x, *learned, weights_layout="IOHW", output_padding=extra, **window)
        case nn.Linear():
            return mpsnn.FullyConnectedNode(x, *learned, flatten="CHW")
        case nn.BatchNorm2d():
            return mpsnn.BatchNormalizationNode(x, *learned, state["running_mean"], state["running_var"])
        case nn.InstanceNorm2d():
            return mpsnn.InstanceNormalizationNode(x, *learned)
        case nn.ReLU() | nn.LeakyReLU():
            return mpsnn.NeuronReLUNode(x, getattr(layer, "negative_slope", 0))
        case nn.ReLU6():
            return mpsnn.NeuronReLUNNode(x)
        case nn.MaxPool2d():
            return mpsnn.PoolingMaxNode(x, layer.kernel_size, layer.stride, padding=layer.padding)
        case nn.ZeroPad2d():
            left, right, top, bottom = layer.padding
            return mpsnn.PadNode(x, (top, left, 0), (bottom, right, 0))
        case nn.AdaptiveAvgPool2d():
            return mpsnn.ReductionSpatialMeanNode(x)
        case nn.Flatten():
            return x
    raise NotImplementedError(layer)
