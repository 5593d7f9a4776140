import mpsnn
import numpy as np
import pytest
from mpsnn.inspection import compare, comparison

X = np.random.default_rng(0).uniform(1, 2, (2, 5, 4, 3)).astype(np.float32)


def chain(*stages, **options):
    x = mpsnn.ImageNode("image")
    for label, a, b in stages:
        x = mpsnn.NeuronLinearNode(x, a, b, label=label)
    return mpsnn.Graph(x, **options)


def test_it_names_the_first_node_that_overflows(device):
    graph = chain(("fine", 100, 0), ("large", 1000, 0), ("after", 1e-5, 0), device="cpu")
    report = compare(graph, graph.copy(format="float16", device=device), X)
    assert report.first_failure.node is graph["large"]
    assert [row.overflows for row in report.nodes] == [0, X.size, X.size]
    assert str(report).endswith("the first to overflow is large")


def test_it_names_the_first_node_that_diverges(monkeypatch):
    monkeypatch.setattr(comparison, "MAX_ELEMENTS_AT_ONCE", X.size)
    graph = chain(("shift", 1, 2000), ("back", 1, -2000), ("after", 2, 0), device="cpu")
    report = compare(graph, graph.copy(format="float16"), {"image": X})
    assert [row.name for row in report.nodes] == ["shift", "back", "after"]
    assert report.first_failure.name == "back"
    rounding = np.abs((X + 2000).astype(np.float16) - (X + 2000)).max()
    assert report.first_failure.absolute_error == rounding
    assert report.first_failure.relative_error == pytest.approx(rounding / X.max(), rel=1e-3)
    assert compare(graph, graph.copy(format="float16"), X, tolerance=0.5).first_failure is None


def test_devices_agree_on_a_small_network(device):
    x = mpsnn.NeuronReLUNode(mpsnn.ConvolutionNode(mpsnn.ImageNode() - [1, 2, 3], channels=8, kernel=3))
    graph = mpsnn.Graph(mpsnn.FullyConnectedNode(x, channels=4), device="cpu", optimize=False)
    report = compare(graph, graph.copy(device=device, optimize=True), X)
    assert report.first_failure is None
    assert report.results[0].largest == np.abs(graph(X)).max()


def test_graphs_of_different_networks_are_refused():
    with pytest.raises(ValueError, match="same kinds of node"):
        compare(chain(("a", 1, 0)), chain(("a", 1, 0), ("b", 1, 0)), X)
