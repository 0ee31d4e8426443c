"""This process's place in its job."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from heddle import _frames
from heddle._backend import core
from heddle._errors import Error

# The rest of an exception's message is in its traceback.
_LONGEST_HEADLINE = 150


class JobFault(Error, RuntimeError):
    """The ranks disagree, or wait for what cannot come."""


class Job:
    """As under torchrun. The launcher's ranks are a subclass, which reports to the launcher."""

    current: Job | None = None

    has_launcher = False
    timeout = 0.0  # Unless 0, it replaces the groups' own.
    checks_finite = False
    on_call: Callable[..., None] | None = None
    # Is given each call's group and operation, and the parameter or gradient that it is for.
    on_subject: Callable[[Any, str, str], None] | None = None
    on_join: Callable[[], None] | None = None
    # The launcher's ranks have these, whose modules import PyTorch.
    backlog: Any = None
    claims: Any = None
    parameters: Any = None

    def __init__(self, board: str, ranks: int, rank: int, stack_file: str, strict: bool) -> None:
        self.ranks, self.rank = ranks, rank
        self.pid = os.getpid()
        self.has_sent_messages = False
        self.on_reduction: list[Callable[[], None]] = []
        self._shares_gpus: bool | None = None
        self.native = core.library()
        self._stack = os.open(stack_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.register(self.native.heddle_stack_signal(), self._stack)
        if self.has_launcher:
            faulthandler.enable(self._stack)
        self._warn = ctypes.CFUNCTYPE(*core.layout().functions["WarnFunction"])(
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
        if result == core.layout().constant("Special", "job_has_fault"):
            self.stop(reason)
        raise RuntimeError(f"heddle: {reason}")

    def shares_gpus(self) -> bool:
        if self._shares_gpus is None:
            self._shares_gpus = self.native.heddle_shares_gpus() > 0
            if not self._shares_gpus and self.is_first_to_report("through the host"):
                print(
                    "heddle: GPU tensors travel through the host, since this build lacks CUDA or "
                    "not all GPUs are peers; see `heddle info`",
                    file=sys.stderr,
                )
        return self._shares_gpus

    def suspect(self, kind: str, headline: str, what: str) -> None:
        """Of the current line. Only the launcher's ranks keep rules that can give cause."""

    def name_gpu(self, tensor: Any) -> str:
        """The GPU that the tensor would lie on in the real job, or nothing if that is not known."""
        return ""

    def is_first_to_report(self, topic: str) -> bool:
        return bool(self.native.heddle_is_first_to_report(topic.encode(errors="replace")))

    def stop(self, fault: str) -> NoReturn:
        raise JobFault(fault if self.is_first_to_report("fault") else fault.partition("\n")[0])

    def warn(self, message: bytes, packed: bytes) -> None:
        with contextlib.suppress(OSError):
            print("heddle: warning:", message.decode(errors="replace"), file=sys.stderr)

    def leave(self, error: BaseException | None) -> None:
        failed, how, site = describe_ending(error)
        self.native.heddle_leave(failed, how.encode(errors="replace"), os.fsencode(site))


def _exit_status(code: object) -> int:
    """As the interpreter takes the argument of sys.exit."""
    if code is None:
        return 0
    return code if isinstance(code, int) else 1


def describe_ending(error: BaseException | None) -> tuple[bool, str, str]:
    """Whether it is a failure, what happened, and where."""
    if error is None:
        return False, "exited", ""
    site = _frames.site_of_exception(error)
    if isinstance(error, SystemExit):
        status = _exit_status(error.code)
        return status != 0, f"exited with status {status}", site
    headline = str(error).strip().partition("\n")[0][:_LONGEST_HEADLINE]
    return True, f"raised {type(error).__name__}: {headline}".removesuffix(": "), site
