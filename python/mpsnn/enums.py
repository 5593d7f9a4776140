"""MPS's and Metal's enums, with their numbers. Wherever one is taken, so is its snake_case name."""

from enum import KEEP, Enum, IntEnum, IntFlag
from typing import TypeVar

_Member = TypeVar("_Member", bound=Enum)


def member(enum: type[_Member], value: object, name: str) -> _Member:
    """The member of `enum` that `value` is, names or numbers."""
    try:
        if isinstance(value, str):
            return enum[value.upper()]
        if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
            return enum(value)
    except (KeyError, ValueError):
        pass
    choices = ", ".join(choice.lower() for choice in enum.__members__)
    raise ValueError(f"{name} must be one of {choices}; got {value!r}")


class _Named(IntEnum):
    """Equal to its snake_case name as well as its number."""

    def __eq__(self, other: object) -> bool:
        return self.name.lower() == other if isinstance(other, str) else int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


class ChannelFormat(_Named):
    """MPSImageFeatureChannelFormat, and bfloat16."""

    UNORM8 = 1
    UNORM16 = 2
    FLOAT16 = 3
    FLOAT32 = 4
    BFLOAT16 = 16


class PixelFormat(_Named):
    R8_UNORM = 10
    R16_UNORM = 20
    R16_FLOAT = 25
    RG8_UNORM = 30
    R32_FLOAT = 55
    RG16_UNORM = 60
    RG16_FLOAT = 65
    RGBA8_UNORM = 70
    RG32_FLOAT = 105
    RGBA16_UNORM = 110
    RGBA16_FLOAT = 115
    RGBA32_FLOAT = 125


class CPUCacheMode(_Named):
    DEFAULT_CACHE = 0
    WRITE_COMBINED = 1


class StorageMode(_Named):
    SHARED = 0
    MANAGED = 1
    PRIVATE = 2


class TextureUsage(IntFlag):
    UNKNOWN = 0
    SHADER_READ = 1
    SHADER_WRITE = 2
    RENDER_TARGET = 4


class EdgeMode(_Named):
    """What lies outside an image. Only PadNode takes the last three."""

    ZERO = 0
    CLAMP = 1
    MIRROR = 2
    MIRROR_WITH_EDGE = 3
    CONSTANT = 4


class PaddingMethod(IntFlag, boundary=KEEP):
    """One alignment, one remainder and one size, joined with `|`."""

    ALIGN_CENTERED = 0
    ALIGN_TOP_LEFT = 1
    ALIGN_BOTTOM_RIGHT = 2
    ALIGN_MASK = 0x3
    ADD_REMAINDER_TO_TOP_LEFT = 0
    ADD_REMAINDER_TO_TOP_RIGHT = 4
    ADD_REMAINDER_TO_BOTTOM_LEFT = 8
    ADD_REMAINDER_TO_BOTTOM_RIGHT = 12
    ADD_REMAINDER_TO_MASK = 0xC
    SIZE_VALID_ONLY = 0
    SIZE_SAME = 0x10
    SIZE_FULL = 0x20
    SIZE_MASK = 0x7F0
    CUSTOM_ALLOW_FOR_NODE_FUSION = 0x2000
    CUSTOM = 0x4000
    EXCLUDE_EDGES = 0x8000


class ComparisonType(_Named):
    EQUAL = 0
    NOT_EQUAL = 1
    LESS = 2
    LESS_OR_EQUAL = 3
    GREATER = 4
    GREATER_OR_EQUAL = 5


class LossType(_Named):
    MEAN_ABSOLUTE_ERROR = 0
    MEAN_SQUARED_ERROR = 1
    SOFTMAX_CROSS_ENTROPY = 2
    SIGMOID_CROSS_ENTROPY = 3
    CATEGORICAL_CROSS_ENTROPY = 4
    HINGE = 5
    HUBER = 6
    COSINE_DISTANCE = 7
    LOG = 8
    KULLBACK_LEIBLER_DIVERGENCE = 9


class ReductionType(_Named):
    NONE = 0
    SUM = 1
    MEAN = 2
    SUM_BY_NON_ZERO_WEIGHTS = 3


class BinaryConvolutionType(_Named):
    BINARY_WEIGHTS = 0
    XNOR = 1
    AND = 2


class RegularizationType(_Named):
    NONE = 0
    L1 = 1
    L2 = 2
