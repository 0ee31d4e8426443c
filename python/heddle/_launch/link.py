"""A process's channel to the launcher. The messages are listed in heddle/launch/launch.cc."""

from __future__ import annotations

import contextlib
import signal
import socket
import sys
import threading
from typing import NoReturn

from heddle import _wire


def await_launcher() -> NoReturn:
    """The launcher reports why, once, and ends every process."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    while True:
        signal.pause()


class Link:
    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        channel.set_inheritable(False)
        self._sending = threading.Lock()

    def send(self, *fields: object) -> None:
        with self._sending, contextlib.suppress(OSError):
            _wire.send(self.channel, *fields)

    def refuse(self, reason: str) -> NoReturn:
        """Ends the job with status 2."""
        self.send("refuse", reason)
        await_launcher()
