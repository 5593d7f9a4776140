"""Whole networks, as PyTorch's two exporters write them, against ONNX Runtime.

Each has its family's blocks, with fewer channels or repeats.
"""

import functools
import io
import warnings

import mpsnn
import numpy as np
import onnx
import pytest
import torch
from mpsnn.onnx import from_onnx
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    """`function(x, *parts)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def conv(inputs, outputs, kernel=1, stride=1, groups=1, activation=nn.ReLU, padding=None):
    padding = tuple(size // 2 for size in np.broadcast_to(kernel, 2).tolist()) if padding is None else padding
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


def residual(*layers):
    return Block(lambda x, body: x + body(x), nn.Sequential(*layers))


def branches(*parts):
    return Block(lambda x, *parts: torch.cat([part(x) for part in parts], 1), *parts)


def classifier(channels):
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(channels, 10)]


def resnet50():
    layers, inputs = [conv(3, 8, 7, 2), nn.MaxPool2d(3, 2, 1)], 8
    for width, repeats, stride in [(4, 3, 1), (8, 4, 2), (16, 6, 2), (32, 3, 2)]:
        for index in range(repeats):
            step = 1 if index else stride
            body = [conv(inputs, width), conv(width, width, 3, step), conv(width, 4 * width, activation=nn.Identity)]
            skip = nn.Identity() if index else conv(inputs, 4 * width, 1, step, activation=nn.Identity)
            layers.append(Block(lambda x, body, skip: (body(x) + skip(x)).relu(), nn.Sequential(*body), skip))
            inputs = 4 * width
    return nn.Sequential(*layers, *classifier(inputs))


def inverted_residuals(activation, gate=None):
    layers, inputs = [conv(3, 8, 3, 2, activation=activation)], 8
    for outputs, kernel, stride in [(8, 3, 1), (12, 3, 2), (12, 5, 1), (20, 5, 2), (20, 3, 1)]:
        wide = 4 * inputs
        body = [conv(inputs, wide, activation=activation), conv(wide, wide, kernel, stride, wide, activation)]
        if gate:
            squeeze = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, 6, 1), activation(), nn.Conv2d(6, wide, 1), gate()]
            body.append(Block(lambda x, scale: scale(x) * x, nn.Sequential(*squeeze)))
        body.append(conv(wide, outputs, activation=nn.Identity))
        layers.append(residual(*body) if inputs == outputs else nn.Sequential(*body))
        inputs = outputs
    return nn.Sequential(*layers, conv(inputs, 48, activation=activation), *classifier(48))


def densenet():
    def before(inputs, outputs, kernel):
        return [nn.BatchNorm2d(inputs), nn.ReLU(), nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)]

    layers, inputs = [conv(3, 12, 7, 2), nn.MaxPool2d(3, 2, 1)], 12
    for _ in range(2):
        for _ in range(3):
            layers.append(branches(nn.Identity(), nn.Sequential(*before(inputs, 16, 1), *before(16, 6, 3))))
            inputs += 6
        layers += [*before(inputs, inputs // 2, 1), nn.AvgPool2d(2)]
        inputs //= 2
    return nn.Sequential(*layers, nn.BatchNorm2d(inputs), nn.ReLU(), *classifier(inputs))


def inception():
    def rescale(x):
        return torch.cat([x[:, index].unsqueeze(1) * 0.45 + index / 10 for index in range(3)], 1)

    mixed = branches(
        conv(16, 6),
        nn.Sequential(conv(16, 4), conv(4, 5, 5)),
        nn.Sequential(conv(16, 4), conv(4, 4, (1, 7)), conv(4, 7, (7, 1))),
        nn.Sequential(nn.AvgPool2d(3, 1, 1), conv(16, 3)),
    )
    shrink = branches(conv(21, 9, 3, 2, padding=0), nn.MaxPool2d(3, 2))
    stem = [Block(rescale), conv(3, 16, 3, 2, padding=0), nn.MaxPool2d(3, 2, ceil_mode=True)]
    return nn.Sequential(*stem, mixed, shrink, *classifier(30))


def shuffle(x):
    batch, channels, height, width = x.size()
    return x.view(batch, 2, channels // 2, height, width).transpose(1, 2).contiguous().view(batch, -1, height, width)


def shufflenet():
    def body(inputs, outputs, stride):
        return nn.Sequential(
            conv(inputs, outputs), conv(outputs, outputs, 3, stride, outputs, nn.Identity), conv(outputs, outputs)
        )

    def unit(x, body):
        kept, changed = x.chunk(2, dim=1)
        return shuffle(torch.cat([kept, body(changed)], 1))

    layers = [conv(3, 6, 3, 2), nn.MaxPool2d(3, 2, 1)]
    for half in (6, 12):
        side = nn.Sequential(conv(half, half, 3, 2, half, nn.Identity), conv(half, half))
        layers += [branches(side, body(half, half, 2)), Block(shuffle), Block(unit, body(half, half, 1))]
    return nn.Sequential(*layers, conv(24, 32), Block(lambda x: x.mean([2, 3])), nn.Linear(32, 10))


def squeezenet():
    def fire(inputs, width):
        return nn.Sequential(conv(inputs, 4), branches(conv(4, width), conv(4, width, 3)))

    pool = nn.MaxPool2d(3, 2, ceil_mode=True)
    layers = [nn.Conv2d(3, 8, 3, 2), nn.ReLU(), pool, fire(8, 6), fire(12, 6), pool, fire(12, 10), nn.Dropout()]
    return nn.Sequential(*layers, nn.Conv2d(20, 10, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def convnext():
    def per_pixel(*layers):
        return Block(lambda x, body: body(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), nn.Sequential(*layers))

    def block(width):
        scale = torch.rand(width, 1, 1)
        mixer = per_pixel(
            nn.LayerNorm(width, 1e-6), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        return residual(nn.Conv2d(width, width, 7, padding=3, groups=width), mixer, Block(lambda x: scale * x))

    first = [nn.Conv2d(3, 12, 4, 4), per_pixel(nn.LayerNorm(12)), block(12), block(12), per_pixel(nn.LayerNorm(12))]
    head = [nn.AdaptiveAvgPool2d(1), per_pixel(nn.LayerNorm(24)), nn.Flatten(), nn.Linear(24, 10)]
    return nn.Sequential(*first, nn.Conv2d(12, 24, 2, 2), block(24), *head)


def unet():
    def level(skip, inner, merge):
        x = inner(skip)
        rows, columns = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
        x = functional.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        return merge(torch.cat([skip, x], 1))

    bottom = [nn.MaxPool2d(2), conv(12, 12, 3), nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)]
    middle = [nn.MaxPool2d(2), conv(6, 12, 3), Block(level, nn.Sequential(*bottom), conv(24, 12, 3))]
    top = Block(level, nn.Sequential(*middle, nn.ConvTranspose2d(12, 6, 2, 2)), conv(12, 6, 3))
    return nn.Sequential(conv(3, 6, 3), top, nn.Conv2d(6, 2, 1))


def yolo():
    """YOLOv8's blocks and distribution head, and beside it YOLOv5's head of anchors."""
    silu = functools.partial(conv, activation=nn.SiLU)

    def split_block(inputs, width):
        def forward(x, first, inner, last):
            parts = list(first(x).chunk(2, 1))
            return last(torch.cat([*parts, inner(parts[1])], 1))

        inner = residual(silu(width // 2, width // 2, 3), silu(width // 2, width // 2, 3))
        return Block(forward, silu(inputs, width), inner, silu(3 * width // 2, width))

    def pyramid(x, last):
        pools = [x]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        return last(torch.cat(pools, 1))

    def forward(x, stem, deep, neck, fine_head, coarse_head, expectation, anchors):
        fine = stem(torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1))
        coarse = deep(fine)
        fine = neck(torch.cat([functional.interpolate(coarse, scale_factor=2.0), fine], 1))
        batch = x.shape[0]
        cells = torch.cat([fine_head(fine).view(batch, 19, -1), coarse_head(coarse).view(batch, 19, -1)], 2)
        bins, classes = cells.split([16, 3], 1)
        sides = expectation(bins.view(batch, 4, 4, -1).transpose(2, 1).softmax(1)).view(batch, 4, -1)
        near, far = sides.chunk(2, 1)
        boxes = torch.cat([(far - near) / 2, near + far, classes.sigmoid()], 1)

        grid = anchors(coarse).view(batch, 3, 8, *coarse.shape[2:]).permute(0, 1, 3, 4, 2).sigmoid()
        centres, sizes, scores = grid.split([2, 2, 4], 4)
        sizes = (sizes * 2) ** 2 * torch.arange(6.0).view(1, 3, 1, 1, 2)
        return boxes, torch.cat([centres * 2 - 0.5, sizes, scores], 4).view(batch, -1, 8)

    stem = nn.Sequential(silu(12, 8, 3), silu(8, 12, 3, 2), split_block(12, 12))
    deep = nn.Sequential(silu(12, 16, 3, 2), Block(pyramid, silu(64, 16)))
    heads = [nn.Conv2d(12, 19, 1), nn.Conv2d(16, 19, 1), nn.Conv2d(4, 1, 1, bias=False), nn.Conv2d(16, 24, 1)]
    return Block(forward, stem, deep, split_block(28, 12), *heads)


def restorer():
    """Reflected borders, instance and group normalization, pixel shuffles and a resize to the source's size."""

    def forward(x, body):
        return x + functional.interpolate(body(x), size=x.shape[2:], mode="bilinear")

    first = [nn.PixelUnshuffle(2), nn.ReflectionPad2d(1), nn.Conv2d(12, 8, 3, 2), nn.InstanceNorm2d(8, affine=True)]
    second = [nn.PReLU(8), nn.Conv2d(8, 12, 3, padding=1), nn.GroupNorm(3, 12), nn.Mish(), nn.PixelShuffle(2)]
    return Block(forward, nn.Sequential(*first, *second))


FAMILIES = {
    "resnet50": resnet50,
    "mobilenet_v2": lambda: inverted_residuals(nn.ReLU6),
    "mobilenet_v3": lambda: inverted_residuals(nn.Hardswish, nn.Hardsigmoid),
    "efficientnet": lambda: inverted_residuals(nn.SiLU, nn.Sigmoid),
    "densenet": densenet,
    "inception": inception,
    "shufflenet": shufflenet,
    "squeezenet": squeezenet,
    "convnext": convnext,
    "unet": unet,
    "yolo": yolo,
    "restorer": restorer,
}
SHAPE = (2, 3, 64, 48)


def images(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@functools.cache
def exported(family, opset, dynamic):
    """Without an opset, by the exporter that is built on torch.export."""
    torch.manual_seed(0)
    network, x = FAMILIES[family](), torch.from_numpy(images(SHAPE))
    # Real statistics keep the signal alive through a deep network, so that an early fault shows in the result.
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
            nn.init.uniform_(layer.weight, 0.5, 1)
            nn.init.normal_(layer.bias, 0, 0.3)
    network(x)
    network.eval()
    with warnings.catch_warnings(action="ignore"):
        if opset is None:
            shapes = [dict.fromkeys([0, 2, 3], torch.export.Dim.AUTO)] if dynamic else None
            return torch.onnx.export(network, (x,), dynamic_shapes=shapes, verbose=False).model_proto
        file, axes = io.BytesIO(), {"x": {0: "batch", 2: "height", 3: "width"}} if dynamic else None
        torch.onnx.export(network, (x,), file, dynamo=False, opset_version=opset, input_names=["x"], dynamic_axes=axes)
    return onnx.load_from_string(file.getvalue())


@pytest.mark.parametrize("family", FAMILIES)
def test_fixed_sizes_agree_on_every_device(family, device, agree):
    model = exported(family, 17, False)
    agree(from_onnx(model, device=device), model, images(SHAPE), tolerance=1e-4)


@pytest.mark.parametrize("opset", [11, 20, None])
@pytest.mark.parametrize("family", FAMILIES)
def test_open_sizes_agree(family, opset, agree):
    model = exported(family, opset, True)
    graph = from_onnx(model, device="cpu")
    for shape in [SHAPE, (3, 3, 70, 53) if family == "unet" else (3, 3, 72, 88)]:
        agree(graph, model, images(shape), tolerance=1e-4)


@pytest.mark.parametrize("opset", [7, 9])
@pytest.mark.parametrize("family", ["resnet50", "mobilenet_v2", "densenet", "shufflenet"])
def test_early_opsets_agree(family, opset, agree):
    model = exported(family, opset, False)
    agree(from_onnx(model, device="cpu"), model, images(SHAPE), tolerance=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_imported_graph_exports_again(family, agree, tmp_path):
    graph = from_onnx(exported(family, 20, True), device="cpu")
    graph.to_onnx(tmp_path / "again.onnx")
    onnx.checker.check_model(tmp_path / "again.onnx", full_check=True)
    agree(graph, tmp_path / "again.onnx", images((3, 3, 72, 88)), tolerance=1e-4)


def transposes(graph):
    return sum(isinstance(node, mpsnn.TransposeNode) for node in graph.nodes)


@pytest.mark.parametrize("opset", [11, 20, None])
@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"yolo", "restorer"}))
def test_images_stay_nhwc(family, opset):
    """One transpose on the way in, one for each channel shuffle, and one for an image on the way out."""
    assert transposes(from_onnx(exported(family, opset, True))) == {"shufflenet": 5, "unet": 2}.get(family, 1)


@pytest.mark.parametrize(
    ("family", "activation", "gate"),
    [
        ("mobilenet_v2", mpsnn.NeuronReLUNNode, None),
        ("mobilenet_v3", mpsnn.NeuronHardSwishNode, mpsnn.NeuronHardSigmoidNode),
        ("efficientnet", mpsnn.NeuronSiLUNode, mpsnn.NeuronSigmoidNode),
    ],
)
@pytest.mark.parametrize("opset", [11, 20, None])
def test_it_runs_the_same_steps_as_the_network_built_by_hand(family, activation, gate, opset):
    def layer(x, channels, kernel=1, **options):
        return mpsnn.ConvolutionNode(x, channels=channels, kernel=kernel, padding=kernel // 2, **options)

    x, inputs = activation(layer(mpsnn.ImageNode(layout="NCHW", channels=3), 8, 3, stride=2)), 8
    for outputs, kernel, stride in [(8, 3, 1), (12, 3, 2), (12, 5, 1), (20, 5, 2), (20, 3, 1)]:
        y = activation(layer(activation(layer(x, 4 * inputs)), 4 * inputs, kernel, stride=stride, depthwise=True))
        if gate:
            y = gate(layer(activation(layer(mpsnn.ReductionSpatialMeanNode(y), 6)), 4 * inputs)) * y
        x, inputs = x + layer(y, outputs) if inputs == outputs else layer(y, outputs), outputs
    logits = mpsnn.FullyConnectedNode(mpsnn.ReductionSpatialMeanNode(activation(layer(x, 48))), channels=10)

    def work(graph):
        return [(step.kind, step.algorithm, step.shape) for step in graph.steps(SHAPE) if step.kind != "reshape"]

    assert work(from_onnx(exported(family, opset, True), device="cpu")) == work(mpsnn.Graph(logits, device="cpu"))


def test_gelu_and_layer_normalization_spelled_out_take_no_more_steps():
    spelled, whole = (from_onnx(exported("convnext", opset, True), device="cpu") for opset in (11, 20))
    kinds = [node.kind for node in spelled.nodes]
    assert (kinds.count("NeuronGeLU"), kinds.count("LayerNormalization")) == (3, 6)
    assert [step.shape for step in spelled.steps(SHAPE)] == [step.shape for step in whole.steps(SHAPE)]


def test_a_file_with_external_data(agree, tmp_path):
    model = onnx.ModelProto()
    model.CopyFrom(exported("squeezenet", None, True))
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.onnx.data", size_threshold=256)
    assert (tmp_path / "net.onnx.data").stat().st_size > 0
    agree(from_onnx(tmp_path / "net.onnx"), tmp_path / "net.onnx", images(SHAPE), tolerance=1e-4)


@pytest.mark.parametrize("family", ["unet", "yolo"])
def test_open_sizes_survive_a_model_file(family, agree, tmp_path):
    from_onnx(exported(family, 20, True)).save(tmp_path / "net.mpsnn")
    agree(mpsnn.load(tmp_path / "net.mpsnn"), exported(family, 20, True), images((1, 3, 40, 56)), tolerance=1e-4)
