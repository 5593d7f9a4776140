"""What holds for the MPS device on a Mac and over the stand-in alike."""

import gc
import warnings
from concurrent.futures import ThreadPoolExecutor

import mpsnn
import numpy as np
import pytest
from harness import assert_close, check_fork_is_refused, normal
from mpsnn import doctor


def classifier():
    x = mpsnn.NeuronReLUNode(mpsnn.ConvolutionNode(mpsnn.ImageNode(channels=3), channels=8, kernel=3, bias=False))
    branch = mpsnn.BatchNormalizationNode(mpsnn.ConvolutionNode(x, channels=8, kernel=3, bias=False))
    x = mpsnn.PoolingMaxNode(mpsnn.NeuronReLUNode(x + branch), kernel=2)
    return mpsnn.FullyConnectedNode(x, channels=4)


def too_wide():
    return mpsnn.ConvolutionNode(mpsnn.ImageNode(), np.ones((1, 1, 1, 1)), label="stem"), np.ones((1, 1, 16385, 1))


def test_mps_is_the_default():
    assert mpsnn.Graph(classifier()).device == "mps"


def test_a_forked_child_is_told_to_use_spawn():
    check_fork_is_refused("mps")


def test_a_residual_network_is_one_graph_between_a_pack_and_an_unpack():
    steps = mpsnn.Graph(mpsnn.SoftMaxNode(classifier())).steps((2, 8, 8, 3))
    assert [step.kind for step in steps] == ["pack", "MPSNNGraph", "unpack"]


def test_a_transpose_splits_the_graph_around_a_kernel():
    x = mpsnn.TransposeNode(mpsnn.ConvolutionNode(mpsnn.ImageNode(), channels=8, kernel=3), (0, 2, 1, 3))
    steps = mpsnn.Graph(mpsnn.PoolingMaxNode(x, kernel=2)).steps((2, 8, 8, 3))
    assert [step.kind for step in steps] == ["pack", "MPSNNGraph", "unpack", "gather", "pack", "MPSNNGraph", "unpack"]


@pytest.mark.parametrize("optimizer", [mpsnn.SGD(learning_rate=0.05, momentum=0.9), mpsnn.Adam(learning_rate=0.01)])
def test_training_follows_the_cpu(optimizer):
    images, labels = normal(12, 8, 8, 3), np.arange(12) % 4

    def train(device):
        mpsnn.seed(0)
        logits = classifier()
        trainer = mpsnn.Trainer(mpsnn.LossNode(logits, "softmax_cross_entropy"), optimizer, device=device)
        return [trainer.step(images, labels) for _ in range(15)], mpsnn.Graph(logits, device=device)(images)

    (losses, logits), (cpu_losses, cpu_logits) = train("mps"), train("cpu")
    assert losses[-1] < losses[0] / 5
    assert_close(losses, cpu_losses, 1e-3)
    assert_close(logits, cpu_logits, 1e-3)


def test_a_step_that_is_not_finite_changes_nothing():
    logits = classifier()
    trainer = mpsnn.Trainer(mpsnn.LossNode(logits, "softmax_cross_entropy"), mpsnn.Adam(), device="mps")
    images, labels = normal(6, 8, 8, 3), np.arange(6) % 4
    trainer.step(images, labels)
    before = trainer.evaluate(images, labels)
    with pytest.raises(FloatingPointError):
        trainer.step(np.full_like(images, np.nan), labels)
    assert trainer.evaluate(images, labels) == before


def test_mps_refuses_an_image_beyond_its_limits_by_name():
    node, image = too_wide()
    with pytest.raises(ValueError, match=r'"stem".*16384 pixels a side'):
        mpsnn.Graph(node, device="mps")(image)


def test_auto_takes_the_cpu_and_says_why_once():
    node, image = too_wide()
    graph = mpsnn.Graph(node)
    small = image[:, :, :5]
    graph(small)
    assert graph.device == "mps"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for source in (image, small, np.concatenate([image, image])):
            np.testing.assert_array_equal(graph(source), source)
    assert graph.device == "cpu"
    assert len(caught) == 1
    assert 'using the CPU instead of "mps": ConvolutionNode "stem"' in str(caught[0].message)


def test_a_flattened_image_may_have_more_values_than_an_image_has_channels():
    image, weights = normal(2, 12, 12, 64), normal(3, 12 * 12 * 64)
    for order, flat in [("HWC", image), ("CHW", image.transpose(0, 3, 1, 2))]:
        graph = mpsnn.Graph(mpsnn.FullyConnectedNode(mpsnn.ImageNode(), weights, flatten=order), device="mps")
        assert_close(graph(image).reshape(2, 3), flat.reshape(2, -1).astype(np.float64) @ weights.T)


def test_threads_share_a_graph():
    graph = mpsnn.Graph(mpsnn.NeuronLinearNode(mpsnn.ImageNode(), a=2, b=0), device="mps")

    def doubles(number):
        return all((graph(np.full((2, 5, 7, 3), number, np.float32)) == 2 * number).all() for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(doubles, range(4)))


def test_results_outlive_later_runs_and_the_graph():
    graph = mpsnn.Graph(mpsnn.NeuronLinearNode(mpsnn.ImageNode(), a=2, b=0), device="mps")
    results = [graph(np.full((1, 4, 4, 4), number, np.float32)) for number in range(3)]
    del graph
    gc.collect()
    assert [np.unique(result).tolist() for result in results] == [[0], [2], [4]]


def test_out_need_not_be_aligned_and_its_neighbours_are_untouched():
    memory = np.full(1 + 60 + 1, 7, np.float32)
    source = normal(1, 4, 5, 3)
    mpsnn.Graph(mpsnn.NeuronAbsoluteNode(mpsnn.ImageNode()), device="mps")(
        source, out=memory[1:-1].reshape(source.shape)
    )
    np.testing.assert_array_equal(memory, [7, *np.abs(source).ravel(), 7])


def test_the_doctor_finds_nothing_wrong(capsys):
    status = doctor.main()
    report = capsys.readouterr().out
    assert status == 0, report
    assert "\nmps\n" in report
