"""Redirects torch.distributed to heddle, which keeps the rules of the backend that is named."""

from __future__ import annotations

import datetime
import functools
import inspect
import itertools
import os
import urllib.parse
from collections.abc import Callable
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch.distributed import device_mesh
from torch.distributed import distributed_c10d as c10d

from heddle import _plugin, _torch_internals
from heddle._backend.job import Job
from heddle._launch.rank import Rank

_initialisations = itertools.count()


class Member(Protocol):
    rank: int
    ranks: int
    scratch: str


# In a process that is no rank yet, it makes it one, given which one and of how many.
join: Callable[[int, int], Member] | None = None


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


def _become_rank(given: dict[str, Any]) -> Member:
    in_url = dict(
        urllib.parse.parse_qsl(urllib.parse.urlsplit(given.get("init_method") or "").query)
    )
    place = []
    for name in ("rank", "world_size"):
        value = given.get(name, -1)
        if value == -1 and (value := in_url.get(name, os.environ.get(name.upper()))) is None:
            raise ValueError(f"environment variable {name.upper()} expected, but not set")
        place.append(int(value))
    assert join
    return join(*place)


def _init_process_group(original: Callable[[], Any], given: dict[str, Any]) -> Any:
    # PyTorch would look for that GPU among the real ones.
    device = given.pop("device_id", None)
    if isinstance(device, int):
        device = torch.device("cuda", device)
    if device is not None and given.get("backend") is None:
        given["backend"] = dist.get_default_backend_for_device(device)
    if str(given.get("backend")).lower() != "fake":
        if str(given.get("backend")).lower() == "mpi":
            given["backend"] = "heddle"
        job = Job.current if isinstance(Job.current, Rank) else _become_rank(given)
        for name, own in (("rank", job.rank), ("world_size", job.ranks)):
            given[name] = own if given.get(name, -1) == -1 else given[name]
        # A file needs no port, so any number of jobs can run at once.
        if given.get("store") is None:
            given.pop("init_method", None)
            path = os.path.join(job.scratch, f"store{next(_initialisations)}")
            given["store"] = dist.FileStore(path, -1)
    original()
    if device is not None and dist.get_backend() != "fake":
        dist.group.WORLD.bound_device_id = device


def _new_group(original: Callable[[], Any], given: dict[str, Any]) -> Any:
    asked, device = given["backend"], given.get("device_id")
    if asked == "fake":
        return original()
    given.update(backend=dist.Backend("heddle"), device_id=None, backend_options=None)
    with _torch_internals.disable_function_modes():
        made, store = original()
    if store is not None:
        _torch_internals.process_groups()[made] = (asked, store)
        made.bound_device_id = device
        made.follow(asked)
    return made, store


def _default_timeout(original: Callable[[], Any], given: dict[str, Any]) -> Any:
    # A PyTorch without NCCL would warn that it does not know.
    return datetime.timedelta(minutes=10) if given["backend"] == "nccl" else original()


def _split_group(_original: Callable[[], Any], given: dict[str, Any]) -> Any:
    if dist.group.WORLD.bound_device_id is None:
        raise RuntimeError(
            "No device associated with the default pg, not safe to split any process groups"
        )
    parent = given.get("parent_pg") or dist.group.WORLD
    parent.splits += 1
    for positions in given["split_ranks"]:
        if parent.rank() in positions:
            made = dist.new_group(
                [dist.get_global_rank(parent, position) for position in positions],
                timeout=given.get("timeout"),
                backend=dist.get_backend(parent),
                use_local_synchronization=True,
                group_desc=given.get("group_desc"),
            )
            # Its name depends on how many groups this rank is in.
            made.key = f"{parent.key}/{parent.splits}"
            return made
    return None


def _batch_isend_irecv(original: Callable[[], Any], given: dict[str, Any]) -> Any:
    """PyTorch makes a batch only for a group of its own class."""
    messages = given["p2p_op_list"]
    if not messages or not isinstance(messages[0], dist.P2POp):
        return original()
    group, device = messages[0].group or dist.group.WORLD, messages[0].tensor.device
    if not hasattr(group, "is_nccl_for") or not group.is_nccl_for(device):
        return original()
    group.begin_batch(device)
    try:
        original()
    finally:
        batch = group.end_batch(device)
    return [batch]


@functools.cache
def install() -> None:
    """Call this before any other library has taken its own references to PyTorch's functions."""
    _torch_internals.require(_torch_internals.Feature.LAUNCH)
    _plugin.register()
    wrap(c10d, "init_process_group", dist, device_mesh)(_init_process_group)
    wrap(c10d, "split_group", dist, device_mesh)(_split_group)
    wrap(c10d, "batch_isend_irecv", dist)(_batch_isend_irecv)
    wrap(c10d, _torch_internals.NEW_PROCESS_GROUP.attribute)(_new_group)
    wrap(c10d, _torch_internals.DEFAULT_TIMEOUT.attribute)(_default_timeout)
