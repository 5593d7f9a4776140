"""ONNX to nodes. Each module of operators registers its converters as it is imported."""

from . import elementwise, folding, layout, reductions, resize, windows  # noqa: F401
from .walk import from_onnx

__all__ = ["from_onnx"]
