"""Keras on JAX: the state is a tree of arrays on a mesh, which each call of the loop takes over and gives back."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorflow as tf
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from tpuline.job.schema import Job
from tpuline.models.build import moving_averages, optimizers
from tpuline.models.pretrained.backbone import is_frozen, port_of
from tpuline.models.pretrained.tensors import Tensors
from tpuline.models.spec import Spec
from tpuline.models.task_loss import task_loss_for
from tpuline.models.weights import by_path, misfit
from tpuline.trainer.checkpoints import BEST
from tpuline.trainer.engine import Block, Devices, Share, Sizes, Weights
from tpuline.trainer.jax.checkpoint import read_parts, write_parts
from tpuline.trainer.jax.mesh import along, open_mesh, to_devices, to_host
from tpuline.trainer.jax.program import Program, State, build_deferred
from tpuline.trainer.step import can_validate


def open_engine(job: Job, devices: Devices) -> "JaxEngine":
    tf.config.set_visible_devices([], "GPU")  # TensorFlow only reads and decodes here.
    return JaxEngine(open_mesh(job.rented.type, devices))


class JaxEngine:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.device, self.replicas = mesh, mesh.local_devices[0].platform.upper(), mesh.size
        self.share = Share(jax.process_index(), jax.process_count(), lanes=True)
        self._state: State = {}
        self._tensors = Tensors([])

    def build(self, job: Job, spec: Spec, code: Path | None, sizes: Sizes) -> None:
        self.model = model = build_deferred(job, spec, code, sizes.steps)
        self.program = program = Program(model, job.train, spec, sizes, self.mesh, job.train.shard == "weights")
        self.validates = can_validate(model)
        # Inside a loop, XLA takes a convolution's gradient on a CPU at a tenth of its speed, or less.
        convolves = any("Conv" in type(each).__name__ and each.trainable_weights for each in model._flatten_layers())
        self._stepwise = convolves and self.device == "CPU"
        self._train = program.train_loop(once=self._stepwise).lower().compile()
        self._test = program.test_loop(task_loss_for(job, model, spec)).lower().compile() if self.validates else None
        self._frozen = {path for path, variable in program.variables.items() if is_frozen(variable)}
        self.figures = program.figures
        self._weights = [path for path in by_path(model.weights) if path not in self._frozen]
        paths = {id(variable): path for path, variable in program.variables.items()}
        self._averages = {paths[id(weight)]: paths[id(average)] for weight, average in moving_averages(model)}
        self._iterations = [paths[id(optimizer.iterations)] for optimizer in optimizers(model)]

    @property
    def state(self) -> State:
        """First values are made only when no checkpoint has taken their place."""
        if not self._state:
            self._state = {path: self._first_value(path) for path in self.program.state}
        return self._state

    def read_from(self, tensors: Tensors) -> None:
        self._tensors = tensors

    def put(self, weights: Weights | None) -> None:
        for path in self._weights:
            like = self.program.state[path]
            self.state[path] = self._first_value(path) if weights is None else to_devices(weights[path], like)

    def assign(self, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        given = {path: _spread(whole, self.program.state[path]) for path, whole in arrays}
        self._state = {path: given[path] if path in given else self._first_value(path) for path in self.program.state}

    def rewind(self, weights: Weights, step: int) -> None:
        self.put(weights)
        for weight, average in self._averages.items():
            self.state[average] = to_devices(weights[weight], self.program.state[average])
        for path in self._iterations:
            self.state[path] = _spread(np.array(step), self.program.state[path])

    def place(self, arrays: Sequence[Any]) -> Block:
        return jax.tree.map(partial(jax.make_array_from_process_local_data, along(self.mesh, 1)), list(arrays))

    def train(self, block: Block, begin: int, count: int, step: int) -> np.ndarray:
        rows = []
        for done in range(count if self._stepwise else 1):
            self._state, figures = self._train(
                self.state, block, np.array([begin + done, count, step + done], np.int32)
            )
            rows.append(np.asarray(figures))
        return np.concatenate(rows)[:count]

    def test(self, block: Block, count: int) -> np.ndarray:
        assert self._test
        return np.asarray(self._test(self.state, block, np.array([count], np.int32))).sum(axis=0, dtype=np.float64)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        trained = self.state
        self._state = trained | {weight: trained[average] for weight, average in self._averages.items()}
        yield
        self._state = trained

    def weights(self) -> Weights:
        """This host's parts, in its own memory: a second copy might not fit on the devices."""
        return {path: to_host(self.state[path]) for path in self._weights}

    def gathered(self, weights: Weights) -> Iterator[tuple[str, np.ndarray]]:
        for path in self._weights:
            yield (
                path,
                multihost_utils.process_allgather(to_devices(weights[path], self.program.state[path]), tiled=True),
            )

    def save(self, best: Weights) -> Callable[[Path], None]:
        like, share = self._saved(), self.share
        # Hosts take turns with the arrays that all of them hold.
        own = [
            path
            for turn, path in enumerate(like)
            if turn % share.hosts == share.host or not like[path].sharding.is_fully_replicated
        ]
        arrays = {path: to_host(self.state[path]) for path in own if path in self.state}
        arrays |= {BEST + path: parts for path, parts in best.items() if BEST + path in own}
        return lambda folder: write_parts(folder / f"host-{share.host}", arrays, like)

    def restore(self, files: Sequence[str], fetch: Callable[[str], Path]) -> Callable[[], Weights]:
        found = read_parts(files, fetch, self._saved())

        def take() -> Weights:
            kept = {path: like for path, like in self.program.state.items() if path not in self._frozen}
            if missing := next((path for path in kept if path not in found), None):
                raise misfit(missing, "it was not saved")
            self._state = {path: to_devices(found.pop(path), like) for path, like in kept.items()}
            self._state |= {path: self._first_value(path) for path in self.program.state if path in self._frozen}
            return {path.removeprefix(BEST): parts for path, parts in found.items()}

        return take

    def agree(self, *values: int) -> list[int]:
        if self.share.hosts == 1:
            return list(values)
        return multihost_utils.process_allgather(np.array([*values, 0], np.int32)).max(axis=0).tolist()[:-1]

    def peak_bytes(self) -> int:
        """A TPU counts a program's temporaries as reserved, and not as in use."""
        stats = [device.memory_stats() or {} for device in self.mesh.local_devices]
        return max(each.get("peak_bytes_in_use", 0) + each.get("peak_bytes_reserved", 0) for each in stats)

    def another(self) -> "JaxEngine":
        jax.clear_caches()
        gc.collect()
        return JaxEngine(self.mesh)

    def close(self) -> None:
        """A host that left without this would bring the others down."""
        if self.share.hosts > 1:
            jax.distributed.shutdown()

    def _saved(self) -> dict[str, jax.ShapeDtypeStruct]:
        """A pretrained model's frozen weights lie in its own files."""
        kept = {path: like for path, like in self.program.state.items() if path not in self._frozen}
        return kept | {BEST + path: kept[path] for path in self._weights}

    def _first_value(self, path: str) -> jax.Array:
        variable, like = self.program.variables[path], self.program.state[path]
        if port := port_of(variable):
            whole = port.read(self._tensors)
        elif variable._value is None:
            return jax.jit(lambda: variable.value, out_shardings=like.sharding)()
        else:
            whole = np.array(variable.value)
        return _spread(whole, like)


def _spread(whole: np.ndarray, like: jax.ShapeDtypeStruct) -> jax.Array:
    return jax.make_array_from_callback(
        like.shape, like.sharding, lambda index: np.array(whole[index], like.dtype, order="C")
    )
