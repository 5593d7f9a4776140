"""Compiles graphs that between them need every file of kernels, and prints their steps' kinds and methods."""

import os

import mpsnn
import numpy as np


def show(steps):
    for step in steps:
        print(step.kind, step.algorithm, sep=": ")


def convolution(method, source, channels, differentiates=False, optimize=True, **geometry):
    os.environ["MPSNN_CUDA_METHOD"] = method
    image = mpsnn.ImageNode()
    weights = mpsnn.Parameter(np.ones((channels, 3, 3, source[3] // geometry.get("groups", 1)), np.float32))
    result = mpsnn.NeuronReLUNode(mpsnn.ConvolutionNode(image * 2, weights, **geometry))
    results = mpsnn.gradients(result, [image, weights], result) if differentiates else result
    show(mpsnn.Graph(results, device="cuda", format="bfloat16", optimize=optimize).steps(source))


convolution("tensor cores 128x256", (4, 28, 28, 256), 256, differentiates=True)
convolution("split 8", (1, 7, 7, 256), 256)
convolution("patches, kept weights", (16, 64, 63, 16), 32)
convolution("stem (2", (4, 64, 64, 3), 64, stride=2)
convolution("depthwise 4x2", (4, 64, 64, 32), 32, groups=32)
convolution("direct", (2, 9, 9, 6), 4, differentiates=True, optimize=False)

x = mpsnn.BatchNormalizationNode(mpsnn.ImageNode(channels=8))
x = mpsnn.PoolingAverageNode(mpsnn.PoolingMaxNode(x, kernel=3, stride=2), kernel=7)
x = mpsnn.DropoutNode(mpsnn.UpsamplingBilinearNode(x, 2), 0.5)
trainer = mpsnn.Trainer(x, mpsnn.Adam(), device="cuda", format="float16")
show(trainer._core.profile([np.ones((8, 64, 64, 8), np.float32)]))
