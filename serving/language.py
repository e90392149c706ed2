"""Judges a tuned language model. The node has scored it; here its export runs, a layer at a time, on a few examples."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from tpuline.cloud.storage.bucket import Bucket
from tpuline.data.pretrained.packing import IDS, SEGMENTS, TEXTS, WEIGHTS, records
from tpuline.data.pretrained.template import Rejected
from tpuline.data.pretrained.tokenizer import Example
from tpuline.job import layout
from tpuline.job.data import Split
from tpuline.job.documents.card import CARD, read_card
from tpuline.job.documents.figure import Figure, Writing
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.node import NodeScores
from tpuline.job.documents.registry import Version
from tpuline.job.errors import BadInput, TpulineError
from tpuline.models.pretrained.decoder import Decoder
from tpuline.serving.promotion import gate
from tpuline.serving.promotion.gate import Decision

ROUNDING = 0.02
"""By this share a loss may differ between a TPU, which multiplies in bfloat16, and the CPU."""
COMPARED_FLOPS = 1e14
COMPARED_TOKENS = 2**16
SAMPLED_WEIGHTS = 10**9
"""To write, all of a model must be in memory."""
SAMPLE_TOKENS = 48
SENTENCE = re.compile(r"[^\n.。]{12,}")


class LanguageChallenger:
    def __init__(
        self,
        bucket: Bucket,
        name: str,
        model: Path,
        manifest: Manifest,
        scores: NodeScores,
        inherited: Sequence[str] = (),
    ) -> None:
        self.bucket, self.name, self.manifest, self.scores = bucket, name, manifest, scores
        self.decoder, self.scratch = Decoder(model), model.parent
        self._prove()
        most = min(COMPARED_TOKENS, COMPARED_FLOPS / (2 * self.decoder.size)) // (manifest.tokens or 1)
        self.sample = list(self._texts(manifest, "test", max(1, int(most))))
        """The test examples that a CPU can afford."""
        self.unread: list[str] = []
        self.learned = self._learned(manifest) | self._learned_from(inherited, "an ancestor", self.unread)

    @property
    def warnings(self) -> list[str]:
        if not (count := np.count_nonzero(self.learned)):
            return self.unread
        return [
            *self.unread,
            f"{count:,} of {len(self.sample):,} test examples that were looked up are also among those it learned "
            "from, so the score may be better than on new data. If they are copies, remove them from the source.",
        ]

    def figure(self) -> Figure:
        if self.decoder.size > SAMPLED_WEIGHTS:
            return Figure()
        prompt = shown = self.sample[0][:100]
        if self.manifest.kind == "chat":
            messages = json.loads(self.sample[0])["messages"]
            prompt = messages[: [message["role"] for message in messages].index("assistant") or 1]
            shown = f"{prompt[-1]['content'][-1000:]}\n"
        with suppress(BadInput, Rejected):
            return Figure(writing=Writing(prompt=shown, continuation=self.decoder.write(prompt, SAMPLE_TOKENS, 0, 0)))
        return Figure()

    def judge(self, current: Version | None, tolerance: float) -> Decision:
        first = gate.against_baseline("loss", self.scores.loss, self.scores.untuned)
        if not first.promote or current is None:
            return first
        rival = self.scratch / f"version-{current.version}"
        self.bucket.download_folder(layout.version(self.name, current.version), rival)
        return gate.combined(first, self._against(current, rival, tolerance) or gate.incomparable(current.version))

    def _prove(self) -> None:
        found = list(islice(records(self.bucket, self.manifest, "test", self.scratch), self.scores.first_rows))
        rows = {name: np.array([row[name] for row in found], np.int32) for name in (IDS, SEGMENTS)}
        loss = float((self.decoder.nats(rows) * [row[WEIGHTS] for row in found]).sum(axis=1).mean())
        if not abs(loss - self.scores.first_loss) <= ROUNDING * max(self.scores.first_loss, 1):
            raise TpulineError(
                f"On the first test examples the export has a loss of {loss:.4g}, and the node had "
                f"{self.scores.first_loss:.4g}, so nothing is published. Train with train.precision: highest."
            )

    def _against(self, current: Version, folder: Path, tolerance: float) -> Decision | None:
        """By each example's nats in all, which do not depend on how a tokenizer cuts it."""
        trained = read_card(folder).manifest if (folder / CARD).exists() else None
        if not trained or (trained.kind, trained.task) != (self.manifest.kind, self.manifest.task):
            return None
        rival, warnings = Decoder(folder), list[str]()
        fair = ~(self.learned | self._learned_from(current.datasets, f"version {current.version}", warnings))
        texts = (text for text, counts in zip(self.sample, fair, strict=True) if counts)
        pairs = [
            (ours, theirs)
            for text in texts
            if (ours := self._whole(self.decoder, text)) and (theirs := self._whole(rival, text))
        ]
        if not pairs:
            return None
        if len(pairs) < min(gate.FEW_EXAMPLES, self.manifest.examples["test"]):
            warnings.append(
                f"The comparison with version {current.version} rests on {len(pairs)} of "
                f"{self.manifest.examples['test']:,} test examples. The others were learned from, or are too long."
            )
        new, old = zip(*pairs, strict=True)
        tokens, unchanged = np.mean([each.scored.sum() for each in new]), current.dataset == self.manifest.digest
        losses = self.decoder.total_nats(new) / tokens, rival.total_nats(old) / tokens
        decision = gate.against_current("loss", *losses, current.version, 0 if unchanged else tolerance)
        reason = decision.reason + " on unchanged data" * unchanged
        return Decision(decision.promote, reason, [*warnings, *decision.warnings])

    def _whole(self, decoder: Decoder, text: str) -> Example | None:
        """A passage that fills our window may take more of another model's tokens."""
        with suppress(Rejected):
            example = (decoder.tokenizer.conversation if self.manifest.kind == "chat" else decoder.tokenizer.passage)(
                text
            )
            if len(example.ids) <= min(decoder.snapshot.positions, 2 * (self.manifest.tokens or 0)):
                return example
        return None

    def _learned_from(self, datasets: Sequence[str], owner: str, warnings: list[str]) -> np.ndarray:
        learned = np.zeros(len(self.sample), bool)
        for name in datasets:
            try:
                learned |= self._learned(self.bucket.load(layout.manifest(name), Manifest))
            except (TpulineError, FileNotFoundError):
                warnings.append(
                    f"The data of {owner} cannot be read, so test examples that it learned from may have "
                    "counted for it."
                )
        return learned

    def _learned(self, manifest: Manifest) -> np.ndarray:
        """For each of the sample, whether that dataset's other splits hold most of it, wherever passages were cut."""

        def parts(text: str) -> list[str]:
            return [text] if manifest.kind == "chat" else SENTENCE.findall(text)

        sought = [parts(text) for text in self.sample]
        unseen = {part for each in sought for part in each}
        for split in ("train", "validation"):
            for text in self._texts(manifest, split):
                unseen.difference_update(parts(text))
        return np.array([2 * sum(part in unseen for part in each) < len(each) for each in sought])

    def _texts(self, manifest: Manifest, split: Split, rows: int | None = None) -> Iterator[str]:
        for row in islice(records(self.bucket, manifest, split, self.scratch), rows):
            yield from json.loads(row[TEXTS][0])
