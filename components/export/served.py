"""An export, loaded and called as any program with TensorFlow would."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from tpuline.job.card import read_card
from tpuline.job.errors import BadInput


class Served:
    def __init__(self, folder: Path) -> None:
        self.card = read_card(folder)
        self.model = tf.saved_model.load(str(folder))

    def __call__(self, columns: Mapping[str, object], signature: str = "serving_default") -> dict[str, np.ndarray]:
        inputs = {name: tf.constant(columns[column]) for column, name in self.card.inputs.items()}
        try:
            return {name: values.numpy() for name, values in self.model.signatures[signature](**inputs).items()}
        except tf.errors.InvalidArgumentError as error:
            cause = error.message.strip().splitlines()[-2:][0][:300]
            raise BadInput(f"The model cannot take these examples ({cause}). Compare them with its data.") from error

    def write(self, prompt: str, length: int, temperature: float, seed: int) -> str:
        """What follows the prompt. At temperature 0, always the likeliest character."""
        characters, window = self.card.manifest.column("text").vocabulary, self.card.manifest.window or 0
        random, text = np.random.default_rng(seed), prompt
        for _ in range(length):
            probabilities = self({"text": [text[-window:]]})["probabilities"][0].astype(np.float64)
            with np.errstate(divide="ignore"):
                # The largest, after Gumbel noise, is a draw from the softmax of log(p) / temperature.
                text += characters[np.argmax(np.log(probabilities) + temperature * random.gumbel(size=len(characters)))]
        return text[len(prompt) :]

    def samples(self, count: int, seed: int) -> np.ndarray:
        """A generator's images, as bytes."""
        assert self.card.noise_shape
        noise = np.random.default_rng(seed).standard_normal((count, *self.card.noise_shape), np.float32)
        return np.concatenate([self({"noise": part})["image"] for part in np.split(noise, range(64, count, 64))])
