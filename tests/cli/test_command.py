import subprocess
import sys
from pathlib import Path

import mpsnn
import numpy as np
import onnxruntime
import pytest
from mpsnn.command import main
from numpy.testing import assert_allclose
from PIL import ExifTags, Image

ORANGE = (255, 102, 0)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and returns what it printed: its errors, if it should fail."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        returned = main(line.split())
        printed = capsys.readouterr()
        assert returned == status, printed.err
        assert len(printed.err.splitlines()) == status
        return printed.err if status else printed.out

    return run


def save_identity(**declared):
    mpsnn.Graph(mpsnn.ImageNode("image", **declared) * 1).save("net.mpsnn")


def save_network(**declared):
    x = mpsnn.ConvolutionNode(mpsnn.ImageNode("image", channels=3, **declared), channels=4, kernel=3, label="stem")
    graph = mpsnn.Graph(mpsnn.NeuronReLUNode(x, label="features"))
    graph.save("net.mpsnn")
    return graph


def test_run_prints_the_top_scores(command):
    mpsnn.Graph(mpsnn.ReductionSpatialMeanNode(mpsnn.ImageNode())).save("net.mpsnn")
    Image.new("RGB", (5, 4), (0, 255, 102)).save("a.png")
    assert command("run net.mpsnn a.png --top 2") == "a.png: (1, 1, 1, 3) 1: 1, 2: 0.4\n"
    Path("names.txt").write_bytes("\ufeffrot\r\ngrün\r\nblau\r\n\r\n".encode())
    assert command("run net.mpsnn a.png --classes names.txt").endswith("grün: 1, blau: 0.4, rot: 0\n")


def test_run_saves_what_the_graph_gives(command):
    graph = save_network()
    array = np.random.default_rng(0).random((2, 5, 6, 3))
    np.save("a.npy", array.astype(">f8"))
    assert command("run net.mpsnn a.npy -o results --threads 1").startswith("a.npy: (2, 5, 6, 4) from 0 to ")
    assert_allclose(np.load("results/a.npy"), graph(array), atol=1e-6)


def test_several_sources_and_results(command):
    a, b = mpsnn.ImageNode("a"), mpsnn.ImageNode("b")
    mpsnn.Graph([mpsnn.SubtractionNode(a, b, label="file"), mpsnn.DivisionNode(a, b, label="q/r")]).save("net.mpsnn")
    np.savez("pair.npz", b=[[[[2]]]], a=[[[[6]]]])
    command("run net.mpsnn pair.npz -o results")
    assert {name: array.item() for name, array in np.load("results/pair.npz").items()} == {"file": 4, "q/r": 3}
    np.save("one.npy", [[[[2]]]])
    assert "pass them in an .npz file" in command("run net.mpsnn one.npy", 1)


@pytest.mark.parametrize(
    ("picture", "name", "expected"),
    [
        (Image.new("RGB", (3, 2), ORANGE), "a.PNG", (1, 0.4, 0)),
        (Image.new("RGB", (3, 2), ORANGE).convert("P"), "a.gif", (1, 0.4, 0)),
        (Image.new("RGB", (3, 2), ORANGE).convert("CMYK"), "a.tiff", (1, 0.4, 0)),
        (Image.new("RGBA", (3, 2), (0, 0, 0, 0)), "a.png", (1, 1, 1)),
        (Image.new("L", (3, 2), 102), "a.png", (0.4, 0.4, 0.4)),
        (Image.fromarray(np.full((2, 3), 102 * 257, np.uint16)), "a.png", (0.4, 0.4, 0.4)),
    ],
    ids=["rgb", "palette", "cmyk", "transparent", "grey", "16 bits"],
)
def test_pictures_as_they_are_made(command, picture, name, expected):
    save_identity()
    picture.save(name)
    command(f"run net.mpsnn {name} -o results")
    assert_allclose(np.load("results/a.npy"), np.broadcast_to(expected, (1, 2, 3, 3)), atol=1e-6)


def test_a_photograph_is_turned_upright(command):
    save_identity(layout="NHW")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.array([[0, 255]], np.uint8)).save("a.png", exif=exif)
    command("run net.mpsnn a.png -o results")
    assert np.load("results/a.npy").shape[1:3] == (2, 1)
    assert np.load("results/a.npy").ravel().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("declared", "options", "shape"),
    [
        ({"layout": "NCHW", "height": 4, "width": 5}, "", (1, 3, 4, 5)),
        ({"layout": "plain", "shape": (-1, 3, -1, -1)}, "--size 6x7", (1, 3, 6, 7)),
        ({"layout": "plain", "shape": (1, 8, 9, 3)}, "", (1, 8, 9, 3)),
        ({"format": "unorm8"}, "", (1, 2, 10, 3)),
    ],
)
def test_a_picture_is_fitted_to_the_source(command, declared, options, shape):
    save_identity(**declared)
    Image.new("RGB", (10, 2), ORANGE).save("a.png")
    command(f"run net.mpsnn a.png -o results --white 255 --mean 5,2,0 --std 10 {options}")
    result = np.load("results/a.npy")
    assert result.shape == shape
    assert_allclose(np.moveaxis(result, shape.index(3), -1) - [25, 10, 0], 0, atol=1e-4)


@pytest.mark.parametrize("name", ["missing.png", "text.png", "text.npy", "empty.npy", "cut.npz", "objects.npy"])
def test_a_bad_input_is_named_and_the_others_still_run(command, name):
    save_identity()
    np.save("good.npy", np.ones((1, 2, 2, 1)))
    np.save("objects.npy", np.array([{}]))
    for bad, contents in {"text.png": b"hello", "text.npy": b"hello", "empty.npy": b"", "cut.npz": b"PK\3\4"}.items():
        Path(bad).write_bytes(contents)
    assert command(f"run net.mpsnn {name} good.npy -o results", 1).startswith(f"mpsnn: {name}: ")
    assert [path.name for path in Path("results").iterdir()] == ["good.npy"]


def test_run_loses_nothing(command):
    save_identity()
    np.save("a.npy", np.ones((1, 2, 2, 1)))
    Image.new("RGB", (3, 2)).save("a.png")
    assert "would both go to" in command("run net.mpsnn a.npy a.png -o results", 1)
    assert "would replace the input" in command("run net.mpsnn a.npy -o . --force", 1)
    assert "pass --force" in command("run net.mpsnn a.png -o .", 1)
    assert np.load("a.npy").shape == (1, 2, 2, 1)
    command("run net.mpsnn a.png -o . --force")
    assert np.load("a.npy").shape == (1, 2, 3, 3)


def test_many_files_get_a_progress_bar_on_a_terminal(command, monkeypatch, capsys):
    save_identity()
    np.save("a.npy", np.ones((1, 2, 2, 1)))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["run", "net.mpsnn", "a.npy", "a.npy", "a.npy"]) == 0
    assert "0/3" in capsys.readouterr().err


def test_info(command):
    save_network()
    printed = command("info net.mpsnn")
    assert "'image' NHWC (?, ?, ?, 3)" in printed
    assert "parameters  112\n" in printed
    assert "Pass --shape" in printed
    assert "stem" in command("info net.mpsnn --shape 1,5,6,3")


def test_bench(command):
    save_network()
    assert "give the sizes with --shape" in command("bench net.mpsnn", 1)
    save_network(height=5, width=6)
    printed = command("bench net.mpsnn --device cpu --seconds 0 --profile")
    assert printed.startswith("cpu, float32, (1, 5, 6, 3)\nmedian ")
    assert "stem" in printed


def test_convert_there_and_back(command):
    graph = save_network()
    array = np.random.default_rng(0).random((1, 5, 6, 3), np.float32)
    np.save("a.npy", array)
    command("convert net.mpsnn net.onnx --shape 1,5,6,3")
    (exported,) = onnxruntime.InferenceSession("net.onnx").run(None, {"image": array})
    assert_allclose(exported, graph(array), atol=1e-5)
    command("run net.onnx a.npy -o results")
    assert_allclose(np.load("results/a.npy"), exported, atol=1e-5)
    command("convert net.onnx back.mpsnn")
    assert_allclose(mpsnn.load("back.mpsnn")(array), exported, atol=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info missing.mpsnn", "missing.mpsnn: No such file or directory"),
        ("info missing.onnx", "missing.onnx: No such file or directory"),
        ("info text.mpsnn", "text.mpsnn: is not an mpsnn model file"),
        ("info text.onnx", "text.onnx"),
        ("info net.mpsnn --shape 1,5,6,4", "expected the channel count 3"),
        ("convert net.mpsnn net.txt", "must be .onnx or .mpsnn"),
    ],
)
def test_errors_take_one_line(command, line, message):
    save_network()
    for name in ("text.mpsnn", "text.onnx"):
        Path(name).write_text("This is not a model.")
    assert message in command(line, 1)


def test_as_a_program(tmp_path):
    def program(*arguments):
        return subprocess.run([sys.executable, "-m", "mpsnn", *arguments], capture_output=True, text=True)

    assert program("--version").stdout == f"mpsnn {mpsnn.__version__}\n"
    assert program().returncode == 2
    assert program("info", tmp_path / "missing.mpsnn").returncode == 1


@pytest.mark.parametrize("status", [0, 1])
def test_doctor_gives_the_exit_status(monkeypatch, status):
    monkeypatch.setattr("mpsnn.doctor.main", lambda: status)
    assert main(["doctor"]) == status
