"""One rank: sets the process up, runs the script in it, and tells the launcher how it went."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import gc
import importlib.util
import io
import os
import pkgutil
import runpy
import signal
import socket
import sys
import termios
import threading
import traceback
import types
from typing import Any, NoReturn

from heddle import _frames, _wire
from heddle._backend import core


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


class Rank(core.Job):
    has_launcher = True

    def __init__(
        self,
        attached: list[int],
        *,
        rank: int,
        board: str,
        scratch: str,
        is_module: bool,
        needs_gpu: bool,
        timeout: float,
        strict: bool,
        checks: list[str],
        sharded: list[str],
        tells_calls: bool,
        record: tuple[str, int, list[str], int] | None,
    ) -> None:
        _take_streams(attached[:3])
        self._channel = socket.socket(fileno=attached[3])
        self._channel.set_inheritable(False)
        self._telling = threading.Lock()
        self._is_module, self._needs_gpu, self._scratch = is_module, needs_gpu, scratch
        self._checks, self._sharded, self._record = checks, sharded, record
        self.failure = ""
        self._error: BaseException | None = None
        self.timeout, self.checks_finite = timeout, "nan" in checks
        self.on_join = lambda: self.tell("joined")
        if tells_calls:
            self.on_call = lambda *fields: self.tell("call", *fields)
        os.environ.update(dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank)))
        stack_file = os.path.join(scratch, f"stack{rank}")
        super().__init__(board, int(os.environ["WORLD_SIZE"]), rank, stack_file, strict)

    def tell(self, *fields: object) -> None:
        """The messages are listed in heddle/launch/launch.cc."""
        with self._telling, contextlib.suppress(OSError):
            _wire.send(self._channel, *fields)

    def vote(
        self,
        topic: str,
        voters: int,
        kind: str,
        headline: str,
        value: str,
        *,
        confess: bool = False,
    ) -> None:
        self.tell(
            "vote", topic, voters, kind, headline, value, _frames.current_site(), int(confess)
        )

    def warn(self, message: bytes, packed: bytes) -> None:
        self.tell("warning", packed)

    def stop(self, fault: str) -> NoReturn:
        """The launcher reports the fault, once, and ends every rank."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        while True:
            signal.pause()

    def _prepare_torch(self) -> None:
        if not importlib.util.find_spec("torch"):
            if self._needs_gpu:
                self._refuse(f"{sys.executable} has no PyTorch; --python names another")
            self.tell("device", "cpu", f"{sys.executable} has no PyTorch; --python names another")
            return
        import torch

        from heddle._launch import devices, patches

        gpus = torch.cuda.device_count()
        if self._needs_gpu and not gpus:
            self._refuse(f"--device cuda, but the PyTorch of {sys.executable} sees no GPU")
        notice = (
            f"{self.ranks} ranks share {gpus} GPU{'s' * (gpus > 1)}" if gpus < self.ranks else ""
        )
        self.tell(
            "device",
            *(
                ("cuda", notice)
                if gpus
                else ("cpu", "no GPU is in use: cuda is mapped onto the CPU")
            ),
        )
        patches.scratch = self._scratch
        if "drift" in self._checks:
            from heddle._launch import drift

            drift.watch(self, self._sharded)
        if "dtensor" in self._checks:
            from heddle._launch import placements

            placements.watch(self)
        if self._record:
            from heddle._launch import record

            record.watch(self, *self._record)
        devices.redirect(self.ranks, gpus)

    def _refuse(self, reason: str) -> NoReturn:
        self.tell("refuse", reason)
        self.stop(reason)

    def _execute(self, main: types.ModuleType) -> None:
        script = sys.argv[0]
        if self._is_module:
            package = None
            with contextlib.suppress(ImportError, ValueError):
                package = importlib.util.find_spec(script.partition(".")[0])
            if not package:
                self._refuse(f"{sys.executable} has no module {script}")
            for folder in package.submodule_search_locations or ():
                _frames.add_user_folder(folder)
            runpy._run_module_as_main(script)  # type: ignore[attr-defined]
        elif pkgutil.get_importer(script):
            sys.path[0] = os.path.abspath(script)
            runpy.run_path(script, run_name="__main__")
        else:
            path = os.path.abspath(script)
            sys.path[0] = os.path.dirname(os.path.realpath(path))
            with open(path, "rb") as file:
                source = file.read()
            exec(compile(source, path, "exec", dont_inherit=True), vars(main))

    def run(self, main: types.ModuleType) -> None:
        atexit.register(self._end)
        try:
            self._prepare_torch()
            self._execute(main)
        except SystemExit as leaving:
            self._error = leaving
            if leaving.code:
                self.failure = f"rank {self.rank} exited with {leaving.code!r}"
            raise
        except BaseException as error:
            self._error = error
            self._show(error)
            raise SystemExit(1) from None

    def _show(self, error: BaseException) -> None:
        """Of equal tracebacks, only the first."""
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        error.__traceback__ = trace
        if self.is_first_to_tell("".join(traceback.format_exception(error))):
            sys.excepthook(type(error), error, trace)
        _, how, site = core.describe_ending(error)
        self.failure = f"rank {self.rank} {how}"
        self.tell("failure", how, site)

    def _end(self) -> None:
        if os.getpid() != self.pid:
            return
        _flush_open_files()
        if joining := sys.modules.get("heddle._backend.joining"):
            joining.leave(self, self._error)
        else:
            self.leave(self._error)
        if isinstance(self._error, KeyboardInterrupt):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
