"""A checkpoint resumes to the same bits."""

import pickle
import threading
from pathlib import Path

import mpsnn
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

OPTIMIZERS = [
    mpsnn.SGD(0.1),
    mpsnn.SGD(0.1, momentum=0.9, nesterov=True, regularization_type="l2", regularization_scale=0.01),
    mpsnn.RMSProp(0.01, gradient_clip_max=0.1),
    mpsnn.Adam(0.01, amsgrad=True),
]


def new_trainer(optimizer, **options):
    frozen = mpsnn.ConvolutionNode(mpsnn.ImageNode("image"), channels=4, kernel=1)
    frozen.trainable = False
    x = mpsnn.NeuronReLUNode(mpsnn.BatchNormalizationNode(mpsnn.ConvolutionNode(frozen, channels=6, kernel=3)))
    logits = mpsnn.FullyConnectedNode(mpsnn.DropoutNode(x, 0.7), channels=3)
    return mpsnn.Trainer(mpsnn.LossNode(logits, "softmax_cross_entropy"), optimizer, device="cpu", **options)


def batch(seed):
    generator = np.random.default_rng(seed)
    return generator.standard_normal((5, 4, 6, 2), np.float32), generator.integers(0, 3, 5)


def assert_same_future(trainer, resumed):
    assert (resumed.step_count, resumed.optimizer) == (trainer.step_count, trainer.optimizer)
    assert [resumed.step(*batch(seed)) for seed in (7, 8, 9)] == [trainer.step(*batch(seed)) for seed in (7, 8, 9)]
    for got, expected in zip(*(mpsnn.Graph(each.losses).parameters for each in (resumed, trainer)), strict=True):
        assert got != expected
        assert_array_equal(got.value, expected.value)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda optimizer: type(optimizer).__name__)
@pytest.mark.parametrize("steps", [0, 3])
def test_resumes(path, optimizer, steps):
    trainer = new_trainer(optimizer)
    for seed in range(steps):
        trainer.step(*batch(seed))
    trainer.learning_rate /= 2
    trainer.save(path)
    assert_same_future(trainer, mpsnn.Trainer.load(path, device="cpu"))


@pytest.mark.parametrize("format", ["float32", "float16"])
def test_pickles(format):
    trainer = new_trainer(mpsnn.Adam(0.01), format=format)
    trainer.step(*batch(0))
    assert_same_future(trainer, pickle.loads(pickle.dumps(trainer)))


def test_a_checkpoint_taken_during_training_is_that_of_one_step():
    trainer = new_trainer(mpsnn.Adam(0.01), threads=1)
    trainer.step(*batch(0))
    replay = pickle.loads(pickle.dumps(trainer))
    worker = threading.Thread(target=lambda: [trainer.step(*batch(0)) for _ in range(300)])
    worker.start()
    checkpoints = [pickle.dumps(trainer) for _ in range(40)]
    worker.join()
    for checkpoint in checkpoints:
        steps = pickle.loads(checkpoint).step_count
        while replay.step_count < steps:
            replay.step(*batch(0))
        assert pickle.dumps(replay) == checkpoint


def test_graphs_and_checkpoints_are_told_apart(path):
    trainer = new_trainer(mpsnn.SGD())
    trainer.save(path)
    with pytest.raises(ValueError, match=r"read it with Trainer\.load"):
        mpsnn.load(path)
    mpsnn.Graph(trainer.losses).save(path)
    with pytest.raises(ValueError, match=r"read it with mpsnn\.load"):
        mpsnn.Trainer.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state["moments"].pop(), "needs 2 float32 moments"),
        (lambda state: state["moments"][0]["tensors"].append("gone"), 'there is no tensor "gone"'),
        (lambda state: state["optimizer"].update(beta1=2), "beta1 must be from 0"),
        (lambda state: state.update(steps=-1), "steps must be an integer from 0"),
    ],
)
def test_a_wrong_state_is_refused(path, rewrite, change, message):
    trainer = new_trainer(mpsnn.Adam())
    trainer.step(*batch(0))
    trainer.save(path)
    rewrite(lambda model: change(model["trainer"]))
    with pytest.raises(ValueError, match=message):
        mpsnn.Trainer.load(path)


def test_version_1_opens(device):
    """Every release must pass this. Never write the file again."""
    # The loss is weight * x with x = 2, and SGD has the rate 0.1 and the momentum 0.5. The first step took the
    # weight from 1 to 0.8 with a velocity of 0.2, so the second has a velocity of 0.3.
    trainer = mpsnn.Trainer.load(Path(__file__).parent / "version1_checkpoint.mpsnn", device=device)
    assert trainer.step_count == 1
    assert_allclose(trainer.step(np.full((1, 1, 1, 1), 2)), 1.6, rtol=1e-6)
    assert_allclose(trainer.parameters[0].value.item(), 0.5, rtol=1e-6)
