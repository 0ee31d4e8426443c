"""Delivers small integer tensors between the ranks that are run, which take turns.

Shapes, flags and pickled objects travel that way, and cannot be made up.
"""

from __future__ import annotations

import collections
import os

import torch

from heddle import _wire
from heddle._launch.link import Link

_MOST_BYTES = 1 << 20


def is_delivered(tensor: torch.Tensor) -> bool:
    return (
        not tensor.is_floating_point() and not tensor.is_complex() and tensor.nbytes <= _MOST_BYTES
    )


class Mail:
    def __init__(self, folder: str, rank: int, link: Link) -> None:
        self._folder, self._rank, self._link = folder, rank, link
        self._counts: collections.Counter[str] = collections.Counter()
        self._outbox: list[tuple[str, torch.Tensor]] = []
        self._latest: dict[tuple[object, ...], torch.Tensor] = {}

    def next_name(self, sender: int, route: str) -> str:
        """`route` tells apart the sender's receivers, and is the same at both ends."""
        series = f"{sender}-{route}"
        self._counts[series] += 1
        return f"{series}-{self._counts[series]}"

    def send(self, route: str, tensor: torch.Tensor) -> None:
        copy = tensor.detach().to("cpu", non_blocking=True, copy=True)
        self._outbox.append((self.next_name(self._rank, route), copy))

    def flush(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        for name, tensor in self._outbox:
            torch.save(tensor, os.path.join(self._folder, name))
        self._outbox.clear()

    def receive(self, name: str, tensor: torch.Tensor) -> bool:
        """Returns whether anything has come. A sender that has stopped repeats itself."""
        sender, path = name.partition("-")[0], os.path.join(self._folder, name)
        if not os.path.exists(path):
            self.flush()
            self._link.send("wait", sender, name)
            _wire.receive(self._link.channel)
        kind = name.rpartition("-")[0], tensor.dtype, tensor.numel()
        if os.path.exists(path):
            self._latest[kind] = torch.load(path, weights_only=True)
        if (values := self._latest.get(kind)) is None or values.numel() != tensor.numel():
            return False
        tensor.copy_(values.reshape(tensor.shape))
        return True
