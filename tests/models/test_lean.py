import subprocess
import sys

import pytest

PROGRAM = """
import sys
from importlib.util import find_spec
from tpuline.models.lean import UNUSED, import_keras

import_keras()
assert "tensorflow" in sys.modules and not sys.modules.keys() & set(UNUSED)
assert [name for name in UNUSED if not find_spec(name)] == [], "still hidden, or not installed to be passed over"
"""


@pytest.mark.slow
def test_keras_loads_without_its_optional_packages_which_can_still_be_imported():
    assert subprocess.run([sys.executable, "-c", PROGRAM]).returncode == 0
