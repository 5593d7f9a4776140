"""Times CPU inference beside its peers, from NumPy to NumPy, after checking that all results agree."""

import argparse
import os
import sys
import tempfile
import warnings
from pathlib import Path

import mpsnn
import numpy as np
import torch
from from_torch import to_nodes
from networks import NETWORKS, UNUSUAL_NETWORKS
from peers import PEERS, Run, Work
from timing import Table, check_agreement, time_side_by_side

TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-2}


def run_mpsnn(work: Work, layout: str, source_format: str | None) -> Run:
    """The result is float32, as the peers' are, and is seen as NCHW through a view, so that they can be compared."""
    result = to_nodes(work.module, mpsnn.ImageNode("image", layout=layout, format=source_format))
    result.format = "float32"
    graph = mpsnn.Graph(result, device="cpu", threads=work.threads, format=work.format)
    batch = work.batch if source_format is None else np.rint(work.batch * 255).astype(np.uint8)
    if layout == "NCHW":
        return lambda: graph(batch)
    batch = np.ascontiguousarray(batch.transpose(0, 2, 3, 1))
    return lambda: graph(batch).transpose(0, 3, 1, 2)


def main() -> None:
    known = NETWORKS | UNUSUAL_NETWORKS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=known, default=list(NETWORKS), metavar="NAME")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS), metavar="NAME")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--layout", choices=["NHWC", "NCHW"], default="NHWC", help="of mpsnn's source")
    parser.add_argument("--uint8", action="store_true", help="give mpsnn the bytes, and the peers their floats")
    parser.add_argument("--errors", action="store_true", help="also print each library's relative error")
    parser.add_argument("--format", choices=TOLERANCES, default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", metavar="FILE", help="also draw the ratios")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # The peers' exporters have much to say.

    table = Table("Network, batch", options.peers)
    for name in options.networks:
        module = known[name].module()
        with tempfile.TemporaryDirectory() as folder:
            for size in options.batches:
                batch = np.random.default_rng(0).standard_normal((size, *known[name].image), np.float32)
                if options.uint8:
                    batch = np.rint((batch * 50 + 128).clip(0, 255)) / 255
                work = Work(module, batch, options.threads, options.format, Path(folder))
                runs = {"mpsnn": run_mpsnn(work, options.layout, "unorm8" if options.uint8 else None)}
                runs |= {peer: PEERS[peer](work) for peer in options.peers}
                with torch.no_grad():
                    expected = module(torch.from_numpy(batch)).numpy()
                for library, run in runs.items():
                    error = check_agreement(f"{name} in {library}", run(), expected, TOLERANCES[options.format])
                    if options.errors:
                        print(f"{name}, {size}, in {library}: {error:.2g}", file=sys.stderr)
                table.add(f"{name}, {size}", time_side_by_side(runs, options.rounds))
    table.finish()
    if options.chart:
        table.draw(options.chart)


if __name__ == "__main__":
    main()
