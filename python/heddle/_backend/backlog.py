"""Lets the host run ahead of a call that, on NCCL, holds up only its stream.

heddle's waits block the host, because the next line may read the result. Where that alone makes a
deadlock, the host goes on, and what needs the result is queued for a thread, as for the stream.
"""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch

from heddle import _frames, _torch_internals
from heddle._backend import rules, storages
from heddle._backend.storages import Tensors
from heddle._backend.work import Batch, Work

# CUDA's queue is about this long, and the host waits once it is full.
_MOST_QUEUED = 1024


def _current_stream() -> int:
    """0 for the default stream."""
    return int(torch.cuda.current_stream().cuda_stream) if torch.cuda.is_initialized() else 0


def _on_meta(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return torch.device("meta") if isinstance(value, torch.device) else value


def _alias(value: Any) -> Any:
    """A later write through it is no news to autograd, which has counted it already."""
    return value.data if isinstance(value, torch.Tensor) else value


class _QueuedCall(Batch):
    def __init__(self, backlog: Backlog, result: list[torch.Tensor]) -> None:
        self.posted: list[Work] = []
        super().__init__(self.posted, result)
        self._backlog = backlog

    has_ended = False

    def parts(self) -> Sequence[Work]:
        if not self.posted:
            self._backlog.join()
        return self.posted

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout or not self._backlog.holds_stream():
            return super().wait(timeout)
        self._backlog.add(lambda: self.posted[0].wait_on_host(), self.outputs)
        return True


class Backlog:
    def __init__(self) -> None:
        self.is_active = False
        self._lock = threading.Lock()
        self._queue: collections.deque[Callable[[], object]] = collections.deque()
        self._streams: set[int] = set()
        self._storages: weakref.WeakSet[Any] = weakref.WeakSet()
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None

    def leeway(self) -> str:
        """By its name in job::Leeway. There is none unless heddle will see all that follows."""
        if _torch_internals.CODE_GENERATOR_MODULE in sys.modules:
            return "none"
        if _torch_internals.is_in_backward() or not _frames.is_direct_call():
            return "none"
        return "other_stream" if _current_stream() else "host"

    def holds_stream(self) -> bool:
        return self.is_active and _current_stream() in self._streams

    def holds(self, tensors: Tensors) -> bool:
        return any(storages.storage_of(tensor) in self._storages for tensor in tensors)

    def add(self, step: Callable[[], object], tensors: Tensors) -> None:
        if len(self._queue) >= _MOST_QUEUED:
            self.join()
        with self._lock:
            self._queue.append(step)
            self._streams.add(_current_stream())
            self._storages.update(map(storages.storage_of, tensors))
            if not self.is_active:
                self.is_active = True
                self._thread = threading.Thread(
                    target=self._run, name="heddle stream", daemon=False
                )
                self._thread.start()

    def add_wait(self, work: Work) -> None:
        with work.pending.changing:
            earlier = [*work.lane.running.values(), *work.lane.held]
            tensors = [x for one in earlier if one.serial <= work.serial for x in one.tensors]
        self.add(work.finish, tensors)
        if self.leeway() == "none":
            self.join()

    def add_call(
        self, post: Callable[[], Work], tensors: Tensors, result: list[torch.Tensor], is_async: bool
    ) -> Batch:
        call = _QueuedCall(self, result)
        self.add(lambda: call.posted.append(post()), tensors)
        if self.leeway() == "none":
            self.join()
        if not is_async:
            call.wait()
        return call

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._streams.clear()
                    self._storages.clear()
                    self.is_active = False
                    return
                step = self._queue.popleft()
            try:
                with _torch_internals.disable_function_modes(), torch.inference_mode():
                    self._between_synchronisations(step)
            except Exception as error:
                self._error = self._error or error

    @staticmethod
    def _between_synchronisations(step: Callable[[], object]) -> None:
        """This thread is not on the script's stream."""
        has_gpu = torch.cuda.is_initialized() and not rules.cuda_is_on_host
        if has_gpu:
            torch.cuda.synchronize()
        step()
        if has_gpu:
            torch.cuda.synchronize()

    def join(self) -> None:
        if self._thread:
            self._thread.join()
        if error := self._error:
            self._error = None
            raise error

    def run_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs it now, or if it needs something that is queued, gives room for its results."""
        tensors = storages.tensors_in([*args, *kwargs.values()])
        target = kwargs.get("device") or tensors[0].device if tensors else None
        reads_back = torch.Tag.data_dependent_output in operator.tags or (
            target is not None and target.type == "cpu"
        )
        if reads_back and any(tensor.is_cuda for tensor in tensors):
            self.join()
        if not self.holds(tensors):
            return operator(*args, **kwargs)
        results = None
        with contextlib.suppress(Exception):  # Its shape depends on values, so the host waits.
            results = self._room_for_results(operator, args, kwargs, target)
        if results is None:
            self.join()
            return operator(*args, **kwargs)
        later_args, later_kwargs, rooms = _torch_internals.tree_map(_alias, (args, kwargs, results))

        def step() -> None:
            values = storages.tensors_in([operator(*later_args, **later_kwargs)])
            for room, value in zip(storages.tensors_in([rooms]), values, strict=False):
                room.copy_(value)

        self.add(step, [*tensors, *storages.tensors_in([results])])
        return results[0]

    @staticmethod
    def _room_for_results(operator: Any, args: Any, kwargs: Any, device: Any) -> list[Any] | None:
        """The operator's result in a list of one, or None if only its values can give that."""
        meta_args, meta_kwargs = _torch_internals.tree_map(_on_meta, (args, kwargs))
        metas = storages.tensors_in([*meta_args, *meta_kwargs.values()])
        given = dict(
            zip(map(id, metas), storages.tensors_in([*args, *kwargs.values()]), strict=True)
        )
        result = operator(*meta_args, **meta_kwargs)
        if isinstance(result, int | float) or any(given[id(x)].shape != x.shape for x in metas):
            return None

        def room(meta: Any) -> Any:
            if not isinstance(meta, torch.Tensor) or id(meta) in given:
                return given.get(id(meta), meta)
            return torch.empty_strided(meta.shape, meta.stride(), dtype=meta.dtype, device=device)

        return [_torch_internals.tree_map(room, result)]
