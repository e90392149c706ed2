"""How well a model answers, whatever it was trained to minimise.

A model's own loss may hold a penalty, a smoothing or a scale that a sweep varies. This one follows from its answers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import ops

from tpuline.job.schema import Job
from tpuline.models.horizons import Pinball
from tpuline.models.spec import Field, Spec

LEAST_PROBABILITY = 1e-9

TaskLoss = Callable[..., Any]
"""From a batch's inputs, targets and any weights to its mean."""


def task_loss_for(job: Job, model: keras.Model, spec: Spec) -> TaskLoss | None:
    """None where nothing is ranked, or where the model is tpuline's own and no swept key changes its loss."""
    if not (job.sweep and job.model):
        return None
    if "train.class_weight" in job.sweep.space:
        return lambda x, y, *weights: task_loss(model, spec, x, y)
    return partial(task_loss, model, spec) if job.model.build or "model.options.quantiles" in job.sweep.space else None


def task_loss(model: keras.Model, spec: Spec, x: Any, y: Any, weights: Any = None) -> Any:
    """Cross-entropy for classes; else the squared error, against the input where there is no target."""
    outputs = keras.tree.map_structure(partial(ops.cast, dtype="float32"), model(x, training=False))
    if not spec.targets:
        return ops.mean(ops.square(outputs - x))
    if isinstance(spec.y, Field):
        return _mean(_losses(spec.y, y, outputs, model.loss), weights)
    losses = model.loss if isinstance(model.loss, dict) else dict.fromkeys(spec.targets, model.loss)
    return sum(
        _mean(_losses(field, y[name], outputs[name], losses.get(name)), weights and weights[name])
        for name, field in spec.targets.items()
    )


def _mean(losses: Any, weights: Any) -> Any:
    by_row = ops.mean(ops.reshape(losses, (losses.shape[0], -1)), axis=1)
    return ops.mean(by_row if weights is None else by_row * weights)


def _losses(field: Field, truth: Any, outputs: Any, compiled: object) -> Any:
    if field.dtype != "int32":
        if isinstance(compiled, Pinball):
            outputs = outputs[:, compiled.quantiles.index(0.5)]
        # A forecast's horizon may have gaps.
        return ops.where(ops.isnan(truth), 0.0, ops.square(ops.reshape(outputs, truth.shape) - truth))
    outputs = ops.reshape(outputs, (*truth.shape, -1))
    single, are_logits = outputs.shape[-1] == 1, _are_logits(outputs, compiled)
    logits = ops.concatenate([ops.zeros_like(outputs), outputs], axis=-1) if single else outputs
    probabilities = ops.concatenate([1 - outputs, outputs], axis=-1) if single else outputs
    logs = ops.where(are_logits, ops.log_softmax(logits), ops.log(ops.maximum(probabilities, LEAST_PROBABILITY)))
    return -ops.sum(logs * ops.one_hot(truth, logs.shape[-1]), axis=-1)


def _are_logits(outputs: Any, compiled: object) -> Any:
    """As the compiled loss says; failing that, by whether they look like probabilities."""
    config = compiled.get_config() if isinstance(compiled, keras.losses.Loss) else {}
    if "from_logits" in config:
        return bool(config["from_logits"])
    outside = ops.any(ops.logical_or(outputs < 0, outputs > 1))
    return outside if outputs.shape[-1] == 1 else ops.logical_or(outside, ops.any(abs(ops.sum(outputs, -1) - 1) > 0.02))
