"""One machine of a node."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    node: str
    worker: int
    addresses: tuple[str, ...]
    """Of every host in the slice, by worker number."""
    stand_in: int | None
    """None where there is a TPU. Otherwise the number of virtual devices, or 0 for the devices at hand."""

    @property
    def in_slice(self) -> bool:
        return len(self.addresses) > 1
