"""Which memory a tensor lies in, and whether two tensors share an element."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from heddle import _torch_internals

Tensors = Sequence[torch.Tensor]


class _NoStorage:
    """Stands for the storage of a sparse tensor, or of one that only wraps others."""


_NONE = _NoStorage()


def storage_of(tensor: torch.Tensor) -> Any:
    try:
        return _torch_internals.local_tensor(tensor).untyped_storage()
    except (RuntimeError, NotImplementedError):
        return _NONE


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


class Region(NamedTuple):
    """The bytes of a tensor within its storage. The last dim is that of an element's bytes."""

    start: int
    end: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    has_gaps: bool

    @staticmethod
    def of(tensor: torch.Tensor) -> Region:
        size = tensor.itemsize
        shape, strides = (*tensor.shape, size), (*(step * size for step in tensor.stride()), 1)
        start = int(tensor.storage_offset()) * size
        length = 1 + sum((count - 1) * step for count, step in zip(shape, strides, strict=True))
        return Region(start, start + length, shape, strides, length != tensor.nbytes)

    def covers(self, other: Region) -> bool:
        return not self.has_gaps and self.start <= other.start and other.end <= self.end

    def overlaps(self, other: Region) -> bool:
        if self.end <= other.start or other.end <= self.start:
            return False
        if not (self.has_gaps or other.has_gaps):
            return True
        first = min(self.start, other.start)
        marks = torch.zeros(max(self.end, other.end) - first, dtype=torch.bool, device="cpu")
        marks.as_strided(self.shape, self.strides, self.start - first).fill_(True)
        return bool(marks.as_strided(other.shape, other.strides, other.start - first).any())
