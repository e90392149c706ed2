"""KerasHub's architecture for a config, with each weight told where its first value lies."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tpuline.job.errors import BadInput
from tpuline.job.pretrained import CONFIG, Snapshot
from tpuline.models.patching import replaced
from tpuline.models.pretrained.converters import added_row, backbone_arguments, converter, tensor_key
from tpuline.models.pretrained.tensors import LORA, PART, Tensors, lora_change
from tpuline.models.weights import by_path, misfit

NOT_WEIGHTS = re.compile(r"(attn\.(masked_)?bias|inv_freq|^lm_head\.weight)$")
"""Buffers, and the copy of the embeddings that a tied head may have."""


@dataclass(frozen=True)
class Port:
    """How a weight follows from a tensor."""

    key: str
    shape: tuple[int, ...]
    hook: Callable[[np.ndarray, list[int]], np.ndarray] | None
    added_row: str | None

    def read(self, tensors: Tensors) -> np.ndarray:
        """In the file's own type and, where it can be, still on the disk."""
        stored = tensors[tensors.name_of(self.key)].mapped()
        try:
            if (array := self.hook(stored, list(self.shape)) if self.hook else stored).shape == self.shape:
                return array + tensors[tensors.name_of(self.added_row)].mapped()[0] if self.added_row else array
        except ValueError:
            pass
        raise BadInput(
            f"model.pretrained: its tensor '{self.key}' has the shape {stored.shape}, and its {CONFIG} calls for "
            f"{self.shape}. Use the config and the weights of the same model."
        )


@dataclass
class _Recorder:
    """Stands in for KerasHub's loader, which would read every tensor at once."""

    snapshot: Snapshot
    ported: list[tuple[keras.Variable, Port]] = field(default_factory=list)

    def port_weight(self, keras_variable: keras.Variable, hf_weight_key: str, hook_fn: Any = None) -> None:
        key, shape = tensor_key(self.snapshot, hf_weight_key), tuple(keras_variable.shape)
        self.ported.append((keras_variable, Port(key, shape, hook_fn, added_row(self.snapshot, key))))

    def get_tensor(self, key: str) -> np.ndarray:
        """Converters ask only to find a name, which `Tensors` does, or for a row that a Port adds."""
        return np.zeros((1, 1), np.float32)


def build_backbone(snapshot: Snapshot, **changes: object) -> keras.Model:
    """Its weights go by their tensors' names, and have a `port`. No file is read."""
    module, recorder = converter(snapshot.family.converter), _Recorder(snapshot)
    try:
        with _blank_weights():
            backbone = module.backbone_cls(**backbone_arguments(snapshot) | changes)
    except KeyError as error:
        raise snapshot.refusal(f"has a {CONFIG} that lacks {error}. Save the model again with transformers.") from None
    except (TypeError, ValueError, ArithmeticError) as error:
        raise snapshot.refusal(f"has a {CONFIG} that KerasHub cannot build ({error}). Choose another model.") from None
    module.convert_weights(backbone, recorder, snapshot.config)
    sharing, seen = Counter(port.key for _, port in recorder.ported), Counter[str]()
    for variable, port in recorder.ported:
        variable.port, variable._path = port, port.key + f"{PART}{seen[port.key]}" * (sharing[port.key] > 1)
        seen[port.key] += 1
    return backbone


def port_of(variable: keras.Variable) -> Port | None:
    return vars(variable).get("port")


def is_frozen(variable: keras.Variable) -> bool:
    """Whether the pretrained model's files hold its value for good, so that nothing else need."""
    return bool(port_of(variable)) and not variable.trainable


def open_tensors(snapshot: Snapshot, folder: Path) -> Tensors:
    return Tensors([folder / name for name in snapshot.weights])


def check_weights(model: keras.Model, snapshot: Snapshot, tensors: Tensors) -> None:
    """Raises BadInput unless the files fit the architecture. Other models leave their old head unused."""
    ports = list(filter(None, map(port_of, model.weights)))
    for port in ports:
        port.read(tensors)
    unused = tensors.keys() - {tensors.name_of(port.key) for port in ports}
    if snapshot.family.role == "language" and (lost := sorted(name for name in unused if not NOT_WEIGHTS.search(name))):
        raise snapshot.refusal(f"has a tensor '{lost[0]}' that KerasHub's architecture lacks. Choose another model.")


def tuned_weights(model: keras.Model, tensors: Tensors, trained: Path) -> Iterator[tuple[str, np.ndarray]]:
    """For a model with no adapters: each weight as it was trained, or as it came, with its adapter merged."""
    with np.load(trained) as stored:
        for path, variable in by_path(model.weights).items():
            if path in stored:
                yield path, stored[path]
            elif port := port_of(variable):
                change = lora_change(*(stored[path + end] for end in LORA)) if path + LORA[0] in stored else 0
                yield path, port.read(tensors).astype(np.float32) + change
            else:
                raise misfit(path, "it was not saved")


def _blank_weights() -> AbstractContextManager[None]:
    """Random first values would take seconds to compile for each shape, and the files' take their place."""
    add_weight = keras.Layer.add_weight

    def blank(layer: keras.Layer, *given: Any, **named: Any) -> keras.Variable:
        return add_weight(layer, *given, **named | ({"initializer": "zeros"} if "initializer" in named else {}))

    return replaced(keras.Layer, "add_weight", blank)
