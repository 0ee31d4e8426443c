"""What a script holds of a call in flight, and its ways of waiting for one."""

from __future__ import annotations

import contextlib
import ctypes
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from heddle import _torch_internals
from heddle._backend.lanes import Lane

PendingCalls = Any  # That of pending.py, which imports this module.
Spans = Sequence[tuple[int, int]]


class Future(torch.futures.Future):
    """Python's waits go through the work, where a deadlock can be seen."""

    work: Work | Batch | None = None

    def wait(self) -> Any:
        if work := self.work:
            work.wait_on_host()
        return super().wait()

    def then(self, callback: Any) -> Any:
        # With NCCL a communication hook's callback runs at once, and so in one order on all ranks.
        if _torch_internals.is_in_backward():
            self.wait()
        return super().then(callback)


class Work(dist.Work):
    """One call. It has a ticket from when it is posted until it has ended."""

    ticket = 0
    has_ended = False
    start: Callable[[], int] | None = None  # Set while it is held in its lane.
    turn: object = None
    owner: object = None  # The group's backend.
    is_receive = False
    is_barrier = False
    bufferable_bytes = -1  # Unless it needs something from its partners, or their presence.
    timeout_seconds = 0.0
    buffers: Any = None  # Keeps alive what the native side points to.
    tensors: Sequence[torch.Tensor] = ()  # The script's own inputs and outputs.
    writes: Spans = ()
    sender: ctypes.c_int64 | None = None
    polled_since = 0.0  # When somebody began to wait for it by polling, or through its future.
    epilogue: Callable[[], None] | None = None
    _future: Future | None = None
    _error: Exception | None = None

    def __init__(self, pending: PendingCalls, result: list[torch.Tensor], lane: Lane) -> None:
        dist.Work.__init__(self)
        self.pending, self.outputs, self.lane = pending, result, lane
        self.serial = next(pending.serials)

    def overlaps(self, spans: Spans) -> bool:
        return any(
            start < other_end and other_start < end
            for start, end in self.writes
            for other_start, other_end in spans
        )

    def can_be_buffered(self) -> bool:
        size = self.bufferable_bytes
        return bool(self.ticket) and size >= 0 and self.lane.can_buffer(size)

    def end(self, error: Exception | None = None) -> None:
        """Once the outputs are written. Any thread may call it, any number of times."""
        with self.pending.changing:
            if self.has_ended:
                return
            try:
                if self.epilogue and not error:
                    self.epilogue()
            except Exception as failure:
                error = failure
            self._error, self.has_ended = error, True
            self.pending.remove(self)
            self.ticket, self.buffers, self.tensors, self.epilogue = 0, None, (), None
            future = self._future
        if future:
            self._fulfil(future)

    def _fulfil(self, future: Future) -> None:
        self._order()
        if self._error:
            future.set_exception(self._error)
        else:
            future.set_result(self.outputs)
        future.work = None

    def _next_to_end(self) -> Work | None:
        with self.pending.changing:
            return None if self.has_ended else self.lane.first()

    def finish(self, may_run_ahead: bool = False) -> bool:
        """Ends it and the earlier calls of its lane. That is heddle's wait, and orders nothing."""
        while work := self._next_to_end():
            if not self.pending.wait(work, may_run_ahead):
                return False
            work.end()
        if self._error:
            raise self._error
        return True

    def _order(self) -> None:
        if self.lane.is_stream or self.is_barrier:
            self.lane.release_through(self.serial)
        else:
            self.lane.release(self.serial)

    def note_wait(self) -> None:
        if self.lane.releases:
            self._order()
        if self.pending.unordered_sends:
            self.pending.release_received_sends()

    def wait_on_host(self) -> None:
        self.finish()
        self.note_wait()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            self._finish_within(timeout)
        backlog = self.pending.job.backlog
        if self.has_ended or self.is_barrier or not backlog or not self.lane.is_nccl:
            self.finish()
        elif backlog.holds_stream() or not self.finish(may_run_ahead=True):
            backlog.add_wait(self)
        self.note_wait()
        return True

    def _finish_within(self, timeout: timedelta) -> None:
        deadline = time.monotonic() + timeout.total_seconds()
        while work := self._next_to_end():
            seconds = max(0.0, deadline - time.monotonic())
            if not self.pending.job.check(self.pending.await_ticket(work.ticket, seconds)):
                raise RuntimeError(f"heddle: the call has not ended within {timeout}")
            work.end()

    def is_completed(self) -> bool:
        self.polled_since = self.polled_since or time.monotonic()
        while work := self._next_to_end():
            if not self.pending.job.check(self.pending.await_ticket(work.ticket, 0)):
                return False
            work.end()
        self.note_wait()
        return True

    def is_success(self) -> bool:
        return not self._error

    def exception(self) -> Exception | None:
        return self._error

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self.outputs

    def source_rank(self) -> int:
        if self.sender is None:
            raise RuntimeError("only a receive has a source")
        self.wait_on_host()
        return self.sender.value

    def get_future(self) -> Future:
        with self.pending.changing:
            if self._future:
                return self._future
            future = self._future = Future()
            future.work = self
            has_ended = self.has_ended
        if has_ended:
            self._fulfil(future)
            return future
        self.polled_since = self.polled_since or time.monotonic()
        # DDP waits in C++ at the end of the backward pass. This wait comes just before.
        if _torch_internals.is_in_backward():
            with contextlib.suppress(RuntimeError):
                _torch_internals.call_at_end_of_backward(self.wait_on_host)
        return future


class Batch(dist.Work):
    """Several calls that the script holds as one, or none."""

    def __init__(self, parts: Sequence[Work | Batch], result: list[torch.Tensor]) -> None:
        dist.Work.__init__(self)
        self._parts, self.outputs = parts, result

    def parts(self) -> Sequence[Work | Batch]:
        return self._parts

    @property
    def has_ended(self) -> bool:
        return all(part.has_ended for part in self._parts)

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(part.wait(timeout) for part in self.parts())

    def wait_on_host(self) -> None:
        for part in self.parts():
            part.wait_on_host()

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self.parts())

    def is_success(self) -> bool:
        return all(part.is_success() for part in self.parts())

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self.outputs

    def get_future(self) -> Future:
        future = Future()
        future.work = self

        def fulfil(every: Any) -> None:
            try:
                every.wait()
                future.set_result(self.outputs)
            except Exception as error:
                future.set_exception(error)
            future.work = None

        parts = [part.get_future() for part in self.parts()]
        torch.futures.collect_all(parts).add_done_callback(fulfil)
        return future


_torch_internals.add_aliases(Work, _torch_internals.WORK_METHODS)
