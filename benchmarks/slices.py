"""On which slices a Llama of 8 billion weights fits, by `tpuline check` on its config alone. It prints Markdown.

Each cell takes a minute or more; with libtpu, many.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.check import watched_check
from benchmarks.figures import report
from tests.support.pretrained import chats
from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.components.check.memory.compiler import compiler_name
from tpuline.job.documents.verdict import Verdict, size

LLAMA_8B = {"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336}
LLAMA_8B |= {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "rope_theta": 5e5}
LLAMA_8B |= {"max_position_embeddings": 8192, "torch_dtype": "bfloat16"}
"""The sizes of Llama 3 8B."""
TYPES = ["v5litepod-4", "v5litepod-8", "v5litepod-16", "v6e-1", "v6e-4", "v6e-8", "v6e-16", "v5p-8"]
WAYS = {"LoRA, rank 8": {"lora": 8}, "All weights": {}}


def checked(folder: Path, tpu: str, way: dict[str, int]) -> tuple[Verdict, float, int]:
    """With one row of 512 tokens on each device."""
    train = {"batch_size": accelerator(tpu).replicas, "precision": "bfloat16", "remat": True}
    job = {"name": "llama", "data": {"kind": "chat", "source": "chats.jsonl"}, "model": {"pretrained": "."} | way}
    (folder / "job.yaml").write_text(json.dumps(job | {"train": train, "tpu": {"type": tpu}}))
    return watched_check(folder)


def cell(verdict: Verdict, seconds: float) -> str:
    assert verdict.state_bytes and verdict.hbm_bytes
    if verdict.hbm_bytes == verdict.state_bytes:
        return f"No: the state is {size(verdict.state_bytes)} ({seconds:.0f} s)"
    answer = "Fits" if not verdict.too_large else "May not fit" if verdict.estimated else "No"
    notes = [f"{answer}: {size(verdict.hbm_bytes)}", *["sharded"] * (verdict.shard == "weights")]
    notes += [f"refused for {problem.where}" for problem in verdict.problems if not problem.too_large]
    return f"{', '.join(notes)} ({seconds:.0f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=TYPES)
    print(f"| Type | Each core has | {' | '.join(WAYS)} |\n{'|---' * (2 + len(WAYS))}|")
    peaks = []
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(LLAMA_8B))
        Path(scratch, "chats.jsonl").write_text(chats(100))
        for tpu in parser.parse_args().types:
            checks = [checked(Path(scratch), tpu, way) for way in WAYS.values()]
            cells = " | ".join(cell(verdict, seconds) for verdict, seconds, _ in checks)
            print(f"| {tpu} | {size(accelerator(tpu).usable_bytes)} | {cells} |", flush=True)
            peaks += [peak for _, _, peak in checks]
    print(f"\nMemory is for one core, by {compiler_name(accelerator(tpu)) or 'the estimate'}.")
    report("The most that a check held of this machine's memory", max(peaks) / 1e9, "GB", at_most=6)


if __name__ == "__main__":
    main()
