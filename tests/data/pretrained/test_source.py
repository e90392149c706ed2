import hashlib
import json

import pytest

from support.pretrained import chats, language_model
from support.runs import write_job
from support.storage import serve_storage
from tpuline.cloud.emulator.loopback import QuietHandler, serving
from tpuline.cloud.storage.opening import local_bucket, open_bucket
from tpuline.data.pretrained.source import take_snapshot
from tpuline.job import layout
from tpuline.job.errors import BadInput
from tpuline.job.schema import Job
from tpuline.pipelines.plan import make_plan

COMMIT = "ab" * 20


def snapshot(source, kind="chat", token=None):
    job = Job(name="test", data={"kind": kind, "source": "-"}, model={"pretrained": str(source)})
    return take_snapshot(job, local_bucket(), token)


@pytest.fixture
def model(tmp_path):
    folder = language_model(tmp_path / "model")
    for name in "pytorch_model.bin", "modeling.py":
        (folder / name).write_text("never read")
    return folder


@pytest.fixture
def hub(model, monkeypatch, tmp_path):
    """Serves `model` as acme/open and acme/gated. Yields the files that were downloaded."""
    downloads = []

    class Hub(QuietHandler):
        def do_GET(self):
            path, status, headers = self.path.partition("?")[0], 200, {"X-Repo-Commit": COMMIT}
            if "acme/open" not in path and "acme/gated" not in path:
                status, headers, body = 401, {"X-Error-Code": "RepoNotFound"}, b""
            elif path.endswith("/revision/old"):
                status, headers, body = 404, {"X-Error-Code": "RevisionNotFound"}, b""
            elif path.startswith("/api/"):
                files = [{"rfilename": file.name, "size": file.stat().st_size} for file in model.iterdir()]
                body = json.dumps({"id": "acme/open", "sha": COMMIT, "siblings": files}).encode()
            elif "gated" in path and self.headers["Authorization"] != "Bearer granted":
                status, headers, body = 403, {"X-Error-Code": "GatedRepo"}, b""
            else:
                name = path.partition(f"/resolve/{COMMIT}/")[2]
                body = (model / name).read_bytes()
                headers["ETag"] = hashlib.sha256(body).hexdigest()
                downloads.extend([name] * (self.command == "GET"))
            self.send_response_only(status)
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    with serving(Hub) as endpoint:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", endpoint)
        files = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
        yield downloads


def test_a_hub_model_is_copied_once_at_its_commit_with_no_pickle_and_no_code(hub, home, tmp_path):
    first = snapshot("hf://acme/open")
    assert first.lineage == f"hf://acme/open@{COMMIT}"
    copied = sorted(file.name for file in (home / layout.pretrained(first.digest)).iterdir())
    assert copied == sorted(hub) == ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    (tmp_path / "cache").rename(tmp_path / "gone")
    assert (snapshot("hf://acme/open@main"), len(hub)) == (first, 4)


@pytest.mark.parametrize(
    ("name", "message"),
    [("acme/opne", "has no model"), ("acme/open@old", "names no branch"), ("acme/gated", "secrets: .HF_TOKEN")],
)
def test_what_the_hub_refuses_is_explained(hub, name, message):
    with pytest.raises(BadInput, match=message):
        snapshot(f"hf://{name}")


def test_a_token_opens_a_gated_model(hub):
    assert snapshot("hf://acme/gated", token="granted").weights == ["model.safetensors"]


def test_a_folder_is_known_by_its_content(model):
    before = snapshot(model).revision
    assert snapshot(moved := model.rename(model.with_name("moved"))).revision == before
    assert snapshot(language_model(moved, rope_theta=5e5)).revision != before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "holds no config.json"),
        ("config.json", "{", "config.json is damaged"),
        ("config.json", '{"model_type": "mamba"}', "architecture 'mamba'.*llama, mistral"),
        ("config.json", '{"model_type": "bert"}', "needs a language model"),
        ("config.json", '{"model_type": "llama", "hidden_act": "relu"}', "sets hidden_act to relu"),
        ("model.safetensors", None, "never from a pickle"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1", "a clone needs Git LFS"),
        ("tokenizer.json", None, "has no tokenizer.json"),
    ],
)
def test_a_folder_that_cannot_be_tuned_is_refused(model, name, content, message):
    (model / name).write_text(content) if content else (model / name).unlink()
    with pytest.raises(BadInput, match=message):
        snapshot(model)


def test_a_local_folder_travels_to_where_convert_looks_for_it(model, tmp_path):
    job = {"name": "test", "data": {"kind": "chat", "source": "chats.jsonl"}, "model": {"pretrained": "model"}}
    draft = make_plan(write_job(tmp_path, job=job, files={"chats.jsonl": chats(3)})).hosted("gs://results")
    found = snapshot(model)
    folder = layout.pretrained(found.digest)
    assert draft.plan.job.model.pretrained == f"gs://results/{folder}"
    assert {key for key in draft.files if key.startswith(folder)} == {f"{folder}/{name}" for name in found.files}


def test_a_folder_in_a_bucket_is_the_same_model_as_on_disk_and_an_absent_one_is_named(model):
    address = "gs://checkpoints/llama"
    with serve_storage():
        with pytest.raises(BadInput, match=r"model\.pretrained: gs://checkpoints/llama holds no objects"):
            snapshot(address)
        (bucket := open_bucket("gs://checkpoints")).upload_folder(model, "llama")
        for other in "llama/onnx/config.json", "llama-2/config.json":
            bucket.write(other, b"{}")
        found = snapshot(address)
        assert snapshot(f"{address}/").digest == found.digest
    for name in found.files:
        assert local_bucket().read(f"{layout.pretrained(found.digest)}/{name}") == (model / name).read_bytes()
    assert (found.digest, found.files) == (snapshot(model).digest, snapshot(model).files)
