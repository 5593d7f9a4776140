"""MPSNNGraph."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Self, Unpack

from . import _core, _files
from ._arrays import as_destination
from ._calling import GraphOptions, SourceOrder, Step, as_steps, core_nodes, core_options
from ._errors import wrong_type
from .node import FilterNode, ImageNode, wrap, wrap_filter
from .padding import Padding
from .parameter import Parameter

if TYPE_CHECKING:
    from concurrent.futures import Future

    import graphviz

    from ._run_queue import RunQueue
    from .inspection import Profile, Summary

_queue_lock = threading.Lock()


class Graph:
    """Runs the nodes behind `results` on NumPy arrays of any size.

    It snapshots everything about its nodes but their weights. One result gives an array, and a list of them a
    tuple. Several sources are passed as one dict by label, or by position once `sources` has named their order.
    Runs release the GIL, and threads can share a graph.
    """

    def __init__(
        self,
        results: ImageNode | Iterable[ImageNode],
        *,
        sources: Iterable[ImageNode] | None = None,
        **options: Unpack[GraphOptions],
    ) -> None:
        core = _core.Graph(core_nodes(results, "a result"), core_nodes(sources, "a source"), core_options(options))
        self._adopt(core, returns_tuple=not isinstance(results, ImageNode))

    def _adopt(self, core: _core.Graph, returns_tuple: bool) -> Self:
        self._core = core
        self._returns_tuple = returns_tuple
        self._unpack: Any = tuple if returns_tuple else itemgetter(0)
        self._ordered = SourceOrder(core).arrange
        self._queue: RunQueue | None = None
        return self

    def __call__(self, *sources: Any, out: Any = None) -> Any:
        """Runs the graph. `out` is an array to write the result into, or one for each result."""
        if out is None:
            return self._unpack(self._core.run(self._ordered(sources)))
        arrays = out if isinstance(out, tuple | list) else [out]
        if not arrays:
            raise ValueError("out must hold an array for each result, got none")
        self._core.run_into(self._ordered(sources), [as_destination(array) for array in arrays])
        return self._unpack(arrays)

    def execute_async(self, *sources: Any, copy: bool = True) -> Future[Any]:
        """Starts a run. Runs complete in order, and this blocks while four are unfinished.

        With `copy=False` the sources are borrowed, and must not change until the future is done.
        """
        from ._run_queue import RunQueue

        with _queue_lock:
            # A forked child does not have its parent's threads.
            if self._queue is None or self._queue.process != os.getpid():
                self._queue = RunQueue()
        return self._queue.submit(lambda: self._core.submit(self._ordered(sources), copy), self._unpack)

    def result_shapes(self, *shapes: Any) -> list[tuple[int, ...]]:
        """The shape of each result for sources of these shapes, passed as a call passes arrays."""
        return self._core.result_shapes(self._shapes(shapes))

    def steps(self, *shapes: Any) -> list[Step]:
        """What runs for sources of these shapes, after fusion."""
        return as_steps(self._core.steps(self._shapes(shapes)), self._core.nodes())

    def _shapes(self, shapes: Sequence[Any]) -> Sequence[Sequence[int]]:
        ordered = self._ordered(shapes)
        for shape in ordered:
            if not isinstance(shape, Sequence) or not all(hasattr(size, "__index__") for size in shape):
                raise wrong_type("a shape", "a sequence of integers", shape)
        return ordered

    @property
    def nodes(self) -> list[FilterNode]:
        """The filters, each after its sources."""
        return [wrap_filter(node) for node in self._core.nodes()]

    @property
    def sources(self) -> list[ImageNode]:
        return [wrap(node) for node in self._core.sources()]

    @property
    def results(self) -> list[ImageNode]:
        return [wrap(node) for node in self._core.results()]

    @property
    def parameters(self) -> list[Parameter]:
        """The weights and statistics of the filters, each once."""
        return [Parameter._wrap(parameter) for parameter in self._core.parameters()]

    @property
    def device(self) -> str:
        """The device in use."""
        return self._core.device()

    @property
    def options(self) -> dict[str, Any]:
        """The options that the graph was made with, defaults included."""
        return self._core.options()

    def __getitem__(self, label: str) -> ImageNode:
        """The one source or filter with this label."""
        if not isinstance(label, str):
            raise wrong_type("a label", "a string", label)
        try:
            return wrap(self._core.find(label))
        except ValueError as error:
            raise KeyError(str(error)) from None

    def copy(self, **options: Unpack[GraphOptions]) -> Graph:
        """A graph over new nodes with their own weights. `options` replace this one's."""
        core = self._core.copy(core_options({**self.options, **options}))
        return Graph.__new__(Graph)._adopt(core, self._returns_tuple)

    def save(self, path: _files.PathLike) -> None:
        """Writes a model file, which `mpsnn.load` and C++ read. A failure leaves the file that was there whole."""
        _files.write(self._core, path, self._returns_tuple)

    # The modules behind these are imported on first use, so that `import mpsnn` loads only NumPy.

    def predict(self, *sources: Any, batch_size: int = 32, out: Any = None, progress: bool | None = None) -> Any:
        """Runs one batch after another, so that the sources and `out` may be larger than memory, as a np.memmap is."""
        from .predict import predict

        return predict(self, *sources, batch_size=batch_size, out=out, progress=progress)

    def to_onnx(self, path: _files.PathLike, *shapes: Any) -> None:
        """Writes an ONNX file for inference. `shapes`, passed as for `result_shapes`, fix the sources' sizes."""
        from .onnx import to_onnx

        to_onnx(self, path, *shapes)

    def summary(self, *shapes: Any) -> Summary:
        """A table of each node's shape, padding, parameters and operations, and of what was fused."""
        from .inspection import summary

        return summary(self, *shapes)

    def profile(self, *sources: Any) -> Profile:
        """A table of each step's time and GFLOP/s."""
        from .inspection import profile

        return profile(self, *sources)

    def picture(self, *shapes: Any) -> graphviz.Digraph:
        """The nodes as a Graphviz picture. It needs the `plot` extra."""
        from .inspection import picture

        return picture(self, *shapes)

    def _repr_svg_(self) -> str | None:
        from .inspection import notebook_svg

        return notebook_svg(self)

    def __getstate__(self) -> _files.Pickled:
        return _files.Pickled.of(self._core, self._returns_tuple)

    def __setstate__(self, state: _files.Pickled) -> None:
        self._adopt(*state.graph())

    def __repr__(self) -> str:
        return f"<Graph of {len(self._core.nodes())} filters on {self.device}>"


def load(
    path: _files.PathLike, *, allowed_classes: Iterable[type[Padding]] = (), **options: Unpack[GraphOptions]
) -> Graph:
    """Reads what `Graph.save` wrote. `options` replace the file's format and training mode, and choose the device.

    Loading imports and runs nothing, so a custom padding policy's class must be among `allowed_classes`.
    """
    loaded = _core.read_graph(_files.core_path(path), *_files.load_arguments(allowed_classes, options))
    return Graph.__new__(Graph)._adopt(*loaded)
