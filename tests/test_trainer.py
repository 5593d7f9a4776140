import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import assert_close, normal, targets, to_numpy, to_torch
from numpy.testing import assert_allclose, assert_array_equal

IMAGES, LABELS = normal(8, 9, 7, 3), np.arange(8) % 4


def residual_network(dropout=False):
    def layer(x, stride=1):
        convolution = mpsnn.ConvolutionNode(x, channels=12, kernel=3, stride=stride, padding=1, bias=False)
        return mpsnn.BatchNormalizationNode(convolution)

    x = mpsnn.NeuronReLUNode(layer(mpsnn.ImageNode("image", channels=3), stride=2))
    x = mpsnn.NeuronReLUNode(layer(mpsnn.NeuronReLUNode(layer(x))) + x)
    x = mpsnn.ReductionSpatialMeanNode(mpsnn.DropoutNode(x) if dropout else x)
    return mpsnn.FullyConnectedNode(x, channels=4, label="logits")


def residual_network_in_pytorch(x, parameters, training=True):
    def layer(x, index, stride=1):
        w, gamma, beta, mean, variance = parameters[5 * index : 5 * index + 5]
        return F.batch_norm(F.conv2d(x, w, None, stride, 1), mean.data, variance.data, gamma, beta, training)

    x = layer(x, 0, stride=2).relu()
    x = (layer(layer(x, 1).relu(), 2) + x).relu()
    return F.conv2d(x.mean((2, 3), keepdim=True), *parameters[-2:])


def trainer_of(logits, optimizer=None, **options):
    return mpsnn.Trainer(mpsnn.LossNode(logits, "softmax_cross_entropy"), optimizer or mpsnn.Adam(0.01), **options)


def values_of(node):
    return [parameter.value for parameter in mpsnn.Graph(node).parameters]


def assert_same_bits(first, second):
    for one, other in zip(first, second, strict=True):
        assert_array_equal(one, other)


def test_twenty_steps_track_pytorch():
    parameters = [to_torch(value).requires_grad_() for value in values_of(residual_network())]
    optimizer, expected = torch.optim.SGD(parameters, lr=0.05, momentum=0.9), []
    for step in range(20):
        optimizer.zero_grad()
        logits = residual_network_in_pytorch(to_torch(normal(*IMAGES.shape, seed=step % 3)), parameters)
        expected.append(F.cross_entropy(logits.flatten(1), torch.tensor(LABELS)))
        expected[-1].backward()
        optimizer.step()
    expected_logits = residual_network_in_pytorch(to_torch(IMAGES), parameters, training=False)

    for target in targets():
        with target.chosen() as device:
            mpsnn.seed(0)
            logits = residual_network()
            graph = mpsnn.Graph(logits, device=device)
            graph(IMAGES)
            trainer = trainer_of(logits, mpsnn.SGD(0.05, momentum=0.9), device=device)
            losses = [trainer.step(normal(*IMAGES.shape, seed=step % 3), LABELS) for step in range(20)]
            assert_allclose(losses, [loss.item() for loss in expected], rtol=1e-3)
            for parameter, tensor in zip(graph.parameters, parameters, strict=True):
                assert_close(parameter.value, to_numpy(tensor), 1e-3, repr(parameter))
            assert_close(graph(IMAGES), to_numpy(expected_logits), 1e-3, "a graph made before the training")
            held_out = F.cross_entropy(expected_logits.flatten(1), torch.tensor(LABELS)).item()
            assert trainer.evaluate(IMAGES, LABELS) == pytest.approx(held_out, rel=1e-3)


def descent(optimizer, state, g, rate, time):
    """MPS's formulas, in float64."""
    m, v, largest = state
    if isinstance(optimizer, mpsnn.SGD):
        m[:] = optimizer.momentum * m + (g if optimizer.nesterov else rate * g)
        return rate * (g + optimizer.momentum * m) if optimizer.nesterov else m
    if isinstance(optimizer, mpsnn.RMSProp):
        v[:] = optimizer.decay * v + (1 - optimizer.decay) * g * g
        return rate * g / (np.sqrt(v) + optimizer.epsilon)
    m[:] = optimizer.beta1 * m + (1 - optimizer.beta1) * g
    v[:] = optimizer.beta2 * v + (1 - optimizer.beta2) * g * g
    largest[:] = np.maximum(largest, v) if optimizer.amsgrad else v
    correction = np.sqrt(1 - optimizer.beta2**time) / (1 - optimizer.beta1**time)
    return rate * correction * m / (np.sqrt(largest) + optimizer.epsilon)


@pytest.mark.parametrize("split", [False, True], ids=["step", "gradients-apply"])
@pytest.mark.parametrize(
    "optimizer",
    [
        mpsnn.SGD(0.1),
        mpsnn.SGD(0.1, momentum=0.9),
        mpsnn.SGD(0.1, momentum=0.9, nesterov=True),
        mpsnn.SGD(0.1, gradient_clip_min=-0.2, gradient_clip_max=0.5, gradient_rescale=3),
        mpsnn.SGD(0.1, gradient_rescale=0.5, regularization_type="l1", regularization_scale=0.3),
        mpsnn.RMSProp(0.1, decay=0.8, epsilon=0.01),
        mpsnn.Adam(0.1),
        mpsnn.Adam(0.1, beta1=0.5, beta2=0.6, epsilon=0.1, amsgrad=True),
        mpsnn.Adam(0.1, regularization_type="l2", regularization_scale=0.3),
    ],
)
def test_optimizers(device, optimizer, split):
    parameter = mpsnn.Parameter(normal(37))
    trainer = mpsnn.Trainer(mpsnn.ImageNode() * parameter, optimizer, device=device)
    w, state = np.float64(parameter), np.zeros((3, 37))
    for time in range(1, 9):
        x = normal(1, 1, 1, 37, seed=time) / time
        trainer.learning_rate = rate = 0.1 / (1 + time // 4)
        if split:
            trainer.apply(trainer.gradients(x)[1])
        else:
            assert trainer.step(x) == pytest.approx((x * w).sum(), abs=1e-4)
        g = np.float64(x).ravel().clip(optimizer.gradient_clip_min, optimizer.gradient_clip_max)
        penalty = {"none": 0, "l1": np.sign(w), "l2": w}[optimizer.regularization_type]
        w = w - descent(
            optimizer, state, g * optimizer.gradient_rescale + optimizer.regularization_scale * penalty, rate, time
        )
        assert_close(parameter.value, w)
    assert trainer.step_count == 8


@pytest.mark.parametrize("threads", [1, 3])
def test_the_same_seed_gives_the_same_bits(threads):
    def trained(seed):
        mpsnn.seed(seed)
        logits = residual_network(dropout=True)
        trainer = trainer_of(logits, device="cpu", threads=threads)
        for _ in range(5):
            trainer.step(normal(8, 40, 40, 3), LABELS)
        return values_of(logits)

    assert_same_bits(trained(1), trained(1))
    assert not np.array_equal(trained(1)[0], trained(2)[0])


def test_fresh_weights_have_hes_variance():
    node = mpsnn.ConvolutionNode(mpsnn.ImageNode(channels=50), channels=100, kernel=3)
    assert node.weights.var() == pytest.approx(2 / 450, rel=0.03)
    assert abs(node.weights.mean()) < 0.001
    assert_array_equal(node.bias, np.zeros(100))


def with_one(array, value):
    changed = np.float64(array)
    changed.flat[3] = value
    return changed


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        ((with_one(IMAGES, np.nan), LABELS), FloatingPointError, "nothing was changed"),
        ((with_one(IMAGES, np.inf), LABELS), FloatingPointError, "nothing was changed"),
        ((IMAGES * 1e25, LABELS), FloatingPointError, "nothing was changed"),
        ((IMAGES, with_one(LABELS, 4)), ValueError, "0 to 3, got 4"),
        ((IMAGES, with_one(LABELS, -1)), ValueError, "0 to 3, got -1"),
        ((IMAGES, with_one(LABELS, 0.5)), ValueError, "0 to 3, got 0.5"),
        ((IMAGES, with_one(LABELS, np.nan)), ValueError, "0 to 3, got nan"),
        ((IMAGES, LABELS[:1]), ValueError, r"\(8,\), got \(1,\)"),
        ((IMAGES[:0], LABELS[:0]), ValueError, "empty batch"),
        ((IMAGES,), ValueError, "expected 2 arrays"),
    ],
)
def test_a_refused_step_changes_nothing(device, batch, error, message):
    def trained(is_disturbed):
        mpsnn.seed(0)
        logits = residual_network(dropout=True)
        trainer = trainer_of(logits, device=device)
        trainer.step(IMAGES, LABELS)
        before = values_of(logits)
        for call in (trainer.step, trainer.gradients) if is_disturbed else ():
            with pytest.raises(error, match=message):
                call(*batch)
        assert_same_bits(values_of(logits), before)
        trainer.step(IMAGES, LABELS)
        return values_of(logits)

    for disturbed, calm in zip(trained(True), trained(False), strict=True):
        assert_close(disturbed, calm)


def test_a_finite_loss_with_an_infinite_gradient_is_refused(device):
    parameter = mpsnn.Parameter([0, 1])
    trainer = mpsnn.Trainer(mpsnn.NeuronPowerNode(mpsnn.ImageNode() * parameter, c=0.5), mpsnn.SGD(), device=device)
    with pytest.raises(FloatingPointError, match="gradient"):
        trainer.step(np.ones((1, 1, 1, 2)))
    with pytest.raises(FloatingPointError, match="gradient"):
        trainer.apply([[np.nan, 1]])
    assert_array_equal(parameter, [0, 1])


def test_frozen_nodes_keep_their_weights_and_statistics(device):
    logits = residual_network()
    convolution, normalization = mpsnn.Graph(logits).nodes[3:5]
    convolution.trainable = normalization.trainable = False
    before = values_of(logits)
    trainer_of(logits, device=device).step(IMAGES, LABELS)
    unchanged = [np.array_equal(old, new) for old, new in zip(before, values_of(logits), strict=True)]
    assert unchanged == [False] * 5 + [True] * 5 + [False] * 7


def test_nothing_before_stop_gradient_is_trained():
    logits = residual_network()
    logits.sources[0].stop_gradient = True
    assert set(trainer_of(logits).parameters) == set(logits.parameters.values())
    logits.trainable = False
    with pytest.raises(ValueError, match="nothing to train"):
        trainer_of(logits)


def test_a_shared_parameter_moves_once_by_the_sum(device):
    w = mpsnn.Parameter(np.full((1, 1, 1, 1), 3))
    twice = mpsnn.ConvolutionNode(mpsnn.ConvolutionNode(mpsnn.ImageNode(), w), w)
    trainer = mpsnn.Trainer(twice, mpsnn.SGD(0.125), device=device)
    assert trainer.step(np.full((1, 1, 1, 1), 2)) == 18
    assert (trainer.parameters, twice.weights.item()) == ([w], 3 - 0.125 * 12)


def test_several_losses_are_summed(device):
    logits = residual_network()
    size = mpsnn.FullyConnectedNode(logits.sources[0], channels=1)
    losses = [
        mpsnn.LossNode(logits, "softmax_cross_entropy", label="class"),
        mpsnn.LossNode(size, "huber", weight=0.5, label="size"),
    ]
    sizes = normal(8)
    both = mpsnn.Trainer(losses, mpsnn.SGD(), device=device)
    first, second = (mpsnn.Trainer(loss, mpsnn.SGD(), device=device) for loss in losses)
    parts = first.gradients(IMAGES, LABELS), second.gradients(IMAGES, sizes)
    for batch in ([IMAGES, LABELS, sizes], [{"size.labels": sizes, "image": IMAGES, "class.labels": LABELS}]):
        loss, gradients = both.gradients(*batch)
        assert loss == pytest.approx(parts[0][0] + parts[1][0], rel=1e-5)
        assert_close(gradients[0], parts[0][1][0] + parts[1][1][0], 1e-4)


def test_labels_follow_the_order_of_the_losses():
    x = mpsnn.ImageNode() * mpsnn.Parameter([1])
    made_first, made_second = (mpsnn.LossNode(x, "mean_absolute_error", weight=weight) for weight in (1, 100))
    trainer = mpsnn.Trainer([made_second, made_first], mpsnn.SGD())
    assert trainer.evaluate(np.zeros((1, 1, 1, 1)), [1], [2]) == 102


def test_labels_come_before_weights():
    weights = mpsnn.ImageNode("weights", layout="labels")
    loss = mpsnn.LossNode(mpsnn.ImageNode() * mpsnn.Parameter([1]), "mean_squared_error", weights=weights)
    assert mpsnn.Trainer(loss, mpsnn.SGD()).evaluate(np.zeros((1, 1, 1, 1)), [3], [2]) == 18


@pytest.mark.parametrize("one_hot", [False, True])
def test_labels_for_each_pixel_of_nchw_images(device, one_hot):
    x, labels = normal(2, 3, 4, 5), np.arange(40).reshape(2, 4, 5) % 3
    trainer = trainer_of(mpsnn.ImageNode(layout="NCHW") * mpsnn.Parameter(np.ones(3)), device=device)
    loss = trainer.step(x, np.eye(3)[labels].transpose(0, 3, 1, 2) if one_hot else labels)
    assert loss == pytest.approx(F.cross_entropy(torch.tensor(x), torch.tensor(labels)).item(), rel=1e-5)


def test_assigned_weights_are_trained_and_snapshots_stay(device):
    parameter = mpsnn.Parameter([1])
    trainer, x = mpsnn.Trainer(mpsnn.ImageNode() * parameter, mpsnn.SGD(1), device=device), np.ones((1, 1, 1, 1))
    snapshots = []
    for step in range(6):
        if step == 3:
            parameter.value = [10]
        trainer.step(x)
        snapshots.append(parameter.value)
    assert_array_equal(np.concatenate(snapshots), [0, -1, -2, 9, 8, 7])


def test_a_batch_of_one_pixel_leaves_the_statistics_alone(device):
    normalization = mpsnn.BatchNormalizationNode(mpsnn.FullyConnectedNode(mpsnn.ImageNode(), channels=4))
    trainer_of(normalization, device=device).step(IMAGES[:1], LABELS[:1])
    assert_array_equal(normalization.variance, np.ones(4))


@pytest.mark.parametrize("storage", ["float32", "float16", "bfloat16"])
def test_a_network_learns_in_each_format(storage):
    trainer = trainer_of(residual_network(), format=storage, device="cpu")
    losses = [trainer.step(IMAGES, LABELS) for _ in range(60)]
    assert losses[-1] < losses[0] / 10


def test_float16_skips_steps_until_the_loss_scale_fits():
    parameter = mpsnn.Parameter([2**-10])
    loss = mpsnn.NeuronLinearNode(mpsnn.ImageNode() * parameter, 200)
    trainer = mpsnn.Trainer(loss, mpsnn.SGD(2**-20), format="float16", device="cpu")
    counts = []
    for _ in range(3):
        trainer.step(np.ones((1, 1, 1, 1)))
        counts.append(trainer.step_count)
    # The gradient, 200, passes float16's largest value when scaled by 1024 or by 512.
    assert counts == [0, 0, 1]
    assert parameter.value == pytest.approx(2**-10 - 200 * 2**-20)
