"""Reads a model and the external data that it names."""

import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import external_data_helper, inliner, numpy_helper

from ..._arrays import Array
from ..._errors import wrong_type
from .wire import parse_without_weights

Model = str | os.PathLike[str] | onnx.ModelProto


class ModelFile:
    def __init__(self, model: Model) -> None:
        self._folder: Path | None = None
        self._weights: dict[str, memoryview] = {}
        if isinstance(model, str | os.PathLike):
            self.name, self._folder = os.fspath(model), Path(model).parent.resolve()
            try:
                model, self._weights = parse_without_weights(np.memmap(model, np.uint8, "r").data)
            except (DecodeError, LookupError, ValueError):
                raise ValueError(f"{self.name} is not an ONNX model, or is cut short") from None
        elif isinstance(model, onnx.ModelProto):
            self.name = "the model"
        else:
            raise wrong_type("model", "a path or an onnx.ModelProto", model)
        if not model.graph.output:
            raise ValueError(f"{self.name} is not an ONNX model, or has no outputs")
        self.proto = inliner.inline_local_functions(model) if model.functions else model

    def array(self, tensor: onnx.TensorProto) -> Array:
        if tensor.name in self._weights:
            return np.frombuffer(self._weights[tensor.name], "<f4").reshape(tensor.dims)
        self.load(tensor)
        return numpy_helper.to_array(tensor)

    def load(self, tensor: onnx.TensorProto) -> None:
        """Brings external data into the tensor. It must lie in the model's folder, once links are followed."""
        if not external_data_helper.uses_external_data(tensor):
            return
        location = external_data_helper.ExternalDataInfo(tensor).location
        subject = f"{self.name} keeps the tensor {tensor.name!r} in {location!r}"
        if self._folder is None:
            raise ValueError(f"{subject}; pass the model's path, or load its external data first")
        if not (self._folder / location).resolve().is_relative_to(self._folder):
            raise ValueError(f"{subject}, which lies outside the model's folder")
        try:
            external_data_helper.load_external_data_for_tensor(tensor, str(self._folder))
        except (onnx.checker.ValidationError, ValueError) as error:
            raise ValueError(f"{subject}, which cannot be read: {error}") from None
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
