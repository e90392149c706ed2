"""Models in a bucket, and the real server before them, on loopback."""

import asyncio
import base64
import json
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
import requests
from aiohttp import web
from keras import tree
from pyarrow import parquet

from support import TPULINE
from support.command import printed
from tpuline.data.sources import local_files
from tpuline.job.documents.registry import Version
from tpuline.models.tasks.base import Request
from tpuline.models.tasks.generation import grid
from tpuline.serving.registry.versions import change_registry, model_folder, store_model
from tpuline.serving.served import Served
from tpuline.serving.server.app import Server, load_model
from tpuline.serving.server.following import Follower


def publish(bucket, name, folder, promote=True):
    """Returns the version's number."""
    origin = dict.fromkeys(["path", "run", "plan", "tpuline", "fingerprint", "reason", "dataset", "code"], "")
    version = Version(version=store_model(bucket, name, folder), metrics={}, baseline={}, usd=0, **origin)

    def add(registry):
        registry.versions.append(version)
        if promote:
            registry.promote(version.version)

    change_registry(bucket, name, add)
    return version.version


@dataclass
class Client:
    url: str
    """The model's."""
    follower: Follower | None = None
    told: list[str] | None = None

    @property
    def root(self):
        return self.url.partition("/models/")[0]

    def post(self, body, route=":predict"):
        return requests.post(self.url + route, body if isinstance(body, bytes) else json.dumps(body), timeout=120)

    def ask(self, **body):
        reply = self.post(body)
        assert reply.status_code == 200, reply.text
        return reply.json()["predictions" if "instances" in body else "outputs"]

    def versions(self):
        statuses = requests.get(self.url, timeout=120).json().get("model_version_status", [])
        return {int(each["version"]): each["state"] for each in statuses}

    def await_versions(self, wanted):
        deadline = time.monotonic() + 60
        while (found := self.versions()) != wanted:
            assert time.monotonic() < deadline, found
            time.sleep(0.02)


@contextmanager
def serving(bucket, name, version=None, wait=False):
    """In this process, which has TensorFlow loaded."""
    told, loop = [], asyncio.new_event_loop()
    follower = Follower(bucket, name, version, load_model, told.append)
    follower.start(wait)
    runner = web.AppRunner(Server(follower).application(), handler_cancellation=True)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield Client(f"http://127.0.0.1:{runner.addresses[0][1]}/v1/models/{name}", follower, told)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.run_until_complete(loop.shutdown_default_executor())
        loop.close()


@contextmanager
def serving_apart(*arguments, command=(TPULINE, "serve"), **options):
    """The real command. Gives a client, and the process."""
    command = [*command, *arguments, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            lines = takewhile(lambda line: line != "}\n", process.stdout)
            yield Client(json.loads("".join(lines) + "}")["url"]), process
        finally:
            process.terminate()
    assert process.returncode == 0


def predicted(*arguments):
    return json.loads(printed("predict", *arguments, "--json"))


def assert_all_agree(bucket, name, source, scratch):
    """On the first examples of the source, the server answers as the SavedModel does, and `predict` as the server."""
    served = Served(folder := Path(bucket.locate(model_folder(bucket, name))))
    card, files = served.card, local_files(source)[1][:12]
    if card.noise_shape:
        columns = {"noise": np.random.default_rng(0).standard_normal((4, *card.noise_shape), np.float32)}
    elif card.manifest.kind == "text":
        columns = {"text": np.array([files[0].read_text()[:100]], object)}
    else:
        _, columns = next(served.task.queries(card, Request(files, None, 0, 0, 0, 0, scratch)))
        if card.manifest.kind == "images":  # As they lie, and not as `predict` prepares them.
            columns = dict.fromkeys(columns, np.array([file.read_bytes() for file in files], object))

    def as_json(value):
        return (
            {"b64": base64.b64encode(value).decode()} if isinstance(value, bytes) else value if value == value else None
        )

    with serving(bucket, name) as client:
        given = client.ask(inputs=tree.map_structure(as_json, {key: each.tolist() for key, each in columns.items()}))
    outputs = served(columns)
    for key, values in (given if len(outputs) > 1 else dict.fromkeys(outputs, given)).items():
        if outputs[key].dtype == object:
            assert values == [each.decode() for each in outputs[key]]
        else:
            assert np.array(values) == pytest.approx(outputs[key], rel=1e-5, abs=1e-6)

    if card.noise_shape:
        predicted(folder, "--count", 4, "--out", scratch / "samples.png")
        assert (scratch / "samples.png").read_bytes() == grid(np.array(given, np.uint8))
    elif card.manifest.kind == "text":
        written = predicted(folder, "--prompt", columns["text"][0], "--length", 1, "--temperature", 0)
        assert [written["text"]] == given["prediction"]
    else:
        answers = predicted(folder, *files)["predictions"]
        predicted(folder, *files, "--out", scratch / "out.parquet")
        written = parquet.read_table(scratch / "out.parquet")["prediction"]
        assert written.to_pylist() == [answer["prediction"] for answer in answers]
        for wanted, found in zip(served.task.answers(outputs), answers, strict=False):
            near = [
                pytest.approx(each, 1e-5, 1e-6) if isinstance(each, float) else each for each in tree.flatten(wanted)
            ]
            assert tree.flatten({key: found[key] for key in wanted}) == near
