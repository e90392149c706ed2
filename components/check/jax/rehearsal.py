"""Lowers the JAX engine's own loops for the whole slice, with no large weight in memory."""

import math
from pathlib import Path

import jax
import keras
from jax.sharding import AbstractMesh

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.components.check.assess import assess
from tpuline.components.check.disk import disk_for
from tpuline.components.check.explain import explained
from tpuline.components.check.jax.lowering import lower
from tpuline.components.check.memory import hlo
from tpuline.components.check.memory.compiler import Compiler
from tpuline.components.check.memory.fitting import Fitting, Setup
from tpuline.components.check.space import check_rankable
from tpuline.job.documents.verdict import Disk, Verdict
from tpuline.job.pretrained import Snapshot
from tpuline.job.schema import Job
from tpuline.models.pretrained.backbone import check_weights, open_tensors
from tpuline.models.spec import Spec
from tpuline.models.task_loss import task_loss_for
from tpuline.trainer.batches import train_batch
from tpuline.trainer.blocks import MAX_BATCHES, capacity
from tpuline.trainer.engine import Sizes
from tpuline.trainer.jax.mesh import AXIS
from tpuline.trainer.jax.program import Program, build_deferred
from tpuline.trainer.step import can_validate


def assess_job(
    job: Job, spec: Spec, code: Path | None, compiler: Compiler, search: bool, base: Path | None = None
) -> Verdict:
    """Raises Refusal. `search` asks for the largest batch. `base` holds a pretrained model's weights."""
    settings, tpu = job.train, accelerator(job.rented.type)
    setup = Setup(tpu, job.batch_size, settings.shard == "weights", settings.remat, settings.accumulate)
    with explained(code):
        model = build_deferred(job, spec, code, checked=bool(job.model and job.model.build))
        if spec.pretrained and base:
            check_weights(model, spec.pretrained, open_tensors(spec.pretrained, base))
        check_rankable(job, model)
        loops = Loops(job, spec, model, code)
        fitting = Fitting(loops, compiler)
        if settings.shard in (None, "auto"):
            setup = fitting.automatic(setup)
        module = hlo.parse(loops.training(setup).compiler_ir("hlo").as_serialized_hlo_module_proto())
        if can_validate(model):
            loops.validation(setup)
        verdict = assess(model, module, fitting, setup, search, may_shard=settings.shard != "none")
    verdict.shard = "weights" if setup.shard else "none"
    if spec.pretrained:
        verdict.disk = _disk(model, spec.pretrained, tpu.hosts)
    return verdict


def _disk(model: keras.Model, snapshot: Snapshot, hosts: int) -> Disk:
    touched = {weight.path.partition("/")[0] for weight in model.trainable_weights}
    groups = model.weights, model.trainable_weights, [weight for weight in model.weights if weight.path in touched]
    weights, trained, changed = (sum(math.prod(weight.shape) for weight in group) for group in groups)
    return disk_for(weights, trained, changed, snapshot.stored_bytes, hosts)


class Loops:
    engine = "jax"
    accumulates = True

    def __init__(self, job: Job, spec: Spec, model: keras.Model, code: Path | None) -> None:
        self.job, self.spec, self.model, self.code = job, spec, model, code
        self._newest: dict[Setup, jax.stages.Lowered] = {}

    def training(self, setup: Setup) -> jax.stages.Lowered:
        if setup not in self._newest:
            self._newest = {setup: lower(self._program(setup).train_loop(), setup.tpu, self.model, self.code)}
        return self._newest[setup]

    def validation(self, setup: Setup) -> jax.stages.Lowered:
        loop = self._program(setup).test_loop(task_loss_for(self.job, self.model, self.spec))
        return lower(loop, setup.tpu, self.model, self.code)

    def program(self, setup: Setup) -> str:
        return self.training(setup).as_text(debug_info=True)

    def weight_bytes(self, setup: Setup) -> int:
        state = self._program(setup).state.values()
        return sum(math.prod(each.sharding.shard_shape(each.shape)) * each.dtype.itemsize for each in state)

    def batch_bytes(self, setup: Setup) -> int:
        batch = train_batch(self.spec, self.job.train, jax.ShapeDtypeStruct, setup.rows)
        return sum(each.size * each.dtype.itemsize for each in jax.tree.leaves(batch))

    def _program(self, setup: Setup) -> Program:
        settings = self.job.train.model_copy(update={"remat": setup.remat, "accumulate": setup.accumulate})
        block = capacity(self.spec, setup.batch, MAX_BATCHES)
        mesh = AbstractMesh((setup.tpu.replicas,), (AXIS,))
        return Program(self.model, settings, self.spec, Sizes(setup.batch, None, block, block), mesh, setup.shard)
