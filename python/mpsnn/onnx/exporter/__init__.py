"""Nodes to ONNX. Each module of nodes registers its exporters as it is imported."""

from . import elementwise, layout, windows  # noqa: F401
from .walk import to_onnx

__all__ = ["to_onnx"]
