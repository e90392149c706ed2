"""Compiles the JAX engine's own loops for the whole slice, with no large weight in memory."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import keras
from jax.sharding import AbstractMesh

from tpuline.cloud.accelerators import Accelerator, accelerator
from tpuline.components.check import hlo, libtpu
from tpuline.components.check.assess import NO_COMPILER, NOT_MEASURED, NOT_RUN, largest_tensors, model_warnings
from tpuline.components.check.compiler import Compilation, Probe, compiler_name, largest_size
from tpuline.components.check.disk import disk_for
from tpuline.components.check.explain import explain_compilation, explained
from tpuline.components.check.jax.fitting import Fitting, Setup
from tpuline.components.check.space import check_rankable
from tpuline.job.pretrained import Snapshot
from tpuline.job.schema import Job
from tpuline.job.verdict import Disk, Problem, StepCost, Verdict, size
from tpuline.models.pretrained.backbone import check_weights, open_tensors
from tpuline.models.spec import Spec
from tpuline.models.task_loss import task_loss_for
from tpuline.trainer.blocks import MAX_BATCHES, capacity
from tpuline.trainer.engine import Sizes
from tpuline.trainer.jax.mesh import AXIS, mesh_of
from tpuline.trainer.jax.program import Program, build_deferred
from tpuline.trainer.step import can_validate

Slice = Callable[[Accelerator], tuple[list[jax.Device], int]]
"""A type's devices, and the bytes that each has."""


def assess_job(job: Job, spec: Spec, code: Path | None, search: bool, base: Path | None = None) -> Verdict:
    """Raises Refusal. `search` asks for the largest batch. `base` holds a pretrained model's weights."""
    slices = libtpu.described_slice if compiler_name() and not job.machine else None
    with explained(code):
        model = build_deferred(job, spec, code, checked=bool(job.model and job.model.build))
        if spec.pretrained and base:
            check_weights(model, spec.pretrained, open_tensors(spec.pretrained, base))
        check_rankable(job, model)
        verdict = Rehearsal(job, spec, model, slices).verdict(search)
    if spec.pretrained:
        verdict.disk = _disk(model, spec.pretrained, accelerator(job.rented.type).hosts)
    return verdict


def _disk(model: keras.Model, snapshot: Snapshot, hosts: int) -> Disk:
    touched = {weight.path.partition("/")[0] for weight in model.trainable_weights}
    groups = model.weights, model.trainable_weights, [weight for weight in model.weights if weight.path in touched]
    weights, trained, changed = (sum(math.prod(weight.shape) for weight in group) for group in groups)
    return disk_for(weights, trained, changed, snapshot.stored_bytes, hosts)


class Rehearsal:
    """With no `slices` there is no compiler: the step is lowered, and only its state is weighed."""

    def __init__(self, job: Job, spec: Spec, model: keras.Model, slices: Slice | None) -> None:
        self.job, self.spec, self.model, self.slices = job, spec, model, slices
        self.platforms = ("cpu",) if job.machine else ("tpu",)
        self.lowered = functools.lru_cache(1)(self._lowered)
        self.fitting = Fitting(self._state_bytes, functools.cache(self._compile))

    def verdict(self, search: bool) -> Verdict:
        settings, tpu = self.job.train, accelerator(self.job.rented.type)
        setup = Setup(tpu, self.job.batch_size, settings.shard == "weights", settings.remat, settings.accumulate)
        if settings.shard in (None, "auto"):
            # With no count of the gradients and activations, they are left half of the memory.
            crowded = not self.slices and 2 * self._state_bytes(setup) > tpu.hbm_bytes and tpu.replicas > 1
            setup = replace(setup, shard=True) if crowded else self.fitting.automatic(setup)
        module = hlo.parse(self.lowered(setup).compiler_ir("hlo").as_serialized_hlo_module_proto())
        compiled = self.fitting.measure(setup)
        verdict = Verdict(
            ok=compiled.fits,
            shard="weights" if setup.shard else "none",
            work=self._work(setup, module),
            unproven=[NOT_RUN] if self.slices else [NOT_RUN, NO_COMPILER],
        )
        if tpu.machine:
            verdict.unproven = [NOT_MEASURED.format(tpu.name)]
        if self.slices:
            verdict.hbm_bytes, verdict.hbm_limit = compiled.needed, compiled.limit
            verdict.compiler, verdict.temporary_bytes = compiler_name(), compiled.temporary
        if compiled.too_large:
            verdict.problems = [self._too_large(setup, compiled, verdict)]
        elif compiled.error:
            verdict.problems = [explain_compilation(compiled.error, "the training step")]
        else:
            if can_validate(self.model):
                self._program(setup).test_loop(task_loss_for(self.job, self.model, self.spec)).lower(
                    lowering_platforms=self.platforms
                )
            verdict.tensors = largest_tensors(hlo.parse(compiled.program), self.model) if compiled.program else []
        if search and self.slices and compiled.needed:
            verdict.largest_batch = self._largest_batch(setup)
        verdict.warnings += model_warnings(self.model, module, verdict, tpu)
        return verdict

    def _program(self, setup: Setup, described: bool = True) -> Program:
        mesh = (
            mesh_of(self.slices(setup.tpu)[0])
            if self.slices and described
            else AbstractMesh((setup.tpu.replicas,), (AXIS,))
        )
        settings = self.job.train.model_copy(update={"remat": setup.remat, "accumulate": setup.accumulate})
        block = capacity(self.spec, setup.batch, MAX_BATCHES)
        return Program(self.model, settings, self.spec, Sizes(setup.batch, None, block, block), mesh, setup.shard)

    def _lowered(self, setup: Setup) -> jax.stages.Lowered:
        return self._program(setup).train_loop().lower(lowering_platforms=None if self.slices else self.platforms)

    def _state_bytes(self, setup: Setup) -> int:
        state = self._program(setup, described=False).state.values()
        return sum(math.prod(each.sharding.shard_shape(each.shape)) * each.dtype.itemsize for each in state)

    def _compile(self, setup: Setup) -> Compilation:
        if not self.slices:
            return Compilation(setup.tpu.hbm_bytes, None)
        lowered = self.lowered(setup)
        return libtpu.measure(lambda: lowered.compile().runtime_executable(), self.slices(setup.tpu)[1])

    def _work(self, setup: Setup, module: Any) -> StepCost:
        whole, replicas = hlo.step_cost(module), setup.tpu.replicas
        share = {"flops": whole.flops / replicas, "product_bytes": whole.product_bytes // replicas}
        return whole.model_copy(update=share | {"state_bytes": self._state_bytes(replace(setup, shard=False))})

    def _too_large(self, setup: Setup, compiled: Compilation, verdict: Verdict) -> Problem:
        """Without a compiler nothing is known to fit, so no type is named."""
        assert compiled.needed
        fixes = []
        if thrifty := self.fitting.settings(setup):
            lead = "It fits with" if self.slices else "Try"
            fixes.append(f"{lead} {' and '.join(thrifty.changes_from(setup))}.")
        if self.slices:
            verdict.fits_on = self.fitting.types(setup, may_shard=self.job.train.shard != "none")
        if verdict.fits_on:
            fixes.append(f"As it is, it fits on tpu.type {' or '.join(verdict.fits_on)}.")
        return Problem(
            where="the training step",
            why=f"It needs at least {size(compiled.needed)} of memory on each device, of which the weights and the "
            f"optimizer's state take {size(self._state_bytes(setup))}. {setup.tpu.name} has {size(compiled.limit)}.",
            fix=" ".join(fixes) or "Make the model smaller, or take a larger slice and a batch that it divides.",
            too_large=True,
        )

    def _largest_batch(self, setup: Setup) -> int:
        unit = setup.tpu.replicas * setup.accumulate

        def probe(rows: int) -> Probe:
            compiled = self.fitting.measure(replace(setup, batch=rows * unit))
            return compiled.fits, compiled.needed and compiled.needed / compiled.limit

        return unit * largest_size(probe, setup.batch // unit)
