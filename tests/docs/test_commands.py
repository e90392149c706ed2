"""Each page's commands, run as its reader would run them. `pytest -s` prints what they print."""

import shutil

import pytest

from support.manual import PAGES, TUTORIAL, Command, blocks, follow, follows_the_tutorial

GUIDES = [page for page in PAGES if page != TUTORIAL and any(b.commands and not b.not_run for b in blocks(page))]


def check(commands):
    print("".join(f"$ {command.line}\n{command.printed}" for command in commands))
    assert commands
    assert {command.line: command.faults for command in commands if command.faults} == {}


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """Its folder, a copy of that as the tutorial left it, and its commands."""
    folder = tmp_path_factory.mktemp("work")
    commands = follow(TUTORIAL, folder)
    return folder, shutil.copytree(folder, tmp_path_factory.mktemp("kept"), dirs_exist_ok=True), commands


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(tutorial):
    check(tutorial[2])


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_page_prints_what_it_shows(page, tmp_path, request):
    folder = tmp_path
    if follows_the_tutorial(page):
        # In the same place, since a local bucket's records hold its address.
        folder, kept, _ = request.getfixturevalue("tutorial")
        shutil.rmtree(folder)
        shutil.copytree(kept, folder)
    check(follow(page, folder))


@pytest.mark.parametrize(
    ("shown", "passes"),
    [
        ("Run 20261231-101500-12ab\nok  train  7.5 s  450 steps", True),
        ("...\nok train ...", True),
        ("ok train 7.5 s 450 epochs", False),
        ("ok train 7.5 s", False),
        ("ok train 7.5 s 450 steps\nRun 20261231-101500-12ab", False),
        ("", False),
    ],
)
def test_shown_output_may_differ_only_in_its_numbers_and_cuts(shown, passes):
    printed = "Run 20270102-032226-bdc8\n   train  renting\nok train 12.0 s  1,200 steps\n"
    assert (not Command("tpuline run", shown, printed, status=0).faults) == passes
    assert Command("tpuline run", shown, printed, status=1).faults == ["It exits with 1."]
