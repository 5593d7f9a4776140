"""Activations, softmax and dropout."""

from collections.abc import Sequence

from ..node import FilterNode, ImageNode, Learned, Setting, Weights
from ..padding import PaddingLike


class NeuronNode(FilterNode, abstract=True):
    """A function of each element. `a`, `b` and `c` are its constants, and None where it has no such one."""

    a = Setting[float]()
    b = Setting[float]()
    c = Setting[float]()

    def __init__(self, source: ImageNode, *, padding: PaddingLike = None, label: str = "") -> None:
        self._build([source], label, padding=padding)


class NeuronReLUNode(NeuronNode):
    """`x if x >= 0 else a * x`"""

    def __init__(self, source: ImageNode, a: float = 0, *, padding: PaddingLike = None, label: str = "") -> None:
        self._build([source], label, {"a": a}, padding=padding)


class NeuronReLUNNode(NeuronNode):
    """`min(x if x >= 0 else a * x, b)`, which by default is ReLU6."""

    def __init__(
        self, source: ImageNode, a: float = 0, b: float = 6, *, padding: PaddingLike = None, label: str = ""
    ) -> None:
        self._build([source], label, {"a": a, "b": b}, padding=padding)


class NeuronPReLUNode(NeuronNode):
    """ReLU with a slope `a` for each channel. As in MPS, training leaves the slopes alone."""

    a = Learned()  # type: ignore[assignment]

    def __init__(self, source: ImageNode, a: Weights, *, padding: PaddingLike = None, label: str = "") -> None:
        self._build([source], label, parameters={"a": a}, padding=padding)


class NeuronELUNode(NeuronNode):
    """`x if x >= 0 else a * (exp(x) - 1)`"""

    def __init__(self, source: ImageNode, a: float = 1, *, padding: PaddingLike = None, label: str = "") -> None:
        self._build([source], label, {"a": a}, padding=padding)


class _TwoConstantNeuronNode(NeuronNode, abstract=True):
    def __init__(
        self,
        source: ImageNode,
        a: float | None = None,
        b: float | None = None,
        *,
        padding: PaddingLike = None,
        label: str = "",
    ) -> None:
        self._build([source], label, {"a": a, "b": b}, padding=padding)


class NeuronLinearNode(_TwoConstantNeuronNode):
    """`a * x + b`, by default with 1 and 0."""


class NeuronHardSigmoidNode(_TwoConstantNeuronNode):
    """`clamp(a * x + b, 0, 1)`, by default with 0.2 and 0.5."""


class NeuronTanHNode(_TwoConstantNeuronNode):
    """`a * tanh(b * x)`, by default with 1 and 1."""


class NeuronSoftPlusNode(_TwoConstantNeuronNode):
    """`a * log(1 + exp(b * x))`, by default with 1 and 1."""


class NeuronClampNode(_TwoConstantNeuronNode):
    """`min(max(x, a), b)`, by default with no bounds. Not in MPS."""


class _ThreeConstantNeuronNode(NeuronNode, abstract=True):
    def __init__(
        self,
        source: ImageNode,
        a: float = 1,
        b: float = 0,
        c: float | None = None,
        *,
        padding: PaddingLike = None,
        label: str = "",
    ) -> None:
        self._build([source], label, {"a": a, "b": b, "c": c}, padding=padding)


class NeuronPowerNode(_ThreeConstantNeuronNode):
    """`(a * x + b) ** c`, by default with c = 1."""


class NeuronExponentialNode(_ThreeConstantNeuronNode):
    """`c ** (a * x + b)`, by default with c = e."""


class NeuronLogarithmNode(_ThreeConstantNeuronNode):
    """The logarithm of `a * x + b` to the base `c`, by default e."""


class NeuronSigmoidNode(NeuronNode):
    """`1 / (1 + exp(-x))`"""


class NeuronAbsoluteNode(NeuronNode):
    """`abs(x)`"""


class NeuronSoftSignNode(NeuronNode):
    """`x / (1 + abs(x))`"""


class NeuronGeLUNode(NeuronNode):
    """`x * (1 + erf(x / sqrt(2))) / 2`"""


class NeuronSiLUNode(NeuronNode):
    """`x * sigmoid(x)`. Not in MPS."""


class NeuronHardSwishNode(NeuronNode):
    """`x * clamp(x / 6 + 1 / 2, 0, 1)`. Not in MPS."""


class NeuronErfNode(NeuronNode):
    """The error function. Not in MPS."""


class NeuronFloorNode(NeuronNode):
    """Rounds down. Not in MPS."""


class SoftMaxNode(FilterNode):
    """Softmax over the channels of each pixel."""

    def __init__(self, source: ImageNode, *, padding: PaddingLike = None, label: str = "") -> None:
        self._build([source], label, padding=padding)


class LogSoftMaxNode(FilterNode):
    """The logarithm of softmax over the channels of each pixel."""

    def __init__(self, source: ImageNode, *, padding: PaddingLike = None, label: str = "") -> None:
        self._build([source], label, padding=padding)


class DropoutNode(FilterNode):
    """In training, `x / keep_probability` with that probability, else 0. Otherwise it passes its source on.

    `mask_stride` is 1, or 0 to share the mask, along height, width and channels.
    """

    keep_probability = Setting[float]()
    seed = Setting[int]()
    mask_stride = Setting[Sequence[int]]()

    def __init__(
        self,
        source: ImageNode,
        keep_probability: float = 0.5,
        *,
        seed: int | None = None,
        mask_stride: Sequence[int] = (1, 1, 1),
        label: str = "",
    ) -> None:
        self._build([source], label, {"keep_probability": keep_probability, "seed": seed, "mask_stride": mask_stride})
