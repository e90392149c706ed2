"""The server follows the registry, and no request suffers for it."""

import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from support import tpuline
from support.server import publish, serving, serving_apart
from tpuline.cloud.storage.opening import local_bucket
from tpuline.job import layout
from tpuline.job.documents.registry import Registry
from tpuline.job.errors import TpulineError
from tpuline.serving.registry.versions import change_registry
from tpuline.serving.server import following

AVAILABLE, END = "AVAILABLE", "END"


def multiplier(factor, folder):
    module = tf.Module()
    module.factor = tf.Variable(factor)
    times = tf.function(lambda x: x * module.factor, input_signature=[tf.TensorSpec([None], name="x")], autograph=False)
    tf.saved_model.save(module, str(folder), times)
    return folder


@pytest.fixture(scope="module")
def multipliers(tmp_path_factory):
    return [multiplier(factor, tmp_path_factory.mktemp("model")) for factor in (1.0, 2.0, 3.0)]


@pytest.fixture
def bucket(multipliers, monkeypatch):
    """Version N multiplies by N, and the first is promoted."""
    monkeypatch.setattr(following, "LOOK_SECONDS", 0.01)
    for folder in multipliers:
        publish(local_bucket(), "mine", folder, promote=folder is multipliers[0])
    return local_bucket()


def promote(bucket, number):
    change_registry(bucket, "mine", lambda registry: registry.promote(number))


def test_promotions_and_rollbacks_under_load_lose_no_request(bucket):
    done = threading.Event()

    def load(client, x):
        seen = set()
        for _ in range(20_000):
            reply = client.post({"instances": [x]})
            seen.add(version := int(reply.headers["X-Model-Version"]))
            assert reply.json() == {"predictions": [x * version]}
            if done.is_set():
                break
        return seen

    with serving(bucket, "mine") as client, ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(load, client, x) for x in (1, 2, 3)]
        try:
            for number in 2, 3:
                promote(bucket, number)
                client.await_versions({number: AVAILABLE})
            change_registry(bucket, "mine", Registry.roll_back)
            client.await_versions({2: AVAILABLE})
        finally:
            done.set()
        assert set().union(*(caller.result() for caller in callers)) >= {1, 2}


@pytest.mark.parametrize("checksums", [True, False], ids=["today's", "the first release's"])
def test_a_version_that_does_not_load_leaves_the_old_one_answering_until_it_is_mended(bucket, monkeypatch, checksums):
    graph = bucket.read(key := f"{layout.version('mine', 2)}/saved_model.pb")
    if not checksums:
        bucket.delete(layout.checksums("mine", 2))
    bucket.write(key, graph[:100])
    with serving(bucket, "mine") as client:
        promote(bucket, 2)
        client.await_versions({1: AVAILABLE, 2: END})
        assert client.ask(instances=[5]) == [5]
        assert "version 2 does not load" in client.told[-1] and "Version 1 goes on" in client.told[-1]
        with serving(bucket, "mine") as restarted:
            assert restarted.versions() == {1: AVAILABLE, 2: END}
        bucket.write(key, graph)
        monkeypatch.setattr(following, "RETRY_SECONDS", 0)
        client.await_versions({2: AVAILABLE})


def test_a_damaged_registry_changes_nothing_and_is_told_once(bucket):
    with serving(bucket, "mine") as client:
        bucket.write(layout.registry("mine"), b"{")
        client.follower.look()
        client.follower.look()
        assert client.ask(instances=[5]) == [5]
        assert ["registry.json is damaged" in each for each in client.told] == [False, True]


def test_a_pinned_version_stays(bucket):
    with serving(bucket, "mine", version=3) as client:
        promote(bucket, 2)
        client.follower.look()
        assert client.ask(instances=[5]) == [15]


def test_the_first_request_after_a_pause_without_cpu_sees_the_promotion(bucket, monkeypatch):
    monkeypatch.setattr(following, "LOOK_SECONDS", 3600)
    with serving(bucket, "mine") as client:
        promote(bucket, 2)
        client.follower._looked -= 3600
        assert client.ask(instances=[5]) == [10]


def test_with_no_model_it_refuses_to_start_unless_told_to_wait(bucket, multipliers):
    shutil.rmtree(bucket.root / layout.versions("mine"))
    for name, message in ("mine", "No promoted version of 'mine' loads"), ("other", "holds no model 'other'"):
        with pytest.raises(TpulineError, match=message), serving(bucket, name):
            pass
    with serving(bucket, "other", wait=True) as client:
        assert client.post({"instances": [5]}).status_code == 503
        publish(bucket, "other", multipliers[1])
        client.await_versions({1: AVAILABLE})


@pytest.mark.slow
def test_the_command_listens_on_loopback_follows_promote_and_ends_cleanly(bucket):
    with serving_apart("mine") as (client, _):
        assert client.url.startswith("http://127.0.0.1:") and client.ask(instances=[5]) == [5]
        tpuline("promote", "mine", 3)
        client.await_versions({3: AVAILABLE})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --port" in tpuline("serve", "mine", "--port", taken.getsockname()[1], status=2).stderr
