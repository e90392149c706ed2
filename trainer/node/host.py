"""One machine of a node."""

import argparse
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Host:
    node: str
    worker: int
    addresses: tuple[str, ...]
    """Of every host in the slice, by worker number."""
    stand_in: int | None
    """None where there is a TPU. Otherwise the number of virtual devices, or 0 for the devices at hand."""

    @classmethod
    def of(cls, options: argparse.Namespace) -> "Host":
        return cls(options.node, options.worker, tuple(options.hosts.split(",")), options.stand_in)

    @property
    def in_slice(self) -> bool:
        return len(self.addresses) > 1

    @property
    def poll_seconds(self) -> float:
        """The pause between looks at the bucket. A stand-in's looks cost nothing, and someone is waiting."""
        return 1.0 if self.stand_in is None else 0.1


def host_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--bucket", required=True)
    parser.add_argument("--node", required=True)
    parser.add_argument("--work", required=True, type=Path, help="a folder for this host alone")
    parser.add_argument("--worker", type=int, default=0, help="this host's place in the slice")
    parser.add_argument("--hosts", default="127.0.0.1", help="every host's address, with commas between")
    parser.add_argument("--stand-in", type=int, help="there is no TPU: use so many virtual devices, or 0 for any")
    return parser
