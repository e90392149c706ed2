"""A person's labelled files as examples for `tpuline evaluate`, a batch at a time."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data import dataset
from tpuline.data.categories import Categories, Unknown
from tpuline.data.decoding import explained, open_text, text_blocks
from tpuline.data.images.labels import LABEL
from tpuline.data.kinds.chat import FORMS, conversation_of
from tpuline.data.prediction.queries import read_queries
from tpuline.data.prediction.trained import ColumnReader
from tpuline.data.pretrained.template import Rejected
from tpuline.data.pretrained.tokenizer import Example, Tokenizer
from tpuline.data.rows.batch import folded
from tpuline.data.rows.files import FORMATS
from tpuline.data.series.calendar import spelled
from tpuline.data.sources import local_files
from tpuline.data.tfrecord.examples import compression
from tpuline.job.data import KINDS, Data, Splits
from tpuline.job.documents.card import Card
from tpuline.job.documents.manifest import SPLITS, Column, Manifest
from tpuline.job.errors import BadInput, suggest
from tpuline.models.tasks import task_of
from tpuline.models.tasks.base import Arrays
from tpuline.models.tasks.next_token import EXAMPLES
from tpuline.models.tasks.scores import NotComparable
from tpuline.serving.assessment import Labelled, stored_examples
from tpuline.serving.score import as_seen_by
from tpuline.trainer.input.pieces import cut
from tpuline.trainer.input.reader import Reader

PASSAGES = 32
"""A language model's layers are loaded once for so many."""
NOT_CARRIED_OVER = {"kind", "source", "labels", "split", "exclude", "key", "hashed", "groups", "separator", "engine"}


@dataclass
class LabelledFiles:
    """What one version takes of them."""

    model: Path
    card: Card
    source: Path
    by: Sequence[str]
    scratch: Path
    skipped: int = 0
    unknown: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The classes that the model lacks, by target."""
    unknown_values: Unknown = field(default_factory=Unknown)

    def __iter__(self) -> Iterator[Labelled]:
        manifest, self.files = self.card.manifest, local_files(str(self.source))[1]
        as_records = manifest.kind == "tfrecords" and compression(self.files[0]) is not None
        if manifest.task == "next_token":
            yield from self._tokens()
        elif as_records or not (manifest.window or manifest.image_shape):
            yield from filter(None, map(self._with_labels, self._rows()))
        else:
            yield from filter(None, map(self._with_labels, self._converted()))

    @property
    def warnings(self) -> list[str]:
        found = [f"{self.skipped:,} examples have no label or cannot be read, and are left out."] * bool(self.skipped)
        for target in self.card.manifest.targets:
            self.unknown_values.counts.pop(target, None)
        found += self.unknown_values.take()
        return found + [
            f"The model has no class {value[:40]!r} of '{target}', so its {count:,} examples count as wrong."
            for (target, value), count in self.unknown.most_common(5)
        ]

    def _rows(self) -> Iterator[Labelled]:
        manifest, task = self.card.manifest, task_of(self.card.manifest)
        wanted = [*self.card.inputs, *manifest.targets, *filter(None, [manifest.weight])]
        asked = {"manifest": manifest.model_copy(update={"features": wanted}), "inputs": dict.fromkeys(wanted, "")}
        try:
            # A call costs milliseconds whatever its size.
            for places, columns in read_queries(
                self.card.model_copy(update=asked), [self.source], 4 * task.scoring_batch, self.by, self.unknown_values
            ):
                by = {name: np.array([_spelt(place[name]) for place in places]) for name in self.by}
                yield Labelled(columns, np.ones(len(places)), by)
        except BadInput as error:
            raise BadInput(str(error).replace("--keep", "--by").replace("the model needs", "scoring needs")) from None

    def _converted(self) -> Iterator[Labelled]:
        """Through a dataset of its own, which is all one split."""
        bucket, trained = FolderBucket(self.scratch / "bucket"), self.card.manifest
        found = dataset.convert(self._settings(), bucket)
        self.skipped += found.skipped
        if trained.image_shape:
            if not found.target and LABEL in [column.name for column in found.columns]:  # Here, one folder is a class.
                found = found.model_copy(update={"target": LABEL, "task": "classification"})
            if len(found.targets) < len(trained.targets) and not self.card.noise_shape:
                raise BadInput(
                    f"{self.source} gives no labels. Give class folders, or a table of labels beside the images."
                )
            names = dict(zip([*found.features, *found.targets], [*trained.features, *trained.targets], strict=False))
        else:
            self._count_unknown(found)
            names, found = {}, self._as_seen(found)
        spelt = {folded(names.get(column.name, column.name)): column.name for column in found.columns}
        if absent := [name for name in self.by if folded(name) not in spelt or found.kind == "text"]:
            raise BadInput(f"--by: {self.source} has no column '{absent[0]}'. {suggest(absent[0], spelt.values())}")
        beside = {spelt[folded(name)]: name for name in self.by}
        with closing(Reader(bucket, found, self.scratch / "shards", beside=[*beside])) as reader:
            # Folders of images may name splits.
            for batch in chain.from_iterable(
                stored_examples(reader, split) for split in SPLITS if found.examples[split]
            ):
                columns = {names.get(name, name): values for name, values in batch.columns.items()}
                by = {beside[name]: _as_written(found.column(name), values) for name, values in batch.by.items()}
                yield Labelled(columns, batch.added, by)

    def _count_unknown(self, found: Manifest) -> None:
        inputs = {each.name: each for each in task_of(self.card.manifest).features if each.type == "category"}
        for column in (column for column in found.columns if column.name in inputs):
            reader = ColumnReader(inputs[column.name], self.unknown_values)
            for value, count in zip(column.vocabulary, column.counts, strict=True):
                reader.text(value, count)

    def _as_seen(self, found: Manifest) -> Manifest:
        try:
            return as_seen_by(self.card.manifest, found)
        except NotComparable as error:
            raise BadInput(f"{self.source}: {error} Give a file like the training data.") from None

    def _settings(self) -> Data:
        trained, source = self.card.manifest, str(self.source)
        kind = "images" if trained.image_shape else trained.kind
        own = self.card.data.as_set() if self.card.data and self.card.data.kind == kind else {}
        settings: dict[str, Any] = {key: own[key] for key in own.keys() & KINDS[kind].keys - NOT_CARRIED_OVER}
        if shape := trained.image_shape:
            settings = {"size": shape[:2], "channels": shape[2]}
            if self.source.suffix.lower() in FORMATS:
                numbers = [name for name in trained.targets if trained.column(name).type != "category"]
                settings |= {"labels": source, "target": trained.targets, "types": dict.fromkeys(numbers, "float")}
                source = str(self.source.parent)
        elif kind == "timeseries":
            features = [name for name in trained.features if name != trained.time]
            settings |= {"features": features, "target": trained.targets, "window": trained.window}
            settings |= {"time": trained.time} if trained.time and "time" not in settings else {}
        if "settled" in KINDS[kind].keys:
            names = {column.name: "image" if column.type == "image" else column.name for column in trained.columns}
            settings["settled"] = {names[each.name]: each.spelling for each in trained.columns if each.spelling}
        return Data(kind=kind, source=source, split=Splits(validation=0, test=0), **settings)

    def _with_labels(self, batch: Labelled) -> Labelled | None:
        """Without the rows that have none, and with classes spelt as the model knows them."""
        manifest, labelled = self.card.manifest, np.ones(len(batch.added), bool)
        if manifest.window or self.card.noise_shape:
            return batch
        for name in filter(None, [*manifest.targets, manifest.weight]):
            if manifest.column(name).type == "category":
                batch.columns[name] = self._respelt(name, batch.columns[name])
            values = batch.columns[name]
            labelled &= values != b"" if values.dtype == object else ~np.isnan(values)
        if manifest.weight:
            labelled &= batch.columns[manifest.weight] >= 0
        self.skipped += int((~labelled).sum())
        rows = np.flatnonzero(labelled)
        return Labelled(cut(batch.columns, rows), batch.added[rows], cut(batch.by, rows)) if len(rows) else None

    def _respelt(self, target: str, labels: np.ndarray) -> np.ndarray:
        classes, spelt = Categories(self.card.manifest.column(target)), {}
        for label, count in Counter(labels.tolist()).items():
            text = label.decode(errors="replace") if isinstance(label, bytes) else label
            spelt[label] = (text if (found := classes.find(text)) is None else found).encode()
            if found is None:
                self.unknown[target, text] += count
        return np.array([spelt[label] for label in labels], object)

    def _tokens(self) -> Iterator[Labelled]:
        tokenizer, window = Tokenizer(self.model), self.card.manifest.tokens or 0
        encoding = self.card.data.encoding if self.card.data else "utf-8"
        if self.card.manifest.kind == "chat":
            found = (each for file in self.files for each in self._conversations(file, encoding, tokenizer, window))
        elif self.by:
            raise BadInput("--by: a text has no columns. Remove it.")
        else:
            blocks = (block for file in self.files for block in text_blocks(file, str(file), encoding))
            found = ((example, {}) for example in tokenizer.passages(blocks, window))
        while some := list(islice(found, PASSAGES)):
            examples: Arrays = {EXAMPLES: np.fromiter((example for example, _ in some), object)}
            yield Labelled(
                examples, np.ones(len(some)), {name: np.array([by[name] for _, by in some]) for name in self.by}
            )

    def _conversations(
        self, file: Path, encoding: str, tokenizer: Tokenizer, window: int
    ) -> Iterator[tuple[Example, dict[str, str]]]:
        with explained(str(file), encoding), open_text(file, encoding) as lines:
            for number, line in ((number, line) for number, line in enumerate(lines, 1) if line.strip()):
                try:
                    example = tokenizer.conversation(conversation_of(line, None)[0]).cut(window)
                except (ValueError, RecursionError, Rejected) as error:
                    raise BadInput(f"{file}, line {number}: {error}. {FORMS}") from None
                self.skipped += not example.scored.any()
                if example.scored.any():
                    yield example, {name: _spelt(json.loads(line).get(name)) for name in self.by}


def _as_written(column: Column, values: np.ndarray) -> np.ndarray:
    return np.array(spelled(values, dated=True)) if column.type == "time" else values


def _spelt(cell: object) -> str:
    return "" if cell is None else str(cell).strip()
