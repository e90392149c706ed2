"""A Pulumi project of the user's own, which depends on the tpuline that is installed."""

import json
import re
from importlib.metadata import Distribution, distribution
from pathlib import Path
from string import Template

from tpuline.cloud.storage.wheels import write_wheel
from tpuline.job.errors import BadInput
from tpuline.job.layout import slug

TEMPLATE = Path(__file__).with_name("template")
PROGRAM = "from tpuline.infra.stack import declare\n\ndeclare()\n"
SCHEDULE = 'schedule: {cron: "0 3 * * 1", timezone: UTC}\n'
NAME_REPOSITORY = "pulumi config set --path tpuline:github.repository OWNER/REPOSITORY\n"
JOB = Path("jobs/temperature/job.yaml")
METADATA_FILES = ("METADATA", "entry_points.txt", "licenses/LICENSE")
REPOSITORY = r"^[A-Za-z0-9_-]{1,39}/[A-Za-z0-9._-]{1,100}$"


def write_project(folder: Path, name: str, repository: str | None) -> None:
    """Around the example job, which is in jobs/ already."""
    if repository is not None and not re.fullmatch(REPOSITORY, repository):
        raise BadInput(f"--repository {repository}: write OWNER/NAME, in the letter case that GitHub shows.")
    words = {"name": slug(name), "name_repository": "" if repository else NAME_REPOSITORY}
    files = {file: Template((TEMPLATE / file).read_text()).substitute(words) for file in ("Pulumi.yaml", "README.md")}
    if repository:
        files["Pulumi.yaml"] += f"  tpuline:github:\n    value:\n      repository: {repository}\n"
    files |= {
        "__main__.py": PROGRAM,
        ".gitignore": (TEMPLATE / "gitignore").read_text(),
        ".github/workflows/tpuline.yml": (TEMPLATE / "workflow.yml").read_text(),
        "requirements.txt": f"{requirement(distribution('tpuline'), folder)}\n",
    }
    for file, text in files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(text)
    with (folder / JOB).open("a") as job:
        job.write(SCHEDULE)


def requirement(installed: Distribution, folder: Path) -> str:
    """Never the bare name, which on an index is not this project's. What came from a disk goes into the folder."""
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if not (url := origin.get("url", "")).startswith("https://"):
        metadata = {name: text for name in METADATA_FILES if (text := installed.read_text(name))}
        (wheels := folder / "wheels").mkdir()
        return f"./wheels/{write_wheel(wheels, installed.version, metadata, 'examples').name}[cloud]"
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    hashes = origin.get("archive_info", {}).get("hashes", {})
    fragment = {"sha256": hashes.get("sha256"), "subdirectory": origin.get("subdirectory")}
    options = "&".join(f"{key}={value}" for key, value in fragment.items() if value)
    return f"tpuline[cloud] @ {url}{'#' if options else ''}{options}"
