import json
from contextlib import suppress

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from support import ROOT
from tpuline.job.errors import BadInput
from tpuline.job.reading import read_job
from tpuline.job.schema import Job

JOB = """name: demo
data:
  kind: timeseries
  source: days.csv
  target: high
model:
  recipe: simple_rnn
"""

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
keys = st.sampled_from(
    [
        f"{section}.{key}"
        for section in ("data", "model", "train", "tpu", "budget", "gate", "schedule", "script")
        for key in Job.model_json_schema()["$defs"][section.title()]["properties"]
    ]
    + list(Job.model_fields)
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("job") / "job.yaml"

    def read(text, *overrides):
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_job(file, overrides)

    read.file = file
    return read


def test_three_keys_make_a_job_with_the_recipes_defaults(read):
    job = read(JOB)
    assert (job.train.epochs, job.train.batch_size, job.data.window) == (50, 16, 8)
    assert (job.data.split.validation, job.data.split.test) == (0.1, 0.1)
    assert job.data.source == str(read.file.parent / "days.csv")


TABLE = "name: demo\ndata: {kind: table, source: rows.csv, target: y}\nmodel: {recipe: tabular}\n"


def test_the_model_decides_whether_data_is_converted_for_named_inputs(read):
    own = "model={build: 'model.py:build', inputs: named}"
    assert [read(TABLE, *each).data.named for each in ([], [own], ["model.recipe=mlp"])] == ["joined", True, False]
    with pytest.raises(BadInput, match="'inputs' is for a model of your own"):
        read(TABLE, "model={recipe: mlp, inputs: named}")
    with pytest.raises(BadInput, match=r"model\.inputs is for data of kind"):
        read(TABLE, own, "data={kind: images, source: photos}")


def test_tabular_trains_longer_on_little_data_and_for_fewer_epochs_on_much(read):
    assert [read(TABLE).train.length(epoch) for epoch in (2, 100, 2000, 10_000)] == [500, 1500, 10_000, 30_000]
    assert read(TABLE, "train.epochs=2").train.length(2) == 4


def test_classes_are_weighted_by_their_names_as_text(read):
    assert read(TABLE, "train.class_weight={1: 5, no: 3}").train.class_weight == {"1": 5, "no": 3}
    assert read(TABLE, "train.class_weight={True: 2}").train.class_weight == {"true": 2}
    with pytest.raises(BadInput, match="give 'balanced', or weights above 0"):
        read(TABLE, "train.class_weight={fraud: -1}")


@pytest.mark.parametrize(
    "saved",
    [
        JOB.replace("\n", "\r\n").encode(),
        JOB.encode("utf-8-sig"),
        JOB.encode("utf-16"),
        f"---\n# A title\n\n{JOB}\n\n".encode(),
        json.dumps(yaml.safe_load(JOB)).encode(),
        f"{JOB}train:\ntpu:\n".encode(),
        JOB.title().replace("Demo", "demo").replace("Days.Csv", "days.csv").replace("High", "high").encode(),
    ],
    ids=["crlf", "bom", "utf-16", "title", "json", "empty sections", "capitals"],
)
def test_a_job_reads_the_same_however_it_was_saved(read, saved):
    assert read(saved, "data.target=low") == read(JOB, "data.target=low")


@pytest.mark.parametrize("column", ["no", "on", "2024-01-01", "2024", "12:30", "010", "1.10", "1_000"])
def test_a_column_keeps_a_name_that_yaml_would_read_as_something_else(read, column):
    assert read(JOB.replace("high", column)).data.target == column


def test_overrides_are_typed_and_reach_sections_that_the_file_lacks(read):
    job = read(JOB, "train.learning_rate=1e-3", "tpu.zones=[a, b]", "model.options.units=64", "train.steps=7")
    assert (job.train.learning_rate, job.tpu.zones, job.train.steps) == (0.001, ["a", "b"], 7)
    assert type(job.model.options["units"]) is int


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        (JOB.replace("target", "tagret"), (), "line 5: unknown key 'data.tagret'. Did you mean 'target'?"),
        (JOB + "Model: {}", (), "line 8: unknown key 'Model'. Did you mean 'model'?"),
        (JOB, ["trian.epochs=3"], "--set trian.epochs=3: unknown key 'trian'. Did you mean 'train'?"),
        (JOB.replace("simple_rnn", "simple-rnn"), (), "Did you mean 'simple_rnn'?"),
        (JOB.replace("simple_rnn", "cnn"), (), "set model.recipe to simple_rnn or mlp"),
        (JOB + "name: again", (), "line 8: 'name' is also on line 1"),
        (JOB + "train: {epochs: many}", (), "line 8: train.epochs: should be a valid integer"),
        (JOB + "train: {early_stopping: true}", (), "line 8: train.early_stopping: this key is not true or false"),
        (JOB.replace("  kind", "\tkind"), (), "line 3: not valid YAML"),
        (JOB.replace("name: demo\n", ""), (), "'name' is missing"),
        (JOB + "script: {run: python a.py}", (), "'script' takes the place of 'model'"),
        (JOB + "train: {augment: {flip: true}}", (), "train.augment changes images"),
        ("date,high\n1,2\n", (), "expected keys such as 'name'"),
        ("", (), "expected keys such as 'name'"),
        (JOB.replace("demo", "café").encode("cp1252"), (), "Save it as UTF-8"),
        ("a: " + "[" * 5000 + "]" * 5000, (), "over 20 levels"),
        ("a: &a [*a]", (), "over 20 levels"),
        ("#" * 300_000, (), "is over 256 KB"),
        (JOB, ["train.epoch=3"], "--set train.epoch=3: unknown key 'train.epoch'. Did you mean 'epochs'?"),
        (JOB, ["name.first=a"], "'name' has no keys inside it"),
        (JOB, ["epochs"], "write KEY=VALUE"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_place_and_its_fix(read, text, overrides, expected):
    with pytest.raises(BadInput) as refusal:
        read(text, *overrides)
    assert expected in str(refusal.value)


@given(keys, values)
def test_any_value_under_any_key_gives_a_job_that_can_be_stored_or_a_message(read, key, value):
    with suppress(BadInput):
        job = read(JOB, f"{key}={yaml.safe_dump(value, default_flow_style=True)}")
        assert Job.model_validate_json(job.model_dump_json()).model_dump_json() == job.model_dump_json()


@given(st.text(max_size=12), st.integers(0, len(JOB)))
def test_stray_text_anywhere_gives_a_job_or_a_message_that_names_the_file(read, stray, place):
    try:
        read(JOB[:place] + stray + JOB[place:])
    except BadInput as refusal:
        assert str(read.file) in str(refusal)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*/job.yaml")), ids=lambda path: path.parent.name)
def test_the_schema_for_editors_takes_every_example_and_no_misspelt_key(example):
    job = yaml.safe_load(example.read_text())
    jsonschema.validate(job, Job.model_json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(job | {"tpuu": {}}, Job.model_json_schema())
