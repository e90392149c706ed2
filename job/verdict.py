"""What `check` found."""

from tpuline.job.base import Part, Stored


class Problem(Part):
    where: str
    why: str
    fix: str


class Verdict(Stored):
    ok: bool
    problems: list[Problem] = []
    warnings: list[Problem] = []
    hbm_bytes: int | None = None
    """Memory that the step needs on each core."""

    @property
    def summary(self) -> str:
        return "compiles" if self.ok else "refused"
