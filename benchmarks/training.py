"""Times one float32 training step on the CPU beside PyTorch, eager and compiled, after checking the first loss."""

import argparse
import os
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import mpsnn
import numpy as np
import torch
from from_torch import to_nodes
from networks import NETWORKS
from timing import Table, check_agreement, time_side_by_side

BATCHES = {"LeNet": 64, "ResNet-18": 16, "MobileNetV2": 16, "U-Net": 2}
LEARNING_RATE, MOMENTUM = 1e-3, 0.9


def make_step(library: str, name: str, threads: int) -> Callable[[], float]:
    module = NETWORKS[name].module()
    random = np.random.default_rng(0)
    channels, height, width = NETWORKS[name].image
    images = random.standard_normal((BATCHES[name], height, width, channels), np.float32)
    labels = random.integers(0, 2, images.shape[:3] if name == "U-Net" else len(images))
    if library == "mpsnn":
        loss = mpsnn.LossNode(to_nodes(module, mpsnn.ImageNode("image")), "softmax_cross_entropy")
        trainer = mpsnn.Trainer(loss, mpsnn.SGD(LEARNING_RATE, MOMENTUM), device="cpu", threads=threads)
        return lambda: trainer.step(images, labels)

    torch.set_num_threads(threads)
    module = module.train().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(module.parameters(), LEARNING_RATE, MOMENTUM, fused=True)

    def loss_of(batch: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(module(batch), targets)

    forward = torch.compile(loss_of, dynamic=False) if library == "torch.compile" else loss_of

    def step() -> float:
        optimizer.zero_grad()
        value = forward(torch.from_numpy(images).permute(0, 3, 1, 2), torch.from_numpy(labels))
        value.backward()
        optimizer.step()
        return value.item()

    return step


def peak_megabytes(library: str, name: str, threads: int) -> float:
    """What building a network and three steps add to the peak memory of a process that has made its imports."""

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    before = peak()
    step = make_step(library, name, threads)
    for _ in range(3):
        step()
    return peak() - before


def main() -> None:
    peers = ["PyTorch", "torch.compile"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=BATCHES, default=list(BATCHES), metavar="NAME")
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers, metavar="NAME")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", action="store_true", help="measure peak memory instead, beside eager PyTorch")
    options = parser.parse_args()

    if options.memory:
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
            for name in options.networks:
                ours, theirs = processes.map(peak_megabytes, ["mpsnn", "PyTorch"], [name] * 2, [options.threads] * 2)
                print(f"{name}: mpsnn {ours:.0f} MiB, PyTorch {theirs:.0f} MiB, ratio {ours / theirs:.2f}")
        return

    table = Table("Network, batch", options.peers)
    for name in options.networks:
        steps = {library: make_step(library, name, options.threads) for library in ["mpsnn", *options.peers]}
        losses = {library: step() for library, step in steps.items()}
        check_agreement(f"{name} in mpsnn", losses["mpsnn"], losses[options.peers[0]], 1e-4)
        table.add(f"{name}, {BATCHES[name]}", time_side_by_side(steps, options.rounds))
    table.finish()


if __name__ == "__main__":
    main()
