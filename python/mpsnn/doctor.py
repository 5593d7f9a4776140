"""`python -m mpsnn doctor`: checks each device against the CPU's plainest code, and prints a report to paste.

There is a case for each thing that the MPS device assumes and that only Apple's hardware can confirm.
"""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import __version__, nodes
from ._core import available_devices, instruction_sets
from .graph import Graph
from .image import empty
from .node import ImageNode, gradients
from .optimizers import SGD
from .trainer import Trainer

Array = NDArray[np.float32]
Build = Callable[[ImageNode], Any]

# Rounding to float16 anywhere is ten times the first.
TOLERANCES = {"float32": 2e-5, "float16": 2e-2}


@dataclass(frozen=True)
class Case:
    name: str
    build: Build
    shape: tuple[int, ...] = (2, 7, 8, 8)
    format: str = "float32"
    trains: bool = False

    def results(self, **options: Any) -> list[Array]:
        image = ImageNode("image")
        result = self.build(image)
        # Whole pages, so that Metal can use the array itself.
        source = empty(self.shape)
        source[...] = _normal(*self.shape)
        options.update(format=self.format, verify=False)
        if not self.trains:
            return list(Graph(result if isinstance(result, list) else [result], **options)(source))
        trainer = Trainer(nodes.NeuronTanHNode(result), SGD(learning_rate=1e-3), **options)
        trainer.step(source)
        return trainer.gradients(source)[1]


def _normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _convolution(x: ImageNode, shape: tuple[int, ...] = (8, 3, 2, 8), **geometry: Any) -> ImageNode:
    return nodes.ConvolutionNode(x, _normal(*shape) / 8, _normal(shape[0]), **geometry)


def _backward(build: Build) -> Build:
    """The gradient of the source, for an incoming gradient that differs from element to element."""
    return lambda x: gradients(nodes.NeuronTanHNode(build(x)), x)


def _exported(x: ImageNode) -> list[ImageNode]:
    first = _convolution(x)
    second = nodes.NeuronSigmoidNode(first)
    return [first, second, nodes.ConcatenationNode([first, second, x])]


def _neurons(x: ImageNode) -> list[ImageNode]:
    positive = nodes.NeuronSigmoidNode(x)
    return [
        nodes.NeuronReLUNode(x, a=0.1),
        nodes.NeuronReLUNNode(x, a=0.1, b=0.5),
        nodes.NeuronPReLUNode(x, _normal(8)),
        nodes.NeuronHardSigmoidNode(x),
        nodes.NeuronELUNode(x),
        nodes.NeuronGeLUNode(x),
        nodes.NeuronExponentialNode(x, a=0.5, b=1, c=3),
        nodes.NeuronLogarithmNode(positive, a=2, b=1, c=3),
        (x - positive) * x / positive + x,
    ]


def _at_kink(x: ImageNode) -> ImageNode:
    """The second ReLU sees exact zeros, and what it passes back for them reaches x."""
    return nodes.NeuronReLUNode(nodes.NeuronReLUNode(x) + (x - _copy(x))) + 1


def _copy(x: ImageNode) -> ImageNode:
    frozen = nodes.NeuronLinearNode(x, a=1, b=0)
    frozen.stop_gradient = True
    return frozen


def _cases() -> Iterator[Case]:
    uneven = ((2, 0), (0, 1))
    convolutions: dict[str, Build] = {
        "convolution, stock padding": partial(_convolution, stride=2, padding="same"),
        "convolution, custom padding": partial(_convolution, stride=(2, 3), padding=uneven),
        "convolution, dilated": partial(_convolution, dilation=(2, 3), padding=uneven),
        "convolution, grouped": partial(_convolution, shape=(8, 3, 3, 4), groups=2),
        "convolution, depthwise": partial(_convolution, shape=(8, 3, 3, 1), groups=8, stride=2, padding=uneven),
        "fully connected": lambda x: nodes.FullyConnectedNode(x, _normal(5, 7, 8, 8) / 32),
        "batch normalization": lambda x: nodes.BatchNormalizationNode(
            nodes.NeuronTanHNode(_convolution(x)), _normal(8), _normal(8), epsilon=0.01
        ),
    }
    others: dict[str, Build] = {
        "max pooling of negative edges": lambda x: nodes.PoolingMaxNode(x - 2, kernel=3, stride=2, padding=1),
        "max pooling, dilated": partial(nodes.DilatedPoolingMaxNode, kernel=2, stride=1, dilation=3, padding=1),
        "average pooling, clamped edges": partial(nodes.PoolingAverageNode, kernel=3, stride=2, padding="same"),
        "average pooling, zero edges": partial(nodes.PoolingAverageNode, kernel=3, stride=2, padding=1),
        "softmax": nodes.SoftMaxNode,
        "log softmax": nodes.LogSoftMaxNode,
        "spatial mean": nodes.ReductionSpatialMeanNode,
        "nearest upsampling": partial(nodes.UpsamplingNearestNode, scale=(2, 3)),
        "smooth neurons": lambda x: nodes.NeuronSoftSignNode(nodes.NeuronSigmoidNode(x)),
    }
    for name, build in (convolutions | others).items():
        yield Case(name, build)
        yield Case(f"{name}: gradient", _backward(build))
    for name, build in convolutions.items():
        yield Case(f"{name}: weight gradients after an update", build, trains=True)

    yield Case(
        "transposed convolution", lambda x: nodes.ConvolutionTransposeNode(x, _normal(5, 4, 3, 8), stride=2, padding=1)
    )
    yield Case("a source as its own texture", partial(_convolution, shape=(5, 3, 3, 4)), (2, 16, 64, 4))
    yield Case("a result as its own texture", partial(_convolution, shape=(4, 3, 3, 8)), (2, 16, 64, 8))
    yield Case("unused lanes", partial(_convolution, shape=(5, 3, 3, 3)), (2, 7, 8, 3))
    yield Case("several results and concatenation", _exported)
    yield Case("neurons and arithmetic", _neurons)
    yield Case("bilinear upsampling", partial(nodes.UpsamplingBilinearNode, scale=2))
    yield Case(
        "bilinear upsampling, aligned corners", partial(nodes.UpsamplingBilinearNode, scale=2, align_corners=True)
    )
    yield Case("cross-channel normalization", partial(nodes.CrossChannelNormalizationNode, kernel=4, alpha=1))
    yield Case("Gram matrix", nodes.GramMatrixCalculationNode)
    for mode in ("clamp", "mirror", "mirror_with_edge", "constant"):
        yield Case(f"pad, {mode}", partial(nodes.PadNode, before=(1, 2, 0), after=(3, 0, 0), edge_mode=mode))
    yield Case("ties in max pooling: gradient", _backward(lambda x: nodes.PoolingMaxNode(x - _copy(x), kernel=2)))
    yield Case("ReLU at zero: gradient", _backward(_at_kink))
    yield Case("ReLU at zero in float16: gradient", _backward(_at_kink), format="float16")
    yield Case("float16 convolution", _convolution, format="float16")
    yield Case("kernels: transpose and sum", lambda x: nodes.ReductionRowSumNode(nodes.TransposeNode(x, (0, 3, 1, 2))))
    yield Case("kernels: resampling", partial(nodes.LanczosScaleNode, size=(5, 11)))
    yield Case("kernels: dropout", lambda x: nodes.DropoutNode(_convolution(x), 0.5, seed=1), trains=True)


def _fault(case: Case, device: str) -> str | None:
    """What is wrong with a case on a device, if anything is."""
    try:
        pairs = zip(case.results(device=device), case.results(device="cpu", optimize=False), strict=True)
    except (ValueError, RuntimeError, ArithmeticError, MemoryError) as error:
        return f"{type(error).__name__}: {error}"
    errors = [np.linalg.norm(np.float64(got) - wanted) / np.linalg.norm(np.float64(wanted)) for got, wanted in pairs]
    worst = np.max(errors)
    return None if worst <= TOLERANCES[case.format] else f"relative error {worst:.1e}"


def main() -> int:
    """Prints the report, and returns 1 if any case failed."""
    print(f"mpsnn {__version__}, NumPy {np.__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(f"CPU instruction sets: {', '.join(instruction_sets())}")
    failures = 0
    for device in ("mps", "cuda", "cpu"):
        try:
            Graph(nodes.NeuronReLUNode(ImageNode()), device=device)
        except ValueError as error:
            print(f"\n{error}")
            continue
        print(f"\n{device}")
        for case in _cases():
            # MPS aborts where it fails, and then the last line names the case.
            print(f"  {case.name:64}", end="", flush=True)
            fault = _fault(case, device)
            print(f"FAILED: {fault}" if fault else "ok")
            failures += fault is not None
    print(f"\n{failures} failed on {', '.join(available_devices())}")
    return int(failures > 0)
