"""What the check says of a sweep's space."""

import pytest

from support.training import numbers
from tpuline.components.check.step import job_verdict
from tpuline.job.errors import BadInput
from tpuline.trainer.sweep.settings import check_options, whole_keys


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbers(tmp_path_factory.mktemp("table"))


@pytest.mark.parametrize(
    ("space", "words"),
    [
        ({"model.options.unit": [8]}, "sweep.space: .* no option 'unit'. Did you mean 'units'"),
        ({"model.options.units": [8, -1, 9]}, "units is -1"),
        ({"model.options.dropout": {"range": [0, 1]}}, "dropout is 1, and should be less than 1"),
    ],
)
def test_an_option_or_a_value_that_the_recipe_does_not_take_is_refused(table, space, words):
    with pytest.raises(BadInput, match=words):
        check_options(table.plan({"recipe": "mlp"}, sweep={"space": space}).job, None)


def test_whole_ends_give_whole_numbers_only_where_the_key_holds_no_fractions(table):
    keys = ["train.epochs", "train.learning_rate", "model.options.embedding", "model.options.shrinkage"]
    job = table.plan({"recipe": "tabular"}, sweep={"space": {key: {"range": [1, 9]} for key in keys}}).job
    assert whole_keys(job, None) == {"train.epochs", "model.options.embedding"}


@pytest.mark.slow
def test_the_largest_settings_are_compiled_too_and_only_warned_of_if_they_do_not_fit(table):
    plan = table.plan({"recipe": "mlp"}, sweep={"space": {"model.options.units": [8, 200_000]}})
    verdict = job_verdict(table.bucket, plan, table.manifest)
    assert (verdict.ok, verdict.largest_settings) == (True, {"model.options.units": 200_000})
    assert "at its largest (model.options.units: 200000): The weights and" in str(verdict.warnings[-1])
