"""The lines of a requirements file, and the pins that they hold."""

import re
from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

Pins = dict[str, str]
"""By package, its version. A package from git has its whole requirement instead, which names the commit."""

AFTER_THE_REQUIREMENT = re.compile(r"(^|\s)(#|--hash\b|\\$).*")
REMOTE_INDEX = re.compile(r"(-[fi]|--find-links|--(extra-)?index-url)[= ]+https?://\S+")
ARCHIVES = (".whl", ".zip", ".gz")
"""A file's name can be a valid name of a package too."""


def requirements_in(text: str) -> list[Requirement]:
    """Without the options and the paths."""
    return [found for found in map(_requirement, _lines(text)) if found]


def names_only_packages(text: str) -> bool:
    """Whether all comes from an index, so that no other file has a bearing on what is installed."""
    named = (_requirement(line) for line in _lines(text) if not REMOTE_INDEX.fullmatch(line))
    return all(each and not each.url and not each.name.endswith(ARCHIVES) for each in named)


def parse_pins(text: str) -> Pins:
    pins: Pins = {}
    for each in requirements_in(text):
        if each.url and each.url.startswith("git+"):
            pins[canonicalize_name(each.name)] = str(each)
        pins |= {canonicalize_name(each.name): exact.version for exact in each.specifier if exact.operator == "=="}
    return pins


def from_git(pins: Pins) -> Pins:
    return {name: pin for name, pin in pins.items() if "@" in pin}


def pin_lines(pins: Pins) -> list[str]:
    """Of the packages that have a version."""
    return [f"{name}=={pin}" for name, pin in pins.items() if "@" not in pin]


def _lines(text: str) -> Iterator[str]:
    return filter(None, (AFTER_THE_REQUIREMENT.sub("", line).strip() for line in text.splitlines()))


def _requirement(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None
