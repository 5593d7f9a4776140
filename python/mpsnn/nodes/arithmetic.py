"""Arithmetic on two images, and the constants that take part in it."""

from typing import Literal, TypedDict, Unpack

from .._arrays import as_real_array
from ..enums import ComparisonType
from ..node import FilterNode, ImageNode, Learned, Operand, Setting, Weights
from ..padding import PaddingLike
from ..parameter import Parameter


class ConstantNode(FilterNode):
    """A fixed array that broadcasts against NHWC images. Made from a Parameter, it is trained.

    With `layout="NCHW"`, an array shaped (C, H, W) or (N, C, H, W) has its channels moved last.
    """

    value = Learned()

    def __init__(self, value: Weights, *, layout: Literal["NHWC", "NCHW"] = "NHWC", label: str = "") -> None:
        with self._blame(label):
            if layout not in {"NHWC", "NCHW"}:
                raise ValueError(f'layout must be "NHWC" or "NCHW", got {layout!r}')
            if layout == "NCHW":
                array = as_real_array(value)
                if isinstance(value, Parameter) or array.ndim not in {3, 4}:
                    raise ValueError(f"NCHW takes an array shaped (C, H, W) or (N, C, H, W), got {array.shape}")
                value = array.transpose(*range(array.ndim - 3), -2, -1, -3)
        self._build([], label, parameters={"value": value})
        self.trainable = isinstance(value, Parameter)


class ArithmeticOptions(TypedDict, total=False):
    """The properties of an arithmetic node. A stride is 1, or 0 to repeat index 0 along that axis."""

    primary_scale: float
    secondary_scale: float
    bias: float
    minimum_value: float
    maximum_value: float
    primary_stride_in_pixels_x: int
    primary_stride_in_pixels_y: int
    primary_stride_in_feature_channels: int
    secondary_stride_in_pixels_x: int
    secondary_stride_in_pixels_y: int
    secondary_stride_in_feature_channels: int


class ArithmeticSettings:
    """The properties that arithmetic nodes and their gradients share."""

    primary_scale = Setting[float]()
    secondary_scale = Setting[float]()
    bias = Setting[float]()
    minimum_value = Setting[float]()
    maximum_value = Setting[float]()
    secondary_stride_in_pixels_x = Setting[int]()
    secondary_stride_in_pixels_y = Setting[int]()
    secondary_stride_in_feature_channels = Setting[int]()


class BinaryArithmeticNode(ArithmeticSettings, FilterNode, abstract=True):
    """`clamp(primary_scale * primary OP secondary_scale * secondary + bias, minimum_value, maximum_value)`.

    An axis of size 1 broadcasts. A scalar or a (C,) array in place of an image is a constant.
    """

    primary_stride_in_pixels_x = Setting[int]()
    primary_stride_in_pixels_y = Setting[int]()
    primary_stride_in_feature_channels = Setting[int]()

    def __init__(
        self,
        primary: Operand,
        secondary: Operand,
        *,
        padding: PaddingLike = None,
        label: str = "",
        **options: Unpack[ArithmeticOptions],
    ) -> None:
        self._build(self._operands(primary, secondary, label), label, options, padding=padding)

    def _operands(self, primary: Operand, secondary: Operand, label: str) -> list[ImageNode]:
        with self._blame(label):
            return [_as_image(primary), _as_image(secondary)]


class AdditionNode(BinaryArithmeticNode):
    """The sum of two images."""


class SubtractionNode(BinaryArithmeticNode):
    """The primary image minus the secondary."""


class MultiplicationNode(BinaryArithmeticNode):
    """The product of two images, element by element."""


class DivisionNode(BinaryArithmeticNode):
    """The primary image divided by the secondary."""


class MinimumNode(BinaryArithmeticNode):
    """The smaller of each two elements. Not in MPS."""


class MaximumNode(BinaryArithmeticNode):
    """The larger of each two elements. Not in MPS."""


class ComparisonNode(BinaryArithmeticNode):
    """1 where the comparison holds, otherwise 0. It ignores the scales and the bias, and has no gradient."""

    comparison_type = Setting[ComparisonType | str]()

    def __init__(
        self,
        primary: Operand,
        secondary: Operand,
        comparison_type: ComparisonType | str = "equal",
        *,
        label: str = "",
        **options: Unpack[ArithmeticOptions],
    ) -> None:
        self._build(self._operands(primary, secondary, label), label, {**options, "comparison_type": comparison_type})


def _as_image(operand: Operand) -> ImageNode:
    if isinstance(operand, ImageNode):
        return operand
    shape = as_real_array(operand).shape
    # With more axes, an NCHW user's (C, 1, 1) would be read as a column of pixels.
    if len(shape) > 1 and max(shape) > 1:
        raise ValueError(f"a constant is a scalar or shaped (C,), got {shape}; use ConstantNode(array, layout=...)")
    return ConstantNode(operand)
