"""Tries out, on this machine, what a run would otherwise first do on a rented node, or after it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend import Variable
from tensorflow.python.client.session import _DeviceAttributes
from tensorflow.python.tpu.tpu_system_metadata import TPUSystemMetadata

from tpuline.cloud.catalog.accelerators import Accelerator, accelerator, alternatives
from tpuline.cloud.secrets import from_variables
from tpuline.cloud.storage.bucket import Bucket
from tpuline.components.check.assess import assess
from tpuline.components.check.explain import explained
from tpuline.components.check.memory import hlo
from tpuline.components.check.memory.compiler import Compiler
from tpuline.components.check.memory.fitting import Fitting, Setup
from tpuline.components.check.space import check_rankable
from tpuline.components.check.tensorflow.lowering import Step, bytes_of, lower
from tpuline.job.documents.card import CARD
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.verdict import Verdict, size
from tpuline.job.problem import Problem, Refusal
from tpuline.job.schema import Job
from tpuline.models.build import build_model
from tpuline.models.patching import replaced
from tpuline.models.sanity.outputs import check_outputs
from tpuline.models.spec import Field, Spec
from tpuline.models.tasks import task_of
from tpuline.serving.saved_model import refuse_secrets, write_export
from tpuline.serving.score import rehearse_score
from tpuline.trainer.batches import test_batch, train_batch
from tpuline.trainer.engine import Sizes
from tpuline.trainer.step import can_validate
from tpuline.trainer.tensorflow.engine import TensorFlowEngine
from tpuline.trainer.tensorflow.step import adapt, test_step, train_step
from tpuline.trainer.tensorflow.strategy import mirrored_strategy

REHEARSED_REPLICAS = 2
"""Each holds a copy of the weights, and more would show nothing new."""
REHEARSED_ROWS = 4
REHEARSED_BYTES = 2**30
"""The most that a rehearsal may write to the disk, or compute with."""

OP_BY_OP = "XLA cannot compile it, so the step runs op by op: slower."
UNDER_STRATEGY = (
    "It fails under {}.",
    "Write the step for one replica, and leave the strategy to tpuline. Make no variable or metric in call().",
)
IN_EXPORT = (
    "The trained model could not be exported and loaded again.",
    "Let it take any batch size, and keep every variable and table as an attribute of a layer.",
)
IN_SCORING = (
    "The export could not be scored on test examples.",
    "Let the model take any batch size, one too, and answer with a row for each example.",
)
HOST = "/job:localhost/replica:0/task:0"
NUMBER = tf.TensorSpec([], tf.int32)
FILLED_BYTES = 2**27
"""So much of a model gets its real first values."""
SMALL_BYTES = 2**20


def training_step(job: Job, spec: Spec, code: Path | None) -> Step:
    """The step that the trainer gives to each replica."""
    tf.config.experimental.enable_tensor_float_32_execution(job.train.precision != "highest")
    model = build_model(job, spec, code, checked=bool(job.model and job.model.build))
    check_rankable(job, model)
    adapt(model)

    def step(accumulate: int, batch: list[Any], number: tf.Tensor) -> Any:
        return train_step(model, job.train.model_copy(update={"accumulate": accumulate}), batch, number)

    def arguments(rows: int) -> tuple[Any, ...]:
        return train_batch(spec, job.train, tf.TensorSpec, rows), NUMBER

    return Step(model, step, arguments, code, accumulates=True)


def validation_step(training: Step, job: Job, spec: Spec) -> Step:
    """The same model's validation step, which also runs on the TPU, and may take other branches."""

    def step(_: int, batch: list[Any], number: tf.Tensor) -> Any:
        return test_step(training.model, batch, number)

    def arguments(rows: int) -> tuple[Any, ...]:
        return test_batch(spec, job.train, tf.TensorSpec, rows), NUMBER

    return replace(training, function=step, arguments=arguments)


@dataclass(frozen=True)
class Rehearsal:
    """The stages of a job's check. Each builds the model afresh, in a process of its own, and may raise Refusal."""

    job: Job
    bucket: Bucket
    manifest: Manifest
    code: Path | None
    compiler: Compiler | None
    """None for a job on JAX, which only exports and scores here."""
    search: bool
    folder: Path
    """For the export."""

    @property
    def tpu(self) -> Accelerator:
        return accelerator(self.job.rented.type)

    def compile(self) -> Verdict:
        assert self.compiler
        spec = task_of(self.manifest).spec
        setup = Setup(self.tpu, self.job.batch_size, accumulate=self.job.train.accumulate)
        with explained(self.code), blank_weights(self.tpu) as allocated:
            step = training_step(self.job, spec, self.code)
            module, without_xla = None, []
            try:
                module = hlo.parse(step.program(setup))
            except Refusal as refusal:
                if not self.tpu.machine:  # A GPU or a CPU can do without XLA.
                    raise
                without_xla = [found.model_copy(update={"why": OP_BY_OP}) for found in refusal.problems]
            verdict = assess(step.model, module, Fitting(step, self.compiler), setup, self.search)
            verdict.warnings += without_xla
            if verdict.ok and can_validate(step.model):
                if not self.tpu.machine:
                    lower(validation_step(step, self.job, spec), setup.rows)
                if not allocated.blank and self._runs_here(verdict):
                    verdict.warnings += first_loss_warnings(step.model, spec, REHEARSED_ROWS)
        return verdict

    def distribute(self) -> Verdict:
        spec, replicas = task_of(self.manifest).spec, self.tpu.replicas
        cores = min(replicas, REHEARSED_REPLICAS)
        name, strategy = (
            ("MirroredStrategy", mirrored_strategy) if self.tpu.machine else ("TPUStrategy", described_strategy)
        )
        with explained(self.code, (UNDER_STRATEGY[0].format(name), UNDER_STRATEGY[1])), blank_weights(self.tpu):
            engine = TensorFlowEngine(strategy(cores))
            engine.build(self.job, spec, self.code, Sizes(self.job.batch_size // replicas * cores))
        return Verdict(ok=True)

    def export(self) -> Verdict:
        with explained(self.code, IN_EXPORT), blank_weights(self.tpu) as allocated:
            model = self._build()
            if allocated.bytes > REHEARSED_BYTES:
                return Verdict(ok=True, unproven=[too_large_to_export(allocated.bytes)])
            write_export(model, self.manifest, self.folder)
            if not (self.job.model and self.job.model.recipe):  # A recipe's always loads, and a wide one slowly.
                tf.saved_model.load(str(self.folder))
        from_variables(self.job.secrets)  # This process has not yet read them.
        refuse_secrets(self.folder)
        return Verdict(ok=True)

    def score(self, compiled: Verdict) -> Verdict:
        """Runs the model, so it follows the other stages: they show whether this machine can."""
        if not (self.folder / CARD).exists() or not self._runs_here(compiled):
            return Verdict(ok=True, unproven=["The model is too large to run here, so its outputs were not tried."])
        with explained(self.code):
            warnings = check_outputs(self._build(), task_of(self.manifest).spec)
        with explained(self.code, IN_SCORING):
            rehearse_score(self.folder, self.bucket, self.manifest, REHEARSED_ROWS)
        return Verdict(ok=True, warnings=warnings)

    def _runs_here(self, compiled: Verdict) -> bool:
        batch = self.job.batch_size // self.tpu.replicas
        return (compiled.temporary_bytes or 0) * REHEARSED_ROWS / batch < REHEARSED_BYTES

    def _build(self) -> keras.Model:
        return build_model(self.job, task_of(self.manifest).spec, self.code)


def too_large_to_export(count: int) -> str:
    return f"Export was not tried, since it would write {size(count)}."


def described_strategy(cores: int) -> tf.distribute.TPUStrategy:
    """A real TPUStrategy with no TPU. Nothing can run under it, but variables are placed and steps traced as on one."""

    class Described(tf.distribute.cluster_resolver.TPUClusterResolver):
        def get_tpu_system_metadata(self) -> TPUSystemMetadata:
            devices = [_DeviceAttributes(f"{HOST}/device:TPU:{core}", "TPU", 0, 0) for core in range(cores)]
            return TPUSystemMetadata(
                cores, 1, cores, None, [*devices, _DeviceAttributes(f"{HOST}/device:CPU:0", "CPU", 0, 0)]
            )

    tf.config.set_soft_device_placement(True)
    strategy = tf.distribute.TPUStrategy(Described("local"))
    strategy._enable_packed_variable_in_eager_mode = False
    return strategy


def first_loss_warnings(model: keras.Model, spec: Spec, rows: int) -> list[Problem]:
    """Only a warning, since the batch is made up: a verdict does not depend on the data's values."""
    random = np.random.default_rng(0)

    def made_up(field: Field) -> tf.Tensor:
        return tf.cast(random.uniform(0, field.size, (rows, *field.shape)), field.dtype)

    try:
        logs = model.test_step(keras.tree.map_structure(made_up, (spec.x, spec.y)))
    except (ValueError, tf.errors.OpError):  # The model may refuse made-up values, or this number of rows.
        return []
    if all(np.isfinite(np.asarray(value, float)).all() for name, value in logs.items() if "loss" in name):
        return []
    return [
        Problem(
            where="the loss",
            why="It is NaN or infinite on a made-up batch, before any training. A run stops at the first such loss.",
            fix="Compute it in float32, and keep logarithms, roots and divisions away from zero.",
        )
    ]


@dataclass
class Allocated:
    bytes: int = 0
    blank: bool = False
    """Some weights hold no meaningful values."""


@contextmanager
def blank_weights(tpu: Accelerator) -> Iterator[Allocated]:
    """Leaves a large model's weights unwritten, so that they take addresses and no memory.

    Those that the TPU could not hold are made too, to be counted. Raises Refusal at the first that no type holds, or
    for which this machine has no addresses either.
    """
    allocated = Allocated()
    initialize = Variable._initialize_with_initializer
    most = max(each.usable_bytes for each in (tpu, *alternatives(tpu, "tensorflow")))

    def sparingly(variable: keras.Variable, initializer: Callable[..., Any]) -> None:
        wanted = bytes_of([variable])
        allocated.bytes += wanted
        if allocated.bytes > FILLED_BYTES and wanted > SMALL_BYTES:
            allocated.blank, initializer = True, lambda shape, dtype: tf.raw_ops.Empty(shape=shape, dtype=dtype)
        if allocated.bytes <= tpu.usable_bytes:
            return initialize(variable, initializer)
        if allocated.bytes <= most:
            with suppress(tf.errors.ResourceExhaustedError):
                return initialize(variable, initializer)
        raise Refusal([_too_heavy(variable, allocated.bytes, tpu)])

    with replaced(Variable, "_initialize_with_initializer", sparingly):
        yield allocated


def _too_heavy(variable: keras.Variable, total: int, tpu: Accelerator) -> Problem:
    return Problem(
        where=f"weight '{variable.path}', of shape {tuple(variable.shape)}",
        why=f"The weights and the optimizer's state need at least {size(total)} of memory. Each core holds them "
        f"all, and {tpu.name} has {size(tpu.usable_bytes)}.",
        fix="Make the model smaller, take a type with more memory, or shard it over a slice with train.shard: auto. "
        "No batch size helps.",
        too_large=True,
    )
