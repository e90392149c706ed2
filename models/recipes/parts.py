"""What the recipes share."""

from typing import Annotated, Any

import keras
import pydantic

from tpuline.models.spec import Field, Spec

Share = Annotated[float, pydantic.Field(ge=0, lt=1)]


def finish(spec: Spec, layers: list[keras.Layer], optimizer: keras.Optimizer) -> keras.Model:
    """The layers between the data's input and its output, compiled with the task's loss."""
    objective = spec.objective()
    inputs = keras.Input(spec.input_shape, dtype=spec.input_dtype)
    if len(spec.targets) > 1:
        model = keras.Model(inputs, answers(spec, keras.Sequential(layers)(inputs)))
    else:
        model = keras.Sequential([inputs, *layers, _head(spec.y)])
    model.compile(optimizer, **objective)
    return model


def answers(spec: Spec, features: keras.KerasTensor) -> Any:
    """An output for each target."""
    return keras.tree.map_structure(lambda target: _head(target)(features), spec.y)


def _head(target: Field) -> keras.Layer:
    """Under bfloat16 too, the answer keeps all its digits."""
    return keras.layers.Dense(target.size, dtype="float32")


def warm_cosine(peak: float, steps: int) -> keras.optimizers.schedules.LearningRateSchedule:
    """A rate that rises over the first twentieth of the run, then falls to a fiftieth of its peak."""
    warm = steps // 20
    return keras.optimizers.schedules.CosineDecay(
        peak / 50, steps - warm, alpha=0.02, warmup_target=float(peak), warmup_steps=warm
    )
