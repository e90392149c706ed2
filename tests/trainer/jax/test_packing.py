import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import pretrained
from support.jax_layers import encoding
from support.training import new_process
from support.tuning import converted
from tpuline.components.check.step import job_verdict
from tpuline.trainer.jax.packing import Layout, Packing, cheapest_layout


@settings(max_examples=25, deadline=None)
@given(st.lists(st.integers(1, 8), min_size=12, max_size=12))
def test_each_token_stays_on_its_device_sees_only_its_text_and_comes_back_unless_its_row_is_full(lengths):
    mask = np.arange(8) < np.array(lengths)[:, None]
    packing, tokens = Packing(mask.astype(np.int32), Layout(2, 3, 14)), np.arange(96).reshape(12, 8)
    rows = np.asarray(packing.pack(tokens[..., None]))[..., 0]
    kept = mask & (np.asarray(packing.unpack(rows[..., None]))[..., 0] == tokens)
    assert (rows.reshape(2, -1) // 48 == [[0], [1]]).all()
    for text in range(12):
        row, place = divmod(int(packing.places[text // 6, text % 6 * 8]) + 28 * (text // 6), 14)
        assert rows[row][np.asarray(packing.visible[row, place])].tolist() == tokens[text][kept[text]].tolist()
        if kept[text].sum() < lengths[text]:
            neighbours = np.unique(rows[row, :12] // 8)
            assert kept[neighbours].sum() >= 12
            assert kept[text].sum() == kept[neighbours].sum(axis=1).max()


def test_short_texts_share_rows_and_texts_of_one_length_do_not():
    layout = cheapest_layout(np.bincount(np.random.default_rng(0).geometric(0.05, 5000).clip(1, 64))[1:], 32)
    assert 32 * 19 < layout.rows * layout.width < 32 * 32
    assert cheapest_layout([0] * 63 + [100], 32) == Layout(32, 1, 64)


def encoder_run(folder, architecture, **train):
    pretrained.encoder(folder / "encoder", architecture)
    (folder / "tickets.csv").write_text(pretrained.tickets(100))
    data = {"kind": "table", "source": "tickets.csv", "target": "part", "window": 16}
    return converted(folder, data, {"pretrained": "encoder"}, **train)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_packing_changes_no_answer_and_no_gradient(tmp_path, architecture):
    run = encoder_run(tmp_path, architecture)
    assert sum(run.manifest().text_lengths) > 50
    with new_process("jax") as process:
        padded, packed = process.submit(encoding, run, [3, 16, 2, 5, 9, 4, 2, 7], Layout(2, 2, 18)).result()
    assert 0 < np.linalg.norm(packed - padded) < 1e-4 * np.linalg.norm(padded)


@pytest.mark.slow
def test_the_verdict_on_short_texts_is_not_reused_for_long_ones(tmp_path):
    run = encoder_run(tmp_path, "bert", batch_size=1024)
    short, long = (
        job_verdict(run.bucket, run.plan, run.manifest().model_copy(update={"text_lengths": counts}))
        for counts in ([80] + [0] * 15, [0] * 15 + [80])
    )
    assert long.hbm_bytes > short.hbm_bytes
