"""What the recipes share."""

from typing import Annotated

import keras
from pydantic import Field

from tpuline.job.errors import BadInput
from tpuline.trainer.spec import Spec

Share = Annotated[float, Field(ge=0, lt=1)]


def finish(spec: Spec, layers: list[keras.Layer], optimizer: keras.Optimizer) -> keras.Model:
    """The layers between the data's input and its output, compiled with the task's loss."""
    if spec.task == "unlabelled":
        raise BadInput("This recipe needs something to predict. Set data.target, or put images in one folder a class.")
    inputs = keras.Input(spec.input_shape, dtype=spec.input_dtype)
    # Under bfloat16 too, the answer keeps all its digits.
    model = keras.Sequential([inputs, *layers, keras.layers.Dense(spec.outputs, dtype="float32")])
    if spec.task == "regression":
        model.compile(optimizer, "mean_squared_error")
    else:
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    return model


def warm_cosine(peak: float, steps: int) -> keras.optimizers.schedules.LearningRateSchedule:
    """A rate that rises over the first twentieth of the run, then falls to a fiftieth of its peak."""
    warm = steps // 20
    return keras.optimizers.schedules.CosineDecay(
        peak / 50, steps - warm, alpha=0.02, warmup_target=float(peak), warmup_steps=warm
    )
