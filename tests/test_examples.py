import gzip
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import assert_close, targets, to_numpy, to_torch

EXAMPLES = Path(__file__).parents[1] / "examples"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Runs an example as a script in an empty folder, and returns what it printed."""

    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def percentages(output):
    return [float(number) for number in re.findall(r"([\d.]+)%", output)]


@pytest.fixture(scope="module")
def classify():
    example = runpy.run_path(str(EXAMPLES / "classify.py"))
    try:
        example["fetch_class_names"]()
    except OSError as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")
    return example


def test_classify_sees_a_cat(classify, run_example, device):
    lines = run_example("classify.py", "--device", device).splitlines()
    assert len(lines) == 5
    assert "cat" in lines[0]


def test_classify_reads_photographs_as_cameras_and_scanners_write_them(classify, tmp_path):
    from PIL import ExifTags, Image

    read = classify["read_photograph"]
    upright = Image.fromarray(read(None)).convert("L")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.save(tmp_path / "plain.png")
    upright.convert("RGBA").rotate(90).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(np.asarray(upright).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for name in ("turned.png", "deep.png"):
        np.testing.assert_array_equal(read(tmp_path / name), read(tmp_path / "plain.png"))


def resnet_in_pytorch(x, arrays, depths, strided):
    w = {name: torch.tensor(array, dtype=torch.float64) for name, array in arrays.items()}

    def layer(x, convolution, normalization, stride=1):
        x = F.conv2d(x, w[f"{convolution}.weight"], stride=stride, padding=w[f"{convolution}.weight"].shape[2] // 2)
        return F.batch_norm(x, *(w[f"{normalization}.{t}"] for t in ("running_mean", "running_var", "weight", "bias")))

    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, depth in enumerate(depths, 1):
        for index in range(depth):
            name, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            y = x if strided == 1 else layer(x, f"{name}.conv1", f"{name}.bn1").relu()
            y = layer(y, f"{name}.conv{strided}", f"{name}.bn{strided}", stride).relu()
            y = layer(y, f"{name}.conv{strided + 1}", f"{name}.bn{strided + 1}")
            x = x if x.shape == y.shape else layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = (x + y).relu()
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])[..., None, None]


@pytest.mark.parametrize(("model", "depths", "strided"), [("resnet18", (2, 2, 2, 2), 1), ("resnet50", (3, 4, 6, 3), 2)])
def test_pretrained_logits(classify, model, depths, strided):
    weights = classify["fetch_weights"](model)
    x = np.float32((classify["read_photograph"](None)[None] / 255 - classify["MEAN"]) / classify["DEVIATION"])
    expected = to_numpy(resnet_in_pytorch(to_torch(x), weights, depths, strided))
    logits = classify["resnet"](mpsnn.ImageNode(), weights)
    for target in targets():
        with target.chosen() as device:
            assert_close(mpsnn.Graph(logits, device=device)(x), expected, 1e-4)


def test_digits(run_example, tmp_path, device):
    (accuracy,) = percentages(run_example("train_digits.py", "--device", device))
    assert accuracy >= 98
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's package dataset-fashion-mnist")
def test_a_twentieth_of_fashion_mnist(run_example, tmp_path):
    for path in FASHION_MNIST.glob("*-ubyte.gz"):
        with gzip.open(path) as whole:
            magic, _ = whole.read(4), whole.read(4)
            rest = whole.read(8 + 3000 * 28 * 28 if "images" in path.name else 3000)
        (tmp_path / path.stem).write_bytes(magic + (3000).to_bytes(4, "big") + rest)
    (accuracy,) = percentages(run_example("train_fashion_mnist.py", tmp_path, "--epochs", 3))
    assert accuracy >= 80


def test_detector(run_example, tmp_path):
    recall, precision = percentages(run_example("detect_shapes.py"))
    assert min(recall, precision) >= 90
    assert (tmp_path / "shapes.png").is_file()


def test_two_ranks_reach_the_weights_of_one(tmp_path):
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if not mpiexec:
        pytest.skip("needs mpiexec, which PyPI's mpich provides")
    for ranks in ("1", "2"):
        command = [mpiexec, "-n", ranks, sys.executable, EXAMPLES / "data_parallel.py", "--steps", "60"]
        output = subprocess.check_output([*command, "--weights", f"{tmp_path / ranks}.npz"], text=True, timeout=300)
        assert f"ranks: {ranks}" in output
        assert percentages(output)[0] > 85
    with np.load(tmp_path / "1.npz") as alone, np.load(tmp_path / "2.npz") as together:
        assert len(alone.files) == 5
        for name in alone.files:
            assert_close(together[name], alone[name], 1e-4, name)
