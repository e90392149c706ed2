"""What does the arithmetic. The loop, early stopping, curves, heartbeat and input stay above it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tpuline.job.errors import TpulineError
from tpuline.job.schema import Job
from tpuline.models.lean import import_keras
from tpuline.models.spec import Spec

if TYPE_CHECKING:
    import keras

    from tpuline.models.pretrained.tensors import Tensors

ENGINES = {
    "tensorflow": "tpuline.trainer.tensorflow.engine",
    "jax": "tpuline.trainer.jax.engine",
}
"""Each module has `open_engine(job, devices) -> Engine`. The key is Keras's backend too."""

Block = Any
"""Batches, stacked, on the devices that will use them."""
Weights = Mapping[str, Any]
"""By path, in the engine's own arrays."""


class NodeFault(TpulineError):
    """The node is at fault, and not the job: another node may do better."""


@dataclass(frozen=True)
class Devices:
    """Which to open. With no field set, the best at hand: a TPU, the GPUs, or the CPU."""

    tpu: bool = False
    """The job's TPU type, with no falling back."""
    virtual: int = 0
    """So many CPU devices, over all hosts."""
    addresses: Sequence[str] = ()
    """Of a slice's hosts."""
    worker: int = 0
    port: int = 0
    """Where the first host awaits the others, for an engine that runs on each."""


@dataclass(frozen=True)
class Share:
    """A host's part of each batch, and of the data."""

    host: int = 0
    hosts: int = 1
    lanes: bool = False
    """Whether the order of examples must let hosts read apart, on however many it is run."""

    def of(self, count: int) -> range:
        return range(count * self.host // self.hosts, count * (self.host + 1) // self.hosts)


@dataclass(frozen=True)
class Sizes:
    batch: int
    steps: int | None = None
    """The run's length, where it is known."""
    train_block: int = 1
    """The batches in a block."""
    test_block: int = 1


class Engine(Protocol):
    device: str
    """CPU, GPU or TPU."""
    replicas: int
    """Over all hosts."""
    share: Share
    figures: list[str]
    """What a training step returns, `loss` first."""
    validates: bool
    model: "keras.Model"

    def build(self, job: Job, spec: Spec, code: Path | None, sizes: Sizes) -> None:
        """Make the model, its optimizers' state and its steps."""

    def assign(self, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        """Gives the weights these whole values, by path, before the first step."""

    def rewind(self, weights: Weights, step: int) -> None:
        """Gives the model and its moving averages these weights, and takes the rate's schedule back to that step."""

    def place(self, arrays: Sequence[Any]) -> Block:
        """Send this host's rows of a block to its devices. It is called from another thread."""

    def train(self, block: Block, begin: int, count: int, step: int) -> np.ndarray:
        """Train on `count` batches of a block, the first as step number `step`. A row of figures for each."""

    def test(self, block: Block, count: int) -> np.ndarray:
        """The summed loss and the examples of a block's first batches, on one scale; then any task loss."""

    def evaluating(self) -> AbstractContextManager[None]:
        """Meanwhile the model has the weights that would be served, such as an optimizer's moving averages."""

    def weights(self) -> Weights:
        """A copy that later steps leave alone."""

    def gathered(self, weights: Weights) -> Iterator[tuple[str, np.ndarray]]:
        """Whole, one at a time. Every host must go through them."""

    def save(self, best: Weights) -> Callable[[Path], None]:
        """Copies the state to the host. The result, which may run in another thread, writes its part into a folder."""

    def restore(self, files: Sequence[str], fetch: Callable[[str], Path]) -> Callable[[], Weights]:
        """Fetches what it needs of a checkpoint's files. The result takes that state, and returns the best weights."""

    def agree(self, *values: int) -> list[int]:
        """The largest of each over the hosts, which wait here for each other."""

    def peak_bytes(self) -> int:
        """The most memory that one of this host's devices has held. 0 where they keep no count, like a CPU."""

    def another(self) -> "Engine":
        """One with no model yet, on the same devices. What earlier ones compiled, if they are gone, is freed."""

    def close(self) -> None:
        """Part from the other hosts, once all have done their work."""


class Tuner(Engine, Protocol):
    """An engine that takes pretrained models."""

    def read_from(self, tensors: "Tensors") -> None:
        """Where the weights' first values lie. Call it after `build`."""

    def put(self, weights: Weights | None) -> None:
        """Gives the model these weights or, for None, its first ones."""


def open_engine(job: Job, devices: Devices) -> Engine:
    import_keras(job.engine)
    return import_module(ENGINES[job.engine]).open_engine(job, devices)
