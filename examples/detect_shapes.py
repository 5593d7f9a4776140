"""Trains a small detector with the YOLO loss on generated discs, squares and triangles, and draws what it finds."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import mpsnn
import numpy as np
from PIL import Image, ImageDraw

KINDS = ("disc", "square", "triangle")
GRID, CELL = 6, 8
ANCHORS = np.array([(1.4, 1.4), (2.4, 2.4)])
FIELDS = 5 + len(KINDS)


@dataclass
class Box:
    """`centre` is (x, y) and `size` is (width, height), in cells."""

    kind: int
    centre: np.ndarray
    size: np.ndarray

    def corners(self) -> np.ndarray:
        return np.concatenate([self.centre - self.size / 2, self.centre + self.size / 2])

    def overlap(self, other: "Box") -> float:
        """Intersection over union."""
        own, others = self.corners(), other.corners()
        common = (np.minimum(own[2:], others[2:]) - np.maximum(own[:2], others[:2])).clip(0).prod()
        return common / (self.size.prod() + other.size.prod() - common)


def scene(rng: np.random.Generator) -> tuple[np.ndarray, list[Box]]:
    """A noisy picture of up to three shapes that do not touch."""
    picture = Image.fromarray(rng.integers(60, size=(GRID * CELL, GRID * CELL, 3), dtype=np.uint8))
    pen, boxes = ImageDraw.Draw(picture), []
    for _ in range(3):
        side = rng.uniform(1.2, 2.8)
        box = Box(rng.integers(len(KINDS)), rng.uniform(side / 2, GRID - side / 2, 2), np.array([side, side]))
        if any(box.overlap(other) for other in boxes):
            continue
        boxes.append(box)
        left, top, right, bottom = corners = list(box.corners() * CELL)
        triangle = [left, bottom, right, bottom, (left + right) / 2, top]
        draw, points = ((pen.ellipse, corners), (pen.rectangle, corners), (pen.polygon, triangle))[box.kind]
        draw(points, fill=tuple(rng.integers(110, 256, 3)))
    return np.asarray(picture), boxes


def as_labels(boxes: list[Box]) -> np.ndarray:
    """The cell that holds a box's centre describes it for every anchor, and the loss picks those that fit."""
    labels = np.zeros((GRID, GRID, len(ANCHORS), FIELDS), np.float32)
    for box in boxes:
        column, row = box.centre.astype(int)
        labels[row, column] = [*box.centre % 1, *box.size, 1, *np.eye(len(KINDS))[box.kind]]
    return labels.reshape(GRID, GRID, -1)


def as_boxes(predictions: np.ndarray) -> list[Box]:
    """The boxes with a confidence above one half, less those that overlap a more confident one."""
    fields = predictions.reshape(GRID, GRID, len(ANCHORS), FIELDS)
    boxes: list[Box] = []
    for row, column, anchor in sorted(np.argwhere(fields[..., 4] > 0), key=lambda at: -fields[*at, 4]):
        own = fields[row, column, anchor]
        box = Box(own[5:].argmax(), (column, row) + 1 / (1 + np.exp(-own[:2])), ANCHORS[anchor] * np.exp(own[2:4]))
        if all(box.overlap(other) < 0.2 for other in boxes):
            boxes.append(box)
    return boxes


def network(image: mpsnn.ImageNode) -> mpsnn.FilterNode:
    x = image
    for channels, stride in ((16, 2), (32, 2), (48, 2), (48, 1), (48, 1)):
        x = mpsnn.ConvolutionNode(x, channels=channels, kernel=3, stride=stride, padding="same", bias=False)
        x = mpsnn.NeuronReLUNode(mpsnn.BatchNormalizationNode(x), a=0.1)
    return mpsnn.ConvolutionNode(x, channels=len(ANCHORS) * FIELDS, kernel=1)


def draw_findings(pictures: list[np.ndarray], findings: list[list[Box]], zoom: int = 5) -> Image.Image:
    strip = Image.fromarray(np.hstack(pictures).repeat(zoom, 0).repeat(zoom, 1))
    pen = ImageDraw.Draw(strip)
    for index, boxes in enumerate(findings):
        for box in boxes:
            corners = list((box.corners() + np.array([index * GRID, 0] * 2)) * CELL * zoom)
            pen.rectangle(corners, outline="white", width=2)
            pen.text(corners[:2], f" {KINDS[box.kind]}", stroke_width=1, stroke_fill="black")
    return strip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--picture", type=Path, default="shapes.png")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    pictures, truths = zip(*(scene(rng) for _ in range(3000)), strict=True)
    test_pictures, test_truths = zip(*(scene(rng) for _ in range(200)), strict=True)

    mpsnn.seed(0)
    predictions = network(mpsnn.ImageNode("image", format="unorm8"))
    # By default an anchor that half fits a box is neither taught nor penalized, and nor are empty cells very much.
    loss = mpsnn.YOLOLossNode(predictions, ANCHORS, scale_no_object=20)
    trainer = mpsnn.Trainer(loss, mpsnn.Adam(learning_rate=5e-3), device=arguments.device)

    def slow_down(history: mpsnn.History) -> None:
        trainer.learning_rate *= 0.75

    trainer.fit(pictures, [as_labels(boxes) for boxes in truths], epochs=arguments.epochs, on_epoch=slow_down)

    findings = [as_boxes(grid) for grid in mpsnn.Graph(predictions, device=arguments.device)(test_pictures)]
    hits = sum(
        any(box.kind == truth.kind and box.overlap(truth) > 0.5 for box in found)
        for found, boxes in zip(findings, test_truths, strict=True)
        for truth in boxes
    )
    print(f"recall: {hits / sum(map(len, test_truths)):.1%}  precision: {hits / max(sum(map(len, findings)), 1):.1%}")
    draw_findings(test_pictures[:5], findings[:5]).save(arguments.picture)
    print(f"saved {arguments.picture}")


if __name__ == "__main__":
    main()
