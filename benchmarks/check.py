"""How long the check takes, and what hoisting saves. docs/benchmarks.md has the method."""

import argparse
import json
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

import tpuline
from benchmarks.figures import report
from tpuline.cloud.offline import NO_METADATA
from tpuline.components.check.compiler import compiler_name
from tpuline.models.lean import import_keras

TPULINE = [sys.executable, "-m", "tpuline"]
IMPORTS = """
import os, subprocess, sys
import tpuline.cli.main, tpuline.pipelines.plan, tpuline.data.dataset, tpuline.models.lean
from tpuline.components.check.compiler import compiler_name
loading = "import os, tpuline.components.check.libtpu; os._exit(0)"
compiler = compiler_name() and subprocess.Popen([sys.executable, "-c", loading])
tpuline.models.lean.import_keras()
import tpuline.components.check.step, tpuline.components.check.tensorflow.rehearsal
os._exit(compiler.wait() if compiler else 0)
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


def hoisting() -> None:
    import_keras()
    import keras

    from tpuline.models.layers.rnn import HoistedLSTM

    temporaries = []
    for name, kind in (("Keras's", keras.layers.LSTM), ("hoisted", HoistedLSTM)):
        stack = [keras.layers.Embedding(65, 512), *(kind(512, return_sequences=True) for _ in range(2))]
        model = keras.Sequential([keras.Input((100,), dtype="int32"), *stack, keras.layers.Dense(65)])
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        temporaries.append(tpuline.check(model, batch_size=128).temporary_bytes)
        report(f"2 x 512 LSTM at 128 x 100, {name}, temporary memory", temporaries[-1] / 1e6, "MB")
    report("hoisted / Keras's temporary memory", temporaries[1] / temporaries[0], at_most=0.4)


def billion() -> None:
    """Each is a whole command, whose memory is the most that its processes held together."""
    wide = [f"--set=model.options.{option}" for option in ("units=2048", "layers=20", "heads=16")]
    with tempfile.TemporaryDirectory() as folder:
        seconds([*TPULINE, "init", "transformer", folder], folder)
        for shard in "none", "auto":
            command = [
                *TPULINE,
                "check",
                "job.yaml",
                "--json",
                *wide,
                f"--set=train.shard={shard}",
                "--set=data.window=256",
            ]
            started, peak = time.perf_counter(), 0
            with psutil.Popen(
                command, cwd=folder, stdout=subprocess.PIPE, env=os.environ | {"TPULINE_HOME": "home"}
            ) as check:
                while check.poll() is None:
                    with suppress(psutil.Error):
                        peak = max(
                            peak, sum(each.memory_info().rss for each in (check, *check.children(recursive=True)))
                        )
                    time.sleep(0.2)
                verdict = json.load(check.stdout)
            outcome = "fits" if verdict["ok"] else "refused"
            print(f"A transformer of a billion weights on a v5litepod-8, shard: {shard}: {outcome}")
            if verdict["hbm_bytes"]:
                report("  on each device, by the compiler's count", verdict["hbm_bytes"] / 2**30, "GiB")
            report("  the check's time", time.perf_counter() - started, "s")
            report("  its memory", peak / 1e9, "GB", at_most=6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--small", action="store_true", help="only the small RNN")
    options = parser.parse_args()
    os.environ.update(NO_METADATA, KERAS_BACKEND="tensorflow")
    small_rnn(options.rounds)
    compiling = [billion, hoisting]
    if not compiler_name():
        print("With no compiler, that check only lowered the step.")
        print(f"Left out: {len(compiling)} benchmarks that need libtpu, the TPU compiler. `make compiler` installs it.")
    elif not options.small:
        for benchmark in compiling:
            benchmark()


if __name__ == "__main__":
    main()
