"""LoRA's speed against transformers with PEFT, and the export's memory. docs/benchmarks.md has the method."""

import argparse
import json
import math
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path
from pydoc_data.topics import topics

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from benchmarks.figures import report
from benchmarks.processes import apart
from benchmarks.training import prepared
from tests.support.judge import judged
from tests.support.pretrained import chats, language_model, llama_shapes
from tpuline.data.pretrained.packing import SEGMENTS, TEXTS, records
from tpuline.job import layout
from tpuline.models.pretrained.tensors import LORA
from tpuline.models.weights import write_arrays
from tpuline.trainer.engine import Devices, Sizes, open_engine

SMOLLM2 = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
RANK, WINDOW, ROWS = 8, 512, 4
PEER_BATCH = 8
"""The default of transformers's Trainer, and about the chats in one of tpuline's batches."""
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
    """By the wall and by the CPU, after a first step."""
    from tpuline.trainer.input.reader import Reader
    from tpuline.trainer.tuning import start_pretrained

    bucket, plan, manifest = run
    engine = open_engine(plan.job, Devices(virtual=1))
    with tempfile.TemporaryDirectory() as cache, closing(Reader(bucket, manifest, Path(cache))) as reader:
        engine.build(plan.job, reader.spec, None, Sizes(ROWS, steps, steps))
        start_pretrained(engine, bucket, manifest)
        feed = reader.training(ROWS, 0)
        engine.train(engine.place(feed.take(steps)), 0, 1, 0)
        wall, cpu = time.perf_counter(), time.process_time()
        engine.train(engine.place(feed.take(steps)), 0, steps, 1)
        return (time.perf_counter() - wall) / steps, (time.process_time() - cpu) / steps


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
    texts = random.Random(0).sample([text for row in rows for text in json.loads(row[TEXTS][0])], PEER_BATCH * steps)
    base = bucket.root / layout.pretrained(manifest.pretrained.digest)
    cases = [base, texts, PEER_BATCH, RANK], [base, texts[:PEER_BATCH], 1, RANK]
    (theirs, theirs_by_cpu, padded), (alone, alone_by_cpu, _) = judged("speed", *cases)
    report(f"PEFT, {PEER_BATCH} chats a batch", theirs, "real tokens a second")
    report("PEFT, padding", 100 * padded, "%")
    report("PEFT, one chat a batch", alone, "real tokens a second")
    report("tpuline / PEFT in padded batches", ours / theirs)
    report("tpuline / the faster PEFT", ours / max(theirs, alone), at_least=1.5)
    report("  by CPU time", ours_by_cpu / max(theirs_by_cpu, alone_by_cpu))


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
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--steps", type=int, default=2, help="timed on each side")
    parser.add_argument("--model", default=SMOLLM2, help="a Llama with a chat template, for the speed")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "memory":
            speed(Path(folder), options.steps, options.model)
        if options.only != "speed":
            memory(Path(folder))


if __name__ == "__main__":
    main()
