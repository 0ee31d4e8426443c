"""What the script sees in torch.cuda. PyTorch itself keeps seeing the machine as it is."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from heddle import _frames, _torch_internals
from heddle._backend import joining
from heddle._launch.logical_gpus import LogicalGpus


def _nothing(*_arguments: Any, **_keywords: Any) -> None:
    pass


def _always(value: Any) -> Callable[..., Any]:
    return lambda *_arguments, **_keywords: value


class Event:
    """The CPU has done its work by the time that an event is recorded."""

    def __init__(self, *_arguments: Any, **_keywords: Any) -> None:
        self._time = 0.0

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: Event) -> float:
        return 1e3 * (end._time - self._time)

    wait = synchronize = _nothing
    query = _always(True)


class _Selected(threading.local):
    streams: tuple[Stream, ...] = ()


_selected = _Selected()


class Stream:
    def __init__(self, *_arguments: Any, **_keywords: Any) -> None:
        pass

    def __enter__(self) -> Stream:
        _selected.streams += (self,)
        return self

    def __exit__(self, *_exception: object) -> None:
        _selected.streams = _selected.streams[:-1]

    def synchronize(self) -> None:
        _wait_for_backlog()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    wait_event = wait_stream = _nothing
    query = _always(True)


_DEFAULT_STREAM = Stream()


def _stand_in_stream(*_arguments: Any, **_keywords: Any) -> Stream:
    return _selected.streams[-1] if _selected.streams else _DEFAULT_STREAM


def current_stream() -> Hashable:
    """Something false for the default stream."""
    if torch.cuda.is_initialized():
        return int(torch.cuda.current_stream().cuda_stream)
    return None if _stand_in_stream() is _DEFAULT_STREAM else _stand_in_stream()


def _wait_for_backlog() -> None:
    backlog = joining.pending.job.backlog if joining.pending else None
    if backlog and backlog.holds_stream():
        backlog.join()


@contextlib.contextmanager
def _no_effect(*_arguments: Any, **_keywords: Any) -> Iterator[None]:
    yield


def _override(
    module: types.ModuleType, to_users: dict[str, Any], to_libraries: dict[str, Any]
) -> None:
    """Libraries get only what would otherwise raise: told of a GPU, they would use its kernels."""

    def by_caller(name: str) -> property:
        def get(_: Any) -> Any:
            caller = _frames.origin_of(sys._getframe(1).f_code.co_filename)
            if caller is _frames.Origin.USER and name in to_users:
                return to_users[name]
            if caller is not _frames.Origin.RUNTIME and name in to_libraries:
                return to_libraries[name]
            if name not in vars(module):
                raise AttributeError(name)
            return vars(module)[name]

        def replace(_: Any, value: Any) -> None:
            vars(module)[name] = value

        return property(get, replace)

    properties = {name: by_caller(name) for name in (*to_users, *to_libraries)}
    module.__class__ = type("module", (type(module),), properties)


def _without_a_gpu(real: Callable[[Any], Any]) -> dict[str, Any]:
    properties = types.SimpleNamespace(
        name="CPU", major=8, minor=0, total_memory=80 << 30, multi_processor_count=1
    )
    counters = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
    idle = "init empty_cache reset_peak_memory_stats set_per_process_memory_fraction set_stream"
    return {
        **dict.fromkeys(counters.split(), _always(0)),
        **dict.fromkeys(idle.split(), _nothing),
        "Stream": Stream,
        "stream": lambda stream: stream or _no_effect(),
        "current_stream": _stand_in_stream,
        "default_stream": _always(_DEFAULT_STREAM),
        "device": lambda device: _no_effect(real(device)),
        "Event": Event,
        "get_device_name": _always(properties.name),
        "get_device_capability": _always((properties.major, properties.minor)),
        "get_device_properties": _always(properties),
        "mem_get_info": _always((properties.total_memory,) * 2),
        "memory_summary": _always(""),
        "is_available": _always(True),
        "is_bf16_supported": _always(True),
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
        "nvtx": types.SimpleNamespace(
            range_push=_nothing, range_pop=_nothing, mark=_nothing, range=_no_effect
        ),
    }


def _generator_class(real: Callable[[Any], Any]) -> type:
    original = torch.Generator

    class Kind(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original)

        def __call__(cls, device: Any = "cpu") -> Any:
            return original(real(device))

    return Kind("Generator", (), {})


def install(logical: LogicalGpus, real: Callable[[Any], Any]) -> None:
    gpus = logical.real

    def set_device(device: Any) -> None:
        real(device)
        if gpus:
            torch.cuda.set_device(device)
        with _torch_internals.disable_function_modes():
            logical.current = device if isinstance(device, int) else torch.device(device).index or 0

    def synchronize(device: Any = None) -> None:
        if joining.pending:
            joining.pending.synchronize()
        if gpus:
            torch.cuda.synchronize(device)

    for_all: dict[str, Any] = {"synchronize": synchronize}
    cuda: dict[str, Any] = {}
    if logical.are_mapped:
        for_all["set_device"] = set_device
        cuda = {"device_count": _always(logical.count), "current_device": lambda: logical.current}
        _override(torch, {"Generator": _generator_class(real)}, {})
    if gpus == 0:
        cuda |= _without_a_gpu(real)
        _override(dist, {"is_nccl_available": _always(True)}, {})
        torch.Tensor.record_stream = _nothing
        # A failing call of a group that is named nccl logs this.
        if not dist.distributed_c10d.is_nccl_available():
            torch.cuda.nccl.version = _always((0, 0, 0))
    _override(torch.cuda, cuda, for_all)

    shared = (
        "device_count",
        "is_available",
        "empty_cache",
        "current_stream",
        "memory_allocated",
        "max_memory_allocated",
    )
    accelerator = {name: cuda[name] for name in shared if name in cuda} | {
        "synchronize": synchronize
    }
    if logical.are_mapped:
        accelerator |= {
            "set_device_index": set_device,
            "current_device_index": lambda: logical.current,
        }
        accelerator["current_accelerator"] = _always(torch.device("cuda" if gpus else "cpu"))
    _override(torch.accelerator, accelerator, {})
