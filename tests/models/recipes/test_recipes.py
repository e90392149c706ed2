import io
import json
import runpy
import subprocess

import numpy as np
import pytest
from PIL import Image

from support import ROOT, shared_data
from support.tpu_vm import plain_python, tpu_vm_variables
from support.training import Trainable, numbers
from tpuline.job.errors import BadInput
from tpuline.job.training import RECIPES
from tpuline.models.recipes import cnn, dcgan
from tpuline.models.spec import Field, Spec
from tpuline.models.tasks import task_of_model
from tpuline.models.tasks.classification import cross_entropy

SMALL = {
    "simple_rnn": {"units": 4, "dropout": 0.2},
    "forecaster": {"units": 4},
    "mlp": {"units": 4},
    "tabular": {"units": 4},
    "char_lstm": {"units": 8, "dropout": 0.2},
    "transformer": {"units": 8, "layers": 1, "heads": 2, "dropout": 0.2},
    "cnn": {"filters": 2, "dense": 8},
    "dcgan": {"filters": 2},
}
TRACE = """
import json, sys
import tensorflow as tf
from tpuline.components.check.tensorflow.rehearsal import described_strategy
from tpuline.job.documents.manifest import Manifest
from tpuline.job.schema import Job
from tpuline.trainer.engine import Sizes
from tpuline.trainer.tensorflow.engine import TensorFlowEngine
from tpuline.models.tasks import task_of

strategy, found = described_strategy(2), {"tensorflow": tf.__version__}
for name, (job, manifest) in json.load(sys.stdin).items():
    job, spec = Job.model_validate_json(job), task_of(Manifest.model_validate_json(manifest)).spec
    engine = TensorFlowEngine(strategy)
    engine.build(job, spec, None, Sizes(job.batch_size, train_block=4))
    graphs = [function.graph.as_graph_def() for name, function in vars(engine).items() if name.endswith("_function")]
    found[name] = [sorted({node.op for f in graph.library.function for node in f.node_def}) for graph in graphs]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    def made(kind, name, **data):
        return Trainable(tmp_path_factory.mktemp(kind), kind=kind, source=shared_data(name), **data)

    digits, text = made("images", "images/mnist"), made("text", "text/alice-gutenberg-11-0.txt", window=20)
    return {
        "simple_rnn": made("timeseries", "timeseries/daily-min-temperatures.csv", target="Temp"),
        "forecaster": made("timeseries", "timeseries/daily-min-temperatures.csv", target="Temp", horizon=3, named=True),
        "mlp": made("table", "tables/penguins.csv", target="species"),
        "tabular": made("table", "tables/penguins.csv", target="species", named="joined"),
        "char_lstm": text,
        "transformer": text,
        "cnn": digits,
        "dcgan": digits,
    }


@pytest.fixture(scope="module")
def traced(datasets, tmp_path_factory):
    """The ops of each recipe's training and validation loops, traced by the TPU VM's version of TensorFlow."""
    jobs = {
        recipe: [data.plan({"recipe": recipe}).job.model_dump_json(), data.manifest.model_dump_json()]
        for recipe, data in datasets.items()
    }
    variables = tpu_vm_variables(tmp_path_factory.mktemp("vm"))
    command = [plain_python(), "-P", "-c", TRACE]
    return json.loads(subprocess.check_output(command, input=json.dumps(jobs), env=variables, text=True))


def accuracy(data, plan):
    x, y = data.examples("test")
    return np.mean(np.argmax(data.model(plan, data.train(plan).weights)(x), axis=1) == y)


@pytest.mark.slow
@pytest.mark.real_files
@pytest.mark.parametrize("recipe", RECIPES)
def test_it_traces_under_tpu_strategy_with_the_nodes_pins(traced, recipe):
    assert f"tensorflow-tpu=={traced['tensorflow']}" in (ROOT / "requirements" / "tpu-vm.txt").read_text()
    training, *validation = traced[recipe]
    assert {"TPUReplicateMetadata", "CrossReplicaSum"} <= set(training)
    assert ["TPUReplicateMetadata" in ops for ops in validation] == ([] if recipe == "dcgan" else [True])


@pytest.mark.slow
@pytest.mark.real_files
@pytest.mark.parametrize("recipe", RECIPES)
def test_it_resumes_exactly(datasets, recipe):
    data, augment = datasets[recipe], {"rotate": 10, "flip": True} if recipe == "cnn" else None
    model = {"recipe": recipe, "options": SMALL[recipe]}
    plan = data.plan(model, steps=12, batch_size=8, checkpoint_steps=7, augment=augment)
    undisturbed = data.train(plan)
    resumed = data.train(plan, undisturbed.run)
    assert resumed.progress.first_step == 7
    assert resumed.same_as(undisturbed)


@pytest.mark.real_files
def test_mlp_tells_the_penguins_species(datasets):
    assert accuracy(datasets["mlp"], datasets["mlp"].plan({"recipe": "mlp"})) >= 0.95


def test_mlp_predicts_numbers(tmp_path):
    table = numbers(tmp_path)
    plan = table.plan({"recipe": "mlp"})
    x, y = table.examples("test")
    assert np.mean((table.model(plan, table.train(plan).weights)(x) - y) ** 2) < 0.1 * y.var()


@pytest.mark.slow
@pytest.mark.real_files
def test_cnn_reads_held_out_digits(datasets):
    assert accuracy(datasets["cnn"], datasets["cnn"].plan({"recipe": "cnn"}, epochs=5)) >= 0.975


@pytest.mark.slow
@pytest.mark.real_files
def test_the_gan_draws_less_than_half_as_far_from_real_digits_as_an_untrained_one(datasets):
    distance = runpy.run_path(ROOT / "benchmarks" / "distance.py")["generator_distance"]
    digits, plan = datasets["dcgan"], datasets["dcgan"].plan({"recipe": "dcgan"}, steps=300)
    attempt, (real, _) = digits.train(plan), digits.examples("test")
    untrained, trained = (distance(digits.model(plan, weights).generator, real) for weights in (None, attempt.weights))
    assert trained < untrained / 2
    model = digits.model(plan, attempt.weights)
    samples = Image.open(io.BytesIO(task_of_model(digits.manifest, model).output_files(model, 0)["samples.png"]))
    assert samples.size == (8 * 28, 8 * 28)


@pytest.mark.parametrize("shape", [(1, 1, 1), (13, 30, 3)])
def test_the_image_recipes_take_any_size(shape):
    spec = Spec({"image": Field(shape)}, {"label": Field((), "int32", 4)}, "classification", cross_entropy)
    assert dcgan.build(spec).generator.output_shape == (None, *shape)
    assert cnn.build(spec, steps=10).output_shape == (None, 4)


@pytest.mark.real_files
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
