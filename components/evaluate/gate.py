"""Whether a new model takes the current one's place. Pure decisions."""

from dataclasses import dataclass

import numpy as np

from tpuline.job.manifest import Manifest

HIGHER_IS_BETTER = {"accuracy": True, "rmse": False, "loss": False}
RESAMPLES = 2000
MAX_BLOCKS = 2000
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Decision:
    promote: bool
    reason: str


def better(metric: str, value: float, other: float) -> bool:
    return value > other if HIGHER_IS_BETTER.get(metric) else value < other


def against_baseline(metric: str, value: float, baseline: float) -> Decision:
    beats = better(metric, value, baseline)
    return Decision(
        beats, f"{metric} {value:.4g} {'beats' if beats else 'does not beat'} the baseline's {baseline:.4g}"
    )


def against_current(new_losses: np.ndarray, current_losses: np.ndarray, ordered: bool, version: int) -> Decision:
    """A paired bootstrap of the difference in each example's loss."""
    differences = np.asarray(new_losses, np.float64) - current_losses
    count = len(differences)
    # Neighbours in a series or a text err together, so they are resampled together.
    blocks = min(round(count ** (2 / 3)) if ordered else count, MAX_BLOCKS)
    means = np.array([block.mean() for block in np.array_split(differences, blocks)])
    resampled = np.random.default_rng(0).choice(means, (RESAMPLES, blocks)).mean(axis=1)
    at_least = np.quantile(resampled, 1 - CONFIDENCE)
    figures = f"mean loss {np.mean(new_losses):.4g} against {np.mean(current_losses):.4g} on {count:,} shared examples"
    if at_least > 0:
        return Decision(False, f"it is worse than version {version} beyond noise ({figures})")
    return Decision(True, f"it is not worse than version {version} beyond noise ({figures})")


def as_reported(new: dict[str, float], current: dict[str, float], version: int) -> Decision:
    """For a script, whose test examples are its own affair."""
    for metric in HIGHER_IS_BETTER:
        if metric in new and metric in current:
            worse = better(metric, current[metric], new[metric])
            return Decision(
                not worse,
                f"the script reports {metric} {new[metric]:.4g}, "
                f"{'worse' if worse else 'no worse'} than version {version}'s {current[metric]:.4g}",
            )
    return Decision(False, f"metrics.json shares none of {', '.join(HIGHER_IS_BETTER)} with version {version}")


def unseen_by_both(new: Manifest, old: Manifest) -> list[Manifest]:
    """Those of two datasets whose test examples the other one did not train on; the newer first."""
    if (new.kind, new.target, new.split_key) != (old.kind, old.target, old.split_key):
        return []

    def held_out_of(other: Manifest, dataset: Manifest) -> bool:
        if dataset.kind == "tfrecords":
            seen = {shard.crc32c for split, shards in other.shards.items() if split != "test" for shard in shards}
            return seen.isdisjoint(shard.crc32c for shard in dataset.shards["test"])
        if dataset.test_start is not None and other.test_start is not None:
            return dataset.test_start >= other.test_start
        return dataset.split.test <= other.split.test

    return [dataset for dataset, other in ((new, old), (old, new)) if held_out_of(other, dataset)]
