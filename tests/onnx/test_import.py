"""Small models for what the node cases and the families do not reach."""

import itertools
import math
from fractions import Fraction
from pathlib import Path

import mpsnn
import numpy as np
import onnx
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from mpsnn.onnx import UnsupportedModelError, from_onnx
from onnx import numpy_helper, parser
from onnxruntime.capi import onnxruntime_pybind11_state as state


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def model(signature, body, opset=21, **constants):
    parsed = parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "vendor": 1]> model {signature} {{ {body} }}'
    )
    parsed.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    return parsed


def transposes(graph):
    return sum(isinstance(node, mpsnn.TransposeNode) for node in graph.nodes)


def test_an_nhwc_model_wrapped_in_transposes_needs_none(agree):
    body = """
        a = Transpose<perm=[0,3,1,2]>(x)  b = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(a, w)
        c = Transpose<perm=[0,2,3,1]>(b)  d = Add(c, bias)  e = Relu(d)
        f = Transpose<perm=[0,3,1,2]>(e)  g = MaxPool<kernel_shape=[2,2], strides=[2,2]>(f)
        h = Transpose<perm=[0,2,3,1]>(g)  i = Reshape(h, flat)  j = MatMul(i, matrix)  y = Softmax(j)"""
    constants = {"w": noise(5, 3, 3, 3), "bias": noise(5), "flat": [-1, 30], "matrix": noise(30, 4) / 9}
    keras = model("(float[N,8,12,3] x) => (float[N,4] y)", body, 13, **constants)
    graph = from_onnx(keras)
    agree(graph, keras, noise(3, 8, 12, 3))
    assert transposes(graph) == 0


@pytest.mark.parametrize("batch", ["N", "1"])
def test_a_flattened_image_meets_its_weights_where_it_lies(batch, agree):
    body = "a = Conv(x, w)  b = Flatten(a)  c = Dropout(b)  y = Gemm<transB=1>(c, matrix)"
    vgg = model(f"(float[{batch},3,4,5] x) => (float[N,7] y)", body, w=noise(6, 3, 2, 2), matrix=noise(7, 72))
    agree(from_onnx(vgg), vgg, noise(1, 3, 4, 5))
    assert transposes(from_onnx(vgg)) == 1


def test_batch_normalization_with_statistics_that_the_model_computes(agree):
    body = """
        a = Reshape(x, rows)  mean = ReduceMean<axes=[0,2,3], keepdims=0>(a)  squares = Mul(a, a)
        power = ReduceMean<axes=[0,2,3], keepdims=0>(squares)  b = BatchNormalization(a, gamma, beta, mean, power)
        y = Reshape(b, image)"""
    constants = {"rows": [1, 12, 5, 1], "image": [1, 3, 4, 5], "gamma": noise(12), "beta": noise(12) + 1}
    keras = model("(float[1,3,4,5] x) => (float[1,3,4,5] y)", body, 15, **constants)
    agree(from_onnx(keras), keras, noise(1, 3, 4, 5))


def test_concatenation_leaves_no_gaps():
    graph = from_onnx(model("(float[1,2,1,1] a, float[1,2,1,1] b) => (float[1,4,1,1] y)", "y = Concat<axis=1>(a, b)"))
    a = np.reshape([101, 102], (1, 2, 1, 1))
    assert graph(a, a + 100).ravel().tolist() == [101, 102, 201, 202]
    assert graph({"b": a, "a": a + 100}).ravel().tolist() == [201, 202, 101, 102]


def test_signals_are_images_of_one_row(agree):
    body = """
        a = Conv<pads=[2,1], strides=[2], dilations=[2]>(x, w)  b = InstanceNormalization(a, scale, scale)
        c = AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1>(b)  d = ConvTranspose<strides=[3]>(c, w)
        y = Resize<mode="linear">(d, , scales)"""
    constants = {"w": noise(4, 2, 3), "scale": noise(4), "scales": np.float32([1, 1, 1.5])}
    signal = model("(float[N,2,L] x) => (float[N,2,M] y)", body, **constants)
    agree(from_onnx(signal), signal, noise(2, 2, 21))
    assert transposes(from_onnx(signal)) == 2


def test_float16_weights_are_widened_and_casts_round():
    body = "a = Cast<to=10>(x)  b = Conv(a, w)  y = Cast<to=1>(b)"
    half = model("(float[1,1,1,2] x) => (float[1,1,1,2] y)", body, w=np.full((1, 1, 1, 1), 3, np.float16))
    assert from_onnx(half)(np.float32([[[[2049, 2047]]]])).ravel().tolist() == [3 * 2048, 3 * 2047]


def test_bytes_are_read_as_their_values(agree):
    picture = model("(uint8[N,4] x) => (float[N,4] y)", "a = Cast<to=1>(x)  y = Div(a, top)", top=np.float32(255))
    agree(from_onnx(picture), picture, np.uint8([[0, 1, 128, 255]]))


@pytest.mark.parametrize("six", [6, 5])
def test_only_the_true_hard_swish_is_recognised(six, agree):
    body = "a = Add(x, three)  b = Clip(a, zero, top)  c = Mul(x, b)  y = Div(c, six)"
    constants = {name: np.float32(value) for name, value in {"three": 3, "zero": 0, "top": 6, "six": six}.items()}
    spelled = model("(float[40] x) => (float[40] y)", body, **constants)
    agree(from_onnx(spelled), spelled, 3 * noise(40))
    assert ([node.kind for node in from_onnx(spelled).nodes] == ["NeuronHardSwish"]) == (six == 6)


def test_sizes_computed_in_floats_and_with_negative_division(agree):
    body = """
        s = Shape<start=2>(x)  f = Cast<to=1>(s)  g = Mul(f, factor)  h = Floor(g)  sizes = Cast<to=7>(h)
        a = Resize<mode="linear", axes=[2,3]>(x, , , sizes)
        d = Sub(s, sizes)  half = Div(d, two)  pads = Concat<axis=0>(half, half)  y = Pad(a, pads, , axes)"""
    resized = model("(float[N,2,H,W] x) => (float[N,2,A,B] y)", body, factor=np.float32(1.5), two=[2], axes=[2, 3])
    for size in range(4, 9):
        agree(from_onnx(resized), resized, noise(1, 2, size, size + 3))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("operator", "opset"), [("Upsample", 9), ("Resize", 10), ("Resize", 19)])
def test_scales_that_float32_rounds(operator, opset, mode, agree):
    for scale in [2, 5 / 3, 1.3] + ([0.7, 1 / 3] if operator == "Resize" else []):
        body = f'y = {operator}<mode="{mode}">(x, {", " * (opset > 10)}scales)'
        scaled = model("(float[N,2,H,W] x) => (float[N,2,A,B] y)", body, opset, scales=np.float32([1, 1, scale, scale]))
        agree(from_onnx(scaled), scaled, noise(1, 2, 10, 9))


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_pools_know_their_sizes(operator, agree):
    """A reshape after the pool is only a view, so it relies on the size that the importer expects."""
    paddings = ["pads=[1,0,1,2]", "pads=[0,1,1,1], ceil_mode=1", 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"']
    counts = ["", ", count_include_pad=1"] if operator == "AveragePool" else [""]
    for padding, count, stride, size in itertools.product(paddings, counts, (1, 2, 3), (5, 6, 7)):
        body = f"a = {operator}<kernel_shape=[3,4], strides=[{stride},{stride}], {padding}{count}>(x)  y = Flatten(a)"
        pool = model(f"(float[1,2,{size},{size}] x) => (float[1,A] y)", body)
        agree(from_onnx(pool), pool, noise(1, 2, size, size))


@settings(max_examples=300)
@given(data=st.data(), is_open=st.booleans())
def test_random_views_hold_the_same_elements(data, is_open, agree):
    """Chains of operators that only change how a tensor is seen, between others that have to move it."""
    x = noise(*data.draw(st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=2, max_size=4)))
    shape, lines, constants = list(x.shape), [], {}
    for index in range(data.draw(st.integers(1, 6))):
        axis, source, constant = data.draw(st.integers(0, len(shape) - 1)), f"t{index}", f"c{index}"
        kind = data.draw(
            st.sampled_from(["transpose", "reshape", "reshape", "add", "softmax", "sum", "join", "product"])
        )
        if kind == "transpose":
            order = data.draw(st.permutations(range(len(shape))))
            call, shape = f"Transpose<perm={order}>({source})", [shape[axis] for axis in order]
        elif kind == "reshape":
            rest, shape = int(np.prod(shape)), []
            for _ in range(data.draw(st.integers(0, 4))):
                shape.append(data.draw(st.sampled_from([size for size in range(1, rest + 1) if rest % size == 0])))
                rest //= shape[-1]
            call, constants[constant], shape = f"Reshape({source}, {constant})", [*shape, -1], [*shape, rest]
        elif kind == "add":
            constants[constant] = noise(*(data.draw(st.sampled_from([1, size])) for size in shape[axis:]))
            call = f"Add({constant}, {source})"
        elif kind == "softmax":
            call = f"Softmax<axis={axis}>({source})"
        elif kind == "sum":
            call, constants[constant], shape[axis] = f"ReduceSum({source}, {constant})", [axis], 1
        elif kind == "join":
            call, shape[axis] = f"Concat<axis={axis}>({source}, {source})", 2 * shape[axis]
        else:
            call, constants[constant], shape[-1] = f"MatMul({source}, {constant})", noise(shape[-1], 2), 2
        lines.append(f"t{index + 1} = {call}")
    declared = ",".join(f"n{axis}" if is_open and axis != 1 else str(size) for axis, size in enumerate(x.shape))
    chain = model(f"(float[{declared}] t0) => (float[] t{len(lines)})", "\n".join(lines), **constants)
    agree(from_onnx(chain, device="cpu"), chain, x, tolerance=1e-4)


@pytest.mark.parametrize("indices", [np.arange(72).reshape(2, 36, 1), np.arange(6).reshape(2, 3), [[0, 2], [1, 3]], -1])
def test_gather_by_constant_indices(indices, agree):
    gathering = model("(float[72,2] x) => (float[] y)", "y = Gather(x, indices)", indices=indices)
    agree(from_onnx(gathering), gathering, noise(72, 2))


def pairs(least, most):
    return st.lists(st.integers(least, most), min_size=2, max_size=2)


def agree_or_refuse(single, x, agree, runtime):
    try:
        runtime(single, x)
        graph = from_onnx(single, device="cpu")
    except (UnsupportedModelError, state.Fail, state.InvalidArgument, state.RuntimeException):
        reject()
    agree(graph, single, x)


@settings(max_examples=400)
@given(
    operator=st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"]),
    padding=st.sampled_from(["pads", "pads", "SAME_UPPER", "SAME_LOWER", "VALID"]),
    declared=st.sampled_from(["1,4,{},{}", "N,4,H,W"]),
    data=st.data(),
)
def test_random_windows(operator, padding, declared, data, agree, runtime):
    size, kernel = data.draw(pairs(7, 10)), data.draw(pairs(1, 4))
    # Beyond that stride, or with dilation, ONNX Runtime does not follow the definition of auto_pad.
    stride = [data.draw(st.integers(1, 3 if padding == "pads" else taps)) for taps in kernel]
    attributes = {"kernel_shape": kernel, "strides": stride}
    if padding == "pads":
        attributes |= {"pads": [data.draw(st.integers(0, taps - 1)) for taps in kernel * 2]}
        attributes |= {"dilations": data.draw(pairs(1, 2))}
    else:
        attributes["auto_pad"] = f'"{padding}"'
    flags = {"MaxPool": ["ceil_mode"], "AveragePool": ["ceil_mode", "count_include_pad"]}.get(operator, [])
    attributes |= {flag: data.draw(st.integers(0, 1)) for flag in flags}
    if operator == "ConvTranspose":
        attributes["output_padding"] = [data.draw(st.integers(0, step - 1)) for step in stride]
    attributes |= (
        {"group": 2} if "Conv" in operator else {"p": data.draw(st.integers(1, 3))} if operator == "LpPool" else {}
    )
    listed = ", ".join(f"{name}={value}" for name, value in attributes.items())
    body = f"a = {operator}<{listed}>(x{', w' * ('Conv' in operator)})  b = Transpose(a)  y = Flatten(b)"
    single = model(f"(float[{declared.format(*size)}] x) => (float[] y)", body, 22, w=noise(4, 2, *kernel))
    agree_or_refuse(single, noise(1, 4, *size), agree, runtime)


@settings(max_examples=400)
@given(
    mode=st.sampled_from(["nearest", "linear", "cubic"]),
    coordinates=st.sampled_from(
        ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"]
    ),
    rounding=st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    size=pairs(2, 9),
    target=st.one_of(pairs(1, 14), st.lists(st.sampled_from([0.5, 0.75, 1.0, 1.5, 2.0, 3.0]), min_size=2, max_size=2)),
)
def test_random_resizes(mode, coordinates, rounding, size, target, agree, runtime):
    by_size = isinstance(target[0], int)
    attributes = f'mode="{mode}", coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
    body = f"y = Resize<{attributes}>(x, , {', ' * by_size}target)"
    constant = np.int64([1, 2, *target]) if by_size else np.float32([1, 1, *target])
    single, x = model("(float[1,2,H,W] x) => (float[] y)", body, target=constant), noise(1, 2, *size)
    if mode == "nearest" and by_size:
        # ONNX Runtime rounds the scale to float32, which can tip a position that lies exactly between two choices.
        rows, columns = (nearest_pixels(*sides, coordinates, rounding) for sides in zip(size, target, strict=True))
        np.testing.assert_array_equal(from_onnx(single)(x), x[:, :, rows][..., columns])
    else:
        agree_or_refuse(single, x, agree, runtime)


def nearest_pixels(size, count, coordinates, rounding):
    """ONNX's definition, in exact arithmetic."""
    half, index = Fraction(1, 2), np.array([Fraction(index) for index in range(count)])
    positions = {
        "asymmetric": index * size / count,
        "align_corners": index * (size - 1) / max(count - 1, 1),
        "pytorch_half_pixel": ((index + half) * size / count - half) * (count > 1),
    }.get(coordinates, (index + half) * size / count - half)
    shift = {"round_prefer_floor": -half, "round_prefer_ceil": half}.get(rounding, 0)
    to_integer = math.ceil if rounding in {"ceil", "round_prefer_floor"} else math.floor
    return np.clip([to_integer(position + shift) for position in positions], 0, size - 1)


ZOO = Path(onnx.__file__).parent / "backend/test/data/light"


@pytest.mark.parametrize(
    "name", ["densenet121", "inception_v1", "inception_v2", "resnet50", "shufflenet", "squeezenet"]
)
def test_the_model_zoo_at_full_size(name, agree):
    """The onnx package ships these with each weight as a ConstantOfShape. Random ones take their places."""
    zoo, rng = onnx.load(ZOO / f"light_{name}.onnx"), np.random.default_rng(0)
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in zoo.graph.initializer}
    for node in [node for node in zoo.graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]].tolist()
        weights = rng.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[1:]))
        weights = weights if len(shape) > 1 else rng.uniform(0.5, 1, shape)
        zoo.graph.initializer.append(numpy_helper.from_array(np.float32(weights), node.output[0]))
        zoo.graph.node.remove(node)
    zoo.ir_version = 4  # Before it, every initializer had to be an input too.
    if zoo.graph.node[-1].op_type == "Softmax":
        # A saturated softmax would hide errors, so the logits are compared too.
        zoo.graph.output.append(onnx.helper.make_tensor_value_info(zoo.graph.node[-1].input[0], 1, None))
    agree(from_onnx(zoo, device="cpu"), zoo, noise(1, 3, 224, 224), tolerance=1e-4)


def test_nodes_are_found_by_name_cut_and_trained_with_a_new_head():
    body = (
        "[stem] a = Conv(x, w)  b = Relu(a)  [pool] c = GlobalAveragePool(b)  d = Flatten(c)  [fc] y = Gemm(d, matrix)"
    )
    original = model("(float[1,3,6,6] x) => (float[1,9] y)", body, w=noise(8, 3, 3, 3), matrix=noise(8, 9))
    graph = from_onnx(original, shapes={"x": (-1, 3, -1, -1)})
    assert [node.label for node in graph.nodes if node.label] == ["stem", "b", "pool", "fc", "y"]
    x, before = noise(4, 3, 5, 7), graph["stem"].weights
    assert mpsnn.Graph(graph["b"])(x).shape == (4, 3, 5, 8)
    loss = mpsnn.LossNode(mpsnn.FullyConnectedNode(graph["pool"], channels=2), "softmax_cross_entropy")
    trainer = mpsnn.Trainer(loss, mpsnn.Adam(0.05))
    losses = [trainer.step(x, [0, 1, 1, 0]) for _ in range(40)]
    assert losses[-1] < losses[0] / 10
    assert not np.array_equal(graph["stem"].weights, before)


def test_a_bias_after_matmul_trains_and_a_mean_does_not():
    body = "a = Sub(x, mean)  b = MatMul(a, w)  y = Add(b, bias)"
    dense = model("(float[N,3] x) => (float[N,2] y)", body, mean=noise(3), w=noise(3, 2), bias=noise(2))
    trainer = mpsnn.Trainer(mpsnn.LossNode(from_onnx(dense).results[0], "softmax_cross_entropy"), mpsnn.SGD(0.1))
    assert sorted(parameter.shape for parameter in trainer.parameters) == [(2,), (2, 3)]


def test_one_error_lists_every_refusal():
    body = """
        [first] a = Sin(x)  [second] b = Sin(a)  c = LRN<size=4>(b)  d = Relu<slope=2.0>(c)
        e, indices = MaxPool<kernel_shape=[2,2]>(d)  f = Conv(e, w)  y = vendor.Special(f)  unused = Cos(x)"""
    with pytest.raises(UnsupportedModelError) as caught:
        from_onnx(model("(float[1,3,8,8] x, float[1,3,1,1] w, double[1] z) => (float[] y, int64[] indices)", body))
    assert str(caught.value).splitlines()[1:] == [
        "  an input: the type float64, which float32 does not hold exactly (at 'z')",
        "  Sin: the operator itself (at 'first' and 1 more)",
        "  LRN: an even size, whose window leans the other way in MPS (at 'c')",
        "  Relu: the attribute slope (at 'd')",
        "  MaxPool: its output 1 (at 'e')",
        "  Conv: weights computed at run time (at 'f')",
        "  vendor Special: the operator itself (at 'y')",
    ]


@pytest.mark.parametrize(
    ("body", "opset", "reason"),
    [
        ("y = Relu(x)", 6, "opset 6"),
        ("y = Relu(x)", 999, "opset 999"),
        ("a = RandomNormal<shape=[4]>()  y = Add(x, a)", 21, "RandomNormal"),
        ("a = ConstantOfShape(huge)  y = Add(x, a)", 21, "generated constant of more than"),
        ("a = Cast<to=7>(x)  y = Div(a, a)", 21, "operand of the type int64"),
        ("y = Concat(x, x)", 21, "attribute axis left out"),
        ("y = Gelu(x)", 13, "in opset 13"),
        ("y = Add(x, missing)", 21, "'missing'"),
    ],
)
def test_refusals(body, opset, reason):
    with pytest.raises(UnsupportedModelError, match=reason):
        from_onnx(model("(float[4] x) => (float[4] y)", body, opset, huge=[10**6, 10**6]))


@pytest.mark.parametrize(
    "content", [b"", b"not a model", model("(float[4] x) => (float[4] y)", "y = Relu(x)").SerializeToString()[:-9]]
)
def test_a_file_that_is_no_model(content, tmp_path):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.onnx is not an ONNX model"):
        from_onnx(tmp_path / "bad.onnx")


@pytest.fixture
def external(tmp_path):
    """Writes a model whose constant lies in the given file. The data is in its folder, and also beside that."""
    folder = tmp_path / "model"
    folder.mkdir()
    for place in (folder, tmp_path):
        (place / "weights.bin").write_bytes(np.float32([1, 2, 3, 4]).tobytes())

    def write(location, in_node=False):
        adding = model("(float[4] x) => (float[4] y)", "y = Add(x, w)")
        tensor = numpy_helper.from_array(np.zeros(4, np.float32), "w")
        onnx.external_data_helper.set_external_data(tensor, location)
        tensor.ClearField("raw_data")
        if in_node:
            adding.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=tensor))
        else:
            adding.graph.initializer.append(tensor)
        (folder / "model.onnx").write_bytes(adding.SerializeToString())
        return folder / "model.onnx"

    return write


@pytest.mark.parametrize("in_node", [False, True])
def test_external_data_is_read_from_the_models_folder_only(external, in_node, tmp_path):
    assert from_onnx(external("weights.bin", in_node))(np.ones(4)).tolist() == [2, 3, 4, 5]
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "weights.bin")
    (tmp_path / "model/up").symlink_to(tmp_path)
    for location in ["../weights.bin", str(tmp_path / "weights.bin"), "link.bin", "up/weights.bin"]:
        with pytest.raises(ValueError, match="outside the model's folder"):
            from_onnx(external(location, in_node))
    with pytest.raises(ValueError, match=r"absent\.bin"):
        from_onnx(external("absent.bin", in_node))


def test_a_model_in_memory_has_no_folder(external, monkeypatch):
    path = external("weights.bin")
    monkeypatch.chdir(path.parent)
    with pytest.raises(ValueError, match="pass the model's path"):
        from_onnx(onnx.load(path, load_external_data=False))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_large_weights_are_read_from_a_file_that_may_then_change(dtype, tmp_path):
    kind = "float" if dtype is np.float32 else "float16"
    weights = {
        "first": noise(300, 200).astype(dtype),
        "second": noise(200, 190).astype(dtype),
        "bias": noise(190).astype(dtype),
    }
    body = "hidden = MatMul(x, first) product = MatMul(hidden, second) y = Add(product, bias)"
    data = model(f"({kind}[2, 300] x) => ({kind}[2, 190] y)", body, **weights).SerializeToString()
    path, x = tmp_path / "large.onnx", noise(2, 300).astype(dtype)
    path.write_bytes(data)
    graph = from_onnx(path)
    for size in (0, 1, 30, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:size])
        with pytest.raises(ValueError, match="not an ONNX model"):
            from_onnx(path)
    expected = x.astype(np.float64) @ weights["first"] @ weights["second"] + weights["bias"]
    np.testing.assert_allclose(graph(x), expected, atol=1e-3 * np.abs(expected).max())
