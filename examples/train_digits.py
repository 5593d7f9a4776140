"""Trains a small network on scikit-learn's handwritten digits, and saves a plot of its losses."""

import argparse
from pathlib import Path

import mpsnn
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

EPOCHS = 12


def network(image: mpsnn.ImageNode) -> mpsnn.FilterNode:
    x = image / 16
    for channels in (32, 64):
        x = mpsnn.ConvolutionNode(x, channels=channels, kernel=3, bias=False)
        x = mpsnn.NeuronReLUNode(mpsnn.BatchNormalizationNode(x))
    x = mpsnn.DropoutNode(mpsnn.PoolingMaxNode(x, kernel=2), keep_probability=0.7)
    return mpsnn.FullyConnectedNode(x, channels=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default="digits.png")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    digits = load_digits()
    images, test_images, labels, test_labels = train_test_split(digits.images, digits.target, random_state=0)

    mpsnn.seed(0)
    logits = network(mpsnn.ImageNode("image", layout="NHW"))
    loss = mpsnn.LossNode(logits, "softmax_cross_entropy")
    trainer = mpsnn.Trainer(loss, mpsnn.Adam(learning_rate=3e-3), device=arguments.device)

    def slow_down(history: mpsnn.History) -> None:
        trainer.learning_rate *= 0.8

    history = trainer.fit(images, labels, epochs=EPOCHS, validation=(test_images, test_labels), on_epoch=slow_down)

    guesses = mpsnn.Graph(logits, device=arguments.device)(test_images).argmax(axis=-1).ravel()
    print(f"accuracy on {len(guesses)} held-out images: {(guesses == test_labels).mean():.1%}")
    history.plot().figure.savefig(arguments.plot)
    print(f"saved {arguments.plot}")


if __name__ == "__main__":
    main()
