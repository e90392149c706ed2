from kfp.dsl import Input, Metrics, Model, Output

from tpuline.components.declare import step_component


@step_component
def evaluate(
    bucket: str, plan: str, execution: str, model: Input[Model], scores: Output[Metrics], run: str = ""
) -> None:
    """Score the SavedModel on the test split, keep it as a version, and promote it if it passes the gate."""
    import math

    from tpuline.components.evaluate.step import evaluate
    from tpuline.components.perform import open_run, perform

    evaluation = perform(evaluate, open_run(bucket, plan, run, execution)).evaluation
    baseline = {f"baseline_{name}": value for name, value in evaluation.baseline.items()}
    for name, value in (evaluation.metrics | baseline).items():
        if math.isfinite(value):  # KFP would write a bare NaN, which its launcher cannot read.
            scores.log_metric(name, value)
