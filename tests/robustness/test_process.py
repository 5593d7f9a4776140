"""Threads, signals, forks, exits and limits. What could hang or crash runs in a process of its own."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mpsnn
import numpy as np
import pytest
from harness import normal, resident_bytes
from numpy.testing import assert_array_equal

PRELUDE = """
import os, resource, sys, threading
import numpy as np
import mpsnn

image = mpsnn.ImageNode("image")
x = np.ones((4, 64, 64, 32), np.float32)
convolution = mpsnn.ConvolutionNode(image, channels=32, kernel=3)
"""
HANG = 300
"""Seconds after which a process counts as hung."""

only_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on the address space")


def command(script):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]


def output_of(script):
    process = subprocess.run(command(script), capture_output=True, text=True, timeout=HANG)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr
    return process.stdout.strip()


def test_the_cpu_works_in_a_child_forked_in_the_middle_of_a_run():
    script = """
    graph = mpsnn.Graph(convolution, device="cpu", threads=3)
    trainer = mpsnn.Trainer(mpsnn.ConvolutionNode(image, channels=2, kernel=1), mpsnn.SGD(0), device="cpu", threads=3)
    expected, loss, done = graph.execute_async(x).result(), trainer.step(x), threading.Event()

    def keep_busy():
        while not done.is_set():
            graph(x)
            graph.execute_async(x[:1, :, :np.random.randint(1, 64)]).result()

    thread = threading.Thread(target=keep_busy)
    thread.start()
    for _ in range(20):
        if (child := os.fork()) == 0:
            results = graph(x), graph.execute_async(x).result(), graph.copy()(x)
            os._exit(not (all(np.array_equal(result, expected) for result in results) and trainer.step(x) == loss))
        print(os.waitpid(child, 0)[1], end="")
    done.set()
    """
    assert output_of(script) == "0" * 20


def test_ctrl_c_stops_fit_and_leaves_the_trainer_usable():
    script = """
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    trainer = mpsnn.Trainer(convolution, mpsnn.SGD(1e-9))
    try:
        trainer.fit(x, epochs=10**9, progress=False, on_epoch=lambda history: history.epochs > 1 or print(flush=True))
    except KeyboardInterrupt:
        steps = trainer.step_count
        trainer.step(x)
        print(trainer.step_count - steps)
    """
    with subprocess.Popen(command(script), stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=HANG)[0].strip() == "1"
        finally:
            process.kill()


@pytest.mark.parametrize(
    "start",
    [
        "futures = [graph.execute_async(x, copy=False) for _ in range(8)]",
        "in_background(lambda: graph(x))",
        "in_background(lambda: trainer.step(x))",
        "in_background(lambda: graph.copy()(x[:1, :4]))",
    ],
)
def test_exiting_with_runs_in_flight(device, start):
    script = f"""
    class Custom(mpsnn.Padding):
        def destination_descriptor(self, sources, states, kernel, suggested):
            return suggested

    convolution.padding_policy = Custom()
    graph = mpsnn.Graph(convolution, device="{device}")
    trainer = mpsnn.Trainer(convolution, mpsnn.SGD(0), device="{device}")

    def in_background(work):
        started = threading.Semaphore(0)

        def repeat():
            while True:
                work()
                started.release()

        for _ in range(2):
            threading.Thread(target=repeat, daemon=True).start()
        for _ in range(4):
            started.acquire()

    {start}
    print("leaving")
    """
    assert output_of(script) == "leaving"


class RefusalError(Exception):
    pass


def test_an_exception_in_a_policy_reaches_the_caller(device):
    class OnlyEven(mpsnn.Padding):
        def destination_descriptor(self, sources, states, kernel, suggested):
            if sources[0].width % 2:
                raise RefusalError
            return suggested

    node = mpsnn.ConvolutionNode(mpsnn.ImageNode(), np.ones((1, 1, 1, 1)), padding=OnlyEven())
    graph, trainer = mpsnn.Graph(node, device=device), mpsnn.Trainer(node, mpsnn.SGD(0), device=device)
    for call in (graph, trainer.step, *[graph.execute_async] * 6):
        with pytest.raises(RefusalError):
            call(np.ones((1, 1, 3, 1)))
    assert graph.execute_async(np.ones((1, 1, 4, 1))).result().sum() == trainer.step(np.ones((1, 1, 4, 1))) == 4


def test_a_policy_may_run_its_own_graph():
    class Reentrant(mpsnn.Padding):
        def destination_descriptor(self, sources, states, kernel, suggested):
            if sources[0].width > 1:
                suggested.width = int(graph(np.full((1, 1, 1, 1), 2)).item())
            return suggested

    graph = mpsnn.Graph(mpsnn.NeuronReLUNode(mpsnn.ImageNode(), padding=Reentrant()))
    assert graph(np.ones((1, 1, 5, 1))).shape == (1, 1, 2, 1)


def test_an_exception_in_a_node_handler_reaches_the_caller():
    def refuse(*nodes):
        raise RefusalError

    x = mpsnn.ImageNode()
    last = mpsnn.NeuronLinearNode(x, 3)
    with pytest.raises(RefusalError):
        last.training_graph(x, refuse)
    assert mpsnn.Graph(last.training_graph(x)[0])(np.ones((1, 1, 1, 1))).item() == 3


def test_assigning_weights_during_runs_gives_the_old_result_or_the_new(device):
    shared = mpsnn.Parameter(np.ones((16, 1, 1, 16)))
    node = mpsnn.ConvolutionNode(mpsnn.ConvolutionNode(mpsnn.ImageNode(), shared), shared)
    graph, x, done = mpsnn.Graph(node, device=device), np.ones((1, 32, 32, 16), np.float32), threading.Event()

    def results_seen():
        seen = {tuple(np.unique(graph(x)))}
        while not done.is_set():
            seen.add(tuple(np.unique(graph(x))))
        return seen

    with ThreadPoolExecutor(2) as threads:
        readers = [threads.submit(results_seen) for _ in range(2)]
        try:
            for turn in range(100):
                shared.value = np.full(shared.shape, 1 + turn % 2)
                assert graph(x).flat[0] == (256, 1024)[turn % 2]
        finally:
            done.set()
    assert readers[0].result() | readers[1].result() <= {(256,), (1024,)}


def test_an_empty_batch_gives_an_empty_result(device):
    x = mpsnn.BatchNormalizationNode(mpsnn.ConvolutionNode(mpsnn.ImageNode(), channels=4, kernel=3, stride=2))
    logits = mpsnn.SoftMaxNode(mpsnn.FullyConnectedNode(mpsnn.ReshapeNode(x, 1, 1, -1), channels=7))
    graph, nothing = mpsnn.Graph([x, logits], device=device), np.empty((0, 8, 6, 3))
    for results in (graph(nothing), graph.execute_async(nothing).result()):
        assert [result.shape for result in results] == [(0, 4, 3, 4), (0, 1, 1, 7)]


def test_a_chain_of_100_000_nodes_on_a_small_stack():
    script = """
    def work():
        node = first = image * mpsnn.Parameter([1])
        for _ in range(50_000):
            node = mpsnn.NeuronAbsoluteNode(mpsnn.NeuronLinearNode(node, 1, 1))
        one = np.ones((1, 1, 1, 1))
        print(mpsnn.Graph(node, device="cpu")(one).item())
        print(mpsnn.Trainer(node, mpsnn.SGD(), device="cpu").gradients(one)[1][0].item())

    threading.stack_size(1 << 20)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    """
    assert output_of(script).split() == ["50001.0", "1.0"]


def test_a_thousand_shapes_keep_memory_bounded(device):
    x = mpsnn.NeuronReLUNode(mpsnn.ConvolutionNode(mpsnn.ImageNode(), channels=32, kernel=3))
    graph = mpsnn.Graph(mpsnn.ReductionSpatialMeanNode(mpsnn.ConvolutionNode(x, channels=32, kernel=1)), device=device)
    shapes = np.random.default_rng(0).permutation(
        [(1, height, width, 3) for height in range(30, 63) for width in range(30, 64)]
    )

    def memory_after(shapes):
        for shape in shapes:
            graph(normal(*shape))
        gc.collect()
        return resident_bytes()

    # Keeping each shape's intermediate images would take 250 MiB or more.
    warm = memory_after(shapes[:100])
    assert memory_after(shapes[100:]) - warm < 32 << 20


@only_linux
@pytest.mark.parametrize(
    ("build", "error"),
    [
        ("mpsnn.UpsamplingNearestNode(image, 10_000)", "MemoryError"),
        ("mpsnn.ReductionSpatialMeanNode(mpsnn.UpsamplingBilinearNode(image, 5_000))", "MemoryError"),
        ("mpsnn.ReductionSpatialMeanNode(mpsnn.UpsamplingBilinearNode(image, 100))", "MemoryError"),
        ("mpsnn.ConvolutionNode(image, channels=10**9, kernel=9)", "MemoryError"),
        ("mpsnn.ConvolutionNode(image, channels=1, kernel=1, padding=10**5)", "MemoryError"),
        ("mpsnn.PadNode(image, (2**24,) * 3, (0, 0, 0))", "ValueError"),
        ("mpsnn.UpsamplingNearestNode(image, 2**24)", "ValueError"),
        ("mpsnn.ReshapeNode(image, 2**40, 2**40, 2**40)", "ValueError"),
    ],
)
def test_too_much_is_refused_under_a_cap_on_memory_and_time(build, error):
    script = f"""
    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
    try:
        mpsnn.Graph({build}, device="cpu", threads=2)(x)
    except {error} as error:
        print(error)
    """
    assert ("MiB" if error == "MemoryError" else "got") in output_of(script)


@only_linux
def test_no_argument_crashes_the_process():
    script = Path(__file__).with_name("wrong_arguments.py")
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=HANG)
    assert process.returncode == 0, process.stdout[-300:] + process.stderr


@pytest.mark.skipif(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") < 16 << 30, reason="needs 16 GiB of memory")
def test_an_image_of_more_than_2_to_the_31_elements():
    # Untouched zeros take no memory, so only what the graph computes does.
    side = 11_600
    x = np.zeros((1, side, side, 16), np.uint8)
    assert x.size > 2**31
    x[0, 0, 0, 0], x[0, -1, -1, -1], x[0, -2, 5, 3] = 51, 255, 102
    image = mpsnn.ImageNode(format="unorm8")
    graph = mpsnn.Graph(mpsnn.PoolingMaxNode(image, 100, padding=0), device="cpu")
    result = graph(x)
    assert_array_equal(np.argwhere(result), [(0, 0, 0, 0), (0, 115, 0, 3), (0, 115, 115, 15)])
    np.testing.assert_allclose(result[result != 0], [0.2, 0.4, 1], rtol=1e-6)
