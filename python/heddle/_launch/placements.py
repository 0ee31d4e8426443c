"""`--check dtensor`: placements that the data contradicts, and reads of a Partial."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any

import torch.distributed as dist

from heddle import _fingerprints, _frames, _torch_internals
from heddle._launch.rank import Rank

_READS = ("item", "tolist", "__bool__", "__float__", "__int__")


def _examine(rank: Rank, made: Any) -> None:
    local = _torch_internals.awaited(_torch_internals.local_tensor(made))
    mesh, site = made.device_mesh, _frames.current_site()
    if not _fingerprints.holds_values(local) or mesh.get_coordinate() is None:
        return
    for axis, placement in enumerate(made.placements):
        peers = dist.get_process_group_ranks(mesh.get_group(axis))
        # With the site in the topic, a line that only some ranks run meets no other.
        topic = f"{site} {axis} {peers}"
        if placement.is_replicate():
            headline = f"from_local is told Replicate along mesh dim {axis}, but the pieces differ"
            rank.report_value(
                topic, len(peers), "false_replicate", headline, _fingerprints.of(local)
            )
        else:
            headline = "from_local gives the ranks different global shapes; pass shape and stride"
            rank.report_value(
                topic, len(peers), "uneven_shards", headline, f"global shape {list(made.shape)}"
            )


def _is_pytorchs(caller: FrameType) -> bool:
    """PyTorch knows what it reads, as where trunc_normal_ asks whether its own shard is done."""
    return str(caller.f_globals.get("__name__")).startswith("torch.")


def watch(rank: Rank) -> None:
    from torch.distributed.tensor import DTensor  # Not at the top, because it is slow to import.

    forward = _torch_internals.DTENSOR_FROM_LOCAL.get()

    @functools.wraps(forward)
    def from_local(*arguments: Any) -> Any:
        made = forward(*arguments)
        _examine(rank, made)
        return made

    _torch_internals.DTENSOR_FROM_LOCAL.replace(staticmethod(from_local))

    def guard(name: str) -> None:
        read = getattr(DTensor, name)

        def guarded(self: Any) -> Any:
            is_partial = any(placement.is_partial() for placement in self.placements)
            if is_partial and not _is_pytorchs(sys._getframe(1)):
                headline = "a Partial is read, which may give one rank's term; use full_tensor()"
                value = f"{name} of {self.placements}"
                rank.report_value(
                    f"read {_frames.current_site()}",
                    rank.ranks,
                    "partial_read",
                    headline,
                    value,
                    is_always_fault=True,
                )
            return read(self)

        setattr(DTensor, name, guarded)

    for name in _READS:
        guard(name)
