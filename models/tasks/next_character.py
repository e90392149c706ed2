"""The character that follows each place in a text."""

import math
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tpuline.job.documents.card import Card
from tpuline.job.documents.figure import Figure, Writing
from tpuline.job.documents.manifest import Column
from tpuline.models.spec import INPUT, Field
from tpuline.models.tasks.base import Answer, Arrays, Examples, Request, Served, Task
from tpuline.models.tasks.classification import cross_entropy
from tpuline.models.tasks.scores import Scores
from tpuline.models.tasks.totals import Outcomes

if TYPE_CHECKING:
    import keras

    from tpuline.models.preprocessing.preprocess import Raw
    from tpuline.models.preprocessing.signatures import Signature

LEAST_PROBABILITY = 1e-9


class NextCharacter(Task):
    name = "language"
    options = ("prompt", "length", "temperature", "seed")

    @property
    def target(self) -> Column:
        return self.manifest.column("text")

    @property
    def window(self) -> int:
        return self.manifest.window or 0

    def input_fields(self) -> dict[str, Field]:
        return {INPUT: Field((self.window,), "int32", len(self.target.vocabulary))}

    def target_fields(self) -> dict[str, Field]:
        return {self.target.name: self.input_fields()[INPUT]}

    def targets(self, encoded: Arrays, truth: None) -> Arrays:
        return {self.target.name: encoded[INPUT][:, 1:]}

    def objective(self) -> dict[str, Any]:
        return cross_entropy()

    def signatures(self, model: "keras.Model") -> dict[str, "Signature"]:
        import tensorflow as tf

        from tpuline.models.preprocessing.preprocess import code_points
        from tpuline.models.preprocessing.signatures import Forward, Signature, choice

        forward, vocabulary = Forward(model, self.spec, self.preprocessor), self.target.vocabulary
        logits = forward.ends_in_logits()

        def probabilities(characters: tf.Tensor) -> tf.Tensor:
            outputs = forward.outputs(forward.encode({"text": characters}))
            return tf.nn.softmax(outputs) if logits else outputs

        def following(raw: "Raw") -> dict[str, tf.Tensor]:
            # An empty prompt starts a line.
            characters = code_points(tf.where(raw["text"] == "", "\n", raw["text"]))[:, -self.window :]
            each = probabilities(characters.to_tensor(shape=[None, self.window]))
            return choice(tf.gather(each, characters.row_lengths() - 1, batch_dims=1), vocabulary)

        def cross_entropies(raw: "Raw") -> dict[str, tf.Tensor]:
            """For texts of one window and a character: the loss, in nats, of each character but the first."""
            characters = code_points(raw["text"]).to_tensor(shape=[None, self.window + 1])
            targets = forward.encode({"text": characters[:, 1:]})
            given = tf.gather(probabilities(characters[:, :-1]), targets, batch_dims=2)
            known = tf.gather([*map(ord, vocabulary)], targets) == characters[:, 1:]
            return {"loss": -tf.math.log(tf.maximum(tf.where(known, given, 0.0), LEAST_PROBABILITY))}

        text = {"text": tf.TensorSpec([None], tf.string, "text")}
        return {"serving_default": Signature(text, following), "score": Signature(text, cross_entropies)}

    def score(self, served: Served, examples: Examples) -> Scores:
        import tensorflow as tf

        column, parts, prompt = examples.task.target, [], ""
        seen: Counter[int] = Counter()
        for columns, added in examples.raw("test", max(1, self.scoring_batch // 8)):
            texts = tf.strings.unicode_encode(columns["text"], "UTF-8").numpy()
            new = self._new(added)
            parts.append(served({"text": texts}, "score")["loss"][new])
            seen.update(columns["text"][:, 1:][new].tolist())
            prompt = prompt or texts[0].decode()[-32:]
        losses = np.concatenate(parts)
        # One is added to each count, for the characters that training lacks.
        counts = dict(zip(map(ord, column.vocabulary), column.counts, strict=True))
        total = sum(column.counts) + len(counts)
        nats = sum(times * math.log(total / (counts.get(code, 0) + 1)) for code, times in seen.items())
        figure = Figure(writing=Writing(prompt=prompt, continuation=self._write(served, prompt, 200, 0.8, 0)))
        loss = float(losses.mean(dtype=np.float64))
        return Scores("loss", loss, nats / len(losses), "character frequencies", losses, figure)

    def outcomes(self, served: Served, columns: Arrays, added: np.ndarray) -> Outcomes:
        import tensorflow as tf

        losses = served({"text": tf.strings.unicode_encode(columns["text"], "UTF-8").numpy()}, "score")["loss"]
        return Outcomes({"loss": (np.where(self._new(added), losses, 0).sum(axis=1, dtype=float), added)})

    def _new(self, added: np.ndarray) -> np.ndarray:
        """Of each window, the places that no earlier one has scored."""
        return np.arange(self.window) >= self.window - added[:, None]

    def predict(self, load: Callable[[], Served], card: Card, request: Request) -> Answer:
        request.check_for_writing()
        prompt = request.read_prompt()
        text = self._write(load(), prompt, request.length, request.temperature, request.seed)
        return {"prompt": prompt, "text": text}

    def _write(self, served: Served, prompt: str, length: int, temperature: float, seed: int) -> str:
        """What follows the prompt. At temperature 0, always the likeliest character."""
        characters, random, text = self.target.vocabulary, np.random.default_rng(seed), prompt
        for _ in range(length):
            probabilities = served({"text": [text[-self.window :]]})["probabilities"][0].astype(np.float64)
            with np.errstate(divide="ignore"):
                # The largest, after Gumbel noise, is a draw from the softmax of log(p) / temperature.
                text += characters[np.argmax(np.log(probabilities) + temperature * random.gumbel(size=len(characters)))]
        return text[len(prompt) :]
