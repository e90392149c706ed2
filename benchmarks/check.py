"""How long the check takes, and how near its estimate comes to the TPU compiler. docs/benchmarks.md has the method."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.figures import report
from tpuline.cloud.offline import NO_METADATA
from tpuline.job.documents.verdict import Verdict
from tpuline.models.lean import import_keras

TPULINE = [sys.executable, "-m", "tpuline"]
IMPORTS = """
import os, subprocess, sys
import tpuline.cli.main, tpuline.pipelines.plan, tpuline.data.dataset, tpuline.models.lean
loading = "import os; from tpuline.components.check.memory.xla import devices, measure; os._exit(0)"
compiler = subprocess.Popen([sys.executable, "-c", loading])
tpuline.models.lean.import_keras()
import tpuline.components.check.step, tpuline.components.check.tensorflow.rehearsal
os._exit(compiler.wait())
"""


def seconds(command: list[str], folder: str) -> float:
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True, env=os.environ | {"TPULINE_HOME": "home"})
    return time.perf_counter() - started


def small_rnn(rounds: int) -> None:
    check, times = [*TPULINE, "check", "job.yaml"], []
    with tempfile.TemporaryDirectory() as folder:
        seconds([*TPULINE, "init", "temperature", folder], folder)
        seconds(check, folder)
        for _ in range(rounds):
            shutil.rmtree(Path(folder, "home", "verdicts"))
            times.append([seconds(command, folder) for command in ([sys.executable, "-c", IMPORTS], check, check)])
    imports, fresh, cached = map(statistics.median, zip(*times, strict=True))
    report("small RNN, imports alone", imports, "s")
    report("small RNN, whole check", fresh, "s")
    report("small RNN, beyond its imports", fresh - imports, "s", at_most=3)
    report("small RNN, cached, whole command", cached, "s", at_most=1)


def against_the_compiler() -> None:
    import_keras()
    from tests.support.recorded import RECORDED

    for name, figure in RECORDED.items():
        verdict = figure.check()
        found = getattr(verdict, figure.field)
        report(f"{name}, {'estimated' if verdict.estimated else 'counted'}", found / 1e6, "MB")
        report("  times off the first release's count", figure.times_off(found), at_most=1.5)


def watched_check(folder: str | Path, *options: str) -> tuple[Verdict, float, int]:
    """The whole command's verdict, its seconds, and the most memory that its processes held together."""
    command = [*TPULINE, "check", "job.yaml", "--json", *options]
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, env=os.environ | {"TPULINE_HOME": "home"}) as check:
        while check.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (check, *check.children(recursive=True))))
            time.sleep(0.2)
        return Verdict.model_validate_json(check.stdout.read()), time.perf_counter() - started, peak


def billion() -> None:
    wide = [f"--set=model.options.{option}" for option in ("units=2048", "layers=20", "heads=16")]
    with tempfile.TemporaryDirectory() as folder:
        seconds([*TPULINE, "init", "transformer", folder], folder)
        for shard in "none", "auto":
            verdict, took, peak = watched_check(folder, *wide, f"--set=train.shard={shard}", "--set=data.window=256")
            print(f"A transformer of a billion weights, shard: {shard}: {verdict.summary}")
            report("  the check's time", took, "s")
            report("  its memory", peak / 1e9, "GB", at_most=6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--small", action="store_true", help="only the small RNN")
    options = parser.parse_args()
    os.environ.update(NO_METADATA, KERAS_BACKEND="tensorflow")
    small_rnn(options.rounds)
    if not options.small:
        billion()
        against_the_compiler()


if __name__ == "__main__":
    main()
