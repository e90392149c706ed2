"""The `sweep` section: what is refused before any data is read, and the jobs that its settings make."""

import pytest

from support.runs import JOB, write_job
from tpuline.job.documents.plan import Plan
from tpuline.job.errors import BadInput
from tpuline.job.metrics import direction_of, ranking_metric
from tpuline.job.space import largest, varied
from tpuline.pipelines.plan import make_plan


def planned(folder, space, *overrides):
    text = f"{JOB}tpu: {{type: v5litepod-4}}\nsweep:\n  space:\n    {space}\n"
    return make_plan(write_job(folder, job=text), overrides).plan


@pytest.mark.parametrize(
    ("space", "words"),
    [
        ("train.learning_rte: [0.1]", r"line 8: sweep.space: unknown key 'train.learning_rte'.*'learning_rate'"),
        ("train.learning_rate: {log: [0, 0.1]}", "line 8.*cannot reach 0"),
        ("train.learning_rate: {log: [0.1, 0.001]}", "line 8.*lower end first"),
        ("train.learning_rate: {range: [-1, 1]}", "line 8.*greater than 0, not -1"),
        ("train.learning_rate: {range: [1]}", "two numbers"),
        ("train.learning_rate: {range: [0.1, .inf]}", "two numbers"),
        ("train.learning_rate: {uniform: [0.1, 1]}", "give a list such as"),
        ("train.learning_rate: {log: [0.1, 1], range: [0.1, 1]}", "give a list such as"),
        ("train.learning_rate: 0.1", "give a list such as"),
        ("train.learning_rate: []", "list 1 to 100 values"),
        ("train.epochs: {range: [1.5, 3]}", "valid integer"),
        ("train.precision: [float32, half]", "not 'half'"),
        ("train.batch_size: [16, 30]", "sweep.space.*cannot share a batch of 30"),
        ("train.batch_size: {range: [5, 7]}", "no multiple of 4"),
        ("train.accumulate: [1, 3]", "in 3 parts"),
        ("train.engine: [jax, tensorflow]", "one engine"),
        ("train.augment.flip: [true, false]", "changes images"),
        ("data.window: [4, 8]", "'data.window' cannot vary"),
        ("script.env.RATE: [1]", "the job has no script"),
        ("model.lora: [4, 8]", "for a pretrained model"),
        ("{train.steps: [10], train.epochs: [1, 2]}", "takes the place of train.epochs"),
        ("{}", "name 1 to 30 keys"),
    ],
)
def test_a_wrong_key_or_range_is_refused_with_its_place(tmp_path, space, words):
    with pytest.raises(BadInput, match=words):
        planned(tmp_path, space)


def test_keys_may_be_nested_and_set_from_the_command_line_and_survive_the_bucket(tmp_path):
    space = "{train.seed: [1], train.epochs: [3], model: {options: {Units: {range: [1.0, 8]}}}}"
    plan = planned(tmp_path, space, "sweep.space.train.seed=[2, 3]", "sweep.space.train.epochs=")
    stored = Plan.model_validate_json(plan.stored()).job.sweep.as_set()
    assert repr(stored["space"]) == repr({"train.seed": [2, 3], "model.options.Units": {"range": [1.0, 8]}})


def test_a_value_that_needs_jax_takes_every_trial_there(tmp_path):
    assert planned(tmp_path, "train.remat: [false, true]").job.engine == "jax"


def test_the_largest_settings_are_those_that_need_most_memory(tmp_path):
    job = planned(
        tmp_path,
        "{train.batch_size: {log: [8, 70]}, train.accumulate: [4, 2], train.precision: [bfloat16, float32], "
        "model.options.units: [[64, 64], 100, [8]], train.steps: [5, 9]}",
    ).job
    other = varied(job, largest(job, replicas=4))
    assert (other.batch_size, other.train.accumulate, other.train.precision) == (68, 2, "float32")
    assert (other.model.options, other.train.steps, other.train.epochs) == ({"units": [64, 64]}, 9, None)
    assert job.model.options == {}


def test_a_scripts_variables_keep_their_letter_case_and_become_text(tmp_path):
    sweep = {"space": {"Script": {"env": {"Rate": {"log": [0.001, 1]}}}, "script.ENV.depth": [2]}}
    file = write_job(tmp_path, job={"name": "own", "script": {"run": "true"}, "sweep": sweep})
    job = make_plan(file).plan.job
    assert varied(job, dict.fromkeys(job.sweep.space, 0.25)).script.env == {"Rate": "0.25", "depth": "0.25"}
    with pytest.raises(BadInput, match=r"train\.seed cannot vary, since a script's sweep"):
        make_plan(file, ["sweep.space.train.seed=[1]"])


@pytest.mark.parametrize(
    ("names", "chosen", "direction"),
    [
        (["epochs", "loss", "accuracy"], "accuracy", 1),
        (["train_acc", "accuracy", "eval/loss"], "eval/loss", -1),
        (["train_loss", "log_loss"], "log_loss", -1),
        (["Val Acc", "val_loss"], "Val Acc", 1),
    ],
)
def test_a_scripts_trials_are_ranked_by_a_figure_whose_name_tells_which_way_is_better(names, chosen, direction):
    assert (ranking_metric(names), direction_of(chosen), ranking_metric(["bleu"])) == (chosen, direction, None)
