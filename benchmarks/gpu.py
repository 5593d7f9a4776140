"""Times the CUDA device beside PyTorch's fastest modes, after checking that the results agree.

PyTorch runs channels last with cuDNN autotuned, and for inference with batch normalization folded. Both its eager and
its compiled form are replayed as a CUDA graph. Every call, of every library, waits for its result.
"""

import argparse
import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpsnn
import numpy as np
import torch
from from_torch import to_nodes
from networks import NETWORKS
from timing import Table, check_agreement, time_side_by_side
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

PEERS = ["CUDA graph", "torch.compile"]
TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
LEARNING_RATE, MOMENTUM = 1e-3, 0.9
ROWS = {
    "ResNet-50, 1": ("ResNet-50", 1, False),
    "ResNet-50, 64": ("ResNet-50", 64, False),
    "MobileNetV2, 1": ("MobileNetV2", 1, False),
    "MobileNetV2, 64": ("MobileNetV2", 64, False),
    "U-Net, 64": ("U-Net", 64, False),
    "ResNet-50 training, 128": ("ResNet-50", 128, True),
    "ResNet-18 training, 128": ("ResNet-18", 128, True),
}


@dataclass
class Work:
    module: nn.Module
    images: Tensor
    """NHWC. On the host, they travel from NumPy to NumPy in each call."""
    labels: Tensor | None
    format: str

    @staticmethod
    def of(row: str, format: str, on_host: bool) -> "Work":
        name, size, trains = ROWS[row]
        module, (channels, height, width) = NETWORKS[name].module(), NETWORKS[name].image
        images, labels = torch.randn(size, height, width, channels), torch.randint(1000, (size,))
        if not on_host:
            images, labels = images.to("cuda", getattr(torch, format)), labels.cuda()
        return Work(module, images, labels if trains else None, format)

    def expected(self) -> Tensor:
        """The result or the first loss, in float32."""
        module, batch = copy.deepcopy(self.module).cuda(), self.images.cuda().float().permute(0, 3, 1, 2)
        with torch.no_grad():
            if self.labels is not None:
                return nn.functional.cross_entropy(module.train()(batch), self.labels.cuda()).cpu()
            return channels_last(module(batch)).cpu()


def channels_last(result: Tensor) -> Tensor:
    return result.permute(0, 2, 3, 1) if result.ndim == 4 else result


def run_mpsnn(work: Work) -> Callable[[], Any]:
    result = to_nodes(work.module, mpsnn.ImageNode("image"))
    batch = [array if array.is_cuda else array.numpy() for array in (work.images, work.labels) if array is not None]
    if work.labels is None:
        graph = mpsnn.Graph(result, device="cuda", format=work.format)
        return lambda: graph(*batch)
    loss = mpsnn.LossNode(result, "softmax_cross_entropy")
    trainer = mpsnn.Trainer(loss, mpsnn.SGD(LEARNING_RATE, MOMENTUM), device="cuda", format=work.format)
    return lambda: trainer.step(*batch)


def torch_step(work: Work, images: Tensor, labels: Tensor | None, compiles: bool) -> Callable[[], Tensor]:
    dtype = getattr(torch, work.format)
    prepare = (lambda function: torch.compile(function, dynamic=False)) if compiles else (lambda function: function)
    batch = images.permute(0, 3, 1, 2)
    if labels is None:
        folded = fuse(work.module).to("cuda", dtype, memory_format=torch.channels_last).requires_grad_(False)
        forward = prepare(lambda x: channels_last(folded(x.to(dtype))))
        return lambda: forward(batch)

    module = copy.deepcopy(work.module).train().to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(module.parameters(), LEARNING_RATE, MOMENTUM, fused=True)
    loss_of = prepare(lambda x, targets: nn.functional.cross_entropy(module(x), targets))

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32, cache_enabled=False):
            loss = loss_of(batch, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def run_torch(work: Work, peer: str) -> Callable[[], Any]:
    torch.compiler.reset()
    images, labels = work.images.cuda(), None if work.labels is None else work.labels.cuda()
    step = torch_step(work, images, labels, peer == "torch.compile")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay(_owner_of_the_weights: object = step) -> Any:
        if not work.images.is_cuda:
            images.copy_(work.images)
        graph.replay()
        if labels is not None:
            return result.item()
        if not work.images.is_cuda:
            return result.float().cpu().numpy()
        torch.cuda.synchronize()
        return result

    return replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, metavar="NAME")
    parser.add_argument("--format", choices=TOLERANCES, default="bfloat16")
    parser.add_argument("--numpy", action="store_true", help="time from float32 NumPy arrays to NumPy arrays")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {options.format}\n")
    table = Table("Work, batch", options.peers)
    for row in options.rows:
        work = Work.of(row, options.format, options.numpy)
        runs = {"mpsnn": run_mpsnn(work)} | {peer: run_torch(work, peer) for peer in options.peers}
        check_agreement(
            f"{row} in mpsnn", np.asarray(runs["mpsnn"]()), work.expected().numpy(), TOLERANCES[options.format]
        )
        table.add(row, time_side_by_side(runs, options.rounds))
    table.finish()


if __name__ == "__main__":
    main()
