"""The next steps of each series of a panel, with a band where the model gives quantiles."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tpuline.data.series.windows import FUTURE, shape_of
from tpuline.job.documents.card import Card
from tpuline.models.preprocessing.window_fields import WindowFields, never_negative
from tpuline.models.spec import Field, Spec
from tpuline.models.tasks.base import Answer, Arrays, Examples, Request, Served, Task
from tpuline.models.tasks.forecast_errors import METRICS, Errors, window_terms
from tpuline.models.tasks.scores import Scores
from tpuline.models.tasks.totals import Outcomes

if TYPE_CHECKING:
    import keras

    from tpuline.data.prediction.queries import Queries
    from tpuline.models.preprocessing.preprocess import Raw
    from tpuline.models.preprocessing.signatures import Signature


class Horizon(Task):
    """The model answers in each window's own scale, from that window's level."""

    name = "regression"

    def fits(self) -> bool:
        return self.manifest.panel is not None

    @property
    def learned(self) -> list[str]:
        return self.manifest.targets

    @property
    def metrics(self) -> list[str]:
        targets = self.manifest.targets if self.manifest.further_targets else []
        return [*METRICS, *(f"{name}.{metric}" for name in targets for metric in METRICS)]

    @cached_property
    def fields(self) -> WindowFields:
        return WindowFields(self.manifest)

    @cached_property
    def spec(self) -> Spec:
        return replace(super().spec, horizon=self.fields.horizon)

    @cached_property
    def preprocessor(self) -> Any:
        from tpuline.models.preprocessing.windows import WindowPreprocessor

        return WindowPreprocessor(self.fields)

    def input_fields(self) -> dict[str, Field]:
        return self.fields.inputs

    def input_blocks(self) -> list[int]:
        return [] if self.manifest.named else self.fields.widths

    def target_fields(self) -> dict[str, Field]:
        return self.fields.targets

    def targets(self, encoded: Arrays, truth: Any) -> Arrays:
        """Still raw: the preprocessor scales them together with their windows."""
        return {FUTURE: encoded[FUTURE]}

    def objective(self) -> dict[str, Any]:
        names = self.fields.targets
        return {"loss": dict.fromkeys(names, "mean_squared_error") if len(names) > 1 else "mean_squared_error"}

    def signatures(self, model: "keras.Model") -> dict[str, "Signature"]:
        import tensorflow as tf

        from tpuline.models.horizons import quantiles_of
        from tpuline.models.preprocessing.signatures import Forward

        levels, names, windows = quantiles_of(model), self.manifest.targets, self.preprocessor
        shape = [-1, len(levels) or 1, self.fields.horizon]

        def answer(raw: "Raw") -> dict[str, tf.Tensor]:
            x, scalings = windows.inputs(windows.encode(raw))
            outputs = model(x, training=False)
            if not isinstance(outputs, dict):
                outputs = dict(zip(names, tf.unstack(tf.reshape(outputs, [*shape, len(names)]), axis=-1), strict=True))
            forecasts = []
            for name in names:
                scaled = tf.transpose(tf.cast(tf.reshape(outputs[name], shape), tf.float64), [0, 2, 1])
                values = scaled * scalings[name].scale[..., None] + scalings[name].level[..., None]
                if never_negative(self.manifest.column(name)):
                    # What has never been negative, such as sales, is not forecast to be.
                    signed = tf.reduce_any(raw[name] < 0, axis=1)[:, None, None]
                    values = tf.where(signed, values, tf.nn.relu(values))
                forecasts.append(values)
            forecast = tf.stack(forecasts, axis=2) if len(names) > 1 else forecasts[0]
            if not levels:
                return {"prediction": forecast[..., 0]}
            each = tf.tile(tf.constant([levels], tf.float64), [tf.shape(forecast)[0], 1])
            return {"prediction": forecast[..., levels.index(0.5)], "quantiles": forecast, "levels": each}

        signatures = Forward(model, self.spec, windows).by_column(answer)
        inputs = signatures["serving_default"].inputs
        for name, given in inputs.items():
            inputs[name] = tf.TensorSpec([None, *shape_of(self.manifest, name)], given.dtype, given.name)
        return signatures

    def score(self, served: Served, examples: Examples) -> Scores:
        errors = Errors(examples.task.manifest)
        for windows, _ in examples.raw("test", self.scoring_batch):
            errors.add(windows, self._by_target(served({name: windows[name] for name in self.manifest.features})))
        return errors.scores()

    def outcomes(self, served: Served, columns: Arrays, added: np.ndarray) -> Outcomes:
        outputs = self._by_target(served({name: columns[name] for name in self.manifest.features}))
        terms, names = window_terms(columns, outputs), self.manifest.targets
        found = {metric: (parts.sum(axis=1), steps.sum(axis=1)) for metric, (parts, steps) in terms.items()}
        for place, name in enumerate(names if len(names) > 1 else []):
            found |= {
                f"{name}.{metric}": (parts[:, place], steps[:, place]) for metric, (parts, steps) in terms.items()
            }
        return Outcomes(found)

    @property
    def scoring_batch(self) -> int:
        return min(1024, 8 * super().scoring_batch)

    def queries(self, card: Card, request: Request) -> Iterator["Queries"]:
        from tpuline.data.prediction.forecast_queries import read_forecasts

        return read_forecasts(card, request.files, self.scoring_batch, request.keep, request.unknown)

    def answers(self, outputs: Arrays) -> list[Answer]:
        """One for each window and step. Several targets go by name."""
        outputs, names = self._by_target(outputs), self.manifest.targets

        def by_step(values: np.ndarray) -> Iterator[Any]:
            return iter(values.reshape(-1, *values.shape[2:]).tolist())

        def named(values: list[Any]) -> Any:
            return dict(zip(names, values, strict=True)) if len(names) > 1 else values[0]

        answers = [{"prediction": named(values)} for values in by_step(outputs["prediction"])]
        if "levels" in outputs:
            levels = [*map(str, outputs["levels"][0].tolist())]
            for answer, values in zip(answers, by_step(outputs["quantiles"]), strict=True):
                answer["quantiles"] = named([dict(zip(levels, each, strict=True)) for each in values])
        return answers

    def _by_target(self, outputs: Arrays) -> Arrays:
        """With an axis for the targets, even if there is only one."""
        if self.manifest.further_targets:
            return outputs
        return {name: values if name == "levels" else values[:, :, None] for name, values in outputs.items()}
