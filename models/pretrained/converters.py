"""KerasHub's converters from Hugging Face's layout, and what they pass over."""

import re
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import keras
from keras.src.backend.common import masking

from tpuline.job.pretrained import Snapshot
from tpuline.models.patching import unimportable

UNUSED = ("tensorflow", "tensorflow_text", "kagglehub", "matplotlib")
"""KerasHub would import them, for tokenizers and downloads that are not used here."""
DEFAULTS = {"rope_theta": 1e4, "tie_word_embeddings": False, "sliding_window": None, "qkv_bias": True}
"""transformers's, for what older configs leave out."""
EPSILONS = {"llama": ("rms_norm_eps", 1e-6), "mistral": ("rms_norm_eps", 1e-6), "vit": ("layer_norm_eps", 1e-12)}
RESNET_NAMES = {
    r"^(conv|bn)1": r"embedder.embedder.\1",
    r"^layer(\d)\.": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers.",
    r"(conv|bn)(\d)": lambda found: f"layer.{int(found[2]) - 1}.{found[1]}",
    r"downsample\.0": "shortcut.conv",
    r"downsample\.1": "shortcut.bn",
    r"\.conv\.": ".convolution.",
    r"\.bn\.": ".normalization.",
}
"""From timm's to those of transformers, in turn."""


@cache
def converter(name: str) -> ModuleType:
    # KerasHub 0.32 looks for these where Keras had them before 3.16.
    vars(keras.src.backend).update(get_keras_mask=masking.get_keras_mask, set_keras_mask=masking.set_keras_mask)
    with unimportable(UNUSED):
        return import_module(f"keras_hub.src.utils.{name}")


def backbone_arguments(snapshot: Snapshot) -> dict[str, Any]:
    config: dict[str, Any] = DEFAULTS | snapshot.family.assumed
    config["num_key_value_heads"] = snapshot.config.get("num_attention_heads")
    config |= {key: value for key, value in snapshot.config.items() if value is not None}
    convert = converter(snapshot.family.converter).convert_backbone_config
    if snapshot.architecture == "resnet":
        filters = [size // (4 if config["layer_type"] == "bottleneck" else 1) for size in config["hidden_sizes"]]
        own = {"stackwise_num_filters": filters, "stackwise_num_blocks": config["depths"]}
        own |= {"block_type": f"{config['layer_type']}_block", "input_conv_filters": [config["embedding_size"]]}
        return convert({"architecture": "resnet18"}) | own
    epsilon = EPSILONS.get(snapshot.architecture)
    return convert(config) | ({"layer_norm_epsilon": config.get(*epsilon)} if epsilon else {})


def tensor_key(snapshot: Snapshot, key: str) -> str:
    """From the name that the converter asks for."""
    for pattern, replacement in RESNET_NAMES.items() if snapshot.architecture == "resnet" else ():
        key = re.sub(pattern, replacement, key)  # type: ignore[call-overload]
    return key


def added_row(snapshot: Snapshot, key: str) -> str | None:
    """The tensor whose one row is added to this one's rows. KerasHub's RoBERTa has no table of token types."""
    positions = snapshot.architecture.endswith("roberta") and key.endswith("position_embeddings.weight")
    return key.replace("position", "token_type") if positions else None
