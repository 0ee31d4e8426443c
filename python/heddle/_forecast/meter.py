"""What a rank's memory and work are read from: a real GPU, or a dry run on the stand-in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol


class Origin(NamedTuple):
    """Of an allocation."""

    site: str
    is_for_communication: bool


class Change(NamedTuple):
    """An allocation, or without an origin the release of one."""

    when: int
    address: int
    size: int = 0
    origin: Origin | None = None


class Meter(Protocol):
    has_run_out: bool
    timed_steps: int  # To run once the memory is known, with nothing else watched.

    def now(self) -> int:
        """On the clock of `changes`."""

    def changes(self) -> Iterator[Change]:
        """All since the start, in order. None is noted afterwards."""

    def mark(self, stream: Any) -> Any:
        """The present end of the stream's work."""

    def work_between(self) -> Callable[[Any, Any], list[list[Any]]]:
        """Once the rank has stopped, this gives the trace's entries for the work between marks."""
