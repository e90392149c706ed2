import math

from hypothesis import given
from hypothesis import strategies as st

from tpuline.components.check.memory.search import largest_size


@given(
    fixed=st.floats(0, 1.2),
    each=st.floats(1e-7, 2),
    tile=st.sampled_from([1, 8, 128]),
    start=st.integers(1, 10**6),
    told=st.booleans(),
)
def test_the_size_found_fits_and_the_next_does_not_after_few_probes(fixed, each, tile, start, told):
    def share(size):
        return fixed + each * tile * math.ceil(size / tile)

    probed = []

    def probe(size):
        probed.append(size)
        return share(size) <= 1, share(size) if told or share(size) <= 1 else None

    found = largest_size(probe, start)

    assert found == 0 or share(found) <= 1
    assert share(found + 1) > 1
    assert len(probed) == len(set(probed)) <= 70
    assert min(probed) >= 1


def test_memory_that_grows_evenly_takes_a_handful_of_probes():
    probed = []

    def probe(size):
        probed.append(size)
        return (share := 0.1 + size / 5000) <= 1, share

    assert largest_size(probe, 100_000) == 4500
    assert len(probed) <= 8


def test_a_plateau_just_above_the_limit_is_crossed_with_one_whole_compilation():
    fitted = []

    def probe(size):
        share = 0.0081 * (8 * math.ceil(size / 8) if size > 124 else size)
        fitted.extend([size] if share <= 1 else [])
        return share <= 1, share

    assert largest_size(probe, 512) == 123
    assert fitted == [123]
