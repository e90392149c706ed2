import os

import pytest
from hypothesis import settings

from tpuline.cloud.offline import NO_METADATA

os.environ.update(NO_METADATA, PULUMI_SKIP_UPDATE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3", KERAS_BACKEND="tensorflow")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has a local bucket of its own."""
    monkeypatch.setenv("TPULINE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"A test may not be skipped here: {report.longrepr}"
    return report
