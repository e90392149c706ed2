"""What the tasks that answer one column share. Such a task can also be a part of one with several targets."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tpuline.models.tasks.base import Arrays, Examples, Served, Task
from tpuline.models.tasks.scores import Scores
from tpuline.models.tasks.totals import Outcomes

if TYPE_CHECKING:
    import keras

    from tpuline.models.preprocessing.signatures import Forward, Reading, Signature

Answered = Iterable[tuple[Arrays, Arrays]]
"""The test split, batch by batch: its raw columns, and the export's outputs."""


class OneTarget(Task):
    def signatures(self, model: "keras.Model") -> dict[str, "Signature"]:
        from tpuline.models.preprocessing.signatures import Forward

        forward = Forward(model, self.spec, self.preprocessor)
        read = self.reading(forward)
        return forward.by_column(lambda raw: read(forward.outputs(forward.encode(raw)), raw), self.manifest.window)

    @abstractmethod
    def reading(self, forward: "Forward") -> "Reading": ...

    def score(self, served: Served, examples: Examples) -> Scores:
        batches = ((columns, served(self.asked(columns))) for columns, _ in examples.raw("test", self.scoring_batch))
        return self.score_answers(batches, examples.task)

    def outcomes(self, served: Served, columns: Arrays, added: np.ndarray) -> Outcomes:
        return self.outcomes_of(columns, served(self.asked(columns)))

    @abstractmethod
    def outcomes_of(self, columns: Arrays, outputs: Arrays) -> Outcomes: ...

    def asked(self, columns: Arrays) -> Arrays:
        """What the export is given of a batch of test examples."""
        return columns

    @abstractmethod
    def score_answers(self, batches: Answered, data: Task) -> Scores:
        """`data` is the task of the dataset that the batches come from."""


def row_weights(columns: Arrays, data: Task) -> np.ndarray:
    return columns[data.manifest.weight] if data.manifest.weight else np.ones(len(columns[data.target.name]))
