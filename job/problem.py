"""What is wrong with a job or its model: where, why, and the fix."""

from pydantic import Field

from tpuline.job.base import Part
from tpuline.job.errors import TpulineError


class Problem(Part):
    where: str
    why: str
    fix: str
    too_large: bool = Field(default=False, exclude_if=lambda too_large: not too_large)
    """Its cause is a lack of memory."""

    def __str__(self) -> str:
        return f"{self.where}: {self.why} {self.fix}"


class Refusal(TpulineError):
    """A TPU cannot take the model, or the model would mislead."""

    @property
    def problems(self) -> list[Problem]:
        return self.args[0]

    def __str__(self) -> str:
        lines = [f"  {problem.where}: {problem.why} Fix: {problem.fix}" for problem in self.problems]
        return "\n".join(["The check refused the model, so nothing was rented.", *lines])
