"""Runs a rank on the stand-in with its large operators skipped. cpu_gpus/dry_run.cc does that."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from heddle import _frames, _imports, _torch_internals
from heddle._backend.storages import tensors_in
from heddle._forecast import fusion
from heddle._forecast.meter import Change, Origin
from heddle._forecast.origins import origin_of
from heddle._launch.cpu_gpus import setup, torch_cuda

# PyTorch's defaults for cuBLAS, on Hopper and later and before it.
_GEMM_WORKSPACE_BYTES = 32 << 20, (8 << 20) + (128 << 10)


class DryRun:
    timed_steps = 0

    def __init__(self, model: str, major: int, total: int, limit: int) -> None:
        self._native = native = setup.native
        self._origins: dict[Origin, int] = {}
        self.notes: set[str] = set()
        native.heddle_journal_size.restype = ctypes.c_int64
        native.heddle_journal.restype = ctypes.c_char_p
        native.heddle_note_kernel.argtypes = [ctypes.c_char_p] * 2 + [ctypes.c_double] * 2
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int)(self._current_origin)
        native.heddle_start_dry_run(
            self._callback, ctypes.c_int64(_GEMM_WORKSPACE_BYTES[major < 9])
        )
        setup.limit_memory(total, limit)
        torch_cuda.identity.update(name=model, major=major)
        torch_cuda.compile_with(functools.partial(fusion.compile_graph, self))
        _imports.after_import("triton", self._skip_tritons_kernels)

    @_torch_internals.opaque_to_compiler
    def _current_origin(self) -> int:
        frames = _frames.outwards(sys._getframe().f_back)
        origin = origin_of((frame.f_code.co_filename, frame.f_lineno) for frame in frames)
        return self._origins.setdefault(origin, len(self._origins))

    def note_kernel(self, name: str, kind: str, flops: float, tensors: Iterable[Any]) -> None:
        size = sum(min(one.nbytes, one.untyped_storage().nbytes()) for one in tensors)
        self._native.heddle_note_kernel(name.encode(), kind.encode(), flops, size)

    @contextlib.contextmanager
    def hiding(self, *, memory: bool) -> Iterator[None]:
        """The operators within count as no kernels, and perhaps their results as no memory."""
        self._native.heddle_hide(True, memory)
        try:
            yield
        finally:
            self._native.heddle_hide(False, False)

    def _skip_tritons_kernels(self) -> None:
        def run(kernel: Any, *given: Any, warmup: bool = False, **names: Any) -> None:
            self.notes.add(
                "Triton's kernels were skipped. Their time counts only their tensors' bytes."
            )
            if not warmup:
                tensors = tensors_in([*given, *names.values()])
                self.note_kernel(kernel.__name__, "streaming", 0, tensors)

        def run_untuned(tuner: Any, *given: Any, **names: Any) -> None:
            tuner.fn.run(*given, **tuner.configs[0].all_kwargs() | names)

        from triton.runtime import autotuner, interpreter

        interpreter.InterpretedFunction.run = run
        autotuner.Autotuner.run = run_untuned

    def _journal(self) -> bytes:
        return bytes(self._native.heddle_journal())

    @property
    def has_run_out(self) -> bool:
        return b"! \n" in self._journal()

    def now(self) -> int:
        return int(self._native.heddle_journal_size())

    def changes(self) -> Iterator[Change]:
        text, origins, when = self._journal(), list(self._origins), 0
        for line in text.splitlines(keepends=True):
            sign, *words = line.split()
            if sign == b"+":
                yield Change(when, int(words[0]), int(words[1]), origins[int(words[2])])
            elif sign == b"-":
                yield Change(when, int(words[0]))
            when += len(line)

    def mark(self, stream: Any) -> int:
        return self.now()

    def work_between(self) -> Callable[[int, int], list[list[Any]]]:
        text = self._journal()

        def kernels(start: int, end: int) -> list[list[Any]]:
            lines = (line.split() for line in text[start:end].decode().splitlines())
            return [
                ["kernel", name.removeprefix("aten::"), kind, float(flops), float(size)]
                for _, name, kind, flops, size in (one for one in lines if one[0] == "k")
            ]

        return kernels
