"""Imports an ONNX network, cuts it at a named node, gives it a new head, fine-tunes it and exports it again.

So that it needs no download, it first makes its own pretrained model, which knows the digits 0 to 4. Fine-tuning
then teaches it 5 to 9 from 150 pictures. For your own model, start at fine_tune().
"""

import argparse
import tempfile
from pathlib import Path

import mpsnn
import numpy as np
from sklearn.datasets import load_digits


def pretrain(path: Path, images: np.ndarray, labels: np.ndarray) -> None:
    x = mpsnn.ImageNode("image", layout="NCHW", channels=1)
    for index, (channels, stride) in enumerate([(16, 1), (32, 2), (64, 1)]):
        x = mpsnn.ConvolutionNode(x, channels=channels, kernel=3, stride=stride, padding=1, label=f"conv{index}")
        x = mpsnn.NeuronReLUNode(mpsnn.BatchNormalizationNode(x))
    logits = mpsnn.FullyConnectedNode(mpsnn.ReductionSpatialMeanNode(x, label="pool"), channels=5)
    trainer = mpsnn.Trainer(mpsnn.LossNode(logits, "softmax_cross_entropy"), mpsnn.Adam(learning_rate=3e-3))
    trainer.fit(images, labels, epochs=5, batch_size=32)
    mpsnn.Graph(logits).to_onnx(path)


def fine_tune(path: Path, cut: str, images: np.ndarray, labels: np.ndarray) -> mpsnn.Graph:
    # Nodes carry their ONNX names: print(pretrained.summary(images.shape)) lists them.
    pretrained = mpsnn.from_onnx(path)
    logits = mpsnn.FullyConnectedNode(pretrained[cut], channels=int(labels.max()) + 1, label="head")
    loss = mpsnn.LossNode(logits, "softmax_cross_entropy")

    # The head goes first and alone, so that its random start does not disturb what the rest has learned.
    learned = [node for node in pretrained.nodes if node.trainable]
    for trains_all, learning_rate in [(False, 3e-2), (True, 3e-3)]:
        for node in learned:
            node.trainable = trains_all
        mpsnn.Trainer(loss, mpsnn.Adam(learning_rate=learning_rate)).fit(images, labels, epochs=15, batch_size=30)

    # Images are NHWC inside, so the logits are (N, 1, 1, classes).
    return mpsnn.Graph(mpsnn.ReshapeNode(logits, shape=["x0[0]", -1], label="logits"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="where to write the tuned ONNX model")
    output = parser.parse_args().output

    mpsnn.seed(0)
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = digits.images[order, None].astype(np.float32) / 16, digits.target[order]
    old, new = labels < 5, labels >= 5
    new_images, new_labels = images[new], labels[new] - 5

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "pretrained.onnx"
        pretrain(path, images[old], labels[old])
        tuned = fine_tune(path, "pool", new_images[:150], new_labels[:150])
    accuracy = np.mean(tuned.predict(new_images[150:]).argmax(1) == new_labels[150:])
    print(f"accuracy on {len(new_labels) - 150} unseen pictures of 5 to 9: {accuracy:.1%}")
    if output:
        tuned.to_onnx(output)


if __name__ == "__main__":
    main()
