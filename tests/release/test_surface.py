"""What users' programs rely on may grow, and never shrink."""

import re

import pytest
from release.public import COMPILING, OTHERS, SURFACE, ask, surface

RELEASED = set(SURFACE.read_text().splitlines())
REQUIRED = " is required"
FROM_THE_COMPILER = ("compiler",)


@pytest.fixture(scope="module")
def today():
    return surface()


def test_every_command_option_key_name_and_component_is_still_there(today):
    assert sorted(line for line in RELEASED - today if not line.endswith(REQUIRED)) == []


def test_nothing_more_is_required_outside_new_sections(today):
    def in_a_new_section(line):
        section = re.match(r"((?:job|stack) \S+)\.\w+ ", line)
        return section and f"{section[1]} takes object" not in RELEASED

    assert sorted(line for line in today - RELEASED if line.endswith(REQUIRED) and not in_a_new_section(line)) == []


def keys(value, path=""):
    """Each key at any depth, with the type of its value where that is not null."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in (f"{path}.{key}", *keys(item, f"{path}.{key}"))}
    if isinstance(value, list):
        return {found for item in value for found in keys(item, f"{path}[]")}
    kinds = {bool: "boolean", int: "number", float: "number", str: "string"}
    return set() if value is None else {f"{path}: {kinds[type(value)]}"}


@pytest.mark.parametrize(
    ("lines", "may_be_null"),
    [
        pytest.param(OTHERS, (), id="quick"),
        pytest.param(COMPILING, FROM_THE_COMPILER, marks=pytest.mark.slow, id="lowering"),
        pytest.param(COMPILING, (), marks=pytest.mark.libtpu, id="compiling"),
    ],
)
def test_commands_keep_their_json_keys_and_exit_statuses(lines, may_be_null, answers):
    for line in lines:
        then, now = answers[line] | dict.fromkeys(answers[line].keys() & may_be_null), ask(line)
        assert (line, now["exit status"], keys(then) - keys(now)) == (line, then["exit status"], set())
