"""The one pipeline: convert -> check -> train -> export -> evaluate, and release whatever happens."""

from typing import Any

from google.protobuf.json_format import MessageToDict
from kfp import dsl

from tpuline.components.check.component import check
from tpuline.components.convert.component import convert
from tpuline.components.evaluate.component import evaluate
from tpuline.components.export.component import export
from tpuline.components.release.component import release
from tpuline.components.train.component import train
from tpuline.job.documents.deployment import CPUS, Deployment


@dsl.pipeline(name="tpuline")
def pipeline(bucket: str, plan: str, run: str = "", run_page: str = "") -> None:
    """Raw data to a served model on a Cloud TPU, with no TPU left running.

    Args:
        bucket: The stack's bucket, as gs://NAME.
        plan: The digest of the resolved job in that bucket.
        run: The run's id; by default, this pipeline job's id.
        run_page: For a recurring run on Kubeflow Pipelines, the address of a run's page, less its id.
    """

    def step(component: Any, cpus: int, gigabytes: int, **inputs: object) -> dsl.PipelineTask:
        task = component(bucket=bucket, plan=plan, run=run, execution=dsl.PIPELINE_JOB_ID_PLACEHOLDER, **inputs)
        # KFP's cache knows a step by its arguments alone: it would miss new data, and skip the release.
        return task.set_caching_options(False).set_cpu_limit(str(cpus)).set_memory_limit(f"{gigabytes}G")

    with dsl.ExitHandler(step(release, 2, 4)):
        converted = step(convert, CPUS, 16, run_page=run_page)
        dataset = converted.outputs["dataset"]
        with dsl.If(converted.outputs["Output"] != "unchanged", name="changed"):
            checked = step(check, CPUS, 16, dataset=dataset)
            trained = step(train, 2, 4, dataset=dataset).after(checked)
            exported = step(export, CPUS, 16, weights=trained.outputs["weights"])
            step(evaluate, CPUS, 16, model=exported.outputs["model"])


def compiled(deployment: Deployment | None = None, **defaults: str) -> dict[str, Any]:
    """The pipeline spec, with defaults for its parameters."""
    spec, convert_cpus = MessageToDict(pipeline.pipeline_spec), deployment.convert_cpus if deployment else CPUS
    executors = spec["deploymentSpec"]["executors"]
    for name, value in deployment.variables.items() if deployment else ():
        for executor in executors.values():
            executor["container"].setdefault("env", []).append({"name": name, "value": value})
    resources = executors["exec-convert"]["container"]["resources"]
    resources.update(cpuLimit=float(convert_cpus), resourceCpuLimit=str(convert_cpus))
    for name, value in defaults.items():
        spec["root"]["inputDefinitions"]["parameters"][name].update(defaultValue=value, isOptional=True)
    return spec
