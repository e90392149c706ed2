import gzip
import math
import struct
import zlib

import google_crc32c
import pytest

from support.datasets import picture, table, warned
from support.storage import serve_storage
from tpuline.data.tfrecord.examples import Example, read_examples
from tpuline.data.tfrecord.records import header, masked
from tpuline.job.errors import BadInput
from tpuline.trainer.input.cache import ShardCache

LISTS = {float: "float_list", int: "int64_list", bytes: "bytes_list"}


def framed(record):
    return header(len(record)) + record + struct.pack("<I", masked(google_crc32c.value(record)))


def records(rows, steps=()):
    content = b""
    for row in rows:
        example = Example()
        for name in steps:
            example.feature_lists.entry.add(key=name, value=b"\n\x05\x1a\x03\n\x01\x07")
        for name, value in row.items():
            values = value if isinstance(value, list) else [value]
            getattr(example.features.feature[name], LISTS[type(values[0])]).value.extend(values)
        content += framed(example.SerializeToString())
    return content


def rows(count):
    return [{"xs": [float(n), 1.0], "shop": n % 4, "town": b"ab"[n % 2 :], "label": n % 3} for n in range(count)]


def test_records_stay_in_place_and_their_features_are_inferred(convert, written, tmp_path):
    plain, packed = written(records(rows(30)), "in/a-0"), written(gzip.compress(records(rows(30))), "in/a-1")
    written(records([{"xs": [1e6, 1e6], "label": 0}]), "in/b-0")
    source = {"train": tmp_path / "in/a-*", "test": tmp_path / "in/b-*"}
    converted = convert(source, "tfrecords", target="label", types={"shop": "category"})
    manifest = converted.manifest
    assert [(one.path, one.compression) for one in manifest.shards["train"]] == [
        (str(plain), ""),
        (str(packed), "GZIP"),
    ]
    assert [file.name for file in converted.folder.iterdir()] == ["manifest.json"]
    assert (manifest.examples, manifest.task) == ({"train": 60, "validation": 0, "test": 1}, "classification")
    assert {
        one.name: (one.type, one.length, one.numbered, one.missing, one.vocabulary) for one in manifest.columns
    } == {
        "label": ("category", 1, True, 0, ["0", "1", "2"]),
        "shop": ("category", 1, True, 1, ["0", "1", "2", "3"]),
        "town": ("category", 1, False, 1, ["ab", "b"]),
        "xs": ("float", 2, False, 0, []),
    }
    assert manifest.column("xs").max == 29


def test_a_converted_table_reads_in_place_as_it_was_described(convert, written):
    first = convert(written(table(300)), target="label")
    again = convert(first.folder, "tfrecords", target="label").manifest
    assert again.examples == first.manifest.examples
    assert again.column("label") == first.manifest.column("label")
    assert again.column("x").mean == pytest.approx(first.manifest.column("x").mean)


def test_an_image_feature_is_found_and_its_labels_are_classes(convert, written):
    content = records({"img": picture(n), "height": 8, "y": n % 20} for n in range(20))
    manifest = convert(written(content, "train.tfrecord"), "tfrecords", target="y").manifest
    assert (manifest.features, manifest.image_shape, len(manifest.column("y").vocabulary)) == (["img"], (8, 12, 3), 20)


def test_an_unusable_feature_and_records_in_class_order_are_pointed_out(convert, written):
    content = records({"x": 1.0, "tokens": [1] * (n % 2 + 1), "label": n // 200} for n in range(400))
    manifest = convert(written(content, "train"), "tfrecords", target="label").manifest
    assert manifest.features == ["x"]
    assert "record 2: 'tokens' has 2 values" in manifest.warnings[0].why
    assert "in order of class" in manifest.warnings[1].why


GOOD = records(rows(5))
TENSOR = b"\x08\x03\x12\x04\x12\x02\x08\x01\x22\x04\x07\x00\x00\x00"
"""tf.io.serialize_tensor([7]), which is valid UTF-8 too."""


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD[:-3], "record 5 is damaged or cut off"),
        (GOOD + GOOD[:5], "record 6 is damaged or cut off"),
        (GOOD[:20] + b"!" + GOOD[21:], "record 1 is damaged"),
        (gzip.compress(GOOD, mtime=0)[:-12], "cannot be read"),
        (zlib.compress(GOOD)[:-12], "cannot be read"),
        (framed(TENSOR), "record 1 is a serialized tensor"),
        (records(rows(2), ["steps"]), "record 1: 'steps' is a feature list of a tf.train.SequenceExample"),
        (b"x,y\n1,2\n3,4\n5,6\n", "is not a TFRecord file"),
        (b"a,b\n1,2\n3,4\n5,6\n", "is not a TFRecord file"),
        (header(2**40), "record 1 is over the limit of 128 MB"),
        (records([{"xs": [1.0, 2.0]}]), "record 1: 'label' is missing"),
        (records([{"label": 1.5}]), "record 1: 'label' is a float_list"),
        (
            records([{"label": 1, "img": picture(0)}, {"label": 1, "img": picture(1)[:60]}]),
            "record 2: 'img' cannot be used",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_shard_among_good_ones_is_named(convert, written, content, message):
    written(GOOD, "in/part-0")
    with pytest.raises(BadInput, match=f"in/part-1.*{message}"):
        convert(written(content, "in/part-1").parent, "tfrecords", target="label")


def test_a_file_in_two_splits_is_refused(convert, written):
    file = written(GOOD, "in/part-0")
    with pytest.raises(BadInput, match="is in both train and test"):
        convert({"train": file.parent, "test": file}, "tfrecords")


def test_zlib_is_read_like_the_plain_form(convert, written):
    plain, packed = (convert(written(content, "train"), "tfrecords") for content in (GOOD, zlib.compress(GOOD)))
    assert (packed.manifest.columns, packed.manifest.shards["train"][0].compression) == (plain.manifest.columns, "ZLIB")


def test_a_sequence_example_gives_its_context_if_the_job_names_it(convert, written):
    manifest = convert(written(records(rows(9), ["steps"]), "train"), "tfrecords", features=["xs"]).manifest
    assert (manifest.features, manifest.column("xs").max) == (["xs"], 8)


def test_a_serialized_tensor_is_never_a_category(convert, written):
    manifest = convert(written(records([{"x": 1.0, "t": TENSOR}] * 9), "train"), "tfrecords").manifest
    assert manifest.features == ["x"] and "'t' is a serialized tensor" in manifest.warnings[0].why
    with pytest.raises(BadInput, match="'t' is a serialized tensor"):
        convert(written(records([{"y": 1.0, "t": TENSOR}] * 9), "train"), "tfrecords", target="y")


@pytest.fixture
def splits(convert, written):
    def of(**labels):
        made = {split: [{"x": 0.5} | ({} if y is None else {"y": y}) for y in ys] for split, ys in labels.items()}
        source = {split: written(records(some), split) for split, some in made.items()}
        return convert(source, "tfrecords", target="y").manifest

    return of


@pytest.mark.parametrize(
    ("known", "none"), [([0, 1], None), ([0, 1], -1), ([b"a", b"b"], b""), ([0.5, 1.5], -1.0), ([0.5, 1.5], math.nan)]
)
def test_a_test_file_with_no_labels_gives_its_place_to_the_validation_records(splits, known, none):
    manifest = splits(test=[none] * 7, train=known * 10, validation=known * 2)
    assert manifest.examples == {"train": 20, "validation": 0, "test": 4}
    assert (
        manifest.shards["test"][0].path.endswith("validation") and "No record has a label" in manifest.warnings[0].why
    )


def test_minus_one_is_a_class_only_if_training_has_it(splits):
    manifest = splits(train=[0, 1] * 10, test=[0, -1, None, 1])
    assert (manifest.column("y").vocabulary, manifest.column("y").missing) == (["0", "1"], 2)
    assert "2 validation or test records have no label" in warned(manifest, "y")
    signed = splits(train=[-1, 1] * 10, test=[-1, -1])
    assert (sorted(signed.column("y").vocabulary), signed.examples["test"], signed.warnings) == (["-1", "1"], 2, [])
    assert "-1 is taken for a class" in warned(splits(train=[-1, 0, 1, 2] * 5), "y")
    assert "-1 is scored as a number" in warned(splits(train=[0.5, 1.5] * 5, test=[1.0, -1.0]), "y")


def test_a_feature_that_gives_the_target_away_is_named(convert, written):
    content = records({"alive": [b"no", b"yes"][n % 2], "x": n % 3 / 2, "y": n % 2} for n in range(90))
    [warning] = convert(written(content, "train"), "tfrecords", target="y").manifest.warnings
    assert warning.where == "column 'alive'"


def test_records_that_are_stored_gzipped_reach_the_node_as_they_were_verified(convert, tmp_path):
    with serve_storage() as storage:
        storage.put_gzipped("records", "train-0", records(rows(30)))
        converted = convert("gs://records/train-*", "tfrecords")
        (shard,) = converted.manifest.shards["train"]
        with ShardCache(converted.bucket, "", tmp_path / "cache", 2**20).opened(shard) as file:
            assert (shard.compression, len(list(read_examples(file, "")))) == ("GZIP", 30)
