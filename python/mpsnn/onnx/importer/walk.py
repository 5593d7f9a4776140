"""Walks a model's nodes, and gathers whatever cannot be converted into one error."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import onnx
from onnx import helper

from ..._calling import GraphOptions
from ...graph import Graph
from ...node import ImageNode
from .._problems import Problems, UnsupportedModelError
from . import folding
from .operator import CONVERTERS, TAKES_INTEGERS, Operator, Value, is_float
from .reading import Model, ModelFile
from .tensor import Tensor, plain

FIRST_OPSET = 7
_STANDARD_DOMAINS = {"", "ai.onnx"}
# What converting a malformed node raises, beside a converter's own refusal.
_FAILURES = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, onnx.shape_inference.InferenceError)


def from_onnx(
    model: Model, *, shapes: Mapping[str, Sequence[int]] | None = None, **options: Unpack[GraphOptions]
) -> Graph:
    """A graph that takes and returns what the model does, from a path or a ModelProto.

    `shapes` replaces the declared shapes of inputs by name, with -1 for an open size. `options` are Graph's.
    Raises UnsupportedModelError, which lists everything that cannot be imported exactly.
    """
    walk = _Walk(ModelFile(model), options.get("format", "float32"))
    sources = walk.read_inputs(dict(shapes or {}))
    walk.convert(walk.file.proto.graph)
    results = walk.read_outputs()
    walk.problems.raise_any(f"cannot import {walk.file.name}")

    graph = Graph(results[0] if len(results) == 1 else results, sources=sources, **options)
    declared = [source.attributes["shape"] for source in sources]
    if not any(-1 in shape for shape in declared):
        graph.result_shapes(*declared)  # Sizes that do not fit together are then an error now, not in the first run.
    return graph


class _Walk:
    def __init__(self, file: ModelFile, format: Any) -> None:
        self.file = file
        self.problems = Problems()
        self._format = format
        self._values: dict[str, Value] = {}
        self._labels: set[str] = set()
        self._lost: set[str] = set()
        """Tensors whose node was refused. Those in `_values` have a stand-in, so that their readers are checked too."""
        versions = [entry.version for entry in file.proto.opset_import if entry.domain in _STANDARD_DOMAINS]
        self._opset = versions[0] if versions else FIRST_OPSET
        last = onnx.defs.onnx_opset_version()
        if not FIRST_OPSET <= self._opset <= last:
            raise UnsupportedModelError(f"{file.name} has opset {self._opset}; it must be {FIRST_OPSET} to {last}")

    def read_inputs(self, shapes: dict[str, Sequence[int]]) -> list[ImageNode]:
        graph = self.file.proto.graph
        # Old models also list their weights as inputs.
        weights = {tensor.name for tensor in graph.initializer}
        inputs = {info.name: info for info in graph.input if info.name not in weights}
        if unknown := shapes.keys() - inputs.keys():
            raise ValueError(f"shapes names {min(unknown)!r}, but the model's inputs are {list(inputs)}")
        sources = []
        for name, info in inputs.items():
            try:
                source = _as_source(info, shapes.get(name))
                self._values[name] = source
                if not is_float(source.dtype) and not (source.dtype.kind in "biu" and source.dtype.itemsize <= 2):
                    raise ValueError(f"the type {source.dtype}, which float32 does not hold exactly")
                sources.append(self._labelled(source.node, name))
            except ValueError as error:
                self.problems.add("an input", str(error), name)
                self._lost.add(name)
                self._values.pop(name, None)
        return sources

    def read_outputs(self) -> list[ImageNode]:
        results = []
        for name in (info.name for info in self.file.proto.graph.output if info.name not in self._lost):
            try:
                x = Operator("", self._opset, [self._value(name)], {}, 1, self._format).tensor()
                if not is_float(x.dtype) and x.dtype.kind not in "biu" and x.dtype != np.float64:
                    raise ValueError(f"the type {x.dtype}")
                results.append(self._labelled(x.arranged(plain(x.rank)), name))
            except _FAILURES as error:
                self.problems.add("an output", str(error), name)
        return results

    def convert(self, graph: onnx.GraphProto) -> None:
        live, needed = _live_nodes(graph)
        for tensor in graph.initializer:
            if tensor.name in needed:
                self._values[tensor.name] = self.file.array(tensor)
        for node in live:
            for attribute in node.attribute:
                for tensor in (attribute.t, attribute.sparse_tensor.values, attribute.sparse_tensor.indices):
                    self.file.load(tensor)
            name = node.name or node.output[0]
            try:
                outputs = self._outputs(node)
            except _FAILURES as error:
                # A stand-in is never a constant, so that complaint may only follow from an earlier one.
                if not (self._lost.intersection(node.input[1:]) and str(error).endswith("at run time")):
                    self.problems.add(f"{node.domain} {node.op_type}".strip(), str(error), name)
                outputs = None
            for index, output in enumerate(node.output):
                if outputs is not None and index < len(outputs):
                    self._values[output] = value = outputs[index]
                    if isinstance(value, Tensor):
                        self._labelled(value.node, output if index or node.op_type == "Split" else name)
                elif output in needed:
                    if outputs is not None:
                        self.problems.add(node.op_type, f"its output {index}", name)
                    self._stand_in(output)

    def _outputs(self, node: onnx.NodeProto) -> Sequence[Value] | None:
        """None if an earlier refusal leaves too little to check the node with."""
        is_standard = node.domain in _STANDARD_DOMAINS
        is_known = is_standard and (node.op_type in CONVERTERS or node.op_type == "If")
        if any(name in self._lost and name not in self._values for name in node.input):
            if not is_known and node.op_type not in folding.SHAPE_OPERATORS:
                raise ValueError("the operator itself")
            return None
        inputs = [self._value(name) if name else None for name in node.input]
        attributes = {attribute.name: _plain_value(attribute) for attribute in node.attribute}
        op = Operator(node.op_type, self._opset, inputs, attributes, len(node.output), self._format)
        given = [value for value in inputs if value is not None]
        if is_known:
            _check_against_schema(op)

        if is_standard and op.type == "If":
            branch = op.get("then_branch" if op.constant(0, "a condition").item() else "else_branch")
            self.convert(branch)
            names = [info.name for info in branch.output]
            return None if self._lost.intersection(names) else [self._value(name) for name in names]
        if is_standard and folding.is_foldable(op.type) and not any(isinstance(value, Tensor) for value in given):
            if any(value.dtype == object for value in given):
                return folding.evaluate_sizes(node, op)
            return folding.evaluate(node, inputs, self._opset)
        if not is_known:
            raise ValueError("the operator itself")

        for tensor in (value for value in given if isinstance(value, Tensor)):
            if not is_float(tensor.dtype) and op.type not in TAKES_INTEGERS:
                raise ValueError(f"an operand of the type {tensor.dtype}")
        outputs = CONVERTERS[op.type](op)
        if unread := attributes.keys() - op.read:
            raise ValueError(f"the attribute {', '.join(sorted(unread))}")
        return outputs if isinstance(outputs, Sequence) else [outputs]

    def _value(self, name: str) -> Value:
        if name not in self._values:
            raise ValueError(f"the tensor {name!r}, which no dense initializer or earlier node gives")
        return self._values[name]

    def _labelled(self, node: ImageNode, name: str) -> ImageNode:
        if not node.label:
            label, count = name, 1
            while label in self._labels:
                count += 1
                label = f"{name}#{count}"
            self._labels.add(label)
            node.label = label
        return node

    def _stand_in(self, name: str) -> None:
        self._lost.add(name)
        with suppress(KeyError, ValueError):
            tensor = _as_source(self._inferred_types[name], None)
            if is_float(tensor.dtype):
                self._values[name] = tensor

    @cached_property
    def _inferred_types(self) -> dict[str, onnx.ValueInfoProto]:
        graph = self.file.proto.graph
        with suppress(ValueError, onnx.shape_inference.InferenceError):
            graph = onnx.shape_inference.infer_shapes(self.file.proto).graph
        return {info.name: info for info in [*graph.value_info, *graph.output]}


def _as_source(info: onnx.ValueInfoProto, shape: Sequence[int] | None) -> Tensor:
    declared = info.type.tensor_type
    if not declared.elem_type:
        raise ValueError("a type that is not a tensor")
    if shape is None:
        if not declared.HasField("shape"):
            raise ValueError("no declared shape; pass shapes={name: shape}")
        shape = [max(axis.dim_value, -1) if axis.HasField("dim_value") else -1 for axis in declared.shape.dim]
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(declared.elem_type))
    node = ImageNode(layout="plain", shape=shape)
    return Tensor.of(node, plain(len(shape)), [None if size < 0 else int(size) for size in shape], dtype)


def _check_against_schema(op: Operator) -> None:
    if not onnx.defs.has(op.type, op.opset):
        raise ValueError(f"the operator in opset {op.opset}")
    declared = onnx.defs.get_schema(op.type, op.opset).attributes
    if missing := [name for name, attribute in declared.items() if attribute.required and name not in op.attributes]:
        raise ValueError(f"the attribute {', '.join(missing)} left out")


def _plain_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _reads(node: onnx.NodeProto) -> Iterable[str]:
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (info.name for info in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def _live_nodes(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the outputs depend on, and the tensors that are read."""
    needed = {info.name for info in graph.output}
    live = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(_reads(node))
            live.append(node)
    return live[::-1], needed
