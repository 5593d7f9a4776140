"""Normalizations by statistics and over windows. A gamma, beta, mean or variance left out starts fresh."""

from typing import Literal

from ..node import FilterNode, ImageNode, Learned, Setting, Weights
from ..padding import PaddingLike


class _AffineNode(FilterNode, abstract=True):
    gamma = Learned()
    beta = Learned()
    epsilon = Setting[float]()

    def __init__(
        self,
        source: ImageNode,
        gamma: Weights | None = None,
        beta: Weights | None = None,
        *,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> None:
        self._build([source], label, {"epsilon": epsilon}, {"gamma": gamma, "beta": beta})


class BatchNormalizationNode(_AffineNode):
    """`gamma * (x - mean) / sqrt(variance + epsilon) + beta` for each channel.

    Training uses the batch's own statistics and moves the stored ones toward them by `momentum`.
    `calculate_statistics` can force the batch's ("always") or the stored ones ("never").
    """

    mean = Learned()
    variance = Learned()
    momentum = Setting[float]()
    calculate_statistics = Setting[str]()

    def __init__(
        self,
        source: ImageNode,
        gamma: Weights | None = None,
        beta: Weights | None = None,
        mean: Weights | None = None,
        variance: Weights | None = None,
        *,
        epsilon: float = 1e-5,
        momentum: float = 0.1,
        calculate_statistics: Literal["automatic", "always", "never"] = "automatic",
        padding: PaddingLike = None,
        label: str = "",
    ) -> None:
        attributes = {"epsilon": epsilon, "momentum": momentum, "calculate_statistics": calculate_statistics}
        parameters = {"gamma": gamma, "beta": beta, "mean": mean, "variance": variance}
        self._build([source], label, attributes, parameters, padding)


class InstanceNormalizationNode(_AffineNode):
    """Normalizes each channel of each image."""


class LayerNormalizationNode(_AffineNode):
    """Normalizes the channels of each pixel. Not in MPS."""


class GroupNormalizationNode(_AffineNode):
    """Normalizes each group of channels of each image."""

    groups = Setting[int]()

    def __init__(
        self,
        source: ImageNode,
        gamma: Weights | None = None,
        beta: Weights | None = None,
        *,
        groups: int,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> None:
        self._build([source], label, {"groups": groups, "epsilon": epsilon}, {"gamma": gamma, "beta": beta})


class NormalizationNode(FilterNode, abstract=True):
    """The base of the normalizations over a window of `kernel` taps, with zeros outside the image."""

    kernel = Setting[int]()
    alpha = Setting[float]()
    beta = Setting[float]()
    delta = Setting[float]()

    def __init__(
        self,
        source: ImageNode,
        kernel: int = 5,
        *,
        alpha: float = 1e-4,
        beta: float = 0.75,
        delta: float = 1,
        label: str = "",
    ) -> None:
        self._build([source], label, {"kernel": kernel, "alpha": alpha, "beta": beta, "delta": delta})


class SpatialNormalizationNode(NormalizationNode):
    """`x / (delta + alpha * mean(x ** 2)) ** beta`, over a square of pixels."""


class CrossChannelNormalizationNode(NormalizationNode):
    """`x / (delta + alpha * mean(x ** 2)) ** beta`, over neighbouring channels."""


class LocalContrastNormalizationNode(NormalizationNode):
    """`pm + ps * (x - p0 * mean) / (delta + alpha * variance) ** beta`, over a square of pixels."""

    p0 = Setting[float]()
    pm = Setting[float]()
    ps = Setting[float]()

    def __init__(
        self,
        source: ImageNode,
        kernel: int = 5,
        *,
        alpha: float = 1,
        beta: float = 0.5,
        delta: float = 2**-10,
        p0: float = 1,
        pm: float = 0,
        ps: float = 1,
        label: str = "",
    ) -> None:
        attributes = {"kernel": kernel, "alpha": alpha, "beta": beta, "delta": delta, "p0": p0, "pm": pm, "ps": ps}
        self._build([source], label, attributes)
