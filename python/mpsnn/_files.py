"""What saving, loading and pickling need on the way to the core, which defines the model file."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from . import _core
from ._calling import core_options
from ._errors import wrong_type
from .padding import Padding, to_core

PathLike: TypeAlias = str | os.PathLike[str]
Decoders: TypeAlias = dict[str, Callable[[dict[str, Any]], object]]


def core_path(path: PathLike) -> str:
    name = os.fsdecode(path)
    if "\0" in name:
        raise ValueError(f"a path cannot hold a null character, got {name!r}")
    return name


def load_arguments(
    allowed_classes: Iterable[type[Padding]], options: Mapping[str, Any]
) -> tuple[dict[str, Any], Decoders]:
    """The options that replace the file's, and the decoder for each class name."""
    classes: dict[str, type[Padding]] = {}
    if not isinstance(allowed_classes, Iterable):
        raise wrong_type("allowed_classes", "a list of subclasses of Padding", allowed_classes)
    for cls in allowed_classes:
        if not isinstance(cls, type) or not issubclass(cls, Padding):
            raise TypeError(f"allowed_classes must hold subclasses of Padding, got {cls!r}")
        if classes.setdefault(cls.__name__, cls) is not cls:
            raise ValueError(
                f"a model file knows a padding policy by its class name, but two are called {cls.__name__}"
            )
    given = {name: value for name, value in core_options(options).items() if name in options}
    return given, {name: partial(_decode, cls) for name, cls in classes.items()}


def _decode(cls: type[Padding], data: dict[str, Any]) -> object:
    policy = cls.decode(data)
    if not isinstance(policy, Padding):
        raise wrong_type(f"what {cls.__name__}.decode returns", "a Padding", policy)
    return to_core(policy)


def policy_classes(core: _core.Graph | _core.Trainer) -> list[type[Padding]]:
    """The classes of the custom policies. It refuses two of one name, which a file could not tell apart."""
    classes = list(dict.fromkeys(type(policy) for policy in _core.custom_policies(core)))
    load_arguments(classes, {})
    return classes


def write(core: _core.Graph | _core.Trainer, path: PathLike, returns_tuple: bool = False) -> None:
    policy_classes(core)
    _write(core, core_path(path), returns_tuple)


def _write(core: _core.Graph | _core.Trainer, path: str | None, returns_tuple: bool) -> Any:
    if isinstance(core, _core.Graph):
        return _core.write_graph(core, returns_tuple, path)
    return _core.write_trainer(core, path)


def read_trainer(path: PathLike, allowed_classes: Iterable[type[Padding]], options: Mapping[str, Any]) -> _core.Trainer:
    return _core.read_trainer(core_path(path), *load_arguments(allowed_classes, options))


class Pickled(NamedTuple):
    """A graph or a trainer in a pickle: its model file, and what a file leaves to the one who loads it."""

    contents: bytes
    classes: list[type[Padding]]
    options: dict[str, Any]

    @classmethod
    def of(cls, core: _core.Graph | _core.Trainer, returns_tuple: bool = False) -> "Pickled":
        return cls(_write(core, None, returns_tuple), policy_classes(core), core.options())

    def graph(self) -> tuple[_core.Graph, bool]:
        return _core.read_graph(self.contents, *load_arguments(self.classes, self.options))

    def trainer(self) -> _core.Trainer:
        return _core.read_trainer(self.contents, *load_arguments(self.classes, self.options))
