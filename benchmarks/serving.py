"""The server against a plain FastAPI wrapper, and `predict --out` by size. It needs wrk.

docs/benchmarks.md has the method.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import requests
from pyarrow import csv, parquet

from benchmarks.figures import report
from benchmarks.pipeline import TPULINE, measure
from benchmarks.processes import apart
from tpuline.cloud.offline import NO_METADATA
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.serving.registry.versions import change_registry, store_model

CLIENTS = 32
PROMOTIONS = 10
PLAIN = """
import sys, fastapi, tensorflow as tf, uvicorn
model, app = tf.saved_model.load(sys.argv[1]), fastapi.FastAPI()
signature = model.signatures["serving_default"]
specs = signature.structured_input_signature[1]

def predict(body: dict):
    inputs = {name: tf.constant([row[name] for row in body["instances"]], spec.dtype) for name, spec in specs.items()}
    outputs = {name: values.numpy().tolist() for name, values in signature(**inputs).items()}
    return {"predictions": [dict(zip(outputs, row)) for row in zip(*outputs.values())]}

app.post("/def")(predict)

@app.post("/async")
async def in_the_loop(body: dict):
    return predict(body)

uvicorn.run(app, port=int(sys.argv[2]), log_level="error")
"""
WRK = """
wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", [==[%s]==], "application/json"
done = function(all, latency)
  local lost = all.errors.connect + all.errors.read + all.errors.write + all.errors.status + all.errors.timeout
  print(all.requests, all.duration, lost, latency:percentile(50), latency:percentile(99), latency.max)
end
"""


def customers(count: int, first: int = 0) -> pa.Table:
    """Made up: an id, six numbers, two categories and a class."""
    random = np.random.default_rng(first)
    numbers = {f"x{n}": random.normal(size=count).round(3) for n in range(6)}
    words = {
        name: np.array([f"{name}{n}" for n in range(12)])[random.integers(12, size=count)] for name in ("plan", "town")
    }
    return pa.table(
        {"id": np.arange(count) + first, **numbers, **words, "left": np.where(numbers["x0"] > 0, "yes", "no")}
    )


def publish(folder: Path) -> None:
    """Two versions of the `mlp` recipe. Their weights are untrained, which changes no timing."""
    from tpuline.data import dataset
    from tpuline.job.data import Data
    from tpuline.job.documents.registry import Version
    from tpuline.models.recipes import mlp
    from tpuline.models.tasks import task_of
    from tpuline.serving.saved_model import write_export

    csv.write_csv(customers(2000).drop_columns("id"), folder / "train.csv")
    bucket, data = (
        open_bucket(str(folder / "home")),
        Data(kind="table", source=str(folder / "train.csv"), target="left"),
    )
    manifest = dataset.convert(data, bucket)
    write_export(mlp.build(task_of(manifest).spec, steps=1), manifest, folder / "export", data)
    origin = dict.fromkeys(["path", "run", "plan", "tpuline", "fingerprint", "reason", "dataset", "code"], "")
    numbers = [store_model(bucket, "churn", folder / "export") for _ in range(2)]
    versions = [Version(version=number, metrics={}, baseline={}, usd=0, **origin) for number in numbers]
    change_registry(bucket, "churn", lambda registry: (registry.versions.extend(versions), registry.promote(1)))


@contextmanager
def listening(command: list[str], folder: Path):
    """The command takes its port last."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = os.environ | NO_METADATA | {"TPULINE_HOME": str(folder / "home")}
    with subprocess.Popen(
        [*command, str(port)], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(lambda: requests.get(f"http://127.0.0.1:{port}") is not None)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def wait_until(holds) -> float:
    started = time.perf_counter()
    while (waited := time.perf_counter() - started) < 120:
        with suppress(requests.ConnectionError):
            if holds():
                return waited
        time.sleep(0.05)
    sys.exit("The server did not answer as awaited.")


def load(url: str, folder: Path, seconds: int) -> subprocess.Popen:
    command = ["wrk", "-t1", f"-c{CLIENTS}", f"-d{seconds}s", "--timeout=60s", "-s", folder / "post.lua", url]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def outcome(name: str, wrk: subprocess.Popen) -> float:
    answered, micros, lost, *latencies = map(float, wrk.communicate()[0].splitlines()[-1].split())
    report(f"{name}, requests a second", rate := answered / micros * 1e6)
    for which, latency in zip(("median", "99th percentile", "longest"), latencies, strict=True):
        report(f"{name}, {which} latency", latency / 1000, "ms")
    report(f"{name}, lost of {answered:,.0f} requests", lost, at_most=0)
    return rate


def serve(folder: Path, seconds: int) -> None:
    body = {"instances": customers(1).drop_columns(["id", "left"]).to_pylist()}
    (folder / "post.lua").write_text(WRK % json.dumps(body))
    bucket = open_bucket(str(folder / "home"))
    with listening([sys.executable, "-c", PLAIN, bucket.locate(layout.version("churn", 1))], folder) as url:
        wanted = requests.post(f"{url}/def", json=body).json()
        plain = max(outcome(f"FastAPI, {form}", load(f"{url}/{form}", folder, seconds)) for form in ("def", "async"))
    with listening([*TPULINE, "serve", "churn", "--port"], folder) as url:
        predict = f"{url}/v1/models/churn:predict"
        assert requests.post(predict, json=body).json() == wanted
        ours = outcome("tpuline serve", load(predict, folder, seconds))
        report("tpuline serve / the faster FastAPI form", ours / plain, at_least=3)

        def promote(number: int) -> float:
            change_registry(bucket, "churn", lambda registry: registry.promote(number))
            return wait_until(lambda: requests.post(predict, json=body).headers["X-Model-Version"] == str(number))

        wrk = load(predict, folder, 300)
        try:
            waits = [promote(2 - turn % 2) for turn in range(PROMOTIONS)]
            assert wrk.poll() is None
        finally:
            wrk.send_signal(signal.SIGINT)
        outcome(f"during {PROMOTIONS} promotions", wrk)
        report("the slowest promotion", max(waits), "s")


def predict(folder: Path, rows: int) -> None:
    times = []
    for parts in 1, 10:
        with csv.CSVWriter(folder / "new.csv", customers(1).schema) as writer:
            for part in range(parts):
                writer.write(customers(rows, part * rows))
        seconds, gb = measure([*TPULINE, "predict", "churn", "new.csv", "--out", "out.parquet", "--keep", "id"], folder)
        assert parquet.read_metadata(folder / "out.parquet").num_rows == parts * rows
        report(f"predict, {parts * rows:,} rows", seconds, "s")
        report(f"predict, {parts * rows:,} rows, memory", gb, "GB", at_most=1.5)
        times.append(seconds)
    report("ten times the rows / the time", times[1] / times[0], at_most=11)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10, help="of each load; 0 leaves the server out")
    parser.add_argument("--rows", type=int, default=10**6, help="of the smaller file; 0 leaves predict out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        with apart("tensorflow") as call:
            call(publish, Path(scratch))
        if options.seconds:
            serve(Path(scratch), options.seconds)
        if options.rows:
            predict(Path(scratch), options.rows)


if __name__ == "__main__":
    main()
