"""Gradients in a model's own train_step, on either engine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
from keras.src.backend.common.stateless_scope import get_stateless_scope

Changes = dict[int, Any]
"""New values, by their variables' ids."""


def gradients(
    forward: Callable[[], tuple[Sequence[Any], Any]], *groups: Sequence[keras.Variable]
) -> tuple[Sequence[Any], Any, list[list[Any]]]:
    """`forward` gives a loss for each group of weights, and anything else that the step wants.

    Returns those two, and each loss's gradients for its own group. What `forward` assigns, stays assigned.
    """
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape(persistent=len(groups) > 1) as tape:
            losses, rest = forward()
        return losses, rest, [tape.gradient(loss, group) for loss, group in zip(losses, groups, strict=True)]

    import jax

    def pure(values: list[list[Any]]) -> tuple[list[Any], Any]:
        given = dict(zip(map(id, keras.tree.flatten(groups)), keras.tree.flatten(values), strict=True))
        with apart(given) as changes:
            losses, rest = forward()
        return list(losses), (rest, changes)

    scope = get_stateless_scope()
    values = [[scope.get_current_value(weight) for weight in group] for group in groups]
    losses, pull, (rest, changes) = jax.vjp(pure, values, has_aux=True)
    scope.state_mapping.update(changes)
    alone = (
        [jax.numpy.full_like(loss, own == other) for other, loss in enumerate(losses)] for own in range(len(groups))
    )
    return losses, rest, [pull(weights)[0][own] for own, weights in enumerate(alone)]


@contextmanager
def apart(given: Changes) -> Iterator[Changes]:
    """For code that JAX traces by itself, inside a step. What it assigns is gathered here, to leave as a result."""
    before = get_stateless_scope().state_mapping | given
    changes: Changes = {}
    with keras.StatelessScope(collect_losses=True) as scope:
        scope.state_mapping = dict(before)
        yield changes
    changes.update({key: value for key, value in scope.state_mapping.items() if value is not before.get(key)})
