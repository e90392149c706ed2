"""A model's steps as pure functions of its state. They see the whole batch, and the compiler shares it out."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import keras
from jax.sharding import Mesh
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.backend.common.stateless_scope import get_stateless_scope

from tpuline.job.training import Train
from tpuline.models.gradients import apart
from tpuline.models.patching import replaced
from tpuline.models.spec import Spec
from tpuline.models.task_loss import TaskLoss
from tpuline.trainer.batches import prepared
from tpuline.trainer.jax.gradients import lean_gradients
from tpuline.trainer.jax.mesh import along
from tpuline.trainer.jax.packing import Packing, cheapest_layout, packed
from tpuline.trainer.step import Logs, Micro, accumulated, random_streams, scalars

MASK = "attention_mask"


def train_step(
    model: keras.Model, spec: Spec, settings: Train, mesh: Mesh, batch: Sequence[Any], step: jax.Array
) -> Logs:
    """Call it in a StatelessScope, which then holds the new state."""

    def run(part: Sequence[Any], number: jax.Array) -> Logs:
        data = prepared(part, settings.augment)
        rows, packing = {len(keras.tree.flatten(data)[0])}, _packing(spec, data[0], mesh)
        rows |= {len(packing.visible)} if packing else set()
        with ExitStack() as stack:
            stack.enter_context(random_streams(model, number, settings.seed))
            stack.enter_context(lean_gradients())
            for layer in model._flatten_layers(include_self=False) if mesh.size > 1 else ():
                stack.enter_context(_wrapped(layer, partial(_split_by_rows, mesh, rows)))
            for layer in _blocks(model) if settings.remat else ():
                stack.enter_context(_wrapped(layer, partial(_recomputed, layer)))
            if packing:
                stack.enter_context(packed(model, packing))
            return _run(model, model.train_step, data)

    return accumulated(model, run, batch, step, settings.accumulate, _scan)


def test_step(
    model: keras.Model, mesh: Mesh, batch: Sequence[Any], step: jax.Array, task_loss: TaskLoss | None = None
) -> jax.Array:
    """The summed loss, the examples and any task loss. Each device's rows have one weight, so each takes a mean."""

    def share(x: Any, y: Any, weight: jax.Array) -> jax.Array:
        with apart({}), random_streams(model, step, 0):
            means = [_run(model, model.test_step, data := prepared((x, y)))["loss"], 1]
            return jnp.stack([*means, task_loss(*data)] if task_loss else means) * weight.sum()

    if mesh.size == 1:
        return share(*batch)
    return jax.vmap(share)(*jax.tree.map(lambda rows: rows.reshape(mesh.size, -1, *rows.shape[1:]), batch)).sum(0)


def _packing(spec: Spec, x: Any, mesh: Mesh) -> Packing | None:
    """For an encoder whose texts differ enough in length."""
    if not (spec.pretrained and MASK in spec.inputs and (counts := spec.inputs[MASK].counts)):
        return None
    layout = cheapest_layout(counts, len(x[MASK]) // mesh.size)
    return Packing(x[MASK], layout) if layout.in_a_row > 1 else None


def _run(model: keras.Model, step: Callable[..., Any], data: tuple[Any, ...]) -> Logs:
    """Keras's own steps are given the state and return it. One that takes only the data assigns what it changes."""
    model.reset_metrics()
    if len(inspect.signature(step).parameters) == 1:
        return scalars(step(data))
    optimizer = [model.optimizer.variables] if step == model.train_step else []
    groups = [model.trainable_variables, model.non_trainable_variables, *optimizer, model.metrics_variables]
    logs, state = step(tuple([variable.value for variable in group] for group in groups), data)
    for group, values in zip(groups, state, strict=True):
        get_stateless_scope().state_mapping.update(zip(map(id, group), values, strict=True))
    return scalars(logs)


def _scan(micro: Micro, sums: list[jax.Array], count: int) -> tuple[list[jax.Array], jax.Array]:
    def body(carried: tuple[dict[int, Any], list[jax.Array]], index: jax.Array) -> Any:
        values, sums = carried
        with apart(values) as changes:
            sums, figures = micro(index, sums)
        return ({key: changes.get(key, value) for key, value in values.items()}, sums), figures

    state = get_stateless_scope().state_mapping
    (values, sums), figures = jax.lax.scan(body, (dict(state), sums), jnp.arange(count))
    state.update(values)
    return sums, figures


@contextmanager
def _wrapped(layer: keras.Layer, around: Callable[[Callable[[], Any]], Any]) -> Iterator[None]:
    call = layer._dispatch_call
    with replaced(layer, "_dispatch_call", lambda *given, **named: around(partial(call, *given, **named))):
        yield


def _split_by_rows(mesh: Mesh, rows: set[int], call: Callable[[], Any]) -> Any:
    """The compiler then gathers a layer's weights where they are used. Left alone, it might move the activations."""

    def constrained(output: Any) -> Any:
        if not isinstance(output, jax.Array) or not rows.intersection(output.shape[:1]):
            return output
        split = jax.lax.with_sharding_constraint(output, along(mesh, 0))
        set_keras_mask(split, get_keras_mask(output))
        return split

    return keras.tree.map_structure(constrained, call())


def _blocks(model: keras.Layer) -> Iterator[keras.Layer]:
    """The model's own layers, or those inside one that is most of it, such as a backbone."""

    def size(layer: keras.Layer) -> int:
        return layer.count_params() if layer.built else 0

    for layer in model._flatten_layers(include_self=False, recursive=False):
        if isinstance(layer, keras.Model) and 2 * size(layer) > size(model) and _has_blocks(layer):
            yield from _blocks(layer)
        elif layer.weights:
            yield layer


def _has_blocks(model: keras.Layer) -> bool:
    return sum(bool(layer.weights) for layer in model._flatten_layers(include_self=False, recursive=False)) > 1


def _recomputed(layer: keras.Layer, call: Callable[[], Any]) -> Any:
    """Only its inputs are kept for the gradient. Keras's own remat loses what Dropout and BatchNormalization assign."""

    def pure() -> Any:
        with apart({}) as changes:
            outputs, losses = call(), get_stateless_scope().losses
        for part in layer._flatten_layers():
            part._loss_ids.difference_update(map(id, losses))
        return outputs, keras.tree.map_structure(get_keras_mask, outputs), changes, losses

    outputs, masks, changes, losses = jax.checkpoint(pure)()
    get_stateless_scope().state_mapping.update(changes)
    keras.Layer.add_loss(layer, losses)  # A functional model's own refuses.
    for output, mask in zip(keras.tree.flatten(outputs), keras.tree.flatten(masks), strict=True):
        set_keras_mask(output, mask)
    return outputs
