import textwrap

import pytest

from support.jax_check import verdict_on_cpus
from support.training import Trainable, new_process
from tpuline.components.check.step import compile_on_jax, job_verdict
from tpuline.job.schema import Job
from tpuline.job.verdict import Refusal

OWN = """\
import keras
import tensorflow as tf

class Own(keras.Layer):
    def call(self, x):
        return {}

class Model(keras.Sequential):
    {}

def build(spec):
    model = Model([keras.layers.Embedding(spec.outputs, 4), Own(name="own"), keras.layers.Dense(spec.outputs)])
    model.compile("sgd", **spec.objective())
    return model
"""
TAPE = """def train_step(self, data):
    with tf.GradientTape() as tape:
        loss = self.compute_loss(y=data[1], y_pred=self(data[0]))
    self.optimizer.apply(tape.gradient(loss, self.trainable_weights))
    return {"loss": loss}
"""
WIDE = {"units": 128, "layers": 1}
"""About 210,000 weights, so 2.5 MB with Adam's state."""
MB = 10**6

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    (folder / "text.txt").write_text("the quick brown fox jumps over the lazy dog. " * 100)
    return Trainable(folder, folder / "text.txt", "text", window=32)


@pytest.fixture(scope="module")
def process():
    with new_process("jax") as process:
        yield process


def transformer(text, options, tpu="v5litepod-8", **train):
    model = {"recipe": "transformer", "options": options}
    job = {"name": "t", "data": text.data, "model": model, "train": {"engine": "jax"} | train, "tpu": {"type": tpu}}
    return text.plan(model).model_copy(update={"job": Job.model_validate(job)})


@pytest.fixture
def on_cpus(text, process):
    return lambda plan, **limits: process.submit(verdict_on_cpus, plan.job, text.manifest, limits).result()


def test_auto_shards_only_what_would_not_fit_whole_and_none_is_told_so(text, on_cpus):
    plan = transformer(text, WIDE, batch_size=8)
    whole = on_cpus(plan, v5e=100 * MB)
    sharded = on_cpus(plan, v5e=whole.hbm_bytes - 1)
    assert [(each.ok, each.shard) for each in (whole, sharded)] == [(True, "none"), (True, "weights")]
    assert whole.work.state_bytes == sharded.work.state_bytes == pytest.approx(2.5 * MB, rel=0.05)
    assert sharded.hbm_bytes < whole.hbm_bytes - 1.5 * MB
    # Six operations for each weight and character, and a little for attention.
    assert whole.work.flops == pytest.approx(6 * 200_000 * 32, rel=0.1)

    refused = on_cpus(transformer(text, WIDE, batch_size=8, shard="none"), v5e=whole.hbm_bytes - 1, v6e=100 * MB)
    assert not refused.ok
    assert refused.problems[0].fix.startswith("It fits with train.shard: auto. As it is, it fits on tpu.type v6e-1")


@pytest.mark.parametrize(
    ("call", "step", "where", "fix"),
    [
        ("tf.square(x)", "pass", "layer 'own' (Own), model.py, line 6", "keras.ops"),
        ("x", TAPE, "model.py, line 12", "tpuline.gradients"),
        ("x if keras.ops.sum(x) > 0 else -x", "pass", "layer 'own' (Own), model.py, line 6", "keras.ops.where"),
    ],
    ids=["op", "tape", "branch"],
)
def test_what_jax_cannot_run_is_refused_with_its_place_and_the_fix(text, process, call, step, where, fix):
    plan = text.plan(OWN.format(call, textwrap.indent(step, "    ").strip()), engine="jax")
    with pytest.raises(Refusal) as refusal:
        process.submit(compile_on_jax, text.bucket, plan, text.manifest, False).result()
    (problem,) = refusal.value.problems
    assert where in problem.where
    assert fix in problem.fix


def test_the_whole_check_also_tries_the_export_and_times_the_input(text):
    plan = text.plan(OWN.format("keras.ops.square(x)", "pass"), engine="jax")
    verdict = job_verdict(text.bucket, plan, text.manifest)
    assert (verdict.ok, verdict.shard) == (True, "none")
    assert verdict.input.serial > 0
    assert ("tpuline[compiler]" in str(verdict.warnings)) == (verdict.compiler is None)
    assert not any("not tried" in line for line in verdict.unproven)

    only_on_jax = OWN.replace("import tensorflow as tf", "import jax").format("jax.numpy.square(x)", "pass")
    refused = job_verdict(text.bucket, text.plan(only_on_jax, engine="jax"), text.manifest)
    assert "could not be exported" in refused.problems[0].why


def test_a_state_that_no_device_holds_is_refused_with_no_weight_made(text, process):
    plan = transformer(text, {"units": 8192, "layers": 2}, tpu="v5litepod-1", batch_size=3)
    verdict = process.submit(compile_on_jax, text.bucket, plan, text.manifest, False).result()
    assert not verdict.ok
    assert "the weights and the optimizer's state take 18.01 GiB" in verdict.problems[0].why


@pytest.mark.libtpu
@pytest.mark.parametrize("tpu", ["v4-8", "v5litepod-8", "v5p-16", "v6e-16", "tpu7x-8"])
def test_the_tpu_compiler_takes_the_sharded_step(text, process, tpu):
    plan = transformer(text, WIDE, tpu, batch_size=16, shard="weights")
    verdict = process.submit(compile_on_jax, text.bucket, plan, text.manifest, False).result()
    assert (verdict.ok, verdict.shard, verdict.compiler[:6]) == (True, "weights", "libtpu")
    assert 0 < verdict.hbm_bytes < verdict.hbm_limit / 10
