"""Stored documents that were cut off, garbled or deleted."""

import json

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from release.public import ask, command

from tpuline.job.base import digest
from tpuline.job.documents.registry import Registry

CHANGE = ["promote table 2", "rollback table", "prune --yes"]
# Each document, and the commands that read it.
DOCUMENTS = {
    "runs/{run}/record.json": ["runs", "logs table", "report {run}", "cancel {run}", "cost", "prune --yes"],
    "runs/{killed}/record.json": ["runs", "report {killed}", "cost", "prune --yes"],
    "runs/{run}/curves.json": ["report {run}"],
    "runs/{run}/exhibit.json": ["report {run}"],
    "models/table/registry.json": ["models table", *CHANGE],
    "models/table/serving.config": ["models table", *CHANGE],
    "datasets/{dataset}/manifest.json": ["report {run}"],
    "datasets/{converted}/manifest.json": ["convert jobs/table.yaml"],
    "plans/{plan}.json": ["prune --yes"],
    "site.json": ["prune --yes", "cancel {run}"],
    "lock.json": ["prune --yes"],
    "emulator/state.json": ["tpu list"],
}


@pytest.fixture
def names(stored, home):
    """Those of the table's first version, and of the run that was killed."""
    records = [json.loads(file.read_text()) for file in home.glob("runs/*/record.json")]
    killed = next(record["run"] for record in records if record["status"] == "running")
    return json.loads((home / "models/table/registry.json").read_text())["versions"][0] | {"killed": killed}


def version_files(home):
    return {file: digest(file.read_bytes()) for file in home.glob("models/*/versions/**/*") if file.is_file()}


def cut(file):
    file.write_bytes(file.read_bytes()[:100])


@pytest.mark.slow
@pytest.mark.parametrize("document", DOCUMENTS)
def test_no_damage_ends_in_a_traceback_or_loses_a_version(document, names, home):
    ask("prune --yes")
    dataset = ask("convert jobs/table.yaml")["digest"]
    whole, versions = {file: file.read_bytes() for file in home.rglob("*") if file.is_file()}, version_files(home)
    key = document.format(**names, converted=dataset)
    content = (home / key).read_bytes()

    @settings(max_examples=25, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True))
    def damage(random):
        for file, data in whole.items():
            if not file.exists() or file.read_bytes() != data:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
        # Blanks are a third of a document, and nearly any flip of one is plain to see.
        place = random.choice([place for place, byte in enumerate(content) if byte not in b" \n"])
        flipped = content[:place] + bytes([content[place] ^ 1 << random.randrange(8)]) + content[place + 1 :]
        (home / key).write_bytes(content[:place] if random.random() < 0.1 else flipped)
        for line in DOCUMENTS[document]:
            assert command(*line.format(**names).split())[1] in (0, 1, 2)
        assert version_files(home) == versions

    damage()


def test_a_damaged_record_is_named_and_hides_no_other_run(names, home, capsys):
    others = [run["run"] for run in ask("runs")["runs"] if run["run"] != names["run"]]
    cut(file := home / f"runs/{names['run']}/record.json")

    assert [run["run"] for run in ask("runs")["runs"]] == others
    assert f"{file} is damaged" in capsys.readouterr().err
    assert "delete it: the run is then forgotten" in ask(f"report {names['run']}")["error"]
    assert "`tpuline prune` cannot tell" in ask("prune --yes")["error"]


def test_a_record_of_a_newer_release_hides_no_other_run(names, home, capsys):
    count, file = len(ask("runs")["runs"]), home / f"runs/{names['run']}/record.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 9}))

    assert len(ask("runs")["runs"]) == count - 1
    assert f"{file}: A newer tpuline" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("document", "line"),
    [
        ("models/table/registry.json", "models table"),
        ("datasets/{converted}/manifest.json", "convert jobs/table.yaml"),
        ("emulator/state.json", "tpu list"),
    ],
)
def test_the_error_names_the_file_and_its_way_out_works(document, line, stored, home):
    cut(file := home / document.format(converted=ask("convert jobs/table.yaml")["digest"]))

    error = ask(line)["error"]

    assert error.startswith(f"{file} is damaged")
    assert "or delete it" in error
    file.unlink()
    assert ask(line)["exit status"] == 0


@pytest.mark.parametrize(
    ("right", "wrong"), [('"versions"', '"versionr"'), ('"version": 2', '"version": 3'), ('"table"', '"tablg"')]
)
def test_a_garbled_registry_that_is_still_json_stops_a_prune(right, wrong, stored, home):
    file, versions = home / "models/table/registry.json", version_files(home)
    file.write_text(file.read_text().replace(right, wrong, 1))

    assert f"{file} is damaged" in ask("prune --yes")["error"]
    assert version_files(home) == versions


def test_a_deleted_registry_is_rebuilt_with_its_rollback_and_a_prune_takes_no_version(stored, home):
    def registry():
        found = Registry.model_validate_json(file.read_text()).model_dump(exclude={"services"})
        return found | {"versions": [version | {"created": None, "origin": None} for version in found["versions"]]}

    file, versions = home / "models/table/registry.json", version_files(home)
    before = registry()
    file.unlink()

    assert ask("prune --yes")["exit status"] == 0
    assert ask("promote table 1")["current"] == 1
    assert registry() == before
    assert version_files(home) == versions
