"""A model's safetensors files, mapped and not loaded: the library's own reader copies each tensor whole."""

import json
import math
import struct
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

from tpuline.job.errors import BadInput

DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
LORA_SCALE = 2.0
"""An adapter's alpha over its rank."""
LORA = ("/lora_a", "/lora_b")
"""After the path of the weight that they adapt."""
PART = "#"
"""Between a tensor's name and a number, in the paths of the weights that it holds side by side."""


@dataclass(frozen=True)
class Tensor:
    file: Path
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def mapped(self) -> np.ndarray:
        if self.dtype not in DTYPES:
            raise BadInput(
                f"model.pretrained: it holds weights of type {self.dtype}. Choose one that is not quantised."
            )
        return np.asarray(np.memmap(self.file, DTYPES[self.dtype], "r", self.start, self.shape))


class Tensors(dict[str, Tensor]):
    """By their names in the files."""

    def __init__(self, files: list[Path]) -> None:
        for file in files:
            with file.open("rb") as stream:
                (length,) = struct.unpack("<Q", stream.read(8))
                header = json.loads(stream.read(length))
            header.pop("__metadata__", None)
            for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
                start, end = (8 + length + offset for offset in entry["data_offsets"])
                self[name] = Tensor(file, entry["dtype"], tuple(entry["shape"]), start, end)
        self.prefixes = ["", *sorted({name.partition(".")[0] + "." for name in self})]

    def name_of(self, key: str) -> str:
        """A model may be saved with a head or without, which adds or drops a prefix. Old BERTs have gamma and beta."""
        new = key.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
        names = [*(prefix + each for each in (key, new) for prefix in self.prefixes), key.partition(".")[2]]
        if found := next((name for name in names if name in self), None):
            return found
        raise BadInput(
            f"model.pretrained: its config calls for a tensor '{key}', which its weights lack. "
            "Use the config and the weights of the same model."
        )


def lora_change(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """What an adapter adds to its kernel."""
    return np.tensordot(a, LORA_SCALE * b, 1)
