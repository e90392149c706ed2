"""The three trials of a job's model. Each builds it afresh, in a process of its own, and may raise Refusal."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import keras
import tensorflow as tf

from tpuline.cloud.accelerators import Accelerator, accelerator
from tpuline.components.check.assess import assess
from tpuline.components.check.child import Child
from tpuline.components.check.explain import explained
from tpuline.components.check.lowering import Subject, lower
from tpuline.components.check.rehearse import described_strategy, export_and_reload, first_loss_warnings
from tpuline.components.check.weights import blank_weights
from tpuline.job.manifest import Manifest
from tpuline.job.schema import Job
from tpuline.job.verdict import Verdict, size
from tpuline.trainer.loop import Loop
from tpuline.trainer.model import build_model
from tpuline.trainer.spec import Spec, describe
from tpuline.trainer.step import can_validate, clip_after_summing, test_step, train_step

REHEARSED_REPLICAS = 2
"""Each holds a copy of the weights, and more would show nothing new."""
REHEARSED_ROWS = 4
REHEARSED_BYTES = 2**30
"""The most that a rehearsal may write to the disk, or compute with."""

UNDER_STRATEGY = (
    "It fails under TPUStrategy.",
    "Write the step for one replica, and leave the strategy to tpuline. Make no variable or metric in call().",
)
IN_EXPORT = (
    "The trained model could not be exported and loaded again.",
    "Let it take any batch size, and keep every variable and table as an attribute of a layer.",
)


def job_subject(job: Job, spec: Spec, code: Path | None) -> Subject:
    """The step that the trainer gives to each replica."""
    model = build_model(job, spec, code)
    clip_after_summing(model)

    def arguments(batch: int) -> tuple[tf.TensorSpec, ...]:
        x = tf.TensorSpec((batch, *spec.input_shape), spec.input_dtype)
        return x, tf.TensorSpec((batch, *spec.target_shape), spec.target_dtype), tf.TensorSpec([], tf.int32)

    return Subject(model, partial(train_step, model), arguments, code)


def validating(training: Subject) -> Subject:
    """The same model's validation step, which also runs on the TPU, and may take other branches."""

    def arguments(batch: int) -> tuple[tf.TensorSpec, ...]:
        x, y, step = training.arguments(batch)
        return x, y, tf.TensorSpec([batch]), step

    return replace(training, step=partial(test_step, training.model), arguments=arguments)


@dataclass(frozen=True)
class Trials:
    job: Job
    manifest: Manifest
    code: Path | None
    compiler: Child | None
    search: bool

    @property
    def tpu(self) -> Accelerator:
        return accelerator(self.job.tpu.type)

    def compile(self) -> Verdict:
        spec = describe(self.manifest)
        with explained(self.code), blank_weights(self.tpu) as made:
            subject = job_subject(self.job, spec, self.code)
            verdict = assess(subject, self.tpu, self.job.batch_size, self.compiler, self.search)
            if verdict.ok and can_validate(subject.model):
                batch = self.job.batch_size // self.tpu.replicas
                lower(validating(subject), batch)
                if not made.blank and (verdict.temporary_bytes or 0) * REHEARSED_ROWS / batch < REHEARSED_BYTES:
                    verdict.warnings += first_loss_warnings(subject.model, spec, REHEARSED_ROWS)
        return verdict

    def distribute(self) -> Verdict:
        spec, replicas = describe(self.manifest), self.tpu.replicas
        cores = min(replicas, REHEARSED_REPLICAS)
        with explained(self.code, UNDER_STRATEGY), blank_weights(self.tpu):
            strategy = described_strategy(cores)
            with strategy.scope():
                loop = Loop(self._build(), strategy, spec, self.job.batch_size // replicas * cores)
            for function in filter(None, (loop.train_function, loop.test_function)):
                function.get_concrete_function()
        return Verdict(ok=True)

    def export(self) -> Verdict:
        with explained(self.code, IN_EXPORT), blank_weights(self.tpu) as made:
            model = self._build()
            if made.bytes > REHEARSED_BYTES:
                return Verdict(ok=True, unproven=[f"Export was not tried, since it would write {size(made.bytes)}."])
            export_and_reload(model, self.manifest)
        return Verdict(ok=True)

    def _build(self) -> keras.Model:
        return build_model(self.job, describe(self.manifest), self.code)
