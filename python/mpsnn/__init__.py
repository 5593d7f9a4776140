"""Apple's MPSNNGraph for NumPy: write a convolutional network once, then run or train it on any device."""

from . import nodes
from ._calling import GraphOptions, Step
from ._core import available_devices, instruction_sets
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
