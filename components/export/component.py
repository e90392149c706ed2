from kfp.dsl import Input, Model, Output

from tpuline.components.declare import step_component


@step_component
def export(bucket: str, plan: str, execution: str, weights: Input[Model], model: Output[Model], run: str = "") -> None:
    """Rebuild the model on the CPU, as a SavedModel that takes raw values."""
    from tpuline.components.export.step import export
    from tpuline.components.perform import as_parameter, open_run, perform
    from tpuline.job import layout

    context = open_run(bucket, plan, run, execution)
    perform(export, context)
    place = layout.output if context.plan.job.script else layout.export
    model.metadata["address"] = as_parameter(context.bucket.locate(place(context.id)))
