"""Trains NeuralForecast's two models of plain dense layers, at a given size. It runs in an environment of its own."""

import json
import logging
import sys
import time

import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MQLoss
from neuralforecast.models import MLP, TiDE
from pytorch_lightning import Callback

WARM_STEPS = 5


class Clock(Callback):
    """The models are copied before they train, so the times are the class's."""

    ends: list[float] = []

    def on_train_batch_end(self, *_):
        self.ends.append(time.perf_counter())


def main(file, window, horizon, weights, batch, steps):
    logging.disable(logging.INFO)
    rows = pd.read_csv(file, parse_dates=["time"]).set_axis(["unique_id", "ds", "y"], axis=1)

    def build(kind, units):
        return kind(
            h=horizon,
            input_size=window,
            hidden_size=units,
            loss=MQLoss(quantiles=[0.1, 0.5, 0.9]),
            scaler_type="standard",
            batch_size=1,  # Its fastest: each step cuts every window of the series that it draws.
            windows_batch_size=batch,
            max_steps=WARM_STEPS + steps,
            val_check_steps=WARM_STEPS + steps,
            callbacks=[Clock()],
            enable_progress_bar=False,
            enable_model_summary=False,
            logger=False,
            accelerator="cpu",
        )

    def size(model):
        return sum(weight.numel() for weight in model.parameters())

    found = {}
    for kind in TiDE, MLP:
        model = min((build(kind, units) for units in range(8, 400, 4)), key=lambda model: abs(size(model) - weights))
        NeuralForecast([model], freq="h").fit(rows)
        found[kind.__name__] = size(model), batch * steps / (Clock.ends[-1] - Clock.ends[-1 - steps])
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
