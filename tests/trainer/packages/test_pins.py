import pytest

from tpuline.trainer.packages.pins import names_only_packages, parse_pins, pin_lines


def test_a_package_is_pinned_to_its_version_or_its_commit_and_a_path_is_not():
    git = "mine[fast] @ git+https://example.com/mine@c0de"
    pins = parse_pins(f"Torch_XLA[tpu]==2.8+cpu ; os_name == 'posix'\n  # via a==1\n{git}\n-e .\n./b.whl\nloose>=1")
    assert pins == {"torch-xla": "2.8+cpu", "mine": git}
    assert pin_lines(pins) == ["torch-xla==2.8+cpu"]


@pytest.mark.parametrize(
    "text", ["# See ./notes\nnumpy >= 2  # a/b", "-i https://example.com/simple\na", "a==1 \\\n  --hash=sha256:00"]
)
def test_names_and_remote_indexes_depend_on_no_other_file(text):
    assert names_only_packages(text)


@pytest.mark.parametrize("line", ["-e .", "-r more.txt", "./mine", "mine-1.0.tar.gz", "mine @ file:///a", "a\0b\0"])
def test_any_other_line_may_point_into_the_code(line):
    assert not names_only_packages(f"numpy\n{line}")
