"""Turns the files that `mpsnn run` is given into a graph's sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from .._arrays import Array
from ..graph import Graph

PICTURE_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Source:
    """What a graph knows of one of its sources. A size of -1 is open."""

    label: str
    layout: str
    shape: tuple[int, ...] | None

    @classmethod
    def all_of(cls, graph: Graph) -> list["Source"]:
        sources = []
        for node, channels in zip(graph.sources, graph._core.source_channels(), strict=True):
            declared = node.attributes
            layout, shape = declared["layout"], declared.get("shape")
            if layout.startswith("N"):
                sizes = {"H": declared.get("height"), "W": declared.get("width"), "C": channels}
                shape = [sizes.get(axis) or -1 for axis in layout]
            sources.append(cls(node.label, layout, None if shape is None else tuple(shape)))
        return sources

    def picture_sizes(self) -> dict[str, int]:
        """The size of each axis by its letter, in order. ONNX names no axes, so there a channel count tells them."""
        layouts = [self.layout] if self.layout.startswith("N") else ["NCHW", "NHWC"]
        for layout in layouts:
            if self.shape is not None and len(self.shape) == len(layout):
                sizes = dict(zip(layout, self.shape, strict=True))
                if sizes.get("C", 1) in PICTURE_MODES or (sizes["C"] == -1 and layout == self.layout):
                    return sizes
        raise ValueError("the model's source is not an image of 1, 3 or 4 channels; pass a .npy file")


@dataclass(frozen=True)
class Preprocessing:
    size: Sequence[int] | None
    white: float
    mean: Sequence[float]
    std: Sequence[float]

    def __post_init__(self) -> None:
        if self.size is not None and len(self.size) != 2:
            raise ValueError(f"--size is a height and a width, got {self.size}")
        if not all(self.std):
            raise ValueError("--std cannot be zero")


def read_input(path: Path, sources: Sequence[Source], preprocessing: Preprocessing) -> list[Array]:
    """An array for each source."""
    if path.suffix.lower() in {".npy", ".npz"}:
        try:
            arrays = _read_arrays(path, [source.label for source in sources])
        except (EOFError, BadZipFile) as error:
            raise ValueError(f"is not a NumPy file: {error}") from None
    else:
        arrays = [_read_picture(path, sources[0], preprocessing)] if len(sources) == 1 else []
    if len(arrays) != len(sources):
        raise ValueError(f"the model has the sources {[source.label for source in sources]}; pass them in an .npz file")
    return arrays


def _read_arrays(path: Path, labels: Sequence[str]) -> list[Array]:
    with path.open("rb") as file:
        contents = np.load(file, allow_pickle=False)
        if isinstance(contents, np.ndarray):
            return [contents]
        # np.savez names the arrays that it gets by position arr_0, arr_1 and so on.
        for keys in (labels, [f"arr_{index}" for index in range(len(labels))]):
            if sorted(keys) == sorted(contents.files):
                return [contents[key] for key in keys]
        raise ValueError(f"holds the arrays {contents.files}, but the model's sources are {labels}")


def _read_picture(path: Path, source: Source, preprocessing: Preprocessing) -> Array:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise ImportError("reading pictures needs Pillow: pip install pillow") from None

    sizes = source.picture_sizes()
    channels = 3 if sizes.get("C") == -1 else sizes.get("C", 1)
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
    except Image.DecompressionBombError as error:
        raise ValueError(str(error)) from None

    # Pillow's convert() clips deep pictures at 255 rather than scaling them.
    if picture.mode.startswith(("I", "F")):
        grey = np.asarray(picture, np.float32) / (1 if picture.mode == "F" else 65535)
        bands = [grey, grey, grey, np.ones_like(grey)][:channels]
    else:
        if picture.has_transparency_data and channels != 4:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        bands = [np.asarray(band, np.float32) / 255 for band in picture.convert(PICTURE_MODES[channels]).split()]

    height, width = preprocessing.size or (
        sizes["H"] if sizes["H"] > 0 else picture.height,
        sizes["W"] if sizes["W"] > 0 else picture.width,
    )
    resized = [Image.fromarray(band).resize((width, height), Image.Resampling.BILINEAR) for band in bands]
    pixels = np.stack([np.asarray(band) for band in resized], axis=-1)[np.newaxis]
    for name, values in (("--mean", preprocessing.mean), ("--std", preprocessing.std)):
        if len(values) not in {1, channels}:
            raise ValueError(f"{name} has {len(values)} numbers, but the model takes {channels} channels")
    nhwc: Array = (pixels * preprocessing.white - preprocessing.mean) / preprocessing.std
    return nhwc.transpose(["NHWC".index(axis) for axis in sizes]) if "C" in sizes else nhwc[..., 0]
