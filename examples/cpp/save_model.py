"""Saves a small network for run_file.cpp, and prints what that program should print.

Usage: python save_model.py MODEL
"""

import sys

import mpsnn
import numpy as np


class Shift(mpsnn.Padding):
    """The policy of shift.h. A file holds only its class name and its attributes."""

    def __init__(self, pixels: int) -> None:
        self.pixels = pixels

    def destination_descriptor(
        self,
        sources: list[mpsnn.ImageDescriptor],
        states: list[mpsnn.ImageDescriptor],
        kernel: mpsnn.Kernel,
        suggested: mpsnn.ImageDescriptor,
    ) -> mpsnn.ImageDescriptor:
        kernel.offset = self.pixels
        kernel.edge_mode = "clamp"
        return suggested


mpsnn.seed(0)
x = mpsnn.ConvolutionNode(mpsnn.ImageNode("image", channels=3), channels=16, kernel=3, padding="same")
x = mpsnn.PoolingMaxNode(mpsnn.NeuronReLUNode(x), 3, 2, padding=Shift(2))
logits = mpsnn.FullyConnectedNode(mpsnn.ReductionSpatialMeanNode(x), channels=5)
graph = mpsnn.Graph(mpsnn.SoftMaxNode(logits))
graph.save(sys.argv[1])

image = np.sin(np.arange(24 * 32 * 3)).reshape(1, 24, 32, 3)
print(*(f"{probability:.9g}" for probability in graph(image).flat), sep="\n")
