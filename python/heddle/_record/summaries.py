"""Two numbers that stand for a shard: its norm, and its sum with random factors.

The factor of an element depends only on its index in the whole tensor, so the sums of shards add up
to that of the whole, however it was cut. Unlike a row's sum, this one moves with any change.
"""

from __future__ import annotations

import functools
from typing import TypeAlias

import torch

from heddle._record.host import Host

# In the place of a norm.
ABSENT, UNKNOWN = -1.0, -2.0

Scalar: TypeAlias = torch.Tensor | float


@functools.cache
def _all_factors(dim: int, count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    # A hash of 31 bits, so that no product overflows. Stored recordings depend on it.
    bits = torch.arange(count, device="cpu") + (dim << 27) + 1
    for _ in range(3):
        bits = (bits ^ (bits >> 15)) * 0x2C1B3C6D % (1 << 31)
    # From 0.5 to 1.5 in size, in steps that bf16 holds exactly.
    return (((bits >> 30) * 2 - 1) * (64 + (bits >> 23) % 128) / 128).to(device, dtype)


@functools.cache
def _factors(
    dim: int, start: int, count: int, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    end = start + count
    return _all_factors(dim, 1 << end.bit_length(), dtype, device)[start:end]


def _widened(value: torch.Tensor, host: Host) -> torch.Tensor:
    """The CPU adds up in order, and in f32 a large tensor's norm is then off by a thousandth."""
    if not host.is_on_gpu(value):
        return value.double()
    return value.float() if value.itemsize == 1 else value


def norm(value: torch.Tensor, host: Host) -> torch.Tensor:
    value = _widened(value, host)
    wide = torch.promote_types(value.dtype, torch.float32)
    result: torch.Tensor = torch.linalg.vector_norm(value, dtype=wide)
    return result


def norm_and_sum(value: torch.Tensor, offset: list[int] | None, host: Host) -> list[Scalar]:
    rest = _widened(value, host)
    size = norm(rest, host)
    for dim in reversed(range(rest.ndim)):
        if dim == 0 and rest.itemsize < 4:
            rest = rest.float()
        start = offset[dim] if offset else 0
        rest = rest @ _factors(dim, start, rest.shape[-1], rest.dtype, rest.device)
    return [size, rest]


@functools.cache
def _constant(value: float, device: torch.device) -> torch.Tensor:
    return torch.full((), value, dtype=torch.float32, device=device)


def stacked(scalars: list[Scalar]) -> torch.Tensor:
    """On a GPU if any of them is, so that nothing waits for it."""
    devices = {one.device for one in scalars if isinstance(one, torch.Tensor) and not one.is_cpu}
    device = next(iter(devices), torch.device("cpu"))

    def alike(one: Scalar) -> torch.Tensor:
        if isinstance(one, torch.Tensor):
            return one.to(device, torch.float32)
        if one in (ABSENT, UNKNOWN):
            return _constant(one, device)
        return torch.full((), one, dtype=torch.float32, device=device)

    return torch.stack([alike(one) for one in scalars])
