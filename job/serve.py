"""The job file's `serve` section."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from tpuline.job.base import Section

MEMORY_GB = {1: (4, 4), 2: (4, 8), 4: (4, 16), 6: (4, 24), 8: (4, 32)}
"""By CPUs, the least that the server needs and the most that Cloud Run gives."""
CALLER = re.compile(r"(user|group|serviceAccount):[^\s@]+@[^\s@]+|domain:[\w.-]+")


class Serve(Section):
    max_instances: int = Field(3, ge=1, le=1000)
    """The most instances that run at once. With no requests, none runs."""
    cpus: Literal[1, 2, 4, 6, 8] = 2
    """How many CPUs each instance has."""
    memory_gb: int | None = None
    """How much memory each instance has. By default, 4 for each CPU."""
    callers: list[str] = []
    """Who may call the endpoint: `user:`, `group:` or `serviceAccount:` with an address, or `domain:` with a domain."""

    @property
    def memory(self) -> int:
        return self.memory_gb or MEMORY_GB[self.cpus][1]

    @field_validator("callers")
    @classmethod
    def _named_callers(cls, callers: list[str]) -> list[str]:
        if bad := [caller for caller in callers if not CALLER.fullmatch(caller)]:
            raise ValueError(
                f"'{bad[0]}' names nobody, and the endpoint is private: "
                "write user:, group: or serviceAccount: and an address, or domain: and a domain"
            )
        return callers

    @model_validator(mode="after")
    def _memory_suits_the_cpus(self) -> Self:
        least, most = MEMORY_GB[self.cpus]
        if not least <= self.memory <= most:
            raise ValueError(f"with {self.cpus} cpus, memory_gb must be from {least} to {most}: change either")
        return self
