"""One node of a model, as the function that converts it sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..._arrays import Array
from .sizes import Size, Symbolic
from .tensor import Tensor

Value: TypeAlias = Tensor | Array
"""An array is a constant. With the dtype object, it holds sizes of which some are known only at run time."""

Converter: TypeAlias = "Callable[[Operator], Value | Sequence[Value]]"
_Function = TypeVar("_Function", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
TAKES_INTEGERS: set[str] = set()


def converts(*op_types: str, integers: bool = False) -> Callable[[_Function], _Function]:
    """Registers a converter. It refuses by raising ValueError with what it cannot do."""

    def register(function: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(op_types, function))
        TAKES_INTEGERS.update(op_types if integers else ())
        return function

    return register


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether float32 holds every value of this floating-point type."""
    return dtype.name in {"float32", "float16", "bfloat16"}


@dataclass
class Operator:
    type: str
    opset: int
    inputs: list[Value | None]
    attributes: dict[str, Any]
    output_count: int
    format: Any
    """How the graph stores its images."""
    read: set[str] = field(default_factory=set)
    """The attributes that the converter has taken into account. Any other is refused."""

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return self.attributes.get(name, default)

    def require(self, **allowed: object) -> None:
        """Refuses these attributes unless they are left out or have these values."""
        if wrong := [f"{name}={self.get(name)}" for name, value in allowed.items() if self.get(name, value) != value]:
            raise ValueError(" and ".join(wrong))

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def value(self, index: int) -> Value:
        """A tensor or a constant."""
        value = self._input(index)
        if value.dtype == object:
            raise ValueError(f"an open size as the data of input {index}")
        return value

    def tensor(self, index: int = 0) -> Tensor:
        value = self.value(index)
        return value if isinstance(value, Tensor) else Tensor.constant(value)

    def constant(self, index: int, name: str) -> Array:
        value = self._input(index)
        if isinstance(value, Tensor) or value.dtype == object:
            raise ValueError(f"{name} computed at run time")
        return value.astype(np.float32, copy=False) if is_float(value.dtype) else value

    def optional_constant(self, index: int, name: str) -> Array | None:
        return self.constant(index, name) if self.has(index) else None

    def setting(self, index: int, name: str, default: Any = None) -> Any:
        """What older opsets hold in an attribute, and newer ones in an input."""
        return self.constant(index, name).tolist() if self.has(index) else self.get(name, default)

    def number(self, index: int, name: str, default: float) -> float:
        return float(np.asarray(self.setting(index, name, default)).item())

    def sizes(self, index: int, name: str) -> list[Size]:
        """Like `setting`, for integers that may follow from the sizes of the inputs."""
        value = self._input(index) if self.has(index) else np.array(self.get(name, []), np.int64)
        if isinstance(value, Tensor) or not all(isinstance(size, int | Symbolic) for size in value.ravel().tolist()):
            raise ValueError(f"{name} computed at run time")
        return list(value.ravel().tolist())

    def _input(self, index: int) -> Value:
        value = self.inputs[index] if self.has(index) else None
        if value is None:
            raise ValueError(f"input {index} left out")
        return value
