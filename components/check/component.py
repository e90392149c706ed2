from kfp.dsl import Dataset, Input, Metrics, Output

from tpuline.components.declare import step_component


@step_component
def check(bucket: str, plan: str, execution: str, dataset: Input[Dataset], fit: Output[Metrics], run: str = "") -> None:
    """Fail unless the training step compiles for the job's TPU and fits its memory."""
    from tpuline.components.check.step import check
    from tpuline.components.perform import open_run, perform

    verdict = perform(check, open_run(bucket, plan, run, execution)).verdict
    if verdict and verdict.hbm_bytes:
        fit.log_metric("estimated_hbm_bytes" if verdict.estimated else "hbm_bytes", verdict.hbm_bytes)
