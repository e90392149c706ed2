"""What `check` found."""

from tpuline.job.base import Part, Stored
from tpuline.job.errors import TpulineError


class Problem(Part):
    where: str
    why: str
    fix: str


class Refusal(TpulineError):
    """A TPU cannot take the model."""

    @property
    def problems(self) -> list[Problem]:
        return self.args[0]

    def __str__(self) -> str:
        lines = [f"  {problem.where}: {problem.why} Fix: {problem.fix}" for problem in self.problems]
        return "\n".join(["The check refused the model, so nothing was rented.", *lines])


class Tensor(Part):
    where: str
    shape: str
    bytes: int
    padded_bytes: int
    """As the TPU lays it out, in whole tiles."""


class Work(Part):
    """One replica's step, with each loop's body counted as often as it runs."""

    flops: float = 0
    """Of matrix products and convolutions."""
    products: int = 0
    product_bytes: int = 0
    """What those read and write."""
    state_bytes: int = 0
    """The weights and the optimizer's state."""


class Verdict(Stored):
    ok: bool
    problems: list[Problem] = []
    warnings: list[Problem] = []
    tpu: str = ""
    batch_size: int = 0
    """Over all replicas, like `largest_batch`."""
    compiler: str | None = None
    """The TPU compiler that gave its word. None where the step was only lowered to XLA, or did not get that far."""
    hbm_bytes: int | None = None
    """Memory that the step needs on each core."""
    hbm_limit: int | None = None
    temporary_bytes: int | None = None
    largest_batch: int | None = None
    """Sought when the step does not fit, or on request. 0: no batch fits."""
    tensors: list[Tensor] = []
    """The largest, on each core: at `batch_size` or, if that does not fit, at `largest_batch`."""
    work: Work | None = None
    unproven: list[str] = []
    seconds: float = 0
    """What the check took when it was made, beyond its imports."""
    cached: bool = False
    crashed: bool = False
    """The check's process died. The cause may be this machine, so such a verdict is not kept."""

    @property
    def summary(self) -> str:
        if not self.ok:
            return f"refused for {self.tpu}"
        if self.hbm_bytes is None or self.hbm_limit is None:
            return f"lowers to XLA; not compiled for {self.tpu}, since libtpu is not installed"
        return f"compiles for {self.tpu}; {size(self.hbm_bytes)} of {size(self.hbm_limit)} on each core"

    def __str__(self) -> str:
        lines = [f"At a batch of {self.batch_size:,}: {self.summary}."]
        for title, found in (("Problem", self.problems), ("Warning", self.warnings)):
            for problem in found:
                lines += ["", f"{title}: {problem.where}", f"  why: {problem.why}", f"  fix: {problem.fix}"]
        if self.largest_batch:
            lines += ["", f"The largest batch that fits is {self.largest_batch:,}."]
        if self.tensors:
            batch = (not self.ok and self.largest_batch) or self.batch_size
            lines += ["", f"The largest tensors on each core, at a batch of {batch:,}:"]
            lines += [f"  {size(each.padded_bytes):>10}  {each.shape}  {each.where}" for each in self.tensors]
        if self.unproven:
            lines += ["", "Not proven:", *(f"  - {line}" for line in self.unproven)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        """As a notebook shows it."""
        return str(self)


def size(count: float) -> str:
    unit, scale = ("GiB", 2**30) if count >= 2**30 else ("MiB", 2**20) if count >= 2**20 else ("KiB", 2**10)
    return f"{count / scale:,.{2 if unit == 'GiB' else 1}f} {unit}"
