import numpy as np
import pytest

from tpuline.data import keys
from tpuline.data.splits import mixed


def test_past_its_limit_the_count_of_repeats_is_an_estimate_and_says_so(monkeypatch):
    monkeypatch.setattr(keys, "MAX_HELD", 8000)
    counted = keys.Keys()
    for batch in np.split(mixed(np.arange(60_000, dtype=np.uint64) % 40_000), 60):
        counted.merge(keys.Keys.of(batch))
    assert counted.repeated_rows == pytest.approx(20_000, rel=0.1)
    assert next(counted.warnings()).why.startswith("About ")
    assert sum(len(hashes) for hashes, _ in counted.parts) <= 8000
