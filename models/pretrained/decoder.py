"""Runs a language model's Hugging Face folder. One block is built, and takes each layer's weights in turn."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tpuline.data.pretrained.packing import IDS, SEGMENTS, WEIGHTS, as_arrays, pack
from tpuline.data.pretrained.tokenizer import Example, Tokenizer
from tpuline.job.documents.card import read_card
from tpuline.job.errors import BadInput
from tpuline.models.pretrained.backbone import build_backbone, open_tensors, port_of
from tpuline.models.pretrained.build import attention_within

LOGITS = 2**24
"""So many are held at once."""


class Decoder:
    def __init__(self, folder: Path) -> None:
        self.card, self.tokenizer = read_card(folder), Tokenizer(folder)
        assert self.card.manifest.pretrained
        self.snapshot = snapshot = self.card.manifest.pretrained
        self.tensors = open_tensors(snapshot, folder)
        self.depth = snapshot.config.get("num_hidden_layers") or snapshot.config["n_layer"]
        self.size = sum(tensor.size for tensor in self.tensors.values())
        # The tables stay on the disk, so the backbone needs no room for them.
        self.backbone = backbone = build_backbone(snapshot, num_layers=1, vocabulary_size=1)
        self.block, embedding = backbone.transformer_layers[0], backbone.token_embedding
        self.embeddings = self._stored(embedding.embeddings)
        self.head = self.embeddings if embedding.tie_weights else self._stored(embedding.reverse_embeddings)
        for weight in backbone.layer_norm.weights:
            weight.assign(self._stored(weight).astype(np.float32))
        self._through, self._kept = _compiled(self._call_block), cache(self._layer)
        self._kept_head = cache(lambda: self.head.astype(np.float32))

    def nats(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """For each place in packed rows, of the token that follows. One layer's weights are in memory at a time."""
        ids = rows[IDS]
        masks = [attention_within(row[None]) for row in rows[SEGMENTS]]
        hidden = [self._embedded(row, np.asarray(places)[0]) for row, (_, places) in zip(ids, masks, strict=True)]
        for layer in range(self.depth):
            weights = self._layer(layer)
            hidden = [
                self._through(weights, each, {"decoder_attention_mask": visible})
                for each, (visible, _) in zip(hidden, masks, strict=True)
            ]
        states = np.concatenate([np.asarray(self.backbone.layer_norm(each))[0] for each in hidden])
        following, totals = np.roll(ids, -1, axis=1).ravel(), np.full(len(states), -np.inf)
        for first in range(0, len(self.head), step := max(1, LOGITS // max(states.shape))):
            logits = states @ self.head[first : first + step].astype(np.float32).T
            most = logits.max(axis=1)
            totals = np.logaddexp(totals, most + np.log(np.exp(logits - most[:, None]).sum(axis=1)))
        return (totals - (states * self.head[following].astype(np.float32)).sum(axis=1)).reshape(ids.shape)

    def total_nats(self, examples: Sequence[Example]) -> np.ndarray:
        """Of each example's scored tokens."""
        rows = pack(examples, window := max(len(example.ids) for example in examples))
        arrays = as_arrays(rows, window)
        counted, totals = self.nats(arrays) * arrays[WEIGHTS], dict[int, float]()
        for row, segments, nats in zip(rows, arrays[SEGMENTS], counted, strict=True):
            totals.update(zip(map(id, row), np.bincount(segments, nats)[1:], strict=True))
        return np.array([totals[id(example)] for example in examples])

    def write(self, prompt: str | Sequence[Mapping[str, Any]], length: int, temperature: float, seed: int) -> str:
        """What follows a text, or answers some messages."""
        tokens = self.generate(self.tokenizer.prompt(prompt), length, temperature, seed)
        return self.tokenizer.inner.decode(list(tokens))

    def generate(
        self, prompt: list[int], length: int, temperature: float, seed: int, top_p: float = 1
    ) -> Iterator[int]:
        """Up to `length` tokens, with a key-value cache; at temperature 0, the likeliest. It keeps the weights."""
        if (room := self.snapshot.positions - len(prompt)) < 1:
            raise BadInput(
                f"The prompt has {len(prompt):,} tokens, and the model takes {self.snapshot.positions:,}. Shorten it."
            )
        length, random, backbone = min(length, room), np.random.default_rng(seed), self.backbone
        heads = getattr(backbone, "num_query_heads", None) or backbone.num_heads
        width = getattr(backbone, "head_dim", None) or backbone.hidden_dim // heads
        # In whole blocks, so that few shapes are ever compiled. What fills the prompt's last one is never attended to.
        padded, places = (
            min(-(-count // 64) * 64, self.snapshot.positions) for count in (len(prompt), len(prompt) + length)
        )
        caches = [
            np.zeros((1, 2, places, getattr(backbone, "num_key_value_heads", heads), width), np.float32)
        ] * self.depth
        ids, start, count = np.pad(prompt, (0, padded - len(prompt))), 0, len(prompt)
        for _ in range(length):
            hidden = self._embedded(ids, start + np.arange(len(ids)))
            for layer in range(self.depth):
                given = {
                    "self_attention_cache": caches[layer],
                    "self_attention_cache_update_index": np.array(start, np.int32),
                }
                hidden, caches[layer] = self._through(self._kept(layer), hidden, given)
            logits = self._kept_head() @ np.asarray(backbone.layer_norm(hidden))[0, count - 1]
            if temperature and top_p < 1:
                logits = _nucleus(logits, temperature, top_p)
            # The largest, after Gumbel noise, is a draw from the softmax of logits / temperature.
            if (
                token := int(np.argmax(logits + temperature * random.gumbel(size=len(logits))))
            ) in self.tokenizer.stops:
                return
            yield token
            ids, start, count = np.array([token]), start + count, 1

    def _stored(self, weight: keras.Variable) -> np.ndarray:
        return self.tensors[self.tensors.name_of(weight.port.key)].mapped()

    def _embedded(self, ids: np.ndarray, positions: np.ndarray) -> np.ndarray:
        hidden = self.embeddings[ids].astype(np.float32)
        if table := getattr(self.backbone, "position_embedding", None):
            hidden += self._stored(table.position_embeddings)[positions].astype(np.float32)
        return hidden[None]

    def _layer(self, number: int) -> list[Any]:
        ports = filter(None, map(port_of, self.block.trainable_variables))
        arrays = (replace(port, key=port.key.replace(".0.", f".{number}.", 1)).read(self.tensors) for port in ports)
        return [keras.ops.convert_to_tensor(np.ascontiguousarray(array, np.float32)) for array in arrays]

    def _call_block(self, weights: list[Any], hidden: Any, arguments: dict[str, Any]) -> Any:
        seeds = [variable.value for variable in self.block.non_trainable_variables]
        return self.block.stateless_call(weights, seeds, hidden, **arguments)[0]


def _nucleus(logits: np.ndarray, temperature: float, share: float) -> np.ndarray:
    """Leaves only the likeliest tokens, as few as together have this share of the probability."""
    ranked = np.sort(logits)[::-1].astype(np.float64)
    total = np.exp((ranked - ranked[0]) / temperature).cumsum()
    return np.where(logits >= ranked[np.searchsorted(total, share * total[-1])], logits, -np.inf)


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    import tensorflow as tf

    return tf.function(function, autograph=False)
