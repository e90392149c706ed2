"""What every step is given: the bucket, the plan and the run's record."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from tpuline.cloud.bucket import Bucket
from tpuline.job import layout
from tpuline.job.manifest import Manifest
from tpuline.job.plan import Plan
from tpuline.job.record import Record
from tpuline.job.site import Site


@dataclass
class Run:
    bucket: Bucket
    id: str
    execution: str
    """This pass through the pipeline. Like `id`, it is a valid label value."""
    plan_digest: str

    @cached_property
    def plan(self) -> Plan:
        return self.bucket.load(layout.plan(self.plan_digest), Plan)

    @cached_property
    def site(self) -> Site:
        return self.bucket.load(layout.SITE, Site)

    def record(self) -> Record:
        return self.bucket.load(layout.record(self.id), Record)

    def manifest(self) -> Manifest:
        return self.bucket.load(layout.manifest(str(self.record().dataset)), Manifest)

    def update(self, change: Callable[[Record], object]) -> Record:
        """Change the record, unless another execution has taken the run over."""
        return self.bucket.update(layout.record(self.id), Record, lambda record: self.owns(record) and change(record))

    def owns(self, record: Record) -> bool:
        return record.execution in (None, self.execution) and self.execution not in record.superseded

    def note(self, **fields: object) -> Record:
        """Set fields of the record."""

        def assign(record: Record) -> None:
            for name, value in fields.items():
                setattr(record, name, value)

        return self.update(assign)
