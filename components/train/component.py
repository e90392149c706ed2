from kfp.dsl import Dataset, Input, Model, Output

from tpuline.components.declare import step_component


@step_component
def train(
    bucket: str, plan: str, execution: str, dataset: Input[Dataset], weights: Output[Model], run: str = ""
) -> None:
    """Lease a TPU, train on it, recover from its loss, and give it back."""
    from tpuline.components.perform import as_parameter, open_run, perform
    from tpuline.components.train.step import train
    from tpuline.job import layout

    context = open_run(bucket, plan, run, execution)
    receipt = perform(train, context).receipt
    place = layout.output if context.plan.job.script else layout.weights
    weights.metadata["address"] = as_parameter(context.bucket.locate(place(context.id)))
    weights.metadata.update(device=receipt.device, steps=receipt.steps, estimated_usd=receipt.usd)
