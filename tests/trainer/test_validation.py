import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tpuline.trainer.validation import evenly_filled, validation_batches


@given(share=st.integers(1, 40), replicas=st.integers(1, 8), data=st.data())
def test_the_replicas_plain_means_count_every_real_row_once(share, replicas, data):
    size = share * replicas
    real = data.draw(st.integers(1, size))
    rows = np.eye(size)
    batches = list(evenly_filled(rows, rows, (np.arange(size) < real).astype(np.float32), replicas))
    assert len(batches) == validation_batches(real, size, replicas)
    counted = np.zeros(size)
    for x, y, weight in batches:
        assert x.shape == rows.shape and (x == y).all()
        assert not x[:, real:].any(), "a padded row reached the model"
        counted += weight.reshape(replicas, share).sum(axis=1) @ x.reshape(replicas, share, size).mean(axis=1)
    np.testing.assert_allclose(counted, np.arange(size) < real, atol=1e-5)
