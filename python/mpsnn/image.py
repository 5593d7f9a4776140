"""MPSImage and MPSImageDescriptor, over NumPy's memory."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _core
from ._arrays import Array, as_real_array, dense
from ._errors import blaming
from .enums import ChannelFormat, CPUCacheMode, PixelFormat, StorageMode, TextureUsage, member

_FORMATS = {
    "B": ChannelFormat.UNORM8,
    "H": ChannelFormat.UNORM16,
    "e": ChannelFormat.FLOAT16,
    "f": ChannelFormat.FLOAT32,
}
_ENUMS: dict[str, Any] = {
    "channel_format": ChannelFormat,
    "usage": TextureUsage,
    "cpu_cache_mode": CPUCacheMode,
    "storage_mode": StorageMode,
}


def empty(shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
    """An uninitialized array in whole pages, which Metal can wrap without a copy."""
    channel_format = _FORMATS.get(np.dtype(dtype).char)
    if channel_format is None:
        raise TypeError(f"dtype must be float32, float16, uint8 or uint16, got {np.dtype(dtype)}")
    return _core.empty([operator.index(size) for size in np.atleast_1d(shape)], channel_format)


@dataclass(slots=True)
class ImageDescriptor:
    """The size and format of an image. The last three fields describe a Metal texture and change no result."""

    channel_format: ChannelFormat | str = ChannelFormat.FLOAT32
    width: int = 1
    height: int = 1
    feature_channels: int = 1
    number_of_images: int = 1
    usage: TextureUsage | str = TextureUsage.SHADER_READ | TextureUsage.SHADER_WRITE
    cpu_cache_mode: CPUCacheMode | str = CPUCacheMode.DEFAULT_CACHE
    storage_mode: StorageMode | str = StorageMode.SHARED

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ENUMS:
            value = member(_ENUMS[name], value, name)
        elif name in self.__dataclass_fields__:
            with blaming(name):
                value = operator.index(value)
            if value < 0:
                raise ValueError(f"{name} cannot be negative, got {value}")
        object.__setattr__(self, name, value)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """(N, H, W, C)."""
        return self.number_of_images, self.height, self.width, self.feature_channels

    @property
    def pixel_format(self) -> PixelFormat:
        """The format of the texture that would hold the image: R, RG, or RGBA from three channels up."""
        return PixelFormat(_core.pixel_format(int(self.channel_format), self.feature_channels))


class Image(_core.ArrayBuffer):
    """A batch of NHWC images that shares its memory with NumPy, through `__array__`, a buffer or DLPack.

    From a descriptor it allocates zeros. From an array, (N, H, W, C), (H, W, C) or (H, W), it borrows the memory
    if that is contiguous float32, float16, uint8 or uint16, and otherwise converts once. In an Image, uint8 and
    uint16 are unorm: they mean 0 to 1.
    """

    def __init__(self, source: ImageDescriptor | ArrayLike) -> None:
        with blaming("Image"):
            if isinstance(source, ImageDescriptor):
                array = _core.empty(source.shape, int(source.channel_format))
                array.fill(0)
                self._descriptor = replace(source)
            else:
                array = _as_batch(as_real_array(source))
                count, height, width, channels = array.shape
                self._descriptor = ImageDescriptor(_FORMATS[array.dtype.char], width, height, channels, count)
            if 0 in array.shape[1:]:
                raise ValueError(f"needs at least one pixel and one channel, got the shape {array.shape}")
        super().__init__(array)

    @property
    def descriptor(self) -> ImageDescriptor:
        """A copy: an image cannot change its size or format."""
        return replace(self._descriptor)

    width = property(lambda self: self._descriptor.width)
    height = property(lambda self: self._descriptor.height)
    feature_channels = property(lambda self: self._descriptor.feature_channels)
    number_of_images = property(lambda self: self._descriptor.number_of_images)
    channel_format = property(lambda self: self._descriptor.channel_format)
    pixel_format = property(lambda self: self._descriptor.pixel_format)
    usage = property(lambda self: self._descriptor.usage)
    shape = property(lambda self: self._descriptor.shape)

    def numpy(self) -> Array:
        """The pixels, (N, H, W, C), without a copy."""
        return self._array.view()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Image, (self._array,)

    def __repr__(self) -> str:
        return f"<Image {self.shape} {self.channel_format.name.lower()}>"


def _as_batch(array: Array) -> Array:
    if not 2 <= array.ndim <= 4:
        raise ValueError(f"expected (N, H, W, C), (H, W, C) or (H, W), got the shape {array.shape}")
    pixels = dense(array, array.dtype.char if array.dtype.char in _FORMATS else np.float32)
    return pixels[None, ..., None] if array.ndim == 2 else pixels[None] if array.ndim == 3 else pixels.view()
