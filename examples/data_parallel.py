"""Data-parallel training over MPI: mpiexec -n 2 python examples/data_parallel.py

Each rank takes the gradients of its share of a batch, and all apply their sum. So any number of ranks reaches the
weights that one process would. Batch normalization would break that, since each rank sees only its own statistics.
"""

import argparse
from pathlib import Path

import mpsnn
import numpy as np
from mpi4py import MPI
from sklearn.datasets import load_digits

BATCH_SIZE = 64


def network(image: mpsnn.ImageNode) -> mpsnn.FilterNode:
    x = mpsnn.ConvolutionNode(image / 16, channels=32, kernel=3, bias=False)
    x = mpsnn.NeuronSiLUNode(mpsnn.GroupNormalizationNode(x, groups=4))
    return mpsnn.FullyConnectedNode(mpsnn.PoolingAverageNode(x, kernel=2), channels=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--threads", type=int, default=1, help="for each rank")
    parser.add_argument("--weights", type=Path, help="an .npz file to save them in")
    arguments = parser.parse_args()
    world = MPI.COMM_WORLD
    if world.size > BATCH_SIZE:
        parser.error(f"a batch of {BATCH_SIZE} cannot be shared among {world.size} ranks")

    # The same seeds give every rank the same first weights and the same batches.
    mpsnn.seed(0)
    rng = np.random.default_rng(0)
    digits = load_digits()
    logits = network(mpsnn.ImageNode("image", layout="NHW"))
    loss = mpsnn.LossNode(logits, "softmax_cross_entropy", reduction="sum", weight=1 / BATCH_SIZE)
    trainer = mpsnn.Trainer(loss, mpsnn.SGD(learning_rate=0.05, momentum=0.9), threads=arguments.threads)

    for _ in range(arguments.steps):
        share = rng.choice(len(digits.target), BATCH_SIZE, replace=False)[world.rank :: world.size]
        _, gradients = trainer.gradients(digits.images[share], digits.target[share])
        for gradient in gradients:
            world.Allreduce(MPI.IN_PLACE, gradient.reshape(-1), MPI.SUM)
        trainer.apply(gradients)

    if world.rank == 0:
        guesses = mpsnn.Graph(logits)(digits.images).argmax(axis=-1).ravel()
        print(f"ranks: {world.size}  accuracy on the training images: {(guesses == digits.target).mean():.1%}")
        if arguments.weights:
            np.savez(arguments.weights, *trainer.parameters)


if __name__ == "__main__":
    main()
