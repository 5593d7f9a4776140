"""Training."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Self, Unpack

from numpy.typing import ArrayLike

from . import _core, _files
from ._arrays import Array, as_float32
from ._calling import GraphOptions, SourceOrder, core_nodes, core_options
from ._errors import wrong_type
from .fit import History, fit
from .node import ImageNode, wrap
from .optimizers import Optimizer
from .padding import Padding
from .parameter import Parameter


class Trainer:
    """Minimizes the sum of `losses`: loss nodes, or any images, which are summed.

    Forward pass, backward pass and update are one compiled plan. A batch is the image sources and then the labels
    of each loss, or one dict by label. A step whose loss or gradients are not finite raises FloatingPointError.
    A call that raises changes no weight, statistic or optimizer state.
    """

    def __init__(
        self,
        losses: ImageNode | Iterable[ImageNode],
        optimizer: Optimizer,
        *,
        sources: Iterable[ImageNode] | None = None,
        **options: Unpack[GraphOptions],
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise wrong_type("optimizer", "SGD, RMSProp or Adam", optimizer)
        nodes = core_nodes(losses, "a loss"), core_nodes(sources, "a source")
        self._adopt(_core.Trainer(*nodes, optimizer._encode(), core_options(options)))

    def _adopt(self, core: _core.Trainer) -> Self:
        self._core = core
        self._ordered = SourceOrder(core).arrange
        return self

    def step(self, *batch: Any) -> float:
        """Makes one update, and returns the loss before it."""
        return self._core.step(self._ordered(batch))

    def fit(
        self,
        *data: Any,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int = 0,
        validation: Any = None,
        on_epoch: Callable[[History], object] | None = None,
        progress: bool = True,
    ) -> History:
        """Trains on whole arrays, passed as `step` takes a batch, or on one iterable of batches.

        Arrays are shuffled for each epoch and cut into batches, the last of which may be short. An iterable, or a
        function that returns one, is read as it is. `validation` takes the same forms, with its arrays in a tuple.
        `on_epoch(history)` is called after each epoch, and ends the training by returning False.
        """
        return fit(self, data, epochs, batch_size, shuffle, seed, validation, on_epoch, progress)

    def gradients(self, *batch: Any) -> tuple[float, list[Array]]:
        """The loss, and a gradient for each of `parameters`. It moves the running statistics, and no weight."""
        return self._core.gradients(self._ordered(batch))

    def apply(self, gradients: Iterable[ArrayLike]) -> None:
        """Makes one update from a gradient for each of `parameters`."""
        self._core.apply([as_float32(gradient) for gradient in gradients])

    def evaluate(self, *batch: Any) -> float:
        """The loss without dropout or batch statistics. It changes nothing."""
        return self._core.evaluate(self._ordered(batch))

    def save(self, path: _files.PathLike) -> None:
        """Writes a checkpoint: nodes, weights, statistics and optimizer state. A failure leaves the old file whole."""
        _files.write(self._core, path)

    @classmethod
    def load(
        cls, path: _files.PathLike, *, allowed_classes: Iterable[type[Padding]] = (), **options: Unpack[GraphOptions]
    ) -> Self:
        """Resumes from a checkpoint, over new nodes. The arguments are those of `mpsnn.load`."""
        return cls.__new__(cls)._adopt(_files.read_trainer(path, allowed_classes, options))

    def __getstate__(self) -> _files.Pickled:
        return _files.Pickled.of(self._core)

    def __setstate__(self, state: _files.Pickled) -> None:
        self._adopt(state.trainer())

    @property
    def learning_rate(self) -> float:
        """Can be assigned between steps, with no recompiling."""
        return self._core.learning_rate()

    @learning_rate.setter
    def learning_rate(self, learning_rate: float) -> None:
        self._core.set_learning_rate(float(learning_rate))

    @property
    def optimizer(self) -> Optimizer:
        return Optimizer._decode(self._core.optimizer())

    @property
    def step_count(self) -> int:
        """Updates made so far."""
        return self._core.step_count()

    @property
    def sources(self) -> list[ImageNode]:
        return [wrap(node) for node in self._core.sources()]

    @property
    def losses(self) -> list[ImageNode]:
        return [wrap(node) for node in self._core.losses()]

    @property
    def parameters(self) -> list[Parameter]:
        """The parameters that it updates."""
        return [Parameter._wrap(parameter) for parameter in self._core.parameters()]

    @property
    def device(self) -> str:
        """The device in use."""
        return self._core.device()
