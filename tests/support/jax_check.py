"""The JAX check's search, with XLA's compiler for the CPU and small limits. Call it in a process of JAX's own."""

from tpuline.job.schema import Job
from tpuline.models.tasks import task_of


def verdict_on_cpus(job: Job, manifest, limits, search=False):
    """`limits` has the bytes of a device, by generation. Other generations have none."""
    import jax

    from tpuline.components.check.jax.rehearsal import Rehearsal
    from tpuline.trainer.jax.mesh import _use_cpu
    from tpuline.trainer.jax.program import build_deferred

    _use_cpu(8)
    spec = task_of(manifest).spec

    def slices(tpu):
        return jax.devices()[: tpu.replicas], limits.get(tpu.generation, 0)

    return Rehearsal(job, spec, build_deferred(job, spec, None), slices).verdict(search)
