"""Times inference on a Mac's GPU beside PyTorch, MLX and Core ML, from NumPy to NumPy, after checking the results.

It needs `pip install mlx coremltools`.
"""

import argparse
import copy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpsnn
import numpy as np
import torch
from from_torch import to_nodes
from networks import NETWORKS
from peers import Run, Work
from timing import Table, check_agreement, time_side_by_side
from torch import fx, nn
from torch.fx.experimental.optimization import fuse

TOLERANCES = {"float32": 1e-3, "float16": 5e-2}


def channels_last(array: Any) -> Any:
    return np.ascontiguousarray(np.transpose(array, (0, 2, 3, 1)))


def run_mpsnn(work: Work) -> Run:
    graph = mpsnn.Graph(to_nodes(work.module, mpsnn.ImageNode("image")), device="mps", format=work.format)
    batch = mpsnn.empty(channels_last(work.batch).shape)
    batch[...] = channels_last(work.batch)
    return lambda: graph(batch).transpose(0, 3, 1, 2)


def pytorch(work: Work, device: str = "mps") -> Run:
    """With batch normalization folded in."""
    dtype = getattr(torch, work.format)
    module, batch = fuse(copy.deepcopy(work.module)).to(device, dtype), torch.from_numpy(work.batch)

    def run() -> Any:
        with torch.inference_mode():
            return module(batch.to(device, dtype)).cpu().numpy()

    return run


def _mlx_layer(layer: Any, dtype: Any) -> Callable[[Any], Any]:
    """A PyTorch layer as a function of an NHWC array."""
    import mlx.core as mx
    import mlx.nn

    def array(tensor: torch.Tensor | None) -> Any:
        return 0 if tensor is None else mx.array(tensor.detach().contiguous().numpy()).astype(dtype)

    match layer:
        case nn.Conv2d():
            weights, bias = array(layer.weight.permute(0, 2, 3, 1)), array(layer.bias)
            return lambda x: mx.conv2d(x, weights, layer.stride, layer.padding, layer.dilation, layer.groups) + bias
        case nn.ConvTranspose2d():
            weights, bias = array(layer.weight.permute(1, 2, 3, 0)), array(layer.bias)
            return lambda x: mx.conv_transpose2d(x, weights, layer.stride, layer.padding) + bias
        case nn.Linear():
            weights, bias = array(layer.weight), array(layer.bias)
            return lambda x: x @ weights.T + bias
        case nn.ZeroPad2d():
            left, right, top, bottom = layer.padding
            return lambda x: mx.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)])
        case nn.MaxPool2d():
            return mlx.nn.MaxPool2d(layer.kernel_size, layer.stride, layer.padding)
        case nn.AdaptiveAvgPool2d():
            return lambda x: x.mean(axis=(1, 2), keepdims=True)
        case nn.Flatten():
            return lambda x: x.transpose(0, 3, 1, 2).flatten(1)
        case nn.ReLU6():
            return mlx.nn.relu6
        case nn.ReLU():
            return mlx.nn.relu
        case nn.LeakyReLU():
            return mlx.nn.LeakyReLU(layer.negative_slope)
    raise NotImplementedError(f"no MLX layer for {layer}")


def mlx(work: Work) -> Run:
    """Compiled, with batch normalization folded in."""
    import mlx.core as mx

    dtype, traced = getattr(mx, work.format), fuse(copy.deepcopy(work.module))
    called = {node.target for node in traced.graph.nodes if node.op == "call_module"}
    layers = {name: _mlx_layer(traced.get_submodule(name), dtype) for name in called}

    class OnMlx(fx.Interpreter):
        def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
            return layers[target](*args)

        def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
            return mx.concatenate(args[0], axis=3) if target is torch.cat else target(*args, **kwargs)

    network, batch = mx.compile(lambda x: OnMlx(traced).run(x)), channels_last(work.batch)

    def run() -> Any:
        result = np.asarray(network(mx.array(batch).astype(dtype)))
        return result.transpose(0, 3, 1, 2) if result.ndim == 4 else result

    return run


def core_ml(work: Work) -> Run:
    """Kept off the Neural Engine, so that all four use the same processor."""
    import coremltools as ct

    model = ct.convert(
        torch.jit.trace(work.module, torch.from_numpy(work.batch)),
        inputs=[ct.TensorType("x", work.batch.shape)],
        outputs=[ct.TensorType("y")],
        convert_to="mlprogram",
        compute_precision=getattr(ct.precision, work.format.upper()),
        compute_units=ct.ComputeUnit.CPU_AND_GPU,
    )
    return lambda: model.predict({"x": work.batch})["y"]


PEERS: dict[str, Callable[[Work], Run]] = {"PyTorch": pytorch, "MLX": mlx, "Core ML": core_ml}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS), metavar="NAME")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS), metavar="NAME")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--format", choices=TOLERANCES, default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if "mps" not in mpsnn.available_devices():
        raise SystemExit("This benchmark needs a Mac with a GPU that MPS supports.")

    table = Table("Network, batch", options.peers)
    for name in options.networks:
        module = NETWORKS[name].module()
        for size in options.batches:
            batch = np.random.default_rng(0).standard_normal((size, *NETWORKS[name].image), np.float32)
            work = Work(module, batch, 1, options.format, Path(tempfile.gettempdir()))
            runs = {"mpsnn": run_mpsnn(work)} | {peer: PEERS[peer](work) for peer in options.peers}
            with torch.no_grad():
                expected = module(torch.from_numpy(batch)).numpy()
            for library, run in runs.items():
                check_agreement(f"{name} in {library}", run(), expected, TOLERANCES[options.format])
            table.add(f"{name}, {size}", time_side_by_side(runs, options.rounds))
    table.finish()


if __name__ == "__main__":
    main()
