"""Each method of convolution, forced in turn, against PyTorch in float64. The op tests are too small for them."""

import harness
import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F

TOLERANCES = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def case(method, source, outputs, kernel, stride=1, padding=0, dilation=1, groups=1, formats=("bfloat16",)):
    return [
        pytest.param(
            method,
            source,
            outputs,
            kernel,
            {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups},
            format,
            id=f"{method}-{source}-{outputs}-{kernel}-{stride}-{format}".replace(" ", ""),
        )
        for format in formats
    ]


CASES = [
    *case("tensor cores", (3, 17, 19, 64), 64, (1, 1), formats=("float16", "bfloat16")),
    *case("tensor cores", (3, 17, 19, 72), 40, (3, 3), padding=1),
    *case("tensor cores", (2, 21, 18, 24), 136, (3, 2), stride=2, padding=(1, 0)),
    *case("tensor cores", (2, 20, 23, 16), 10, (3, 3), padding=2, dilation=2),
    *case("tensor cores", (2, 15, 14, 13), 7, (2, 5), padding=(0, 1)),
    *case("tensor cores", (2, 16, 18, 32), 64, (2, 2), stride=2),
    *case("tensor cores", (2, 15, 17, 64), 128, (1, 1), stride=2),
    *case("split 2", (1, 7, 9, 256), 72, (3, 3), padding=1),
    *case("split 8", (1, 7, 9, 256), 72, (3, 3), padding=1),
    *case("patches", (9, 32, 31, 64), 64, (3, 3), padding=1),
    *case("patches", (2, 31, 24, 32), 48, (5, 3), padding=(1, 1)),
    *case("kept weights", (16, 64, 63, 96), 72, (1, 1)),
    *case("patches, kept weights", (16, 64, 63, 16), 32, (3, 3), padding=1),
    *case("128x256", (4, 28, 27, 256), 512, (1, 1)),
    *case("256x128", (5, 28, 27, 128), 256, (3, 3), padding=1),
    *case("tensor cores", (3, 45, 39, 3), 64, (7, 7), stride=2, padding=3),
    *case("tensor cores", (2, 19, 22, 3), 40, (3, 3), padding=1),
    *case("stem", (3, 45, 39, 3), 64, (7, 7), stride=2, padding=3, formats=("float16", "bfloat16")),
    *case("stem", (2, 19, 37, 1), 24, (3, 2), padding=1, dilation=2),
    *case("depthwise 1x1", (2, 15, 13, 24), 24, (3, 3), padding=1, groups=24, formats=TOLERANCES),
    *case("depthwise 4x2", (2, 15, 13, 24), 24, (3, 3), stride=2, padding=1, groups=24),
    *case("depthwise 7x2", (2, 15, 13, 6), 6, (5, 3), padding=(2, 0), groups=6),
    *case("cuDNN", (3, 17, 19, 32), 48, (3, 3), stride=2, padding=1, formats=TOLERANCES),
    *case("cuDNN", (2, 33, 29, 3), 16, (7, 7), stride=2, padding=3, formats=TOLERANCES),
    *case("cuDNN", (2, 12, 11, 32), 64, (3, 3), padding=1, groups=4, formats=TOLERANCES),
    *case("cuBLASLt", (3, 17, 19, 32), 48, (1, 1), formats=TOLERANCES),
    *case("cuBLASLt", (2, 15, 14, 13), 7, (2, 5), padding=(0, 1), formats=TOLERANCES),
    *case("cuBLASLt", (2, 21, 18, 24), 40, (3, 2), stride=2, padding=(1, 0), dilation=(2, 1), formats=TOLERANCES),
    *case("direct", (2, 12, 11, 6), 9, (3, 2), stride=2, padding=1, groups=3, formats=TOLERANCES),
]


def rounded(array, format):
    return torch.from_numpy(array).to(getattr(torch, format)).float().numpy()


def on_gpu(array):
    return harness.to_torch(array).cuda().requires_grad_()


@pytest.mark.parametrize(("method", "source", "outputs", "kernel", "geometry", "format"), CASES)
def test_value_and_gradients(method, source, outputs, kernel, geometry, format, monkeypatch):
    if torch.cuda.get_device_capability() != (9, 0) and method.split()[0] not in {
        "stem",
        "depthwise",
        "cuDNN",
        "cuBLASLt",
        "direct",
    }:
        pytest.skip("this method needs a Hopper GPU")
    monkeypatch.setenv("MPSNN_CUDA_METHOD", method)
    x = rounded(harness.normal(*source), format)
    weights = rounded(harness.weights(outputs, *kernel, source[3] // geometry["groups"]).array, format)
    bias = harness.normal(outputs)
    tensors = [on_gpu(array) for array in (x, weights, bias)]
    sums = F.conv2d(*tensors, **geometry)
    other = rounded(harness.normal(*harness.to_numpy(sums.cpu()).shape, seed=1), format)

    image, other_image = mpsnn.ImageNode("x"), mpsnn.ImageNode("other")
    stored, other_stored = (mpsnn.NeuronLinearNode(node, a=1, b=0) for node in (image, other_image))
    parameter = mpsnn.Parameter(weights)
    convolution = mpsnn.ConvolutionNode(stored, parameter, bias, **geometry)
    options = {"sources": [image, other_image], "device": "cuda", "format": format}

    graph = mpsnn.Graph(mpsnn.NeuronReLUNode(convolution + other_stored), **options)
    assert any(method in step.algorithm for step in graph.steps(x.shape, other.shape))
    harness.assert_close(graph(x, other), np.maximum(harness.to_numpy(sums.cpu()) + other, 0), TOLERANCES[format])

    wanted = torch.autograd.grad(sums, tensors[:2], on_gpu(other))
    backward = mpsnn.Graph(mpsnn.gradients(convolution, [image, parameter], other_stored), **options)
    for name, gradient, expected in zip(("source", "weights"), backward(x, other), wanted, strict=True):
        harness.assert_close(gradient, harness.to_numpy(expected.cpu()), TOLERANCES[format], f"the {name} gradient")


@pytest.mark.parametrize("shape", [(64, 56, 56, 64), (3, 301, 299, 3), (1, 1, 9, 20000), (700, 2, 2, 144)])
def test_reductions_shared_between_blocks(shape):
    x = harness.normal(*shape) + 100
    image = mpsnn.ImageNode("x", channels=shape[3])
    results = [
        mpsnn.BatchNormalizationNode(image),
        mpsnn.ReductionSpatialMeanNode(image),
        mpsnn.ReductionFeatureChannelsMaxNode(image),
    ]
    graph = mpsnn.Graph(results, device="cuda", training=True)
    normalized, mean, most = graph(x)
    exact = x.astype(np.float64)
    harness.assert_close(normalized, (exact - exact.mean((0, 1, 2))) / np.sqrt(exact.var((0, 1, 2)) + 1e-5), 2e-5)
    harness.assert_close(mean, exact.mean((1, 2), keepdims=True))
    np.testing.assert_array_equal(most, x.max(3, keepdims=True))
    np.testing.assert_array_equal(graph(x)[0], normalized)
