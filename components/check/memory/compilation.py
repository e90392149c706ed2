"""What a compiler says of one step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Compilation:
    """Bytes are for one device. A program that failed with `needed` known was too large."""

    limit: int
    needed: int | None
    temporary: int | None = None
    allotted: int = 0
    """Arguments, results and temporaries together, as if none shared memory with another."""
    program: bytes = b""
    """An HloModuleProto, with the layouts that the compiler chose."""
    error: str | None = None
    estimated: bool = False

    @property
    def too_large(self) -> bool:
        return self.needed is not None and (bool(self.error) or self.needed > self.limit)

    @property
    def fits(self) -> bool:
        return self.needed is not None and not (self.error or self.too_large)
