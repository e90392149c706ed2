"""Speed against transformers and PEFT, and the export's memory. docs/benchmarks.md has the method."""

import argparse
import json
import math
import random
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from benchmarks.figures import report
from benchmarks.processes import apart
from benchmarks.training import prepared
from benchmarks.transfer import MINILM, sms_splits, write_table
from tests.support.judge import judged
from tests.support.pretrained import chats, language_model, llama_shapes
from tpuline.data.pretrained.packing import SEGMENTS, TEXTS, records
from tpuline.job import layout
from tpuline.models.pretrained.tensors import LORA
from tpuline.models.weights import write_arrays
from tpuline.trainer.engine import Devices, Sizes, open_engine

SMOLLM2 = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
RANK, WINDOW, ROWS = 8, 512, 4
CHATS_A_STEP = 8
"""The default of transformers's Trainer, and about the chats in one of tpuline's batches."""
PEER_SETTINGS = [(CHATS_A_STEP, "padded"), (1, "padded"), (4, "sorted"), (2, "packed")]
LLAMA_1B = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 64}
"""The sizes of Llama 3.2 1B."""


def mixed_chats(count: int) -> str:
    """Made up of Python's language reference, with lengths that are log-normal as real chats' are."""
    rng = random.Random(0)
    words = [word for word in " ".join(topics.values()).split() if word.isalpha()]

    def text(median: int, most: int) -> str:
        first, length = rng.randrange(len(words) - most), round(rng.lognormvariate(math.log(median), 0.8))
        return " ".join(words[first : first + min(length + 1, most)])

    return "".join(json.dumps({"prompt": text(30, 130), "completion": text(80, 280)}) + "\n" for _ in range(count))


def step_seconds(run: tuple, steps: int) -> tuple[float, float]:
    """By the wall and by the CPU, after a first step. Each step is a call, as in a run whose steps are so long."""
    from tpuline.trainer.input.reader import Reader
    from tpuline.trainer.tuning import start_pretrained

    bucket, plan, manifest = run
    engine, batch = open_engine(plan.job, Devices(virtual=1)), plan.job.batch_size
    with Reader.temporary(bucket, manifest) as reader:
        engine.build(plan.job, reader.spec, None, Sizes(batch, steps, steps))
        start_pretrained(engine, bucket, manifest)
        feed = reader.training(batch, 0)
        engine.train(engine.place(feed.take(steps)), 0, 1, 0)
        wall, cpu = time.perf_counter(), time.process_time()
        block = engine.place(feed.take(steps))
        for step in range(steps):
            engine.train(block, step, 1, 1 + step)
        return (time.perf_counter() - wall) / steps, (time.process_time() - cpu) / steps


def report_peers(name: str, settings: list[tuple[int, str]], results: list[list[float]]) -> list[float]:
    """Gives the best rates, by the wall and by the CPU."""
    for (batch, how), (rate, _, padding) in zip(settings, results, strict=True):
        report(f"{name}, {batch} a batch, {how}", rate, f"real tokens a second, with {padding:.0%} padding")
    return np.max(results, axis=0)[:2].tolist()


def speed(folder: Path, steps: int, model: str) -> None:
    (folder / "chats.jsonl").write_text(mixed_chats(500))
    data = {"kind": "chat", "source": "chats.jsonl", "window": WINDOW, "split": {"validation": 0, "test": 0}}
    bucket, _, manifest = run = prepared(folder, data, {"pretrained": model, "lora": RANK}, batch_size=ROWS)
    rows = list(records(bucket, manifest, "train", folder))
    padding = float(np.mean(np.array([row[SEGMENTS] for row in rows]) == 0))
    with apart("jax") as call:
        ours, ours_by_cpu = (ROWS * WINDOW * (1 - padding) / each for each in call(step_seconds, run, steps))
    report("tpuline", ours, "real tokens a second")
    report("tpuline, padding", 100 * padding, "%")
    texts = random.Random(0).sample([text for row in rows for text in json.loads(row[TEXTS][0])], CHATS_A_STEP * steps)
    base = bucket.root / layout.pretrained(manifest.pretrained.digest)
    results = judged("speed", *([base, texts, *setting, RANK] for setting in PEER_SETTINGS))
    theirs, theirs_by_cpu = report_peers("PEFT", PEER_SETTINGS, results)
    report("tpuline / the fastest PEFT", ours / theirs, at_least=1.5)
    report("  by CPU time", ours_by_cpu / theirs_by_cpu)


def encoder(folder: Path, steps: int) -> None:
    write_table(folder / "sms.csv", ("message", "label"), messages := sms_splits(0)["train"])
    data = {"kind": "table", "source": "sms.csv", "target": "label", "split": {"validation": 0, "test": 0}}
    bucket, plan, manifest = prepared(folder, data, {"pretrained": MINILM})
    batch, counts = plan.job.batch_size, manifest.text_lengths
    tokens, rates = batch * np.average(1 + np.arange(len(counts)), weights=counts), {}
    for how, known in ("padded", []), ("packed", counts):
        with apart("jax") as call:
            seconds, _ = call(step_seconds, (bucket, plan, manifest.model_copy(update={"text_lengths": known})), steps)
        rates[how] = tokens / seconds
        report(f"MiniLM in tpuline, {how}", rates[how], "real tokens a second")
    texts = [text for text, _ in random.Random(0).sample(messages, batch * steps)]
    base, settings = bucket.root / layout.pretrained(manifest.pretrained.digest), [(batch, "padded"), (batch, "sorted")]
    results = judged("encoder_speed", *([base, texts, *setting, manifest.tokens] for setting in settings))
    report("tpuline / the faster transformers", rates["packed"] / report_peers("transformers", settings, results)[0])


def exported(run: tuple, base: Path, weights: Path) -> int:
    """The process's peak, with the pages of files that it has mapped."""
    from tpuline.serving.hugging_face import write_folder

    write_folder(run[0], "export", run[2], None, base, weights)
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def memory(folder: Path) -> None:
    """The weights are all alike, which changes nothing that the export holds."""
    (folder / "chats.jsonl").write_text(chats(20))
    base = language_model(folder / "model")
    run = prepared(folder, {"kind": "chat", "source": "chats.jsonl", "window": 64}, {"pretrained": str(base)})
    shapes = llama_shapes(run[2].pretrained.config | LLAMA_1B)
    save_file({name: np.ones(shape, ml_dtypes.bfloat16) for name, shape in shapes.items()}, base / "model.safetensors")
    size = (base / "model.safetensors").stat().st_size
    report("the model", sum(map(math.prod, shapes.values())) / 1e9, f"billion weights, {size / 1e9:.2f} GB")
    adapters = {}
    for name, shape in shapes.items():
        adapters |= {name + LORA[0]: (shape[1], RANK), name + LORA[1]: (RANK, shape[0])} if "attn" in name else {}
    whole = {name: shape if "embed" in name else shape[::-1] for name, shape in shapes.items()}
    for how, trained in ("LoRA", adapters), ("all weights", whole):
        write_arrays(folder / "weights.npz", ((name, np.ones(shape, np.float32)) for name, shape in trained.items()))
        with apart() as call:
            peak = call(exported, run, base, folder / "weights.npz")
        report(f"export's peak memory, {how}", peak / size, f"of the model ({peak / 1e9:.2f} GB)", at_most=0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "encoder", "memory"])
    parser.add_argument("--steps", type=int, default=2, help="timed on each side")
    parser.add_argument("--model", default=SMOLLM2, help="a Llama with a chat template, for the speed")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only in (None, "speed"):
            speed(Path(folder), options.steps, options.model)
        if options.only in (None, "encoder"):
            encoder(Path(folder), 10 * options.steps)
        if options.only in (None, "memory"):
            memory(Path(folder))


if __name__ == "__main__":
    main()
