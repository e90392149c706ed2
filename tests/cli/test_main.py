import json
import re

import pytest
import typer
from release.public import command

from tpuline.cli.main import app


def commands(group, *words):
    yield words, group
    for name, each in getattr(group, "commands", {}).items():
        yield from commands(each, *words, name)


def test_every_command_argument_and_option_has_a_sentence_of_help():
    for words, each in commands(typer.main.get_command(app)):
        for name, text in [("", each.help), *((parameter.name, parameter.help) for parameter in each.params)]:
            assert re.fullmatch(r"[A-Z].*\.", text or "", re.DOTALL), (words, name)


@pytest.mark.parametrize("words", [(), ("tpu",)])
def test_the_list_of_commands_cuts_no_summary_short(words, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    listed = command(*words, "--help")[0].partition("Commands:")[2]
    assert listed and "..." not in listed


def test_an_error_is_json_only_when_the_option_asks_for_it():
    output, status = command("rollback", "absent", "--json")
    assert (json.loads(output)["status"], status) == ("failed", 2)
    assert json.loads(command("tpu", "list", "--project", "mine", "--json")[0])["status"] == "failed"
    assert command("rollback", "absent", "--reason", "--json") == ("", 2)
