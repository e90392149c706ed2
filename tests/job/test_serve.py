"""The `serve` section."""

import pytest

from tpuline.job.documents.plan import Plan, fingerprint
from tpuline.job.errors import BadInput
from tpuline.job.reading import read_job


def read(folder, text):
    (folder / "job.yaml").write_text(f"name: a\nscript: {{run: 'true'}}\n{text}")
    return read_job(folder / "job.yaml")


def test_the_key_alone_asks_for_an_endpoint_and_trains_nothing_anew(tmp_path):
    plans = [Plan(job=read(tmp_path, text), tpuline="").stored() for text in ("", "serve:", "serve: {cpus: 4}")]
    assert [job.serve and job.serve.memory for job in (Plan.model_validate_json(plan).job for plan in plans)] == [
        None,
        8,
        16,
    ]
    assert len({fingerprint(plan, None) for plan in plans}) == 1


@pytest.mark.parametrize(
    ("section", "message"),
    [("{callers: [allUsers]}", "the endpoint is private"), ("{memory_gb: 16}", "with 2 cpus, memory_gb must be")],
)
def test_what_cloud_run_would_refuse_or_open_to_all_is_refused_here(tmp_path, section, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, f"serve: {section}")
