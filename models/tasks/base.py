"""What every task answers, and the answers that most share.

A task is asked before TensorFlow is loaded, so its methods import that themselves.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from tpuline.data.categories import Unknown
from tpuline.job.documents.card import Card
from tpuline.job.documents.manifest import Column, Manifest, Split
from tpuline.job.errors import BadInput, suggest
from tpuline.job.metrics import kind_of
from tpuline.job.schema import Job
from tpuline.job.training import ClassWeight
from tpuline.models.spec import INPUT, Field, Spec, named_field, width
from tpuline.models.tasks.scores import Scores
from tpuline.models.tasks.totals import Outcomes

if TYPE_CHECKING:
    import keras

    from tpuline.data.prediction.queries import Queries
    from tpuline.models.preprocessing.preprocess import Preprocessor
    from tpuline.models.preprocessing.signatures import Signature

Arrays = dict[str, np.ndarray]
Answer = dict[str, Any]

SCORED_VALUES = 2**16
"""About how many input values are scored in one call."""


class Served(Protocol):
    """An export, loaded. It takes raw values by column."""

    def __call__(self, columns: Mapping[str, object], signature: str = "serving_default") -> Arrays: ...


class Examples(Protocol):
    """A dataset, opened for scoring."""

    task: "Task"

    def raw(self, split: Split, batch_size: int) -> Iterator[tuple[Arrays, np.ndarray]]: ...

    def inputs(self, split: Split, batch_size: int) -> Iterator[np.ndarray]: ...

    def sample(self, count: int) -> np.ndarray: ...


@dataclass(frozen=True)
class Request:
    """The arguments of `tpuline predict`."""

    files: Sequence[Path]
    prompt: str | None
    length: int
    temperature: float
    seed: int
    count: int
    out: Path
    keep: Sequence[str] = ()
    unknown: Unknown = field(default_factory=Unknown)
    """Filled as the files are read."""

    def check_for_writing(self) -> None:
        """Raises BadInput unless a model that writes text can act on it."""
        if self.files and self.prompt is not None:
            raise BadInput("--prompt takes the place of files. Give one or the other.")
        if math.isnan(self.temperature):
            raise BadInput("--temperature must be a number, such as 0.8.")

    def read_prompt(self) -> str:
        """The prompt, or else the files' text."""
        from tpuline.data.prediction.inputs import read_text

        # A shell can pass bytes that are not UTF-8.
        return (self.prompt or "".join(map(read_text, self.files))).encode(errors="replace").decode()


class Task(ABC):
    name: ClassVar[str]
    """As a manifest stores it."""
    options: ClassVar[tuple[str, ...]] = ("out", "keep")
    """The fields of a Request, beside its files, that `predict` acts on."""

    def __init__(self, manifest: Manifest, noise_shape: tuple[int, ...] | None = None) -> None:
        self.manifest, self.noise_shape = manifest, noise_shape

    def fits(self) -> bool:
        return self.manifest.task == self.name

    def check(self, job: Job) -> None:
        """Raises BadInput if the job asks for what this data cannot give."""
        if unlearned := [name for name in self.manifest.targets if name not in self.learned]:
            raise BadInput(f"data.target: a model of this data predicts one column. Remove '{unlearned[0]}'.")
        if (metric := job.gate.metric) and metric not in self.metrics:
            raise BadInput(f"gate.metric: this data is not scored by '{metric}'. {suggest(metric, self.metrics)}")
        if self.manifest.named and self.manifest.image_shape:
            raise BadInput("model: an image is one input, with no name. Use the recipe cnn, or remove model.inputs.")
        if wanted := job.train.class_weight:
            self._check_class_weight(wanted)

    def _check_class_weight(self, wanted: ClassWeight) -> None:
        classes = [value for name in self.class_weights(wanted) for value in self.manifest.column(name).vocabulary]
        if not classes:
            raise BadInput("train.class_weight: the target has no classes. Remove it, or weigh rows with data.weight.")
        if isinstance(wanted, dict) and (unknown := sorted(wanted.keys() - classes)):
            raise BadInput(f"train.class_weight: there is no class '{unknown[0]}'. {suggest(unknown[0], classes)}")

    def judged_by(self, job: Job) -> str:
        """Class weights give up accuracy and true probabilities on purpose, and keep the ranking."""
        rankings = [metric for metric in self.metrics if job.train.class_weight and kind_of(metric) == "auc"]
        return job.gate.metric or [*rankings, *self.metrics][0]

    @property
    def metrics(self) -> list[str]:
        """Those of its Scores by which the gate can judge. Unless the job chooses, it is the first."""
        return ["loss"]

    # Training.

    @property
    def features(self) -> list[Column]:
        """The columns that reach the model. Where there is an image, it alone does."""
        columns = self.manifest.columns_named(self.manifest.features)
        return [column for column in columns if column.type == "image"][:1] or columns

    @property
    def target(self) -> Column:
        return self.manifest.column(str(self.manifest.target))

    @property
    def learned(self) -> list[str]:
        """The columns that the model predicts."""
        return [*self.spec.targets]

    @cached_property
    def spec(self) -> Spec:
        return Spec(
            self.input_fields(),
            self.target_fields(),
            self.manifest.task,
            self.objective,
            self.manifest.pretrained,
            parent=self.manifest.parent,
            named=self.manifest.named is True,
            joined=self._named_fields if self.manifest.named == "joined" else {},
            weighted=bool(self.manifest.weight),
        )

    @cached_property
    def preprocessor(self) -> "Preprocessor":
        from tpuline.models.preprocessing.preprocess import Preprocessor, Tokenised

        kind = Tokenised if self.manifest.tokens else Preprocessor
        targets = [self.manifest.column(name) for name in self.manifest.targets]
        return kind(self.features, targets, self.manifest.image_shape, self.manifest.named)

    def input_fields(self) -> dict[str, Field]:
        if self.manifest.tokens:
            tokens = Field((self.manifest.tokens,), "int32")
            return {"input_ids": tokens, "attention_mask": replace(tokens, counts=self.manifest.text_lengths)}
        if self.manifest.image_shape:
            return {INPUT: Field(self.manifest.image_shape, pixels=True)}
        if self.manifest.named == "joined":
            return {INPUT: Field((sum(math.prod(each.shape) for each in self._named_fields.values()),))}
        if self.manifest.named:
            return self._named_fields
        window = (self.manifest.window,) if self.manifest.window else ()
        return {INPUT: Field((*window, sum(map(width, self.features))))}

    @cached_property
    def _named_fields(self) -> dict[str, Field]:
        return {column.name: named_field(column) for column in self.features}

    def input_blocks(self) -> list[int]:
        """The widths of the columns that lie side by side in the input, if it holds one-hot vectors."""
        if (
            self.manifest.named
            or self.manifest.pretrained
            or all(column.type != "category" for column in self.features)
        ):
            return []
        return [width(column) // column.length for column in self.features for _ in range(column.length)]

    @abstractmethod
    def target_fields(self) -> dict[str, Field]: ...

    @abstractmethod
    def targets(self, encoded: Arrays, truth: Any) -> Arrays:
        """As the model learns them, from what the preprocessor made of a batch. A window has one row more."""

    @abstractmethod
    def objective(self) -> dict[str, Any]: ...

    def class_weights(self, wanted: ClassWeight) -> Arrays:
        """For each target with classes, a weight for each class. The training rows' mean is 1."""
        return {}

    # The finished model.

    @abstractmethod
    def signatures(self, model: "keras.Model") -> dict[str, "Signature"]:
        """By name. TensorFlow Serving calls `serving_default` unless told otherwise."""

    def exported(self, model: "keras.Model") -> "keras.Model":
        """The part of the model that the export keeps."""
        return model

    def output_files(self, model: "keras.Model", seed: int) -> dict[str, bytes]:
        """What the run's output folder gets."""
        return {}

    @abstractmethod
    def score(self, served: Served, examples: Examples) -> Scores:
        """On the test split of a dataset that need not be the model's own, beside a baseline that takes no training."""

    @abstractmethod
    def outcomes(self, served: Any, columns: Arrays, added: np.ndarray) -> Outcomes:
        """For one batch of labelled examples, as `Examples.raw` gives them. They add up to what `score` gives."""

    @property
    def shuffled(self) -> list[str]:
        """The inputs whose importance can be measured. An image or a text is all that its model has."""
        lone = len(self.features) == 1 and self.features[0].type in ("image", "text")
        return [] if lone or self.manifest.task == "next_token" else [column.name for column in self.features]

    @property
    def scoring_batch(self) -> int:
        return min(1024, max(8, SCORED_VALUES // sum(math.prod(each.shape) for each in self.spec.inputs.values())))

    def predict(self, load: Callable[[], Served], card: Card, request: Request) -> Answer:
        """What `tpuline predict --json` prints. Its `predictions` may come lazily, and `--out` streams them."""
        target = self.manifest.targets if self.manifest.further_targets else self.manifest.target
        return {"target": target, "predictions": self._answered(load, card, request)}

    def _answered(self, load: Callable[[], Served], card: Card, request: Request) -> Iterator[Answer]:
        served = None
        for places, columns in self.queries(card, request):
            served = served or load()  # It is slow, so a bad file is found first.
            answers = self.answers(served(columns))
            for name in places[0].keys() & answers[0].keys():  # A kept column makes way for the answer's.
                for place in places:
                    place[f"input_{name}"] = place.pop(name)
            yield from map(or_, places, answers)

    def queries(self, card: Card, request: Request) -> Iterator["Queries"]:
        """The files' examples in batches, with a place for each answer."""
        from tpuline.data.prediction.queries import read_queries

        # A call costs milliseconds whatever its size.
        return read_queries(card, request.files, 4 * self.scoring_batch, request.keep, request.unknown)

    def answers(self, outputs: Arrays) -> list[Answer]:
        """One for each row of the export's outputs."""
        return [{"prediction": value} for value in outputs["prediction"].tolist()]
