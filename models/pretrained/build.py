"""A pretrained model made ready for a job: with its head, what is frozen, and its optimizer."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from pydantic import NonNegativeFloat, PositiveFloat

from tpuline.job.training import Model
from tpuline.models.pretrained.backbone import build_backbone, is_frozen
from tpuline.models.pretrained.lora import add_adapters
from tpuline.models.recipes.parts import warm_cosine
from tpuline.models.spec import Field, Spec

RATES = {
    "language": {"all": 2e-5, "lora": 5e-4, "freeze": 2e-4},
    "encoder": {"all": 1e-4, "lora": 1e-3, "freeze": 1e-2},
    "image": {"all": 1e-4, "lora": 1e-3, "freeze": 1e-2},
}
HEAD_GAIN, RESNET_HEAD_GAIN = 10.0, 100.0
"""A new head's inputs are so many times larger, which under Adam is a higher rate than the old weights bear.

A ResNet's pooled features are small beside a transformer's, which are normalised.
"""


def build(
    settings: Model,
    spec: Spec,
    steps: int,
    learning_rate: PositiveFloat | None = None,
    weight_decay: NonNegativeFloat = 0,
    lora_layers: Sequence[str] = ("attn", "attention"),
) -> keras.Model:
    assert spec.pretrained
    backbone, role = build_backbone(spec.pretrained), spec.pretrained.family.role
    mode = "lora" if settings.lora else "freeze" if settings.freeze else "all"
    _freeze(backbone, mode, role)
    if settings.lora:
        add_adapters(backbone, settings.lora, lora_layers)
    model = LanguageModel(backbone) if role == "language" else _with_head(backbone, spec, settings.freeze)
    rate = warm_cosine(learning_rate or RATES[role][mode], steps)
    model.compile(keras.optimizers.AdamW(rate, weight_decay, global_clipnorm=1), **spec.objective())
    return model


class LanguageModel(keras.Model):
    """For each place in rows of packed examples, the nats of the token that follows. No example sees another."""

    def __init__(self, backbone: keras.Model) -> None:
        super().__init__()
        self.backbone = backbone
        self.built = True

    def compute_output_spec(self, x: dict[str, Any], training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor(x["ids"].shape)

    def call(self, x: dict[str, Any], training: bool = False) -> Any:
        backbone, ids = self.backbone, x["ids"]
        hidden, (visible, positions) = backbone.token_embedding(ids), attention_within(x["segments"])
        # Rotary positions are relative, so only a table of them must begin again with each example.
        if hasattr(backbone, "position_embedding"):
            hidden += backbone.position_embedding(hidden, positions=positions)
            hidden = backbone.embeddings_dropout(hidden, training=training)
        for block in backbone.transformer_layers:
            hidden = block(hidden, decoder_attention_mask=visible, training=training)
        logits = ops.cast(backbone.token_embedding(backbone.layer_norm(hidden), reverse=True), "float32")
        following = ops.take_along_axis(logits, ops.roll(ids, -1, axis=1)[..., None], axis=-1)[..., 0]
        return ops.logsumexp(logits, axis=-1) - following


def attention_within(segments: Any) -> tuple[Any, Any]:
    """Which places each may attend to, and its position in its own example."""
    visible = ops.tril(ops.cast(ops.equal(segments[:, :, None], segments[:, None, :]), "int32"))
    return visible, ops.sum(visible, axis=-1) - 1


def _freeze(backbone: keras.Model, mode: str, role: str) -> None:
    """A language model has no new head, so `freeze` leaves it its last block."""
    last = [backbone.transformer_layers[-1], backbone.layer_norm] if (mode, role) == ("freeze", "language") else []
    trained = {id(weight) for layer in ([backbone] if mode == "all" else last) for weight in layer.trainable_weights}
    for weight in backbone.weights:
        weight.trainable = id(weight) in trained
    for layer in backbone._flatten_layers():
        # Small batches of new data would spoil its statistics.
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
    for weight in backbone.weights if keras.config.dtype_policy().compute_dtype == "bfloat16" else ():
        if is_frozen(weight) and weight.ndim > 1:  # It is only ever used in bfloat16, so half the memory will do.
            weight._dtype = "bfloat16"


def _with_head(backbone: keras.Model, spec: Spec, frozen: bool) -> keras.Model:
    assert spec.pretrained
    inputs = {name: keras.Input(field.shape, dtype=field.dtype, name=name) for name, field in spec.inputs.items()}
    gain = HEAD_GAIN
    if pixels := spec.pretrained.pixels:
        (x,), std = inputs.values(), np.array(pixels.std)
        features = backbone(keras.layers.Rescaling((1 / std).tolist(), (-np.array(pixels.mean) / std).tolist())(x))
        if features.ndim == 3:
            pooled = features[:, 0]
        else:
            pooled, gain = keras.layers.GlobalAveragePooling2D()(features), RESNET_HEAD_GAIN
    else:
        x, mask = inputs, inputs["attention_mask"]
        given = {"token_ids": inputs["input_ids"], "padding_mask": mask}
        if "segment_ids" in backbone.input:  # BERT, whose own pooling some models were saved without.
            backbone = keras.Model(backbone.input, backbone.output["sequence_output"], name=backbone.name)
            given["segment_ids"] = ops.zeros_like(mask)
        pooled = keras.layers.GlobalAveragePooling1D()(backbone(given), mask=mask)
    gained = keras.layers.Rescaling(1.0 if frozen else gain, name="features")(pooled)

    def head(target: Field) -> keras.KerasTensor:
        return keras.layers.Dense(target.size, kernel_initializer="zeros", dtype="float32")(gained)

    return keras.Model(x, keras.tree.map_structure(head, spec.y))
