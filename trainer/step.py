"""What a step is on either engine: its figures, its random numbers, and its micro-batches."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.src.random import seed_generator

from tpuline.job.errors import BadInput
from tpuline.models.build import optimizers
from tpuline.models.patching import replaced
from tpuline.models.sanity.probes import overrides

DRAWS_A_STEP = 2**20
NEGLIGIBLE_WEIGHT = 2.0**-40

Logs = dict[str, Any]
"""One batch's own figures, `loss` first."""
Micro = Callable[[Any, list[Any]], tuple[list[Any], Any]]
"""From a micro-batch's number and the gradients' sums so far, to the new sums and its figures."""
Repeat = Callable[[Micro, list[Any], int], tuple[list[Any], Any]]
"""The engine's loop over so many micro-batches. It gives the last sums, and a row of figures for each."""


def can_validate(model: keras.Model) -> bool:
    """False for a model whose loss exists only inside its own train_step, such as a GAN."""
    return model.loss is not None or overrides(model, "test_step") or not overrides(model, "train_step")


def scalars(logs: dict[str, Any] | None) -> Logs:
    """The compiled metrics' results come as a dict inside the dict."""
    groups = (value if isinstance(value, dict) else {name: value} for name, value in (logs or {}).items())
    tensors = {name: ops.cast(value, "float32") for group in groups for name, value in group.items()}
    found = {name: value for name, value in tensors.items() if value.shape == ()}
    parts = [value for name, value in found.items() if "loss" in name]
    if not parts:
        raise BadInput("The model's own step returns no loss. End it with `return {'loss': loss}`.")
    return {"loss": found["loss"] if "loss" in found else sum(parts[1:], parts[0]), **found}


def track_loss(model: keras.Model) -> None:
    """Older steps count on `compiled_metrics` and on a loss that tracks itself. Keras 3 reports wrong figures there."""
    compute_loss = model.compute_loss

    def tracked(*arguments: Any, **options: Any) -> Any:
        loss = compute_loss(*arguments, **options)
        # What the step itself gives the tracker outweighs this.
        model._loss_tracker.update_state(loss, NEGLIGIBLE_WEIGHT)
        return loss

    if overrides(model, "train_step") or overrides(model, "test_step"):
        vars(model).update(compute_loss=tracked, _compiled_metrics_update_state=partial(model.compute_metrics, None))


@contextmanager
def random_streams(model: keras.Model, step: Any, seed: int, replica: Any = 0) -> Iterator[None]:
    """Derives every random state from the seed, the step and the replica.

    Keras would draw the same dropout mask on every replica. And what is derived needs no checkpoint.
    """
    states = [variable for variable in model.variables if variable.name == "seed_generator_state"]
    *keys, unseeded_key = (np.random.SeedSequence(seed).generate_state(len(states) + 1) >> 2).tolist()

    def start(key: int, draw: int = 0) -> Any:
        return ops.cast(ops.stack([key + step, replica * DRAWS_A_STEP + draw]), keras.src.backend.random.seed_dtype())

    for state, key in zip(states, keys, strict=True):
        state.assign(start(key))
    # For keras.random calls with no seed, whose global generator would be made in mid-trace.
    draws = itertools.count()
    unseeded = SimpleNamespace(next=lambda ordered: start(unseeded_key, next(draws)))
    with replaced(seed_generator, "global_seed_generator", lambda: unseeded):
        yield


def accumulated(
    model: keras.Model,
    run: Callable[[Sequence[Any], Any], Logs],
    batch: Sequence[Any],
    step: Any,
    count: int,
    repeat: Repeat,
) -> Logs:
    """Runs the model's step on each of `count` parts of the batch, and its optimizers once, on the mean gradients.

    Keras's own accumulation keeps a further copy of the weights, and computes the whole update for every part.
    """
    if count == 1:
        return run(batch, step)
    weights = model.trainable_weights
    places = {id(weight): place for place, weight in enumerate(weights)}
    updates: dict[int, tuple[keras.Optimizer, dict[int, keras.Variable]]] = {}
    names: list[str] = []

    def micro(index: Any, before: list[Any]) -> tuple[list[Any], Any]:
        sums = list(before)

        def collect(optimizer: keras.Optimizer, grads: Sequence[Any], trainable_variables: Any = None) -> None:
            for gradient, weight in zip(grads, trainable_variables or optimizer._trainable_variables, strict=True):
                if gradient is not None:
                    sums[place := places[id(weight)]] += ops.convert_to_tensor(gradient, sparse=False)
                    updates.setdefault(id(optimizer), (optimizer, {}))[1][place] = weight

        def part(rows: Any) -> Any:
            """Every so-manyth row, so that each device has some."""
            return ops.reshape(rows, (-1, count, *rows.shape[1:]))[:, index]

        with ExitStack() as stack:
            for optimizer in optimizers(model):
                stack.enter_context(replaced(optimizer, "apply", partial(collect, optimizer)))
            logs = run(keras.tree.map_structure(part, batch), step * count + index)
        names[:] = logs
        return sums, ops.stack(list(logs.values()))

    sums, figures = repeat(micro, [ops.zeros(weight.shape, weight.dtype) for weight in weights], count)
    for optimizer, own in updates.values():
        optimizer.apply([sums[place] / count for place in own], list(own.values()))
    return dict(zip(names, ops.unstack(ops.mean(figures, axis=0)), strict=True))
