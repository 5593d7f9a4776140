"""One error for everything that stands in the way of a conversion."""

from collections import defaultdict


class UnsupportedModelError(ValueError):
    """A model cannot be imported or exported exactly. The message has a line for each reason."""


class Problems:
    def __init__(self) -> None:
        self._places: dict[tuple[str, str], list[str]] = defaultdict(list)

    def add(self, subject: str, reason: str, place: str) -> None:
        self._places[subject, reason].append(place)

    def raise_any(self, heading: str) -> None:
        lines = []
        for (subject, reason), (first, *others) in self._places.items():
            lines.append(f"  {subject}: {reason} (at {first!r}{f' and {len(others)} more' if others else ''})")
        if lines:
            raise UnsupportedModelError("\n".join([f"{heading}. Not supported:", *lines]))
