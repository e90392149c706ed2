"""Images with no labels, for a model of one's own that gives its input back."""

import numpy as np
import pytest
from PIL import Image

import tpuline
from support.runs import write_job

AUTOENCODER = """import keras

class Autoencoder(keras.Sequential):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return keras.ops.mean(keras.ops.square(y_pred - x))

def build(spec):
    model = Autoencoder([keras.Input(spec.input_shape), keras.layers.Dense(2), keras.layers.Dense(3)])
    model.compile(keras.optimizers.Adam(0.03))
    return model
"""
JOB = {
    "name": "usual",
    "data": {"kind": "images", "source": "gray"},
    "model": {"build": "model.py:build"},
    "train": {"steps": 150, "batch_size": 8},
}


@pytest.mark.slow
def test_an_autoencoder_is_promoted_and_its_error_marks_the_unusual_image(tmp_path):
    rng, client = np.random.default_rng(0), tpuline.Client()
    (tmp_path / "gray").mkdir()
    for number in range(60):
        gray = rng.integers(0, 250, (4, 4, 1), np.uint8)
        Image.fromarray(gray + np.uint8([0, 1, 2])).save(tmp_path / f"gray/{number}.png")
    Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).save(tmp_path / "colourful.png")

    run = tpuline.run(write_job(tmp_path, job=JOB, files={"model.py": AUTOENCODER}))

    assert run["model"]["promoted"] and run["metrics"]["loss"] < run["baseline"]["loss"] / 10
    usual, unusual = (
        client.predict("usual", tmp_path / name)["predictions"][0]["error"] for name in ("gray/0.png", "colourful.png")
    )
    assert unusual > 10 * usual
    [scored] = client.evaluate("usual", tmp_path / "gray")["versions"]
    assert (scored["examples"], scored["metrics"]["loss"] < unusual / 10) == (60, True)
