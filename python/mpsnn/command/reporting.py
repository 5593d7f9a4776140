"""How the command words results and errors."""

import sys
from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from .._arrays import Array

USER_ERRORS = (ValueError, TypeError, OSError, MemoryError, ImportError)
"""What a bad file, a bad argument or a missing extra raises. Anything else is a bug, and keeps its traceback."""


def report(error: BaseException, subject: object = None) -> None:
    """Writes one line, above any progress bar."""
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.filename is not None:
        subject, message = error.filename, str(error.strerror)
    lines = "; ".join(line.strip() for line in message.splitlines()).replace(":; ", ": ")
    tqdm.write(f"mpsnn: {lines}" if subject is None else f"mpsnn: {subject}: {lines}", sys.stderr)


def shape_text(shape: Sequence[int] | None) -> str:
    return "any shape" if shape is None else f"({', '.join('?' if size < 0 else str(size) for size in shape)})"


def result_text(result: Array, top: int, classes: Sequence[str]) -> str:
    """The highest scores of a result that is one vector, otherwise its range."""
    shape, values = shape_text(result.shape), result.ravel()
    if values.size == 0:
        return shape
    if values.size != max(result.shape, default=1):
        return f"{shape} from {values.min():.4g} to {values.max():.4g}"
    if classes and len(classes) != values.size:
        raise ValueError(f"--classes names {len(classes)} classes, but the result has {values.size} scores")
    best = np.argsort(-values.astype(np.float32), kind="stable")[:top]
    return f"{shape} " + ", ".join(f"{classes[index] if classes else index}: {values[index]:.4g}" for index in best)
