"""Weights and statistics."""

import operator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _core
from ._arrays import Array, as_float32, as_real_array


def seed(seed: int) -> None:
    """Seeds the fresh weights and the dropout masks of the nodes that are made from now on."""
    _core.seed(operator.index(seed) % 2**64)


class Parameter:
    """Float32 weights that nodes can share. Every graph over those nodes sees the current value."""

    __slots__ = ("_core",)

    def __init__(self, value: ArrayLike) -> None:
        self._core = _core.Parameter(np.asarray(as_real_array(value), np.float32, "C"))

    @classmethod
    def _wrap(cls, core: _core.Parameter) -> Self:
        parameter = cls.__new__(cls)
        parameter._core = core
        return parameter

    @property
    def value(self) -> Array:
        """A read-only snapshot. Assigning copies an array of the same shape."""
        return self._core.value()

    @value.setter
    def value(self, value: ArrayLike) -> None:
        self._core.assign(as_float32(value))

    @property
    def has_value(self) -> bool:
        """Fresh weights have none until the shape of their node's source is known."""
        return self._core.has_value()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._core.shape()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype, copy=copy)

    def __reduce__(self) -> tuple[type[Self], tuple[Array]]:
        return type(self), (self.value,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parameter) and self._core.id() == other._core.id()

    def __hash__(self) -> int:
        return self._core.id()

    def __repr__(self) -> str:
        return f"<Parameter {self.shape if self.has_value else 'without a value yet'}>"
