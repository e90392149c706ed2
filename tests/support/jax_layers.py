"""A model's values and gradients with and without what the JAX engine changes. Call these in a process of JAX's."""

from contextlib import nullcontext

import jax
import keras
import numpy as np

from tpuline.models.build import build_model
from tpuline.models.tasks import task_of
from tpuline.trainer.jax.gradients import lean_gradients
from tpuline.trainer.jax.packing import Packing, packed


def both_ways(model, x, change):
    """For each way, the outputs and every gradient in one array. The weights are random, so that all of them matter."""
    random = np.random.default_rng(0)
    weights = [random.normal(0, 0.3, each.shape).astype(np.float32) for each in model.trainable_variables]

    def computed(context):
        def loss(weights):
            with context():
                outputs = model.stateless_call(weights, model.non_trainable_variables, x)[0].astype("float32")
            return jax.numpy.sin(outputs).sum(), outputs

        return np.concatenate(
            [np.ravel(each) for each in jax.tree.leaves(jax.jit(jax.grad(loss, has_aux=True))(weights))]
        )

    return computed(nullcontext), computed(change)


def attending(dtype, norm, masked, **options):
    random, x = np.random.default_rng(0), keras.Input((6, 8))
    seen = keras.layers.LayerNormalization(dtype=dtype, **norm)(x)
    mask = random.random((3, 6, 6)) < 0.6
    mask[0, 2] = False
    options["attention_mask"] = mask if masked else None
    model = keras.Model(x, keras.layers.MultiHeadAttention(2, 4, dtype=dtype)(seen, seen, **options))
    return both_ways(model, random.normal(3, 2, (3, 6, 8)).astype(np.float32), lean_gradients)


def encoding(run, lengths, layout):
    model = build_model(run.plan.job, task_of(manifest := run.manifest()).spec, None)
    mask = (np.arange(manifest.tokens) < np.array(lengths)[:, None]).astype(np.int32)
    x = {"input_ids": mask * np.random.default_rng(0).integers(5, 50, mask.shape, np.int32), "attention_mask": mask}
    return both_ways(model, x, lambda: packed(model, Packing(jax.numpy.array(mask), layout)))
