"""Batch inference over Dask: python dask_inference.py net.mpsnn images.npy results.npy

Without --scheduler it starts workers on this machine. With one, every worker must see images.npy at the same path.
"""

import argparse
from pathlib import Path

import mpsnn
import numpy as np
from dask.distributed import Client, LocalCluster, as_completed
from tqdm import tqdm


def run_chunk(graph: mpsnn.Graph, images: Path, rows: slice) -> tuple[slice, np.ndarray]:
    """Each worker reads its own images, so only the graph and the results cross the network."""
    return rows, graph.predict(np.load(images, mmap_mode="r")[rows], progress=False)


def run(client: Client, graph: mpsnn.Graph, images: Path, results: Path, chunk: int) -> None:
    shape = np.load(images, mmap_mode="r").shape
    (row_shape,) = graph.result_shapes((1, *shape[1:]))
    # Graphs pickle. Sent once, each worker's copy keeps what it compiles from one chunk to the next.
    shared = client.scatter(graph, broadcast=True, hash=False)
    starts = range(0, shape[0], chunk)
    tasks = as_completed(client.submit(run_chunk, shared, images, slice(start, start + chunk)) for start in starts)

    partial = results.with_name(results.name + ".partial")
    out = np.lib.format.open_memmap(partial, "w+", np.float32, (shape[0], *row_shape[1:]))
    for task in tqdm(tasks, total=len(starts), unit="chunk", disable=None):
        rows, values = task.result()
        out[rows] = values
    out.flush()
    partial.replace(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .mpsnn or .onnx file with one source and one result")
    parser.add_argument("images", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--scheduler", help="the address of a running Dask scheduler")
    parser.add_argument("--workers", type=int, default=2, help="processes to start, without a scheduler")
    parser.add_argument("--threads", type=int, default=1, help="CPU threads for each task")
    parser.add_argument("--chunk", type=int, default=1024, help="images for each task")
    arguments = parser.parse_args()

    load = mpsnn.from_onnx if arguments.model.suffix == ".onnx" else mpsnn.load
    job = (
        load(arguments.model, threads=arguments.threads),
        arguments.images.resolve(),
        arguments.results,
        arguments.chunk,
    )
    if arguments.scheduler:
        with Client(arguments.scheduler) as client:
            run(client, *job)
        return
    # Dask runs whatever it is sent, so the local cluster listens on loopback only.
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=arguments.workers, **local) as cluster, Client(cluster) as client:
        run(client, *job)


if __name__ == "__main__":
    main()
