"""Each row here holds its own number, so a batch shows which rows it came from."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from support.serving import converted, encoded, example, from_images, from_rows, from_text, write_records
from support.storage import serve_storage
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.job.augment import Augment
from tpuline.job.errors import BadInput, TpulineError
from tpuline.trainer.engine import Share
from tpuline.trainer.input.order import Limits, count_lanes
from tpuline.trainer.input.reader import Reader

TIGHT = Limits(pool_bytes=1600, cache_bytes=12_000)
LETTERS = "".join(map(chr, range(0x4E00, 0x4E00 + 4500)))


def numbers(dataset, x, name="n"):
    column = dataset.manifest.column(name)
    return np.rint(x[..., 0] * column.std + column.mean).astype(int)


def real_rows(reader, split, batch_size=16):
    x, y, weight = map(np.concatenate, zip(*reader.evaluation(split, batch_size), strict=True))
    return x[weight == 1], y[weight == 1]


def table_of(folder, count, **options):
    columns = {"n": range(count), "who": [f"id-{n}" for n in range(count)], "y": [n / 2 for n in range(count)]}
    return from_rows(folder, "table", columns, target="y", **options)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return table_of(tmp_path_factory.mktemp("table"), 300).in_shards_of(50)


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """Its shards are shorter than its window, and every seventh target is missing."""
    columns = {"n": range(100), "y": ["" if n % 7 == 3 else n * n for n in range(100)]}
    options = {"target": "y", "window": 12, "types": {"n": "integer"}}
    return from_rows(tmp_path_factory.mktemp("series"), "timeseries", columns, **options).in_shards_of(9)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return from_text(tmp_path_factory.mktemp("text"), LETTERS, window=20).in_shards_of(1)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return from_images(tmp_path_factory.mktemp("images")).in_shards_of(10)


@pytest.mark.parametrize("limits", [None, TIGHT], ids=["in memory", "streamed"])
def test_each_epoch_holds_every_row_once_in_a_new_order_with_its_own_target(table, limits):
    reader = table.reader(limits)
    count = reader.examples("train")
    x, y = reader.training(count, seed=1).take(2)
    first, second = numbers(table, x)
    assert sorted(first) == sorted(second) == sorted(numbers(table, real_rows(reader, "train")[0]))
    assert len(set(first)) == count == table.manifest.examples["train"]
    assert (first != second).mean() > 0.9
    assert (first != numbers(table, reader.training(count, seed=2).take(1)[0])).mean() > 0.9
    np.testing.assert_allclose(y[..., 0], x[..., 0], atol=1e-6)


def test_a_streamed_batch_mixes_several_shards(table):
    reader = table.reader(Limits(pool_bytes=1600))
    shard_of = {n: place // 50 for place, n in enumerate(numbers(table, real_rows(reader, "train")[0]))}
    (batch,) = numbers(table, reader.training(32, 0).take(1)[0])
    assert len({shard_of[n] for n in batch}) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["table", "series", "text", "images"])
def test_a_feed_from_any_step_goes_on_as_the_unbroken_one(kind, request):
    dataset = request.getfixturevalue(kind)
    size = dataset.reader().examples("train") // 13 + 1
    augment = Augment(flip=True, rotate=20, shift=0.1, zoom=0.1) if kind == "images" else None
    limits = Limits(pool_bytes=12_000) if kind == "images" else TIGHT
    unbroken = dataset.reader(limits).training(size, 5, 0, augment).take(23)
    reader = dataset.reader(limits)

    @settings(max_examples=5)
    @given(st.integers(0, 20))
    def resumes(step):
        feed = reader.training(size, 5, step, augment)
        for whole, one, two in zip(unbroken, feed.take(1), feed.take(2), strict=True):
            np.testing.assert_array_equal(np.concatenate([one, two]), whole[step : step + 3])

    resumes()


@pytest.mark.parametrize(("kind", "lanes"), [("table", 4), ("table", 1), ("text", 2), ("images", 2)])
def test_hosts_rows_together_are_one_hosts_batch_from_any_step(kind, lanes, request, tmp_path):
    dataset = request.getfixturevalue(kind)
    augment = Augment(flip=True) if kind == "images" else None

    def rows(step, share):
        reader = Reader(dataset.bucket, dataset.manifest, tmp_path, lanes=lanes)
        return reader.training(24, 5, step, augment, share).take(12 - step)

    whole = rows(0, Share())
    for hosts in 2, 3, 8:
        for wanted, *parts in zip(whole, *(rows(9, Share(host, hosts)) for host in range(hosts)), strict=True):
            np.testing.assert_array_equal(np.concatenate(parts, axis=1), wanted[9:])


def test_each_of_two_hosts_fetches_half_the_shards_and_an_epoch_still_holds_every_row_once(tmp_path):
    table = table_of(tmp_path, 400, split={"validation": 0, "test": 0}).in_shards_of(50)
    assert [count_lanes(table.manifest, batch) for batch in (16, 20, 7)] == [8, 4, 1]
    seen = []
    for host in range(2):
        share = Share(host, 2, lanes=True)
        reader = Reader.for_training(table.bucket, table.manifest, tmp_path / f"host{host}", 16, share)
        seen += numbers(table, reader.training(16, 0, share=share).take(25)[0]).flat
        assert len(list(reader.cache.folder.iterdir())) == 4
    assert sorted(seen) == list(range(400))


@pytest.mark.parametrize("kind", ["table", "images"])
def test_examples_kept_in_memory_are_the_same_and_need_their_shards_no_more(kind, request):
    dataset, limits = request.getfixturevalue(kind), Limits(pool_bytes=6000)
    size, reader = dataset.manifest.examples["train"] // 3 + 1, dataset.reader(limits)
    assert reader.keep_if_it_fits(Share())
    feed = reader.training(size, 0)
    first = feed.take(4)
    reader.close()
    for wanted, *parts in zip(dataset.reader(limits).training(size, 0).take(9), first, feed.take(5), strict=True):
        np.testing.assert_array_equal(np.concatenate(parts), wanted)


def test_a_dataset_larger_than_the_cache_and_the_pool_streams_from_a_gs_bucket(tmp_path):
    table = table_of(tmp_path, 900).in_shards_of(50)
    with serve_storage():
        local, table.bucket = table.bucket, open_bucket("gs://results")
        table.bucket.upload_folder(local.root / "datasets", "datasets")
        reader = table.reader(TIGHT)
        assert sum(shard.bytes for shard in table.manifest.shards["train"]) > 3 * TIGHT.cache_bytes
        feed, seen, held = reader.training(10, 0), set(), []
        for _ in range(reader.steps_per_epoch(10)):
            seen |= set(numbers(table, feed.take(1)[0]).flat)
            with reader.cache.lock:
                held.append(sum(file.stat().st_size for file in reader.cache.sizes if file.exists()))
            assert sum(rows.nbytes for rows in feed.cursors[0].left.rows.values()) <= TIGHT.pool_bytes
        del feed
    assert len(seen) == table.manifest.examples["train"]
    assert 0 < max(held) <= TIGHT.cache_bytes
    assert sum(file.stat().st_size for file in reader.cache.folder.iterdir()) <= TIGHT.cache_bytes


def test_a_closed_reader_writes_no_more_to_its_folder_and_leaves_no_thread(table):
    before, reader = set(threading.enumerate()), table.reader(TIGHT)
    feed = reader.training(8, 0)
    feed.take(7)
    reader.close()
    shutil.rmtree(reader.cache.folder)
    del feed
    assert not reader.cache.folder.exists()
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("rows", "batch_size", "batches"), [(65, 64, 2), (3, 64, 1), (64, 64, 1)])
def test_evaluation_pads_with_weightless_rows_so_that_each_counts_once(tmp_path, rows, batch_size, batches):
    table = table_of(tmp_path, rows, split={"validation": 0, "test": 0}, types={"y": "float"}).in_shards_of(10)
    reader = table.reader()
    assert [len(x) for x, _, _ in reader.evaluation("train", batch_size)] == [batch_size] * batches
    assert sorted(numbers(table, real_rows(reader, "train", batch_size)[0])) == list(range(rows))
    assert list(reader.evaluation("validation", batch_size)) == []
    assert reader.training(batch_size, 0).take(2)[0].shape[:2] == (2, batch_size)


@pytest.mark.parametrize(
    "split, rows", [("train", range(12, 80)), ("validation", range(80, 90)), ("test", range(90, 100))]
)
def test_windows_cross_shards_and_splits_and_skip_missing_targets(series, split, rows):
    reader, wanted = series.reader(TIGHT), [n for n in rows if n % 7 != 3]
    x, y = real_rows(reader, split)
    assert numbers(series, x).tolist() == [list(range(n - 12, n)) for n in wanted]
    assert reader.examples(split) == len(wanted)
    changes = [n * n - (n - 2 if n % 7 == 4 else n - 1) ** 2 for n in wanted]
    np.testing.assert_allclose(y[:, 0] * series.manifest.column("y").std, changes, rtol=1e-5)


def test_training_windows_never_reach_a_held_out_row(series, text):
    reader = series.reader(TIGHT)
    x, _ = reader.training(reader.examples("train"), 0).take(1)
    assert sorted(numbers(series, x)[0, :, -1] + 1) == [n for n in range(12, 80) if n % 7 != 3]
    assert text.reader().training(64, 0).take(60)[1].max() == text.manifest.examples["train"] - 1


def test_a_text_gives_runs_of_characters_from_ever_new_places_and_their_successors(text):
    x, y = text.reader().training(64, 0).take(60)
    assert (np.diff(x) == 1).all()
    assert (y == x + 1).all()
    assert set((x[..., 0] % 20).flat) == set(range(20))


def test_scoring_a_text_meets_each_held_out_character_once(tmp_path):
    text = from_text(tmp_path, LETTERS, window=20, split={"test": 0.5}).in_shards_of(1)
    windows = [pair for columns, added in text.reader().raw("test", 7) for pair in zip(columns["text"], added)]  # noqa: B905
    assert "".join(chr(code) for codes, added in windows for code in codes[-added:]) == LETTERS[2250:]


@pytest.mark.parametrize("kind", ["table", "series", "text", "images"])
def test_the_model_gets_the_described_shapes_and_pixels_travel_as_bytes(kind, request):
    reader = request.getfixturevalue(kind).reader()
    spec = reader.spec
    for x, y in [each[0] for each in reader.training(4, 0).take(1)], next(reader.evaluation("train", 4))[:2]:
        assert (x.dtype, x.shape) == ("uint8" if kind == "images" else spec.input_dtype, (4, *spec.input_shape))
        assert (y.dtype, y.shape) == (spec.target_dtype, (4, *spec.target_shape))
        assert y.dtype.name in ("float32", "int32")


def test_an_id_column_stays_out_of_the_batches(table):
    assert table.manifest.column("who").type == "text"
    assert table.reader().spec.input_shape == (1,)


def test_images_come_between_zero_and_one_with_their_own_labels(images):
    x, y = next(images.reader().inputs("train", 99)), real_rows(images.reader(), "train")[1]
    assert (x.min(), x.max()) == (0, 1)
    assert ((x.mean(axis=(1, 2, 3)) > 0.5) == y).all()


def test_augmenting_what_is_no_image_is_refused(table):
    with pytest.raises(BadInput, match=r"train.augment"):
        table.reader().training(4, 0, 0, Augment(flip=True))


def test_records_in_place_are_read_gzipped_or_not_with_vectors_gaps_and_numbered_classes(tmp_path):
    records = [
        example(n=[n], v=[1.0, float(n), 2.0], label=[n % 3 * 5], **({"w": [1.5]} if n % 2 else {})) for n in range(60)
    ]
    write_records(tmp_path / "a.tfrecord", records[:30])
    write_records(tmp_path / "b.tfrecord", records[30:], "GZIP")
    dataset = converted(tmp_path, "tfrecords", tmp_path / "*.tfrecord", target="label", types={"n": "integer"})
    reader = dataset.reader(Limits(pool_bytes=1000))
    (x,), (y,) = reader.training(60, 0).take(1)
    assert x.shape == (60, 5)
    assert sorted(numbers(dataset, x)) == list(range(60))
    assert (numbers(dataset, x[:, 1:4, None], "v") == [[1, n, 2] for n in numbers(dataset, x)]).all()
    assert (y == numbers(dataset, x) % 3).all()
    np.testing.assert_array_equal(reader.training(6, 0, 7).take(3)[0].reshape(18, 5), x[42:])


@pytest.mark.parametrize("channels", [1, 3])
def test_images_in_place_may_have_any_size_and_format(tmp_path, channels):
    kinds = ["PNG", "JPEG", "BMP", "GIF"]
    files = [encoded(np.full((8 + n, 20 - n, 3), 51 * n, np.uint8), kind) for n, kind in enumerate(kinds)]
    files.append(encoded(np.full((6, 6), 204, np.uint8), "BMP"))
    write_records(tmp_path / "a.tfrecord", [example(photo=[file], label=[n]) for n, file in enumerate(files)])
    dataset = converted(tmp_path, "tfrecords", tmp_path / "a.tfrecord", target="label", size=(6, 6), channels=channels)
    x, y = real_rows(dataset.reader(), "train")
    np.testing.assert_allclose(x / 255, np.broadcast_to(y[:, None, None, None] / 5, (5, 6, 6, channels)), atol=0.01)


def test_zlib_records_and_a_sequence_example_s_context_are_trained_on(tmp_path):
    steps = tf.train.SequenceExample()
    steps.feature_lists.feature_list["steps"].feature.add().int64_list.value.append(7)
    records = [example(n=[n], y=[n / 2]) + steps.SerializeToString() for n in range(20)]
    dataset = converted(
        tmp_path, "tfrecords", write_records(tmp_path / "a", records, "ZLIB"), target="y", features=["n"]
    )
    assert sorted(numbers(dataset, dataset.reader().training(20, 0).take(1)[0][0])) == list(range(20))


def test_local_records_that_the_node_cannot_reach_or_read_are_named(tmp_path):
    file = write_records(tmp_path / "a.tfrecord", [example(n=[n], y=[n / 2]) for n in range(20)])
    dataset, whole = converted(tmp_path, "tfrecords", file, target="y"), file.read_bytes()
    file.write_bytes(whole[:-5])
    with pytest.raises(TpulineError, match=r"a.tfrecord cannot be read"):
        dataset.reader().training(4, 0).take(1)
    write_records(file, [example(n=[1], y=[0.5])])
    with pytest.raises(TpulineError, match=r"a.tfrecord does not hold the examples that conversion counted"):
        dataset.reader().training(4, 0).take(1)
    file.unlink()
    with pytest.raises(TpulineError, match=r"a.tfrecord is not on this machine.*gs://"):
        dataset.reader().training(4, 0).take(1)


def test_a_shard_that_has_changed_or_gone_is_named(tmp_path):
    table = table_of(tmp_path, 50)
    file = Path(
        table.bucket.locate(f"{layout.dataset(table.manifest.digest)}/{table.manifest.shards['train'][0].path}")
    )
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(TpulineError, match=f"{file.name} has changed"):
        table.reader().training(4, 0).take(1)
    file.unlink()
    with pytest.raises(TpulineError, match=f"{file.name} is gone"):
        table.reader().training(4, 0).take(1)
