"""The export step: rebuild the model on the CPU from its weights, so that nothing of the TPU is saved."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from tpuline.cloud.processes import environment
from tpuline.cloud.secrets import read_secrets
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.documents.card import HELD_OUT
from tpuline.job.documents.manifest import Manifest
from tpuline.job.pretrained import TOKENIZER_FILES, Snapshot
from tpuline.models.lean import import_keras
from tpuline.trainer.cache import cached_pretrained

if TYPE_CHECKING:
    import keras


def export(run: Run) -> str:
    job = run.trained_job()
    if job.script:
        return "nothing to do: a script saves its own model"

    manifest = run.model_manifest().model_copy(update={"parent": None})  # The weights are the run's own by now.
    if manifest.pretrained and manifest.task == "next_token":
        return _export_language_model(run, manifest, cached_pretrained(run.bucket, manifest.pretrained))

    import_keras()
    from tpuline.models.build import build_model
    from tpuline.models.tasks import task_of, task_of_model
    from tpuline.models.usercode import blame
    from tpuline.models.weights import load_weights
    from tpuline.serving.saved_model import refuse_secrets, write_export
    from tpuline.trainer.code import open_code

    code = open_code(run.bucket, run.plan)
    # The weights are float32 whatever trained them, and a CPU is slow at bfloat16.
    job = job.model_copy(update={"train": job.train.model_copy(update={"precision": "float32"})})
    job.model = job.model and job.model.model_copy(update={"lora": None})  # Adapters are merged.
    secrets = read_secrets(run.bucket, job.secrets)
    with tempfile.TemporaryDirectory() as scratch, environment(**secrets), blame(code):
        weights, folder = Path(scratch, "weights.npz"), Path(scratch, "export")
        run.bucket.download(layout.weights(run.id), weights)
        model = build_model(job, task_of(manifest).spec, code)
        if manifest.pretrained:
            _load_tuned(model, manifest.pretrained, cached_pretrained(run.bucket, manifest.pretrained), weights, folder)
        else:
            load_weights(model, weights)
        if refit := run.bucket.exists(layout.refit_weights(run.id)):
            write_export(model, manifest, folder / HELD_OUT, job.data)
            run.bucket.download(layout.refit_weights(run.id), weights)
            load_weights(model, weights)
        write_export(model, manifest, folder, job.data)
        refuse_secrets(folder)
        for name, content in task_of_model(manifest, model).output_files(model, job.train.seed).items():
            run.bucket.write(f"{layout.output(run.id)}/{name}", content)
        # What an earlier, interrupted export left must not mix with this one.
        run.bucket.delete_folder(layout.export(run.id))
        run.bucket.upload_folder(folder, layout.export(run.id))
        files = ", ".join(sorted(file.name for file in folder.glob("model.*")))
        return f"a SavedModel and {files}{', refit on the newest rows' * refit}"


def _export_language_model(run: Run, manifest: Manifest, base: Path) -> str:
    from tpuline.serving.hugging_face import write_folder

    with tempfile.TemporaryDirectory() as scratch:
        run.bucket.download(layout.weights(run.id), weights := Path(scratch, "weights.npz"))
        run.bucket.delete_folder(layout.export(run.id))
        write_folder(run.bucket, layout.export(run.id), manifest, run.plan.job.data, base, weights)
    return "a Hugging Face folder"


def _load_tuned(model: "keras.Model", snapshot: Snapshot, base: Path, weights: Path, folder: Path) -> None:
    """Also puts the tokenizer in the export's folder."""
    from tpuline.models.pretrained.backbone import open_tensors, tuned_weights
    from tpuline.models.weights import assign, by_path

    assign(by_path(model.weights), tuned_weights(model, open_tensors(snapshot, base), weights))
    folder.mkdir()
    for name in set(snapshot.files) & set(TOKENIZER_FILES):
        shutil.copyfile(base / name, folder / name)
