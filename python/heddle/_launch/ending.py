"""How a rank tells the launcher and the other ranks that it has ended."""

from __future__ import annotations

import os
import sys

from heddle._backend import job
from heddle._launch.cpu_gpus import limits
from heddle._launch.link import Link
from heddle._launch.rank import Rank


def own_rank() -> Rank | None:
    """A process that a rank has forked is none."""
    rank = job.Job.current
    return rank if isinstance(rank, Rank) and rank.pid == os.getpid() else None


def report(error: BaseException | None, link: Link) -> None:
    rank = own_rank()
    has_failed, how, site = job.describe_ending(error)
    if not has_failed:
        return
    who = f"rank {rank.rank}" if rank else "the script"
    if limits.is_stand_ins(error):
        link.send("untested", limits.explain(who, how, site))
    if rank:
        rank.failure = f"{who} {how}"
        if not isinstance(error, SystemExit):
            rank.send("failure", how, site)


def leave(error: BaseException | None) -> None:
    if not (rank := own_rank()):
        return
    while rank.at_end:
        rank.at_end.pop()()
    # That module imports PyTorch, and without it the script can have made no call.
    if joining := sys.modules.get("heddle._backend.joining"):
        joining.leave(rank, error)
    else:
        rank.leave(error)
