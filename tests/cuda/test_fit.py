import mpsnn
import numpy as np
import pytest
from harness import normal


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
    batches = [(images[start : start + 16], labels[start : start + 16]) for start in range(0, 70, 16)]
    assert trainer().fit(batches, progress=False).step_losses == [steps]


def test_updates_share_one_launch():
    def trainer(device):
        mpsnn.seed(0)
        x = mpsnn.ImageNode(channels=3)
        for channels in (5, 130, 64, 9):
            x = mpsnn.NeuronTanHNode(
                mpsnn.BatchNormalizationNode(mpsnn.ConvolutionNode(x, channels=channels, kernel=3))
            )
        optimizer = mpsnn.SGD(0.1, momentum=0.9)
        return mpsnn.Trainer(mpsnn.LossNode(x, "mean_squared_error"), optimizer, device=device)

    batch = normal(4, 6, 7, 3), normal(4, 6, 7, 9)
    gpu, cpu = trainer("cuda"), trainer("cpu")
    for _ in range(3):
        assert gpu.step(*batch) == pytest.approx(cpu.step(*batch), rel=1e-5)
    for ours, theirs in zip(gpu.parameters, cpu.parameters, strict=True):
        np.testing.assert_allclose(ours.value, theirs.value, rtol=1e-4, atol=1e-6)
    shared = [step.algorithm for step in gpu._core.profile(batch) if "one launch" in step.algorithm]
    # The four gammas are updated by the backward pass's own steps, which also compute their gradients.
    assert int(shared[0].split()[0]) >= len(gpu.parameters) - 4
