"""What the device asks of Metal and MPS, and how it takes their faults, as the stand-in sees it."""

import ctypes
import gc
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import mpsnn
import numpy as np
import pytest
from harness import assert_close, normal
from mpsnn import doctor

stand_in = ctypes.CDLL(os.environ["LD_PRELOAD"])
stand_in.stand_in_count.restype = stand_in.stand_in_live_objects.restype = ctypes.c_long
stand_in.app_round_trip_padding.restype = ctypes.c_bool


@contextmanager
def counting(*events):
    """Counts events, or new objects by their class. The counter is filled in at the end."""
    counts, before = Counter(), [stand_in.stand_in_count(event.encode()) for event in events]
    yield counts
    for event, earlier in zip(events, before, strict=True):
        counts[event] = stand_in.stand_in_count(event.encode()) - earlier


@contextmanager
def broken(part):
    stand_in.stand_in_break(part.encode())
    try:
        yield
    finally:
        stand_in.stand_in_break(b"")


def network(**geometry):
    x = mpsnn.ConvolutionNode(mpsnn.ImageNode(), channels=8, kernel=3, label="stem", **geometry)
    x = mpsnn.PoolingMaxNode(mpsnn.NeuronReLUNode(x), kernel=2, label="pool")
    return mpsnn.FullyConnectedNode(x, channels=4, label="head")


def trainer_of(logits, **options):
    return mpsnn.Trainer(mpsnn.LossNode(logits, "softmax_cross_entropy"), mpsnn.Adam(), **options)


IMAGES, LABELS = normal(6, 8, 8, 3), np.arange(6) % 4


@pytest.mark.parametrize(
    ("geometry", "custom"),
    [
        ({}, 0),
        ({"padding": "same", "stride": 2}, 0),
        ({"padding": "valid"}, 0),
        ({"padding": 2}, 1),
        ({"dilation": 2}, 1),
    ],
)
def test_stock_policies_are_used_where_they_are_certain(geometry, custom):
    with counting("MpsnnResolvedPadding", "MPSNNDefaultPadding") as made:
        mpsnn.Graph(network(**geometry), verify=False)(IMAGES)
    assert made == Counter(MpsnnResolvedPadding=custom, MPSNNDefaultPadding=3 - custom)


def test_a_policy_survives_a_secure_archive():
    numbers = np.array([5, 7, -1, 2, -3, 4, 1], np.int64)
    decoded = numbers.copy()
    assert stand_in.app_round_trip_padding(ctypes.c_void_p(decoded.ctypes.data))
    np.testing.assert_array_equal(decoded, numbers)
    decoded[0] = 0
    assert not stand_in.app_round_trip_padding(ctypes.c_void_p(decoded.ctypes.data))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("channels", "is_texture"), [(1, True), (2, True), (3, False), (4, True), (8, False)])
def test_page_aligned_arrays_are_never_copied_by_the_host(dtype, channels, is_texture):
    source = mpsnn.empty((2, 5, 16, channels), dtype)
    source[...] = normal(*source.shape)
    graph = mpsnn.Graph(mpsnn.NeuronAbsoluteNode(mpsnn.ImageNode()), format=np.dtype(dtype).name, verify=False)
    passes = ("pack_texture", "pack_slices", "unpack_texture", "unpack_slices")
    with counting("buffer over an array", "buffer of its own", "texture over a buffer", "commit", *passes) as seen:
        np.testing.assert_array_equal(graph(source), np.abs(source))
    assert (seen["buffer over an array"], seen["buffer of its own"], seen["commit"]) == (2, 0, 1)
    assert (seen["texture over a buffer"], sum(seen[name] for name in passes)) == ((4, 0) if is_texture else (0, 4))


def test_every_result_can_be_its_own_texture():
    first = mpsnn.NeuronAbsoluteNode(mpsnn.ImageNode())
    graph, source = mpsnn.Graph([first, first * 2], verify=False), normal(3, 5, 16, 2)
    with counting("unpack_texture") as seen:
        np.testing.assert_array_equal(graph(source), [np.abs(source), 2 * np.abs(source)])
    assert seen["unpack_texture"] == 0


def test_images_that_mps_reorders_are_never_returned():
    graph = mpsnn.Graph(mpsnn.NeuronAbsoluteNode(mpsnn.ImageNode()), device="mps", verify=False)
    with broken("order of allocation"), pytest.raises(ValueError, match="in order"):
        graph(normal(3, 5, 16, 2))


def test_runs_are_in_flight_together_and_keep_their_arrays():
    graph = mpsnn.Graph(mpsnn.NeuronLinearNode(mpsnn.ImageNode(), a=2, b=0), verify=False)

    def filled(number):
        array = mpsnn.empty((1, 64, 64, 4))
        array[...] = number
        return array

    stand_in.stand_in_pause(True)
    try:
        with counting("commit") as seen:
            futures = [graph.execute_async(filled(number), copy=False) for number in (1, 2, 3)]
        gc.collect()
        decoys = [filled(-1) for _ in range(8)]
        assert seen["commit"] == 3
        assert not any(future.done() for future in futures)
    finally:
        stand_in.stand_in_pause(False)
    assert [np.unique(future.result()).tolist() for future in futures] == [[2], [4], [6]]
    assert all((decoy == -1).all() for decoy in decoys)


def test_one_graph_holds_both_passes_and_one_command_buffer_a_whole_step():
    x = mpsnn.ConvolutionNode(mpsnn.ImageNode(), channels=8, kernel=3)
    x = mpsnn.PoolingMaxNode(mpsnn.NeuronReLUNode(x + mpsnn.BatchNormalizationNode(x)), kernel=2)
    once = ["MPSNNGraph", "MPSCNNConvolutionNode", "MPSCNNFullyConnectedNode", "MPSCNNBatchNormalizationGradientNode"]
    with counting(*once) as made:
        surprise = -mpsnn.LogSoftMaxNode(mpsnn.FullyConnectedNode(x, channels=4))
        trainer = mpsnn.Trainer(surprise, mpsnn.Adam(), verify=False)
        trainer.step(IMAGES)
    assert made == Counter(once)
    with counting("commit", "MPSNNGraph", "MPSCNNConvolutionGradientState") as seen:
        trainer.step(IMAGES)
    assert seen == Counter(commit=1, MPSCNNConvolutionGradientState=2)


def test_no_object_leaks():
    def work():
        logits = network()
        graph, trainer = mpsnn.Graph(logits), trainer_of(logits)
        alive = []
        for _ in range(5):
            trainer.step(IMAGES, LABELS)
            graph(IMAGES)
            alive.append(stand_in.stand_in_live_objects())
        return alive

    gc.collect()
    before = stand_in.stand_in_live_objects()
    with ThreadPoolExecutor(1) as pool:
        alive = pool.submit(work).result()
    gc.collect()
    assert len(set(alive)) == 1
    assert alive[0] > before
    assert stand_in.stand_in_live_objects() == before


def test_the_check_against_the_cpu_runs_once_on_a_few_images():
    graph = mpsnn.Graph(network())
    with counting("pack_texture") as first:
        graph(IMAGES)
    with counting("pack_texture") as later:
        graph(IMAGES[:5])
    assert (first["pack_texture"], later["pack_texture"]) == (4 + 6, 5)


def test_mps_names_the_first_node_that_differs_every_time():
    graph = mpsnn.Graph(network(), device="mps")
    for _ in range(2):
        with broken("MPSCNNPoolingMaxNode"), pytest.raises(ValueError, match=r'"pool".*differs from the CPU'):
            graph(IMAGES)


def test_auto_answers_from_the_cpu_after_a_mismatch():
    logits = network()
    graph = mpsnn.Graph(logits)
    with broken("MPSCNNFullyConnectedNode"), pytest.warns(RuntimeWarning, match=r'using the CPU.*"head"'):
        result = graph.execute_async(IMAGES).result()
    assert graph.device == "cpu"
    assert_close(result, mpsnn.Graph(logits, device="cpu")(IMAGES))


def test_verify_false_skips_the_check():
    logits = network()
    with broken("MPSCNNFullyConnectedNode"):
        result = mpsnn.Graph(logits, verify=False)(IMAGES)
    assert_close(result, 1.5 * mpsnn.Graph(logits, device="cpu")(IMAGES))


def test_a_wrong_gradient_is_found_before_any_update():
    logits = network()
    trainer = trainer_of(logits, device="mps")
    loss = trainer.evaluate(IMAGES, LABELS)
    with broken("MPSCNNConvolutionGradientNode"), pytest.raises(ValueError, match=r'"head".*gradient.*differs'):
        trainer.step(IMAGES, LABELS)
    assert trainer.evaluate(IMAGES, LABELS) == loss


@pytest.mark.parametrize("format", ["float32", "float16", "bfloat16"])
def test_the_check_tells_rounding_from_a_fault(format):
    """The gradient of a bias before a normalization is nothing but rounding error."""
    x = mpsnn.InstanceNormalizationNode(mpsnn.ConvolutionNode(mpsnn.ImageNode(), channels=8, kernel=3) * 100)
    logits = mpsnn.FullyConnectedNode(mpsnn.DropoutNode(x), channels=4)
    with broken("MPSCNNConvolutionGradientNode"), pytest.raises(ValueError, match="differs from the CPU"):
        trainer_of(logits, device="mps", format=format).step(IMAGES, LABELS)
    assert np.isfinite(trainer_of(logits, device="mps", format=format).step(IMAGES, LABELS))


def test_a_failed_command_buffer_raises():
    graph = mpsnn.Graph(network(), verify=False)
    with broken("GPU"), pytest.raises(RuntimeError, match="the GPU failed"):
        graph(IMAGES)


def test_the_doctor_names_what_is_wrong(capsys):
    with broken("MPSCNNUpsamplingBilinearNode"):
        assert doctor.main() == 1
    failed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if "FAILED" in line]
    assert failed == ["bilinear", "bilinear"]


def test_an_app_encodes_into_its_own_command_buffer(tmp_path):
    image = mpsnn.ImageNode()
    flipped = mpsnn.SliceNode(mpsnn.ConvolutionNode(image, channels=4, kernel=3), axes={1: slice(None, None, -1)})
    graph = mpsnn.Graph(mpsnn.NeuronTanHNode(mpsnn.PoolingMaxNode(flipped, kernel=3, stride=1) + image), device="cpu")
    pixels = normal(1, 5, 7, 4)
    expected = graph(pixels)
    graph.save(tmp_path / "net.mpsnn")
    stand_in.app_encode(bytes(tmp_path / "net.mpsnn"), ctypes.c_void_p(pixels.ctypes.data), 5, 7)
    assert_close(pixels, expected)
