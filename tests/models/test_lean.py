import subprocess
import sys

import pytest

PROGRAM = """
import sys
from tpuline.models.lean import UNUSED
from tpuline.models.lean import import_keras

import_keras()
assert "tensorflow" in sys.modules and not sys.modules.keys() & set(UNUSED)
import scipy
"""


@pytest.mark.slow
def test_keras_loads_without_its_optional_packages_which_can_still_be_imported():
    assert subprocess.run([sys.executable, "-c", PROGRAM]).returncode == 0
