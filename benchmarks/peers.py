"""Each peer's fastest way from a NumPy batch, NCHW as its models take it, to a NumPy result."""

import contextlib
import copy
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

Run = Callable[[], NDArray[Any]]


@dataclass
class Work:
    module: nn.Module
    batch: NDArray[np.float32]
    threads: int
    format: str
    folder: Path
    """For converted models. It belongs to one network."""

    def onnx_file(self) -> str:
        path = self.folder / f"batch{len(self.batch)}.onnx"
        if not path.exists():
            torch.onnx.export(self.module, (torch.from_numpy(self.batch),), path, input_names=["x"], dynamo=False)
        return str(path)


def openvino(work: Work) -> Run:
    import openvino as ov

    precision = {"float32": "f32", "bfloat16": "bf16"}[work.format]
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": work.threads}
    model = ov.Core().compile_model(work.onnx_file(), "CPU", {**settings, "PERFORMANCE_HINT": "LATENCY"})
    request = model.create_infer_request()
    return lambda: request.infer(work.batch, share_inputs=True, share_outputs=True)[0]


def onnx_runtime(work: Work) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = work.threads
    session = onnxruntime.InferenceSession(work.onnx_file(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": work.batch})[0]


def ncnn(work: Work) -> Run:
    """ncnn has no batches, so it takes the images one after the other."""
    import ncnn
    import pnnx

    if not (work.folder / "model.ncnn.bin").exists():
        torch.jit.trace(work.module, torch.from_numpy(work.batch[:1])).save(work.folder / "model.pt")
        shape = ",".join(map(str, work.batch[:1].shape))
        converter = Path(pnnx.__file__).with_name("pnnx")
        command = [converter, "model.pt", f"inputshape=[{shape}]", "fp16=0"]
        subprocess.run(command, cwd=work.folder, check=True, capture_output=True)
    net = ncnn.Net()
    net.opt.num_threads = work.threads
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = work.format == "bfloat16"
    net.load_param(str(work.folder / "model.ncnn.param"))
    net.load_model(str(work.folder / "model.ncnn.bin"))

    def run_one(image: NDArray[np.float32]) -> NDArray[Any]:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image).clone())
            return np.array(extractor.extract("out0")[1])

    return lambda: np.stack([run_one(image) for image in work.batch])


def pytorch(work: Work) -> Run:
    """Channels last, and frozen, which folds batch normalization."""
    torch.set_num_threads(work.threads)
    batch = torch.from_numpy(work.batch).contiguous(memory_format=torch.channels_last)
    module = copy.deepcopy(work.module).to(memory_format=torch.channels_last)
    with torch.no_grad(), torch.autocast("cpu") if work.format == "bfloat16" else contextlib.nullcontext():
        frozen = torch.jit.freeze(torch.jit.trace(module, batch, check_trace=False))

    def run() -> NDArray[Any]:
        with torch.inference_mode():
            return frozen(batch).float().numpy()

    return run


PEERS: dict[str, Callable[[Work], Run]] = {
    "OpenVINO": openvino,
    "ONNX Runtime": onnx_runtime,
    "ncnn": ncnn,
    "PyTorch": pytorch,
}
