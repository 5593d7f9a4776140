"""The onnx package's own test cases, for each operator that can be imported."""

import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from mpsnn.onnx import UnsupportedModelError, from_onnx
from mpsnn.onnx.importer.operator import CONVERTERS
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

# Every input of these is data. Any other operator has one, followed by weights and settings.
ALL_DATA = {"Add", "Sub", "Mul", "Div", "Min", "Max", "Sum", "Mean", "Concat"}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        everything = collect_testcases()
    return [
        case
        for case in everything
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in CONVERTERS
    ]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case):
    """ "right", "wrong", or the reason for refusing."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, expected = ([as_array(value) for value in values] for values in case.data_sets[0])
    data_count = len(inputs) if model.graph.node[0].op_type in ALL_DATA else 1
    for info, value in list(zip(model.graph.input, inputs, strict=True))[data_count:]:
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
    try:
        graph = from_onnx(model, device="cpu")
    except UnsupportedModelError as error:
        return str(error).splitlines()[-1].split(" (at ")[0].strip()
    results = graph(*inputs[:data_count])
    for got, wanted in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        wanted = np.asarray(wanted)
        # The cases round each float16 result, which mpsnn does not.
        rtol = 2**-7 if wanted.dtype.name == "bfloat16" else case.rtol
        if got.shape != wanted.shape or not np.allclose(got, wanted.astype(float), rtol, 1e-6, equal_nan=True):
            return "wrong"
    return "right"


def is_quantized(array):
    return array.dtype.itemsize == 1 and array.dtype.name not in {"bool", "int8", "uint8"}


def is_float_case(case):
    """Floats of at most four axes, which it does not quantize to a type that NumPy lacks, such as float8 or int4."""
    data = as_array(case.data_sets[0][0][0])
    results = [as_array(value) for value in case.data_sets[0][1]]
    is_small = all(isinstance(value, np.ndarray | np.generic) and value.ndim <= 4 for value in [data, *results])
    return is_small and data.dtype.name in {"float32", "float16"} and not any(map(is_quantized, results))


def test_no_case_is_wrong_and_most_float_cases_pass(cases):
    outcomes = {case.name: outcome(case) for case in cases}
    assert [name for name, result in outcomes.items() if result == "wrong"] == []

    floats = Counter(outcomes[case.name] for case in cases if is_float_case(case))
    print(f"{Counter(outcomes.values())['right']} of {len(cases)} pass, {floats['right']} of {floats.total()} in float")
    print(*(f"{count:4} {reason}" for reason, count in sorted(floats.items())), sep="\n")
    assert floats.total() > 400
    assert floats["right"] >= 0.8 * floats.total()
