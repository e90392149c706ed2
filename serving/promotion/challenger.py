"""Sets a new model against the current one, on test examples that neither has learned from.

From the bucket this reads the current version's folder and its datasets' (`Version.datasets`). Whatever deletes
or copies a version that is served, or may be again, should treat them alike. Without the dataset the comparison
still runs, with a warning: examples that the current model memorised may then count for it.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.documents.card import CARD, SAVED_MODEL, read_card, to_score
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.registry import Version
from tpuline.job.errors import TpulineError
from tpuline.job.schema import Job
from tpuline.models.tasks import task_of
from tpuline.models.tasks.scores import Measure, NotComparable
from tpuline.serving.assessment import stored_examples
from tpuline.serving.promotion import gate
from tpuline.serving.promotion.ancestors import Ancestors
from tpuline.serving.promotion.gate import Decision
from tpuline.serving.promotion.twins import count_twins, keep_hashes, same_examples
from tpuline.serving.score import as_seen_by, score
from tpuline.serving.slices import groups, slice_columns
from tpuline.trainer.input.pieces import join
from tpuline.trainer.input.reader import Reader


class Challenger:
    """A new model, scored on its own test split. It is judged by the metric that `job` asks for, or its task's own.

    `inherited` names the datasets of its ancestors.
    """

    def __init__(
        self,
        bucket: Bucket,
        name: str,
        model: Path,
        manifest: Manifest,
        job: Job | None = None,
        inherited: Sequence[str] = (),
    ) -> None:
        self.bucket, self.name, self.model, self.manifest = bucket, name, model, manifest
        self.scores = score(model, bucket, manifest)
        task = task_of(manifest, read_card(model).noise_shape)  # A generator's data may have classes.
        self.metric = task.judged_by(job) if job else task.metrics[0]
        self.slices = slice_columns(job, manifest) if job else []
        keep_hashes(bucket, manifest)
        self.twins = count_twins(bucket, manifest, manifest)
        self.inherited, self.ancestors = inherited, Ancestors(bucket)
        self.inherited_twins = self.ancestors.twins(inherited, manifest)

    @property
    def baseline(self) -> dict[str, float]:
        """By the first metric, and by the one that judges."""
        shown = {name: self.scores.measures.get(name) for name in (self.scores.metric, self.metric)}
        return {name: each.baseline for name, each in shown.items() if each and each.baseline is not None}

    @property
    def warnings(self) -> list[str]:
        found, tests = list(self.ancestors.warnings), len(self.scores.losses)
        if count := np.count_nonzero(self.twins["train"]):
            found.append(
                f"{count:,} of {tests:,} test examples have a twin in training, with the same features and target, "
                "so the score may be better than on new data. If they are copies, remove them from the source."
            )
        if count := np.count_nonzero(self.inherited_twins * (self.twins["train"] + self.twins["validation"] == 0)):
            found.append(
                f"An ancestor of this model learned from {count:,} of its {tests:,} test examples, so the score may "
                "be better than on new data. Keep data.split and data.key as they were."
            )
        return found

    def judge(self, current: Version | None, tolerance: float) -> Decision:
        if self.metric not in self.baseline:
            return Decision(False, f"the test split gives no {self.metric}, so add data, or set gate.metric")
        measure = self.scores.measures[self.metric]
        first = gate.against_baseline(self.metric, measure.value, self.baseline[self.metric], measure.standard_error)
        if not first.promote or current is None:
            return first
        with tempfile.TemporaryDirectory() as scratch:
            self.bucket.download_folder(layout.version(self.name, current.version), Path(scratch))
            second = self._against(current, to_score(Path(scratch)), tolerance)
        return gate.combined(first, second, self.ancestors.warnings)

    def _against(self, current: Version, rival: Path, tolerance: float) -> Decision:
        stored = self.bucket.find(layout.manifest(str(current.dataset)), Manifest)
        compare, decision = partial(self._compare, current, rival, stored, tolerance), None
        # A script's model has no card, and a pretrained language model is no SavedModel.
        if (rival / CARD).exists() and (rival / SAVED_MODEL).exists():
            with suppress(NotComparable):
                decision = compare(self.manifest)
            # The old test split serves where the current model needs a column that the new data lacks.
            if stored and not decision:
                with suppress(TpulineError):
                    decision = compare(stored)
        return decision or gate.incomparable(current.version)

    def _compare(
        self, served: Version, rival: Path, stored: Manifest | None, tolerance: float, tested: Manifest
    ) -> Decision | None:
        """On the test split of `tested`. None if the models have seen it all."""
        theirs, ours, twins = score(rival, self.bucket, tested).measures, self.scores.measures, self.twins
        version, inherited = served.version, self.inherited_twins
        if tested is not self.manifest:
            inherited = self.ancestors.twins(self.inherited, tested)
            ours = score(self.model, self.bucket, tested).measures
            twins = count_twins(self.bucket, as_seen_by(self.manifest, tested), self.manifest)
        our_twins, warnings = np.maximum(twins["train"] + twins["validation"], inherited), []
        try:
            their_twins, unchanged = self._learned_from(stored, tested)
        except TpulineError as error:
            their_twins, unchanged = np.zeros_like(our_twins), False
            cause = str(error).partition(". ")[0].rstrip(".")  # The advice that follows is for a run's own data.
            warnings.append(
                f"The data of version {version} cannot be read, so test examples that it learned from may have "
                f"counted for it. {cause}."
            )
        their_twins = np.maximum(their_twins, self.ancestors.twins(served.inherited, tested))
        fair = gate.fair_examples(our_twins, their_twins)
        if not (count := np.count_nonzero(fair)) or self.metric not in ours.keys() & theirs.keys():
            return None
        if count < min(gate.FEW_EXAMPLES, len(fair)):
            warnings.append(
                f"The comparison with version {version} rests on {count} of {len(fair):,} test examples, since the "
                "models learned from the others. For a table, set data.key to columns that never change."
            )
        ordered = tested.test_start is not None
        measures = ours[self.metric], theirs[self.metric]
        new, current = _among(measures, fair)
        if not len(new):
            return None
        decision = gate.against_current(self.metric, new, current, version, 0 if unchanged else tolerance, ordered)
        reason = f"{decision.reason} on unchanged data" if unchanged else decision.reason
        if decision.promote:
            sliced = {
                name: pair for name, rows in self._slices(tested) if len((pair := _among(measures, fair & rows))[0])
            }
            if fallen := gate.fallen_slice(self.metric, sliced, version, tolerance, ordered):
                return Decision(False, fallen.reason, warnings)
        return Decision(decision.promote, reason, [*warnings, *decision.warnings])

    def _slices(self, tested: Manifest) -> Iterator[tuple[str, np.ndarray]]:
        """Each one's name, and which test examples it holds."""
        if not (names := [column.name for column in tested.columns if column.name in self.slices]):
            return
        with Reader.temporary(self.bucket, tested, beside=names) as reader:
            by = join(batch.by for batch in stored_examples(reader, "test"))
        for name, values in by.items():
            for value, rows in groups(values):
                spelt = "missing" if value is None else repr(value[:40])
                yield f"'{name}' is {spelt}", np.isin(np.arange(len(values)), rows)

    def _learned_from(self, stored: Manifest | None, tested: Manifest) -> tuple[np.ndarray, bool]:
        """Each test example's twins in the current model's dataset, and whether that holds just the new one's."""
        if stored is None:
            raise TpulineError("Its dataset is no longer in the bucket.")
        if stored.digest == self.manifest.digest:
            return self.twins["train"] + self.twins["validation"], True
        # A column of whole numbers that is no longer used may be a row counter, and have been renumbered since.
        kept = [
            name for name in stored.features if name in self.manifest.features or stored.column(name).type != "integer"
        ]
        old = stored.model_copy(update={"features": kept or stored.features})
        twins = count_twins(self.bucket, as_seen_by(old, tested), old)
        view = old if tested is self.manifest else self.manifest
        unchanged = same_examples(self.bucket, as_seen_by(view, self.manifest), as_seen_by(view, stored))
        return twins["train"] + twins["validation"], unchanged


def _among(measures: tuple[Measure, Measure], chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return measures[0].among(chosen), measures[1].among(chosen)
