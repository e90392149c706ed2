"""The first example as it ships, on NOAA's Seattle weather: trained, exported, and scored from the export."""

from importlib.metadata import distribution

import pytest

from support import ROOT
from support.training import Trainable
from tpuline.job.reading import read_job
from tpuline.serving.saved_model import write_export
from tpuline.serving.score import score

WEATHER = distribution("vega_datasets").locate_file("vega_datasets/_data/seattle-weather.csv")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_forecast_beats_tomorrow_equals_today(seed, tmp_path):
    job = read_job(ROOT / "examples/temperature/job.yaml", [f"train.seed={seed}"])
    weather = Trainable(tmp_path, **job.data.model_dump(exclude_defaults=True) | {"source": WEATHER})
    plan = weather.plan(job.model, **job.train.model_dump())
    write_export(weather.model(plan, weather.train(plan).weights), weather.manifest, tmp_path / "export")
    scores = score(tmp_path / "export", weather.bucket, weather.manifest)
    assert (len(scores.losses), round(scores.baseline, 3)) == (147, 2.868)
    assert scores.value < scores.baseline
