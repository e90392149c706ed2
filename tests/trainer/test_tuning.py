"""Tiny pretrained models, from a job file to a version that answers."""

import json
import socket
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from support import pretrained, tpuline, tpuline_json
from support.runs import write_job
from support.server import assert_all_agree, predicted
from support.training import new_process
from support.tuning import converted, held_out, trained, tuned
from tpuline.job import layout
from tpuline.job.documents.card import read_card
from tpuline.models.pretrained.decoder import Decoder
from tpuline.models.tasks import task_of
from tpuline.serving.assessment import assess
from tpuline.serving.labelled import LabelledFiles
from tpuline.serving.registry.versions import read_registry

CHATS = {"kind": "chat", "source": "chats.jsonl", "window": 64}
TICKETS = {"kind": "table", "source": "tickets.csv"}


@pytest.fixture(scope="module")
def on_jax():
    with new_process("jax") as process:
        yield process


@pytest.fixture
def folder(tmp_path):
    return inputs(tmp_path)


@pytest.fixture(scope="module")
def chat(on_jax, tmp_path_factory):
    folder = inputs(tmp_path_factory.mktemp("chat"))
    model = {"pretrained": "llama", "lora": 8, "options": {"lora_layers": ["proj"]}}
    return tuned(on_jax, folder, CHATS, model, learning_rate=0.02, steps=60)


def inputs(folder):
    pretrained.language_model(folder / "llama")
    (folder / "chats.jsonl").write_text(pretrained.chats(300))
    (folder / "tickets.csv").write_text(pretrained.tickets(300))
    return folder


def version(run):
    return Path(run.record().model.path)


def stored(run):
    with np.load(run.bucket.root / layout.weights(run.id)) as arrays:
        return {name: arrays[name].tobytes() for name in arrays if name != ".format"}


def test_a_chat_model_is_judged_against_the_untuned_one_and_knows_its_origin(chat):
    record = chat.record()
    assert record.evaluation.metrics["loss"] < record.evaluation.baseline["loss"] / 2
    assert (record.model.promoted, record.model.hf_path) == (True, record.model.path)
    assert read_registry(chat.bucket, "tuned").current.pretrained == chat.manifest().pretrained.lineage


def test_only_adapters_are_kept_and_the_export_has_them_merged(chat):
    assert all(name.endswith(("/lora_a", "/lora_b")) for name in stored(chat))
    before, after = (
        load_file(each / "model.safetensors") for each in (chat.bucket.root.parent / "llama", version(chat))
    )
    assert before.keys() == after.keys()
    assert {name for name in before if (before[name] != after[name]).any()} == {
        name for name in before if "proj" in name
    }


def test_it_answers_a_prompt_and_a_file_of_conversations_with_what_it_learned(chat, tmp_path):
    asked = predicted(version(chat), "--prompt", "my router fails again 12", "--temperature", 0)
    assert asked["text"].removeprefix("check the ") in pretrained.THINGS.values()
    line = {"prompt": "my router fails again 12", "completion": "what is to be left out"}
    (tmp_path / "new.jsonl").write_text(json.dumps(line))
    (answer,) = predicted(version(chat), tmp_path / "new.jsonl", "--temperature", 0)["predictions"]
    assert answer["prediction"] == asked["text"]


def test_evaluate_gives_a_chat_model_the_loss_that_the_node_gave_it(chat, tmp_path):
    (file := tmp_path / "held-out.jsonl").write_text("\n".join(held_out(chat)))
    folder = chat.bucket.root / layout.version("tuned", 1)
    examples = LabelledFiles(folder, read_card(folder), file, ["topic"], tmp_path)
    found = assess(task_of(examples.card.manifest), Decoder(folder), examples)
    assert found.metrics == found.slices[0].metrics == pytest.approx(chat.record().evaluation.metrics, rel=0.01)


def test_an_example_has_the_same_loss_whatever_shares_its_row(chat):
    ids = np.random.default_rng(0).integers(3, pretrained.VOCABULARY, (2, 16))
    ids[1, :9] = ids[0, 7:]
    nats = Decoder(version(chat)).nats({"ids": ids, "segments": np.array([[1] * 7 + [2] * 9, [1] * 9 + [2] * 7])})
    np.testing.assert_allclose(nats[0, 7:15], nats[1, :8], atol=1e-4)


@pytest.mark.slow
def test_an_encoder_learns_classes_and_its_version_takes_raw_text(on_jax, folder):
    pretrained.encoder(folder / "bert")
    run = tuned(on_jax, folder, TICKETS | {"target": "part"}, {"pretrained": "bert"}, learning_rate=0.003, steps=80)
    assert run.record().evaluation.metrics["accuracy"] > 0.9
    assert any("left out: price" in warning for warning in run.record().all_warnings)
    assert {"saved_model.pb", "tokenizer.json"} <= {file.name for file in version(run).iterdir()}
    (folder / "new.csv").write_text("message\nmy phone fails at home 5\nmy laptop fails again 77\n")
    answers = predicted(version(run), folder / "new.csv")["predictions"]
    assert [each["prediction"] for each in answers] == ["charger", "battery"]
    assert_all_agree(run.bucket, "tuned", str(folder / "new.csv"), folder)


@pytest.mark.slow
def test_a_frozen_image_model_gets_a_head_at_its_own_size(on_jax, folder):
    pretrained.vision_transformer(folder / "vit")
    rng = np.random.default_rng(0)
    for number in range(80):
        (colour := folder / "photos" / ("red", "green")[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 100, (20, 30, 3), np.uint8) + np.uint8(150) * (np.arange(3) == number % 2)
        Image.fromarray(pixels).save(colour / f"{number}.png")
    run = tuned(on_jax, folder, {"kind": "images", "source": "photos"}, {"pretrained": "vit", "freeze": True}, steps=30)
    assert run.manifest().image_shape == (16, 16, 3)
    assert {name.split("/")[1] for name in stored(run)} == {"kernel", "bias"}
    assert run.record().evaluation.metrics["accuracy"] == 1
    assert predicted(version(run), folder / "photos/green/1.png")["predictions"][0]["prediction"] == "green"
    assert_all_agree(run.bucket, "tuned", str(folder / "photos"), folder)


@pytest.mark.slow
def test_an_encoder_with_adapters_learns_a_number(on_jax, folder):
    pretrained.encoder(folder / "bert")
    data = TICKETS | {"target": "price", "features": ["message"]}
    record = tuned(on_jax, folder, data, {"pretrained": "bert", "lora": 4}, learning_rate=0.01, steps=200).record()
    assert record.evaluation.metrics["rmse"] < record.evaluation.baseline["rmse"] / 2


@pytest.mark.slow
def test_a_worse_language_model_does_not_take_the_place_of_a_better_one(on_jax, chat):
    worse = tuned(
        on_jax, chat.bucket.root.parent, CHATS, {"pretrained": "llama", "freeze": True}, steps=10, precision="bfloat16"
    )
    assert not worse.record().model.promoted
    assert "version 1" in worse.record().model.reason


@pytest.mark.slow
@pytest.mark.parametrize("hosts", [1, 2])
def test_two_preemptions_change_no_bit_and_a_checkpoint_is_small(on_jax, folder, hosts):
    pretrained.language_model(folder / "wide", hidden_size=256, intermediate_size=2048, head_dim=64)
    model, train = {"pretrained": "wide", "lora": 2}, {"steps": 12, "checkpoint_steps": 4, "validate_every": 6}
    unbroken, broken = (converted(folder, CHATS, model, **train, shard="weights", remat=True) for _ in range(2))

    def attempt(run, preempt_at=None):
        if hosts == 1:
            return on_jax.submit(trained, run, preempt_at).result()
        with socket.create_server(("127.0.0.1", 0)) as free:
            place = {"addresses": ["127.0.0.1"] * 2, "port": free.getsockname()[1], "replicas": 2}
        with new_process("jax") as first, new_process("jax") as second:
            both = [
                host.submit(trained, run, preempt_at, worker=at, **place) for at, host in enumerate((first, second))
            ]
            first.shutdown(wait=False)  # Neither host exits until the other does.
            return max(host.result() for host in both)

    assert [attempt(unbroken), attempt(broken, 5), attempt(broken, 10), attempt(broken)] == [0, 0, 4, 8]
    assert stored(broken) == stored(unbroken)
    newest = max((broken.bucket.root / layout.checkpoints(broken.id)).iterdir())
    size = sum(file.stat().st_size for file in newest.rglob("*") if file.is_file())
    assert size < (folder / "wide" / "model.safetensors").stat().st_size / 10


@pytest.mark.slow
def test_check_needs_only_the_config_and_refuses_adapters_on_no_layer(folder):
    (folder / "llama" / "model.safetensors").unlink()
    job = write_job(folder, job={"name": "support", "data": CHATS, "model": {"pretrained": "llama", "lora": 4}})
    verdict = tpuline_json("check", job)
    assert verdict["ok"]
    assert any("Only the model's config" in line for line in verdict["unproven"])
    refused = tpuline("check", job, "--set", "model.options.lora_layers=[conv]", status=2)
    assert "model.lora adapts no layer" in refused.stderr
