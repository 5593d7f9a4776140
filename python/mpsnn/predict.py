"""Runs a graph over more images than fit in memory at once."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ._arrays import as_real_array
from .graph import Graph
from .image import Image
from .node import ImageNode


def predict(graph: Graph, *sources: Any, batch_size: int = 32, out: Any = None, progress: bool | None = None) -> Any:
    """Runs `graph` on one batch after another, and joins the results.

    A source is anything with a `shape` that can be sliced, such as a np.memmap, and only one batch of it is read at
    a time. `out` takes the result in the same way, or is a sequence with one such array for each result. A graph
    whose sources fix the batch size uses that size. The progress bar shows by default on a terminal or in a notebook.
    """
    if operator.index(batch_size) < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    arrays = list(map(_as_sliceable, graph._ordered(sources)))
    count = _image_count(graph.sources, arrays)
    fixed = max((source.attributes.get("shape") or [-1])[0] for source in graph.sources)
    batch_size = fixed if fixed > 0 else batch_size
    shapes = _result_shapes(graph, arrays, count, fixed if fixed > 0 else None)
    results = None if out is None else _checked_out(out, shapes)

    with tqdm(total=count, unit="image", disable=None if progress is None else not progress) as bar:
        # Even no images take one run, which tells the results' types.
        for start in range(0, max(count, 1), batch_size):
            size = min(batch_size, count - start)
            batch = [array[start : start + size] for array in arrays]
            if size < fixed:
                batch = [np.pad(part, [(0, fixed - size)] + [(0, 0)] * (part.ndim - 1)) for part in batch]
            computed = graph._core.run(batch)
            if results is None:
                results = [np.empty(shape, part.dtype) for shape, part in zip(shapes, computed, strict=True)]
            for result, part in zip(results, computed, strict=True):
                if not np.can_cast(part.dtype, result.dtype, "same_kind"):
                    raise TypeError(f"out has the dtype {result.dtype}, which cannot hold a {part.dtype} result")
                result[start : start + size] = part[:size]
            bar.update(size)
    return graph._unpack(results)


def _is_sliceable(array: object) -> bool:
    return hasattr(array, "shape") and hasattr(array, "__getitem__")


def _as_sliceable(source: object) -> Any:
    if isinstance(source, Image):
        raise TypeError("an Image would lose its layout and format in batches; call the graph on it, or pass an array")
    return source if _is_sliceable(source) else as_real_array(source)


def _image_count(sources: Sequence[ImageNode], arrays: Sequence[Any]) -> int:
    if not arrays or len(arrays) != len(sources):
        raise ValueError(f"predict needs an array for each of the graph's {len(sources)} sources, got {len(arrays)}")
    for source, array in zip(sources, arrays, strict=True):
        # A call would take one image with no batch axis. Here its rows would become the batches.
        rank = {"NHWC": 4, "NCHW": 4, "NHW": 3}.get(source.attributes["layout"], 1)
        if len(array.shape) < rank:
            raise ValueError(f"predict takes images along a first axis, got the shape {tuple(array.shape)}")
    counts = [int(array.shape[0]) for array in arrays]
    if len(set(counts)) > 1:
        raise ValueError(f"the sources must hold equally many images, got {counts}")
    return counts[0]


def _result_shapes(graph: Graph, arrays: Sequence[Any], count: int, fixed: int | None) -> list[tuple[int, ...]]:
    # A result that mixes the images may pass for a batch at one size, but not at two.
    found = set()
    for size in [fixed] if fixed else [1, 2]:
        shapes = graph._core.result_shapes([(size, *array.shape[1:]) for array in arrays])
        found.add(tuple(shape[1:] for shape in shapes))
        if len(found) > 1 or any(shape[:1] != (size,) for shape in shapes):
            raise ValueError(f"predict needs results with a row for each image, but a batch of {size} gives {shapes}")
    return [(count, *shape) for shape in found.pop()]


def _checked_out(out: Any, shapes: list[tuple[int, ...]]) -> list[Any]:
    results = list(out) if isinstance(out, tuple | list) else [out]
    if not all(map(_is_sliceable, results)):
        raise TypeError("out must be an array, or one for each result")
    if (given := [tuple(result.shape) for result in results]) != shapes:
        raise ValueError(f"out must have the shapes {shapes}, got {given}")
    return results
