"""Calls that run in order, as those of one of NCCL's communicators do."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from typing import Any

Work = Any  # That of work.py, which imports this module.

# NCCL was measured to take 8 MiB before the receiver had come, and to hang on this much.
BYTES_THAT_HANG = 32 << 20


class Lane:
    """Neighbouring calls with an equal `turn` run together. The lock of PendingCalls guards it."""

    def __init__(self, *, is_nccl: bool = False, is_stream: bool = False) -> None:
        self.is_nccl = is_nccl
        self.is_stream = is_stream  # A wait for a call orders the earlier ones too.
        self.running: dict[int, Work] = {}  # By serial number, as is `releases`.
        self.held: collections.deque[Work] = collections.deque()
        self.buffered: list[int] = []  # The sizes of calls that have ended without a partner.
        # For each call that nothing has ordered yet, what gives its buffers back to the script.
        self.releases: dict[int, Callable[[], None]] = {}

    def first(self) -> Work | None:
        return next(iter(self.running.values()), None)

    def is_free_for(self, turn: object) -> bool:
        first = self.first()
        return not self.held and (first is None or first.turn == turn)

    def take_next_turn(self) -> list[Work]:
        """The held calls that may start now."""
        freed: list[Work] = []
        if not self.running:
            while self.held and (not freed or self.held[0].turn == freed[0].turn):
                freed.append(self.held.popleft())
        return freed

    def can_buffer(self, size: int) -> bool:
        return self.is_nccl and sum(self.buffered) + size < BYTES_THAT_HANG

    def release(self, serial: int) -> None:
        if release := self.releases.pop(serial, None):
            release()

    def release_through(self, serial: float = math.inf) -> None:
        while (oldest := next(iter(self.releases), None)) is not None and oldest <= serial:
            self.release(oldest)
