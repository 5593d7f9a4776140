"""ONNX import and export. It needs the onnx package: pip install 'mpsnn[onnx]'."""

from ._problems import UnsupportedModelError
from .exporter import to_onnx
from .importer import from_onnx

__all__ = ["UnsupportedModelError", "from_onnx", "to_onnx"]
