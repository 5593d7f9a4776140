from functools import partial

import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import check

SHAPE = (2, 6, 4, 5)


def in_nhwc(function):
    return lambda x: function(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


@pytest.mark.parametrize("channels", [(4, 8), (1, 2, 3), (17, 5), (6,)])
def test_concatenation(channels):
    shapes = [(2, 5, 3, count) for count in channels]
    check(
        lambda *images: mpsnn.ConcatenationNode(images),
        lambda *images: torch.cat([F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % 4)) for x in images], 1),
        *shapes,
    )
    check(lambda *images: mpsnn.ConcatenationNode(images, dense=True), lambda *images: torch.cat(images, 1), *shapes)


@pytest.mark.parametrize(("axis", "torch_axis"), [(0, 0), (1, 2), (2, 3)])
def test_concatenation_along_another_axis(axis, torch_axis):
    check(
        lambda a, b: mpsnn.ConcatenationNode([a, b, a], dense=True, axis=axis),
        lambda a, b: torch.cat([a, b, a], torch_axis),
        SHAPE,
        SHAPE,
    )


def test_reshape():
    check(lambda x: mpsnn.ReshapeNode(x, 3, -1, 8), in_nhwc(lambda x: x.reshape(2, 3, 5, 8)), SHAPE)


@pytest.mark.parametrize("order", [(0, 2, 1, 3), (0, 3, 1, 2), (3, 2, 1, 0)])
def test_transpose(order):
    check(partial(mpsnn.TransposeNode, order=order), in_nhwc(lambda x: x.permute(order)), (2, 19, 4, 35))


@pytest.mark.parametrize("part", [slice(1, 3), slice(None, None, 2), slice(-3, 99), slice(None, None, -1)])
@pytest.mark.parametrize(("name", "axis"), [("height", 2), ("width", 3), ("channels", 1)])
def test_slice(name, axis, part):
    def reference(x):
        return x.index_select(axis, torch.tensor(range(x.shape[axis])[part]))

    check(partial(mpsnn.SliceNode, **{name: part}), reference, SHAPE)


@pytest.mark.parametrize(("before", "after"), [((1, 2, 0), (3, 0, 0)), ((0, 1, 2), (2, 1, 3)), ((8, 0, 0), (0, 9, 0))])
@pytest.mark.parametrize(
    ("mode", "numpy_mode"), [("clamp", "edge"), ("mirror", "reflect"), ("mirror_with_edge", "symmetric")]
)
def test_pad_with_repeated_pixels(mode, numpy_mode, before, after):
    indices = np.arange(np.prod(SHAPE)).reshape(SHAPE)
    indices = torch.tensor(np.pad(indices, [(0, 0), *zip(before, after, strict=True)], numpy_mode))
    check(lambda x: mpsnn.PadNode(x, before, after, edge_mode=mode), in_nhwc(lambda x: x.flatten()[indices]), SHAPE)


@pytest.mark.parametrize(("mode", "fill"), [("zero", 0), ("constant", -2.5)])
def test_pad_with_a_value_and_crop(mode, fill):
    check(
        lambda x: mpsnn.PadNode(x, (1, -1, 2), (-2, 3, 1), edge_mode=mode, fill_value=fill),
        lambda x: F.pad(x, (-1, 3, 1, -2, 2, 1), value=fill),
        SHAPE,
    )


def test_blocks_in_pytorchs_order():
    check(lambda x: mpsnn.SpaceToDepthNode(x, 2, mode="CRD"), lambda x: F.pixel_unshuffle(x, 2), SHAPE)
    check(lambda x: mpsnn.DepthToSpaceNode(x, 3, mode="CRD"), lambda x: F.pixel_shuffle(x, 3), (2, 3, 4, 18))


def test_blocks_in_onnxs_order():
    def to_depth(x):
        return torch.cat([x[:, :, row::2, column::2] for row in range(2) for column in range(2)], 1)

    check(lambda x: mpsnn.SpaceToDepthNode(x, 2), to_depth, SHAPE)
    check(lambda x: mpsnn.DepthToSpaceNode(mpsnn.SpaceToDepthNode(x, 2), 2), torch.clone, SHAPE)
