"""Times a new process from its import to its first result for ResNet-50 in ONNX, and measures its peak memory."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from networks import NETWORKS
from peers import Work

FIRST_RESULTS = {
    "mpsnn": "import mpsnn; mpsnn.from_onnx(path, device='cpu')(x)",
    "ONNX Runtime": "import onnxruntime; onnxruntime.InferenceSession(path).run(None, {'x': x})",
    "OpenVINO": "import openvino; openvino.Core().compile_model(path, 'CPU', {'INFERENCE_PRECISION_HINT': 'f32'})(x)",
}
# Linux's own high-water mark, since getrusage would start from this process's.
MEASURE = """
import re, sys, time, numpy
path, x, start = sys.argv[1], numpy.ones((1, 3, 224, 224), numpy.float32), time.perf_counter()
{}
print(time.perf_counter() - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Work(NETWORKS["ResNet-50"].module(), np.ones((1, 3, 224, 224), np.float32), 1, "float32", Path(folder))
        runs: dict[str, list[list[bytes]]] = {name: [] for name in FIRST_RESULTS}
        for _ in range(15):
            for name, code in FIRST_RESULTS.items():
                command = [sys.executable, "-c", MEASURE.format(code), work.onnx_file()]
                runs[name].append(subprocess.check_output(command).split())
    print("| Library | First result, ms | Peak memory, MiB |\n|---|---:|---:|")
    for name, measures in runs.items():
        seconds, kibibytes = (statistics.median(map(float, column)) for column in zip(*measures, strict=True))
        print(f"| {name} | {seconds * 1e3:.0f} | {kibibytes / 1024:.0f} |")


if __name__ == "__main__":
    main()
