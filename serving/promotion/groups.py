"""A model's score on the groups of rows, such as patients, that its training never saw."""

from pathlib import Path

import numpy as np

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.record import UnseenGroups
from tpuline.models.tasks.measures import value_of
from tpuline.models.tasks.scores import Scores
from tpuline.serving.assessment import stored_examples
from tpuline.serving.promotion.gate import FEW_EXAMPLES
from tpuline.serving.score import score
from tpuline.trainer.input.reader import Reader


def score_unseen_groups(model: Path, bucket: Bucket, manifest: Manifest, scores: Scores) -> UnseenGroups | None:
    """None where the data has no such column. A row that lacks its group counts as seen."""
    if not (name := manifest.groups):
        return None
    with Reader.temporary(bucket, manifest, beside=[name]) as reader:
        tested = np.concatenate([batch.by[name] for batch in stored_examples(reader, "test")]).tolist()
        groups = {group for group in tested if group == group and group != b""}
        for split in "train", "validation":
            for batch in stored_examples(reader, split):
                groups.difference_update(batch.by[name].tolist())
    unseen = np.array([group in groups for group in tested])

    def among(chosen: np.ndarray) -> dict[str, float]:
        judged = {metric: each for metric, each in scores.measures.items() if each.losses is not None and chosen.any()}
        losses = {metric: each.among(chosen) for metric, each in judged.items()}
        return {metric: value_of(metric, each) for metric, each in losses.items() if len(each)}

    if unseen.sum() < FEW_EXAMPLES and name in manifest.features and not manifest.groups_held_out:
        metrics = {metric: each.value for metric, each in score(model, bucket, manifest, name).measures.items()}
        return UnseenGroups(
            column=name, examples=len(tested), metrics=metrics, seen_metrics=among(~unseen), hidden=True
        )
    return UnseenGroups(
        column=name, groups=len(groups), examples=int(unseen.sum()), metrics=among(unseen), seen_metrics=among(~unseen)
    )
