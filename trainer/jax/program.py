"""A model's loops, lowered for a mesh. No large weight need exist for that, so the check lowers these very ones."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import keras
from jax.sharding import Mesh, NamedSharding
from keras.src.backend import Variable

from tpuline.job.schema import Job
from tpuline.job.training import Train
from tpuline.models.build import build_model, optimizers, state_of
from tpuline.models.patching import replaced
from tpuline.models.spec import Spec
from tpuline.models.task_loss import TaskLoss
from tpuline.trainer.batches import test_batch, train_batch
from tpuline.trainer.engine import Sizes
from tpuline.trainer.jax.mesh import along, weight_sharding
from tpuline.trainer.jax.step import test_step, train_step
from tpuline.trainer.step import track_loss

DEFERRED_ELEMENTS = 2**18

State = dict[str, jax.Array]
"""Weights and the optimizers' state, by path."""


def build_deferred(
    job: Job, spec: Spec, code: Path | None, steps: int | None = None, checked: bool = False
) -> keras.Model:
    """A model whose large variables have an initializer and no value yet, for each device to make only its own part."""
    initialize = Variable._initialize_with_initializer

    def defer(variable: keras.Variable, initializer: Callable[..., Any]) -> None:
        # Only Keras's own are known to be fit for tracing, and to give the same numbers each time.
        if math.prod(variable.shape) >= DEFERRED_ELEMENTS and type(initializer).__module__.startswith("keras."):
            variable._value, variable._initializer = None, initializer
        else:
            initialize(variable, initializer)

    def later(variable: keras.Variable) -> None:
        """For one that was made while shapes were inferred. Keras's own would forget the initializer."""
        defer(variable, variable._initializer)

    # Keras would try a TPU kernel that needs a mesh of its own making.
    keras.config.disable_flash_attention()
    with replaced(Variable, "_initialize_with_initializer", defer), replaced(Variable, "_deferred_initialize", later):
        model = build_model(job, spec, code, steps, checked)
    track_loss(model)
    return model


@dataclass
class Program:
    model: keras.Model
    settings: Train
    spec: Spec
    sizes: Sizes
    mesh: Mesh
    shard: bool
    figures: list[str] = field(default_factory=list)
    """Known once the training loop is traced."""

    @cached_property
    def variables(self) -> dict[str, keras.Variable]:
        return state_of(self.model)

    @cached_property
    def state(self) -> dict[str, jax.ShapeDtypeStruct]:
        return {
            path: jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=self._sharding(each))
            for path, each in self.variables.items()
        }

    def train_loop(self, once: bool = False) -> jax.stages.Traced:
        """From the state, a block, and (first batch, count, first step) to the state and each step's figures.

        With `once` it takes one step, and holds no loop.
        """
        shardings = jax.tree.map(lambda each: each.sharding, self.state)

        @jax.jit
        def step(state: State, batch: Sequence[Any], number: jax.Array) -> tuple[State, jax.Array]:
            with self._scope(state) as scope, self._gradients_split():
                logs = train_step(self.model, self.spec, self.settings, self.mesh, batch, number)
            self.figures = list(logs)
            state = {path: scope.get_current_value(variable) for path, variable in self.variables.items()}
            return jax.lax.with_sharding_constraint(state, shardings), jnp.stack(list(logs.values()))

        def loop(state: State, block: Sequence[Any], span: jax.Array) -> tuple[State, jax.Array]:
            def body(index: jax.Array, carried: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
                state, figures = step(carried[0], _batch(block, span[0] + index), span[2] + index)
                return state, carried[1].at[index].set(figures)

            if once:
                state, figures = step(state, _batch(block, span[0]), span[2])
                return state, figures[None]
            _, figures = step.eval_shape(state, _batch(block, span[0]), span[2])
            return jax.lax.fori_loop(0, span[1], body, (state, jnp.zeros((self.sizes.train_block, *figures.shape))))

        block = train_batch(self.spec, self.settings, self._rows, self.sizes.train_block, self.sizes.batch)
        results = (shardings, along(self.mesh, None))
        return self._traced(jax.jit(loop, donate_argnums=0, out_shardings=results), block, 3)

    def test_loop(self, task_loss: TaskLoss | None = None) -> jax.stages.Traced:
        """From the state, a block and (count,) to each batch's summed loss and examples."""

        def loop(state: State, block: Sequence[Any], span: jax.Array) -> jax.Array:
            def body(index: jax.Array, sums: jax.Array) -> jax.Array:
                with self._scope(state):
                    return sums.at[index].set(test_step(self.model, self.mesh, _batch(block, index), index, task_loss))

            return jax.lax.fori_loop(0, span[0], body, jnp.zeros((self.sizes.test_block, 3 if task_loss else 2)))

        block = test_batch(self.spec, self.settings, self._rows, self.sizes.test_block, self.sizes.batch)
        return self._traced(jax.jit(loop, out_shardings=along(self.mesh, None)), block, 1)

    def _traced(self, loop: Any, block: Sequence[Any], numbers: int) -> jax.stages.Traced:
        span = jax.ShapeDtypeStruct((numbers,), jnp.int32, sharding=along(self.mesh, None))
        with jax.default_matmul_precision("highest" if self.settings.precision == "highest" else None):
            return loop.trace(self.state, block, span)

    def _rows(self, shape: tuple[int, ...], dtype: str) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=along(self.mesh, 1))

    @contextmanager
    def _gradients_split(self) -> Iterator[None]:
        """As their weights are. Left alone, the compiler may keep each whole until all are known."""

        def apply(whole: Callable[..., None], grads: Sequence[Any], trainable_variables: Any = None) -> None:
            split = jax.tree.map(lambda each: jax.lax.with_sharding_constraint(each, self._sharding(each)), grads)
            whole(split, trainable_variables)

        with ExitStack() as stack:
            for optimizer in optimizers(self.model) if self.shard else ():
                stack.enter_context(replaced(optimizer, "apply", partial(apply, optimizer.apply)))
            yield

    def _sharding(self, like: Any) -> NamedSharding:
        return weight_sharding(self.mesh, like.shape, self.shard)

    def _scope(self, state: State) -> keras.StatelessScope:
        values = [(variable, state[path]) for path, variable in self.variables.items()]
        return keras.StatelessScope(values, collect_losses=True, initialize_variables=False)


def _batch(block: Sequence[Any], index: jax.Array) -> Sequence[Any]:
    return jax.tree.map(lambda array: array[index], block)
