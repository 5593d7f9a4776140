from functools import partial

import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import GRADIENT_TOLERANCE, Labels, check, normal, uniform

SHAPE = (3, 4, 2, 5)
SCORES, PROBABILITIES = normal(*SHAPE) * 2, uniform(0.05, 0.95, *SHAPE)
BITS = (normal(*SHAPE, seed=1) > 0).astype(np.float32)
DISTRIBUTIONS = np.random.default_rng(0).dirichlet(np.ones(5), SHAPE[:3]).astype(np.float32)
CLASSES = np.random.default_rng(0).integers(5, size=SHAPE[:3])

ELEMENT_LOSSES = [
    ("mean_absolute_error", {}, F.l1_loss, SCORES, PROBABILITIES),
    ("mean_squared_error", {}, F.mse_loss, SCORES, PROBABILITIES),
    ("sigmoid_cross_entropy", {}, F.binary_cross_entropy_with_logits, SCORES * 20, BITS),
    (
        "sigmoid_cross_entropy",
        {"label_smoothing": 0.2},
        lambda y, t, reduction: F.binary_cross_entropy_with_logits(y, 0.8 * t + 0.1, reduction=reduction),
        SCORES,
        BITS,
    ),
    ("categorical_cross_entropy", {}, lambda y, t, reduction: -t * y.log(), PROBABILITIES, DISTRIBUTIONS),
    ("hinge", {}, lambda y, t, reduction: F.relu(1 - (2 * t - 1) * y), SCORES, BITS),
    ("huber", {"delta": 1.5}, partial(F.huber_loss, delta=1.5), SCORES, PROBABILITIES),
    ("log", {}, F.binary_cross_entropy, PROBABILITIES, BITS),
    ("kullback_leibler_divergence", {}, F.kl_div, np.log(PROBABILITIES), DISTRIBUTIONS * BITS),
]


def check_loss(loss_type, reference, y, t, element_weights=None, **options):
    """Checks a forward loss with its gradient, and that a loss node's result is the same gradient."""

    def value(*tensors):
        loss = reference(*tensors)
        return loss.reshape(-1, 1, 1, 1) if loss.ndim < 4 else loss

    def gradient(y, *others):
        return torch.autograd.grad(reference(y.requires_grad_(), *others).sum(), y)[0]

    def forward(y, t, weights=None):
        return mpsnn.ForwardLossNode(y, t, loss_type, weights=weights, **options)

    def fused(y, t, weights=None):
        return mpsnn.LossNode(y, loss_type, labels=t, weights=weights, **options)

    operands = [y, Labels(t), *([] if element_weights is None else [Labels(element_weights)])]
    check(forward, value, *operands)
    check(fused, gradient, *operands, gradients=False, tolerance=GRADIENT_TOLERANCE)


@pytest.mark.parametrize(("reduction", "reduce"), [("none", torch.clone), ("sum", torch.sum), ("mean", torch.mean)])
@pytest.mark.parametrize(
    ("loss_type", "options", "function", "y", "t"), ELEMENT_LOSSES, ids=lambda x: x if isinstance(x, str) else ""
)
def test_loss(loss_type, options, function, y, t, reduction, reduce):
    check_loss(loss_type, lambda y, t: reduce(function(y, t, reduction="none")), y, t, reduction=reduction, **options)


def test_cosine_distance():
    check_loss("cosine_distance", lambda y, t: (1 - (y * t).sum((1, 2, 3))).sum(), SCORES, BITS, reduction="sum")


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("class_weights", [None, uniform(0.5, 3, 5)], ids=["plain", "weighted"])
@pytest.mark.parametrize(("t", "ignored"), [(DISTRIBUTIONS, None), (CLASSES, None), (CLASSES, 2), (CLASSES - 1, -1)])
def test_softmax_cross_entropy(t, ignored, class_weights, reduction, smoothing):
    reference = partial(
        F.cross_entropy,
        weight=None if class_weights is None else torch.tensor(class_weights).double(),
        ignore_index=-100 if ignored is None else ignored,
        reduction=reduction,
        label_smoothing=smoothing,
    )
    options = {"class_weights": class_weights, "ignore_label": ignored, "label_smoothing": smoothing}
    check_loss("softmax_cross_entropy", reference, SCORES, t, reduction=reduction, **options)


def test_one_class_for_each_image():
    y, t = normal(6, 1, 1, 37) * 30, np.arange(6) * 7
    check_loss("softmax_cross_entropy", lambda y, t: F.cross_entropy(y.flatten(1), t), y, t)


def test_weights():
    w = BITS * PROBABILITIES
    squares = partial(check_loss, "mean_squared_error", y=SCORES, t=BITS * 3, element_weights=w, weight=0.5)
    squares(lambda y, t, w: 0.5 * (w * (y - t) ** 2).mean())
    squares(lambda y, t, w: 0.5 * (w * (y - t) ** 2).sum() / w.count_nonzero(), reduction="sum_by_non_zero_weights")
    squares(lambda y, t, w: 0.5 * (w * (y - t) ** 2).mean((1, 2, 3)), reduce_across_batch=False)
    squares(lambda y, t, w: 0.5 * (w[:, None] * (y - t) ** 2).mean(), element_weights=w[..., 0])


def test_labels_that_are_an_image_get_a_gradient():
    build = partial(mpsnn.ForwardLossNode, loss_type="mean_squared_error")
    check(build, lambda y, t: F.mse_loss(y, t).reshape(1, 1, 1, 1), SHAPE, SHAPE)


def test_a_batch_with_every_label_ignored_costs_nothing():
    check_loss("softmax_cross_entropy", lambda y, t: (y * 0).sum(), SCORES, CLASSES * 0 + 255, ignore_label=255)


ANCHORS = [(1, 1), (2.5, 1.5), (1.2, 1.1)]


def overlap(centre, size, other_centre, other_size):
    low = torch.maximum(centre - size / 2, other_centre - other_size / 2)
    high = torch.minimum(centre + size / 2, other_centre + other_size / 2)
    common = (high - low).clamp(min=0).prod(-1)
    return common / (size.prod(-1) + other_size.prod(-1) - common)


def yolo_loss(y, t, rescore):
    y, t = (x.movedim(1, -1).unflatten(-1, (len(ANCHORS), -1)) for x in (y, t))
    anchors, centre = torch.tensor(ANCHORS).double(), y[..., :2].sigmoid()
    fit = overlap(0, anchors, 0, t[..., 2:4])
    present = (t[..., 4] == 1) & ((fit == fit.amax(-1, keepdim=True)) | (fit > 0.7))
    absent = ~present & (fit < 0.3)
    count = present.sum().double()
    target = overlap(centre, anchors * y[..., 2:4].exp(), t[..., :2], t[..., 2:4]).detach() if rescore else 1.0
    confidence = F.binary_cross_entropy_with_logits(y[..., 4], present.double() * target, reduction="none")
    sizes = (t[..., 2:4] / anchors + 1e-5).log()
    return (
        10 * F.mse_loss(centre[present], t[..., :2][present], reduction="sum") / (count + 1e-4)
        + 10 * F.huber_loss(y[..., 2:4][present], sizes[present], reduction="sum") / (2 * count).clamp(min=1)
        + ((100 * present + 5 * absent) * confidence).sum(-1).mean()
        + 2 * F.cross_entropy(y[..., 5:][present], t[..., 5:][present], reduction="sum") / (count + 1e-4)
    )


@pytest.mark.parametrize("rescore", [False, True])
@pytest.mark.parametrize("boxes", [[], [(0, 1, 2, 1.1, 1.0, 0), (1, 0, 0, 3.0, 1.4, 2), (1, 2, 3, 0.3, 0.4, 1)]])
def test_yolo_loss(boxes, rescore):
    t = np.zeros((2, 3, 4, len(ANCHORS), 8), np.float32)
    t[..., 5:] = 1 / 3
    for image, row, column, width, height, kind in boxes:
        t[image, row, column] = [0.3, 0.6, width, height, 1, *np.eye(3)[kind]]
    operands = (2, 3, 4, 24), Labels(t.reshape(2, 3, 4, 24))

    def node(y, t):
        return mpsnn.YOLOLossNode(y, ANCHORS, labels=t, rescore=rescore)

    def gradient(y, t):
        return torch.autograd.grad(yolo_loss(y.requires_grad_(), t, rescore), y)[0]

    check(
        lambda y, t: node(y, t).loss_image,
        lambda y, t: yolo_loss(y, t, rescore).reshape(1, 1, 1, 1),
        *operands,
        gradients=False,
    )
    check(node, gradient, *operands, gradients=False, tolerance=GRADIENT_TOLERANCE)
