import pytest

from support.node import store_plan
from tpuline.cloud.folder import FolderBucket
from tpuline.components.check.step import check_requirements
from tpuline.job.errors import BadInput


def check(folder, source, **script):
    bucket = FolderBucket(folder / "bucket")
    check_requirements(bucket, store_plan(bucket, folder / "job", {"train.py": source}, script=script)[1])


@pytest.mark.parametrize(
    ("command", "source", "message"),
    [
        ("python trian.py --fast", "", "Did you mean 'train.py'"),
        ("echo 'open", "", "quotes"),
        ("train.py --fast", "", "Write `python train.py`"),
        ("python3 -u ./train.py", "import os\n!pip install keras", "train.py, line 2: invalid syntax"),
        ("python train.py", "print(1)".encode("utf-16"), "train.py.*Save it as UTF-8"),
    ],
)
def test_a_command_that_cannot_start_is_refused(tmp_path, command, source, message):
    with pytest.raises(BadInput, match=message):
        check(tmp_path, source, run=command)


@pytest.mark.parametrize("command", ["python train.py", "cd .. && python other.py", "python -m pytest", "./go.sh"])
def test_a_command_that_may_work_passes(tmp_path, command):
    check(tmp_path, "print('é')\r\n".encode("utf-8-sig"), run=command)


def test_a_missing_requirements_file_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"no requirements file absent\.txt"):
        check(tmp_path, "", run="true", requirements="absent.txt")
