"""What the launcher tells a rank. PreludeFor in heddle/launch/setup.cc writes it."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class Settings:
    rank: int  # Negative for a script that spawns its own ranks.
    ranks: int
    ranks_per_node: int
    has_virtual_local_rank: bool
    board: str  # The address of the job's shared memory.
    scratch: str  # A folder that all ranks share.
    is_module: bool
    needs_gpu: bool
    timeout: float  # 0 leaves each group its own.
    strict: bool
    checks: list[str]
    sharded: list[str]
    logs_calls: bool
    record: tuple[str, int, list[str], int] | None  # Folder, steps, patterns, and bytes at most.
    memory: int  # The bytes of each GPU, or 0.
    like: str  # A recording, or nothing.
