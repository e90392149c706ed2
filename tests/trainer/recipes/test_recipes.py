import io
import json
import runpy
import subprocess

import numpy as np
import pytest
from PIL import Image

from support import ROOT, shared_data
from support.tpu_vm import tpu_vm_python, tpu_vm_variables
from support.training import Dataset, numbers
from tpuline.job import layout
from tpuline.job.errors import BadInput
from tpuline.job.training import RECIPES
from tpuline.trainer.recipes import cnn, dcgan
from tpuline.trainer.spec import Spec

SMALL = {
    "simple_rnn": {"units": 4, "dropout": 0.2},
    "mlp": {"units": 4},
    "char_lstm": {"units": 8, "dropout": 0.2},
    "cnn": {"filters": 2, "dense": 8},
    "dcgan": {"filters": 2},
}
TRACE = """
import json, sys
import tensorflow as tf
from tpuline.components.check.rehearse import described_strategy
from tpuline.job.manifest import Manifest
from tpuline.job.schema import Job
from tpuline.trainer.loop import Loop
from tpuline.trainer.model import build_model
from tpuline.trainer.spec import describe

strategy, found = described_strategy(2), {"tensorflow": tf.__version__}
for name, (job, manifest) in json.load(sys.stdin).items():
    job, spec = Job.model_validate_json(job), describe(Manifest.model_validate_json(manifest))
    with strategy.scope():
        loop = Loop(build_model(job, spec, None), strategy, spec, job.batch_size, capacity=4)
    graphs = [f.get_concrete_function().graph.as_graph_def() for f in (loop.train_function, loop.test_function) if f]
    found[name] = [sorted({node.op for f in graph.library.function for node in f.node_def}) for graph in graphs]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    def made(kind, name, **data):
        return Dataset(tmp_path_factory.mktemp(kind), kind=kind, source=shared_data(name), **data)

    digits = made("images", "images/mnist")
    return {
        "simple_rnn": made("timeseries", "timeseries/daily-min-temperatures.csv", target="Temp"),
        "mlp": made("table", "tables/penguins.csv", target="species"),
        "char_lstm": made("text", "text/alice-gutenberg-11-0.txt", window=20),
        "cnn": digits,
        "dcgan": digits,
    }


@pytest.fixture(scope="module")
def traced(datasets, tmp_path_factory):
    """The ops of each recipe's training and validation loops, traced by the TPU VM's own TensorFlow."""
    jobs = {
        recipe: [data.plan({"recipe": recipe}).job.model_dump_json(), data.manifest.model_dump_json()]
        for recipe, data in datasets.items()
    }
    variables = tpu_vm_variables(tmp_path_factory.mktemp("vm"))
    command = [tpu_vm_python(), "-P", "-c", TRACE]
    return json.loads(subprocess.check_output(command, input=json.dumps(jobs), env=variables, text=True))


def accuracy(data, plan):
    x, y = data.examples("test")
    return np.mean(np.argmax(data.model(plan, data.train(plan).weights)(x), axis=1) == y)


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_traces_under_tpu_strategy_in_the_tpu_vms_environment(traced, recipe):
    assert f"tensorflow-tpu=={traced['tensorflow']}" in (ROOT / "requirements" / "tpu-vm.txt").read_text()
    training, *validation = traced[recipe]
    assert {"TPUReplicateMetadata", "CrossReplicaSum"} <= set(training)
    assert all("TPUReplicateMetadata" in ops for ops in validation)


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_resumes_exactly(datasets, recipe):
    data, augment = datasets[recipe], {"rotate": 10, "flip": True} if recipe == "cnn" else None
    model = {"recipe": recipe, "options": SMALL[recipe]}
    plan = data.plan(model, steps=12, batch_size=8, checkpoint_steps=7, augment=augment)
    undisturbed = data.train(plan)
    resumed = data.train(plan, undisturbed.run)
    assert resumed.progress.first_step == 7
    assert resumed.same_as(undisturbed)


def test_mlp_tells_the_penguins_species(datasets):
    assert accuracy(datasets["mlp"], datasets["mlp"].plan({"recipe": "mlp"})) >= 0.95


def test_mlp_predicts_numbers(tmp_path):
    table = numbers(tmp_path)
    plan = table.plan({"recipe": "mlp"})
    x, y = table.examples("test")
    assert np.mean((table.model(plan, table.train(plan).weights)(x) - y) ** 2) < 0.1 * y.var()


def test_cnn_reads_held_out_digits(datasets):
    assert accuracy(datasets["cnn"], datasets["cnn"].plan({"recipe": "cnn"}, epochs=5)) >= 0.975


def test_the_gan_draws_less_than_half_as_far_from_real_digits_as_an_untrained_one(datasets):
    distance = runpy.run_path(ROOT / "benchmarks" / "distance.py")["generator_distance"]
    digits, plan = datasets["dcgan"], datasets["dcgan"].plan({"recipe": "dcgan"}, steps=300)
    attempt, (real, _) = digits.train(plan), digits.examples("test")
    untrained, trained = (distance(digits.model(plan, weights).generator, real) for weights in (None, attempt.weights))
    assert trained < untrained / 2
    samples = Image.open(io.BytesIO(digits.bucket.read(f"{layout.output(attempt.run)}/samples.png")))
    assert samples.size == (8 * 28, 8 * 28)


@pytest.mark.parametrize("shape", [(1, 1, 1), (13, 30, 3)])
def test_the_image_recipes_take_any_size(shape):
    spec = Spec(shape, 4, "classification")
    assert dcgan.build(spec).generator.output_shape == (None, *shape)
    assert cnn.build(spec, steps=10).output_shape == (None, 4)


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("mlp", {"units": "many"}, "model.options.units"),
        ("mlp", {"units": [8, 0]}, "model.options.units"),
        ("mlp", {"dropout": 2}, "model.options.dropout"),
        ("char_lstm", {"layers": 0}, "model.options.layers"),
        ("simple_rnn", {"units": 2.5}, "model.options.units"),
        ("cnn", {"learning_rate": -1}, "model.options.learning_rate"),
    ],
)
def test_a_bad_option_is_refused_by_name(datasets, recipe, options, message):
    with pytest.raises(BadInput, match=message):
        datasets[recipe].model(datasets[recipe].plan({"recipe": recipe, "options": options}))
