"""The export step: rebuild the model on the CPU from its weights, so that nothing of the TPU is saved."""

import tempfile
from pathlib import Path

from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.trainer.lean import import_keras


def export(run: Run) -> str:
    job = run.plan.job
    if job.script:
        return "nothing to do: a script saves its own model"

    import_keras()
    from tpuline.components.export.saved_model import write_export
    from tpuline.trainer.code import open_code
    from tpuline.trainer.model import build_model, load_weights
    from tpuline.trainer.spec import describe
    from tpuline.trainer.usercode import blame

    manifest, code = run.manifest(), open_code(run.bucket, run.plan)
    # The weights are float32 whatever trained them, and a CPU is slow at bfloat16.
    job = job.model_copy(update={"train": job.train.model_copy(update={"precision": "float32"})})
    with tempfile.TemporaryDirectory() as scratch, blame(code):
        weights, folder = Path(scratch, "weights.npz"), Path(scratch, "export")
        run.bucket.download(layout.weights(run.id), weights)
        model = build_model(job, describe(manifest), code)
        load_weights(model, weights)
        write_export(model, manifest, folder, job.data)
        # What an earlier, interrupted export left must not mix with this one.
        run.bucket.delete_folder(layout.export(run.id))
        run.bucket.upload_folder(folder, layout.export(run.id))
        return f"a SavedModel and {next(folder.glob('model.*')).name}"
