import base64

import google_crc32c
import pytest

from support.google_apis import refusal
from support.loopback import serve_json
from support.node import running_node, store_plan
from tpuline.cloud import masking
from tpuline.cloud.emulator.local import local_deployment
from tpuline.cloud.secrets import read_secrets
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job import layout
from tpuline.job.errors import BadInput, TpulineError

VALUE = "correct-horse-battery"


def version(data, checked=None):
    checksum = google_crc32c.value(checked or data)
    return 200, {"payload": {"data": base64.b64encode(data).decode(), "dataCrc32c": str(checksum)}}


SECRETS = {
    "lab/secrets/hub": version(f"{VALUE}\r\n".encode()),
    "shared/secrets/key": version(b"first line of a key\nsecond line of a key\n"),
    "lab/secrets/binary": version("text".encode("utf-16")),
    "lab/secrets/damaged": version(b"one", b"other"),
    "lab/secrets/empty": refusal(404, "It has no versions."),
}


@pytest.fixture
def bucket(home, monkeypatch):
    """Of a stack, with a stand-in for Secret Manager."""

    def answer(method, path, query, body, token):
        name = path.removeprefix("/v1/projects/").removesuffix("/versions/latest:access")
        return SECRETS.get(name, refusal(403, "Permission 'secretmanager.versions.access' denied."))

    bucket = FolderBucket(home)
    bucket.save(layout.DEPLOYMENT, local_deployment(bucket).model_copy(update={"project": "lab"}))
    monkeypatch.setattr(masking, "_forms", ())
    with serve_json(answer) as endpoint:
        monkeypatch.setenv("TPULINE_API_ENDPOINT", endpoint)
        yield bucket


def test_a_stack_takes_secret_managers_values_and_not_the_callers(bucket, monkeypatch):
    monkeypatch.setenv("TOKEN", "the caller's")
    assert read_secrets(bucket, {"TOKEN": "hub", "KEY": "projects/shared/secrets/key"}) == {
        "TOKEN": VALUE,
        "KEY": "first line of a key\nsecond line of a key\n",
    }


@pytest.mark.parametrize(
    ("secret", "kind", "fix"),
    [
        ("other", BadInput, "pulumi up"),
        ("empty", BadInput, "gcloud secrets versions add empty --project lab"),
        ("binary", BadInput, "UTF-16"),
        ("damaged", TpulineError, "arrived damaged"),
    ],
)
def test_a_secret_that_cannot_be_had_is_named_with_the_fix(bucket, secret, kind, fix):
    with pytest.raises(kind, match=f"secrets.TOKEN: projects/lab/secrets/{secret} .*{fix}"):
        read_secrets(bucket, {"TOKEN": secret})


def test_the_node_reads_them_and_neither_its_log_nor_its_heartbeat_shows_one(bucket, tmp_path):
    def attempt(command, secret):
        node.assign(store_plan(bucket, tmp_path / "code", script={"run": command}, secrets={"TOKEN": secret})[0])
        return node.wait_for()

    with running_node(tmp_path, bucket=bucket) as node:
        progress = attempt('printf %s "${TOKEN:0:9}"; sleep 0.3; echo "${TOKEN:9}" ${#TOKEN}; exit 3', "hub")
        assert progress.error.endswith(f"\n*** {len(VALUE)}")
        assert node.log() == f"*** {len(VALUE)}\n"

        progress = attempt("true", "other")
        assert (progress.phase, progress.retry) == ("failed", False)
        assert "pulumi up" in progress.error
