"""What `check` found."""

from typing import Literal

from tpuline.job.base import Part, Stored
from tpuline.job.problem import Problem
from tpuline.job.sweep import Settings, described


class Tensor(Part):
    where: str
    shape: str
    bytes: int
    padded_bytes: int
    """As the TPU lays it out, in whole tiles."""


class StepCost(Part):
    """One replica's step, with each loop's body counted as often as it runs."""

    flops: float = 0
    """Of matrix products and convolutions."""
    products: int = 0
    product_bytes: int = 0
    """What those read and write."""
    state_bytes: int = 0
    """The weights and the optimizer's state."""


class InputCost(Part):
    """Seconds of this machine's CPU to read one example, with nothing kept in memory."""

    serial: float
    parallel: float
    """The part that more cores would share."""
    examples_a_row: float
    """A text has far fewer windows than characters."""


class Disk(Part):
    """What a pretrained model needs, with the system."""

    node_gb: int
    step_gb: int


class Verdict(Stored):
    ok: bool
    problems: list[Problem] = []
    warnings: list[Problem] = []
    tpu: str = ""
    """The type that was checked for, a GPU or CPU machine's too."""
    device: str = "TPU"
    batch_size: int = 0
    """Over all replicas, like `largest_batch`."""
    compiler: str | None = None
    """The TPU compiler that gave its word. None where none did, or the step did not get that far."""
    estimated: bool = False
    """No TPU compiler counted the memory, so every figure of it but `state_bytes` is an estimate."""
    state_bytes: int | None = None
    """The weights, the optimizer's state and one batch on each core: exact, and with no padding."""
    hbm_bytes: int | None = None
    """Memory that the step needs on each core."""
    hbm_limit: int | None = None
    shard: Literal["none", "weights"] | None = None
    """On JAX, `none` or `weights`: what `train.shard` came to."""
    fits_on: list[str] = []
    """When the step does not fit: the cheapest types on which it does."""
    temporary_bytes: int | None = None
    largest_batch: int | None = None
    """Sought when the step does not fit, or on request. 0: no batch fits."""
    largest_settings: Settings = {}
    """Of a sweep's space, where they differ from the job's own. They were compiled too."""
    largest_hbm_bytes: int | None = None
    tensors: list[Tensor] = []
    """The largest, on each core: at `batch_size` or, if that is refused, at `largest_batch`."""
    work: StepCost | None = None
    input: InputCost | None = None
    disk: Disk | None = None
    unproven: list[str] = []
    seconds: float = 0
    """What the check took when it was made, beyond its imports."""
    cached: bool = False
    crashed: bool = False
    """One of the check's processes died. The cause may be this machine, so such a verdict is not kept."""

    @property
    def unit(self) -> str:
        return "core" if self.device == "TPU" else "device"

    @property
    def too_large(self) -> bool:
        return bool(self.hbm_bytes and self.hbm_limit and self.hbm_bytes > self.hbm_limit)

    @property
    def summary(self) -> str:
        if not self.ok:
            return f"refused for {self.tpu}"
        does = "compiles" if self.compiler else "lowers to XLA" if self.device == "TPU" else "builds and traces"
        passed = f"{does} for {self.tpu}{', with the weights sharded' * (self.shard == 'weights')}"
        if self.hbm_bytes is None or self.hbm_limit is None:
            return f"{passed}; its memory is not known"
        memory = f"{self._amount(self.hbm_bytes)} of {size(self.hbm_limit)} on each {self.unit}"
        return f"{passed}; {'may not fit, at ' * self.too_large}{memory}"

    def _amount(self, count: int) -> str:
        return f"{'an estimated ' * self.estimated}{size(count)}"

    def __str__(self) -> str:
        lines = [f"At a batch of {self.batch_size:,}: {self.summary}."]
        if self.largest_settings:
            needs = f": {self._amount(self.largest_hbm_bytes)} on each {self.unit}" if self.largest_hbm_bytes else ""
            lines.append(f"The sweep's largest settings were tried too ({described(self.largest_settings)}){needs}.")
        for title, found in (("Problem", self.problems), ("Warning", self.warnings)):
            for problem in found:
                lines += ["", f"{title}: {problem.where}", f"  why: {problem.why}", f"  fix: {problem.fix}"]
        the = "By the estimate, the" if self.estimated else "The"
        if self.largest_batch:
            lines += ["", f"{the} largest batch that fits is {self.largest_batch:,}."]
        if self.tensors:
            batch = (not self.ok and self.largest_batch) or self.batch_size
            lines += ["", f"{the} largest tensors on each {self.unit}, at a batch of {batch:,}:"]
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
