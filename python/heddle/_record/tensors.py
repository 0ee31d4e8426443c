"""Finds the tensors in a call's arguments or result, and says where a DTensor's piece lies."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import torch

from heddle import _fingerprints, _torch_internals

MOST_DIMS = 8
# How far into nested lists, dicts and dataclasses the tensors of a call are looked for.
MOST_NESTING = 4


def local(tensor: Any) -> Any:
    if type(tensor) is torch.Tensor:
        return tensor
    return _torch_internals.awaited(_torch_internals.local_tensor(tensor))


def can_be_saved(tensor: torch.Tensor) -> bool:
    piece = local(tensor)
    return (
        piece.layout is torch.strided
        and not piece.is_nested
        and piece.ndim < MOST_DIMS
        and _fingerprints.holds_values(piece)
    )


def _items(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple | list):
        return enumerate(value)
    if dataclasses.is_dataclass(value):
        return ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    return ()


def tensors_in(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name or "0", value
    elif depth < MOST_NESTING:
        for key, item in _items(value):
            if item is not None:
                yield from tensors_in(item, f"{name}.{key}" if name else str(key), depth + 1)


def replaced(value: Any, by_id: dict[int, torch.Tensor], depth: int = 0) -> Any:
    """A copy of `value` with other tensors in it. What holds none of them stays as it is."""
    if isinstance(value, torch.Tensor) or depth == MOST_NESTING:
        return by_id.get(id(value), value)
    old = dict(_items(value))
    new = {key: replaced(item, by_id, depth + 1) for key, item in old.items()}
    if all(new[key] is item for key, item in old.items()):
        return value
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(new.values())
    if isinstance(value, MutableMapping):
        value = copy.copy(value)
        for key, item in new.items():
            value[key] = item
        return value
    return new if isinstance(value, Mapping) else dataclasses.replace(value, **new)


def _is_box(tensor: Any) -> bool:
    """FSDP over tensor parallelism gives a strided shard, of which the later axes leave one run."""
    placements = tensor.placements
    for axis, one in enumerate(placements):
        if hasattr(one, "split_factor"):
            later = range(axis + 1, len(placements))
            sizes = (
                tensor.device_mesh.size(at) for at in later if placements[at].is_shard(one.dim)
            )
            if math.prod(sizes) != one.split_factor:
                return False
        elif not (type(one).__name__ == "Shard" or one.is_replicate() or one.is_partial()):
            return False
    return True


def placement_of(tensor: Any) -> dict[str, Any]:
    """What a DTensor says of its piece. Where that is no box, `diff` infers it."""
    if not hasattr(tensor, "placements"):
        return {}
    placements, coordinate = tensor.placements, tensor.device_mesh.get_coordinate()
    ops = {one.reduce_op for one in placements if one.is_partial()}
    is_known = len(ops) <= 1 and ops <= {"sum", "avg", "max", "min"}
    if coordinate is None or not is_known or not _is_box(tensor):
        return {}
    repeats = any(one.is_replicate() and at for one, at in zip(placements, coordinate, strict=True))
    return {
        "whole": list(tensor.shape),
        "offset": _torch_internals.shard_offset(tensor),
        "partial": "".join(ops),
        "repeat": bool(ops) and repeats,
    }
