import gzip
import struct

import google_crc32c
import pytest

from support.datasets import picture, table
from tpuline.components.convert.examples import Example
from tpuline.components.convert.records import header, masked
from tpuline.job.errors import BadInput

LISTS = {float: "float_list", int: "int64_list", bytes: "bytes_list"}


def records(rows):
    framed = b""
    for row in rows:
        example = Example()
        for name, value in row.items():
            values = value if isinstance(value, list) else [value]
            getattr(example.features.feature[name], LISTS[type(values[0])]).value.extend(values)
        record = example.SerializeToString()
        framed += header(len(record)) + record + struct.pack("<I", masked(google_crc32c.value(record)))
    return framed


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
    assert "record 2: 'tokens' has 2 values" in manifest.notes[1]
    assert "in order of class" in manifest.notes[2]


GOOD = records(rows(5))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD[:-3], "record 5 is damaged or cut off"),
        (GOOD + GOOD[:5], "record 6 is damaged or cut off"),
        (GOOD[:20] + b"!" + GOOD[21:], "record 1 is damaged"),
        (gzip.compress(GOOD, mtime=0)[:-12], "cannot be read"),
        (b"a,b\n1,2\n3,4\n5,6\n", "is no TFRecord file"),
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
