"""The calls of this process that have not ended, and the threads that wait for them."""

from __future__ import annotations

import ctypes
import dataclasses
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable

from heddle._backend import core, threads
from heddle._backend.job import Job
from heddle._backend.lanes import Lane
from heddle._backend.work import Work

# A wait that lasts this long is shown to the other ranks.
POLL_SECONDS = 0.05
# Each look at the job copies its whole state, so a wait that has lasted looks less often.
SECONDS_OF_FAST_POLLING = 1.0
SLOW_POLL_SECONDS = 0.2
SECONDS_BEFORE_A_STALL_WARNING = 30.0

_LEEWAYS = core.layout().constants["Leeway"]


@dataclasses.dataclass
class _Wait:
    work: Work
    leeway: str  # By its name in job::Leeway.
    runs_ahead: bool = False


class PendingCalls:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.native = job.native
        self.await_ticket = job.native.heddle_await
        self.serials = itertools.count(1)
        # Held from the posting of a call until it is in its lane.
        self.changing = threading.Condition(threading.RLock())
        self.works: dict[int, Work] = {}  # Those that the progress thread ends, by serial number.
        self.streams: weakref.WeakSet[Lane] = weakref.WeakSet()
        self.unordered_sends: dict[int, Work] = {}
        self.abandoned: list[Work] = []
        self.callers: set[int] = set()
        self._by_ticket: dict[int, Work] = {}
        self._lanes_that_hold: set[Lane] = set()
        self._waiting: dict[int, _Wait] = {}
        self._progress_thread: threading.Thread | None = None

    def add(self, work: Work, start: Callable[[], int], is_async: bool) -> None:
        """`start` posts the call and returns its ticket. That happens once its lane is free."""
        with self.changing:
            work.start = start
            if work.lane.is_free_for(work.turn):
                self._start(work)
            else:
                work.lane.held.append(work)
                self._lanes_that_hold.add(work.lane)
            if not is_async:
                return
            self.works[work.serial] = self._by_ticket[work.ticket] = work
            self._by_ticket.pop(0, None)
            self.changing.notify()
            if not self._progress_thread:
                self._progress_thread = threading.Thread(
                    target=self._make_progress, name="heddle", daemon=True
                )
                self._progress_thread.start()

    def _start(self, work: Work) -> None:
        assert work.start
        work.ticket, work.start = work.start(), None
        work.lane.running[work.serial] = work
        if work.serial in self.works:
            self._by_ticket[work.ticket] = work

    def remove(self, work: Work) -> None:
        """The caller holds the lock."""
        self.works.pop(work.serial, None)
        self._by_ticket.pop(work.ticket, None)
        work.lane.running.pop(work.serial, None)
        for freed in work.lane.take_next_turn():
            try:
                self._start(freed)
            except RuntimeError as error:
                freed.end(error)
        if not work.lane.held:
            self._lanes_that_hold.discard(work.lane)

    def drain(self, chosen: Callable[[Work], bool]) -> None:
        if os.getpid() == self.job.pid:
            for work in list(self.works.values()):
                if chosen(work):
                    work.finish()

    def synchronize(self) -> None:
        """What a wait for the whole GPU does to the calls on its streams."""
        if self.job.backlog:
            self.job.backlog.join()
        self.drain(lambda work: work.lane.is_stream)
        for lane in list(self.streams):
            lane.release_through()

    def release_received_sends(self) -> None:
        """After a wait, the script may know from its partner that a message has been read."""
        for serial, send in list(self.unordered_sends.items()):
            if send.has_ended or (
                send.ticket and self.job.check(self.await_ticket(send.ticket, 0))
            ):
                send.end()
                send.lane.release(serial)
                self.unordered_sends.pop(serial, None)

    def wait(self, work: Work, may_run_ahead: bool) -> bool:
        """For a call that has been posted. False if the host is to go on without it."""
        ticket = work.ticket
        if self.job.check(self.await_ticket(ticket, POLL_SECONDS)):
            return True
        start = time.monotonic()
        backlog = self.job.backlog if may_run_ahead else None
        wait = _Wait(work, backlog.leeway() if backlog else "none")
        self._waiting[threading.get_ident()] = wait
        try:
            while not work.has_ended and not self.job.check(self.await_ticket(ticket, 0)):
                self._check_for_hang()
                if wait.runs_ahead or work.has_ended:
                    return work.has_ended
                waited = self._report_if_stalled(start, work.timeout_seconds)
                self.await_ticket(
                    ticket, POLL_SECONDS if waited < SECONDS_OF_FAST_POLLING else SLOW_POLL_SECONDS
                )
            return True
        finally:
            del self._waiting[threading.get_ident()]
            self._check_for_hang(has_resumed=True)

    def _awaited(self, waits: list[_Wait]) -> list[Work]:
        """A call that others are held behind counts, since its end lets this rank post them."""
        polled = (work for work in self.works.values() if work.polled_since and work.ticket)
        heads = (work for lane in self._lanes_that_hold for work in lane.running.values())
        return [*(wait.work for wait in waits), *polled, *heads]

    def _check_for_hang(self, *, has_resumed: bool = False) -> None:
        epoch = self.native.heddle_epoch()
        waiting = dict(self._waiting)
        idle = bool(waiting) and not has_resumed and threads.are_all_idle(waiting, self.callers)
        with self.changing:
            awaited = self._awaited(list(waiting.values()))
            small = next((work for work in awaited if work.can_be_buffered()), None)
            ahead = next((wait for wait in waiting.values() if wait.leeway != "none"), None)
            first, leeway = (ahead.work, ahead.leeway) if ahead else (None, "none")
            if small:
                first, leeway = small, "buffer"
            tickets = [work.ticket for work in filter(None, [first, *awaited])]
        packed = (ctypes.c_int64 * len(tickets))(*tickets)
        result = self.native.heddle_check_for_hang(
            packed, len(tickets), idle, epoch, _LEEWAYS[leeway]
        )
        if has_resumed or not self.job.check(result):
            return
        if small:
            self._buffer(small)
        elif ahead:
            ahead.runs_ahead = True

    def _buffer(self, work: Work) -> None:
        """Ends a call whose data lies on the board. Another Work waits for its partner."""
        with self.changing:
            if work.has_ended:
                return
            ticket, size, buffered = work.ticket, work.bufferable_bytes, work.lane.buffered
            rest = Work(self, [], Lane())
            rest.owner, rest.timeout_seconds = work.owner, work.timeout_seconds
            rest.epilogue = lambda: buffered.remove(size)
            buffered.append(size)
            work.end()
            self.add(rest, lambda: ticket, is_async=True)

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
                self._end_next()
        except RuntimeError as error:
            with self.changing:
                self._progress_thread = None
            for work in list(self.works.values()):
                work.end(error)

    def _end_next(self) -> None:
        ticket = self.job.check(self.native.heddle_next_ready(SLOW_POLL_SECONDS))
        with self.changing:
            work = self._by_ticket.get(ticket)
        if ticket:
            self.job.check(self.await_ticket(ticket, 0))
            if work:
                work.end()
        elif not self._waiting:
            self._check_for_hang()
            for work in list(self.works.values()):
                if work.polled_since:
                    self._report_if_stalled(work.polled_since, work.timeout_seconds)
