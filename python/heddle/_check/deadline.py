"""The deadline of one call, which stands still while the function imports a module."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

COMPILERS = ("triton", "tilelang", "torch._dynamo", "numba", "cupy")
# An import may compile an extension.
IMPORT_SECONDS = 900.0
# The stack is printed just before the deadline, while the judge still listens.
SHARE_BEFORE_STACK = 0.9
# The delays that faulthandler takes.
SHORTEST_DELAY, LONGEST_DELAY = 1e-3, 1e6


class Deadline:
    def __init__(
        self, tell: Callable[[float], None], seconds: float, to_compile: float, shows_stack: bool
    ) -> None:
        """`tell` gives heddle the seconds left. A compiler, once loaded, adds `to_compile`."""
        self._tell, self._shows_stack = tell, shows_stack
        self._left, self._to_compile, self._to_import = seconds, to_compile, IMPORT_SECONDS
        self._since = time.monotonic()
        self._is_importing = False

    def _lap(self) -> float:
        last, self._since = self._since, time.monotonic()
        return self._since - last

    def _set(self, seconds: float) -> None:
        self._tell(seconds)
        if self._shows_stack:  # It tells a slow compiler from a kernel that hangs.
            faulthandler.dump_traceback_later(
                min(max(SHARE_BEFORE_STACK * seconds, SHORTEST_DELAY), LONGEST_DELAY), file=2
            )

    def _resume(self) -> None:
        if any(name in sys.modules for name in COMPILERS):
            self._left, self._to_compile = self._left + self._to_compile, 0
        self._set(self._left)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        # Python calls this for each module that is not loaded yet, however it is imported.
        machinery: Any = importlib.import_module("importlib._bootstrap")
        load, thread = machinery._find_and_load, threading.current_thread()

        def load_off_the_clock(*arguments: Any) -> Any:
            is_timed = threading.current_thread() is thread and self._left > 0
            if self._is_importing or not is_timed or self._to_import <= 0:
                return load(*arguments)
            self._is_importing = True
            self._left -= self._lap()
            self._set(self._to_import)
            try:
                return load(*arguments)
            finally:
                self._is_importing = False
                self._to_import -= self._lap()
                self._resume()

        self._resume()
        try:
            with mock.patch.object(machinery, "_find_and_load", load_off_the_clock):
                yield
        finally:
            if self._shows_stack:
                faulthandler.cancel_dump_traceback_later()


@contextlib.contextmanager
def interrupted_after(seconds: float) -> Iterator[None]:
    """Ends a loop in Python with an exception, which costs far less than a new worker."""

    def interrupt(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
