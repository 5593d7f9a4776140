import numpy as np
import onnxruntime
import pytest


@pytest.fixture(scope="session")
def runtime():
    """Runs a model, a path or a ModelProto, in ONNX Runtime."""

    def run(model, *arrays):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        # Its optimizer folds a Pad into a MaxPool, which changes the result.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        source = model.SerializeToString() if hasattr(model, "graph") else str(model)
        session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        return session.run(None, {info.name: x for info, x in zip(session.get_inputs(), arrays, strict=True)})

    return run


@pytest.fixture(scope="session")
def agree(runtime):
    """Checks a graph against ONNX Runtime's results for a model, relative to the largest of each."""

    def check(graph, model, *arrays, tolerance=1e-5):
        results = graph(*arrays)
        for got, wanted in zip(
            results if isinstance(results, tuple) else [results], runtime(model, *arrays), strict=True
        ):
            assert got.shape == wanted.shape
            largest = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * largest)

    return check
