"""Gradient filters. `gradient_filter`, `gradient_filters` and `training_graph` are the easy ways to make them."""

from collections.abc import Sequence
from typing import Unpack

from .._errors import wrong_type
from ..node import FilterNode, ImageNode, StateNode
from .arithmetic import ArithmeticOptions, ArithmeticSettings


class GradientFilterNode(FilterNode, abstract=True):
    """The gradient of a forward filter's `source_image`, given `source_gradient`, that of its result.

    `gradient_state` is the forward filter's `result_state`. A gradient filter has no gradient itself.
    """

    def __init__(
        self, source_gradient: ImageNode, source_image: ImageNode, gradient_state: StateNode, *, label: str = ""
    ) -> None:
        with self._blame(label):
            forward = _forward_filter(gradient_state)
            index = _source_index(forward, source_image)
        self._build([source_gradient, forward], label, {"source_index": index})

    @property
    def forward_filter(self) -> ImageNode:
        return self.sources[1]


class ArithmeticGradientNode(ArithmeticSettings, GradientFilterNode, abstract=True):
    """The gradient of one operand of an arithmetic node, with the clamp's mask and the sum over broadcast axes.

    It takes `(source_gradient, source_image, gradient_state)` or `(gradient_images, forward_filter)`, where
    `gradient_images` is the gradient and, optionally, the forward source. `is_secondary_source_filter` picks the
    operand, which otherwise follows from the forward source. The properties start as the forward filter's, and
    the result is the derivative of the forward formula at their current values.
    """

    def __init__(
        self,
        source_gradient: ImageNode | Sequence[ImageNode] | None = None,
        source_image: ImageNode | None = None,
        gradient_state: StateNode | bool | None = None,
        is_secondary_source_filter: bool | None = None,
        *,
        gradient_images: Sequence[ImageNode] | None = None,
        forward_filter: FilterNode | None = None,
        label: str = "",
        **options: Unpack[ArithmeticOptions],
    ) -> None:
        forward: object = forward_filter
        if isinstance(source_gradient, Sequence):
            gradient_images, forward = source_gradient, source_image or forward_filter
            if isinstance(gradient_state, bool):
                is_secondary_source_filter = gradient_state
        with self._blame(label):
            if gradient_images is None:
                forward = _forward_filter(gradient_state)
            elif len(gradient_images) in {1, 2}:
                source_gradient, source_image = [*gradient_images, None][:2]
            else:
                raise ValueError(f"gradient_images is the gradient and a source, got {len(gradient_images)} images")
            if not isinstance(forward, FilterNode):
                raise wrong_type("forward_filter", "an arithmetic node", forward)
            index = 0 if source_image is None else _source_index(forward, source_image)
        if is_secondary_source_filter is not None:
            index = int(bool(is_secondary_source_filter))
        self._build([source_gradient, forward], label, {**options, "source_index": index})

    @property
    def is_secondary_source_filter(self) -> bool:
        return bool(self.attributes["source_index"])

    @is_secondary_source_filter.setter
    def is_secondary_source_filter(self, is_secondary: bool) -> None:
        self._core.set_attribute("source_index", int(bool(is_secondary)))


class AdditionGradientNode(ArithmeticGradientNode): ...


class SubtractionGradientNode(ArithmeticGradientNode): ...


class MultiplicationGradientNode(ArithmeticGradientNode): ...


class DivisionGradientNode(ArithmeticGradientNode): ...


class MinimumGradientNode(ArithmeticGradientNode): ...


class MaximumGradientNode(ArithmeticGradientNode): ...


class ConvolutionGradientNode(GradientFilterNode): ...


class FullyConnectedGradientNode(ConvolutionGradientNode): ...


class ConvolutionTransposeGradientNode(ConvolutionGradientNode): ...


class PoolingGradientNode(GradientFilterNode, abstract=True):
    """The base of the pools' gradients."""


class PoolingMaxGradientNode(PoolingGradientNode): ...


class PoolingAverageGradientNode(PoolingGradientNode): ...


class PoolingL2NormGradientNode(PoolingGradientNode): ...


class DilatedPoolingMaxGradientNode(PoolingGradientNode): ...


class NeuronGradientNode(GradientFilterNode):
    """The gradient of any neuron."""


class SpatialNormalizationGradientNode(GradientFilterNode): ...


class LocalContrastNormalizationGradientNode(GradientFilterNode): ...


class CrossChannelNormalizationGradientNode(GradientFilterNode): ...


class BatchNormalizationGradientNode(GradientFilterNode): ...


class InstanceNormalizationGradientNode(GradientFilterNode): ...


class GroupNormalizationGradientNode(GradientFilterNode): ...


class SoftMaxGradientNode(GradientFilterNode): ...


class LogSoftMaxGradientNode(GradientFilterNode): ...


class DropoutGradientNode(GradientFilterNode): ...


class UpsamplingNearestGradientNode(GradientFilterNode): ...


class UpsamplingBilinearGradientNode(GradientFilterNode): ...


class ConcatenationGradientNode(GradientFilterNode):
    """One source's slice of the gradient of a ConcatenationNode."""


class LossGradientNode(GradientFilterNode):
    """The gradient of a ForwardLossNode's predictions, labels or weights."""


class ReshapeGradientNode(GradientFilterNode): ...


class PadGradientNode(GradientFilterNode): ...


class GramMatrixCalculationGradientNode(GradientFilterNode): ...


class ReductionSpatialMeanGradientNode(GradientFilterNode): ...


def _forward_filter(state: object) -> FilterNode:
    if not isinstance(state, StateNode):
        raise wrong_type("gradient_state", "the forward filter's result_state", state)
    return state.filter


def _source_index(forward: FilterNode, source_image: object) -> int:
    if not isinstance(source_image, ImageNode) or source_image not in forward.sources:
        raise ValueError(f"source_image must be a source of {forward!r}, got {source_image!r}")
    return forward.sources.index(source_image)
