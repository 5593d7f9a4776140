"""Turns whatever holds numbers into an array that the core can borrow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._errors import blaming

Array = NDArray[Any]

MAX_RANK = 6
DLPACK_CUDA = 2
UNORM_TYPES: dict[str, np.dtype[Any]] = {"unorm8": np.dtype(np.uint8), "unorm16": np.dtype(np.uint16)}


def as_real_array(value: Any) -> Array:
    """`value` as an array of booleans, integers or floats, without a copy where it is one."""
    # A masked array is an ndarray subclass, and asarray would drop its mask.
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError("a masked array has no value where it is masked; pass array.filled(...)")
    if not isinstance(value, np.ndarray) and (copied := _core.copy_from_gpu(value)) is not None:
        value = copied
    only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    array: Array = np.from_dlpack(value) if only_dlpack else np.asarray(value)
    # Types from outside NumPy, such as bfloat16, count if they widen to a float.
    if array.dtype.kind not in "biuf" and not (array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32)):
        raise TypeError(f"expected real numbers, got {type(value).__name__} with the dtype {array.dtype}")
    if array.ndim > MAX_RANK:
        raise ValueError(f"an array has at most {MAX_RANK} axes, got the shape {array.shape}")
    return array


def dense(array: Array, dtype: Any) -> Array:
    """A C-contiguous, aligned array of `dtype`, copied only if it is not yet one."""
    result: Array = np.require(array, dtype, ["C", "A", "E"])
    return result


def as_float32(value: Any) -> Array:
    return dense(as_real_array(value), np.float32)


def as_source(value: Any, name: str, layout: str, source_format: str) -> Array:
    """Called by the core for each source that it cannot read where it lies."""
    with blaming(name):
        if isinstance(value, _core.ArrayBuffer):
            return _in_layout(value._array, layout)
        array = as_real_array(value)
        if source_format in UNORM_TYPES and array.dtype.kind in "iu":
            return _as_codes(array, source_format)
        is_half = array.dtype.kind == "f" and array.itemsize == 2 and layout != "labels"
        return dense(array, np.float16 if is_half else np.float32)


def _as_codes(array: Array, unorm: str) -> Array:
    dtype = UNORM_TYPES[unorm]
    top = np.iinfo(dtype).max
    if array.dtype.kind == "u" and array.itemsize <= 2 and array.itemsize != dtype.itemsize:
        raise TypeError(f"the format {unorm} takes {dtype}, got {array.dtype}")
    if array.dtype != dtype and array.size and (array.min() < 0 or array.max() > top):
        raise ValueError(f"the format {unorm} takes integers from 0 to {top}, got {array.min()} to {array.max()}")
    return dense(array, dtype)


def _in_layout(nhwc: Array, layout: str) -> Array:
    """An Image's pixels, for a source that may be declared with other axes."""
    if layout == "NCHW":
        return dense(nhwc.transpose(0, 3, 1, 2), nhwc.dtype)
    return nhwc[..., 0] if layout == "NHW" and nhwc.shape[3] == 1 else nhwc


def as_destination(value: Any) -> Any:
    """An array that a run can write its result into."""
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_CUDA:
        return value
    array = value._array if isinstance(value, _core.ArrayBuffer) else value
    if not isinstance(array, np.ndarray):
        raise TypeError(f"out must be an array or an Image, got {type(value).__name__}")
    if not (array.flags.writeable and array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        raise ValueError("out must be writable, C-contiguous, aligned and in native byte order")
    if array.dtype.char not in "feBH":
        raise TypeError(f"out must have the result's dtype, such as float32, got {array.dtype}")
    return np.asarray(array)
