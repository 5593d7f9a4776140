"""The benchmark's networks, written once in PyTorch. Every library runs the same weights."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn


def normalized(inputs: int, outputs: int, kernel: int, stride: int = 1, **options: int) -> list[nn.Module]:
    padding = kernel // 2 * options.get("dilation", 1)
    return [nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False, **options), nn.BatchNorm2d(outputs)]


def head(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]


class Residual(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


def resnet(depths: list[int], bottleneck: bool, groups: int = 1) -> nn.Module:
    layers, inputs = [*normalized(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        outputs, inner = 4 * width if bottleneck else width, width if groups == 1 else 2 * width
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            if bottleneck:
                body = [*normalized(inputs, inner, 1), nn.ReLU(), *normalized(inner, inner, 3, stride, groups=groups)]
                body += [nn.ReLU(), *normalized(inner, outputs, 1)]
            else:
                body = [*normalized(inputs, width, 3, stride), nn.ReLU(), *normalized(width, width, 3)]
            layers += [Residual(body, [] if inputs == outputs else normalized(inputs, outputs, 1, stride)), nn.ReLU()]
            inputs = outputs
    return nn.Sequential(*layers, *head(inputs))


def mobilenet_v2() -> nn.Module:
    layers, inputs = [*normalized(3, 32, 3, 2), nn.ReLU6()], 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, outputs, depth, first_stride in stages:
        for block in range(depth):
            wide = inputs * expansion
            body = [*normalized(inputs, wide, 1), nn.ReLU6()] if expansion > 1 else []
            body += [*normalized(wide, wide, 3, 1 if block else first_stride, groups=wide), nn.ReLU6()]
            body += normalized(wide, outputs, 1)
            layers += [Residual(body, [])] if block else body
            inputs = outputs
    return nn.Sequential(*layers, *normalized(inputs, 1280, 1), nn.ReLU6(), *head(1280))


def vgg16_convolutions() -> nn.Module:
    layers, inputs = list[nn.Module](), 3
    for outputs, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(depth):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU()]
            inputs = outputs
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers)


def tiny_yolo_v2() -> nn.Module:
    layers = list[nn.Module]()
    for inputs, outputs in pairwise([3, 16, 32, 64, 128, 256, 512, 1024, 1024]):
        layers += [*normalized(inputs, outputs, 3), nn.LeakyReLU(0.1)]
        if outputs <= 512:
            layers += [nn.MaxPool2d(2)] if outputs < 512 else [nn.ZeroPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, 1)]
    return nn.Sequential(*layers, nn.Conv2d(1024, 125, 1))


def lenet() -> nn.Module:
    return nn.Sequential(
        *[nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Flatten(), nn.Linear(7 * 7 * 64, 1024), nn.ReLU(), nn.Linear(1024, 10)],
    )


class UNet(nn.Module):
    """32 to 256 channels, with transposed convolutions on the way up, and two classes."""

    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256]
        self.down = nn.ModuleList(self.block(inputs, outputs) for inputs, outputs in pairwise([3, *widths]))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(self.block(2 * width, width) for width in widths[-2::-1])
        self.pool, self.classify = nn.MaxPool2d(2), nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(*normalized(inputs, outputs, 3), nn.ReLU(), *normalized(outputs, outputs, 3), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            x = block(self.pool(x) if skips else x)
            skips.append(x)
        for enlarge, block, skip in zip(self.enlarge, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, enlarge(x)], 1))
        return self.classify(x)


def style_transfer() -> nn.Module:
    """9x9 kernels, instance normalization and transposed convolutions."""

    def unit(convolution: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
        return [convolution, nn.InstanceNorm2d(convolution.out_channels, affine=True), nn.ReLU()]

    def wide() -> list[nn.Module]:
        return unit(nn.Conv2d(128, 128, 3, padding=1))

    return nn.Sequential(
        *unit(nn.Conv2d(3, 32, 9, padding=4)),
        *unit(nn.Conv2d(32, 64, 3, 2, 1)),
        *unit(nn.Conv2d(64, 128, 3, 2, 1)),
        *[Residual([*wide(), *wide()[:-1]], []) for _ in range(5)],
        *unit(nn.ConvTranspose2d(128, 64, 3, 2, 1, 1)),
        *unit(nn.ConvTranspose2d(64, 32, 3, 2, 1, 1)),
        nn.Conv2d(32, 3, 9, padding=4),
    )


def dilated_context() -> nn.Module:
    """Odd channel counts, and dilations from 1 to 16."""
    layers = [*normalized(3, 42, 3, 2), nn.ReLU()]
    for dilation in [1, 2, 4, 8, 16, 1]:
        layers += [*normalized(42, 42, 3, dilation=dilation), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(42, 21, 1))


def denoiser() -> nn.Module:
    """A few thin layers, for very large images."""
    body = [nn.Conv2d(3, 16, 5, padding=2), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()]
    return Residual([*body, nn.Conv2d(16, 3, 3, padding=1)], [])


@dataclass(frozen=True)
class Network:
    make: Callable[[], nn.Module]
    image: tuple[int, int, int]
    """(channels, height, width)."""

    def module(self) -> nn.Module:
        """Seeded weights that keep the signal's size through every layer, and statistics that are not trivial."""
        torch.manual_seed(0)
        module = self.make()
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
            elif isinstance(layer, nn.BatchNorm2d):
                assert layer.running_mean is not None
                nn.init.uniform_(layer.weight, 0.6, 1)
                nn.init.normal_(layer.bias, std=0.1)
                nn.init.normal_(layer.running_mean, std=0.1)
        return module.eval()


NETWORKS = {
    "ResNet-18": Network(lambda: resnet([2, 2, 2, 2], bottleneck=False), (3, 224, 224)),
    "Tiny YOLOv2": Network(tiny_yolo_v2, (3, 416, 416)),
    "U-Net": Network(UNet, (3, 256, 256)),
    "VGG-16": Network(vgg16_convolutions, (3, 224, 224)),
    "ResNet-50": Network(lambda: resnet([3, 4, 6, 3], bottleneck=True), (3, 224, 224)),
    "MobileNetV2": Network(mobilenet_v2, (3, 224, 224)),
    "LeNet": Network(lenet, (1, 28, 28)),
}

UNUSUAL_NETWORKS = {
    "ResNeXt-50": Network(lambda: resnet([3, 4, 6, 3], bottleneck=True, groups=32), (3, 199, 251)),
    "Style transfer": Network(style_transfer, (3, 252, 332)),
    "Dilated context": Network(dilated_context, (3, 241, 321)),
    "4K denoiser": Network(denoiser, (3, 2160, 3840)),
}
