"""MPS's optimizers. docs/training.md gives their formulas."""

import math
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any

from . import _core
from .enums import RegularizationType


@dataclass(frozen=True)
class Optimizer:
    """What every optimizer does to a gradient first, in this order: clip each element, rescale, regularize."""

    learning_rate: float = 1e-3
    _: KW_ONLY
    gradient_clip_min: float = -math.inf
    gradient_clip_max: float = math.inf
    gradient_rescale: float = 1
    regularization_type: RegularizationType | str = "none"
    regularization_scale: float = 1

    def __post_init__(self) -> None:
        _core.checked_optimizer(self._encode())

    def _encode(self) -> dict[str, Any]:
        kind = next((name for name, cls in _CLASSES.items() if isinstance(self, cls)), None)
        return {**asdict(self), "kind": kind}

    @staticmethod
    def _decode(data: dict[str, Any]) -> "Optimizer":
        return _CLASSES[data.pop("kind")](**data)


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent. Unlike PyTorch's, plain momentum holds the learning rate inside the velocity."""

    momentum: float = 0
    nesterov: bool = False


@dataclass(frozen=True)
class RMSProp(Optimizer):
    decay: float = 0.9
    epsilon: float = 1e-8


@dataclass(frozen=True)
class Adam(Optimizer):
    """Unlike PyTorch's, it adds `epsilon` before the bias correction."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    amsgrad: bool = False


_CLASSES: dict[str, type[Optimizer]] = {cls.__name__: cls for cls in (SGD, RMSProp, Adam)}
