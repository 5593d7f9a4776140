import shutil
from xml.etree import ElementTree

import mpsnn
import numpy as np
import pytest
from mpsnn.inspection import summary

SHAPE = (2, 8, 6, 3)
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture
def graph():
    x = mpsnn.ConvolutionNode(mpsnn.ImageNode("image"), channels=4, kernel=3, stride=2, padding="same", label="stem")
    x = mpsnn.NeuronReLUNode(mpsnn.BatchNormalizationNode(x, label="norm"))
    return mpsnn.Graph(mpsnn.PoolingMaxNode(x, 2, padding="valid", label="pool"), device="cpu")


def test_summary_gives_each_nodes_numbers(graph):
    report = graph.summary(SHAPE)
    assert [(row.name, row.shape, row.padding, row.parameters) for row in report.nodes] == [
        ("stem", (2, 4, 3, 4), ((0, 1), (0, 1)), 4 * 27 + 4),
        ("norm", (2, 4, 3, 4), None, 16),
        ("#2", (2, 4, 3, 4), None, 0),
        ("pool", (2, 2, 1, 4), ((0, 0), (0, -1)), 0),
    ]
    assert report.nodes[0].operations == 2 * (2 * 4 * 3 * 4) * 27
    assert [row.steps for row in report.nodes] == [(0,), (0,), (0,), (1,)]
    lines = str(report).splitlines()
    assert lines[2].split("  ")[0] == "stem"
    assert "((0, 1), (0, 1))" in lines[2]
    assert lines[-1].startswith("nodes: 4, steps: 2, parameters: 128")


def test_operations_do_not_depend_on_the_format(graph):
    assert summary(graph.copy(format="float16"), SHAPE).nodes[0].operations == graph.summary(SHAPE).nodes[0].operations


def test_shared_weights_count_once_and_constants_not_at_all():
    weights = mpsnn.Parameter(np.ones((3, 1, 1, 3)))
    twice = mpsnn.ConvolutionNode(mpsnn.ConvolutionNode(mpsnn.ImageNode() - [1, 2, 3], weights), weights)
    assert summary(mpsnn.Graph(twice), SHAPE).parameters == 9


def test_a_label_cannot_break_the_table():
    text = str(summary(mpsnn.Graph(mpsnn.NeuronReLUNode(mpsnn.ImageNode(), label="a\nb\x1b[2J{0}")), SHAPE))
    assert text.splitlines()[2].startswith(r"a\nb\x1b[2J{0}  NeuronReLU")


def test_profile_times_the_steps_that_run(graph):
    report = graph.profile(np.ones(SHAPE))
    assert [step.kind for step in report.steps] == [step.kind for step in graph.steps(SHAPE)]
    assert all(step.seconds > 0 for step in report.steps)
    first = report.steps[0]
    assert f" {first.operations / first.seconds / 1e9:.1f}  stem, norm, #2" in str(report).splitlines()[2]


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


@needs_dot
def test_the_picture_shows_nodes_edges_and_shapes(graph):
    svg = graph.picture(SHAPE).pipe(format="svg", encoding="utf-8")
    assert texts(svg)[:4] == ["image", "stem", "Convolution", "(2, 4, 3, 4)"]
    assert svg.count('class="edge"') == 4


@needs_dot
@pytest.mark.parametrize(
    "label", ['say "hi"', "<b>bold</b>", "größe 卷积", r"\N\l", "ends\\", '\\"];', "&lt; & co", "a:b|{c}"]
)
def test_labels_stay_text_in_the_picture(label):
    graph = mpsnn.Graph(mpsnn.NeuronReLUNode(mpsnn.ImageNode(label), label=label))
    assert texts(graph._repr_svg_()) == [label, label, "NeuronReLU"]


def test_a_notebook_falls_back_to_text_without_graphviz(graph, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert graph._repr_svg_() is None
