"""Calls in flight, and every wait for one."""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from heddle import _torch_internals
from heddle._backend import threads
from heddle._backend.job import Job

# A wait that lasts this long is shown to the other ranks.
POLL_SECONDS = 0.05
# Each look at the job copies its whole state, so a wait that has lasted looks less often.
SECONDS_OF_FAST_POLLING = 1.0
SLOW_POLL_SECONDS = 0.2
SECONDS_BEFORE_A_STALL_WARNING = 30.0

Spans = Sequence[tuple[int, int]]


class PendingCalls:
    """The calls of this process that have not ended, and the threads that wait for them."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.native = job.native
        self.await_ticket = job.native.heddle_await
        # Held from the posting of an asynchronous call until it is in `works`.
        self.changing = threading.Condition(threading.RLock())
        self.works: dict[int, Work] = {}
        self.abandoned: list[Work] = []
        self.callers: set[int] = set()
        self._waiting: dict[int, int] = {}
        self._progress_thread: threading.Thread | None = None

    def add(self, work: Work) -> None:
        self.works[work.ticket] = work
        self.changing.notify()
        if not self._progress_thread:
            self._progress_thread = threading.Thread(
                target=self._make_progress, name="heddle", daemon=True
            )
            self._progress_thread.start()

    def drain(self, chosen: Callable[[Work], bool]) -> None:
        if os.getpid() == self.job.pid:
            for work in list(self.works.values()):
                if chosen(work):
                    work.wait()

    def wait(self, ticket: int, timeout_seconds: float) -> None:
        if self.job.check(self.await_ticket(ticket, POLL_SECONDS)):
            return
        start = time.monotonic()
        self._waiting[threading.get_ident()] = ticket
        try:
            while not self.job.check(self.await_ticket(ticket, 0)):
                self._check_for_hang()
                waited = self._report_if_stalled(start, timeout_seconds)
                self.await_ticket(
                    ticket, POLL_SECONDS if waited < SECONDS_OF_FAST_POLLING else SLOW_POLL_SECONDS
                )
        finally:
            del self._waiting[threading.get_ident()]
            self._check_for_hang(has_resumed=True)

    def _check_for_hang(self, *, has_resumed: bool = False) -> None:
        epoch = self.native.heddle_epoch()
        waiting = dict(self._waiting)
        idle = bool(waiting) and not has_resumed and threads.are_all_idle(waiting, self.callers)
        tickets = [
            *waiting.values(),
            *(w.ticket for w in list(self.works.values()) if w.polled_since),
        ]
        packed = (ctypes.c_int64 * len(tickets))(*tickets)
        result = self.native.heddle_check_for_hang(packed, len(tickets), idle, epoch)
        if not has_resumed:
            self.job.check(result)

    def _report_if_stalled(self, start: float, timeout_seconds: float) -> float:
        waited = time.monotonic() - start
        if waited > min(timeout_seconds, SECONDS_BEFORE_A_STALL_WARNING):
            self.job.check(self.native.heddle_report_stall(waited, waited > timeout_seconds))
        return waited

    def _make_progress(self) -> None:
        """Ends calls that nobody waits for, or that are waited for where heddle cannot see."""
        try:
            while True:
                with self.changing:
                    self.changing.wait_for(lambda: self.works)
                ticket = self.job.check(self.native.heddle_next_ready(SLOW_POLL_SECONDS))
                with self.changing:
                    work = self.works.get(ticket)
                if ticket:
                    self.job.check(self.await_ticket(ticket, 0))
                    if work:
                        work.end()
                elif not self._waiting:
                    self._check_for_hang()
                    for work in list(self.works.values()):
                        if work.polled_since:
                            self._report_if_stalled(work.polled_since, work.timeout_seconds)
        except RuntimeError as error:
            with self.changing:
                self._progress_thread = None
            for work in list(self.works.values()):
                work.end(error)


class Future(torch.futures.Future):
    """Python's waits go through the work, where a deadlock can be seen."""

    work: Work | None = None

    def wait(self) -> Any:
        if work := self.work:
            work.wait()
        return super().wait()

    def then(self, callback: Any) -> Any:
        # With NCCL a communication hook's callback runs at once, and so in one order on all ranks.
        if _torch_internals.is_in_backward():
            self.wait()
        return super().then(callback)


class Work(dist.Work):
    """One call. With a ticket of 0 it has ended; `after` holds the earlier parts of a batch."""

    ticket = 0
    after: Sequence[Work] = ()
    group: object = None
    is_collective = True
    is_receive = False
    timeout_seconds = 0.0
    buffers: Any = None  # Keeps alive what the native side points to.
    writes: Spans = ()
    sender: ctypes.c_int64 | None = None
    polled_since = 0.0  # When somebody began to wait for it by polling, or through its future.
    epilogue: Callable[[], None] | None = None
    _future: Future | None = None
    _error: Exception | None = None
    _ending = threading.RLock()

    def __init__(self, pending: PendingCalls, result: list[torch.Tensor]) -> None:
        dist.Work.__init__(self)
        self.pending = pending
        self.outputs = result

    def overlaps(self, spans: Spans) -> bool:
        return any(
            start < other_end and other_start < end
            for start, end in self.writes
            for other_start, other_end in spans
        )

    def end(self, error: Exception | None = None) -> None:
        """Once the outputs are written. Any thread may call it, any number of times."""
        for part in self.after:
            if part.ticket and not error:
                part.wait()
        with self._ending:
            if not self.ticket:
                return
            try:
                if self.epilogue and not error:
                    self.epilogue()
            except Exception as failure:
                error = failure
            self._error = error
            self.pending.works.pop(self.ticket, None)
            self.ticket, self.buffers, self.epilogue, self.after = 0, None, None, ()
            future = self._future
        if future:
            self._fulfil(future)

    def _fulfil(self, future: Future) -> None:
        if self._error:
            future.set_exception(self._error)
        else:
            future.set_result(self.outputs)
        future.work = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        if ticket := self.ticket:
            if not timeout:
                self.pending.wait(ticket, self.timeout_seconds)
            elif not self.pending.job.check(
                self.pending.await_ticket(ticket, timeout.total_seconds())
            ):
                raise RuntimeError(f"heddle: the call has not ended within {timeout}")
            # As on one stream of NCCL's, a group's earlier collectives have ended too.
            if self.is_collective and self.pending.works:
                self.pending.drain(
                    lambda w: w.group is self.group and w.is_collective and 0 < w.ticket < ticket
                )
            self.end()
        for part in self.after:
            part.wait()
        if self._error:
            raise self._error
        return True

    def is_completed(self) -> bool:
        if ticket := self.ticket:
            self.polled_since = self.polled_since or time.monotonic()
            if self.pending.job.check(self.pending.await_ticket(ticket, 0)):
                self.end()
        return not self.ticket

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
        self.wait()
        return self.sender.value

    def get_future(self) -> Future:
        with self._ending:
            if self._future:
                return self._future
            future = self._future = Future()
            future.work = self
            has_ended = not self.ticket
        if has_ended:
            self._fulfil(future)
            return future
        self.polled_since = self.polled_since or time.monotonic()
        # DDP waits in C++ at the end of the backward pass. This wait comes just before.
        if _torch_internals.is_in_backward():
            with contextlib.suppress(RuntimeError):
                _torch_internals.call_at_end_of_backward(self.wait)
        return future


_torch_internals.add_aliases(Work, _torch_internals.WORK_METHODS)
