import mpsnn
import numpy as np
import pytest
import torch
from harness import normal
from numpy.testing import assert_allclose, assert_array_equal

IMAGES = normal(10, 2, 2, 3)
LABELS = (IMAGES.sum((1, 2, 3)) > 0).astype(int)
BATCHES = [(IMAGES[start : start + 4], LABELS[start : start + 4]) for start in (0, 4, 8)]


def new_trainer(learning_rate=0.1):
    mpsnn.seed(0)
    logits = mpsnn.FullyConnectedNode(mpsnn.ImageNode("image"), channels=2)
    return mpsnn.Trainer(mpsnn.LossNode(logits, "softmax_cross_entropy"), mpsnn.SGD(learning_rate))


@pytest.mark.parametrize(
    "data",
    [
        (IMAGES, LABELS),
        ((IMAGES, LABELS),),
        (IMAGES.tolist(), LABELS.tolist()),
        (torch.tensor(IMAGES), torch.tensor(LABELS)),
        ({"labels": LABELS, "image": IMAGES},),
        (BATCHES,),
        (lambda: iter(BATCHES),),
        ([{"image": images, "labels": labels} for images, labels in BATCHES],),
        (torch.utils.data.DataLoader(list(zip(IMAGES, LABELS, strict=True)), batch_size=4),),
    ],
)
def test_fit_makes_the_steps_that_a_loop_would(data):
    by_hand, trainer = new_trainer(), new_trainer()
    losses = [[by_hand.step(*batch) for batch in BATCHES] for _ in range(2)]
    history = trainer.fit(*data, epochs=2, batch_size=4, shuffle=False)
    assert_allclose(history.step_losses, losses, rtol=1e-6)
    assert_allclose(history.loss, np.average(losses, axis=1, weights=[4, 4, 2]), rtol=1e-6)
    assert (history.epochs, trainer.step_count, history.validation_loss) == (2, 6, [])


def examples_seen(*epochs, **arguments):
    """With a learning rate of zero and batches of one, each step's loss is its example."""
    trainer = mpsnn.Trainer(mpsnn.ImageNode() * mpsnn.Parameter([1]), mpsnn.SGD(0))
    examples = np.arange(20).reshape(20, 1, 1, 1)
    return [
        seen for count in epochs for seen in trainer.fit(examples, epochs=count, batch_size=1, **arguments).step_losses
    ]


def test_shuffling_is_seeded_and_differs_by_epoch():
    first, second = examples_seen(2)
    assert sorted(first) == sorted(second) == list(range(20))
    assert sorted(first) != first != second
    assert examples_seen(1, 1) == [first, second]
    assert examples_seen(1, seed=1) != [first]


def test_shuffling_keeps_images_with_their_labels():
    trainer = new_trainer(learning_rate=0)
    assert trainer.fit(IMAGES, LABELS, batch_size=3).loss == [pytest.approx(trainer.evaluate(IMAGES, LABELS))]


def test_an_images_integers_still_mean_zero_to_one():
    trainer = mpsnn.Trainer(mpsnn.ImageNode() * mpsnn.Parameter([1]), mpsnn.SGD(0))
    assert trainer.fit(mpsnn.Image(np.full((2, 1, 1, 1), 255, np.uint8)), batch_size=1).loss == [1]


@pytest.mark.parametrize(
    "validation", [(IMAGES, LABELS), [IMAGES, LABELS], {"image": IMAGES, "labels": LABELS}, BATCHES]
)
def test_validation(validation):
    trainer, expected = new_trainer(), []

    def evaluate(history):
        expected.append(trainer.evaluate(IMAGES, LABELS))

    history = trainer.fit(-IMAGES, LABELS, epochs=3, batch_size=4, validation=validation, on_epoch=evaluate)
    assert_allclose(history.validation_loss, expected, rtol=1e-5)


def test_on_epoch_can_stop_the_training():
    assert new_trainer().fit(IMAGES, LABELS, epochs=9, on_epoch=lambda history: history.epochs < 3).epochs == 3


def test_the_progress_bar(capsys):
    new_trainer().fit(IMAGES, LABELS, epochs=2, batch_size=4, progress=False)
    assert capsys.readouterr().err == ""
    new_trainer().fit(IMAGES, LABELS, epochs=2, batch_size=4)
    assert "6/6" in capsys.readouterr().err


def test_a_history_plots_itself():
    from matplotlib.figure import Figure

    history = new_trainer().fit(IMAGES, LABELS, epochs=3, validation=BATCHES)
    lines = {line.get_label(): line.get_ydata() for line in history.plot(Figure().subplots()).lines}
    assert_array_equal(lines["training"], history.loss)
    assert_array_equal(lines["validation"], history.validation_loss)


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        ((IMAGES, LABELS[:9]), {}, "same number of examples"),
        ((IMAGES[:0], LABELS[:0]), {}, "at least one"),
        ((IMAGES, LABELS + 1), {}, "class indices from 0 to 1"),
        ((IMAGES, LABELS), {"batch_size": 0}, "batch_size"),
        ((IMAGES, LABELS), {"epochs": 1.5}, "epochs"),
        ((IMAGES, LABELS), {"validation": (IMAGES, LABELS[:9])}, "validation"),
        ((IMAGES, LABELS), {"validation": 0.2}, "validation"),
        ((IMAGES, LABELS), {"validation": IMAGES}, "validation.*2 arrays"),
        ((iter(BATCHES),), {"epochs": 2}, "only one epoch"),
        (([],), {}, "no batch"),
    ],
)
def test_bad_data_is_refused_before_any_step(data, arguments, message):
    trainer = new_trainer()
    with pytest.raises((ValueError, TypeError), match=message):
        trainer.fit(*data, **arguments)
    assert trainer.step_count == 0
