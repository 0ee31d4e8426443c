"""One rank: sets the process up, runs the script in it, and tells the launcher how it went."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import functools
import gc
import importlib.util
import io
import os
import signal
import socket
import sys
import termios
import traceback
import types
from typing import Any

from heddle._launch import ending, script, spawns
from heddle._launch.link import Link
from heddle._launch.rank import Rank
from heddle._launch.settings import Settings


def _take_streams(descriptors: list[int]) -> None:
    for standard, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    # A rank is not in the terminal's foreground, where reading would stop it. Debuggers read.
    if os.isatty(0):
        with contextlib.suppress(OSError):
            fcntl.ioctl(0, termios.TIOCNOTTY)
    # Whole lines do not mingle with other ranks'.
    for name, descriptor, mode in (("stdin", 0, "r"), ("stdout", 1, "w"), ("stderr", 2, "w")):
        old = getattr(sys, name)
        new = open(descriptor, mode, 1, old.encoding, old.errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _flush_open_files() -> None:
    """A forked rank skips the end of the interpreter, which would close them."""
    files: list[Any] = [
        one
        for one in gc.get_objects()
        if io.IOBase in type(one).__mro__ or type(one).__module__ == "_io"
    ]
    # A file of Python's, such as a gzip stream, writes its end to one of the built-in kinds.
    for file in sorted(
        files, key=lambda one: (type(one) is not io.TextIOWrapper, type(one).__module__ == "_io")
    ):
        with contextlib.suppress(Exception):
            if type(file).__module__ in ("gzip", "bz2", "lzma"):
                file.close()
            elif type(file).__module__ == "_io":
                file.flush()


class Runner:
    def __init__(self, attached: list[int], settings: Settings) -> None:
        """`attached` holds the rank's three standard streams, and its channel to the launcher."""
        *streams, channel = attached
        _take_streams(streams)
        self._link, self._settings = Link(socket.socket(fileno=channel)), settings
        self._error: BaseException | None = None
        self._pid = os.getpid()
        if settings.rank < 0:
            spawns.prepare_script(settings)
            return
        script.set_rank_variables(settings.rank, settings.ranks_per_node)
        if settings.has_virtual_local_rank:
            os.environ["LOCAL_RANK"] = "0"
        Rank(self._link, settings)

    def _prepare_torch(self) -> None:
        if importlib.util.find_spec("torch"):
            from heddle._launch import torch_setup  # Not at the top, because it imports PyTorch.

            join = functools.partial(spawns.join, self._settings)
            torch_setup.prepare(self._link, self._settings, join)
            return
        lack = f"{sys.executable} has no PyTorch; --python names another"
        if self._settings.needs_gpu:
            self._link.refuse(lack)
        self._link.send("device", "cpu", lack)

    def run(self, main: types.ModuleType) -> None:
        atexit.register(self._end)
        try:
            self._prepare_torch()
            script.execute(main, self._settings.is_module, self._link)
        except SystemExit as leaving:
            self._error = leaving
            ending.report(leaving, self._link)
            raise
        except BaseException as error:
            self._error = error
            self._report_exception(error)
            raise SystemExit(1) from None

    def _report_exception(self, error: BaseException) -> None:
        """Where several ranks have the same traceback, only the first one prints it."""
        script.drop_own_frames(error)
        rank = ending.own_rank()
        if not rank or rank.is_first_to_report("".join(traceback.format_exception(error))):
            sys.excepthook(type(error), error, error.__traceback__)
        ending.report(error, self._link)

    def _end(self) -> None:
        if os.getpid() != self._pid:
            return
        _flush_open_files()
        ending.leave(self._error)
        if isinstance(self._error, KeyboardInterrupt):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
