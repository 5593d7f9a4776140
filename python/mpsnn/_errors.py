"""Says whose argument was wrong."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Puts `subject` in front of the message of a ValueError or TypeError."""
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{subject}: {error}") from None


def wrong_type(name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {expected}, got {type(value).__name__}")
