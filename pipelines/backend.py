"""What a place that runs the pipeline must do."""

from typing import Protocol


class Backend(Protocol):
    def submit(self, parameters: dict[str, str]) -> str:
        """Start the pipeline, and return a handle that any later process can use."""

    def running(self, handle: str) -> bool: ...

    def cancel(self, handle: str) -> None:
        """Ask the pipeline to stop. Its exit handler may never run."""
