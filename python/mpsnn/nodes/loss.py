"""Losses."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import as_real_array
from ..enums import LossType, ReductionType
from ..node import FilterNode, ImageNode, Setting


class LossOptions(TypedDict, total=False):
    """MPSCNNLossDescriptor. An option that the loss type does not have is refused."""

    reduction: ReductionType | str
    """By default "mean"."""
    reduce_across_batch: bool
    """True by default. False gives one loss for each image."""
    weight: float
    ignore_label: int | None
    label_smoothing: float
    number_of_classes: int
    """What label smoothing divides by. By default, the channel count."""
    epsilon: float
    delta: float


class LossValueNode(FilterNode):
    """The value of a loss node."""

    def __init__(self, loss: FilterNode) -> None:
        self._build([loss], f"{loss.label}.loss" if loss.label else "")


class _FusedLossNode(FilterNode, abstract=True):
    @property
    def input_labels(self) -> ImageNode:
        """The source that takes the labels."""
        return self.sources[1]

    @property
    def loss_image(self) -> ImageNode:
        """A new node for the value of the loss."""
        return LossValueNode(self)


class LossNode(_FusedLossNode):
    """A loss for a Trainer. As in MPS, its own result is the gradient of `source`; `loss_image` is its value.

    Labels are class indices, (N,) or (N, H, W), or values shaped like `source`. They come through a source of
    the node's own, unless `labels` names an image. `weights` is an image with a weight for each pixel or element.
    """

    loss_type = Setting[LossType | str]()
    reduction = Setting[ReductionType | str]()
    weight = Setting[float]()

    def __init__(
        self,
        source: ImageNode,
        loss_type: LossType | str,
        *,
        labels: ImageNode | None = None,
        weights: ImageNode | None = None,
        class_weights: ArrayLike | None = None,
        label: str = "",
        **options: Unpack[LossOptions],
    ) -> None:
        sources = [source, _own_labels(label) if labels is None else labels, *([] if weights is None else [weights])]
        self._build(sources, label, {**options, "loss_type": loss_type}, {"class_weights": class_weights})


class ForwardLossNode(FilterNode):
    """A loss whose result is its value. For class indices, `labels` is an ImageNode with the layout "labels"."""

    loss_type = Setting[LossType | str]()
    reduction = Setting[ReductionType | str]()
    weight = Setting[float]()

    def __init__(
        self,
        source: ImageNode,
        labels: ImageNode,
        loss_type: LossType | str,
        *,
        weights: ImageNode | None = None,
        class_weights: ArrayLike | None = None,
        label: str = "",
        **options: Unpack[LossOptions],
    ) -> None:
        sources = [source, labels, *([] if weights is None else [weights])]
        self._build(sources, label, {**options, "loss_type": loss_type}, {"class_weights": class_weights})


class YOLOLossOptions(TypedDict, total=False):
    """MPSCNNYOLOLossDescriptor, with MPS's defaults."""

    xy_loss: LossType | str
    wh_loss: LossType | str
    confidence_loss: LossType | str
    classes_loss: LossType | str
    scale_xy: float
    scale_wh: float
    scale_no_object: float
    scale_object: float
    scale_class: float
    min_iou_for_object_presence: float
    max_iou_for_object_absence: float
    rescore: bool


class YOLOLossNode(_FusedLossNode):
    """YOLOv2's loss. `anchor_boxes` are (width, height) in cells.

    Each anchor has the channels x, y, width, height, confidence, then the classes, and so do the labels.
    """

    def __init__(
        self,
        source: ImageNode,
        anchor_boxes: Sequence[Sequence[float]] | ArrayLike,
        *,
        labels: ImageNode | None = None,
        label: str = "",
        **options: Unpack[YOLOLossOptions],
    ) -> None:
        with self._blame(label):
            anchors = np.ravel(as_real_array(anchor_boxes))
        sources = [source, _own_labels(label) if labels is None else labels]
        self._build(sources, label, {**options, "anchor_boxes": anchors})


class InitialGradientNode(FilterNode):
    """Ones in the shape of the source: the gradient that starts a backward pass from a ForwardLossNode."""

    def __init__(self, source: ImageNode, *, label: str = "") -> None:
        self._build([source], label)


def _own_labels(label: str) -> ImageNode:
    return ImageNode(f"{label}.labels" if label else "labels", layout="labels")
