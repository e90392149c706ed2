"""A forecaster goes on from its best weights to the newest rows, which validation and the test held back."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from tpuline.job.data import Split
from tpuline.trainer.blocks import Prefetch
from tpuline.trainer.engine import Engine, Sizes, Weights
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.validation import Validation

LENGTH, MOST_STEPS = 0.1, 1000
"""A share of the run's steps. There is no checkpoint within them."""
REWIND = 0.65
"""The rate's schedule goes back to this share of the run, where the recipe's is at a third of its peak."""


@dataclass
class Refit:
    engine: Engine
    reader: Reader
    sizes: Sizes
    seed: int
    show_life: Callable[[], None]

    def through(self, split: Split, weights: Weights) -> Weights:
        """The weights, once they have learned the rows up to the split's end; unchanged if they then fit it worse."""
        if not (self.engine.validates and self.reader.examples(split)):
            return weights
        engine, run_steps = self.engine, self.sizes.steps or 1
        engine.rewind(weights, int(REWIND * run_steps))
        loss = Validation(engine, self.reader, self.sizes, Prefetch(engine), split)
        before = loss(self.show_life)
        self._train(split, run_steps, min(max(1, int(LENGTH * run_steps)), MOST_STEPS))
        with engine.evaluating():
            return engine.weights() if loss(self.show_life) < before else weights

    def _train(self, split: Split, first: int, steps: int) -> None:
        batch, size = self.sizes.batch, self.sizes.train_block
        feed = self.reader.recent(split, steps * batch, self.seed).training(batch, self.seed, share=self.engine.share)
        with closing(Prefetch(self.engine)(feed.take(size) for _ in range(0, steps, size))) as blocks:
            for done, block in zip(range(0, steps, size), blocks, strict=True):
                self.engine.train(block, 0, min(size, steps - done), first + done)
                self.show_life()
