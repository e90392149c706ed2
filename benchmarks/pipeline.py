"""The main job against a bare Keras script. docs/benchmarks.md has the method."""

import argparse
import os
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

TPULINE = [sys.executable, "-m", "tpuline"]
BARE = """
import keras, numpy as np
days = np.genfromtxt("seattle-weather.csv", delimiter=",", skip_header=1, usecols=(1, 2, 3, 4), dtype="float32")
days = (days - days.mean(0)) / days.std(0)
x, y = np.lib.stride_tricks.sliding_window_view(days[:-1], 8, axis=0).transpose(0, 2, 1), days[8:, 1]
layers = keras.layers
model = keras.Sequential([layers.SimpleRNN(32, activation="relu"), layers.Dense(16, "relu"), layers.Dense(1)])
model.compile("rmsprop", "mse")
model.fit(x[:1161], y[:1161], 16, epochs=50, validation_data=(x[1161:1307], y[1161:1307]), verbose=0)
model.save("model.keras")
model.export("saved")
"""


def measure(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak memory in GB of the largest process that the command led to, detached ones too."""
    env = os.environ | NO_METADATA | {"TPULINE_HOME": str(folder / "home"), "KERAS_BACKEND": "tensorflow"}
    started, peak = time.perf_counter(), 0
    process = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max([peak, *(_peak_bytes(pid) for pid in psutil.pids() if pid >= process.pid)])
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    if process.returncode:
        sys.exit(f"{command} failed in {folder}")
    return time.perf_counter() - started, peak / 1e9


def _peak_bytes(pid: int) -> int:
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    run = [*TPULINE, "run", "job.yaml"]
    rounds = []
    for _ in range(parser.parse_args().rounds):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.check_output([*TPULINE, "init", "temperature", folder])
            rounds.append([measure(command, Path(folder)) for command in ([sys.executable, "-c", BARE], run, run)])
    bare, full, unchanged = (statistics.median(seconds for seconds, _ in each) for each in zip(*rounds, strict=True))
    report("bare Keras script", bare, "s")
    report("whole pipeline", full, "s")
    report("unchanged run", unchanged, "s")
    report("pipeline / bare script", full / bare, at_most=3)
    report("unchanged / full run", unchanged / full, at_most=0.2)
    report("largest process", max(pipeline[1] for _, pipeline, _ in rounds), "GB", at_most=2)


if __name__ == "__main__":
    main()
