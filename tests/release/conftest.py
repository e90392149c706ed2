import json
import re
import socket
import tarfile

import pytest
from release.public import ARCHIVE, MADE_IN

NO_PROCESS = 2**22 + 1


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The working folder, as the release left it. Its `home` is the test's local bucket."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    for file in tmp_path.rglob("*.json"):
        if file.parent.name != "plans":  # Their content is their name.
            text = file.read_text().replace(MADE_IN, str(tmp_path))
            file.write_text(re.sub(r'"\d+ (\S+) laptop"', rf'"{NO_PROCESS} \1 {socket.gethostname()}"', text))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def answers(stored):
    """What the release printed, by command line."""
    return json.loads((stored / "answers.json").read_text())
