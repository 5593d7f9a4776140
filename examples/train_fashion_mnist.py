"""Trains on Fashion-MNIST, from a folder of IDX files such as Debian's package dataset-fashion-mnist installs."""

import argparse
import gzip
import math
from pathlib import Path

import mpsnn
import numpy as np

LEARNING_RATE = 3e-3


def read_idx(folder: Path, name: str) -> np.ndarray:
    """An IDX file of bytes, gzipped or not: two zeros, the type, the rank, big-endian sizes, then the data."""
    plain = folder / name
    data = plain.read_bytes() if plain.is_file() else gzip.decompress((folder / f"{name}.gz").read_bytes())
    if data[:3] != b"\0\0\x08":
        raise ValueError(f"{name} is not an IDX file of unsigned bytes")
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    return read_idx(folder, f"{split}-images-idx3-ubyte"), read_idx(folder, f"{split}-labels-idx1-ubyte")


def network(image: mpsnn.ImageNode) -> mpsnn.FilterNode:
    x = image
    for channels, pools in ((16, True), (32, False), (32, True), (64, False)):
        x = mpsnn.ConvolutionNode(x, channels=channels, kernel=3, bias=False)
        x = mpsnn.NeuronReLUNode(mpsnn.BatchNormalizationNode(x))
        if pools:
            x = mpsnn.PoolingMaxNode(x, kernel=2)
    return mpsnn.FullyConnectedNode(mpsnn.DropoutNode(x, keep_probability=0.7), channels=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    try:
        training, (test_images, test_labels) = (read_split(arguments.folder, split) for split in ("train", "t10k"))
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"cannot read the data: {error}")

    mpsnn.seed(0)
    logits = network(mpsnn.ImageNode("image", layout="NHW", format="unorm8"))
    loss = mpsnn.LossNode(logits, "softmax_cross_entropy")
    trainer = mpsnn.Trainer(loss, mpsnn.Adam(LEARNING_RATE), device=arguments.device)

    def follow_cosine(history: mpsnn.History) -> None:
        trainer.learning_rate = LEARNING_RATE * (1 + math.cos(math.pi * history.epochs / arguments.epochs)) / 2

    trainer.fit(*training, epochs=arguments.epochs, batch_size=64, on_epoch=follow_cosine)

    graph = mpsnn.Graph(logits, device=arguments.device)
    guesses = np.concatenate([graph(part).argmax(axis=-1).ravel() for part in np.array_split(test_images, 40)])
    print(f"accuracy on {len(guesses)} test images: {(guesses == test_labels).mean():.1%}")


if __name__ == "__main__":
    main()
