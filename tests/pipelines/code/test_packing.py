"""What travels of a job's folder, as `make_plan` decides it."""

import gzip
import json
import os

import pytest

from support.command import printed
from support.runs import MADE_UP_KEY, new_run, write_files, write_job
from tpuline.cloud.storage.bundle import MAX_BYTES, Listing
from tpuline.job.errors import BadInput
from tpuline.pipelines.plan import make_plan

JOB = {"name": "own", "script": {"run": "python train.py"}}
ACCOUNT = json.dumps({"type": "service_account", "private_key": MADE_UP_KEY})
USER = json.dumps({"client_secret": "made-up", "refresh_token": "made-up", "type": "authorized_user"})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return write_files(tmp_path / "repository" / "job", {"train.py": "pass", "../.git/HEAD": ""})


def plan(folder, files=None, **sections):
    return make_plan(write_job(write_files(folder, files or {}), job=JOB | sections))


def sent(draft):
    return sorted(Listing.model_validate_json(draft.code.listing).files.keys() - {"train.py"})


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({".gitignore": "*.env\n/dump/\n"}, ["lib/dump/a"]),
        ({".gitignore": "\ufeff*.env\r\nbad\\\r\n[z-a]\r\ndump/\r\n".encode()}, []),
        ({".gcloudignore": "#!include:rules\nrules", "rules": "*.env\ndump"}, []),
        ({".gitignore": "*.env\ndump", ".gcloudignore": "!lib/dump"}, ["lib/dump/a"]),
        ({"../.gitignore": "*.env\njob/dump\n", "lib/.gitignore": "*"}, []),
        ({"../.gitignore": "job/\n*.env"}, ["dump/a", "lib/dump/a"]),
        ({"../.gitignore": "*\n!*/\n!*.py"}, []),
        ({"../.gitignore": "*"}, ["dump/a", "lib/dump/a", "prod.env"]),
        ({"../.gitignore": "a", ".gitignore": "!dump/\n**/prod.env"}, []),
        ({".gitignore": "# note\n\nlib/**\n/dump/*  \n"}, ["prod.env"]),
        ({"../../.gitignore": "*.env"}, ["dump/a", "lib/dump/a", "prod.env"]),
    ],
)
def test_ignore_files_hold_from_the_repositorys_root_down(folder, files, expected):
    assert sent(plan(folder, dict.fromkeys(["prod.env", "dump/a", "lib/dump/a"], "x") | files)) == expected


def test_all_that_is_left_out_is_named_with_its_reason(folder):
    files = {
        ".gitignore": "prod.*",
        "prod.env": "",
        ".env": "",
        "env/pyvenv.cfg": "",
        "rows.csv": "y\n1",
        "a": "x" * 2044,
    }
    (folder / "gone").symlink_to("nowhere")
    (folder / "up").symlink_to("..")
    draft = plan(folder, files | {"__pycache__/a.pyc": ""}, data={"kind": "table", "source": "rows.csv"})
    assert draft.notes == [
        f"Code: 2 files, 2.0 KiB, from {folder}",
        "Left out (.gitignore): prod.env",
        "Left out (a broken link, or no file): gone",
        "Left out (a link to a folder above): up/",
        "Left out (data.source): rows.csv",
        "Left out (hidden): .env",
        "Left out (installed packages): env/",
    ]


def test_linked_folders_and_files_that_only_have_the_names_of_tpulines_own_travel(folder):
    (folder / "shared").symlink_to(write_files(folder.with_name("shared"), {"util.py": ""}))
    files = {"conf/pipeline.yaml": "steps: []", "web/site.json": "{}", "report-template.html": "<html>"}
    assert sent(plan(folder, files)) == sorted([*files, "shared/util.py"])


def test_a_link_leads_to_nothing_that_is_ignored_where_it_really_lies(folder):
    write_files(folder.parent, {".gitignore": "/lib/prod.env", "lib/prod.env": "", "lib/util.py": ""})
    (folder / "shared").symlink_to("../lib")
    (folder / "settings").symlink_to("../lib/prod.env")
    assert sent(plan(folder)) == ["shared/util.py"]


def test_code_that_reads_the_job_file_is_told_how_to_get_it(folder):
    assert "include: [job.yaml]" in plan(folder, {"train.py": "open('job.yaml')"}).notes[-1]
    assert (sent(draft := plan(folder, include="job.yaml")), len(draft.notes)) == (["job.yaml"], 1)


def test_include_brings_back_what_it_names_and_no_more(folder):
    files = dict.fromkeys(["weights/a.npy", "weights/b.bin", "vocab/x/y", "vocab/.env", ".python-version"], "x")
    draft = plan(
        folder, files | {".gitignore": "weights\nvocab"}, include=["weights/*.npy", "vocab/", ".python-version"]
    )
    assert sent(draft) == [".python-version", "vocab/x/y", "weights/a.npy"]


@pytest.mark.parametrize(
    ("files", "sections", "message"),
    [
        ({}, {"include": ["absent/*"]}, "nothing in .* matches 'absent/\\*'"),
        ({}, {"include": ["../job/train.py"]}, "line 1: include: .* outside the job file's folder"),
        ({".gitignore": "*.py"}, {}, r"train.py would be left out \(.gitignore\). Add `include: \[train.py\]`"),
        ({".gitignore": "*.env".encode("utf-16")}, {}, "Save it as UTF-8"),
        ({".gitignore": "key", "key": MADE_UP_KEY}, {"include": "key"}, "key holds a private key"),
        ({os.fsdecode(b"caf\xe9"): ""}, {}, "is not valid UTF-8. Rename"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(folder, files, sections, message):
    with pytest.raises(BadInput, match=message):
        plan(folder, files, **sections)


def test_an_import_of_what_is_left_out_is_warned_of(folder):
    files = {
        ".gitignore": "lib\nwandb",
        "lib/util.py": "",
        "wandb/run/a.py": "",
        "train.py": "import wandb\nimport lib.util",
    }
    assert [note[:35] for note in plan(folder, files).notes[2:]] == ["Warning: train.py imports lib/, whi"]


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("id_rsa", MADE_UP_KEY, "a private key"),
        ("id_rsa", MADE_UP_KEY.replace("\n", "\r\n").encode("utf-16"), "a private key"),
        ("dump", bytes(2**20 - 20) + MADE_UP_KEY.encode(), "a private key"),
        ("old.gz", gzip.compress(MADE_UP_KEY.encode()), "a private key"),
        ("old.yaml", "data:\n  source: https://ada:hush@host/a.csv", "a password or a signature in an address"),
        ("store.P12", b"0", "a private key"),
        ("account.txt", ACCOUNT, "Google credentials"),
        ("a.ipynb", json.dumps({"source": USER}), "Google credentials"),
        ("maps.py", f"KEY = 'AI{'za' + 'x' * 35}'", "Google credentials"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_key_that_no_rule_ignores_is_refused(folder, name, content, what):
    with pytest.raises(BadInput, match=f"job.yaml: {name} holds {what}. Nothing was uploaded"):
        plan(folder, {name: content})


def test_a_link_to_credentials_is_refused_for_a_model_too(folder):
    (folder / "adc.json").symlink_to(write_files(folder.with_name("gcloud"), {"adc": USER}) / "adc")
    with pytest.raises(BadInput, match=r"adc\.json holds Google credentials"):
        plan(folder, script=None, model={"build": "train.py:build"}, data={"kind": "table", "source": "gs://a/b"})


def test_code_that_only_speaks_of_keys_travels(folder):
    header = MADE_UP_KEY.splitlines()[0]
    reader = f'HEADER = "{header}"\nFOOTER = 1\ninfo = {{"type": "service_account", "private_key": os.environ["K"]}}'
    assert sent(plan(folder, {"keys.py": reader, "README": f"It starts with {header} and so on."})) == [
        "README",
        "keys.py",
    ]


def test_tpulines_own_outputs_are_no_change_of_code(folder):
    (folder / "rows.csv").write_text("x,y\n" + "".join(f"{n},{n % 3}\n" for n in range(50)))
    before = plan(folder, data={"kind": "table", "source": "rows.csv", "target": "y"}).plan.code
    run = new_run(job := folder / "job.yaml")
    run.bucket.write(f"runs/{run.id}/output/deep/result.txt", b"1")
    printed("report", "--out", folder / "page.html")
    printed("compile", job, "--out", folder / "spec.yaml")
    printed("convert", job, "--out", folder / "converted")
    for name in ("page.html", "spec.yaml"):
        os.utime(folder / name, (0, 0))  # As in another checkout.
    printed("fetch", run.id, folder / "fetched")
    write_files(folder, {"bucket/site.json": run.bucket.read("site.json")})
    assert make_plan(job).plan.code == before
    (folder / "fetched/deep/result.txt").write_text("edited")
    assert sent(make_plan(job)) == ["fetched/deep/result.txt"]


def test_the_home_folder_never_travels(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    with pytest.raises(BadInput, match="folder of its own"):
        plan(folder)


def test_a_folder_past_the_limit_is_refused_by_its_largest_file(folder):
    os.truncate(write_files(folder, {"dump.bin": ""}) / "dump.bin", MAX_BYTES + 1)
    with pytest.raises(BadInput, match=r"dump\.bin"):
        plan(folder)
