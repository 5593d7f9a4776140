"""Gives every argument of every node each of many wrong values, then runs what is accepted, forward and backward.

It exits with zero if each attempt either worked or raised an error that a caller would expect.
"""

import inspect
import math
import resource
import sys
import typing

import mpsnn
import numpy as np

WRONG = [
    *(None, True, -1, 0, 3, 2**24, 2**31, 2**63 - 1, -(2**63), 2**64, 0.5, 1e30, math.nan, math.inf, 1j),
    *("", "x0[9]", "1 / 0", b"\xff", "\udc80", object(), {1: 2}, mpsnn.ImageNode(layout="labels")),
    *([], [0], [-1, -1], [0, 0, 0], [9, -9, 9], [2**24] * 3, [2**40] * 2, [1] * 7, [[1], [2, 3]], [math.nan] * 2),
    *(np.ones(0), np.ones(()), np.ones((4, 4)), np.ones((0, 1, 1, 4)), np.ones((1,) * 7), np.ones(4, np.uint32)),
]
IMAGE, OTHER = mpsnn.ImageNode("image"), mpsnn.ImageNode("other")
RIGHT = {
    **dict.fromkeys(["source", "primary", "secondary"], IMAGE),
    **dict.fromkeys(["kernel", "scale", "size", "block", "groups"], 2),
    "sources": [IMAGE, IMAGE],
    "labels": OTHER,
    "loss_type": "softmax_cross_entropy",
    "anchor_boxes": [(1, 1)],
    "a": np.ones(8),
    "weights": np.ones((4, 4, 6, 8)),
    "value": np.ones(8),
    "before": (1, 1, 1),
    "after": (1, 1, 1),
    "order": (0, 2, 1, 3),
    "operation": "max",
    "axes": (1,),
}
OPTIONAL = {
    mpsnn.ConvolutionNode: {"channels": 4, "kernel": 3},
    mpsnn.ConvolutionTransposeNode: {"channels": 4, "kernel": 3, "padding": 0},
    mpsnn.FullyConnectedNode: {"channels": 4},
    mpsnn.ReshapeNode: {"height": 2, "width": 2, "channels": -1},
    mpsnn.ResizeNode: {"size": (3, 3)},
}
PIXELS = np.ones((2, 4, 6, 8), np.float32)


def run(make, arguments):
    node = make(**arguments)
    for backward in (False, True) if getattr(node, "result_state", None) else (False,):
        graph = mpsnn.Graph(mpsnn.gradients(node, IMAGE) if backward else node, device="cpu", threads=1, training=True)
        graph(dict.fromkeys(graph.sources, PIXELS))


def argument_names(make):
    for name, parameter in inspect.signature(make).parameters.items():
        is_options = parameter.kind == parameter.VAR_KEYWORD
        yield from typing.get_args(parameter.annotation)[0].__annotations__ if is_options else [name]


def attempt_all(make):
    parameters = inspect.signature(make).parameters.values()
    required = [one.name for one in parameters if one.default is one.empty and one.kind != one.VAR_KEYWORD]
    right = {name: RIGHT[name] for name in required} | OPTIONAL.get(make, {})
    run(make, right)
    for name in argument_names(make):
        for value in WRONG:
            print(make.__name__, name, ascii(value), flush=True)
            try:
                run(make, {**right, name: value})
            except (ValueError, TypeError, MemoryError):
                continue


def main():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    classes = [getattr(mpsnn, name) for name in sys.argv[1:] or mpsnn.nodes.__all__]
    concrete = [cls for cls in classes if getattr(cls, "_kind", None) and not issubclass(cls, mpsnn.GradientFilterNode)]
    for make in [mpsnn.ImageNode, *concrete]:
        attempt_all(make)


if __name__ == "__main__":
    main()
