"""What the encoder writes, protobuf and TensorFlow read back."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import shared_data
from tpuline.data.arrays import bytes_of
from tpuline.data.shuffle import pack, slot_of, unpack
from tpuline.data.tfrecord.examples import read_examples
from tpuline.data.tfrecord.records import encode

# Lengths on either side of a varint's growth.
LONG = st.builds(lambda length: "é" * (length // 2), st.integers(90, 140) | st.integers(16_350, 16_400))
TYPES = {
    pa.float32(): ("float_list", st.floats(width=32, allow_nan=False)),
    pa.int64(): ("int64_list", st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300)),
    pa.string(): ("bytes_list", st.text() | LONG),
    pa.dictionary(pa.int32(), pa.string()): ("bytes_list", st.text(max_size=2)),
    pa.binary(): ("bytes_list", st.binary()),
}


@st.composite
def tables(draw):
    rows, columns = draw(st.integers(1, 6)), {}
    for name in draw(st.lists(st.text(min_size=1) | st.just("n" * 130), min_size=1, max_size=6, unique=True)):
        kind = draw(st.sampled_from(list(TYPES)))
        values = TYPES[kind][1] | st.none() if draw(st.booleans()) else TYPES[kind][1]
        # Sliced, since an array need not begin where its buffers do.
        columns[name] = pa.array(draw(st.lists(values, min_size=rows + 1, max_size=rows + 1)), kind)[1:]
    return columns


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def listed(value):
    return [] if value is None else [value.encode() if isinstance(value, str) else value]


@pytest.mark.slow
@settings(max_examples=150)
@given(columns=tables())
def test_protobuf_and_tensorflow_read_back_any_mix_of_values(tf, tmp_path_factory, columns):
    file = tmp_path_factory.getbasetemp() / "records"
    file.write_bytes(bytes_of(encode(columns)))
    records = list(tf.compat.v1.io.tf_record_iterator(str(file)))  # It verifies both checksums.
    examples = list(map(tf.train.Example.FromString, records))
    assert [example.ByteSize() for example in examples] == list(map(len, records))
    assert all(set(example.features.feature) == set(columns) for example in examples)
    dtypes = {"float_list": tf.float32, "int64_list": tf.int64, "bytes_list": tf.string}
    spec = {name: tf.io.VarLenFeature(dtypes[TYPES[values.type][0]]) for name, values in columns.items()}
    parsed = tf.io.parse_example(records, spec)
    for name, values in columns.items():
        expected = list(map(listed, values.to_pylist()))
        assert [getattr(one.features.feature[name], TYPES[values.type][0]).value for one in examples] == expected
        assert parsed[name].indices.numpy()[:, 0].tolist() == [row for row, value in enumerate(expected) if value]
        assert parsed[name].values.numpy().tolist() == [value[0] for value in expected if value]


@given(columns=tables(), seed=st.integers(0, 100))
def test_rows_that_were_packed_encode_as_they_would_have(columns, seed):
    order = np.random.default_rng(seed).permutation(len(next(iter(columns.values()))))
    shuffled = {name: values.take(order) for name, values in columns.items()}
    assert encode(unpack(pack(columns, order), slot_of(columns))) == encode(shuffled)


@pytest.mark.real_files
def test_a_stock_dataset_reads_converted_shards(tf, convert):
    converted = convert(shared_data("tables/penguins.csv"), target="species")
    spec = {"species": tf.io.FixedLenFeature([], tf.string), "body_mass_g": tf.io.FixedLenFeature([], tf.int64, -1)}
    records = tf.data.TFRecordDataset(list(map(str, converted.files()))).batch(1000).get_single_element()
    masses = tf.io.parse_example(records, spec)["body_mass_g"].numpy()
    assert (len(masses), (masses == -1).sum(), masses[masses > 0].sum()) == (344, 2, 1_437_000)


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_records_that_tensorflow_wrote_are_read(tf, tmp_path, compression):
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.extend([1.5, -2])
    example.features.feature["n"].int64_list.value.append(-(2**62))
    example.features.feature["é"].bytes_list.value.append(b"\xff")
    example.features.feature["none"].bytes_list.SetInParent()
    with tf.io.TFRecordWriter(str(tmp_path / "own"), compression) as writer:
        writer.write(example.SerializeToString())
    ((features, _),) = read_examples(tmp_path / "own", "own")
    assert features == {"x": ("float_list", [1.5, -2]), "n": ("int64_list", [-(2**62)]), "é": ("bytes_list", [b"\xff"])}
