import pytest

from support.stack import open_cloud
from tpuline.client.stack import read_deployment
from tpuline.job.errors import BadInput


@pytest.mark.parametrize("content", [b"", b"{}", b"[]", b'{"site": {"stack": "dev"}}', b"\xff\x00", b"[" * 10**5])
def test_a_file_that_holds_no_outputs_says_how_to_write_one(tmp_path, content):
    (tmp_path / "stack.json").write_bytes(content)
    with pytest.raises(BadInput, match=r"stack\.json has no usable output 'site'.*pulumi stack output --json"):
        read_deployment(str(tmp_path / "stack.json"))


def test_an_absent_file_is_not_taken_for_a_stacks_name(tmp_path):
    with pytest.raises(BadInput, match=r"absent\.json: No such file"):
        read_deployment(str(tmp_path / "absent.json"))


def test_without_pulumi_a_file_of_outputs_is_offered(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadInput, match=r"pulumi is not on PATH.*give --stack a file"):
        read_deployment("dev")


def test_a_stack_is_found_by_its_bucket(tmp_path):
    with open_cloud(tmp_path) as cloud:
        assert read_deployment(cloud.deployment.bucket) == cloud.deployment
        with pytest.raises(BadInput, match="gs://other is not a stack's bucket"):
            read_deployment("gs://other")
