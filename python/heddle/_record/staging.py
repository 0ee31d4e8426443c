"""Holds copies of tensors on a GPU, and fetches them, with few allocations.

Allocating on the GPU, and above all pinning host memory, takes a lock of CUDA's that the job's own
launches need.
"""

from __future__ import annotations

from typing import Any

import torch

SLAB_BYTES = 256 << 20
PINNED_BYTES = 16 << 20
ALIGNMENT = 256


class Slabs:
    """A slab is freed with the last copy in it."""

    def __init__(self) -> None:
        # Memory that one stream has taken may still be in use there, so each has its own.
        self._rests: dict[Any, torch.Tensor] = {}

    def copy(self, tensor: torch.Tensor, stream: Any) -> torch.Tensor:
        size = tensor.nbytes
        if size > SLAB_BYTES // 4:
            return tensor.clone(memory_format=torch.contiguous_format)
        rest = self._rests.get(stream)
        if rest is None or rest.numel() < size:
            with torch.inference_mode(False):
                rest = torch.empty(SLAB_BYTES, dtype=torch.uint8, device=tensor.device)
        self._rests[stream] = rest[size + -size % ALIGNMENT :]
        return rest[:size].view(tensor.dtype).view(tensor.shape).copy_(tensor)

    def release(self) -> None:
        self._rests.clear()


class Fetcher:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        # A copy to memory that is not pinned would hold up the job's launches too.
        self._pinned = torch.empty(PINNED_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)
        self._on_host = torch.empty(0, dtype=torch.uint8, device="cpu")

    def fetch(self, copy: torch.Tensor) -> torch.Tensor:
        """The result lasts until the next call, since fresh pages are slow to get."""
        source = copy.reshape(-1).view(torch.uint8)
        if self._on_host.numel() < source.numel():
            self._on_host = torch.empty_like(source, device="cpu")
        result = self._on_host[: source.numel()]
        with torch.cuda.stream(self._stream):
            pieces = zip(source.split(PINNED_BYTES), result.split(PINNED_BYTES), strict=True)
            for piece, target in pieces:
                pinned = self._pinned[: piece.numel()].copy_(piece, non_blocking=True)
                self._stream.synchronize()
                target.copy_(pinned)
        return result.view(copy.dtype).view(copy.shape)
