"""Measures a rank on a real GPU, by CUDA's events and the history of PyTorch's allocator."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from heddle import _torch_internals
from heddle._forecast.meter import Change, Origin
from heddle._forecast.origins import origin_of
from heddle._launch import devices

_ENOUGH_OF_THE_LIMIT = 0.995


class OnGpu:
    has_run_out = False  # It raises instead.
    timed_steps = 3

    def __init__(self, limit: int) -> None:
        self._record = torch.cuda.Event.record
        self.had_room = False
        self._record_memory = _torch_internals.RECORD_MEMORY.get()
        _torch_internals.RECORD_MEMORY.replace(lambda *_given, **_names: None)

        def start() -> None:
            self.had_room = torch.cuda.mem_get_info()[0] >= limit * _ENOUGH_OF_THE_LIMIT
            self._record_memory("all", context="alloc", stacks="python")

        # Until the script starts CUDA, it can still configure the allocator.
        devices.limit_memory(limit)
        _torch_internals.WHEN_CUDA_STARTS.get()(start)

    def now(self) -> int:
        return time.time_ns() // 1000

    def changes(self) -> Iterator[Change]:
        origins: dict[int, Origin] = {}  # Entries with the same stack share its list.
        if not torch.cuda.is_initialized():
            return
        history = max(_torch_internals.MEMORY_SNAPSHOT.get()()["device_traces"], key=len)
        self._record_memory(None)
        for entry in history:
            if entry["action"] == "free_requested":
                yield Change(entry["time_us"], entry["addr"])
            elif entry["action"] == "alloc":
                frames = entry.get("frames", ())
                if id(frames) not in origins:
                    origins[id(frames)] = origin_of([(x["filename"], x["line"]) for x in frames])
                yield Change(entry["time_us"], entry["addr"], entry["size"], origins[id(frames)])

    def mark(self, stream: Any) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        self._record(event, stream)
        return event

    def work_between(self) -> Callable[[Any, Any], list[list[Any]]]:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return lambda start, end: [["work", start.elapsed_time(end) / 1000]]
