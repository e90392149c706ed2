"""A pretrained model as the bucket holds it, and the architectures that can be tuned."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from tpuline.job.base import Part
from tpuline.job.errors import BadInput

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
WEIGHTS = "model.safetensors"
INDEX = f"{WEIGHTS}.index.json"
TEMPLATE = "chat_template.jinja"
IMAGE_CONFIG = "preprocessor_config.json"
TOKENIZER_FILES = (
    *(TOKENIZER, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *(TEMPLATE, "vocab.json", "merges.txt", "vocab.txt", "tokenizer.model"),
)
SMALL_FILES = (CONFIG, "generation_config.json", IMAGE_CONFIG, INDEX, "LICENSE", *TOKENIZER_FILES)
"""With the weights, all that is ever copied: no pickle, and no code."""
HUB_NAME = re.compile(r"hf://([\w.-]+(?:/[\w.-]+)?)(?:@([\w./-]+))?", re.ASCII)

Role = Literal["language", "encoder", "image"]
ROLES: dict[str, Role] = {"chat": "language", "text": "language", "table": "encoder", "images": "image"}
"""By the kind of data."""


@dataclass(frozen=True)
class Family:
    role: Role
    converter: str
    """KerasHub's module, below keras_hub.src.utils."""
    assumed: dict[str, object] = field(default_factory=dict)
    """Settings that KerasHub does not read, with the one value that its architecture has."""
    transposed: bool = True
    """Whether a matrix is stored as (outputs, inputs)."""


_SILU: dict[str, object] = {"hidden_act": "silu"}
_QWEN = _SILU | {"use_sliding_window": False, "rope_scaling": None}
_BERT: dict[str, object] = {"hidden_act": "gelu", "position_embedding_type": "absolute"}
_GPT2 = {"activation_function": "gelu_new", "scale_attn_by_inverse_layer_idx": False, "layer_norm_epsilon": 1e-5}
_RESNET = {"hidden_act": "relu", "downsample_in_first_stage": False, "downsample_in_bottleneck": False}
FAMILIES = {
    "llama": Family("language", "transformers.convert_llama3", _SILU),
    # Within its sliding window it is a Llama, and KerasHub's own converter would round it to float16.
    "mistral": Family("language", "transformers.convert_llama3", _SILU | {"rope_scaling": None}),
    "qwen2": Family("language", "transformers.convert_qwen", _QWEN),
    "qwen3": Family("language", "transformers.convert_qwen3", _QWEN),
    "gpt2": Family("language", "transformers.convert_gpt2", _GPT2 | {"tie_word_embeddings": True}, transposed=False),
    "bert": Family("encoder", "transformers.convert_bert", _BERT),
    "distilbert": Family("encoder", "transformers.convert_distilbert", {"activation": "gelu"}),
    "roberta": Family("encoder", "transformers.convert_roberta", _BERT),
    "xlm-roberta": Family("encoder", "transformers.convert_xlm_roberta", _BERT),
    "vit": Family("image", "transformers.convert_vit", {"hidden_act": "gelu"}),
    "resnet": Family("image", "timm.convert_resnet", _RESNET),
    **{f"resnet{depth}": Family("image", "timm.convert_resnet") for depth in (18, 26, 34, 50, 101, 152)},
}
"""By the config's `model_type` or, for timm, its `architecture`."""


class Pixels(Part):
    """What an image model was trained on. The mean and the deviation are of values from 0 to 1."""

    size: tuple[int, int]
    mean: list[float]
    std: list[float]


class Snapshot(Part):
    source: str
    revision: str
    """A hub's commit. For a folder, the digest."""
    digest: str
    """Names its folder in the bucket."""
    files: list[str]
    config: dict[str, Any]
    pixels: Pixels | None = None

    @property
    def lineage(self) -> str:
        return f"{self.source}@{self.revision}"

    @property
    def architecture(self) -> str:
        return str(self.config.get("architecture") or self.config.get("model_type"))

    @property
    def family(self) -> Family:
        return FAMILIES[self.architecture]

    @property
    def weights(self) -> list[str]:
        return [name for name in self.files if name.endswith(".safetensors")]

    @property
    def stored_bytes(self) -> int:
        """Of each weight."""
        return 2 if "16" in str(self.config.get("dtype") or self.config.get("torch_dtype")) else 4

    @property
    def positions(self) -> int:
        """The most tokens that it takes. RoBERTa's table begins with two unused rows."""
        known = self.config.get("max_position_embeddings") or self.config.get("n_positions") or 2**20
        return min(known - 2 * self.architecture.endswith("roberta"), self.sliding_window or known)

    @property
    def sliding_window(self) -> int | None:
        return self.config.get("sliding_window") if self.architecture == "mistral" else None

    def refusal(self, why: str) -> BadInput:
        return BadInput(f"model.pretrained: {self.source} {why}")
