"""Names what is in a photograph, with a pretrained ResNet built from nodes."""

import argparse
import json
from itertools import count, takewhile
from pathlib import Path

import mpsnn
import numpy as np
import skimage.data
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

MODELS = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDE = 224


def resnet(image: mpsnn.ImageNode, weights: dict[str, np.ndarray]) -> mpsnn.FilterNode:
    """The logits of a ResNet of any depth, from weights with the names that timm and torchvision give them."""

    def convolve(x: mpsnn.ImageNode, name: str, normalization: str, stride: int) -> mpsnn.FilterNode:
        kernel = weights[f"{name}.weight"]
        x = mpsnn.ConvolutionNode(
            x, kernel, weights_layout="OIHW", stride=stride, padding=kernel.shape[-1] // 2, label=name
        )
        terms = (weights[f"{normalization}.{term}"] for term in ("weight", "bias", "running_mean", "running_var"))
        return mpsnn.BatchNormalizationNode(x, *terms, label=normalization)

    def block(x: mpsnn.ImageNode, name: str, stride: int) -> mpsnn.FilterNode:
        depth = 3 if f"{name}.conv3.weight" in weights else 2
        y = x
        for index in range(1, depth + 1):
            y = convolve(y, f"{name}.conv{index}", f"{name}.bn{index}", stride if index == depth - 1 else 1)
            if index < depth:
                y = mpsnn.NeuronReLUNode(y)
        if f"{name}.downsample.0.weight" in weights:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return mpsnn.NeuronReLUNode(y + x)

    x = mpsnn.NeuronReLUNode(convolve(image, "conv1", "bn1", 2))
    x = mpsnn.PoolingMaxNode(x, kernel=3, stride=2, padding=1)
    for stage in range(1, 5):
        names = (f"layer{stage}.{index}" for index in count())
        for name in takewhile(lambda name: f"{name}.conv1.weight" in weights, names):
            x = block(x, name, stride=2 if stage > 1 and name.endswith(".0") else 1)
    return mpsnn.FullyConnectedNode(mpsnn.ReductionSpatialMeanNode(x), weights["fc.weight"], weights["fc.bias"])


def fetch_weights(model: str) -> dict[str, np.ndarray]:
    return load_file(hf_hub_download(MODELS[model], "model.safetensors"))


def fetch_class_names() -> list[str]:
    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def read_photograph(path: Path | None) -> np.ndarray:
    """The central square, upright, as 8-bit RGB."""
    picture = ImageOps.exif_transpose(Image.open(path)) if path else Image.fromarray(skimage.data.chelsea())
    if picture.mode.startswith("I;16"):  # Pillow would clip these to 255, not scale them.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return np.asarray(ImageOps.fit(picture.convert("RGB"), (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=0.025))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path, help="by default, scikit-image's picture of a cat")
    parser.add_argument("--model", choices=MODELS, default="resnet18")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    try:
        pixels = read_photograph(arguments.photograph)
    except OSError as error:
        parser.error(str(error))

    image = mpsnn.ImageNode("image", channels=3, format="unorm8")
    logits = resnet((image - MEAN) / DEVIATION, fetch_weights(arguments.model))
    probabilities = mpsnn.Graph(mpsnn.SoftMaxNode(logits), device=arguments.device)(pixels).ravel()

    names = fetch_class_names()
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:6.1%}  {names[index]}")


if __name__ == "__main__":
    main()
