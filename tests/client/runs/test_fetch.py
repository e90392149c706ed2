import pytest

from support.runs import new_run, write_files, write_job
from tpuline.client.runs.fetch import fetch_run
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.script import Snapshot
from tpuline.trainer.checkpoints import Marker
from tpuline.trainer.history import History


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return new_run(write_job(tmp_path / "job", job={"name": "own", "script": {"run": "true"}}))


def fetch(run, folder, checkpoint=False):
    names = fetch_run(run.bucket, run.record(), folder, checkpoint, lambda _: None)
    return {name: (folder / name).read_text() for name in names}


def test_a_second_fetch_replaces_its_own_files_and_never_the_users(run, tmp_path, home):
    for text in ("first", "second"):
        write_files(home / "runs" / run.id / "output", {"a/log": text, "model": text})
        assert fetch(run, tmp_path / "out") == {"a/log": text, "model": text}
    write_files(tmp_path / "out", {"model": "my own"})
    write_files(home / "runs" / run.id / "output", {"a/log": "third"})
    with pytest.raises(BadInput, match="has its own model, so nothing was fetched"):
        fetch(run, tmp_path / "out")
    assert sorted(file.read_text() for file in (tmp_path / "out").rglob("*") if file.is_file()) == ["my own", "second"]


def test_a_scripts_checkpoint_comes_under_its_own_names_and_stays_in_the_folder(run, tmp_path):
    with pytest.raises(BadInput, match="has no checkpoint yet"):
        fetch(run, tmp_path / "out", checkpoint=True)
    for host in (0, 1):
        run.bucket.write(key := f"checkpoints/{run.id}/host-{host}/f00", f"of {host}".encode())
        run.bucket.save(f"checkpoints/{run.id}/host-{host}.json", Snapshot(objects={"7/state": key}))
    assert fetch(run, tmp_path / "out", checkpoint=True) == {"7/state": "of 0", "host-1/7/state": "of 1"}
    run.bucket.save(f"checkpoints/{run.id}/host-0.json", Snapshot(objects={"../escaped": key}))
    with pytest.raises(TpulineError, match="would land outside"):
        fetch(run, tmp_path / "out", checkpoint=True)


def test_a_model_gives_its_export_or_its_newest_whole_checkpoint(tmp_path, home):
    run = new_run(write_job(tmp_path / "job"))
    marker = Marker(dataset="d", history=History()).model_dump_json()
    files = {"1/arrays.npz": "old", "1/marker.json": marker, "2/arrays.npz": "whole", "2/marker.json": marker}
    write_files(home / "checkpoints" / run.id, files | {"3/arrays.npz": "on its way"})
    write_files(home / "runs" / run.id / "export", {"saved_model.pb": "model"})
    assert fetch(run, tmp_path / "state", checkpoint=True)["arrays.npz"] == "whole"
    assert fetch(run, tmp_path / "model") == {"saved_model.pb": "model"}
