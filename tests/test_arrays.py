import pickle

import mpsnn
import numpy as np
import pytest
import torch
from harness import normal
from numpy.testing import assert_allclose, assert_array_equal

VALUES = np.arange(2 * 3 * 4 * 5).reshape(2, 3, 4, 5)


def doubler(device="auto", **declared):
    return mpsnn.Graph(mpsnn.ImageNode("x", **declared) * 2, device=device)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def as_field(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


FORMS = [
    np.asfortranarray,
    lambda a: a[::-1, :, ::-1].copy()[::-1, :, ::-1],
    lambda a: a.repeat(2, axis=3)[..., ::2],
    lambda a: a.astype(a.dtype.newbyteorder()),
    misaligned,
    read_only,
    as_field,
    lambda a: a.view(np.recarray),
    np.ndarray.tolist,
]


@pytest.mark.parametrize("dtype", "?bBhHiIqQefdg")
def test_every_real_dtype_in_every_form(device, dtype):
    array, graph = VALUES.astype(dtype), doubler(device)
    for form in [np.asarray, *FORMS]:
        result = graph(form(array))
        assert result.dtype == np.float32
        assert_array_equal(result, 2 * array.astype(np.float32))
        assert_array_equal(mpsnn.Parameter(form(array)).value, array)


@pytest.mark.parametrize("wrap", [torch.from_numpy, OnlyDLPack, memoryview, mpsnn.Image])
def test_other_kinds_of_array(device, wrap):
    assert_array_equal(doubler(device)(wrap(VALUES.astype(np.float32))), 2 * VALUES)


def test_a_memory_mapped_file(tmp_path):
    np.save(tmp_path / "x.npy", VALUES.astype(np.float32))
    assert_array_equal(doubler()(np.load(tmp_path / "x.npy", mmap_mode="r")), 2 * VALUES)


def test_bfloat16_arrays():
    assert_array_equal(doubler()(VALUES.astype(pytest.importorskip("ml_dtypes").bfloat16)), 2 * VALUES)


@pytest.mark.parametrize(
    "value",
    [
        VALUES + 1j,
        VALUES.astype(object),
        VALUES.astype(str),
        VALUES.astype("m8[s]"),
        np.ma.masked_equal(VALUES, 3),
        None,
    ],
    ids=["complex", "object", "text", "time", "masked", "none"],
)
def test_arrays_without_real_values_are_refused(value):
    with pytest.raises(TypeError, match='source "x"'):
        doubler()(value)


@pytest.mark.parametrize(("name", "dtype"), [("unorm8", np.uint8), ("unorm16", np.uint16)])
def test_unorm_sources(device, name, dtype):
    graph, top = doubler(device, format=name), np.iinfo(dtype).max
    codes = (VALUES * top // VALUES.max()).astype(dtype)
    for form in [np.asarray, np.int64, *FORMS]:
        assert_allclose(graph(form(codes)), 2.0 * codes / top, rtol=1e-6)
    assert_allclose(doubler(device)(mpsnn.Image(codes)), 2.0 * codes / top, rtol=1e-6)
    assert_allclose(graph(codes / top), 2.0 * codes / top, rtol=1e-6)
    with pytest.raises(ValueError, match=f"0 to {top}"):
        graph(np.int64(codes) + 1)


@pytest.mark.parametrize(("name", "dtype"), [("unorm8", np.uint8), ("unorm16", np.uint16)])
def test_unorm_results_are_rounded_and_saturated(device, name, dtype):
    node = mpsnn.NeuronLinearNode(mpsnn.ImageNode())
    node.format = name
    x = np.float32([-1, 0, 0.2, 0.7001, 1, 7]).reshape(1, 1, 2, 3)
    result = mpsnn.Graph(node, device=device)(x)
    assert result.dtype == dtype
    assert_array_equal(result, np.rint(x.clip(0, 1) * np.iinfo(dtype).max))


def test_a_float16_graph_returns_float16(device):
    x = normal(1, 3, 4, 5).astype(np.float16)
    result = mpsnn.Graph(mpsnn.ImageNode() * 2, format="float16", device=device)(x)
    assert result.dtype == np.float16
    assert_array_equal(result, 2 * x)


def test_results_come_in_the_first_sources_layout(device):
    def row_sums(**declared):
        return mpsnn.Graph(mpsnn.ReductionRowSumNode(mpsnn.ImageNode(**declared)), device=device)

    assert_array_equal(row_sums()(VALUES), VALUES.sum(2, keepdims=True))
    assert_array_equal(row_sums(layout="NCHW")(VALUES), VALUES.sum(3, keepdims=True))
    assert_array_equal(row_sums(layout="NHW")(VALUES[0]), VALUES[0].sum(2, keepdims=True))
    assert_array_equal(row_sums(channels=5)(VALUES[0]), VALUES[0].sum(1, keepdims=True))
    assert_array_equal(row_sums(layout="NCHW")(mpsnn.Image(VALUES)), VALUES.sum(2, keepdims=True).transpose(0, 3, 1, 2))


def test_three_axes_are_one_image_only_if_the_channels_are_known():
    with pytest.raises(ValueError, match="declare channels="):
        doubler()(VALUES[0])
    graph = mpsnn.Graph(mpsnn.ConvolutionNode(mpsnn.ImageNode() - 1, np.ones((2, 1, 1, 5))))
    assert graph(VALUES[0]).shape == (3, 4, 2)
    with pytest.raises(ValueError, match="5 channels"):
        graph(VALUES[..., 0])


def test_out(device):
    graph, out = doubler(device), mpsnn.empty(VALUES.shape)
    assert graph(VALUES, out=out) is out
    assert_array_equal(out, 2 * VALUES)
    image = mpsnn.Image(out)
    assert graph(VALUES + 1, out=image) is image
    assert_array_equal(out, 2 * VALUES + 2)


def test_out_may_be_the_source(device):
    graph, x = mpsnn.Graph(mpsnn.PoolingMaxNode(mpsnn.ImageNode(), 3, 1), device=device), normal(1, 9, 8, 5)
    expected = graph(x)
    assert_array_equal(graph(x, out=x), expected)


def test_nothing_is_written_around_out(device):
    graph = mpsnn.Graph(mpsnn.ConvolutionNode(mpsnn.ImageNode(), np.ones((3, 1, 1, 5))), device=device)
    memory = np.full(72 + 130, -1, np.float32)
    graph(VALUES, out=memory[65:-65].reshape(2, 3, 4, 3))
    assert_array_equal(memory, np.pad(VALUES.sum(3).repeat(3), 65, constant_values=-1))


@pytest.mark.parametrize(
    "make",
    [
        lambda a: a[:1],
        np.float64,
        np.float16,
        np.asfortranarray,
        read_only,
        misaligned,
        np.ndarray.tolist,
        lambda a: [a, a],
    ],
)
def test_a_wrong_out_is_refused(make):
    with pytest.raises((ValueError, TypeError), match="out"):
        doubler()(VALUES, out=make(np.zeros(VALUES.shape, np.float32)))


def test_execute_async_copies_its_sources(device):
    graph, x = doubler(device), np.zeros((1, 64, 64, 16), np.float32)
    futures = []
    for value in range(12):
        x.fill(value)
        futures.append(graph.execute_async(x))
    assert [set(np.unique(future.result())) for future in futures] == [{2 * value} for value in range(12)]


def test_empty_is_page_aligned():
    array = mpsnn.empty((3, 5), np.float16)
    assert (array.ctypes.data % 16384, array.shape, array.dtype) == (0, (3, 5), np.float16)


@pytest.mark.parametrize(
    ("dtype", "name"), [(np.uint8, "unorm8"), (np.uint16, "unorm16"), (np.float16, "float16"), (np.float32, "float32")]
)
def test_an_image_shares_its_memory(dtype, name):
    array = VALUES.astype(dtype)
    image = mpsnn.Image(array)
    assert (image.number_of_images, image.height, image.width, image.feature_channels) == VALUES.shape
    assert image.channel_format == name
    views = image.numpy(), np.asarray(image), np.asarray(memoryview(image)), np.from_dlpack(image)
    for view in (*views, torch.from_dlpack(image).numpy(), mpsnn.Image(OnlyDLPack(array)).numpy()):
        assert (view.ctypes.data, view.shape, view.dtype) == (array.ctypes.data, array.shape, dtype)
    assert not np.shares_memory(np.array(image), array)
    assert_array_equal(pickle.loads(pickle.dumps(image)), array)


def test_an_image_of_a_read_only_array_stays_read_only():
    image = mpsnn.Image(read_only(np.float32(VALUES)))
    assert memoryview(image).readonly
    assert not image.numpy().flags.writeable


def test_an_image_from_a_descriptor_holds_zeros():
    descriptor = mpsnn.ImageDescriptor("float16", width=4, height=3, feature_channels=5, number_of_images=2)
    image = mpsnn.Image(descriptor)
    assert image.descriptor == descriptor
    assert_array_equal(image.numpy(), np.zeros(VALUES.shape, np.float16), strict=True)


@pytest.mark.parametrize(
    ("name", "channels", "expected"),
    [
        ("unorm8", 1, 10),
        ("unorm8", 3, 70),
        ("unorm16", 2, 60),
        ("float16", 1, 25),
        ("float16", 9, 115),
        ("float32", 2, 105),
        ("float32", 4, 125),
    ],
)
def test_pixel_formats_have_metals_numbers(name, channels, expected):
    assert mpsnn.ImageDescriptor(name, feature_channels=channels).pixel_format == expected


def test_weights_are_copied_in_and_read_only_out():
    given = np.ones((2, 1, 1, 5), np.float32)
    node = mpsnn.ConvolutionNode(mpsnn.ImageNode(), given)
    given[:] = 7
    assert_array_equal(node.weights, np.ones_like(given))
    with pytest.raises(ValueError, match="read-only"):
        node.weights[0] = 3
    with pytest.raises(ValueError, match="WRITEABLE"):
        node.weights.flags.writeable = True
