"""Apple's MPSNNGraph for NumPy: write a convolutional network once, then run or train it on any device."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import nodes
from ._calling import GraphOptions, Step
from ._core import GpuArray, available_devices, instruction_sets
from .enums import (
    BinaryConvolutionType,
    ChannelFormat,
    ComparisonType,
    CPUCacheMode,
    EdgeMode,
    LossType,
    PaddingMethod,
    PixelFormat,
    ReductionType,
    RegularizationType,
    StorageMode,
    TextureUsage,
)
from .fit import History
from .graph import Graph, load
from .image import Image, ImageDescriptor, empty
from .node import FilterNode, ImageNode, StateNode, gradients
from .nodes import *  # noqa: F403
from .optimizers import SGD, Adam, Optimizer, RMSProp
from .padding import AutoPadding, DefaultPadding, ExplicitPadding, Kernel, Padding
from .parameter import Parameter, seed
from .trainer import Trainer

if TYPE_CHECKING:
    from .inspection import compare as compare
    from .onnx import from_onnx as from_onnx
else:
    # These load on first use, so that importing the package loads only NumPy.
    _LAZY_MODULES = {"compare": ".inspection", "from_onnx": ".onnx"}

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'mpsnn' has no attribute {name!r}")
        return getattr(import_module(_LAZY_MODULES[name], __name__), name)


__version__ = "0.1.0"

__all__ = [
    "SGD",
    "Adam",
    "AutoPadding",
    "BinaryConvolutionType",
    "CPUCacheMode",
    "ChannelFormat",
    "ComparisonType",
    "DefaultPadding",
    "EdgeMode",
    "ExplicitPadding",
    "FilterNode",
    "GpuArray",
    "Graph",
    "GraphOptions",
    "History",
    "Image",
    "ImageDescriptor",
    "ImageNode",
    "Kernel",
    "LossType",
    "Optimizer",
    "Padding",
    "PaddingMethod",
    "Parameter",
    "PixelFormat",
    "RMSProp",
    "ReductionType",
    "RegularizationType",
    "StateNode",
    "Step",
    "StorageMode",
    "TextureUsage",
    "Trainer",
    "available_devices",
    "empty",
    "gradients",
    "instruction_sets",
    "load",
    "seed",
]
__all__ += nodes.__all__
