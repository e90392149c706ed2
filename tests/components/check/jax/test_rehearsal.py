import textwrap

import pytest

from support import pretrained
from support.jax_check import bytes_on_a_device
from support.training import Trainable, new_process
from support.tuning import converted
from tpuline.components.check.stages import compile_on_jax
from tpuline.components.check.step import job_verdict
from tpuline.job.problem import Refusal
from tpuline.job.schema import Job

OWN = """\
import jax, keras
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
EIGENVALUES = "x + keras.ops.real(keras.ops.eig(keras.ops.stop_gradient(x[0, :4]))[0])"
CALLBACK = "x + jax.pure_callback(abs, x, jax.lax.stop_gradient(x), vmap_method='sequential')"
WIDE = {"units": 128, "layers": 1}
"""About 210,000 weights, so 2.5 MB with Adam's state."""
VAST = {"units": 7296, "layers": 2}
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
def checked(text, process):
    return lambda plan, search=False: process.submit(compile_on_jax, text.bucket, plan, text.manifest, search).result()


def test_a_small_model_stays_whole_and_its_work_is_one_devices(text, checked):
    whole, sharded = (checked(transformer(text, WIDE, batch_size=8, shard=shard)) for shard in ("auto", "weights"))
    assert [(each.ok, each.shard) for each in (whole, sharded)] == [(True, "none"), (True, "weights")]
    assert whole.work.state_bytes == sharded.work.state_bytes == pytest.approx(2.5 * MB, rel=0.05)
    assert sharded.hbm_bytes < whole.hbm_bytes - 1.5 * MB
    # Six operations for each weight and character, and a little for attention.
    assert whole.work.flops == pytest.approx(6 * 200_000 * 32, rel=0.1)


def test_auto_shards_what_would_not_fit_whole_and_none_is_told_so(text, checked):
    """14.4 GiB of state fit a device, and its gradients do not."""
    sharded, whole = (checked(transformer(text, VAST, batch_size=8, shard=shard)) for shard in ("auto", "none"))

    assert (sharded.shard, sharded.too_large) == ("weights", False)
    assert whole.state_bytes < whole.hbm_limit < whole.hbm_bytes
    assert whole.ok == whole.estimated
    (problem,) = [each for each in (*whole.problems, *whole.warnings) if each.too_large]
    assert "fits with train.shard: auto; or as it is on tpu.type v6e-1 or v6e-4." in problem.fix
    assert (whole.fits_on, whole.largest_batch) == (["v6e-1", "v6e-4"], 0)


def test_a_gpu_gets_an_estimate_too_with_no_tiles(text, checked):
    plan = transformer(text, {"units": 100, "layers": 1}, batch_size=8)
    plan.job = Job.model_validate(plan.job.as_set() | {"tpu": None, "machine": {"type": "g2-standard-8"}})
    verdict = checked(plan)
    assert (verdict.ok, verdict.estimated, verdict.hbm_limit) == (True, True, 24 * 10**9)
    assert {tensor.padded_bytes / tensor.bytes for tensor in verdict.tensors} == {1}


def test_a_deep_sharded_model_holds_no_whole_copy_of_its_weights_or_its_gradients(text, checked):
    verdict = checked(transformer(text, {"units": 1024, "layers": 12}, "v5litepod-16", batch_size=16, shard="weights"))
    weights = verdict.work.state_bytes / 3
    assert verdict.temporary_bytes < weights / 2
    assert all(tensor.where.startswith(("weight '", "layer '")) for tensor in verdict.tensors)


def test_remat_takes_a_recipe_of_functional_blocks_and_lowers_the_memory(text, checked):
    deep = {"units": 32, "layers": 6}
    kept, recomputed = (checked(transformer(text, deep, batch_size=2048, remat=remat)) for remat in (False, True))
    assert recomputed.temporary_bytes < kept.temporary_bytes / 2
    assert "layer '" in kept.tensors[0].where


@pytest.mark.parametrize("shard", ["none", "weights"])
@pytest.mark.parametrize(
    ("way", "precision"),
    [({}, "float32"), ({}, "bfloat16"), ({"lora": 4}, "bfloat16"), ({"freeze": True}, "float32")],
    ids=str,
)
def test_the_state_is_that_of_the_engines_own_arrays(process, tmp_path, way, precision, shard):
    pretrained.language_model(tmp_path / "model")
    (tmp_path / "chats.jsonl").write_text(pretrained.chats(60))
    data, model = {"kind": "chat", "source": "chats.jsonl", "window": 32}, {"pretrained": "model"} | way
    run = converted(tmp_path, data, model, batch_size=8, precision=precision, shard=shard)
    run.plan.job.tpu.type = "v5litepod-4"

    verdict = process.submit(compile_on_jax, run.bucket, run.plan, run.manifest(), False).result()

    with new_process("jax") as node:
        assert (
            verdict.state_bytes == node.submit(bytes_on_a_device, run.bucket, run.plan.job, run.manifest(), 4).result()
        )


@pytest.mark.parametrize(
    ("call", "step", "where", "fix"),
    [
        ("tf.square(x)", "pass", "layer 'own' (Own), model.py, line 6", "keras.ops"),
        ("x", TAPE, "model.py, line 12", "tpuline.gradients"),
        ("x if keras.ops.sum(x) > 0 else -x", "pass", "layer 'own' (Own), model.py, line 6", "keras.ops.where"),
        (EIGENVALUES, "pass", "layer 'own' (Own), model.py, line 6", "other ops"),
        (CALLBACK, "pass", "layer 'own' (Own), model.py, line 6", "keras.ops"),
    ],
    ids=["op", "tape", "branch", "eig", "callback"],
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

    only_on_jax = OWN.format("jax.numpy.square(x)", "pass")
    refused = job_verdict(text.bucket, text.plan(only_on_jax, engine="jax"), text.manifest)
    assert "could not be exported" in refused.problems[0].why


def test_a_state_that_no_device_holds_is_refused_with_no_weight_made(text, process):
    plan = transformer(text, {"units": 8192, "layers": 2}, tpu="v5litepod-1", batch_size=3)
    verdict = process.submit(compile_on_jax, text.bucket, plan, text.manifest, False).result()
    assert not verdict.ok
    assert "the weights and the optimizer's state take 18.01 GiB" in verdict.problems[0].why
    assert verdict.fits_on == ["v6e-1"]


@pytest.mark.libtpu
@pytest.mark.parametrize("tpu", ["v4-8", "v5litepod-8", "v5p-16", "v6e-16", "tpu7x-8"])
def test_the_tpu_compiler_takes_the_sharded_step(text, process, tpu):
    plan = transformer(text, WIDE, tpu, batch_size=16, shard="weights")
    verdict = process.submit(compile_on_jax, text.bucket, plan, text.manifest, False).result()
    assert (verdict.ok, verdict.shard, verdict.compiler[:6]) == (True, "weights", "libtpu")
    assert 0 < verdict.hbm_bytes < verdict.hbm_limit / 10
