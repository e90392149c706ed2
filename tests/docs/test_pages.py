"""What can be checked of the manual with no command run: its links, its job files and its options."""

import ast
import re
import runpy
import shlex

import pytest
import typer
import yaml

from support import ROOT
from support.manual import PAGES, blocks
from tpuline.cli.main import app
from tpuline.cloud.storage.bundle import OWN_FOLDERS
from tpuline.job.reading import read_job
from tpuline.job.schema import Job
from tpuline.job.training import RECIPES


def pages_with(*languages):
    pages = [page for page in PAGES if blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("sh", "console")
def test_commands_that_are_not_run_exist_with_their_options_and_show_no_output(page):
    commands = [command for block in blocks(page) if block.not_run for command in block.commands]
    assert [command.line for command in commands if command.shown] == []
    text = "\n".join(command.line for command in commands).replace("\\\n", " ")
    for line in re.findall(r"^(?:\w+=\S+ )*tpuline ([^|>&\n]*)", text, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)
    for target in re.findall(r"^(?:\w+=\S+ )*make ([\w-]+)", text, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()


@pages_with("yaml")
def test_job_files_are_valid(page, tmp_path):
    data = {"kind": "images", "source": "photos"}
    for block in blocks(page, "yaml"):
        if (shown := yaml.safe_load(block.text)).keys() & Job.model_fields.keys():
            rest = {} if "script" in shown else {"data": data, "model": {"build": "model.py:build"}}
            if "data" not in shown and shown.get("model", {}).get("recipe"):
                rest["data"] = data | {"kind": RECIPES[shown["model"]["recipe"]].kinds[0]}
            (tmp_path / "job.yaml").write_text(yaml.safe_dump({"name": "shown"} | rest | shown))
            read_job(tmp_path / "job.yaml")


def test_the_reference_has_a_row_for_every_command():
    listed = re.findall(r"^\| `tpuline (\w+)", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)
    assert set(listed) == set(typer.main.get_command(app).commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_smoke_test_tries_each_line_of_what_has_never_run():
    table = re.search(r"^\| Never run .*?\n\n", (ROOT / "docs/cloud.md").read_text(), re.MULTILINE | re.DOTALL)[0]
    named = [re.findall(r"`(\w+)`", row.split("|")[3]) for row in table.strip().splitlines()[2:]]
    defined = runpy.run_path(str(ROOT / "tests/smoke/real_project.py"))
    tests = [name.removeprefix("test_") for name in defined if name.startswith("test_")]
    assert all(named)
    assert {name for row in named for name in row} == set(tests)


def test_troubleshooting_quotes_words_that_tpuline_really_says():
    quoted = re.findall(r'^\| "(.+?)" \|', (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    sources = [file for folder in (*OWN_FOLDERS, ROOT / "examples") for file in folder.rglob("*.py")]
    said = "\n".join(text for file in sources for text in strings(ast.parse(file.read_text())))
    assert quoted
    assert [words for words in quoted if words not in said] == []


def strings(tree):
    """Those that could be printed, which docstrings are not."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    return [str(node.value) for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings]


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"`(\w\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text())
    assert named
    assert [path for path in named if not (ROOT / path).exists() and "NAME" not in path] == []


def test_the_index_lists_every_page():
    linked = re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/README.md").read_text())
    assert sorted([*linked, "README.md"]) == sorted(page.name for page in ROOT.glob("docs/*.md"))
