"""A job's verdict: from the bucket if it is there, else from a child process. Nothing here loads TensorFlow."""

from importlib.metadata import version
from tempfile import TemporaryDirectory

from tpuline.cloud.bucket import Bucket
from tpuline.components.check.child import Child
from tpuline.components.check.compiler import compiler_name
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.manifest import Manifest
from tpuline.job.plan import Plan
from tpuline.job.verdict import Verdict
from tpuline.trainer.spec import describe

EXAMINE = "tpuline.components.check.examine:examine"
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "-1"}


def judge(bucket: Bucket, plan: Plan, manifest: Manifest, search: bool = False) -> Verdict:
    """`search` asks for the largest batch even when the job's own fits."""
    key = layout.verdict(_name(plan, manifest))
    known = bucket.find(key, Verdict)
    if known and not (search and known.ok and known.compiler and known.largest_batch is None):
        return known.model_copy(update={"cached": True})
    # A trial that is cut short leaves its temporary files.
    with TemporaryDirectory() as scratch, Child.spawn(EXAMINE, ON_THE_CPU | {"TMPDIR": scratch}) as examiner:
        examiner.ask(bucket, plan, manifest, search)
        verdict = examiner.answer()
    verdict.tpu, verdict.batch_size = plan.job.tpu.type, plan.job.batch_size
    if not verdict.crashed:
        bucket.save(key, verdict)
    return verdict


def _name(plan: Plan, manifest: Manifest) -> str:
    """All that a verdict depends on, which the seed and the data's values are not."""
    job = plan.job
    columns = [(column.name, column.type) for column in manifest.columns]
    data = (describe(manifest), manifest.kind, manifest.features, manifest.target, columns)
    training = (job.model, job.batch_size, job.train.precision, job.train.learning_rate, job.tpu.type)
    length = job.model and job.model.build and job.train.steps
    versions = (plan.tpuline, plan.code, version("keras"), version("tensorflow"), compiler_name())
    return digest(repr((data, training, length, versions)))
