"""This process as a rank of `heddle launch`, with its channel to the launcher."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import threading
from typing import NoReturn

from heddle import _frames, _wire
from heddle._backend.job import Job


class Rank(Job):
    has_launcher = True
    has_real_gpu = False

    def __init__(self, channel: int, board: str, rank: int, stack_file: str, strict: bool) -> None:
        self._channel = socket.socket(fileno=channel)
        self._channel.set_inheritable(False)
        self._sending = threading.Lock()
        self.failure = ""  # How the script failed, once it has.
        self.on_join = lambda: self.send("joined")
        super().__init__(board, int(os.environ["WORLD_SIZE"]), rank, stack_file, strict)

    def send(self, *fields: object) -> None:
        """The messages are listed in heddle/launch/launch.cc."""
        with self._sending, contextlib.suppress(OSError):
            _wire.send(self._channel, *fields)

    def report_value(
        self,
        topic: str,
        ranks: int,
        kind: str,
        headline: str,
        value: str,
        *,
        is_always_fault: bool = False,
    ) -> None:
        """The launcher compares it with what up to `ranks` ranks report on the same topic."""
        site = _frames.current_site()
        self.send("sample", topic, ranks, kind, headline, value, site, int(is_always_fault))

    def warn(self, message: bytes, packed: bytes) -> None:
        self.send("warning", packed)

    def stop(self, fault: str) -> NoReturn:
        """The launcher reports the fault, once, and ends every rank."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        while True:
            signal.pause()

    def refuse(self, reason: str) -> NoReturn:
        """Ends the job with status 2."""
        self.send("refuse", reason)
        self.stop(reason)
