import io
import os
import zipfile

import pytest

from support import store_bundle
from tpuline.cloud import bundle
from tpuline.cloud.bucket import local_bucket
from tpuline.job.errors import BadInput


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return folder


def names(packed):
    return zipfile.ZipFile(io.BytesIO(packed)).namelist()


def test_only_code_travels(tmp_path):
    write(tmp_path, "model.py", "lib/util.py", "data.csv", ".env", ".git/config", "__pycache__/model.pyc")
    write(tmp_path, "env/pyvenv.cfg", "env/lib/big.py", "results/site.json", "results/runs/a/record.json")
    assert names(bundle.pack_code(tmp_path, [tmp_path / "data.csv"])) == ["lib/util.py", "model.py"]


def test_the_same_content_gives_the_same_bytes_anywhere_at_any_time(tmp_path):
    one, other = write(tmp_path / "one", "a.py", "b.py"), write(tmp_path / "other", "b.py", "a.py")
    os.utime(other / "a.py", (0, 0))
    assert bundle.pack_code(one, []) == bundle.pack_code(other, [])
    (other / "a.py").write_text("changed")
    assert bundle.pack_code(one, []) != bundle.pack_code(other, [])


def test_a_script_is_still_executable_when_unpacked(tmp_path):
    (write(tmp_path / "code", "run.sh") / "run.sh").chmod(0o700)
    name = store_bundle(local_bucket(), bundle.pack_code(tmp_path / "code", []))
    assert os.access(bundle.unpack(local_bucket(), name, tmp_path / "node") / "run.sh", os.X_OK)


def test_the_home_folder_never_travels(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(BadInput, match="folder of its own"):
        bundle.pack_code(tmp_path, [])


def test_a_folder_past_the_limit_is_refused_by_its_largest_file(tmp_path):
    os.truncate(write(tmp_path, "model.py", "dump.bin") / "dump.bin", bundle.MAX_BYTES + 1)
    with pytest.raises(BadInput, match=r"dump\.bin"):
        bundle.pack_code(tmp_path, [])
