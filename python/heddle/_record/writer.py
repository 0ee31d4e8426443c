"""Writes a rank's recording without holding up its GPU.

A tensor on a GPU is copied there, which takes microseconds, and a thread fetches and writes the
copy. On the CPU each tensor is written at once, so that a crash loses nothing.
"""

from __future__ import annotations

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

import torch

from heddle._record import tensors
from heddle._record.host import Host
from heddle._record.store import Store

# Of the recording's size, this share is kept for the summaries of later steps.
RESERVED_SHARE = 1 / 16
# With less of the GPU's memory free, the job waits for the copies rather than run out of memory.
LEAST_FREE_SHARE = 0.25
SECONDS_BETWEEN_MEMORY_CHECKS = 0.005
NEGLIGIBLE_BYTES = 16 << 20

Place = dict[str, Any]


class Writer:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._store = Store(host.folder, host.rank, host.most_bytes)
        self._reserved = host.most_bytes * RESERVED_SHARE
        self._lock = threading.RLock()
        self._tasks: queue.Queue[Callable[[], None]] | None = None
        # Each has one thread that adds to it.
        self._staged_bytes = self._fetched_bytes = 0
        self._last_check = 0.0
        self._streams: dict[torch.device, Any] = {}
        self.is_full = False  # No further optional tensor is taken.
        self.has_failed = False

    def room(self) -> float:
        """The bytes that are sure to be left for whole tensors."""
        return self._store.bytes_left - self._reserved - self._waiting_bytes()

    def is_exhausted(self) -> bool:
        return self.has_failed or self._store.bytes_left < -self._reserved

    def save(self, tensor: torch.Tensor, *, is_optional: bool = False) -> Place:
        """Returns where it lies, which may be filled in only by the time that a line names it."""
        place = tensors.placement_of(tensor)
        piece = tensors.local(tensor).detach()
        self._host.settle(piece)
        if self._tasks is None and not self._host.is_on_gpu(piece):
            self._run(functools.partial(self._write, piece, place, is_optional))
            return place
        copy = piece.clone(memory_format=torch.contiguous_format)
        ready = torch.cuda.current_stream(copy.device).record_event() if copy.is_cuda else None
        with self._lock:
            self._staged_bytes += copy.nbytes
            if self._tasks is None:
                self._tasks = queue.Queue()
                threading.Thread(target=self._serve, name="heddle recorder", daemon=True).start()
        self._tasks.put(functools.partial(self._fetch, copy, ready, place, is_optional))
        self.relieve_memory()
        return place

    def note(self, event: str, *, is_optional: bool = False, **fields: Any) -> None:
        def write() -> None:
            if not (is_optional and self.is_full):
                self._store.note(event=event, **fields)

        (self._run if self._tasks is None else self._tasks.put)(write)

    def relieve_memory(self) -> None:
        waiting, now = self._waiting_bytes(), time.monotonic()
        if waiting < NEGLIGIBLE_BYTES or now - self._last_check < SECONDS_BETWEEN_MEMORY_CHECKS:
            return
        self._last_check = now
        free, total = torch.cuda.mem_get_info()
        if free < LEAST_FREE_SHARE * total or waiting > 2 * self._host.most_bytes:
            self.flush()

    def flush(self) -> None:
        if self._tasks is not None:
            self._tasks.join()

    def _waiting_bytes(self) -> int:
        return self._staged_bytes - self._fetched_bytes

    def _run(self, task: Callable[[], None]) -> None:
        try:
            with self._lock if self._tasks is None else contextlib.nullcontext():
                if not self.has_failed:
                    task()
        except (OSError, RuntimeError) as error:
            self.has_failed = True
            self._host.notice(f"rank {self._host.rank} cannot record: {error}")

    def _serve(self) -> None:
        assert self._tasks is not None
        while True:
            self._run(self._tasks.get())
            self._tasks.task_done()

    def _fetch(self, copy: torch.Tensor, ready: Any, place: Place, is_optional: bool) -> None:
        self._fetched_bytes += copy.nbytes
        if is_optional and self.is_full:
            return
        if ready is not None:
            ready.synchronize()
            if copy.device not in self._streams:
                self._streams[copy.device] = torch.cuda.Stream(copy.device)
            stream = self._streams[copy.device]
            # Into pinned memory, since a copy to any other kind holds up the job's launches.
            with torch.cuda.stream(stream):
                on_host = copy.to("cpu", non_blocking=True)
            stream.synchronize()
            copy = on_host
        self._write(copy, place, is_optional)

    def _write(self, piece: torch.Tensor, place: Place, is_optional: bool) -> None:
        if is_optional and piece.nbytes > self._store.bytes_left - self._reserved:
            self.is_full = True
        if not (is_optional and self.is_full):
            place.update(self._store.save(piece))
