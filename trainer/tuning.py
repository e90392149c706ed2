"""What a pretrained model adds to training: its first weights and, for a language model, its test scores."""

from collections.abc import Callable
from typing import cast

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.node import NodeScores
from tpuline.models.pretrained.backbone import open_tensors
from tpuline.trainer.blocks import Prefetch
from tpuline.trainer.cache import cached_pretrained
from tpuline.trainer.engine import Engine, Sizes, Tuner, Weights
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.validation import Validation

PROOF_ROWS = 2


def start_pretrained(engine: Engine, bucket: Bucket, manifest: Manifest) -> None:
    """Call it once the engine has built its model. For any other model it does nothing."""
    if snapshot := manifest.pretrained:
        cast(Tuner, engine).read_from(open_tensors(snapshot, cached_pretrained(bucket, snapshot)))


def score_test_split(
    engine: Engine, reader: Reader, sizes: Sizes, weights: Weights, show_life: Callable[[], None]
) -> NodeScores:
    """Here, since no later step has the room or the speed. It ends the engine's training."""

    def loss(rows: int | None = None) -> float:
        return Validation(engine, reader, sizes, Prefetch(engine), "test", rows)(show_life)

    rows = min(PROOF_ROWS, reader.examples("test"))
    cast(Tuner, engine).put(weights)
    tuned, first = loss(), loss(rows)
    cast(Tuner, engine).put(None)
    return NodeScores(loss=tuned, untuned=loss(), first_rows=rows, first_loss=first)
