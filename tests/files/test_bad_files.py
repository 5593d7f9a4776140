"""A damaged, foreign or newer file gets an error that says so."""

import os
import pickle
import struct

import mpsnn
import numpy as np
import pytest
from safetensors.numpy import save


@pytest.fixture
def contents(path):
    stem = mpsnn.ConvolutionNode(mpsnn.ImageNode("image"), np.ones((2, 1, 1, 3)), [1, 2], padding=0, label="stem")
    mpsnn.Graph(mpsnn.NeuronReLUNode(stem)).save(path)
    return path.read_bytes()


def assert_refused(path, contents, message):
    path.unlink(missing_ok=True)  # Writing over a file makes some file systems flush it.
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=message) as refusal:
        mpsnn.load(path)
    assert str(refusal.value).startswith(f"{path}: ")


def test_every_truncation(path, contents):
    assert_refused(path, b"", "is empty")
    for length in range(1, len(contents)):
        assert_refused(path, contents[:length], "is truncated")


def test_every_altered_byte(path, contents):
    for position in range(len(contents)):
        for bit in (0x01, 0x80):
            altered = bytearray(contents)
            altered[position] ^= bit
            assert_refused(path, altered, "is damaged|is truncated|is not an mpsnn model file")


def test_extra_bytes(path, contents):
    assert_refused(path, contents + b"\0", f"expected {len(contents)} bytes, got {len(contents) + 1}")


@pytest.mark.parametrize(
    "foreign",
    [save({"weights": np.ones(3, np.float32)}, {"format": "pt"}), pickle.dumps({"weights": [1.0]}), b"\xff" * 100],
    ids=["safetensors", "pickle", "noise"],
)
def test_foreign_files(path, foreign):
    assert_refused(path, foreign, "is not an mpsnn model file")


def test_a_newer_version_whatever_follows_it(path):
    assert_refused(path, b"\xff" * 8 + b'{"__metadata__":{"mpsnn.version":"12"', "format version 12.*upgrade mpsnn")


def test_limits_are_refused_before_they_cost_anything(path, contents):
    assert_refused(path, struct.pack("<Q", 2**62) + contents[8:], "a header is at most 100000000 bytes")
    deep = contents[8:70] + b'"x":' + b"[" * 1_000_000
    assert_refused(path, struct.pack("<Q", len(deep)) + deep, "nests more than 64 deep")


def test_the_documented_checksum_is_accepted(path, contents, rewrite):
    rewrite(lambda model: model["nodes"][1].update(label="renamed"))
    assert mpsnn.load(path).nodes[0].label == "renamed"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model["nodes"][1].update(kind="Teleport"), 'TeleportNode "stem": there is no such kind'),
        (lambda model: model["nodes"][1].update(sources=[1]), "node 1: there is no earlier node 1"),
        (lambda model: model["nodes"][1].update(sources=[-1]), "there is no earlier node -1"),
        (lambda model: model["nodes"][1].update(colour="red"), "has no property colour"),
        (lambda model: model["nodes"][1].update(format="float64"), 'there is no format "float64"'),
        (lambda model: model["nodes"][1]["attributes"].update(stride=0), "stride must be an integer from 1"),
        (lambda model: model["nodes"][1]["attributes"].update(groups=2**63), "does not fit in 64 bits"),
        (lambda model: model["nodes"][1]["parameters"].pop("weights"), "the file lacks its weights"),
        (lambda model: model["nodes"][1]["parameters"].update(bias=7), "there is no parameter 7"),
        (lambda model: model["nodes"][1]["padding"].update({"class": "os.system"}), "not in allowed_classes"),
        (lambda model: model["nodes"][2]["attributes"].update(a={"$float": "big"}), "must be inf, -inf or nan"),
        (lambda model: model["nodes"].append(5), "a node must be a JSON object"),
        (lambda model: model["parameters"][0].update(tensor="gone"), 'there is no tensor "gone"'),
        (lambda model: model.update(results=[]), "at least one result"),
        (lambda model: model.update(results=[3]), "there is no node 3"),
    ],
)
def test_a_wrong_model_with_a_right_checksum(path, contents, rewrite, change, message):
    rewrite(change)
    assert_refused(path, path.read_bytes(), message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": [2**40, 2**40]}, "at most 2\\^48 elements"),
        ({"shape": [2**40], "data_offsets": [8, 8 + 2**42]}, "is truncated"),
        ({"shape": [7]}, "do not fit the shape"),
        ({"data_offsets": [0, 24]}, "but the one before it ends at"),
        ({"dtype": "I32"}, "must be F32"),
    ],
)
def test_a_wrong_tensor_with_a_right_checksum(path, contents, rewrite, change, message):
    rewrite(change_header=lambda header: header["stem.weights"].update(change))
    assert_refused(path, path.read_bytes(), message)


def test_one_fresh_parameter_in_two_roles(path, rewrite):
    """Found by fuzzing: the bias gives the weights its own shape."""
    mpsnn.Graph(mpsnn.FullyConnectedNode(mpsnn.ImageNode(), channels=3)).save(path)
    rewrite(lambda model: model["nodes"][1]["parameters"].update(bias=model["nodes"][1]["parameters"]["weights"]))
    with pytest.raises(ValueError, match="FullyConnectedNode"):
        mpsnn.load(path)(np.ones((1, 2, 2, 4)))


def test_paths_that_are_not_files(path):
    with pytest.raises(FileNotFoundError) as missing:
        mpsnn.load(path)
    assert missing.value.filename == str(path)
    with pytest.raises(IsADirectoryError):
        mpsnn.load(path.parent)
    with pytest.raises(ValueError, match="null character"):
        mpsnn.load(f"{path}\0")
    with pytest.raises(TypeError, match="PathLike"):
        mpsnn.load(3)
    os.mkfifo(path)
    with pytest.raises(ValueError, match="must be a regular file"):
        mpsnn.load(path)
