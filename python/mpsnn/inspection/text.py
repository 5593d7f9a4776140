"""Names and tables."""

from collections.abc import Iterable, Sequence

from ..node import ImageNode


def printable(text: str) -> str:
    """Escapes line breaks and control characters, which would break a table or drive a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def names_of(nodes: Iterable[ImageNode]) -> dict[ImageNode, str]:
    """Each node's label, or its position, as error messages give it."""
    return {node: printable(node.label) or f"#{index}" for index, node in enumerate(nodes)}


def table(header: Sequence[str], alignments: str, rows: Iterable[Sequence[object]], *footer: str) -> str:
    """`alignments` has "<" or ">" for each column."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ("  ".join(map("{:{}{}}".format, row, alignments, widths)).rstrip() for row in cells)
    return "\n".join([*lines, *footer])
