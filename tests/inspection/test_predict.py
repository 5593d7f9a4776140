import subprocess
import sys
from pathlib import Path

import mpsnn
import numpy as np
import pytest
from mpsnn.predict import predict

X = np.random.default_rng(0).standard_normal((11, 4, 5, 3), np.float32)


@pytest.fixture
def doubling():
    return mpsnn.Graph(mpsnn.ImageNode(channels=3) * 2)


@pytest.mark.parametrize("count", [0, 1, 8, 11])
def test_batches_are_joined(doubling, count):
    np.testing.assert_array_equal(doubling.predict(X[:count], batch_size=4), 2 * X[:count], strict=True)


def test_from_one_file_into_another(doubling, tmp_path):
    np.save(tmp_path / "x.npy", X.astype(np.float64))
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", np.float32, X.shape)
    assert doubling.predict(np.load(tmp_path / "x.npy", mmap_mode="r"), batch_size=4, out=out) is out
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 2 * X)


def test_one_batch_is_read_at_a_time(doubling, capsys):
    reads = []

    class Lazy:
        shape = X.shape

        def __getitem__(self, rows):
            reads.append((rows.start, rows.stop))
            return X[rows]

    doubling.predict(Lazy(), batch_size=4, progress=True)
    assert reads == [(0, 4), (4, 8), (8, 11)]
    assert "11/11" in capsys.readouterr().err


def test_several_sources_and_results():
    a, b = mpsnn.ImageNode("a"), mpsnn.ImageNode("b")
    total, difference = predict(mpsnn.Graph([a + b, a - b]), {"b": X, "a": 2 * X}, batch_size=3)
    np.testing.assert_array_equal(total, 3 * X)
    np.testing.assert_array_equal(difference, X)


def test_a_fixed_batch_size_is_kept():
    graph = mpsnn.Graph(mpsnn.ImageNode(layout="plain", shape=(4, 4, 5, 3)) * 2)
    np.testing.assert_array_equal(graph.predict(X), 2 * X)


def test_what_batches_would_get_wrong_is_refused(doubling):
    with pytest.raises(ValueError, match="along a first axis"):
        doubling.predict(X[0])
    with pytest.raises(ValueError, match="a row for each image"):
        predict(mpsnn.Graph(mpsnn.ReductionNode(mpsnn.ImageNode(), "sum", [0])), X, batch_size=1)
    with pytest.raises(ValueError, match="out must have the shapes"):
        doubling.predict(X, out=np.empty((12, 4, 5, 3)))
    with pytest.raises(TypeError, match="cannot hold"):
        doubling.predict(X, out=np.empty(X.shape, int))
    with pytest.raises(TypeError, match="an Image"):
        doubling.predict(mpsnn.Image(X.astype(np.uint8)))
    with pytest.raises(ValueError, match="batch_size"):
        doubling.predict(X, batch_size=0)


def test_the_dask_example_gives_the_results_of_one_process(tmp_path):
    graph = mpsnn.Graph(
        mpsnn.FullyConnectedNode(mpsnn.ConvolutionNode(mpsnn.ImageNode(), channels=4, kernel=3), channels=5)
    )
    wanted = graph(X)
    graph.save(tmp_path / "net.mpsnn")
    np.save(tmp_path / "x.npy", X)
    example = Path(__file__).parents[2] / "examples/dask_inference.py"
    arguments = ["net.mpsnn", "x.npy", "y.npy", "--workers", "2", "--chunk", "3"]
    subprocess.run([sys.executable, example, *(tmp_path / name for name in arguments[:3]), *arguments[3:]], check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), wanted, atol=1e-5)
