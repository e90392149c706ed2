import pytest

from support.disks import small_disk
from tpuline.cloud.emulator.local import local_deployment
from tpuline.cloud.emulator.state import append_journal, folder, open_state
from tpuline.cloud.storage.disk import DiskFull, explaining_full_disk, keep_reserve
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job.errors import BadInput, TpulineError


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", 12) as disk:
        folder(disk.from_outside).mkdir()
        yield disk


def test_a_full_disk_is_seen_behind_an_error_that_blames_something_else(home):
    home.mkdir()
    with pytest.raises(DiskFull, match=rf"MB for TPULINE_HOME \({home}\)"), explaining_full_disk():
        try:
            raise OSError(122, "Disk quota exceeded")
        except OSError:
            raise BadInput("a.csv cannot be read.") from None


@pytest.mark.parametrize("error", [BadInput("log.csv, line 3: 'No space left on device'"), OSError(13, "Denied")])
def test_other_errors_stay_as_they_are(error):
    with pytest.raises(type(error)) as raised, explaining_full_disk():
        raise error
    assert raised.value is error


@pytest.mark.slow  # It drives unshare, as do those below.
def test_on_a_full_disk_it_explains_a_crash_and_hides_no_message_of_tpulines(disk, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(disk.from_outside))
    disk.fill()
    with pytest.raises(DiskFull, match="now:\n  0 MB for TMPDIR"), explaining_full_disk():
        raise RuntimeError("file write failed")
    with pytest.raises(TpulineError, match="may still hold a node"), explaining_full_disk():
        raise TpulineError("It may still hold a node.")


@pytest.mark.slow
def test_the_reserve_serves_documents_and_the_emulator_while_another_program_takes_all_that_is_freed(disk, tmp_path):
    bucket = FolderBucket(home := disk.from_outside)
    keep_reserve(home)
    for number in range(10):
        disk.fill()
        bucket.write(f"logs/{number}", b"a line")
        disk.fill()
        append_journal(home, {"method": "DELETE"})
        with open_state(home) as state:
            state.used_tasks.append(str(number))
    with open_state(home) as state:
        assert len(state.used_tasks) == len(list(bucket.entries("logs"))) == 10
    (tmp_path / "large").write_bytes(bytes(2**20))
    with pytest.raises(OSError, match="No space"):
        bucket.upload(tmp_path / "large", "checkpoint")
    with pytest.raises(DiskFull):
        keep_reserve(home)


@pytest.mark.slow
def test_with_no_reserve_the_emulator_can_still_be_asked(disk):
    disk.fill()
    assert local_deployment(FolderBucket(disk.from_outside)).project == "local"
    with open_state(disk.from_outside) as state:
        assert not state.resources
