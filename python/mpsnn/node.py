"""The three kinds of node that a network is made of: images, filters and states."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from . import _core
from ._arrays import Array
from ._errors import blaming, wrong_type
from .enums import ChannelFormat, member
from .padding import Padding, PaddingLike, as_policy, from_core, to_core
from .parameter import Parameter

Weights: TypeAlias = ArrayLike | Parameter
Operand: TypeAlias = "ImageNode | Weights"
NodeHandler: TypeAlias = "Callable[[FilterNode, FilterNode | None, ImageNode, ImageNode], object]"

_Value = TypeVar("_Value")

# The core owns the nodes. This only lets a node that Python still holds come back as the same object.
_handles: weakref.WeakValueDictionary[int, ImageNode] = weakref.WeakValueDictionary()


class ImageNode:
    """MPSNNImageNode. Made directly, it is a source of a graph; every filter is also its own result image.

    `layout` says how a source array's axes are read. "plain" takes an array of any rank as it is, and may declare
    a `shape` with -1 for open sizes. "labels" is for a loss's labels and weights.
    Operators make arithmetic nodes, with scalars and (C,) arrays as constants.
    """

    __array_ufunc__ = None  # So that `array - node` comes here rather than to NumPy.

    def __init__(
        self,
        label: str = "",
        *,
        layout: Literal["NHWC", "NCHW", "NHW", "plain", "labels"] = "NHWC",
        channels: int | None = None,
        height: int | None = None,
        width: int | None = None,
        format: ChannelFormat | str | None = None,
        shape: Sequence[int] | None = None,
    ) -> None:
        declared = {"layout": layout, "channels": channels, "height": height, "width": width, "shape": shape}
        self._adopt(_core.Node("Source", [], declared, {}, None, _checked_label(label)))
        self.format = format

    def _adopt(self, core: _core.Node) -> None:
        self._core = core
        _handles[core.id()] = self

    def __setattr__(self, name: str, value: object) -> None:
        # Otherwise a misspelt or fixed setting would be taken, and do nothing. A user's subclass may add its own.
        if not (name.startswith("_") or hasattr(type(self), name)) and type(self).__module__.startswith("mpsnn."):
            raise AttributeError(f"{self._core.name()} has no property {name} that can be assigned")
        super().__setattr__(name, value)

    @property
    def label(self) -> str:
        return self._core.label

    @label.setter
    def label(self, label: str) -> None:
        self._core.label = _checked_label(label)

    @property
    def format(self) -> ChannelFormat | None:
        """How a result is stored, or how a source's integers are read. None leaves it to the graph."""
        return ChannelFormat(self._core.format) if self._core.format else None

    @format.setter
    def format(self, format: ChannelFormat | str | None) -> None:
        with blaming(self._core.name()):
            self._core.format = 0 if format is None else member(ChannelFormat, format, "format")

    @property
    def stop_gradient(self) -> bool:
        """Training passes no gradient back through this image."""
        return self._core.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._core.stop_gradient = stop

    @property
    def channels(self) -> int | None:
        """The channel count, where declarations and weights fix it."""
        return self._core.channels()

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of the node's settings as plain data, with every default filled in."""
        return self._core.attributes()

    def __add__(self, other: Operand) -> FilterNode:
        return _classes["Addition"](self, other)

    def __radd__(self, other: Operand) -> FilterNode:
        return _classes["Addition"](self, other)

    def __sub__(self, other: Operand) -> FilterNode:
        return _classes["Subtraction"](self, other)

    def __rsub__(self, other: Operand) -> FilterNode:
        return _classes["Addition"](self, other, primary_scale=-1)

    def __mul__(self, other: Operand) -> FilterNode:
        return _classes["Multiplication"](self, other)

    def __rmul__(self, other: Operand) -> FilterNode:
        return _classes["Multiplication"](self, other)

    def __truediv__(self, other: Operand) -> FilterNode:
        return _classes["Division"](self, other)

    def __rtruediv__(self, other: Operand) -> FilterNode:
        return _classes["Division"](other, self)

    def __neg__(self) -> FilterNode:
        return _classes["NeuronLinear"](self, a=-1)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}{f' {self.label!r}' if self.label else ''}>"


@dataclass(frozen=True)
class StateNode:
    """MPSNNStateNode: links a gradient node to the forward filter that it differentiates."""

    filter: FilterNode


class FilterNode(ImageNode):
    """MPSNNFilterNode: one stage of a network. It stands for its result image wherever one is wanted."""

    _kind: ClassVar[str | None] = None

    def __init__(self) -> None:
        raise TypeError(f"{type(self).__name__} is abstract: make one of its subclasses")

    def __init_subclass__(cls, abstract: bool = False) -> None:
        # A class of the library is named after the core's kind of node. A user's subclass keeps its parent's.
        if cls.__module__.startswith("mpsnn."):
            cls._kind = None if abstract else cls.__name__.removesuffix("Node")
            _classes[cls.__name__.removesuffix("Node")] = cls

    def _build(
        self,
        sources: Iterable[object],
        label: str,
        attributes: Mapping[str, object] | None = None,
        parameters: Mapping[str, Weights | None] | None = None,
        padding: PaddingLike = None,
    ) -> None:
        if self._kind is None:
            FilterNode.__init__(self)
        assert self._kind is not None
        with self._blame(label):
            cores = [core_of(source, "a source") for source in sources]
            given = {key: _as_parameter(value, key) for key, value in (parameters or {}).items() if value is not None}
            policy = to_core(as_policy(padding))
            _checked_label(label)
        self._adopt(_core.Node(self._kind, cores, dict(attributes or {}), given, policy, label))

    def _blame(self, label: str) -> Any:
        return blaming(f'{type(self).__name__} "{label}"' if label else type(self).__name__)

    @property
    def kind(self) -> str:
        """The class name without "Node", as model files hold it."""
        return self._core.kind()

    @property
    def sources(self) -> list[ImageNode]:
        return [wrap(source) for source in self._core.sources()]

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The node's weights and statistics by name, to share with another node or to differentiate."""
        return {key: Parameter._wrap(core) for key, core in self._core.parameters().items()}

    @property
    def result_image(self) -> ImageNode:
        return self

    @property
    def result_state(self) -> StateNode | None:
        """None for a filter that has no gradient filter."""
        return StateNode(self) if self._core.has_state() else None

    @property
    def result_states(self) -> list[StateNode]:
        return [StateNode(self)] if self._core.has_state() else []

    @property
    def padding_policy(self) -> Padding:
        policy = from_core(self._core.padding())
        assert policy is not None
        return policy

    @padding_policy.setter
    def padding_policy(self, padding: PaddingLike) -> None:
        with self._blame(self.label):
            policy = to_core(as_policy(padding))
        self._core.set_padding(policy)

    @property
    def trainable(self) -> bool:
        """False freezes the node's weights and statistics, in trainers made from then on."""
        return self._core.trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._core.trainable = trainable

    def gradient_filter(self, gradient: ImageNode | Sequence[ImageNode]) -> FilterNode:
        """The gradient with respect to the filter's only source. `gradient` belongs to its result."""
        return wrap_filter(self._core.gradient_filter(self._incoming(gradient)))

    def gradient_filters(self, gradient: ImageNode | Sequence[ImageNode]) -> list[FilterNode]:
        """One gradient filter for each source."""
        return [wrap_filter(core) for core in self._core.gradient_filters(self._incoming(gradient))]

    def _incoming(self, gradient: ImageNode | Sequence[ImageNode]) -> _core.Node:
        """The gradient among MPS's "gradient images", after which may come the filter's own sources."""
        first, *forward = gradient if isinstance(gradient, Sequence) and gradient else [gradient]
        with self._blame(self.label):
            if any(image not in self.sources for image in forward):
                raise ValueError("only the filter's own sources may follow the gradient; add several gradients first")
            return core_of(first, "the gradient")

    def training_graph(
        self, source_gradient: ImageNode | None = None, node_handler: NodeHandler | None = None
    ) -> list[FilterNode]:
        """Builds the backward pass from this filter to the sources, and returns its end nodes.

        Without `source_gradient` the filter's own result is the gradient, as it is for a loss node.
        `node_handler(gradient_node, inference_node, inference_source, gradient_source)` sees each new node;
        `inference_node` is None for the sums inserted where an image has several readers.
        """

        def announce(made: _core.Node, forward: _core.Node | None, source: _core.Node, gradient: _core.Node) -> None:
            if node_handler is not None:
                inference_node = None if forward is None else wrap_filter(forward)
                node_handler(wrap_filter(made), inference_node, wrap(source), wrap(gradient))

        start = None if source_gradient is None else self._incoming(source_gradient)
        return [wrap_filter(core) for core in self._core.training_graph(start, announce)]


_classes: dict[str, Callable[..., FilterNode]] = {}


class Setting(Generic[_Value]):
    """A property of a filter. Assigning checks the value as the constructor would; existing graphs keep the old."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._key = name

    def __get__(self, node: FilterNode | None, owner: type | None = None) -> _Value:
        value: Any = self if node is None else node.attributes.get(self._key)
        setting: _Value = tuple(value) if isinstance(value, list) else value  # type: ignore[assignment]
        return setting

    def __set__(self, node: FilterNode, value: _Value) -> None:
        node._core.set_attribute(self._key, value)


class Learned:
    """One of a filter's parameters, as a read-only snapshot that can be assigned. None if the filter has none."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._key = name

    def __get__(self, node: FilterNode | None, owner: type | None = None) -> Array | Any:
        if node is None:
            return self
        with node._blame(node.label):
            return node.parameters[self._key].value if self._key in node.parameters else None

    def __set__(self, node: FilterNode, value: ArrayLike) -> None:
        with node._blame(node.label), blaming(self._key):
            if self._key not in node.parameters:
                raise ValueError("the node was made without one")
            node.parameters[self._key].value = value


def gradients(
    result: ImageNode,
    targets: ImageNode | Parameter | Sequence[ImageNode | Parameter],
    source_gradient: ImageNode | None = None,
) -> list[ImageNode]:
    """The gradient of `result` with respect to each image or parameter in `targets`.

    Without `source_gradient` it is the gradient of the sum of `result`, or for a loss node, of its loss.
    """
    listed = list(targets) if isinstance(targets, Iterable) else [targets]
    images = [core_of(target, "a target") for target in listed if not isinstance(target, Parameter)]
    parameters = [target._core for target in listed if isinstance(target, Parameter)]
    start = None if source_gradient is None else core_of(source_gradient, "source_gradient")
    found = _core.gradients(core_of(result, "result"), images, parameters, start)
    of_images, of_parameters = iter(found[: len(images)]), iter(found[len(images) :])
    return [wrap(next(of_parameters if isinstance(target, Parameter) else of_images)) for target in listed]


def core_of(node: object, role: str) -> _core.Node:
    if not isinstance(node, ImageNode):
        raise wrong_type(role, "an image node or a filter node", node)
    return node._core


def wrap(core: _core.Node) -> ImageNode:
    """The Python object for a node of the core."""
    node = _handles.get(core.id())
    if node is None:
        kind = core.kind()
        # The gradients that MPS lacks have no class of their own.
        cls: Any = ImageNode if kind == "Source" else _classes.get(kind, _classes["GradientFilter"])
        node = cls.__new__(cls)
        node._adopt(core)
    return node


def wrap_filter(core: _core.Node) -> FilterNode:
    node = wrap(core)
    assert isinstance(node, FilterNode)
    return node


def _checked_label(label: str) -> str:
    if not isinstance(label, str):
        raise wrong_type("label", "a string", label)
    label.encode()  # Refuses lone surrogates, which the core cannot hold.
    return label


def _as_parameter(value: Weights, key: str) -> _core.Parameter:
    with blaming(key):
        return value._core if isinstance(value, Parameter) else Parameter(value)._core
