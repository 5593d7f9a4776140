import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits


def test_the_fine_tuned_model_knows_the_new_digits_in_onnx_runtime(runtime, tmp_path):
    example = Path(__file__).parents[2] / "examples/fine_tune.py"
    subprocess.run([sys.executable, example, "--output", tmp_path / "tuned.onnx"], check=True)
    digits = load_digits()
    new = digits.target >= 5
    (logits,) = runtime(tmp_path / "tuned.onnx", digits.images[new, None].astype(np.float32) / 16)
    assert np.mean(logits.argmax(1) + 5 == digits.target[new]) > 0.9
