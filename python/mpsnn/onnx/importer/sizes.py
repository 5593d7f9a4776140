"""Sizes that are known only when a graph runs, and how they are written for the core."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TypeAlias

from ...node import ImageNode


@dataclass(frozen=True)
class Extent:
    """(the length of one axis of a node's result + offset) // divisor.

    Adding and dividing keep this form, so a size that went through several strided windows equals the one that an
    exporter computed from the input in one go.
    """

    node: ImageNode
    axis: int
    offset: int = 0
    divisor: int = 1
    is_known_natural: bool = field(default=False, compare=False)

    @property
    def is_natural(self) -> bool:
        # Only a batch can be empty.
        return self.is_known_natural or self.offset >= (-1 if self.axis else 0)


@dataclass(frozen=True, eq=False)
class Formula:
    """An operation of the core's size expressions, such as "({} + {})"."""

    template: str
    operands: tuple[Size, Size]
    is_natural: bool


@dataclass(frozen=True)
class Symbolic:
    """A whole number times unknown factors, each with its power. A reshape cancels these to follow its axes."""

    coefficient: int
    factors: frozenset[tuple[Extent | Formula, int]]


Size: TypeAlias = int | Symbolic


def unknown(factor: Extent | Formula) -> Symbolic:
    return Symbolic(1, frozenset([(factor, 1)]))


def _parts(size: Size) -> tuple[int, Counter[Extent | Formula]]:
    return (size, Counter()) if isinstance(size, int) else (size.coefficient, Counter(dict(size.factors)))


def _joined(coefficient: int, factors: Counter[Extent | Formula]) -> Size:
    return Symbolic(coefficient, frozenset(factors.items())) if coefficient and factors else coefficient


def _extent(size: Size) -> Extent | None:
    return next((factor for factor in _parts(size)[1] if isinstance(factor, Extent) and size == unknown(factor)), None)


def window_count(size: Size, growth: int, stride: int) -> Size | None:
    """ceil((size + growth) / stride), if that can be written simply."""
    count = floor_divide(add(size, growth + stride - 1), stride)
    if isinstance(count, int):
        return max(count, 0)
    extent = _extent(count)
    return unknown(replace(extent, is_known_natural=True)) if extent else size if count == size else None


def is_natural(size: Size) -> bool:
    """Whether it is sure not to be negative."""
    coefficient, factors = _parts(size)
    return coefficient >= 0 and all(factor.is_natural for factor in factors)


def multiply(x: Size, y: Size) -> Size:
    (a, first), (b, second) = _parts(x), _parts(y)
    return _joined(a * b, first + second)


def product(sizes: Iterable[Size]) -> Size:
    one: Size = 1
    return reduce(multiply, sizes, one)


def quotient(x: Size, y: Size) -> Size | None:
    """x / y, if y is sure to divide x."""
    (a, first), (b, second) = _parts(x), _parts(y)
    return _joined(a // b, first - second) if b and a % b == 0 and second <= first else None


def add(x: Size, y: Size) -> Size:
    (a, first), (b, second) = _parts(x), _parts(y)
    if first == second or not a or not b:
        return _joined(a + b, first | second)
    for size, number in ((x, y), (y, x)):
        if isinstance(number, int) and (extent := _extent(size)):
            offset = extent.offset + number * extent.divisor
            return unknown(replace(extent, offset=offset, is_known_natural=extent.is_known_natural and number > 0))
    return unknown(Formula("({} + {})", (x, y), is_natural(x) and is_natural(y)))


def subtract(x: Size, y: Size) -> Size:
    return add(x, multiply(-1, y))


def floor_divide(x: Size, y: Size) -> Size:
    if isinstance(x, int) and isinstance(y, int):
        return x // y
    if isinstance(y, int) and y > 0 and (extent := _extent(x)):
        return unknown(replace(extent, divisor=extent.divisor * y))
    exact = quotient(x, y)
    return unknown(Formula("({} / {})", (x, y), is_natural(x))) if exact is None else exact


def divide(x: Size, y: Size) -> Size:
    """ONNX's division of integers, which rounds toward zero."""
    if is_natural(x):
        return floor_divide(x, y)
    return subtract(floor_divide(maximum(x, 0), y), floor_divide(maximum(multiply(-1, x), 0), y))


def remainder(x: Size, y: Size) -> Size:
    if isinstance(x, int) and isinstance(y, int):
        return x % y
    return unknown(Formula("({} % {})", (x, y), True))


def maximum(x: Size, y: Size) -> Size:
    if isinstance(x, int) and isinstance(y, int):
        return max(x, y)
    return unknown(Formula("max({}, {})", (x, y), is_natural(x) or is_natural(y)))


def minimum(x: Size, y: Size) -> Size:
    if isinstance(x, int) and isinstance(y, int):
        return min(x, y)
    return unknown(Formula("min({}, {})", (x, y), is_natural(x) and is_natural(y)))


def less(x: Size, y: Size) -> Size:
    """1 or 0."""
    return 0 if is_natural(subtract(x, y)) or (is_natural(x) and y == -1) else minimum(maximum(subtract(y, x), 0), 1)


def differ(x: Size, y: Size) -> Size:
    """1 or 0."""
    return 1 if is_natural(x) and isinstance(y, int) and y < 0 else add(less(x, y), less(y, x))


class Writer:
    """Writes sizes as the expressions of a node over `source`, and collects the other nodes that they read."""

    MAX_LENGTH = 4096

    def __init__(self, source: ImageNode, shape: Sequence[Size]) -> None:
        self._nodes = [source]
        self._shape = list(shape)

    @property
    def sized_by(self) -> list[ImageNode]:
        return self._nodes[1:]

    def __call__(self, size: Size) -> int | str:
        if isinstance(size, int):
            return size
        if size in self._shape:
            return f"x0[{self._shape.index(size)}]"
        terms = sorted(self._factor(factor) for factor, power in size.factors for _ in range(power))
        terms = terms if size.coefficient == 1 else [str(size.coefficient), *terms]
        text = terms[0] if len(terms) == 1 else f"({' * '.join(terms)})"
        if len(text) > self.MAX_LENGTH:
            raise ValueError(f"a size takes more than {self.MAX_LENGTH} characters to write")
        return text

    def _factor(self, factor: Extent | Formula) -> str:
        if unknown(factor) in self._shape:
            return str(self(unknown(factor)))
        if isinstance(factor, Formula):
            return factor.template.format(*map(self, factor.operands))
        if (factor.offset, factor.divisor) != (0, 1):
            return f"(({self(unknown(Extent(factor.node, factor.axis)))} + {factor.offset}) / {factor.divisor})"
        if factor.node not in self._nodes:
            self._nodes.append(factor.node)
        return f"x{self._nodes.index(factor.node)}[{factor.axis}]"
