"""The loop over epochs behind `Trainer.fit`, and its record."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import as_real_array
from ._errors import blaming, wrong_type
from .image import Image

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .trainer import Trainer


@dataclass
class History:
    """What `Trainer.fit` saw. An epoch's loss is the mean of its batches' losses, weighted by their sizes."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    """Empty without validation data."""
    step_losses: list[list[float]] = field(default_factory=list, repr=False)
    """For each epoch, the loss of each batch."""

    @property
    def epochs(self) -> int:
        """How many have finished."""
        return len(self.loss)

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draws the losses with matplotlib. `history.plot().figure.savefig(path)` saves the picture."""
        from matplotlib import pyplot

        if axes is None:
            _, axes = pyplot.subplots(layout="constrained")
        for epoch, losses in enumerate(self.step_losses):
            axes.plot(np.linspace(epoch, epoch + 1, len(losses) + 1)[1:], losses, color="C0", alpha=0.25, linewidth=0.8)
        ends = range(1, self.epochs + 1)
        axes.plot(ends, self.loss, "o-", color="C0", label="training")
        if self.validation_loss:
            axes.plot(ends, self.validation_loss, "o-", color="C1", label="validation")
        axes.set(xlabel="epoch", ylabel="loss")
        axes.locator_params(axis="x", integer=True)
        axes.legend()
        return axes


class _Batches:
    """Cuts arrays into batches, or passes on the batches of an iterable. Each comes in the trainer's order."""

    def __init__(self, trainer: Trainer, data: Any, batch_size: int, epochs: int) -> None:
        self._trainer, self._data, self._batch_size = trainer, data, batch_size
        self._arrays: list[Any] = []
        if self._holds_arrays(data):
            self._arrays = [_as_array(array) for array in self._order(data)]
            if len(self._arrays) != len(trainer.sources):
                raise ValueError(f"expected {len(trainer.sources)} arrays, got {len(self._arrays)}")
            if len(counts := {array.shape[:1] for array in self._arrays}) != 1 or counts <= {(), (0,)}:
                shapes = [array.shape for array in self._arrays]
                raise ValueError(f"the arrays must hold the same number of examples, at least one, got {shapes}")
        elif not (callable(data) or isinstance(data, Iterable)):
            raise wrong_type("the data", "arrays, an iterable of batches or a function that returns one", data)
        elif isinstance(data, Iterator) and epochs > 1:
            raise ValueError("an iterator lasts for only one epoch; pass a list, or the function that makes it")

    def _holds_arrays(self, data: Any) -> bool:
        if isinstance(data, list | tuple):
            # A batch is a bare array only where there is one source.
            return bool(data) and hasattr(data[0], "shape") and (len(data) == 1 or len(self._trainer.sources) > 1)
        return isinstance(data, dict) or hasattr(data, "shape")

    def _order(self, batch: Any) -> Sequence[Any]:
        return self._trainer._ordered(batch if isinstance(batch, list | tuple) else [batch])

    def count(self) -> int | None:
        if self._arrays:
            return len(range(0, self._arrays[0].shape[0], self._batch_size))
        try:
            return len(self._data) if isinstance(self._data, Sized) else None
        except TypeError:  # A DataLoader over a stream has __len__, and no length.
            return None

    def epoch(self, shuffler: np.random.Generator | None) -> Iterator[Sequence[Any]]:
        if not self._arrays:
            yield from map(self._order, self._data if isinstance(self._data, Iterable) else self._data())
            return
        examples = self._arrays[0].shape[0]
        order = None if shuffler is None else shuffler.permutation(examples)
        for start in range(0, examples, self._batch_size):
            part = slice(start, start + self._batch_size)
            yield [_take(array, part if order is None else order[part]) for array in self._arrays]

    def train(self, shuffler: np.random.Generator | None, on_batch: Callable[..., None]) -> float:
        """Makes the steps of one epoch, and returns their mean loss."""
        batches = self.epoch(shuffler)
        # Other iterables are never read ahead: making the next batch may change the learning rate, or the last batch.
        if not (self._arrays or isinstance(self._data, list | tuple)) or self._trainer.device != "cuda":
            return _mean_loss(batches, self._trainer.step, on_batch)
        uploaded = ((self._trainer._core.prepare_step(batch), batch[-1]) for batch in batches)
        return _mean_loss(_one_ahead(uploaded), lambda step, _: step(), on_batch)


def _one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Makes each item on another thread, while the one before it is in use."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1, "mpsnn") as thread:
        upcoming = thread.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = thread.submit(next, items, None)
            yield item


def _as_array(value: Any) -> Any:
    return value if isinstance(value, Image) else as_real_array(value)


def _take(array: Any, chosen: Any) -> Any:
    # An Image's integers mean 0 to 1, and a bare array's would not.
    return Image(array.numpy()[chosen]) if isinstance(array, Image) else array[chosen]


def _mean_loss(batches: Iterable[Sequence[Any]], loss_of: Callable[..., float], on_batch: Callable[..., None]) -> float:
    total, examples = 0.0, 0
    for batch in batches:
        loss = loss_of(*batch)
        size = (np.shape(batch[-1]) or (1,))[0]
        total, examples = total + loss * size, examples + size
        on_batch(loss, total / examples)
    if not examples:
        raise ValueError("the data held no batch")
    return total / examples


def fit(
    trainer: Trainer,
    data: Sequence[Any],
    epochs: int,
    batch_size: int,
    shuffle: bool,
    seed: int,
    validation: Any,
    on_epoch: Callable[[History], object] | None,
    progress: bool,
) -> History:
    from tqdm.auto import tqdm

    for name, value, least in (("epochs", epochs, 0), ("batch_size", batch_size, 1), ("seed", seed, 0)):
        with blaming(name):
            if operator.index(value) < least:
                raise ValueError(f"must be at least {least}, got {value}")
    given = data[0] if len(data) == 1 else [_as_array(array) for array in data]
    training = _Batches(trainer, given, batch_size, epochs)
    with blaming("validation"):
        held_out = None if validation is None else _Batches(trainer, validation, batch_size, epochs)

    history, steps = History(), training.count()
    with tqdm(total=steps and steps * epochs, unit="step", disable=not progress) as bar:

        def record(loss: float, mean: float) -> None:
            history.step_losses[-1].append(loss)
            latest = {"validation": history.validation_loss[-1]} if history.validation_loss else {}
            bar.set_postfix({"loss": mean, **latest}, refresh=False)
            bar.update()

        for epoch in range(epochs):
            bar.set_description(f"epoch {epoch + 1}/{epochs}", refresh=False)
            # With the step count in the seed, a second call or a loaded trainer goes on as one long call would.
            shuffler = np.random.default_rng([seed, trainer.step_count]) if shuffle else None
            history.step_losses.append([])
            history.loss.append(training.train(shuffler, record))
            if held_out is not None:
                history.validation_loss.append(_mean_loss(held_out.epoch(None), trainer.evaluate, lambda *_: None))
                bar.set_postfix(loss=history.loss[-1], validation=history.validation_loss[-1], refresh=False)
            answer = on_epoch and on_epoch(history)
            if isinstance(answer, bool | np.bool_) and not answer:
                break
    return history
