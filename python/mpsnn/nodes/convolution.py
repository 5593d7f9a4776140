"""Convolutions and fully connected layers."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import _core
from .._arrays import as_real_array
from .._errors import wrong_type
from ..enums import BinaryConvolutionType
from ..node import FilterNode, ImageNode, Learned, Setting, StateNode, Weights
from ..padding import PaddingLike, Pair
from ..parameter import Parameter


class ConvolutionNode(FilterNode):
    """A convolution with OHWI `weights`, or with fresh ones for `channels` and `kernel`.

    `weights_layout` takes PyTorch's "OIHW", Keras's "HWIO", and Keras's depthwise "HWIM". `depthwise` makes a
    group of each source channel. Fresh weights come with a bias unless `bias=False`. Weights of uint8 codes need
    `weights_table` (256 values) or `weights_ranges` ((minimum, maximum) for each output channel).
    `sub_pixel_scale_factor` moves blocks of result channels into pixels.
    """

    weights = Learned()
    bias = Learned()
    kernel = Setting[Pair]()
    stride = Setting[Pair]()
    dilation = Setting[Pair]()
    groups = Setting[int]()

    def __init__(
        self,
        source: ImageNode,
        weights: Weights | None = None,
        bias: Weights | bool | None = None,
        *,
        channels: int | None = None,
        kernel: Pair | None = None,
        stride: Pair = 1,
        dilation: Pair = 1,
        groups: int | None = None,
        depthwise: bool = False,
        padding: PaddingLike = None,
        weights_layout: Literal["OHWI", "OIHW", "HWIO", "HWIM"] = "OHWI",
        weights_table: ArrayLike | None = None,
        weights_ranges: ArrayLike | None = None,
        sub_pixel_scale_factor: int = 1,
        label: str = "",
    ) -> None:
        geometry = {"kernel": kernel, "stride": stride, "dilation": dilation, "groups": groups, "depthwise": depthwise}
        self._build_learned(
            [source],
            label,
            {**geometry, "channels": channels, "sub_pixel_scale_factor": sub_pixel_scale_factor},
            {"weights": weights, "bias": bias, "weights_table": weights_table, "weights_ranges": weights_ranges},
            weights_layout,
            padding,
        )

    def _build_learned(
        self,
        sources: list[ImageNode],
        label: str,
        attributes: dict[str, object],
        parameters: dict[str, Weights | None],
        weights_layout: str | None,
        padding: PaddingLike,
    ) -> None:
        if isinstance(parameters["weights"], Parameter) and weights_layout not in {None, "OHWI", "OI"}:
            with self._blame(label):
                raise ValueError(f"a Parameter is shared as it is, so it must be OHWI, got {weights_layout}")
        if isinstance(parameters["bias"], bool | np.bool_):
            attributes["use_bias"] = parameters.pop("bias")
        self._build(sources, label, {**attributes, "weights_layout": weights_layout}, parameters, padding)


class FullyConnectedNode(ConvolutionNode):
    """A convolution whose one window is the whole source. The result is (N, 1, 1, channels).

    `weights` are OHWI, or a matrix: "OI" as in PyTorch or "IO" as in Keras. Over a source with several pixels
    and channels, a matrix needs `flatten`: "CHW" for PyTorch, "HWC" for Keras.
    """

    def __init__(
        self,
        source: ImageNode,
        weights: Weights | None = None,
        bias: Weights | bool | None = None,
        *,
        channels: int | None = None,
        flatten: Literal["HWC", "CHW"] | None = None,
        padding: PaddingLike = None,
        weights_layout: Literal["OHWI", "OIHW", "HWIO", "OI", "IO"] | None = None,
        weights_table: ArrayLike | None = None,
        weights_ranges: ArrayLike | None = None,
        label: str = "",
    ) -> None:
        self._build_learned(
            [source],
            label,
            {"channels": channels, "flatten": flatten},
            {"weights": weights, "bias": bias, "weights_table": weights_table, "weights_ranges": weights_ranges},
            weights_layout,
            padding,
        )


class ConvolutionTransposeNode(ConvolutionNode):
    """A convolution over the source with `stride - 1` zeros between its pixels.

    OHWI weights are used unflipped, as in MPS. PyTorch's "IOHW" and Keras's "HWOI" are flipped on the way in.
    `convolution_gradient_state`, a convolution's `result_state`, restores the size of that convolution's source.
    """

    def __init__(
        self,
        source: ImageNode,
        weights: Weights | None = None,
        bias: Weights | bool | None = None,
        *,
        channels: int | None = None,
        kernel: Pair | None = None,
        stride: Pair = 1,
        dilation: Pair = 1,
        groups: int = 1,
        padding: PaddingLike = None,
        output_padding: Pair = 0,
        convolution_gradient_state: StateNode | None = None,
        weights_layout: Literal["OHWI", "IOHW", "HWOI"] = "OHWI",
        weights_table: ArrayLike | None = None,
        weights_ranges: ArrayLike | None = None,
        label: str = "",
    ) -> None:
        state = convolution_gradient_state
        if not isinstance(state, StateNode | None):
            with self._blame(label):
                raise wrong_type("convolution_gradient_state", "a convolution's result_state", state)
        geometry = {"kernel": kernel, "stride": stride, "dilation": dilation, "groups": groups}
        self._build_learned(
            [source, state.filter] if state else [source],
            label,
            {**geometry, "channels": channels, "output_padding": output_padding},
            {"weights": weights, "bias": bias, "weights_table": weights_table, "weights_ranges": weights_ranges},
            weights_layout,
            padding,
        )


class BinaryConvolutionNode(ConvolutionNode):
    """A convolution with weights of one bit. It has no gradient.

    `weights` are OHWI, where a positive value is a set bit, or MPS's packed uint32 words,
    (out, height, width, ceil(in / 32)), which need `source_channels` unless the source's count is known.
    """

    def __init__(
        self,
        source: ImageNode,
        weights: ArrayLike,
        bias: Weights | None = None,
        *,
        type: BinaryConvolutionType | str = "binary_weights",
        scale_value: float = 1,
        output_scale: ArrayLike | None = None,
        input_bias: ArrayLike | None = None,
        input_scale: ArrayLike | None = None,
        use_beta_scaling: bool = False,
        source_channels: int | None = None,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: PaddingLike = None,
        label: str = "",
    ) -> None:
        with self._blame(label):
            bits = as_real_array(weights)
            if bits.dtype.kind == "u" and bits.itemsize == 4:
                inputs = source_channels or getattr(source, "channels", None)
                if not inputs:
                    raise ValueError("packed weights need source_channels")
                bits = _core.unpack_binary_weights(np.ascontiguousarray(bits, np.uint32), (*bits.shape[:-1], inputs))
        scaling = {"type": type, "scale_value": scale_value, "use_beta_scaling": use_beta_scaling}
        terms = {"output_scale": output_scale, "input_bias": input_bias, "input_scale": input_scale}
        attributes = {**scaling, "stride": stride, "dilation": dilation}
        self._build([source], label, attributes, {"weights": bits, "bias": bias, **terms}, padding)


class BinaryFullyConnectedNode(BinaryConvolutionNode):
    """A binary convolution whose one window is the whole source."""
