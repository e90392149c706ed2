"""Writes a tuned language model as a Hugging Face folder, a tensor at a time and with no framework.

What training changed is written in float32, since 16 bits would round most of a small change away.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from tpuline.cloud.storage.bucket import Bucket
from tpuline.data.pretrained.tokenizer import Tokenizer
from tpuline.job.data import Data
from tpuline.job.documents.card import CARD, card_of
from tpuline.job.documents.manifest import Manifest
from tpuline.job.pretrained import CONFIG, INDEX, TEMPLATE
from tpuline.models.pretrained.tensors import LORA, PART, Tensor, Tensors, lora_change
from tpuline.models.weights import FORMAT_KEY

CHUNK_BYTES = 2**24


def write_folder(bucket: Bucket, key: str, manifest: Manifest, data: Data | None, base: Path, trained: Path) -> None:
    """`base` is the pretrained model's folder, and `trained` the run's weights."""
    snapshot = manifest.pretrained
    assert snapshot
    tensors, sizes = Tensors([base / name for name in snapshot.weights]), dict[str, int]()
    with np.load(trained) as stored:
        changes = Changes(stored, tensors, snapshot.family.transposed)
        # A tied head that was saved beside the embeddings would now differ from them.
        if snapshot.config.get("tie_word_embeddings", snapshot.architecture == "gpt2"):
            tensors.pop("lm_head.weight", None)
        for name in snapshot.weights:
            with bucket.filling(f"{key}/{name}") as file, file.open("wb") as stream:
                sizes |= _write(stream, {at: each for at, each in tensors.items() if each.file.name == name}, changes)
    for name in set(snapshot.files) - {*snapshot.weights, CONFIG, INDEX}:
        bucket.upload(base / name, f"{key}/{name}")
    config = json.loads((base / CONFIG).read_bytes()) | {"dtype": "float32", "torch_dtype": "float32"}
    config.pop("auto_map", None)  # It names code, which was not copied.
    texts = {CONFIG: json.dumps(config, indent=2), CARD: card_of(manifest, {}, data).model_dump_json(indent=1)}
    if INDEX in snapshot.files:
        places = {name: tensor.file.name for name, tensor in tensors.items()}
        texts[INDEX] = json.dumps({"metadata": {"total_size": sum(sizes.values())}, "weight_map": places}, indent=2)
    if manifest.kind == "chat" and not (tokenizer := Tokenizer(base)).own_template:
        texts[TEMPLATE] = tokenizer.plain_template
    for name, text in texts.items():
        bucket.write(f"{key}/{name}", text.encode())


class Changes:
    """A run's weights, by the tensor that they change."""

    def __init__(self, stored: np.lib.npyio.NpzFile, tensors: Tensors, transposed: bool) -> None:
        self.stored, self.transposed = stored, transposed
        self.paths: dict[str, list[str]] = defaultdict(list)
        for path in sorted({name.partition("/")[0] for name in stored.files} - {FORMAT_KEY}):
            self.paths[tensors.name_of(path.partition(PART)[0])].append(path)

    def chunks(self, name: str, tensor: Tensor) -> Iterator[bytes | memoryview]:
        paths = self.paths[name]
        # The largest, and Keras has them as they lie.
        if "embed" in name or name.endswith(("wte.weight", "wpe.weight")):
            assert self.stored.zip
            with self.stored.zip.open(f"{paths[0]}.npy") as entry:
                np.lib.format.read_magic(entry)
                assert np.lib.format.read_array_header_1_0(entry) == (tensor.shape, False, np.float32)
                yield from iter(lambda: entry.read(CHUNK_BYTES), b"")
            return
        adapted = paths[0] not in self.stored
        whole = tensor.mapped().astype(np.float32) if adapted else np.zeros(tensor.shape, np.float32)
        for path, part in zip(paths, np.split(whole.T if self.transposed else whole, len(paths), -1), strict=True):
            change = lora_change(*(self.stored[path + end] for end in LORA)) if adapted else self.stored[path]
            part += change.reshape(part.shape)
        yield whole.reshape(-1).data


def _write(stream: IO[bytes], tensors: dict[str, Tensor], changes: Changes) -> dict[str, int]:
    """Returns each tensor's bytes. Those in float32 come first, so that every one is aligned."""
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    sizes = {name: 4 * each.size if name in changes.paths else each.end - each.start for name, each in tensors.items()}
    order, offset = sorted(tensors, key=lambda name: -sizes[name] // max(tensors[name].size, 1)), 0
    for name in order:
        dtype = "F32" if name in changes.paths else tensors[name].dtype
        header[name] = {"dtype": dtype, "shape": tensors[name].shape, "data_offsets": [offset, offset + sizes[name]]}
        offset += sizes[name]
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    stream.write(struct.pack("<Q", len(text)) + text)
    for name in order:
        stream.writelines(changes.chunks(name, tensors[name]) if name in changes.paths else _copied(tensors[name]))
    return sizes


def _copied(tensor: Tensor) -> Iterator[bytes]:
    with tensor.file.open("rb") as source:
        source.seek(tensor.start)
        for start in range(tensor.start, tensor.end, CHUNK_BYTES):
            yield source.read(min(CHUNK_BYTES, tensor.end - start))
