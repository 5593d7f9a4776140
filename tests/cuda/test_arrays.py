"""GPU arrays of other libraries, streams, and memory."""

from concurrent.futures import ThreadPoolExecutor

import harness
import mpsnn
import numpy as np
import pytest
import torch

SHAPE = (2, 33, 31, 8)


def doubling(device="cuda", **source):
    return mpsnn.Graph(mpsnn.ImageNode("x", **source) * 2, device=device)


def keep_the_stream_busy():
    torch.cuda._sleep(100_000_000)


def test_pytorch_shares_the_result():
    x = torch.randn(SHAPE, device="cuda")
    result = doubling()(x)
    assert (result.shape, result.dtype) == (SHAPE, np.float32)
    first, second = torch.from_dlpack(result), torch.from_dlpack(result)
    assert first.data_ptr() == second.data_ptr()
    np.testing.assert_array_equal(result, 2 * x.cpu())
    del result
    assert torch.equal(first, 2 * x)


def test_cupy():
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray(harness.normal(*SHAPE))
    assert (cupy.from_dlpack(doubling()(x)) == 2 * x).all()


def test_jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.asarray(harness.normal(*SHAPE)) + 1
    result = doubling()(x)
    assert result.__dlpack_device__() == (2, 0)
    assert (jnp.from_dlpack(result) == 2 * x).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int64", "int32", "uint8", "int8", "bool"])
@pytest.mark.parametrize(
    "arrange", [torch.clone, lambda x: x.permute(0, 2, 3, 1), lambda x: x[1:], lambda x: x[..., ::2]]
)
def test_any_type_and_layout(dtype, arrange):
    x = arrange(torch.randint(0, 100, (3, 5, 7, 9), device="cuda").to(getattr(torch, dtype)))
    assert torch.equal(torch.from_dlpack(doubling()(x)), 2 * x.float())


def test_unorm_codes():
    x = torch.randint(0, 256, SHAPE, device="cuda", dtype=torch.uint8)
    for codes in (x, x.transpose(1, 2), x.long()):
        harness.assert_close(doubling(format="unorm8")(codes), codes.cpu().numpy() * (2 / 255))


def test_out_may_be_on_the_gpu_and_may_be_the_source():
    x, out = torch.randn(SHAPE, device="cuda"), torch.empty(SHAPE, device="cuda")
    assert doubling()(x, out=out) is out
    assert torch.equal(out, 2 * x)
    doubling()(out, out=out)
    assert torch.equal(out, 4 * x)
    with pytest.raises(TypeError, match="contiguous"):
        doubling()(x, out=out.transpose(1, 2))


def test_the_cpu_takes_a_gpu_array():
    x = torch.randn(SHAPE, device="cuda")
    np.testing.assert_array_equal(doubling("cpu")(x), 2 * x.cpu())


def test_waits_for_the_stream_that_writes_the_source():
    graph, x = doubling(), torch.zeros(SHAPE, device="cuda")
    graph(x.fill_(1))
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_the_stream_busy()
        assert (graph(x.fill_(3)).numpy() == 6).all()


def test_a_result_is_not_reused_while_a_stream_has_yet_to_read_it():
    graph, ones, zeros = doubling(), torch.ones(SHAPE, device="cuda"), torch.zeros(SHAPE, device="cuda")
    result, kept = torch.from_dlpack(graph(ones)), torch.empty_like(ones)
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_the_stream_busy()
        kept.copy_(result)
    del result
    others = [graph(zeros) for _ in range(20)]
    torch.cuda.synchronize()
    assert (kept == 2).all()
    assert not any(other.numpy().any() for other in others)


def test_asynchronous_runs_copy_gpu_sources_on_the_gpu():
    graph, x = doubling(), torch.zeros(SHAPE, device="cuda")
    futures = [graph.execute_async(x.fill_(number)) for number in range(8)]
    for number, future in enumerate(futures):
        result = torch.from_dlpack(future.result())
        assert result.is_cuda
        assert (result == 2 * number).all()


def test_large_host_arrays_from_several_threads():
    graph, arrays = doubling(), [harness.normal(5, 501, 499, 3, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for array, result in zip(arrays, pool.map(graph, arrays), strict=True):
            np.testing.assert_array_equal(result, 2 * array)
    for array, future in [(array, graph.execute_async(array)) for array in arrays]:
        np.testing.assert_array_equal(future.result(), 2 * array)


def test_training_from_gpu_arrays_matches_training_from_the_host():
    images, labels = harness.normal(16, 9, 9, 3), np.arange(16) % 5

    def losses(place):
        mpsnn.seed(0)
        features = mpsnn.ConvolutionNode(mpsnn.ImageNode("x", channels=3), channels=5, kernel=3)
        loss = mpsnn.LossNode(mpsnn.ReductionSpatialMeanNode(features), "softmax_cross_entropy")
        trainer = mpsnn.Trainer(loss, mpsnn.Adam(learning_rate=0.01), device="cuda")
        trainer.apply(trainer.gradients(place(images), place(labels))[1])
        return [trainer.step(place(images), place(labels)) for _ in range(5)]

    assert losses(lambda array: torch.from_numpy(array).cuda()) == losses(np.asarray)


def test_running_out_of_memory_leaves_the_graph_usable():
    large = mpsnn.UpsamplingNearestNode(mpsnn.ImageNode("x"), 512)
    graph = mpsnn.Graph(mpsnn.ReductionSpatialMeanNode(large), device="cuda")
    with pytest.raises(MemoryError, match="GPU"):
        graph(np.ones((64, 16, 16, 64), np.float32))
    assert graph(np.ones((1, 1, 1, 1), np.float32)).item() == 1


def test_a_forked_child_is_told_to_use_spawn():
    harness.check_fork_is_refused("cuda")
