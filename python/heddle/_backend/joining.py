"""How a process enters its job and leaves it."""

from __future__ import annotations

import atexit
import os
import sys
import tempfile
from typing import Any

import torch.distributed as dist

from heddle import _frames
from heddle._backend.job import Job
from heddle._backend.pending import PendingCalls

pending: PendingCalls | None = None


def _rendezvous(store: Any, ranks: int, rank: int) -> Job:
    with tempfile.TemporaryFile() as nameless:
        stack_file = f"/proc/{os.getpid()}/fd/{os.dup(nameless.fileno())}"
    board = store.get("board").decode() if rank else ""
    job = Job(board, ranks, rank, stack_file, strict=False)
    if rank == 0:
        store.set("board", job.board)
        # The address works only while this process lives.
        store.wait([f"joined {other}" for other in range(1, ranks)])
    else:
        store.set(f"joined {rank}", "")
    atexit.register(lambda: leave(job, getattr(sys, "last_value", None)))
    return job


def join(store: Any, ranks: list[int], position: int) -> PendingCalls:
    global pending
    world = dist.get_world_size() if dist.is_initialized() else len(ranks)
    if Job.current is None and ranks != list(range(world)):
        raise RuntimeError('the first group with the backend "heddle" must hold every rank')
    job = Job.current or _rendezvous(store, world, position)
    if (world, ranks[position], os.getpid()) != (job.ranks, job.rank, job.pid):
        raise RuntimeError(
            f"heddle: process {job.pid} is rank {job.rank} of {job.ranks}, but process "
            f"{os.getpid()} asks to be rank {ranks[position]} of {world}. A script that starts its "
            "own ranks needs `heddle launch --spawns`"
        )
    # accelerate makes a group even where it goes on as a single process, so a library's counts only
    # from its first call.
    if job.on_join and _frames.is_called_by_users_code():
        job.on_join()
    pending = pending or PendingCalls(job)
    return pending


def leave(job: Job, error: BaseException | None) -> None:
    if os.getpid() != job.pid:
        return
    has_ended_well = error is None or (isinstance(error, SystemExit) and not error.code)
    if pending and has_ended_well:
        pending.drain(lambda work: not work.is_receive)
    job.leave(error)
