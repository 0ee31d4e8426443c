"""The functions of python/native/rank.cc, and this process's place in its job."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import os
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_int64, c_void_p
from typing import Any, NoReturn

from heddle import _frames
from heddle._errors import Error

JOB_HAS_FAULT = -2
Warn = ctypes.CFUNCTYPE(None, c_char_p, c_void_p, c_int64)
SIGNATURES: dict[str, list[Any]] = {
    "await": [c_int64, c_double],
    "close_gpu_memory": [c_int64],
    "epoch": [],
    "is_first_to_tell": [c_char_p],
    "join": [c_char_p, c_char_p, c_void_p, c_int64],
    "leave": [c_int64, c_char_p, c_char_p],
    "next_ready": [c_double],
    "open_gpu_memory": [c_char_p, c_int64],
    "post": [c_char_p, c_char_p, c_char_p, c_char_p],
    "report_stall": [c_double, c_int64],
    "review": [c_void_p, c_int64, c_int64, c_int64],
    "shares_gpus": [],
    "stack_signal": [],
    "start": [c_char_p, c_int64, c_int64, c_int64, c_int64, c_char_p, Warn],
}


class JobFault(Error, RuntimeError):
    """The ranks disagree, or wait for what cannot come."""


@functools.cache
def library() -> ctypes.CDLL:
    package = os.path.dirname(os.path.dirname(__file__))
    loaded = ctypes.CDLL(os.path.join(package, "libheddle_rank.so"))
    for name, arguments in SIGNATURES.items():
        function = getattr(loaded, f"heddle_{name}")
        function.argtypes, function.restype = arguments, c_int64
    loaded.heddle_text.restype = c_char_p
    return loaded


class Job:
    """As under torchrun. The launcher's ranks are a subclass, which tells the launcher instead."""

    current: Job | None = None

    has_launcher = False
    timeout = 0.0  # Unless 0, it replaces the groups' own.
    checks_finite = False
    on_call: Callable[..., None] | None = None
    on_join: Callable[[], None] | None = None
    on_reduction: Callable[[], None] | None = None

    def __init__(self, board: str, ranks: int, rank: int, stack_file: str, strict: bool) -> None:
        self.ranks, self.rank = ranks, rank
        self.pid = os.getpid()
        self.has_sent_messages = False
        self.native = library()
        self._stack = os.open(stack_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.register(self.native.heddle_stack_signal(), self._stack)
        if self.has_launcher:
            faulthandler.enable(self._stack)
        self._warn = Warn(
            lambda text, packed, size: self.warn(text, ctypes.string_at(packed, size))
        )
        settings = strict, self.has_launcher, os.fsencode(stack_file), self._warn
        self.check(self.native.heddle_start(board.encode(), ranks, rank, *settings))
        self.board = self.native.heddle_text().decode()
        Job.current = self

    def check(self, result: int) -> int:
        if result >= 0:
            return result
        reason = self.native.heddle_text().decode(errors="replace")
        if result == JOB_HAS_FAULT:
            self.stop(reason)
        raise RuntimeError(f"heddle: {reason}")

    def is_first_to_tell(self, topic: str) -> bool:
        return bool(self.native.heddle_is_first_to_tell(topic.encode(errors="replace")))

    def stop(self, fault: str) -> NoReturn:
        raise JobFault(fault if self.is_first_to_tell("fault") else fault.partition("\n")[0])

    def warn(self, message: bytes, packed: bytes) -> None:
        with contextlib.suppress(OSError):
            print("heddle: warning:", message.decode(errors="replace"), file=sys.stderr)

    def leave(self, error: BaseException | None) -> None:
        failed, how, site = describe_ending(error)
        self.native.heddle_leave(failed, how.encode(errors="replace"), os.fsencode(site))


def describe_ending(error: BaseException | None) -> tuple[bool, str, str]:
    """Whether it is a failure, what happened, and where."""
    if error is None:
        return False, "exited", ""
    site = _frames.site_of_exception(error)
    if isinstance(error, SystemExit):
        status = error.code if isinstance(error.code, int) else int(error.code is not None)
        return status != 0, f"exited with status {status}", site
    headline = str(error).strip().partition("\n")[0][:150]
    return True, f"raised {type(error).__name__}: {headline}".removesuffix(": "), site
