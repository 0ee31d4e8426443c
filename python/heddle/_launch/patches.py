"""Redirects torch.distributed to heddle, whatever backend a script names."""

from __future__ import annotations

import datetime
import functools
import inspect
import itertools
import os
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from heddle import _plugin, _torch_internals
from heddle._backend.job import Job

_initialisations = itertools.count()
scratch = ""  # The job's folder, which a rank learns only after the fork.


def wrap(owner: Any, name: str, *also: Any) -> Callable[[Callable[..., Any]], None]:
    """The replacement gets `original()`, and the arguments by name, which it may change first."""
    original = getattr(owner, name)
    signature = inspect.signature(original)

    def decorate(replacement: Callable[..., Any]) -> None:
        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            bound = signature.bind(*arguments, **keywords)
            return replacement(lambda: original(*bound.args, **bound.kwargs), bound.arguments)

        for holder in (owner, *also):
            setattr(holder, name, wrapper)

    return decorate


def _init_process_group(original: Callable[[], Any], given: dict[str, Any]) -> Any:
    job = Job.current
    assert job
    given.pop("device_id", None)
    if str(given.get("backend")).lower() != "fake":
        if str(given.get("backend")).lower() == "mpi":
            given["backend"] = "heddle"
        for name, own in (("rank", job.rank), ("world_size", job.ranks)):
            given[name] = own if given.get(name, -1) == -1 else given[name]
        # A file needs no port, so any number of jobs can run at once.
        if given.get("store") is None:
            given.pop("init_method", None)
            path = os.path.join(scratch, f"store{next(_initialisations)}")
            given["store"] = dist.FileStore(path, -1)
    return original()


def _new_group(original: Callable[[], Any], given: dict[str, Any]) -> Any:
    asked = given["backend"]
    if asked == "fake":
        return original()
    given.update(backend=dist.Backend("heddle"), device_id=None, backend_options=None)
    with _torch_internals.disable_function_modes():
        made, store = original()
    if store is not None:
        _torch_internals.process_groups()[made] = (asked, store)
    return made, store


def _default_timeout(original: Callable[[], Any], given: dict[str, Any]) -> Any:
    # A PyTorch without NCCL would warn that it does not know.
    return datetime.timedelta(minutes=10) if given["backend"] == "nccl" else original()


def _split_group(_original: Callable[[], Any], given: dict[str, Any]) -> Any:
    parent = given.get("parent_pg") or dist.group.WORLD
    for positions in given["split_ranks"]:
        if parent.rank() in positions:
            return dist.new_group(
                [dist.get_global_rank(parent, position) for position in positions],
                timeout=given.get("timeout"),
                use_local_synchronization=True,
                group_desc=given.get("group_desc"),
            )
    return None


@functools.cache
def install() -> None:
    """Call this before any other library has taken its own references to PyTorch's functions."""
    _torch_internals.require(_torch_internals.Feature.LAUNCH)
    _plugin.register()
    wrap(c10d, "init_process_group", dist)(_init_process_group)
    wrap(c10d, "split_group", dist)(_split_group)
    wrap(c10d, _torch_internals.NEW_PROCESS_GROUP.attribute)(_new_group)
    wrap(c10d, _torch_internals.DEFAULT_TIMEOUT.attribute)(_default_timeout)
