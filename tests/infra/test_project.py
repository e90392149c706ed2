import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import Distribution
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from support import ROOT, tpuline, tpuline_json
from support.stack import PROJECT, open_stack, program
from tpuline.cloud.storage.bundle import pack_tpuline
from tpuline.infra.project import requirement
from tpuline.infra.settings import Options
from tpuline.job.reading import read_job

WORKFLOW = ".github/workflows/tpuline.yml"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone") / "2026"
    (folder / ".github").mkdir(parents=True)
    tpuline_json("init", "project", folder, "--repository", "Acme/forecasts")
    return folder


def test_the_project_has_one_scheduled_job_and_trusts_the_named_repository(project):
    declared = yaml.safe_load((project / "Pulumi.yaml").read_text())
    options = Options(**{key.removeprefix("tpuline:"): each["value"] for key, each in declared["config"].items()})
    assert (declared["name"], options.github.repository) == ("2026", "Acme/forecasts")
    [job] = options.jobs
    assert read_job(project / job).schedule


@pytest.mark.slow
def test_the_workflow_is_valid(project):
    subprocess.run([program("actionlint"), WORKFLOW], cwd=project, check=True)


def test_the_workflows_check_has_the_compiler_and_never_takes_tpuline_from_an_index(project):
    steps = yaml.safe_load((project / WORKFLOW).read_text())["jobs"]["check"]["steps"]
    installs = [step["run"] for step in steps if "pip install" in step.get("run", "")]
    assert installs == ["pip install --requirement requirements.txt", "pip install 'tpuline[compiler]'"]


def test_the_workflow_holds_no_key_and_gives_a_pull_request_no_token(project):
    text = (project / WORKFLOW).read_text()
    assert "secrets." not in text
    workflow = yaml.safe_load(text)
    assert [name for name, job in workflow["jobs"].items() if "id-token" in job.get("permissions", {})] == ["run"]
    assert workflow["permissions"] == {"contents": "read"}


def test_a_tpuline_from_a_disk_travels_as_a_wheel_of_the_same_code(project, tmp_path):
    [wheel] = project.glob("wheels/*")
    assert (project / "requirements.txt").read_text() == f"./wheels/{wheel.name}[cloud]\n"
    (tmp_path / "bundle.zip").write_bytes(pack_tpuline())
    with zipfile.ZipFile(wheel) as packed, zipfile.ZipFile(tmp_path / "bundle.zip") as own:
        assert all(packed.read(name) == own.read(name) for name in own.namelist())
        assert "tpuline/examples/temperature/job.yaml" in packed.namelist()


@pytest.mark.parametrize(
    ("origin", "url"),
    [
        (
            {"url": "https://example.com/ml.git", "vcs_info": {"vcs": "git", "commit_id": "c0de"}, "subdirectory": "a"},
            "git+https://example.com/ml.git@c0de#subdirectory=a",
        ),
        (
            {"url": "https://example.com/t.whl", "archive_info": {"hashes": {"sha256": "ab"}}},
            "https://example.com/t.whl#sha256=ab",
        ),
    ],
)
def test_a_tpuline_from_an_address_is_pinned_to_what_was_installed(tmp_path, origin, url):
    (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    wanted = Requirement(requirement(Distribution.at(tmp_path), Path("unused")))
    assert (wanted.name, wanted.extras, wanted.url) == ("tpuline", {"cloud"}, url)


def test_nothing_is_written_over_a_file_or_for_a_bad_repository(project, tmp_path):
    assert "overwrites nothing" in tpuline("init", "project", project, status=2).stderr
    assert "OWNER/NAME" in tpuline("init", "project", tmp_path / "p", "--repository", "a/b' || true", status=2).stderr
    assert not (tmp_path / "p").exists()


@pytest.mark.slow
def test_from_a_wheel_the_engine_brings_a_project_up_finds_no_change_and_destroys_it(tmp_path, monkeypatch):
    def shell(*command, cwd=tmp_path):
        done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    uv, own = (sys.executable, "-m", "uv"), tmp_path / "forecasts"
    install = (*uv, "pip", "install", "--python", tmp_path / "env", "--constraint", ROOT / "requirements/dev.txt")
    monkeypatch.setenv("UV_SYSTEM_CERTS", "1")
    shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "demo", "tests"))
    shell(*uv, "build", "--wheel", "--out-dir", "dist", "source")
    shell(*uv, "venv", "--python", sys.executable, "env")
    shell(*install, *tmp_path.glob("dist/*.whl"))
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    monkeypatch.setenv("PATH", f"{tmp_path}/env/bin", prepend=os.pathsep)
    shell("tpuline", "init", "project", own, "--repository", "acme/forecasts")

    # From here on, a colleague has only the repository.
    for folder in ("source", "dist"):
        shutil.rmtree(tmp_path / folder)
    shell(*uv, "pip", "uninstall", "--python", tmp_path / "env", "tpuline")
    shell(*install, "--requirement", "requirements.txt", cwd=own)
    with (own / "jobs/temperature/job.yaml").open("a") as job:
        job.write("secrets: {HF_TOKEN: hub, ALSO: hub, KEY: projects/shared/secrets/key}\n")
    monkeypatch.setenv("HF_TOKEN", "correct-horse-battery")
    with open_stack(tmp_path, own) as stack:
        stack.configure()
        stack.up()
        stack.up("--expect-no-changes")
        assert len(stack.google.schedules) == 1
        assert stack.provider.of_kind("serviceaccount.Key") == []
        grants = stack.provider.of_kind("secretmanager.SecretIamMember")
        assert sorted((each["project"], each["secretId"], each["member"].partition("@")[0]) for each in grants) == [
            (*secret, f"serviceAccount:tpuline-dev-{who}")
            for secret in (("shared", "key"), (PROJECT, "hub"))
            for who in ("node", "pipeline")
        ]
        assert "correct-horse" not in stack.pulumi("stack", "export", "--show-secrets")
        [provider] = stack.provider.of_kind("iam.WorkloadIdentityPoolProvider")
        assert provider["attributeCondition"] == (
            "assertion.repository == 'acme/forecasts' && assertion.ref == 'refs/heads/main'"
            " && assertion.event_name in ['push', 'schedule', 'workflow_dispatch']"
        )

        (own / "stack.json").write_text(stack.pulumi("stack", "output", "--json"))
        [reading] = [
            step for step in yaml.safe_load((own / WORKFLOW).read_text())["jobs"]["run"]["steps"] if "id" in step
        ]
        monkeypatch.setenv("GITHUB_OUTPUT", str(outputs := tmp_path / "outputs"))
        shell("bash", "-e", "-c", reading["run"], cwd=own)
        account = f"tpuline-dev-pipeline@{PROJECT}.iam.gserviceaccount.com"
        assert outputs.read_text() == f"provider={provider['name']}\naccount={account}\n"
        assert json.loads(shell("tpuline", "cost", "--stack", "stack.json", "--json", cwd=own))["usd"] == 0

        stack.pulumi("destroy", "--yes", "--skip-preview")
        assert (stack.google.schedules, stack.provider.of_kind("iam.WorkloadIdentityPool")) == ({}, [])
