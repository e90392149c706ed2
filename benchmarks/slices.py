"""On which slices a Llama of 8 billion weights fits, by `tpuline check` on its config alone. It prints Markdown.

Each cell is a compilation of many minutes, and needs libtpu.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.pretrained import chats
from tpuline.cloud.accelerators import accelerator
from tpuline.components.check.compiler import compiler_name
from tpuline.job.verdict import Verdict, size

LLAMA_8B = {"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336}
LLAMA_8B |= {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "rope_theta": 5e5}
LLAMA_8B |= {"max_position_embeddings": 8192, "torch_dtype": "bfloat16"}
"""The sizes of Llama 3 8B."""
TYPES = ["v5litepod-4", "v5litepod-8", "v5litepod-16", "v6e-1", "v6e-4", "v6e-8", "v6e-16", "v5p-8"]
WAYS = {"LoRA, rank 8": {"lora": 8}, "All weights": {}}


def checked(folder: Path, tpu: str, way: dict[str, int]) -> Verdict:
    """With one row of 512 tokens on each device."""
    train = {"batch_size": accelerator(tpu).replicas, "precision": "bfloat16", "remat": True}
    job = {"name": "llama", "data": {"kind": "chat", "source": "chats.jsonl"}, "model": {"pretrained": "."} | way}
    (folder / "job.yaml").write_text(json.dumps(job | {"train": train, "tpu": {"type": tpu}}))
    command = [sys.executable, "-m", "tpuline", "check", "job.yaml", "--json"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"TPULINE_HOME": "home"}, capture_output=True, text=True
    )
    if "ok" not in json.loads(done.stdout or "{}"):
        sys.exit(done.stdout + done.stderr)
    return Verdict.model_validate_json(done.stdout)


def cell(verdict: Verdict) -> str:
    memory = f"{size(verdict.hbm_bytes)} of {size(verdict.hbm_limit or 0)}" if verdict.hbm_bytes else "not counted"
    refusal = f"no ({', '.join(problem.where for problem in verdict.problems)})"
    answer = refusal if not verdict.ok else "fits" if verdict.compiler else "not refused"
    return f"{answer}: {memory}" + ", sharded" * (verdict.shard == "weights")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=TYPES)
    types = parser.parse_args().types
    compiler = compiler_name()
    print(f"The count of {compiler}, for each device." if compiler else "With no libtpu, only the state is weighed.")
    print(f"\n| Type | {' | '.join(WAYS)} |\n{'|---' * (1 + len(WAYS))}|")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(LLAMA_8B))
        Path(scratch, "chats.jsonl").write_text(chats(100))
        for tpu in types:
            print(
                f"| {tpu} | {' | '.join(cell(checked(Path(scratch), tpu, way)) for way in WAYS.values())} |", flush=True
            )


if __name__ == "__main__":
    main()
