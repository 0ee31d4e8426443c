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

from heddle._backend import threads
from heddle._backend.core import Job

# A wait that lasts this long is shown to the other ranks.
TICK = 0.05
SECONDS_BEFORE_A_STALL_WARNING = 30.0

Spans = Sequence[tuple[int, int]]


class Flight:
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
        self._courier: threading.Thread | None = None

    def add(self, work: Work) -> None:
        self.works[work.ticket] = work
        self.changing.notify()
        if not self._courier:
            self._courier = threading.Thread(target=self._deliver, name="heddle", daemon=True)
            self._courier.start()

    def drain(self, chosen: Callable[[Work], bool]) -> None:
        if os.getpid() == self.job.pid:
            for work in list(self.works.values()):
                if chosen(work):
                    work.wait()

    def wait(self, ticket: int, patience: float) -> None:
        if self.job.check(self.await_ticket(ticket, TICK)):
            return
        start = time.monotonic()
        self._waiting[threading.get_ident()] = ticket
        try:
            while not self.job.check(self.await_ticket(ticket, 0)):
                self._review()
                waited = self._mind_the_clock(start, patience)
                self.await_ticket(ticket, TICK if waited < 1 else 4 * TICK)
        finally:
            del self._waiting[threading.get_ident()]
            self._review(goes_on=True)

    def _review(self, *, goes_on: bool = False) -> None:
        epoch = self.native.heddle_epoch()
        waiting = dict(self._waiting)
        idle = bool(waiting) and not goes_on and threads.are_all_idle(waiting, self.callers)
        tickets = [*waiting.values(), *(w.ticket for w in list(self.works.values()) if w.watched)]
        packed = (ctypes.c_int64 * len(tickets))(*tickets)
        result = self.native.heddle_review(packed, len(tickets), idle, epoch)
        if not goes_on:
            self.job.check(result)

    def _mind_the_clock(self, start: float, patience: float) -> float:
        waited = time.monotonic() - start
        if waited > min(patience, SECONDS_BEFORE_A_STALL_WARNING):
            self.job.check(self.native.heddle_report_stall(waited, waited > patience))
        return waited

    def _deliver(self) -> None:
        """Ends calls that nobody waits for, or that are waited for where heddle cannot see."""
        try:
            while True:
                with self.changing:
                    self.changing.wait_for(lambda: self.works)
                ticket = self.job.check(self.native.heddle_next_ready(4 * TICK))
                with self.changing:
                    work = self.works.get(ticket)
                if ticket:
                    self.job.check(self.await_ticket(ticket, 0))
                    if work:
                        work.end()
                elif not self._waiting:
                    self._review()
                    for work in list(self.works.values()):
                        if work.watched:
                            self._mind_the_clock(work.watched, work.patience)
        except RuntimeError as error:
            with self.changing:
                self._courier = None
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
        if torch._C._current_graph_task_id() >= 0:
            self.wait()
        return super().then(callback)


class Work(dist.Work):
    """One call. With a ticket of 0 it has ended; `after` holds the earlier parts of a batch."""

    ticket = 0
    after: Sequence[Work] = ()
    group: object = None
    is_collective = True
    is_receive = False
    patience = 0.0
    reads: Any = None  # Keeps alive what the native side points to.
    writes: Spans = ()
    sender: ctypes.c_int64 | None = None
    watched = 0.0  # When somebody began to wait for it by polling, or through its future.
    epilogue: Callable[[], None] | None = None
    _future: Future | None = None
    _error: Exception | None = None
    _ending = threading.RLock()

    def __init__(self, flight: Flight, result: list[torch.Tensor]) -> None:
        dist.Work.__init__(self)
        self.flight = flight
        self.outputs = result

    def overlaps(self, spans: Spans) -> bool:
        return any(a < d and c < b for a, b in self.writes for c, d in spans)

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
            self.flight.works.pop(self.ticket, None)
            self.ticket, self.reads, self.epilogue, self.after = 0, None, None, ()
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
                self.flight.wait(ticket, self.patience)
            elif not self.flight.job.check(
                self.flight.await_ticket(ticket, timeout.total_seconds())
            ):
                raise RuntimeError(f"heddle: the call has not ended within {timeout}")
            # As on one stream of NCCL's, a group's earlier collectives have ended too.
            if self.is_collective and self.flight.works:
                self.flight.drain(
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
            self.watched = self.watched or time.monotonic()
            if self.flight.job.check(self.flight.await_ticket(ticket, 0)):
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

    _source_rank = source_rank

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
        self.watched = self.watched or time.monotonic()
        # DDP waits in C++ at the end of the backward pass. This wait comes just before.
        if torch._C._current_graph_task_id() >= 0:
            with contextlib.suppress(RuntimeError):
                torch.autograd.Variable._execution_engine.queue_callback(self.wait)
        return future
