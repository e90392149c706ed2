"""Beam's local runner against the local engine, and what Dataflow would be given."""

import subprocess
import sys
from importlib.metadata import requires, version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import shared_data
from support.datasets import table
from tpuline.cloud.emulator.local import local_deployment
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data import dataset
from tpuline.data.runners import dataflow
from tpuline.job.data import Data
from tpuline.job.errors import BadInput
from tpuline.trainer.packages.pins import parse_pins


def assert_same(local, beam):
    assert beam.manifest == local.manifest
    assert [file.read_bytes() for file in beam.files()] == [file.read_bytes() for file in local.files()]
    assert {file for file in beam.bucket.root.rglob("*") if file.is_file()} == {
        *beam.files(),
        beam.folder / "manifest.json",
    }


def test_a_table_gives_the_same_examples_and_statistics(convert, written, small_parts):
    written(table(2000), "parts/a.csv")
    # The fraction in 'n' changes its type, and so takes a second pass.
    folder = written(table(1000) + "0.5,1,first\n1,oops,first\n", "parts/b.csv").parent
    local, beam = (convert(folder, target="label", engine=engine) for engine in ("local", "beam"))
    assert (len(local.files()) > 8, local.manifest.skipped, local.manifest.column("n").type) == (True, 1, "float")
    assert_same(local, beam)


@pytest.mark.real_files
def test_images_give_the_same_examples_and_statistics(convert, small_parts):
    assert_same(
        *(convert(shared_data("images/photos"), "images", size=[16, 16], engine=one) for one in ("local", "beam"))
    )


def test_bad_input_that_a_worker_meets_comes_back_as_a_message(convert, written):
    written(table(10), "parts/a.csv")
    with pytest.raises(BadInput, match=r"^b.csv is empty"):
        convert(written("", "parts/b.csv").parent, engine="beam")


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    return local_deployment(FolderBucket(tmp_path / "site")).model_copy(update={"bucket": "gs://results"})


def test_dataflows_options_come_from_the_stack_and_beam_accepts_them(deployment, tmp_path):
    from apache_beam.options.pipeline_options import PipelineOptions

    given = dataflow.options(deployment, "gs://results/scratch", tmp_path)
    known = PipelineOptions([]).get_all_options()
    assert set(given) <= set(known)
    assert (given["project"], given["service_account_email"]) == (deployment.project, deployment.pipeline_account)
    assert (given["subnetwork"], given["use_public_ips"]) == ("regions/us-central1/subnetworks/local", False)

    pins = parse_pins(Path(given["requirements_file"]).read_text())
    assert pins == {name: version(name) for name in pins} and "pyarrow" in pins
    needs = (Requirement(line) for name in pins for line in requires(name) or ())
    wanted = {canonicalize_name(need.name) for need in needs if not need.marker or need.marker.evaluate({"extra": ""})}
    assert wanted <= pins.keys(), "a worker would fetch the newest of these"

    install = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--offline",
        "--no-deps",
        "--no-cache",
        "--python",
        sys.executable,
    ]
    subprocess.run([*install, "--target", tmp_path / "worker", *given["extra_packages"]], check=True)
    assert (tmp_path / "worker/tpuline/data/runners/beam.py").exists()
    assert "runners/beam.py,sha256=" in (tmp_path / "worker/tpuline-0.dist-info/RECORD").read_text()


def test_dataflow_is_not_sent_to_files_that_it_cannot_reach(deployment, written, tmp_path):
    with pytest.raises(BadInput, match="Dataflow cannot reach"):
        dataset.convert(
            Data(kind="table", source=str(written(table(9))), engine="beam"),
            FolderBucket(tmp_path),
            deployment=deployment,
        )


def test_an_interrupted_wait_cancels_the_job(convert, written, monkeypatch):
    import apache_beam

    class Job:
        cancelled = False

        def wait_until_finish(self):
            raise KeyboardInterrupt

        def cancel(self):
            Job.cancelled = True

    monkeypatch.setattr(apache_beam.Pipeline, "run", lambda _: Job())
    with pytest.raises(KeyboardInterrupt):
        convert(written(table(10)), engine="beam")
    assert Job.cancelled
