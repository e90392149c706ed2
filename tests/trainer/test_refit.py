"""A forecaster learns from its held-out rows, and is scored and gated by what it was before the test's."""

from pathlib import Path

import numpy as np
import pytest

from support.series import JOB, START, Panel, sales, saved
from support.training import arrays_in, new_process
from support.tuning import converted, trained
from tpuline.components.evaluate.step import evaluate
from tpuline.components.export.step import export
from tpuline.data.series.windows import FUTURE
from tpuline.job import layout
from tpuline.job.documents.card import HELD_OUT
from tpuline.job.schema import Job
from tpuline.serving.registry.versions import download_model
from tpuline.serving.score import score

SMALL = {"recipe": "forecaster", "options": {"units": 16, "blocks": 1}}
SHORT = {"steps": 300, "batch_size": 64, "learning_rate": 0.01}

pytestmark = pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")


def with_weaker_offers(first):
    """From that day on, an offer adds nothing in the small shops."""
    rows = sales(6)
    for row in rows:
        if row["date"] >= START + first and int(row["shop"]) % 3 < 2:
            row["sales"] /= 1 + row["offer"]
    return rows


def whole_run(folder, **train):
    saved(folder / "rows.csv", with_weaker_offers(110))
    trained(run := converted(folder, JOB | {"kind": "timeseries", "source": "rows.csv"}, SMALL, **SHORT | train))
    export(run)
    evaluate(run)
    return run


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return whole_run(tmp_path_factory.mktemp("refit"))


def test_the_served_model_has_learned_the_newest_rows_and_the_score_is_of_one_that_has_not(first, tmp_path):
    version, reported = Path(first.record().model.path), first.record().evaluation.metrics["mae"]
    served, held_out = (score(each, first.bucket, first.manifest()).measures for each in (version, version / HELD_OUT))
    assert reported == held_out["mae"].value
    assert served["mase"].value < held_out["mase"].value
    download_model(first.bucket, "tuned", 1, tmp_path)
    assert {file.name for file in tmp_path.iterdir()} & {"saved_model.pb", HELD_OUT} == {"saved_model.pb"}


@pytest.mark.slow
def test_the_gate_does_not_credit_the_current_model_with_the_test_rows_that_it_learned(first):
    second = whole_run(first.bucket.root.parent).record()
    rmse = f"{second.evaluation.metrics['rmse']:.4g}"
    assert f"than version 1 (rmse {rmse} against {rmse} " in second.model.reason


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["tensorflow", "jax"])
def test_validation_rows_reach_the_scored_weights_and_test_rows_do_not(tmp_path, engine):
    def weights(process, first, **train):
        panel = Panel(tmp_path / f"{first}{len(train)}", with_weaker_offers(first), named=True)
        plan = panel.plan(SMALL, engine=engine, validate_every=300, **SHORT | train)
        run = process.submit(panel.train, plan, replicas=2).result().run
        files = (panel.bucket.root / key for key in layout.every_weights(run))
        return [b"".join(array.tobytes() for array in arrays_in(file)) for file in files if file.exists()]

    with new_process(engine) as process:
        (scored, served), (scored_too, other) = weights(process, 110), weights(process, 115)
        (unfit,) = weights(process, 110, refit=False)
    assert scored == scored_too
    assert len({unfit, scored, served, other}) == 4


@pytest.mark.parametrize(("split", "end"), [("validation", 110), ("test", 120)])
def test_recent_windows_reach_the_splits_last_row_and_no_further(tmp_path, split, end):
    rows = [{"date": START + day, "shop": shop, "sales": day + 0.5} for shop in range(100) for day in range(120)]
    pieces = Panel(tmp_path, rows, known=None, named=True).reader().recent(split, 4000, 0).pieces
    (piece,) = pieces.read(0)
    days = pieces.gather(piece.rows, piece.examples)[FUTURE][..., 0] - 0.5
    assert (len(days), np.nanmax(days)) == (4000, end - 1)
    assert (np.isnan(days) == (days[:, :1] + np.arange(4) >= end)).all()
    assert np.mean(end - days[:, 0]) == pytest.approx(end / 8, rel=0.1)


def test_only_the_forecaster_refits_unless_the_job_says_otherwise():
    def refits(recipe, horizon=2, **train):
        data = {"kind": "timeseries", "source": "s", "horizon": horizon}
        return Job.model_validate({"name": "n", "data": data, "model": {"recipe": recipe}, "train": train}).refits

    assert [refits("forecaster"), refits("forecaster", refit=False)] == [True, False]
    assert [refits("mlp"), refits("mlp", refit=True)] == [False, True]
    with pytest.raises(ValueError, match=r"train\.refit is for a forecast"):
        refits("mlp", None, refit=True)
