import mpsnn
import numpy as np


def test_fit_with_uploads_ahead_makes_the_same_steps():
    def trainer():
        mpsnn.seed(0)
        x = mpsnn.ConvolutionNode(mpsnn.ImageNode(format="unorm8"), channels=8, kernel=3)
        logits = mpsnn.FullyConnectedNode(mpsnn.ReductionSpatialMeanNode(x), channels=3)
        return mpsnn.Trainer(mpsnn.LossNode(logits, "softmax_cross_entropy"), mpsnn.Adam(0.01), device="cuda")

    random = np.random.default_rng(0)
    images, labels = random.integers(256, size=(70, 200, 180, 3), dtype=np.uint8), random.integers(3, size=70)
    history = trainer().fit(images, labels, batch_size=16, shuffle=False, progress=False)
    by_hand = trainer()
    steps = [by_hand.step(images[start : start + 16], labels[start : start + 16]) for start in range(0, 70, 16)]
    assert history.step_losses == [steps]
