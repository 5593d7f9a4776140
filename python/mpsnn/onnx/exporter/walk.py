"""Walks a graph's filters, and writes the model."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ... import __version__, _core
from ..._arrays import UNORM_TYPES
from ...graph import Graph
from ...node import FilterNode, ImageNode
from .._problems import Problems, UnsupportedModelError
from .builder import EXPORTERS, NCHW, NHWC, Builder, NeedsShapesError, Site, Value
from .placement import Recorded, is_custom
from .windows import with_moved_source

OPSET = 21
_IMAGE_AXES = {
    "NHWC": "batch height width channels",
    "NCHW": "batch channels height width",
    "NHW": "batch height width",
}


def to_onnx(graph: Graph, path: str | os.PathLike[str], *shapes: Any) -> None:
    """Writes an inference graph as an ONNX model that takes and returns the same batches, in float32.

    Sizes stay open unless the sources declare them, or `shapes` fixes them, with -1 for an open batch.
    Raises UnsupportedModelError, which lists everything that cannot be exported exactly.
    """
    if graph.options["training"]:
        raise UnsupportedModelError("only an inference graph can be exported; use graph.copy(training=False)")
    model = _Walk(graph, graph._shapes(shapes) if shapes else None).model()
    # A failure leaves any earlier file whole.
    path = Path(path).resolve()
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not an ordinary file")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(model.SerializeToString())
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _declared_shape(source: ImageNode) -> list[int] | None:
    """With -1 for each open size. None if even the rank is open."""
    declared = source.attributes
    if declared["layout"] not in _IMAGE_AXES:
        return declared.get("shape")
    return [declared.get(name, -1) for name in _IMAGE_AXES[declared["layout"]].split()]


class _Walk:
    def __init__(self, graph: Graph, shapes: Sequence[Sequence[int]] | None) -> None:
        self.add = Builder()
        self.problems = Problems()
        self.values: dict[ImageNode, Value] = {}
        declared = [_declared_shape(source) for source in graph.sources]
        self.declared = declared if shapes is None else [list(shape) for shape in shapes]
        if shapes is not None and any(min(shape[1:], default=0) < 0 for shape in shapes):
            raise ValueError(f"only the batch can be left open, got the shapes {list(shapes)}")
        is_sized = all(shape is not None and -1 not in shape[1:] for shape in self.declared)
        sample = [tuple(abs(size) for size in shape or ()) for shape in self.declared] if is_sized else None
        if sample is not None:
            graph._core.result_shapes(sample)  # Fresh weights get their values here, so that the copy has the same.

        # The copy's nodes are as they were when the graph was made, and are ours to change.
        copy = graph.copy(device="cpu")
        for node in copy.nodes:
            if is_custom(node.padding_policy):
                node.padding_policy = Recorded(node.padding_policy)
        self.graph = Graph(copy.results, sources=copy.sources, device="cpu", format=graph.options["format"])
        self.sources, self.nodes = self.graph.sources, self.graph.nodes
        self.reports: dict[ImageNode, _core.NodeReport] = {}
        self.shapes: dict[ImageNode, tuple[int, ...]] = {}
        if sample is not None:
            self.reports = dict(zip(self.nodes, _core.report_filters(self.graph._core, sample), strict=True))
            self.shapes = {node: report.shape for node, report in self.reports.items()}
            self.shapes.update(zip(self.sources, map(_as_nhwc, self.sources, sample), strict=True))

    def model(self) -> onnx.ModelProto:
        names = [self.add.unique(source.label or "input") for source in self.sources]
        results = [(result, self.add.unique(result.label or "output")) for result in self.graph.results]
        inputs = list(map(self._input, self.sources, names, self.declared))
        for index, node in enumerate(self.nodes):
            self.add.scope = node.label or f"{node.kind}#{index}"
            try:
                self._convert(node)
            except ValueError as error:
                self.problems.add(type(node).__name__, str(error), node.label or f"#{index}")
                # A stand-in lets the nodes after it be checked too.
                rank = len(self.shapes.get(node, NHWC))
                self.values[node] = Value("refused", tuple(range(rank)))
        self.problems.raise_any("cannot export the graph")

        outputs = [self._output(result, name) for result, name in results]
        graph = helper.make_graph(self.add.nodes, "mpsnn", inputs, outputs, self.add.initializers)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(
            graph, opset_imports=opsets, producer_name="mpsnn", producer_version=__version__
        )

    def _convert(self, node: FilterNode) -> None:
        if node.kind not in EXPORTERS:
            raise ValueError("the node itself")
        if node.format is not None and node.format.name.lower() in UNORM_TYPES:
            raise ValueError(f"a result stored as {node.format.name.lower()}")
        report = self.reports.get(node)
        site = Site(
            node,
            node.attributes,
            [self.values[source] for source in node.sources],
            [self.shapes[source] for source in node.sources] if report else None,
            report.shape if report else None,
            report.window if report else None,
        )
        start = len(self.add.nodes)
        self.values[node] = value = EXPORTERS[node.kind](self.add, with_moved_source(self.add, site))
        # The operator that gives the result takes the label, so that an import finds it under the same name.
        for operator in self.add.nodes[start:]:
            if node.label and isinstance(value.data, str) and value.data in operator.output:
                operator.name = self.add.unique(node.label, of_node=True)

    def _input(self, source: ImageNode, name: str, shape: list[int] | None) -> onnx.ValueInfoProto:
        self.add.scope, layout = name, source.attributes["layout"]
        axis_names = _IMAGE_AXES.get(layout, "batch").split()
        if shape is None:
            self.problems.add("a source", str(NeedsShapesError("no declared shape")), name)
            shape = [-1] * 4
        if layout in _IMAGE_AXES and len(shape) != len(axis_names):
            raise ValueError(f"an exported model takes a batch, so {name} needs {len(axis_names)} axes, got {shape}")
        x, dtype = name, UNORM_TYPES.get(source.format.name.lower() if source.format else "", np.dtype(np.float32))
        if dtype.kind == "u":
            x = self.add("Div", self.add("Cast", x, to=onnx.TensorProto.FLOAT), float(np.iinfo(dtype).max))
        if layout == "NHW":
            self.values[source] = Value(self.add("Unsqueeze", x, [1]), NCHW)
        else:
            self.values[source] = Value(x, NCHW if layout == "NCHW" else tuple(range(len(shape))))
        # Equal names promise equal sizes, which several sources need not have.
        prefix = f"{name}." if len(self.sources) > 1 else ""
        axis_names += [f"axis{axis}" for axis in range(len(axis_names), len(shape))]
        sizes = [prefix + axis_names[axis] if size < 0 else int(size) for axis, size in enumerate(shape)]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), sizes)

    def _output(self, result: ImageNode, name: str) -> onnx.ValueInfoProto:
        x, layout = self.values[result], self.sources[0].attributes["layout"] if self.sources else "NHWC"
        self.add.scope, rank = name, x.rank
        y = self.add.arranged(x, NCHW if layout == "NCHW" and rank == 4 else tuple(range(rank)))
        if layout == "NHW" and rank == 4:
            channels = self.shapes[result][3] if self.shapes else result.channels
            if channels is None:
                raise UnsupportedModelError(
                    f"cannot export {name}: {NeedsShapesError('an unknown number of channels')}"
                )
            y, rank = (self.add("Squeeze", y, [3]), 3) if channels == 1 else (y, 4)
        self.add("Identity", y, output=name)
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * rank)


def _as_nhwc(source: ImageNode, shape: tuple[int, ...]) -> tuple[int, ...]:
    layout = source.attributes["layout"]
    return (*shape[:1], *shape[2:], *shape[1:2]) if layout == "NCHW" else (*shape, 1) if layout == "NHW" else shape
