"""A bounded sample of a dataset's used columns. Rows are chosen by their hash, so two datasets give the same ones."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from tpuline.cloud.storage.bucket import Bucket, file_crc32c
from tpuline.data.arrays import absent, checksums_of, texts_of
from tpuline.data.checks import traits
from tpuline.data.conversion import Progress
from tpuline.data.pretrained.packing import TEXTS
from tpuline.data.splits import mixed, row_hashes
from tpuline.data.tfrecord.examples import Features, read_columns, read_examples
from tpuline.data.tfrecord.shards import download_shard
from tpuline.job import layout
from tpuline.job.documents.manifest import SPLITS, Column, Manifest, Shard
from tpuline.job.documents.panel import NO_INTEGER
from tpuline.job.errors import TpulineError

FORMAT = 1
"""Part of a stored sample's name."""
MAX_ROWS, MAX_CELLS, MAX_TEXTS, MAX_IMAGES = 2**18, 2**23, 2**15, 2**13
LEAST_STEPS = 512
"""Of each series, where not all of its steps fit."""
LINE = 400
SIDES = {"the users' turns": "user", "the assistant's answers": "assistant"}

# No column's name begins with a space, or holds a line break.
IDENTITY, TIME, TRAIT = " identity", " time", "\n"

Cells = dict[str, pa.Array]


@dataclass
class Sample:
    """Numbers are floats, categories bytes, and texts and images checksums, with their traits beside them."""

    rows: pa.Table
    stride: int = 1
    """It holds the rows whose identity this divides. A step's identity is its series'."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> np.ndarray:
        values = self.rows[name].combine_chunks()
        return (values.fill_null(b"") if pa.types.is_binary(values.type) else values).to_numpy(False)

    @property
    def columns(self) -> list[str]:
        return [name for name in self.rows.column_names if TRAIT not in name and not name.startswith(" ")]

    def traits(self, name: str) -> dict[str, np.ndarray]:
        own = (each for each in self.rows.column_names if each.startswith(name + TRAIT))
        return {each.partition(TRAIT)[2]: self[each] for each in own}

    def hashes(self, names: Iterable[str]) -> np.ndarray:
        return _hashes({name: self.rows[name].combine_chunks() for name in names})

    def only(self, chosen: np.ndarray) -> "Sample":
        return Sample(self.rows.filter(chosen), self.stride)

    def thinned(self, stride: int) -> "Sample":
        return Sample(self.only(self[IDENTITY] % stride == 0).rows, stride) if stride > self.stride else self


def sample_of(bucket: Bucket, manifest: Manifest, progress: Progress = lambda _: None) -> Sample:
    """It is kept beside the shards: the next run needs it again, and records that are read in place may be gone."""
    key = f"{layout.dataset(manifest.digest)}/sample-v{FORMAT}.parquet"
    with TemporaryDirectory(prefix="tpuline-") as scratch:
        if bucket.exists(key):
            bucket.download(key, file := Path(scratch, "sample"))
            try:
                rows = parquet.read_table(file, page_checksum_verification=True)
                return Sample(rows, int(rows.schema.metadata[b"stride"]))
            except (OSError, pa.ArrowException):
                pass  # It is made again.
        shards = _Shards(bucket, manifest, Path(scratch), progress)
        sample = _of_series(shards) if manifest.kind == "timeseries" else _of_examples(shards)
    with bucket.filling(key) as file:
        parquet.write_table(
            sample.rows.replace_schema_metadata({"stride": str(sample.stride)}), file, write_page_checksum=True
        )
    return sample


def named_key(manifest: Manifest) -> list[str]:
    """The job's `data.key`. With none, all of a table's columns are hashed, and so its targets too."""
    named = manifest.kind == "table" and manifest.targets and not {*manifest.split_key} & {*manifest.targets}
    return manifest.split_key if named else []


def key_of(manifest: Manifest) -> list[str]:
    """That key, if it is stored and names rows rather than groups."""
    stored = {*named_key(manifest)} <= {column.name for column in manifest.columns}
    return named_key(manifest) if stored and 10 * manifest.repeated_rows < sum(manifest.examples.values()) else []


@dataclass
class _Shards:
    bucket: Bucket
    manifest: Manifest
    scratch: Path
    progress: Progress
    done: int = 0

    def fetched(self, shard: Shard, name: str = "shard") -> Path:
        self.done += 1
        self.progress(f"comparing: shard {self.done} of {sum(map(len, self.manifest.shards.values()))}")
        try:
            download_shard(self.bucket, layout.dataset(self.manifest.digest), shard, file := self.scratch / name)
        except FileNotFoundError:
            raise TpulineError(f"{shard.path} is gone") from None
        if file_crc32c(file) != shard.crc32c:
            raise TpulineError(f"{shard.path} has changed")
        return file

    def cells(self, columns: list[Column]) -> Iterator[Cells]:
        for shard in chain.from_iterable(self.manifest.shards.get(split, []) for split in SPLITS):
            yield from read_columns(self.fetched(shard), shard.path, columns)


def _of_examples(shards: _Shards) -> Sample:
    manifest, key = shards.manifest, key_of(shards.manifest)
    written = manifest.kind in ("text", "chat")
    columns = [Column(name=name, type="text") for name in (SIDES if manifest.kind == "chat" else ["text"])]
    columns = columns if written else manifest.columns_named(manifest.used)
    identity, kinds = (
        key or [each.name for each in columns if each.name not in manifest.targets],
        {c.type for c in columns},
    )
    most = MAX_IMAGES if "image" in kinds else MAX_TEXTS if "text" in kinds else _most_rows(columns)
    stride, parts = 1 if manifest.kind == "text" else _stride(sum(manifest.examples.values()), most), list[pa.Table]()
    read = [*columns, *(manifest.column(name) for name in key if name not in manifest.used)]
    for cells in _written(shards) if written else shards.cells(read):
        hashes = _hashes({name: cells[name] for name in identity})
        chosen = pa.array(hashes % stride == 0)
        described = [_described(each, cells[each.name].filter(chosen), manifest.kind != "text") for each in columns]
        parts.append(pa.table({IDENTITY: pa.array(hashes).filter(chosen)} | dict(chain(*map(dict.items, described)))))
        while sum(map(len, parts)) > 2 * most:
            stride *= 2
            parts = [Sample(pa.concat_tables(parts)).thinned(stride).rows]
    return Sample(pa.concat_tables(parts), stride)


def _stride(rows: int, most: int) -> int:
    """A power of two, so that a thinner sample is part of a thicker one."""
    return 1 << ((rows - 1) // most).bit_length()


def _most_rows(columns: list[Column]) -> int:
    return min(MAX_ROWS, MAX_CELLS // len(columns))


def _hashes(cells: Cells) -> np.ndarray:
    """Whatever the columns are called. A row of missing values hashes to 0, which every stride would divide."""
    coded = (each if pa.types.is_primitive(each.type) else each.dictionary_encode() for each in cells.values())
    return mixed(row_hashes({str(place): each for place, each in enumerate(coded)}) + np.uint64(1))


def _described(column: Column, values: pa.Array, whole: bool = True) -> dict[str, Any]:
    if column.type not in ("text", "image"):
        return {column.name: values.cast(pa.string()).cast(pa.binary()) if column.numbered else values}
    texts = texts_of(values)[0]
    found = traits.of_images(values) if column.type == "image" else traits.of_texts(texts, whole)
    lacking = absent(values) | (pc.binary_length(texts).to_numpy() == 0)
    checksums = pa.array(checksums_of(texts).astype(float), mask=lacking)
    return {column.name: checksums} | {f"{column.name}{TRAIT}{trait}": each for trait, each in found.items()}


def _written(shards: _Shards) -> Iterator[Cells]:
    """A text line by line, or each conversation's two sides."""
    manifest, packed = shards.manifest, bool(shards.manifest.tokens)
    name, rest = TEXTS if packed else manifest.features[0], ""
    for cells in shards.cells([Column(name=name, type="text")]):
        texts = [each.decode() for each in cells[name].to_pylist()]
        texts = [text for row in texts for text in json.loads(row)] if packed else texts
        if manifest.kind == "chat":
            turns = [json.loads(text)["messages"] for text in texts]
            yield {side: pa.array([_said(each, role) for each in turns], pa.string()) for side, role in SIDES.items()}
            continue
        # Packed passages are shuffled, so only plain runs go on from one another.
        *lines, rest = (rest + ("\n" if packed else "").join(texts) + "\n" * packed).split("\n")
        lines, rest = ([*lines, rest], "") if len(rest) > LINE else (lines, rest)
        pieces = (line[start : start + LINE] for line in lines if line.strip() for start in range(0, len(line), LINE))
        yield {"text": pa.array(pieces, pa.string())}


def _said(messages: list[dict[str, Any]], role: str) -> str:
    own = (each for each in messages if each["role"] == role)
    return "\n".join(each["content"] or json.dumps(each.get("tool_calls", "")).strip('"') for each in own)


def _of_series(shards: _Shards) -> Sample:
    """The newest steps of some series, each series together and in order. With no time, steps are numbered."""
    manifest, panel = shards.manifest, shards.manifest.panel
    columns = manifest.columns_named(name for name in manifest.used if not panel or name not in panel.series)
    count, most = panel.count if panel else 1, _most_rows(columns)
    steps = max(LEAST_STEPS, most // count)
    stride = _stride(min(steps * count, sum(manifest.examples.values())), most)
    parts = []
    for series, batches in _panel(shards, columns, stride) if panel else [(0, shards.cells(columns))]:
        newest, seen = list[pa.Table](), 0
        for cells in batches:
            rows = pa.table(dict(chain(*(_described(each, cells[each.name]).items() for each in columns))))
            times = rows[manifest.time] if manifest.time else pa.array(np.arange(seen, seen + len(rows), dtype=float))
            rows = rows.drop_columns([*filter(None, [manifest.time])]).append_column(TIME, times)
            newest, seen = [pa.concat_tables([*newest, rows])], seen + len(rows)
            newest[0] = newest[0][max(0, len(newest[0]) - steps) :]
        parts.append(newest[0].append_column(IDENTITY, pa.array(np.full(len(newest[0]), series))))
    return Sample(pa.concat_tables(parts).combine_chunks(), stride)


def _panel(shards: _Shards, columns: list[Column], stride: int) -> Iterator[tuple[int, list[Cells]]]:
    """The same series lie at the same place in each split's shards."""
    manifest = shards.manifest
    assert manifest.panel
    for parts in zip(*(manifest.shards[split] for split in SPLITS), strict=True):
        files = (shards.fetched(shard, split) for split, shard in zip(SPLITS, parts, strict=True))
        for records in zip(*(read_examples(file, file.name) for file in files), strict=True):
            name = b"\0".join(records[0][0][each][1][0] for each in manifest.panel.series)
            if (series := int(checksums_of(pa.array([name]))[0])) % stride == 0:
                cells = {each.name: _steps(each, [features for features, _ in records]) for each in columns}
                valued = pa.array(~np.all([absent(cells[each]) for each in cells if each != manifest.time], axis=0))
                yield series, [{name: values.filter(valued) for name, values in cells.items()}]


def _steps(column: Column, records: list[Features]) -> pa.Array:
    values = [value for features in records for value in features.get(column.name, ("", []))[1]]
    if column.type in ("category", "text") and not column.numbered:
        return pa.array([value or None for value in values], pa.binary())
    numbers = np.array(values)
    return pa.array(
        numbers if column.numbered else numbers.astype(float), mask=(numbers == NO_INTEGER) | np.isnan(numbers)
    )
