from functools import partial

import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import check

SHAPE = (2, 7, 5, 19)
SIZES = [(11, 16), (3, 4), (7, 2), (1, 1)]


@pytest.mark.parametrize("scale", [2, (3, 1), (1, 4)])
def test_upsampling(scale):
    check(partial(mpsnn.UpsamplingNearestNode, scale=scale), partial(F.interpolate, scale_factor=scale), SHAPE)
    for align_corners in (False, True):
        check(
            partial(mpsnn.UpsamplingBilinearNode, scale=scale, align_corners=align_corners),
            partial(F.interpolate, scale_factor=scale, mode="bilinear", align_corners=align_corners),
            SHAPE,
        )


@pytest.mark.parametrize("size", SIZES)
def test_bilinear_scale(size):
    check(partial(mpsnn.BilinearScaleNode, size=size), partial(F.interpolate, size=size, mode="bilinear"), SHAPE)


def test_bilinear_scale_with_a_transform():
    def reference(x):
        rows, columns = (torch.arange(9.0) + 0.5 - 1) / 1.5, (torch.arange(8.0) + 0.5 + 0.5) / 2
        grid = torch.stack(torch.meshgrid(columns * 2 / 5 - 1, rows * 2 / 7 - 1, indexing="xy"), -1).double()
        return F.grid_sample(x, grid.expand(2, -1, -1, -1), padding_mode="border", align_corners=False)

    check(partial(mpsnn.BilinearScaleNode, size=(9, 8), scale=(1.5, 2), translate=(1, -0.5)), reference, SHAPE)


@pytest.mark.parametrize("size", SIZES)
def test_lanczos_scale_is_pillows(size):
    pillow = pytest.importorskip("PIL.Image")

    def matrix(source, result):
        identity = pillow.fromarray(np.eye(source, dtype=np.float32))
        return torch.tensor(np.array(identity.resize((source, result), pillow.LANCZOS), np.float64))

    check(partial(mpsnn.LanczosScaleNode, size=size), lambda x: matrix(7, size[0]) @ x @ matrix(5, size[1]).T, SHAPE)


@pytest.mark.parametrize("size", SIZES[:3])
@pytest.mark.parametrize(
    ("arguments", "mode"),
    [
        ({"method": "cubic"}, "bicubic"),
        ({"method": "nearest", "coordinates": "asymmetric", "rounding": "floor"}, "nearest"),
    ],
)
def test_resize(arguments, mode, size):
    check(partial(mpsnn.ResizeNode, size=size, **arguments), partial(F.interpolate, size=size, mode=mode), SHAPE)
