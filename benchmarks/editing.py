"""From an edit to the script's first line, on a new node and an idle one. docs/benchmarks.md has the method."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.figures import report
from tpuline.cloud.offline import NO_METADATA

TPULINE = [sys.executable, "-m", "tpuline"]
JOB = "name: edit\nscript: {run: python train.py, requirements: requirements.txt}\ntpu: {idle_minutes: 5}\n"


def first_line(command: list[str], folder: Path, edit: int) -> float:
    env = os.environ | NO_METADATA | {"TPULINE_HOME": str(folder / "home"), "XDG_CACHE_HOME": str(folder / "cache")}
    started = time.perf_counter()
    (folder / "job/train.py").write_text(f"import numpy\nprint('edit {edit}')\n")
    with subprocess.Popen(
        command, cwd=folder / "job", env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as run:
        shown = [time.perf_counter() for line in run.stdout if line == f"edit {edit}\n".encode()]
    if run.returncode:
        sys.exit(f"{command} failed in {folder}")
    return shown[0] - started if shown else float("inf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    run, rounds = [*TPULINE, "run", "job.yaml"], []
    for _ in range(parser.parse_args().rounds):
        with tempfile.TemporaryDirectory() as scratch:
            (job := Path(scratch, "job")).mkdir()
            (job / "job.yaml").write_text(JOB)
            (job / "requirements.txt").write_text("numpy\n")
            commands = [sys.executable, "train.py"], run, run, [*TPULINE, "tpu", "delete", "edit"]
            rounds.append([first_line(command, job.parent, edit) for edit, command in enumerate(commands)][:3])
    bare, cold, warm = map(statistics.median, zip(*rounds, strict=True))
    report("python train.py", bare, "s")
    report("on a new node", cold, "s")
    report("on an idle node", warm, "s", at_most=5)
    report("slowest on an idle node", max(each[2] for each in rounds), "s")
    report("idle / new", warm / cold)


if __name__ == "__main__":
    main()
