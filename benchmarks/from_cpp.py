"""Times CPU inference from a C++ program beside the same call from Python, in turns. It needs CMake."""

import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import mpsnn
import numpy as np
from from_torch import to_nodes
from networks import NETWORKS
from timing import Table, time_side_by_side


def build(folder: Path) -> Path:
    package = subprocess.check_output([sys.executable, "-m", "mpsnn", "--cmake-dir"], text=True).strip()
    settings = [f"-Dmpsnn_DIR={package}", "-DCMAKE_BUILD_TYPE=Release"]
    subprocess.check_output(["cmake", "-S", Path(__file__).with_name("cpp"), "-B", folder, *settings])
    subprocess.check_output(["cmake", "--build", folder])
    return folder / "time_file"


def compare(program: Path, graph: mpsnn.Graph, shape: tuple[int, ...], rounds: int = 5) -> dict[str, float]:
    model = program.with_name("model.mpsnn")
    graph.save(model)
    call = partial(graph, np.random.default_rng(0).standard_normal(shape, np.float32))
    from_python, from_cpp = [], []
    command = [program, model, *map(str, shape)]
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        for _ in range(rounds):
            from_python.append(time_side_by_side({"Python": call}, 1)["Python"])
            child.stdin.write(b"\n")
            from_cpp.append(float(child.stdout.readline()))
    return {"mpsnn": statistics.median(from_cpp), "from Python": statistics.median(from_python)}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program, table = build(Path(folder)), Table("Network", ["from Python"])
        for name, network in NETWORKS.items():
            channels, height, width = network.image
            graph = mpsnn.Graph(to_nodes(network.module(), mpsnn.ImageNode("image")), device="cpu")
            table.add(name, compare(program, graph, (1, height, width, channels)))
        table.finish()


if __name__ == "__main__":
    main()
