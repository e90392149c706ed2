"""transformers judges the tokens, the loss before training, the export after it, and what the export writes."""

import json

import keras
import numpy as np
import pytest
from PIL import Image

from support import pretrained
from support.judge import judged
from support.training import new_process
from support.tuning import converted, held_out, trained
from tpuline.components.export.step import export
from tpuline.job import layout
from tpuline.job.documents.node import NodeScores
from tpuline.models.build import build_model
from tpuline.models.pretrained.backbone import open_tensors, port_of
from tpuline.models.pretrained.decoder import Decoder
from tpuline.models.tasks import task_of

LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA_3 |= {"original_max_position_embeddings": 32}
TINY = {
    "llama": ({"tie_word_embeddings": False, "rope_scaling": LLAMA_3, "num_hidden_layers": 2}, {}),
    "mistral": ({"tie_word_embeddings": False}, {"lora": 2}),
    "qwen2": ({}, {"freeze": True}),
    "qwen3": ({"head_dim": 16}, {"lora": 2}),
    "gpt2": ({}, {}),
}
"""Changes to the config, and what trains."""
PROMPT = [40, 41, 42, 43, 44]

pytestmark = pytest.mark.slow


def judge_language(folder, jobs, **train):
    """`jobs` holds each model's source, kind of data, and what trains."""
    (folder / "chat").write_text(pretrained.chats(30))
    (folder / "text").write_text(pretrained.tickets(60))
    cases, ours = [], []
    with new_process("jax") as on_jax:
        for source, kind, model in jobs:
            run = converted(
                folder, {"kind": kind, "source": kind, "window": 80}, {"pretrained": source} | model, **train
            )
            on_jax.submit(trained, run).result()
            export(run)
            base, tuned = layout.pretrained(run.manifest().pretrained.digest), layout.export(run.id)
            cases += [[run.bucket.root / each, kind == "chat", held_out(run), PROMPT] for each in (base, tuned)]
            ours.append((source, run.bucket.load(layout.node_scores(run.id), NodeScores), *cases[-1]))
    theirs = judged("language", *cases)
    for (source, scores, tuned, chat, texts, _), before, after in zip(ours, theirs[::2], theirs[1::2], strict=True):
        print(f"{source}: untuned {scores.untuned} and {before['loss']}, tuned {scores.loss} and {after['loss']}")
        tokenizer = (decoder := Decoder(tuned)).tokenizer
        encode = tokenizer.conversation if chat else tokenizer.passage
        assert [encode(text).ids.tolist() for text in texts] == before["tokens"] == after["tokens"], source
        assert scores.untuned == pytest.approx(before["loss"], abs=1e-3), source
        assert scores.loss == pytest.approx(after["loss"], abs=1e-3), source
        assert scores.loss < scores.untuned - 0.02, source
        written = list(decoder.generate(PROMPT, 8, 0, 0))
        assert written == [token for token in after["written"] if token not in tokenizer.stops], source


def test_each_architecture_of_language_model_is_the_one_that_transformers_has(tmp_path):
    for name, (changes, _) in TINY.items():
        pretrained.language_model(tmp_path / name, name, **changes)
    jobs = [(name, "chat", model) for name, (_, model) in TINY.items()]
    judge_language(tmp_path, jobs, steps=5, learning_rate=0.01)


@pytest.mark.parametrize(
    ("name", "kind", "model"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "chat", {"freeze": True}), ("distilbert/distilgpt2", "text", {"lora": 4})],
    ids=["SmolLM2", "GPT-2"],
)
def test_real_language_models_are_too(tmp_path, name, kind, model):
    judge_language(tmp_path, [(f"hf://{name}", kind, model)], steps=3, batch_size=1, learning_rate=0.001)


def test_encoders_and_image_models_give_their_heads_the_same_features(tmp_path):
    (tmp_path / "tickets.csv").write_text(pretrained.tickets(50))
    rng = np.random.default_rng(0)
    for number in range(40):
        (folder := tmp_path / "photos" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(folder / f"{number}.png")

    def features(source, data, x):
        run = converted(tmp_path, data, {"pretrained": str(source), "freeze": True})
        model = build_model(run.plan.job, task_of(run.manifest()).spec, None)
        tensors = open_tensors(run.manifest().pretrained, source)
        for weight in filter(port_of, model.weights):
            weight.assign(port_of(weight).read(tensors))
        return keras.Model(model.input, model.get_layer("features").input)(x)

    table = {"kind": "table", "source": "tickets.csv", "target": "part", "window": 8}
    mask = np.array([[1] * 8, [1] * 5 + [0] * 3])
    text = {"input_ids": rng.integers(3, pretrained.VOCABULARY, (2, 8)) * mask, "attention_mask": mask}
    encoders = [pretrained.encoder(tmp_path / name, name) for name in ("bert", "roberta", "xlm-roberta")]
    ours = [features(each, table, text) for each in encoders]
    cases = [[each, {name: values.tolist() for name, values in text.items()}] for each in encoders]

    pixels = rng.random((2, 16, 16, 3))
    for source in pretrained.vision_transformer(tmp_path / "vit"), pretrained.resnet(tmp_path / "resnet"):
        ours.append(features(source, {"kind": "images", "source": "photos"}, pixels))
        scale = json.loads((source / "preprocessor_config.json").read_text())
        normalised = (pixels - scale["image_mean"]) / scale["image_std"]
        cases.append([source, {"pixel_values": normalised.transpose(0, 3, 1, 2).tolist()}])
    for case, mine, theirs in zip(cases, ours, judged("features", *cases), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-3, atol=2e-3, err_msg=case[0].name)
