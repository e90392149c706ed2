"""What a script left, as a model version. Its figures are its own."""

import math
import re
from pathlib import Path

from tpuline.components.evaluate.publish import publish
from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.documents.card import SAVED_MODEL
from tpuline.job.documents.record import Evaluation
from tpuline.job.documents.registry import Version
from tpuline.job.errors import TpulineError
from tpuline.job.script import BESIDE_CODE, METRICS, reported_metrics
from tpuline.serving.promotion import gate
from tpuline.serving.promotion.gate import Decision
from tpuline.serving.registry.versions import can_answer

NO_MODEL = re.compile(r"[./](log|out|err|csv|png|jpg|html|md)$|log\.txt$|\.tfevents\.")


def evaluate_script(run: Run, scratch: Path) -> str:
    bucket, job, output = run.bucket, run.plan.job, layout.output(run.id)
    keys, reported = [entry.key for entry in bucket.entries(output)], f"{output}/{METRICS}"
    if reported not in keys:
        return f"no version: for one, the script must write a model and {METRICS} to $TPULINE_OUTPUT"
    evaluation = Evaluation(metrics=reported_metrics(bucket.read(reported), bucket.locate(reported)))
    run.note(evaluation=evaluation)
    if all(key == reported or NO_MODEL.search(key) for key in keys):
        return f"no version: there is no model beside {METRICS}"
    # One beside the code may be a download.
    own = [key for key in keys if not key.startswith(f"{output}/{BESIDE_CODE}/")]
    saved_model = min((key.rpartition("/")[0] for key in own if key.endswith(f"/{SAVED_MODEL}")), key=len, default=None)

    def judge(current: Version | None) -> Decision:
        if not all(map(math.isfinite, evaluation.metrics.values())):
            return Decision(False, f"{METRICS} holds a figure that is not finite")
        if current is None:
            return Decision(True, "it is the first version")
        if not saved_model and can_answer(bucket, job.name, current.version):
            return Decision(False, f"it has no SavedModel, so it could not be served as version {current.version} is")
        # Only the job's `data` can show that there is new data. Without it, a tolerance has to be asked for.
        rules, dataset = job.gate, run.record().dataset
        tolerance = rules.tolerance if not dataset else 0 if dataset == current.dataset else rules.on_new_data
        return gate.as_reported(evaluation.metrics, current.metrics, current.version, tolerance or 0, rules.metric)

    bucket.download_folder(saved_model or output, scratch)
    if saved_model:
        _load(scratch, bucket.locate(saved_model))
    publish(run, scratch, evaluation, judge)
    return "metrics as the script reports them"


def _load(folder: Path, place: str) -> None:
    import tensorflow as tf

    try:
        tf.saved_model.load(str(folder))
    except Exception as error:  # TensorFlow answers damage with errors of many types.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].replace(str(folder), place)[:500]
        raise TpulineError(
            f"The SavedModel in {place} does not load, so it makes no version: {cause}\n"
            "Have the script save it whole, for the CPU. The output stays where it is."
        ) from None
