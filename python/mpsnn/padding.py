"""Padding policies: where a node's windows lie, and how large its result is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from ._core import BuiltInPadding, padding_label
from ._errors import wrong_type
from .enums import EdgeMode, PaddingMethod, member
from .image import ImageDescriptor

Pair: TypeAlias = int | Sequence[int]
"""(height, width), or one number for both."""

PaddingLike: TypeAlias = "Padding | str | Pair | Sequence[Sequence[int]] | None"


@dataclass(slots=True)
class Kernel:
    """The properties that a custom policy may set. Each call gets a fresh one."""

    size: tuple[int, int]
    """The taps of the window. Read-only."""
    offset: Pair
    """The source pixel under the centre of the first window."""
    stride: Pair
    dilation: Pair
    edge_mode: EdgeMode | str
    source_feature_channel_offset: int
    source_feature_channel_max_count: int
    zero_pad_size: Pair
    """Average pooling with clamped edges counts this many zeros around the image in its divisor."""
    kernel_offset: Pair
    """Transposed convolution moves its window by this many result pixels."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "size" and hasattr(self, "size"):
            raise AttributeError("a padding policy cannot change the kernel's size")
        object.__setattr__(self, name, member(EdgeMode, value, name) if name == "edge_mode" else value)


class Padding:
    """MPSNNPadding. Subclass it and override `destination_descriptor` for a custom policy."""

    padding_method: PaddingMethod = PaddingMethod.CUSTOM | PaddingMethod.SIZE_SAME
    """Gives the suggested size and offset. A subclass's `destination_descriptor` is called whatever it holds."""

    def destination_descriptor(
        self,
        sources: list[ImageDescriptor],
        states: list[ImageDescriptor],
        kernel: Kernel,
        suggested: ImageDescriptor,
    ) -> ImageDescriptor:
        """Sets the kernel's properties and returns the result's descriptor, once for each new source shape."""
        return suggested

    @property
    def label(self) -> str:
        """Describes `padding_method` in MPS's words."""
        return padding_label(self._method_bits())

    def inverse(self) -> Padding | None:
        """The policy that undoes this one's change of size, if there is one. Gradients do not need it."""
        return None

    def encode(self) -> dict[str, Any]:
        """The policy as plain data, for a model file. By default, its instance attributes."""
        return dict(vars(self))

    @classmethod
    def decode(cls, data: dict[str, Any]) -> Self:
        """Rebuilds a policy from what `encode` gave."""
        policy = cls.__new__(cls)
        vars(policy).update(data)
        return policy

    # The core calls these two.

    def _method_bits(self) -> int:
        method: Any = self.padding_method
        bits = member(PaddingMethod, method() if callable(method) else method, "padding_method")
        is_custom = type(self).destination_descriptor is not Padding.destination_descriptor
        return int(bits | PaddingMethod.CUSTOM if is_custom else bits)

    def _call(
        self,
        sources: list[dict[str, Any]],
        states: list[dict[str, Any]],
        properties: dict[str, Any],
        suggested: dict[str, Any],
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in properties.items()
        }
        kernel = Kernel(**fields)
        chosen = self.destination_descriptor(
            [ImageDescriptor(**source) for source in sources],
            [ImageDescriptor(**state) for state in states],
            kernel,
            ImageDescriptor(**suggested),
        )
        if not isinstance(chosen, ImageDescriptor):
            raise wrong_type(f"what {type(self).__name__}.destination_descriptor returns", "an ImageDescriptor", chosen)
        return asdict(kernel), asdict(chosen)


class _BuiltInPadding(Padding):
    """A policy that the core defines."""

    _core: BuiltInPadding

    @classmethod
    def _wrap(cls, core: BuiltInPadding) -> Self:
        policy = cls.__new__(cls)
        policy._core = core
        policy.padding_method = PaddingMethod(core.method())
        return policy

    @property
    def label(self) -> str:
        return self._core.label()

    def inverse(self) -> Padding | None:
        return from_core(self._core.inverse())

    def encode(self) -> dict[str, Any]:
        return self._core.encode()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.encode() == other.encode()

    def __hash__(self) -> int:
        return hash(self.label)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.decode, (self.encode(),)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.label.rstrip(', ')}>"


class DefaultPadding(_BuiltInPadding):
    """MPSNNDefaultPadding: MPS's stock policies."""

    def __init__(self) -> None:
        raise TypeError("use DefaultPadding.with_method(), or subclass Padding for a custom policy")

    @classmethod
    def with_method(cls, method: PaddingMethod | int | str) -> Self:
        bits = member(PaddingMethod, method, "method")
        if bits >> 32:
            raise ValueError(f"a padding method has 32 bits, got {bits:#x}")
        return cls._wrap(BuiltInPadding.with_method(bits))

    @classmethod
    def for_tensorflow_average_pooling(cls) -> Self:
        """TensorFlow's SAME, averaging only the pixels inside the image."""
        return cls.decode({"method": PaddingMethod.CUSTOM | AutoPadding("same").padding_method})

    @classmethod
    def for_tensorflow_average_pooling_valid_only(cls) -> Self:
        return cls.decode({"method": PaddingMethod.CUSTOM | AutoPadding("valid").padding_method})

    @classmethod
    def decode(cls, data: dict[str, Any]) -> Self:
        return cls._wrap(BuiltInPadding.default(data))

    def destination_descriptor(
        self,
        sources: list[ImageDescriptor],
        states: list[ImageDescriptor],
        kernel: Kernel,
        suggested: ImageDescriptor,
    ) -> ImageDescriptor:
        """For custom policies that build on a stock one."""
        if self.padding_method & PaddingMethod.CUSTOM:
            kernel.edge_mode = EdgeMode.CLAMP
        return suggested


class AutoPadding(_BuiltInPadding):
    """TensorFlow's SAME and VALID, and ONNX's SAME_LOWER. `padding="same"` makes one."""

    def __init__(self, mode: Literal["same", "same_lower", "valid"] | str) -> None:
        self._core = BuiltInPadding.auto({"mode": mode})
        self.padding_method = PaddingMethod(self._core.method())

    @classmethod
    def decode(cls, data: dict[str, Any]) -> Self:
        return cls(**data)


class ExplicitPadding(_BuiltInPadding):
    """Pixels on each side, with PyTorch's meaning: one number, a pair, or ((top, bottom), (left, right))."""

    def __init__(
        self, pixels: Pair | Sequence[Sequence[int]], *, ceil_mode: bool = False, count_include_pad: bool = True
    ) -> None:
        sides = np.array(pixels, dtype=object)
        if sides.shape not in {(), (2,), (2, 2)} or not all(_is_count(side) for side in sides.flat):
            raise ValueError(
                'padding must be a policy, "same", "valid", a number of pixels from 0 up, a (height, width) pair '
                f"of them, or ((top, bottom), (left, right)); got {pixels!r}"
            )
        before, after = sides.T if sides.ndim == 2 else (sides, sides)
        self._core = BuiltInPadding.explicit(
            {"before": before, "after": after, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
        )
        self.padding_method = PaddingMethod(self._core.method())

    @classmethod
    def decode(cls, data: dict[str, Any]) -> Self:
        return cls._wrap(BuiltInPadding.explicit(data))


def _is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value >= 0)


def as_policy(padding: PaddingLike, ceil_mode: bool = False, count_include_pad: bool | None = None) -> Padding | None:
    """What a node's `padding=` argument means."""
    options = {"ceil_mode": ceil_mode, "count_include_pad": True if count_include_pad is None else count_include_pad}
    has_options = ceil_mode or count_include_pad is not None
    if padding is None:
        return ExplicitPadding(0, **options) if has_options else None
    if not isinstance(padding, Padding | PaddingMethod | str):
        return ExplicitPadding(padding, **options)
    if has_options:
        raise ValueError(f"ceil_mode and count_include_pad need padding in pixels, got {padding!r}")
    if isinstance(padding, PaddingMethod):
        return DefaultPadding.with_method(padding)
    if isinstance(padding, str):
        if padding.lower() not in {"same", "same_lower", "valid"}:
            raise ValueError(f'padding by name must be "same", "same_lower" or "valid", got {padding!r}')
        return AutoPadding(padding.lower())
    return padding


def to_core(policy: Padding | None) -> object:
    return policy._core if isinstance(policy, _BuiltInPadding) else policy


def from_core(policy: BuiltInPadding | Padding | None) -> Padding | None:
    if not isinstance(policy, BuiltInPadding):
        return policy
    classes = {f"mpsnn.{kind.__name__}": kind for kind in (DefaultPadding, AutoPadding, ExplicitPadding)}
    return classes[policy.class_name()]._wrap(policy)
